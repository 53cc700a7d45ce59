// How a prefill's missing experts reach the device. A pass of one chunk fetches those that have
// tokens, in waves. A longer one uses nearly all, so it fetches a whole layer's ahead of its
// router, into memory that the cache has lent, while the layer's dense weights are at work.
#include "rt/cuda/expert_waves.h"

#include "rt/cuda/admissions.h"
#include "rt/cuda/expert_paging.h"
#include "rt/cuda/expert_store.h"

// The copies begin when the work queued so far has ended.
static void send_ahead(Cuda *cuda, const ExpertLayer *layer)
{
    ExpertStore *store = cuda->experts;
    expert_paging_bring_routed(cuda, layer, NULL);
    CU(cuda, cuEventRecord, store->computed[0], cuda->stream);
    CU(cuda, cuStreamWaitEvent, store->copies, store->computed[0], 0);
    u8 *slot = store->ahead_slots;
    for (u32 id = 0; id < layer->count; id++) {
        if (expert_store_has(store, layer, id))
            continue;
        expert_store_send(cuda, store->copies, layer, id, slot);
        slot += store->slot_bytes;
    }
    CU(cuda, cuEventRecord, store->arrived, store->copies);
}

void expert_waves_begin_ahead(Cuda *cuda)
{
    // Each is released when its layer has run. Evicted sooner, it would have to be sent again.
    for (u32 number = 0; number < expert_store_entries(cuda); number++)
        expert_cache_hold(cuda->experts->cache, number, 0);
    send_ahead(cuda, cuda->workload.expert_layers);
}

static bool has_nothing_to_bring(const Cuda *cuda)
{
    return cuda->pass != PASS_RUN || !cuda_ok(cuda) || cuda->experts->holds_all;
}

bool expert_waves_are_routed(const Cuda *cuda)
{
    return !has_nothing_to_bring(cuda) && !cuda->experts->ahead_slots;
}

// Waits for the counts, and so for all earlier work: any slot that is not held may be overwritten.
void expert_waves_begin(Lowering *lowering, const ExpertLayer *layer, const u32 *token_counts)
{
    Cuda *cuda = lowering->cuda;
    ExpertStore *store = cuda->experts;
    if (has_nothing_to_bring(cuda) ||
        !CU(cuda, cuMemcpyDtoHAsync_v2, store->mailbox, token_counts, layer->count * sizeof(u32),
            cuda->stream) ||
        !CU(cuda, cuStreamSynchronize, cuda->stream))
        return;
    if (store->arrived_count < store->reserved_count)
        admissions_await(cuda);
    if (layer->index == 0)
        store->use_value = expert_cache_advance_lazily(store->cache, lowering->tokens);
    for (u32 id = 0; id < layer->count; id++) {
        u32 number = expert_number(store, layer, id);
        if (store->mailbox[id] > 0)
            expert_cache_hold(store->cache, number, (f32)store->mailbox[id] * store->use_value);
        else if (!store->ahead_slots)
            expert_cache_release(store->cache, number);
    }
    if (!store->ahead_slots)
        expert_paging_bring_routed(cuda, layer, store->mailbox);
    expert_store_list_resident(store, layer);
    store->waves = 0;
}

static ExpertWave send_wave(Cuda *cuda, const ExpertLayer *layer, u32 from)
{
    ExpertStore *store = cuda->experts;
    u32 half = store->waves % 2;
    if (store->waves > 0)
        CU(cuda, cuEventRecord, store->computed[1 - half], cuda->stream);
    if (store->waves > 1)
        CU(cuda, cuStreamWaitEvent, store->copies, store->computed[half], 0);
    store->waves++;

    u32 next_passing = half * store->wave_slots;
    u32 id = from;
    for (u32 sent = 0; id < layer->count; id++) {
        if (store->mailbox[id] == 0 || expert_store_has(store, layer, id))
            continue;
        if (sent++ == store->wave_slots)
            break;
        store->layer_addresses[id] =
            expert_store_fetch(cuda, store->copies, layer, id, false, &next_passing);
    }
    expert_store_send_addresses(cuda, store->copies, layer, from, id - from);
    CU(cuda, cuEventRecord, store->arrived, store->copies);
    CU(cuda, cuStreamWaitEvent, cuda->stream, store->arrived, 0);
    return (ExpertWave){from, id - from};
}

// The experts that were sent ahead make one wave. The cache keeps those that are used enough.
static ExpertWave receive_ahead(Cuda *cuda, const ExpertLayer *layer)
{
    ExpertStore *store = cuda->experts;
    u32 first = expert_number(store, layer, 0);
    CU(cuda, cuStreamWaitEvent, cuda->stream, store->arrived, 0);
    u8 *next_ahead = store->ahead_slots;
    for (u32 id = 0; id < layer->count; id++) {
        if (expert_store_has(store, layer, id))
            continue;
        u8 *ahead = next_ahead;
        next_ahead += store->slot_bytes;
        u8 *slot = store->mailbox[id] > 0 ? expert_store_admit(store, first + id, false) : NULL;
        store->layer_addresses[id] = slot ? slot : ahead;
        if (!slot)
            continue;
        CU(cuda, cuMemcpyDtoDAsync_v2, slot, ahead, store->slot_bytes, cuda->stream);
        expert_store_set_resident(store, first + id, slot);
    }
    expert_store_send_addresses(cuda, cuda->stream, layer, 0, layer->count);
    return (ExpertWave){0, layer->count};
}

bool cuda_next_expert_wave(Lowering *lowering, const ExpertLayer *layer, ExpertWave *wave)
{
    Cuda *cuda = lowering->cuda;
    u32 from = wave->first + wave->count;
    if (has_nothing_to_bring(cuda)) {
        *wave = (ExpertWave){0, layer->count};
        return from == 0;
    }
    if (from < layer->count) {
        *wave =
            cuda->experts->ahead_slots ? receive_ahead(cuda, layer) : send_wave(cuda, layer, from);
        lowering->follows_transfer = true;
        return true;
    }
    for (u32 id = 0; id < layer->count; id++)
        expert_cache_release(cuda->experts->cache, expert_number(cuda->experts, layer, id));
    if (cuda->experts->ahead_slots && layer->index + 1 < cuda->workload.expert_layer_count &&
        !cuda->workload.expert_layers[layer->index + 1].only_drafts)
        send_ahead(cuda, &cuda->workload.expert_layers[layer->index + 1]);
    return false;
}
