// ptx/w4a4.h: arguments of the kernels that run NVFP4 experts on NVFP4 activations. Pairs, places
// and tiles are those of ptx/experts_prefill.h. Rounded activations have, for each place, a row of
// codes, a row of scales, and the input scale that they were rounded with as their gain.
#pragma once

#define W4A4_INPUT_WARPS 4

// Takes the pairs of `expert_count` experts from `first_expert` on. A pair reads row pair / chosen
// of x or, where `chosen` is 0, the row of its place. `norm` may be null. `input_scales` has a
// stride of two for each expert.
#define W4A4_INPUT_ARGS(X)                                                       \
    X(ptr, x) X(u32, x_stride) X(u32, width) X(ptr, norm) X(f32, epsilon)        \
    X(ptr, ids) X(ptr, places) X(u32, pairs) X(u32, chosen)                      \
    X(u32, first_expert) X(u32, expert_count) X(ptr, input_scales)               \
    X(ptr, codes) X(ptr, scales) X(ptr, gains)

#define W4A4_THREADS     128 // Also a tile's rows, and its most tokens.
#define W4A4_STAGES      4
// A stage has a plane for each half of its columns, of weights and then of tokens, and then their
// scales. The padding keeps a row's two halves in different banks.
#define W4A4_PLANE_BYTES (16 * W4A4_THREADS + 64)
#define W4A4_STAGE_BYTES (4 * W4A4_PLANE_BYTES + 2 * 4 * W4A4_THREADS)

// y is [place][rows]: f32 with $SWIGLU, where the matrix is `rows` of gate and as many of up, and
// otherwise bf16.
#define W4A4_GEMM_ARGS(X)                                                        \
    X(ptr, x_codes) X(ptr, x_scales) X(ptr, x_gains) X(u32, cols) X(u32, rows)   \
    X(ptr, tiles) X(ptr, first_tile) X(ptr, end_tile)                            \
    X(ptr, slots) X(ptr, slot_gains) X(u64, codes_offset) X(u64, scales_offset)  \
    X(ptr, y)
