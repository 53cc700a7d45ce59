// Attention. A run of one token is one attention_gather. In a longer run, attention_prepare fills
// the cache, attention_dense takes the tokens that see every key, and attention_gather the rest.
// When either has too few blocks for the card, it splits the keys and attention_merge follows.
#include "ptx/attention.h"

#include "rt/cuda/lower.h"
#include "rt/op/kv_cache.h"

#define DENSE_BLOCK_ROWS ((u64)ATTENTION_DENSE_WARPS * ATTENTION_WARP_ROWS)

typedef struct {
    ATTENTION_ARGS(FIELD)
} AttentionArgs;

// Some consecutive tokens of a run, and how their keys are divided.
typedef struct {
    u32 skipped;
    u32 tokens; // May be 0: which kernels are launched must not depend on the position.
    u32 splits;
    f32 *totals;
    f32 *sums;
} Span;

// The first position whose token sees only selected blocks; the context if there is none.
static u32 first_sparse_position(const AttentionOp *op)
{
    const Selection *selection = &op->selection;
    if (!selection->blocks)
        return op->context;
    u64 position = ((u64)selection->budget + 1) * selection->block_tokens - 1;
    return (u32)MIN(position, op->context);
}

static u32 query_group(const AttentionOp *op)
{
    return op->heads / op->kv_heads;
}

// The most tokens among the runs that share this one's kernels.
static u32 class_tokens(const Lowering *lowering)
{
    u32 tokens = 1;
    while (tokens < lowering->tokens)
        tokens *= 2;
    return tokens;
}

// Splits the keys until there is a block for each SM, given `blocks` for a whole run without.
// A block has two tiles in flight, so it takes no fewer.
static void split_keys(Lowering *lowering, const AttentionOp *op, Span *span, u64 blocks)
{
    u64 most_tiles = ceil_div(first_sparse_position(op), ATTENTION_TILE_KEYS);
    u64 splits = MIN(lowering->sm_count / blocks, MIN(most_tiles / 2, ATTENTION_MAX_SPLITS));
    span->splits = (u32)MAX(splits, 1);
    if (span->splits == 1)
        return;
    u64 parts = (u64)class_tokens(lowering) * op->heads * span->splits;
    span->totals = cuda_scratch(lowering, parts * 2 * sizeof(f32));
    span->sums = cuda_scratch(lowering, parts * op->head_dim * sizeof(f32));
}

// Adds the arguments and the shape, which all four kernels share, to a launch of warps.
static void launch_span(Lowering *lowering, const AttentionOp *op, Span span, Launch launch)
{
    bool is_sparse = first_sparse_position(op) < op->context;
    u64 skipped = span.skipped;
    AttentionArgs args = {
        .step = lowering->step,
        .projected = op->projected.at + skipped * op->projected.stride,
        .query_norm = op->query_norm,
        .key_norm = op->key_norm,
        .rotary = op->rotary.at + skipped * 2 * op->rotary.pairs,
        .keys = op->keys,
        .values = op->values,
        .blocks = is_sparse ? op->selection.blocks + skipped * op->selection.budget : NULL,
        .out = op->out.at + skipped * op->out.stride,
        .totals = span.totals,
        .sums = span.sums,
        .projected_stride = stride_bytes(op->projected),
        .out_stride = stride_bytes(op->out),
        .skipped = span.skipped,
        .tokens = span.tokens,
        .splits = span.splits,
        .epsilon = op->epsilon,
        .scale = score_scale(op->head_dim),
    };
    ShapeValue shape[] = {
        {"HEADS", op->heads},
        {"KV_HEADS", op->kv_heads},
        {"DIM", op->head_dim},
        {"KV_BITS", kv_bits(op->kv_format)},
        {"PAIRS", op->rotary.pairs},
        {"GATED", op->gated},
        {"BUDGET", is_sparse ? op->selection.budget : 0},
        {"BLOCK", is_sparse ? op->selection.block_tokens : 1},
        {"SPLIT", span.splits > 1},
        {"APPENDS", lowering->tokens == 1},
        {"WARPS", launch.block[1]},
    };
    memcpy(launch.shape, shape, sizeof shape);
    launch.args = &args;
    launch.args_bytes = sizeof args;
    cuda_launch(lowering, &launch);
}

