// Picking a token, and looking up the rows that it selects.
#include "rt/cuda/lower.h"

#define LIES_AT(member, offset) (__builtin_offsetof(SampleRules, member) == (offset))
_Static_assert(LIES_AT(origin, RULES_ORIGIN) &&
                   LIES_AT(inverse_temperature, RULES_INVERSE_TEMPERATURE) &&
                   LIES_AT(top_p, RULES_TOP_P) && LIES_AT(floor, RULES_FLOOR) &&
                   LIES_AT(presence_penalty, RULES_PRESENCE) && LIES_AT(top_k, RULES_TOP_K) &&
                   LIES_AT(id_limit, RULES_ID_LIMIT) && LIES_AT(answer_start, RULES_ANSWER_START),
               "the kernels read the rules at these offsets");

typedef struct {
    SAMPLE_ARGS(FIELD)
} SampleArgs;

typedef struct {
    LOOK_UP_ARGS(FIELD)
} LookUpArgs;

void cuda_sample(Lowering *lowering, const SampleOp *op)
{
    ASSERT(op->width <= SAMPLE_MAX_WIDTH);
    u32 blocks = (u32)ceil_div(op->width, SAMPLE_BLOCK_IDS);
    u32 groups = blocks * (SAMPLE_BLOCK_IDS / SAMPLE_GROUP);
    SampleArgs args = {
        .step = lowering->step,
        .logits = op->logits.at,
        .rules = op->rules,
        .seen = op->seen,
        .tokens = op->tokens,
        .picks = op->picks,
        .orders = cuda_scratch(lowering, sizeof(u32) * lowering->tokens * groups * SAMPLE_GROUP),
        .bests = cuda_scratch(lowering, sizeof(u64) * lowering->tokens * groups),
        .stride = stride_bytes(op->logits),
        .groups = groups,
        .ahead = op->ahead,
        .appends = op->appends,
        .allowed = op->allowed,
    };
    Launch order = {
        .kernel = "sample_order",
        .shape = {{"MASKED", op->allowed != NULL}},
        .grid = {lowering->tokens, blocks},
        .block = {SAMPLE_ORDER_THREADS},
        LAUNCH_ARGS(args),
    };
    cuda_launch(lowering, &order);
    Launch draw = {
        .kernel = "sample_draw",
        .grid = {lowering->tokens},
        .block = {SAMPLE_DRAW_THREADS},
        .shared_bytes = SAMPLE_LIST_BYTES,
        LAUNCH_ARGS(args),
    };
    cuda_launch(lowering, &draw);
}

void cuda_look_up(Lowering *lowering, const LookUpOp *op)
{
    LookUpArgs args = {
        .step = lowering->step,
        .tokens = op->tokens,
        .shards = op->shards,
        .multipliers = op->hash.multipliers,
        .head_rows = op->hash.head_rows,
        .head_offsets = op->hash.head_offsets,
        .out = op->out.at,
        .out_stride = stride_bytes(op->out),
        .width = op->heads * op->shard.cols,
        .shard_rows = op->shard.rows,
        .ahead = op->ahead,
        .heads_per_size = op->hash.heads_per_size,
        .end_of_text = op->hash.end_of_text,
        .gain = op->shard.gain,
    };
    Launch launch = {
        .kernel = "look_up",
        .shape = {{"FORMAT", op->shard.format},
                  {"COLS", op->shard.cols},
                  {"HASHES", op->hash.multipliers != NULL}},
        .grid = {lowering->tokens, (u32)ceil_div(args.width, LOOK_UP_THREADS)},
        .block = {LOOK_UP_THREADS},
        LAUNCH_ARGS(args),
    };
    cuda_launch(lowering, &launch);
}
