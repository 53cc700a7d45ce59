// ptx/sample.h: what the kernels that pick a token and look it up share with their lowering.
#pragma once

#define SAMPLE_MAX_TOP_K 64
#define SAMPLE_MAX_WIDTH 1048576
#define SAMPLE_RECENT_TOKENS 8
#define SAMPLE_PICKS 8
#define SAMPLE_FAILED 0x7000000 // Above every id.

// A key is a logit's order, and below it the complement of its id: no two are equal, and on a tie
// the lower id has the larger. A warp finds the best key of a group, and a block of 8 groups reads
// 32 words of `seen` and of `allowed`. An id that cannot be drawn has the order 0.
#define SAMPLE_GROUP 128
#define SAMPLE_ORDER_THREADS 256
#define SAMPLE_BLOCK_IDS 1024
#define SAMPLE_DRAW_THREADS 1024
#define SAMPLE_LIST_BYTES (8 * SAMPLE_MAX_TOP_K * SAMPLE_GROUP)

// Offsets in SampleRules.
#define RULES_ORIGIN 0
#define RULES_INVERSE_TEMPERATURE 8
#define RULES_TOP_P 12
#define RULES_FLOOR 16
#define RULES_PRESENCE 20
#define RULES_TOP_K 24
#define RULES_ID_LIMIT 28
#define RULES_ANSWER_START 32

// `orders` is [token][groups][SAMPLE_GROUP] and `bests` is [token][groups]. Strides are in bytes.
#define SAMPLE_ARGS(X)                                                                     \
    X(ptr, step) X(ptr, logits) X(ptr, rules) X(ptr, seen) X(ptr, tokens) X(ptr, picks)    \
    X(ptr, orders) X(ptr, bests) X(u32, stride) X(u32, groups) X(u32, ahead)               \
    X(u32, appends) X(ptr, allowed)

#define LOOK_UP_THREADS 256
#define LOOK_UP_ARGS(X)                                                                       \
    X(ptr, step) X(ptr, tokens) X(ptr, shards) X(ptr, multipliers) X(ptr, head_rows)          \
    X(ptr, head_offsets) X(ptr, out) X(u32, out_stride) X(u32, width) X(u32, shard_rows)      \
    X(u32, ahead) X(u32, heads_per_size) X(u32, end_of_text) X(f32, gain)