static void merge_splits(Lowering *lowering, const AttentionOp *op, Span span)
{
    if (span.splits == 1)
        return;
    u32 blocks = (u32)ceil_div(op->head_dim / 4, ATTENTION_MERGE_WARPS);
    Launch launch = {
        .kernel = "attention_merge",
        .grid = {blocks, op->heads, MAX(span.tokens, 1)},
        .block = {32, ATTENTION_MERGE_WARPS},
    };
    launch_span(lowering, op, span, launch);
}

static void attend_gathered(Lowering *lowering, const AttentionOp *op, Span span)
{
    u32 row_tiles = op->kv_heads * (u32)ceil_div(query_group(op), ATTENTION_WARP_ROWS);
    split_keys(lowering, op, &span, (u64)row_tiles * class_tokens(lowering));

    // When it appends: a warp for each query, the key and the value.
    u32 vectors = lowering->tokens == 1 ? MIN(query_group(op), ATTENTION_WARP_ROWS) + 2 : 0;
    Launch launch = {
        .kernel = "attention_gather",
        .grid = {MAX(span.tokens, 1), span.splits, row_tiles},
        .block = {32, MIN(ATTENTION_GATHER_WARPS + vectors, ATTENTION_GATHER_MAX_WARPS)},
        .shared_bytes = ATTENTION_STAGES_BYTES(op->head_dim) +
                        ATTENTION_VECTORS_BYTES(op->head_dim) + ATTENTION_SCORES_BYTES,
    };
    launch_span(lowering, op, span, launch);
    merge_splits(lowering, op, span);
}

static u32 dense_blocks(const AttentionOp *op, u64 tokens)
{
    return op->kv_heads * (u32)ceil_div(tokens * query_group(op), DENSE_BLOCK_ROWS);
}

static void attend_densely(Lowering *lowering, const AttentionOp *op, Span span)
{
    split_keys(lowering, op, &span, dense_blocks(op, class_tokens(lowering)));
    Launch launch = {
        .kernel = "attention_dense",
        .grid = {dense_blocks(op, MAX(span.tokens, 1)), span.splits},
        .block = {32, ATTENTION_DENSE_WARPS},
        .shared_bytes = ATTENTION_STAGES_BYTES(op->head_dim),
    };
    launch_span(lowering, op, span, launch);
    merge_splits(lowering, op, span);
}

static void prepare(Lowering *lowering, const AttentionOp *op, u32 dense_tokens)
{
    u32 vectors = op->heads + 2 * op->kv_heads;
    Launch launch = {
        .kernel = "attention_prepare",
        .grid = {lowering->tokens, (u32)ceil_div(vectors, ATTENTION_PREPARE_WARPS)},
        .block = {32, ATTENTION_PREPARE_WARPS},
    };
    launch_span(lowering, op, (Span){.tokens = dense_tokens}, launch);
}

void cuda_attention(Lowering *lowering, const AttentionOp *op)
{
    if (op->head_dim % 8 != 0 || op->head_dim > ATTENTION_MAX_DIM) {
        cuda_refuse(lowering, "attention heads are %u wide, not a multiple of 8 up to %u",
                    op->head_dim, ATTENTION_MAX_DIM);
        return;
    }
    if (op->heads == 0) {
        prepare(lowering, op, 0);
        return;
    }
    u32 tokens = lowering->tokens;
    if (tokens == 1 || lowering->is_decode) {
        if (tokens > 1)
            prepare(lowering, op, 0);
        attend_gathered(lowering, op, (Span){.tokens = tokens});
        return;
    }

    u32 first_sparse = first_sparse_position(op);
    u32 dense_tokens = MIN(tokens, first_sparse - MIN(lowering->first_token, first_sparse));
    prepare(lowering, op, dense_tokens);
    attend_densely(lowering, op, (Span){.tokens = dense_tokens});
    if (first_sparse < op->context)
        attend_gathered(lowering, op, (Span){dense_tokens, tokens - dense_tokens});
}
