#include "rt/cuda/expert_store.h"

#include "rt/cuda/expert_paging.h"
#include "rt/cuda/stamps.h"

// A prefill's wave brings this many experts while the one before is computed.
#define WAVE_SLOTS 32
#define BLANK_SLOTS 1
#define GAINS_PER_EXPERT 3
#define INPUTS_PER_EXPERT 2

typedef struct {
    u32 layer_experts;
    u32 expert_count;
    u32 wave_slots;
    u32 passing_slots;
    u64 slot_bytes;
    u64 table_entries;
} StoreSizes;

static u32 most_decode_choices(const Workload *workload)
{
    u32 most = 0;
    for (const Plan *plan = workload->plans; plan < workload->plans + workload->plan_count; plan++)
        for (u32 i = 0; plan_is_latency_bound(plan) && i < plan->count; i++)
            if (plan->ops[i].kind == OP_EXPERTS)
                most = MAX(most, plan->max_tokens * plan->ops[i].experts.chosen);
    return most;
}

static StoreSizes sizes_of(const Workload *workload)
{
    StoreSizes sizes = {.expert_count = workload_expert_count(workload)};
    for (u32 i = 0; i < workload->expert_layer_count; i++) {
        const ExpertLayer *layer = &workload->expert_layers[i];
        sizes.layer_experts = MAX(sizes.layer_experts, layer->count);
        sizes.slot_bytes = MAX(sizes.slot_bytes, expert_slot_bytes(&layer->experts[0]));
    }
    // Small enough that tiny models take several waves too, and the tests see them.
    sizes.wave_slots = MIN(WAVE_SLOTS, (u32)ceil_div(sizes.layer_experts, 2));
    sizes.passing_slots =
        MAX(2 * sizes.wave_slots, MIN(most_decode_choices(workload), sizes.layer_experts));
    sizes.table_entries = (u64)workload->expert_layer_count * sizes.layer_experts;
    return sizes;
}

u64 expert_store_extra_bytes(const Workload *workload)
{
    StoreSizes sizes = sizes_of(workload);
    return (sizes.passing_slots + BLANK_SLOTS) * sizes.slot_bytes +
           sizes.table_entries *
               (2 * sizeof(u8 *) + (GAINS_PER_EXPERT + INPUTS_PER_EXPERT) * sizeof(f32));
}

// Pieces that follow one another in the bank, as most checkpoints have them, go in one copy.
void expert_store_send_part(Cuda *cuda, CuStream stream, const ExpertLayer *layer, u32 id, u8 *slot,
                            u64 from, u64 to)
{
    const Expert *expert = &layer->experts[id];
    const u8 *pieces[] = {expert->down.codes,  expert->gate.codes,  expert->up.codes,
                          expert->down.scales, expert->gate.scales, expert->up.scales};
    ASSERT(pieces[0] && pieces[1] && pieces[2]);
    stamps_mark_copy(cuda, stream, "expert", expert_number(cuda->experts, layer, id));
    u64 offset = 0;
    u64 bytes = 0;
    for (u32 i = 0, first = 0; i < COUNT_OF(pieces) && pieces[i]; i++) {
        const Weight *shape = i % 3 == 0 ? &expert->down : &expert->up;
        bytes += i < 3 ? weight_code_bytes(shape) : weight_scale_bytes(shape);
        if (i + 1 < COUNT_OF(pieces) && pieces[i + 1] == pieces[first] + bytes)
            continue;
        u64 begin = MAX(from, offset);
        u64 end = MIN(to, offset + bytes);
        if (begin < end)
            CU(cuda, cuMemcpyHtoDAsync_v2, slot + begin, pieces[first] + (begin - offset),
               end - begin, stream);
        offset += bytes;
        bytes = 0;
        first = i + 1;
    }
    stamps_mark_copy(cuda, stream, NULL, 0);
}

void expert_store_send(Cuda *cuda, CuStream stream, const ExpertLayer *layer, u32 id, u8 *slot)
{
    expert_store_send_part(cuda, stream, layer, id, slot, 0, cuda->experts->slot_bytes);
}

