// rt/cuda/experts_prefill.c: an ExpertsOp over many tokens. Each expert meets all of its tokens at
// once, and results are kept apart until the end, so the waves do not change the sum.
#include "ptx/experts_prefill.h"
#include "rt/cuda/expert_sharing.h"
#include "rt/cuda/expert_waves.h"
#include "rt/cuda/narrow.h"
#include "rt/cuda/route.h"

typedef struct {
    SORT_PAIRS_ARGS(FIELD)
} SortPairsArgs;

typedef struct {
    COMBINE_PAIRS_ARGS(FIELD)
} CombinePairsArgs;

static u32 *scratch_words(Lowering *lowering, u64 count)
{
    return cuda_scratch(lowering, count * sizeof(u32));
}

static SortedPairs sort_pairs(Lowering *lowering, const ExpertsOp *op, const u32 *ids)
{
    u32 experts = op->layer->count;
    SortedPairs sorted = {.pairs = lowering->tokens * op->chosen};
    sorted.places = scratch_words(lowering, sorted.pairs);
    sorted.tokens = scratch_words(lowering, sorted.pairs);
    sorted.counts = scratch_words(lowering, experts);
    sorted.first_tiles = scratch_words(lowering, experts + 1);
    sorted.tiles = scratch_words(lowering, 4 * (u64)(sorted.pairs / GEMM_TILE_TOKENS + experts));

    SortPairsArgs args = {
        .ids = ids,
        .pairs = sorted.pairs,
        .chosen = op->chosen,
        .experts = experts,
        .tile_tokens = GEMM_TILE_TOKENS,
        .places = sorted.places,
        .tokens = sorted.tokens,
        .counts = sorted.counts,
        .first_tiles = sorted.first_tiles,
        .tiles = sorted.tiles,
    };
    Launch launch = {
        .kernel = "sort_pairs",
        .block = {SORT_PAIRS_THREADS},
        .shared_bytes = experts * sizeof(u32),
        LAUNCH_ARGS(args),
    };
    cuda_launch(lowering, &launch);
    return sorted;
}

static const bf16 *run_shared_expert(Lowering *lowering, const ExpertsOp *op)
{
    Bf16Rows hidden = gemm_scratch_input(lowering, &op->shared_down, 1);
    Bf16Rows results = gemm_scratch_rows(lowering, lowering->tokens, op->shared_down.rows);
    gemm_round_input(lowering, gemm_input_of(&op->shared_in, hidden.width), hidden);
    gemm_dense_bf16(lowering, hidden, &op->shared_down, results);
    return results.at;
}

static void combine_pairs(Lowering *lowering, const ExpertsOp *op, const GemmExperts *work,
                          const f32 *weights, const bf16 *shared_results)
{
    bool has_streams = op->out.kind == OUTPUT_STREAMS;
    CombinePairsArgs args = {
        .results = work->results.at,
        .places = work->sorted.places,
        .weights = weights,
        .chosen = op->chosen,
        .width = work->results.width,
        .shared_results = shared_results,
        .shared_logit = op->shared_logit.at,
        .shared_logit_stride = op->shared_logit.stride,
        .y = op->out.y.at,
        .y_stride = op->out.y.stride,
        .adds = op->out.kind != OUTPUT_STORE,
        .streams = has_streams ? op->out.streams : 1,
        .stream_gains = has_streams ? op->out.stream_gains.at : NULL,
        .stream_gains_stride = op->out.stream_gains.stride,
    };
    Launch launch = {
        .kernel = "combine_pairs",
        .grid = {lowering->tokens, ceil_div(args.width / 4, COMBINE_PAIRS_THREADS)},
        .block = {COMBINE_PAIRS_THREADS},
        LAUNCH_ARGS(args),
    };
    cuda_launch(lowering, &launch);
}

void cuda_experts_prefill(Lowering *lowering, const ExpertsOp *op)
{
    const Expert *shape = &op->layer->experts[0];
    if (!gemm_accepts(lowering, &shape->up) || !gemm_accepts(lowering, &shape->down) ||
        (op->has_shared && !gemm_accepts(lowering, &op->shared_down)))
        return;

    u64 pairs = (u64)lowering->tokens * op->chosen;
    Routing routing;
    routing.ids = scratch_words(lowering, pairs);
    routing.weights = cuda_scratch(lowering, pairs * sizeof(f32));
    cuda_route(lowering, op, routing);

    GemmExperts work = {.shape = shape, .experts = cuda_device_experts(lowering, op->layer)};
    work.sorted = sort_pairs(lowering, op, routing.ids);
    u32 spare_rows = expert_sharing_spare_rows(lowering, work.sorted.pairs);
    work.results = gemm_scratch_rows(lowering, pairs + spare_rows, shape->down.rows);
    NarrowExperts narrow = {0};
    if (op->is_narrow) {
        narrow = narrow_begin_experts(lowering, op, &work, routing.ids);
    } else {
        gemm_scratch_for_experts(lowering, &work);
        gemm_round_input(lowering, gemm_input_of(&op->in, work.x.width), work.x);
    }
    const bf16 *shared_results = op->has_shared ? run_shared_expert(lowering, op) : NULL;

    expert_waves_begin(lowering, op->layer, work.sorted.counts);
    expert_sharing_start(lowering, op, &work, routing.ids);
    ExpertWave wave = {0};
    while (cuda_next_expert_wave(lowering, op->layer, &wave)) {
        if (op->is_narrow)
            narrow_experts(lowering, &narrow, wave);
        else
            gemm_experts(lowering, &work, wave);
    }
    expert_sharing_finish(lowering, &work);
    combine_pairs(lowering, op, &work, routing.weights, shared_results);
}
