#include "rt/cuda/expert_sharing.h"

#include "rt/cuda/expert_waves.h"
#include "rt/cuda/hybrid_state.h"
#include "rt/cuda/share_balance.h"

// A longer pass leaves few experts with few tokens.
#define MOST_TOKENS 1024
#define MOST_ROWS 512
#define NO_ROW UINT32_MAX

struct ExpertSharing {
    PrefillExecutor *executor;
    ShareBalance balance;
    bool could_take_more; // In this layer, had the balance allowed it.
    u64 start_ns;
    LightExpert *experts; // Those with the most tokens first, so that the threads end together.
    u32 count;
    u32 rows;
    u32 *next_rows; // [id]
    u32 tokens[MOST_ROWS];
    // Pinned.
    f32 *x;
    f32 *norm;
    u32 *ids;    // [pair]
    u32 *places; // [pair]
    bf16 *results;
};

void expert_sharing_open(Cuda *cuda)
{
    const Workload *workload = &cuda->workload;
    if (!cuda->hybrid || !workload->misses.prefill_executor || !cuda_ok(cuda))
        return;
    u64 hidden = cuda->hybrid->hidden;
    u64 values = 0;
    u64 pairs = 0;
    for (const Plan *plan = workload->plans; plan < workload->plans + workload->plan_count;
         plan++) {
        u64 tokens = MIN(plan->max_tokens, MOST_TOKENS);
        for (const Op *op = plan->ops; op < plan->ops + plan->count; op++) {
            if (op->kind != OP_EXPERTS)
                continue;
            values = MAX(values, tokens * op->experts.in.x.stride);
            pairs = MAX(pairs, tokens * op->experts.chosen);
        }
    }
    u64 results = MIN(pairs, MOST_ROWS) * hidden;
    u64 bytes = sizeof(f32) * (values + hidden) + 2 * sizeof(u32) * pairs + sizeof(bf16) * results;
    u8 *pinned = backend_map_pinned(&cuda->backend, bytes, &cuda->failure);
    if (!pinned)
        return;

    Arena buffers = {pinned, pinned + bytes};
    ExpertSharing *sharing = cuda->sharing = NEW(cuda->arena, ExpertSharing, 1);
    sharing->executor = workload->misses.prefill_executor;
    sharing->balance = share_balance_begin(&cuda->hybrid->rates, sharing->executor->threads);
    sharing->experts = NEW(cuda->arena, LightExpert, cuda->experts->layer_experts);
    sharing->next_rows = NEW(cuda->arena, u32, cuda->experts->layer_experts);
    sharing->x = NEW(&buffers, f32, values);
    sharing->norm = NEW(&buffers, f32, hidden);
    sharing->ids = NEW(&buffers, u32, pairs);
    sharing->places = NEW(&buffers, u32, pairs);
    sharing->results = NEW(&buffers, bf16, results);
}

static bool is_shared(u32 tokens)
{
    return tokens > SHORT_PASS_TOKENS && tokens <= MOST_TOKENS;
}

// The memory plan comes before the strategy, so this does not depend on it.
u32 expert_sharing_spare_rows(const Lowering *lowering, u32 pairs)
{
    return is_shared(lowering->tokens) ? MIN(pairs, MOST_ROWS) : 0;
}

static u32 tokens_if_missing(const ExpertStore *store, const ExpertLayer *layer, u32 id)
{
    return expert_store_has(store, layer, id) ? 0 : store->mailbox[id];
}

// Sets shares[n] to how many of the experts with n tokens the CPU takes.
static void choose_shares(const Lowering *lowering, const ExpertLayer *layer,
                          u32 shares[1 + LIGHT_EXPERT_TOKENS])
{
    const Cuda *cuda = lowering->cuda;
    ExpertSharing *sharing = cuda->sharing;
    const MissPolicy *policy = &cuda->workload.misses;
    u32 misses = 0;
    for (u32 id = 0; id < layer->count; id++) {
        u32 tokens = tokens_if_missing(cuda->experts, layer, id);
        misses += tokens > 0;
        if (tokens > 0 && tokens <= LIGHT_EXPERT_TOKENS)
            shares[tokens]++;
    }
    u32 left = policy->has_fetch_count
                   ? misses - (u32)MIN(misses, (u64)policy->fetch_count * lowering->tokens)
                   : share_balance_count(&sharing->balance, shares, misses);
    sharing->could_take_more = false;
    for (u32 tokens = 1, rows = 0; tokens <= LIGHT_EXPERT_TOKENS; tokens++) {
        u32 possible = MIN(shares[tokens], (MOST_ROWS - rows) / tokens);
        sharing->could_take_more |= possible > left;
        shares[tokens] = MIN(possible, left);
        left -= shares[tokens];
        rows += shares[tokens] * tokens;
    }
}