void expert_store_list_resident(ExpertStore *store, const ExpertLayer *layer)
{
    memcpy((void *)store->layer_addresses,
           (const void *)(store->resident + expert_number(store, layer, 0)),
           layer->count * sizeof(u8 *));
}

void expert_store_send_addresses(Cuda *cuda, CuStream stream, const ExpertLayer *layer, u32 first,
                                 u32 count)
{
    ExpertStore *store = cuda->experts;
    CU(cuda, cuMemcpyHtoDAsync_v2,
       (void *)(store->device_addresses + expert_number(store, layer, first)),
       (const void *)(store->layer_addresses + first), count * sizeof(u8 *), stream);
}

void expert_store_set_resident(ExpertStore *store, u32 number, const u8 *slot)
{
    if (number == NO_EXPERT)
        return;
    store->resident[number] = slot;
    if (store->changed_count < MERGE_CHANGES)
        store->changed[store->changed_count] = number;
    store->changed_count += store->changed_count <= MERGE_CHANGES;
}

u8 *expert_store_admit(ExpertStore *store, u32 number, bool always)
{
    u32 victim = expert_cache_victim(store->cache);
    u32 slot = expert_cache_admit(store->cache, number, always);
    if (slot == NO_SLOT)
        return NULL;
    expert_store_set_resident(store, victim, store->blank_slot);
    return store->slots[slot];
}

u8 *expert_store_fetch(Cuda *cuda, CuStream stream, const ExpertLayer *layer, u32 id,
                       bool always_admit, u32 *next_passing)
{
    ExpertStore *store = cuda->experts;
    u32 number = expert_number(store, layer, id);
    u8 *slot = expert_store_admit(store, number, always_admit);
    if (slot)
        expert_store_set_resident(store, number, slot);
    else
        slot = store->passing_slots + (*next_passing)++ * store->slot_bytes;
    expert_store_send(cuda, stream, layer, id, slot);
    return slot;
}

static void send_gains(Cuda *cuda, Arena scratch, u64 entries)
{
    f32(*gains)[GAINS_PER_EXPERT] = (void *)NEW(&scratch, f32, entries * GAINS_PER_EXPERT);
    f32(*inputs)[INPUTS_PER_EXPERT] = (void *)NEW(&scratch, f32, entries * INPUTS_PER_EXPERT);
    for (u32 i = 0; i < cuda->workload.expert_layer_count; i++) {
        const ExpertLayer *layer = &cuda->workload.expert_layers[i];
        for (u32 id = 0; id < layer->count; id++) {
            f32 *row = gains[expert_number(cuda->experts, layer, id)];
            row[0] = layer->experts[id].down.gain;
            row[1] = layer->experts[id].gate.gain;
            row[2] = layer->experts[id].up.gain;
            row = inputs[expert_number(cuda->experts, layer, id)];
            row[0] = layer->experts[id].up_input_scale;
            row[1] = layer->experts[id].down_input_scale;
        }
    }
    CU(cuda, cuMemcpyHtoDAsync_v2, cuda->experts->device_gains, gains, entries * sizeof *gains,
       cuda->stream);
    CU(cuda, cuMemcpyHtoDAsync_v2, cuda->experts->device_input_scales, inputs,
       entries * sizeof *inputs, cuda->stream);
    CU(cuda, cuStreamSynchronize, cuda->stream);
}

static u8 **list_slots(const Cuda *cuda, u32 own_slots, u64 slot_bytes)
{
    const Workload *workload = &cuda->workload;
    u8 **slots = NEW(cuda->arena, u8 *, own_slots + workload->shared_slot_count);
    for (u32 slot = 0; slot < own_slots; slot++)
        slots[slot] = workload->cache_memory + slot * slot_bytes;
    for (u32 i = 0; i < workload->shared_slot_count; i++)
        slots[own_slots + i] = workload->shared_slots[i].at;
    return slots;
}

