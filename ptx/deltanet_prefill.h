// ptx/deltanet_prefill.h: arguments of the four kernels of Gated DeltaNet over many tokens.
//   mixed        [token][q, k, v] after the convolution; q and k are not normalised
//   rates        [token][value head]: decay - 1, write, erase, q . k (see ptx/deltanet_rates.ptx)
//   query_scales [token][value head]: what normalises q
#pragma once

#define CONVOLVE_THREADS  128
#define CONVOLVE_TOKENS   32 // Of one thread; a multiple of 8.
#define CONVOLVE_MAX_TAPS 8
#define CONVOLVE_ARGS(X)                                                           \
    X(ptr, mixed) X(ptr, x) X(u32, x_stride) X(u32, tokens) X(u32, channels)       \
    X(ptr, weights) X(u32, taps) X(ptr, window) X(u32, window_rows) X(ptr, step)

#define HEAD_WARPS 4 // In the kernels where a warp takes one head of one token.

// `a` is followed by b.
#define RATES_ARGS(X)                                                              \
    X(ptr, rates) X(ptr, query_scales) X(ptr, mixed) X(u32, channels)              \
    X(u32, key_heads) X(u32, key_dim) X(u32, value_heads)                          \
    X(ptr, a) X(u32, a_stride) X(ptr, a_log) X(ptr, dt_bias)

#define SCAN_WARP_COLS    8
#define SCAN_STAGE_TOKENS 16
#define SCAN_MAX_KEY_DIM  256
// One token in shared memory: q and k, padded to `quads` times 32, the block's v, and the rates.
#define SCAN_RECORD_BYTES(quads, warps) (256 * (quads) + 4 * SCAN_WARP_COLS * (warps) + 16)
#define SCAN_ARGS(X)                                                               \
    X(ptr, y) X(u32, y_stride) X(ptr, state) X(ptr, step) X(u32, tokens)           \
    X(ptr, mixed) X(u32, channels) X(ptr, rates)                                   \
    X(u32, key_heads) X(u32, key_dim) X(u32, value_heads) X(u32, value_dim)

#define GATED_NORM_ARGS(X)                                                         \
    X(ptr, y) X(u32, y_stride) X(ptr, z) X(u32, z_stride) X(ptr, query_scales)     \
    X(u32, value_heads) X(u32, value_dim) X(ptr, norm) X(f32, epsilon) X(u32, sigmoid_gate)
