// ptx/gemv.h: the arguments of the matrix-vector kernels.
#pragma once

#define TILE_ROW_COUNT 16
#define TILE_MAX_BATCH 5
#define STEP_BYTES 64
#define UNIT_COLS 8
#define UNIT_BYTES 32
#define EXACT_MAX_TOKENS 4 // Up to here a token takes two of the mma's eight columns.
#define GEMV_MAX_TOKENS 16

// InputKind and OutputKind.
#define VECTOR_PLAIN 0
#define VECTOR_NORM 1
#define VECTOR_SWIGLU 2
#define RESULT_STORE 0
#define RESULT_ADD 1
#define RESULT_STREAMS 2

// Strides are from token to token, in bytes.
#define GEMV_PART_ARGS(X, i) \
    X(ptr, codes##i) X(ptr, scales##i) X(f32, gain##i) X(u32, rows##i)
#define GEMV_ARGS(X)                                                                      \
    GEMV_PART_ARGS(X, 0) GEMV_PART_ARGS(X, 1) GEMV_PART_ARGS(X, 2) GEMV_PART_ARGS(X, 3)   \
    X(ptr, x) X(ptr, norm) X(f32, epsilon) X(ptr, y) X(ptr, stream_gains) X(u32, width)   \
    X(ptr, group_scales) X(u32, tokens) X(u32, x_stride) X(u32, y_stride) X(u32, gains_stride)

// A pick is a token's choice of one expert: its slot's address, its id and its weight.
#define PICK_BYTES 16
#define EXPERT_ARGS(X) X(ptr, picks) X(ptr, gains) X(ptr, hidden)
#define EXPERT_UP_ARGS(X)                                                                 \
    EXPERT_ARGS(X) X(ptr, slots) X(ptr, logits) X(ptr, replayed) X(ptr, x) X(ptr, norm)   \
    X(f32, epsilon) X(u32, tokens) X(u32, logits_stride) X(u32, x_stride)                 \
    X(ptr, posted_picks) X(ptr, host_x) X(ptr, posted)
#define EXPERT_DOWN_ARGS(X)                                                               \
    EXPERT_ARGS(X) X(ptr, shared_x) X(ptr, shared_logit) X(ptr, shared_codes)             \
    X(ptr, shared_scales) X(f32, shared_gain) X(ptr, y) X(ptr, stream_gains)              \
    X(u32, shared_x_stride) X(u32, shared_logit_stride) X(u32, y_stride) X(u32, gains_stride)

#define HYPER_UP_ARGS(X)                                                                  \
    X(ptr, codes) X(ptr, scales) X(f32, gain) X(ptr, low_rank) X(u32, low_rank_width)     \
    X(ptr, group_scales) X(ptr, residual) X(ptr, norm) X(ptr, y) X(ptr, stream_gains)     \
    X(u32, tokens) X(u32, residual_stride) X(u32, y_stride) X(u32, gains_stride)