static void prepare_for_cpu(Cuda *cuda)
{
    ExpertStore *store = cuda->experts;
    store->device_resident =
        (const u8 **)cuda_allocate(cuda, expert_store_entries(cuda) * sizeof(u8 *));
    store->blank_slot = cuda_allocate(cuda, store->slot_bytes);
    CU(cuda, cuMemsetD8Async, store->blank_slot, 0, store->slot_bytes, cuda->stream);
    for (u32 i = 0; i < MAX_ADMISSIONS; i++)
        CU(cuda, cuEventCreate, &store->admissions[i].arrived, CU_EVENT_DISABLE_TIMING);
}

void expert_store_open(Cuda *cuda)
{
    StoreSizes sizes = sizes_of(&cuda->workload);
    if (sizes.expert_count == 0)
        return;
    u32 slot_count = MIN(cuda->workload.cache_slots, sizes.expert_count);
    u32 own_slots = slot_count - cuda->workload.shared_slot_count;
    bool can_miss = own_slots < sizes.expert_count;
    u64 entries = sizes.table_entries;
    void *unused = NULL;

    ExpertStore *store = cuda->experts = NEW(cuda->arena, ExpertStore, 1);
    *store = (ExpertStore){
        .cache = expert_cache_new(cuda->arena, (u32)entries, slot_count),
        .layer_experts = sizes.layer_experts,
        .slot_bytes = sizes.slot_bytes,
        .expert_count = sizes.expert_count,
        .can_miss = can_miss,
        .own_slots = own_slots,
        .slot_count = slot_count,
        .slots = list_slots(cuda, own_slots, sizes.slot_bytes),
        .passing_slots = cuda_allocate(cuda, can_miss ? sizes.passing_slots * sizes.slot_bytes : 0),
        .wave_slots = sizes.wave_slots,
        .listed_ids = NEW(cuda->arena, u32, sizes.layer_experts),
        .device_addresses = (const u8 **)cuda_allocate(cuda, entries * sizeof(u8 *)),
        .layer_addresses =
            (const u8 **)cuda_allocate_mapped(cuda, sizes.layer_experts * sizeof(u8 *), &unused),
        .device_gains = cuda_allocate(cuda, entries * GAINS_PER_EXPERT * sizeof(f32)),
        .device_input_scales = cuda_allocate(cuda, entries * INPUTS_PER_EXPERT * sizeof(f32)),
    };
    store->resident = (const u8 **)cuda_allocate_mapped(cuda, entries * sizeof(u8 *), &unused);
    u64 mailbox_bytes = sizeof(u32) * DECODE_MAX_TOKENS * sizes.layer_experts;
    store->mailbox = cuda_allocate_mapped(cuda, mailbox_bytes, (void **)&store->device_mailbox);
    if (cuda->backend.pins_nothing)
        store->device_mailbox = cuda_allocate(cuda, mailbox_bytes);
    CU(cuda, cuStreamCreate, &store->copies, CU_STREAM_NON_BLOCKING);
    CU(cuda, cuEventCreate, &store->arrived, CU_EVENT_DISABLE_TIMING);
    for (u32 half = 0; half < 2; half++)
        CU(cuda, cuEventCreate, &store->computed[half], CU_EVENT_DISABLE_TIMING);
    if (can_miss && cuda->workload.misses.uses_cpu)
        prepare_for_cpu(cuda);
    if (!cuda_ok(cuda))
        return;

    for (u32 number = 0; number < entries; number++)
        expert_store_set_resident(store, number, store->blank_slot);
    send_gains(cuda, *cuda->arena, entries);
    cuda->backend.expert_cache = can_miss ? store->cache : NULL;
}

DeviceExperts cuda_device_experts(Lowering *lowering, const ExpertLayer *layer)
{
    const ExpertStore *store = lowering->cuda->experts;
    if (!store) // Measuring comes before opening.
        return (DeviceExperts){0};
    u64 first = expert_number(store, layer, 0);
    return (DeviceExperts){store->device_addresses + first,
                           store->device_gains + first * GAINS_PER_EXPERT,
                           store->device_input_scales + first * INPUTS_PER_EXPERT};
}

bool expert_store_can_miss(const Cuda *cuda)
{
    if (cuda->experts)
        return cuda->experts->can_miss && !cuda->experts->holds_all;
    const Workload *workload = &cuda->workload;
    return workload->cache_slots - workload->shared_slot_count < workload_expert_count(workload);
}

