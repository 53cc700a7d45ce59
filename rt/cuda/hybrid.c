#include "rt/cuda/hybrid.h"

#include <stdatomic.h>

#include "rt/base/os.h"
#include "rt/cuda/admissions.h"
#include "rt/cuda/expert_paging.h"
#include "rt/cuda/hybrid_state.h"

#define SPINS_PER_QUERY 4096
// An expert is copied at half the speed while the cores that ran it still have it in their caches.
#define COOLING_ADMISSIONS 8

static u64 fetch_copy_bytes(u32 hidden, u32 tokens)
{
    return ROUTE_MAX_EXPERTS * sizeof(u8 *) + sizeof(f32) * hidden * tokens;
}

static u32 hidden_of(const Workload *workload)
{
    return workload->expert_layers->experts->up.cols;
}

u64 hybrid_extra_bytes(const Workload *workload)
{
    if (workload->expert_layer_count == 0)
        return 0;
    return fetch_copy_bytes(hidden_of(workload), DECODE_MAX_TOKENS);
}

bool hybrid_is_used(const Cuda *cuda)
{
    return cuda->workload.misses.uses_cpu && expert_store_can_miss(cuda);
}

void hybrid_open(Cuda *cuda)
{
    if (!cuda->experts || !cuda->experts->blank_slot || !cuda_ok(cuda))
        return;
    u32 hidden = hidden_of(&cuda->workload);
    Hybrid *hybrid = cuda->hybrid = NEW(cuda->arena, Hybrid, 1);
    *hybrid = (Hybrid){
        .executor = cuda->workload.misses.executor,
        .hidden = hidden,
        .fetch_copy = cuda_allocate(cuda, hybrid_extra_bytes(&cuda->workload)),
    };
    u64 vector_bytes = sizeof(f32) * hidden * DECODE_MAX_TOKENS;
    hybrid->mailbox = cuda_allocate_mapped(cuda, sizeof(Mailbox) + 2 * vector_bytes,
                                           (void **)&hybrid->device_mailbox);
    hybrid->can_wait = cuda_ok(cuda) &&
                       cuda->driver.cuStreamWaitValue32_v2(
                           cuda->stream, &hybrid->device_mailbox->summed, 0, CU_WAIT_REACHED) == 0;
}

void hybrid_start_cpu(Hybrid *hybrid, const ExpertChoice *share)
{
    ExpertBatch batch = {
        .layer = share->layer,
        .uses = share->uses,
        .count = share->count,
        .tokens = share->tokens,
        .x = {hybrid->mailbox->vectors, hybrid->hidden},
        .sum = {mailbox_sums(hybrid->mailbox, hybrid->hidden), hybrid->hidden},
        .done = &hybrid->mailbox->summed,
        .ticket = ++hybrid->ticket,
    };
    hybrid->mailbox->due = hybrid->ticket;
    hybrid->executor->start(hybrid->executor, &batch);
}

static void send_resident_table(Cuda *cuda)
{
    ExpertStore *store = cuda->experts;
    CU(cuda, cuMemcpyHtoDAsync_v2, (void *)store->device_resident, (const void *)store->resident,
       expert_store_entries(cuda) * sizeof(u8 *), cuda->stream);
    store->changed_count = 0;
}

// For the merge that is launched next.
static void pass_on_changes(Cuda *cuda)
{
    ExpertStore *store = cuda->experts;
    if (store->changed_count > MERGE_CHANGES)
        send_resident_table(cuda);
    Change *changes = cuda->hybrid->mailbox->changes;
    for (u32 i = 0; i < MERGE_CHANGES; i++) {
        u32 number = store->changed[i];
        changes[i] = i < store->changed_count
                         ? (Change){store->device_resident + number, store->resident[number]}
                         : (Change){0};
    }
    store->changed_count = 0;
}

void hybrid_begin_step(Cuda *cuda, CuGraphExec first)
{
    if (cuda->experts->changed_count > 0) // Outside decoding.
        send_resident_table(cuda);
    Hybrid *hybrid = cuda->hybrid;
    hybrid->between_steps_ns = os_monotonic_ns() - hybrid->served_ns;
    hybrid->is_first_layer = true;
    CU(cuda, cuGraphLaunch, first, cuda->stream);
    hybrid->executor->expect(hybrid->executor);
}

static void admit_for(Cuda *cuda, u64 duration_ns)
{
    u64 copy_ns = cuda->hybrid->rates.copy_ns;
    admissions_send(cuda, MIN(duration_ns, MAX_ADMISSIONS * copy_ns) * cuda->experts->slot_bytes /
                              copy_ns);
}