static void take_experts(const Lowering *lowering, const ExpertLayer *layer)
{
    ExpertSharing *sharing = lowering->cuda->sharing;
    ExpertStore *store = lowering->cuda->experts;
    u32 shares[1 + LIGHT_EXPERT_TOKENS] = {0};
    choose_shares(lowering, layer, shares);
    for (u32 id = 0; id < layer->count; id++)
        sharing->next_rows[id] = NO_ROW;
    for (u32 tokens = LIGHT_EXPERT_TOKENS; tokens > 0; tokens--) {
        for (u32 id = 0; id < layer->count && shares[tokens] > 0; id++) {
            if (tokens_if_missing(store, layer, id) != tokens)
                continue;
            shares[tokens]--;
            store->mailbox[id] = 0;
            sharing->next_rows[id] = sharing->rows;
            sharing->experts[sharing->count++] = (LightExpert){id, sharing->rows, tokens};
            sharing->rows += tokens;
        }
    }
}

static void download(Cuda *cuda, void *host, const void *from, u64 words)
{
    CU(cuda, cuMemcpyDtoHAsync_v2, host, from, words * sizeof(u32), cuda->stream);
}

void expert_sharing_start(Lowering *lowering, const ExpertsOp *op, const GemmExperts *work,
                          const u32 *ids)
{
    Cuda *cuda = lowering->cuda;
    ExpertSharing *sharing = cuda->sharing;
    if (!sharing || !expert_waves_are_routed(cuda) || !is_shared(lowering->tokens))
        return;
    take_experts(lowering, op->layer);
    if (sharing->count == 0)
        return;

    u32 pairs = work->sorted.pairs;
    u32 hidden = work->results.width;
    ASSERT(op->in.kind != INPUT_SWIGLU);
    download(cuda, sharing->x, op->in.x.at, (u64)(lowering->tokens - 1) * op->in.x.stride + hidden);
    if (op->in.kind == INPUT_NORM)
        download(cuda, sharing->norm, op->in.norm, hidden);
    download(cuda, sharing->ids, ids, pairs);
    download(cuda, sharing->places, work->sorted.places, pairs);
    if (!CU(cuda, cuStreamSynchronize, cuda->stream)) {
        sharing->count = sharing->rows = 0;
        return;
    }
    for (u32 pair = 0; pair < pairs; pair++) {
        u32 *row = &sharing->next_rows[sharing->ids[pair]];
        if (*row == NO_ROW)
            continue;
        sharing->tokens[*row] = pair / op->chosen;
        sharing->places[pair] = pairs + (*row)++;
    }
    PrefillBatch batch = {
        .layer = op->layer,
        .experts = sharing->experts,
        .count = sharing->count,
        .in = {op->in.kind, {sharing->x, op->in.x.stride}, sharing->norm, op->in.epsilon},
        .is_narrow = op->is_narrow,
        .tokens = sharing->tokens,
        .results = sharing->results,
    };
    sharing->start_ns = timeline_now(cuda->backend.timeline);
    sharing->executor->start(sharing->executor, &batch);
}

void expert_sharing_finish(Lowering *lowering, const GemmExperts *work)
{
    Cuda *cuda = lowering->cuda;
    ExpertSharing *sharing = cuda->sharing;
    if (!sharing || sharing->count == 0)
        return;
    sharing->executor->finish(sharing->executor);
    timeline_end(cuda->backend.timeline, TRACK_CPU_EXPERTS, "missing experts", sharing->count,
                 sharing->start_ns);
    CuResult bus = cuda_ok(cuda) ? cuda->driver.cuEventQuery(cuda->experts->arrived) : 0;
    bool is_early = bus == CU_NOT_READY;
    if (is_early ? sharing->could_take_more : cuda_check(cuda, bus, "cuEventQuery"))
        share_balance_adjust(&sharing->balance, is_early);

    u64 pairs = work->sorted.pairs;
    u64 width = work->results.width;
    CU(cuda, cuMemcpyHtoDAsync_v2, work->results.at + pairs * width, sharing->results,
       sharing->rows * width * sizeof(bf16), cuda->stream);
    CU(cuda, cuMemcpyHtoDAsync_v2, work->sorted.places, sharing->places, pairs * sizeof(u32),
       cuda->stream);
    lowering->follows_transfer = true;
    sharing->count = sharing->rows = 0;
    cuda->hybrid->executor->expect(cuda->hybrid->executor); // The threads are the same.
}