u32 *expert_store_mailbox(const Cuda *cuda)
{
    const ExpertStore *store = cuda->experts;
    return store && !store->holds_all ? store->device_mailbox : NULL;
}

void expert_store_gather(ExpertChoice *out, const ExpertsOp *op, u32 tokens, const u32 *ids,
                         const f32 *weights)
{
    out->layer = op->layer;
    out->tokens = tokens;
    out->count = 0;
    for (u32 pair = 0; pair < tokens * op->chosen; pair++) {
        ASSERT(ids[pair] < op->layer->count);
        ExpertUse *use = out->uses;
        while (use < out->uses + out->count && use->id != ids[pair])
            use++;
        if (use == out->uses + out->count)
            out->uses[out->count++] = (ExpertUse){ids[pair]};
        use->takers |= 1u << pair / op->chosen;
        use->weights[pair / op->chosen] = weights ? weights[pair] : 0;
    }
}

void expert_store_hold_chosen(ExpertStore *store, const ExpertChoice *choice)
{
    if (choice->layer->index == 0)
        store->use_value = expert_cache_advance(store->cache, choice->tokens);
    for (const ExpertUse *use = choice->uses; use < choice->uses + choice->count; use++)
        expert_cache_hold(store->cache, expert_number(store, choice->layer, use->id),
                          store->use_value * (f32)__builtin_popcount(use->takers));
}

static bool is_arriving(const ExpertStore *store, const ExpertLayer *layer, u32 id)
{
    u32 number = expert_number(store, layer, id);
    return store->resident[number] == store->blank_slot &&
           expert_cache_slot(store->cache, number) != NO_SLOT;
}

void expert_store_release_chosen(ExpertStore *store, const ExpertChoice *choice)
{
    for (const ExpertUse *use = choice->uses; use < choice->uses + choice->count; use++) {
        if (!is_arriving(store, choice->layer, use->id))
            expert_cache_release(store->cache, expert_number(store, choice->layer, use->id));
    }
}

void expert_store_fetch_chosen(Cuda *cuda, const ExpertsOp *op, u32 tokens)
{
    ExpertStore *store = cuda->experts;
    if (cuda->backend.pins_nothing)
        CU(cuda, cuMemcpyDtoHAsync_v2, store->mailbox, store->device_mailbox,
           sizeof(u32) * tokens * op->chosen, cuda->stream);
    if (!CU(cuda, cuStreamSynchronize, cuda->stream))
        return;
    ExpertChoice choice;
    expert_store_gather(&choice, op, tokens, store->mailbox, NULL);
    expert_store_hold_chosen(store, &choice);
    expert_paging_bring_chosen(cuda, &choice);

    expert_store_list_resident(store, op->layer);
    u32 misses = 0;
    u32 next_passing = 0;
    for (const ExpertUse *use = choice.uses; use < choice.uses + choice.count; use++) {
        if (expert_store_has(store, op->layer, use->id))
            continue;
        store->layer_addresses[use->id] =
            expert_store_fetch(cuda, cuda->stream, op->layer, use->id, true, &next_passing);
        misses++;
    }
    if (misses > 0)
        expert_store_send_addresses(cuda, cuda->stream, op->layer, 0, op->layer->count);

    expert_store_release_chosen(store, &choice);
    cuda->backend.decode_counts.hits += choice.count - misses;
    cuda->backend.decode_counts.misses += misses;
    timeline_count_misses(cuda->backend.timeline, misses);
}

u32 expert_store_most_used_miss(const ExpertStore *store, const ExpertChoice *choice)
{
    u32 best = choice->count;
    f32 most_uses = -1;
    for (u32 i = 0; i < choice->count; i++) {
        u32 number = expert_number(store, choice->layer, choice->uses[i].id);
        f32 uses = expert_cache_uses(store->cache, number);
        if (uses > most_uses && expert_cache_slot(store->cache, number) == NO_SLOT) {
            best = i;
            most_uses = uses;
        }
    }
    return best;
}