// Copies that outlast the output layer would hold up the download and upload that follow it.
void hybrid_end_step(Cuda *cuda)
{
    admit_for(cuda, cuda->hybrid->between_steps_ns * 2 / 3);
}

// Ends when the stream does, at the latest: by a fault too.
static u64 take_posted(Cuda *cuda, _Atomic u64 *posted)
{
    for (u32 spins = 1; cuda_ok(cuda) && !atomic_load(posted); spins++) {
        __builtin_ia32_pause();
        if (spins % SPINS_PER_QUERY != 0)
            continue;
        CuResult state = cuda->driver.cuStreamQuery(cuda->stream);
        if (state != CU_NOT_READY && cuda_check(cuda, state, "cuStreamQuery") &&
            !atomic_load(posted))
            error_set(&cuda->failure, ERR_DEVICE,
                      "the GPU's writes do not reach host memory; use --moe-strategy offload");
    }
    u64 word = atomic_load(posted);
    atomic_store_explicit(posted, 0, memory_order_release);
    return word;
}

static bool await_post(Lowering *lowering, const ExpertsOp *op, ExpertChoice *out)
{
    Cuda *cuda = lowering->cuda;
    Mailbox *mailbox = cuda->hybrid->mailbox;
    u32 ids[COUNT_OF(mailbox->picks)];
    f32 weights[COUNT_OF(mailbox->picks)];
    for (u32 pair = 0; pair < lowering->tokens * op->chosen; pair++) {
        u64 word = take_posted(cuda, &mailbox->picks[pair]);
        ids[pair] = (u32)word - 1;
        weights[pair] = f32_from_bits((u32)(word >> 32));
    }
    if (!cuda_ok(cuda))
        return false;
    expert_store_gather(out, op, lowering->tokens, ids, weights);
    return take_posted(cuda, &mailbox->has_inputs) != 0;
}

static u32 fetch_count(Cuda *cuda, u32 misses)
{
    const MissRates *rates = &cuda->hybrid->rates;
    if (cuda->workload.misses.has_fetch_count)
        return cuda->workload.misses.fetch_count;
    // Spares the driver's calls where even an idle bus would lose.
    if (miss_rates_fetch_count(rates, misses, 0) == 0)
        return 0;
    return miss_rates_fetch_count(rates, misses, admissions_under_way(cuda));
}

// The most used are fetched, since those stay in the cache.
static void share_misses(Cuda *cuda, const ExpertChoice *choice, ExpertChoice *cpu,
                         ExpertChoice *fetched)
{
    const ExpertStore *store = cuda->experts;
    cpu->layer = fetched->layer = choice->layer;
    cpu->tokens = fetched->tokens = choice->tokens;
    cpu->count = fetched->count = 0;
    for (const ExpertUse *use = choice->uses; use < choice->uses + choice->count; use++) {
        if (store->resident[expert_number(store, choice->layer, use->id)] == store->blank_slot)
            cpu->uses[cpu->count++] = *use;
    }
    u32 misses = cpu->count;
    for (u32 fetches = fetch_count(cuda, misses); fetched->count < fetches;) {
        u32 best = expert_store_most_used_miss(store, cpu);
        if (best == cpu->count)
            break;
        fetched->uses[fetched->count++] = cpu->uses[best];
        cpu->uses[best] = cpu->uses[--cpu->count];
    }
    ExpertCounts *counts = &cuda->backend.decode_counts;
    counts->hits += choice->count - misses;
    counts->misses += misses;
    counts->on_cpu += cpu->count;
    timeline_count_misses(cuda->backend.timeline, misses);
}

static void run_fetched(Lowering *lowering, const ExpertsOp *op, const ExpertChoice *fetched)
{
    Cuda *cuda = lowering->cuda;
    const Hybrid *hybrid = cuda->hybrid;
    ExpertStore *store = cuda->experts;
    const u8 **slots = hybrid->mailbox->fetched_slots;
    for (u32 id = 0; id < op->layer->count; id++)
        slots[id] = store->blank_slot;
    u32 next_passing = 0;
    for (const ExpertUse *use = fetched->uses; use < fetched->uses + fetched->count; use++)
        slots[use->id] =
            expert_store_fetch(cuda, store->copies, op->layer, use->id, true, &next_passing);
    CU(cuda, cuMemcpyHtoDAsync_v2, hybrid->fetch_copy, (const void *)slots,
       fetch_copy_bytes(hybrid->hidden, fetched->tokens), cuda->stream);
    CU(cuda, cuEventRecord, store->arrived, store->copies);
    CU(cuda, cuStreamWaitEvent, cuda->stream, store->arrived, 0);
    hybrid_launch_fetched(lowering, op);
}

// The executor's threads end the wait, so it ends even if the driver keeps this thread. The graph
// itself waits, unless a watchdog would end it when the process is suspended.
static void launch_after_cpu(Cuda *cuda, CuGraphExec graph)
{
    Hybrid *hybrid = cuda->hybrid;
    if (cuda->has_watchdog && !hybrid->can_wait)
        hybrid->executor->finish(hybrid->executor);
    if (cuda->has_watchdog && atomic_load(&hybrid->mailbox->summed) != hybrid->ticket)
        CU(cuda, cuStreamWaitValue32_v2, cuda->stream, &hybrid->device_mailbox->summed,
           hybrid->ticket, CU_WAIT_REACHED);
    CU(cuda, cuGraphLaunch, graph, cuda->stream);
    hybrid->executor->finish(hybrid->executor);
}

static void serve_misses(Lowering *lowering, const ExpertsOp *op, const ExpertChoice *choice,
                         const ExpertChoice *cpu, const ExpertChoice *fetched, CuGraphExec next)
{
    Cuda *cuda = lowering->cuda;
    Hybrid *hybrid = cuda->hybrid;
    u64 start_ns = os_monotonic_ns();
    if (cpu->count > 0)
        hybrid_start_cpu(hybrid, cpu);
    else
        memset(mailbox_sums(hybrid->mailbox, hybrid->hidden), 0,
               sizeof(f32) * hybrid->hidden * choice->tokens);
    expert_store_hold_chosen(cuda->experts, choice);
    if (fetched->count > 0)
        run_fetched(lowering, op, fetched);
    admissions_note_arrivals(cuda);
    admissions_reserve(cuda->experts, cpu);
    pass_on_changes(cuda);
    launch_after_cpu(cuda, next);
    if (cpu->count > 0) {
        cuda->backend.cpu_experts_ns += os_monotonic_ns() - start_ns;
        timeline_end(cuda->backend.timeline, TRACK_CPU_EXPERTS, "missing experts", cpu->count,
                     start_ns);
    }
}

static void pace_admissions(Cuda *cuda, const QuietSpells *spells)
{
    const Hybrid *hybrid = cuda->hybrid;
    if (cuda->backend.pager) { // The next layer may take their frames.
        admissions_send(cuda, UINT64_MAX);
    } else if (admissions_waiting(cuda->experts) > COOLING_ADMISSIONS) {
        Spell spell = quiet_spells_next(spells, hybrid->had_misses);
        while (os_monotonic_ns() < hybrid->served_ns + spell.delay_ns)
            __builtin_ia32_pause();
        admit_for(cuda, spell.length_ns);
    }
}

// The post says that earlier layers have ended, so only this layer's held slots are in use. The
// resident table changes only where a merge follows, so the GPU sees the misses that the host does.
void hybrid_serve(Lowering *lowering, const ExpertsOp *op, CuGraphExec next,
                  CuGraphExec next_merging)
{
    Cuda *cuda = lowering->cuda;
    Hybrid *hybrid = cuda->hybrid;
    ExpertChoice choice;
    if (!await_post(lowering, op, &choice))
        return;
    QuietSpells *spells = &hybrid->spells[lowering->tokens - 1];
    u64 posted_ns = os_monotonic_ns();
    if (!hybrid->is_first_layer)
        quiet_spells_learn(spells, hybrid->had_misses, posted_ns - hybrid->served_ns);
    hybrid->is_first_layer = false;

    ExpertChoice cpu;
    ExpertChoice fetched;
    expert_paging_bring_chosen(cuda, &choice);
    share_misses(cuda, &choice, &cpu, &fetched);
    hybrid->had_misses = cpu.count + fetched.count > 0;
    if (hybrid->had_misses) {
        serve_misses(lowering, op, &choice, &cpu, &fetched, next_merging);
    } else {
        CU(cuda, cuGraphLaunch, next, cuda->stream);
        expert_store_hold_chosen(cuda->experts, &choice);
    }
    hybrid->served_ns = hybrid->had_misses ? os_monotonic_ns() : posted_ns;
    pace_admissions(cuda, spells);
    expert_store_release_chosen(cuda->experts, &choice);
    hybrid->executor->expect(hybrid->executor);
}
