// ptx/tile.h: the matrix-vector skeleton. A warp multiplies 16 rows of weights, or its share of
// their columns, by up to $TOKENS vectors on the tensor cores.
//
// With g = lane / 4 and t = lane % 4, a step is 64 bytes of each row, and a lane holds 16-byte chunk
// t of rows g ("upper") and g + 8 ("lower"). It keeps $BATCH steps in flight, and asks for the
// first of them before the vector exists.
//
// A vector is staged in a plane of shared memory, in $UNITS units of 8 columns, each as 8 high and 8
// low bf16 terms. Those fill two columns of the mma, so the product keeps 16 bits of the vector's
// precision. Past EXACT_MAX_TOKENS, a second token takes the low terms' place, and a second mma
// takes tokens 8 to 15. A single vector meets NVFP4 weights as ptx/digits.h has it instead.
//
// $FORMAT_SET has a bit for each format that the kernel can meet; `format` is the warp's own.
#pragma once
#include "ptx/digits.h"
#include "ptx/divide.h"
#include "ptx/gemv.h"
#include "ptx/shared_sum.h"
#include "ptx/tile_extras.h"
#include "ptx/weights.h"

.extern .shared .align 16 .b8 staged[];

#define IS_EXACT    ($TOKENS <= EXACT_MAX_TOKENS)
#define PLANES      (IS_EXACT ? $TOKENS : $TOKENS / 2)
#define PLANE_BYTES ($UNITS * UNIT_BYTES)

#define REP5(M) M(0) M(1) M(2) M(3) M(4)

#define TILE_REGISTERS                                                       \
    .reg .u32  thread, lane, warp, lane_row, format;                         \
    .reg .u32  unit_shift;   /* A chunk has 1 << unit_shift units. */        \
    .reg .u32  first_step, first_chunk, vector_at;                           \
    .reg .s32  steps_left, chunks_left;                                      \
    .reg .u64  upper_codes, lower_codes, upper_scales, lower_scales;         \
    .reg .pred is_nvfp4, is_mxfp8;                                           \
    .reg .f32  upper_sum, lower_sum, even<4>, odd<4>;                        \
    REP5(STEP_REGISTERS)                                                     \
    mov.u32 thread, %tid.x;                                                  \
    and.b32 lane, thread, 31;                                                \
    shr.u32 warp, thread, 5;                                                 \
    shr.u32 lane_row, lane, 2;
#define STEP_REGISTERS(i) .reg .b32 upper##i##_<4>, lower##i##_<4>, upper_scale##i, lower_scale##i;

#define HAS_FORMAT(which) (($FORMAT_SET >> which) & 1)
#define HAS_CODES(which)  (HAS_FORMAT(which) | HAS_FORMAT((which + CODE_FORMAT_MASK + 1)))
#define FORMAT_IS(answer, which) {           \
    mov.pred    answer, 0;                   \
    SKIP_UNLESS(HAS_FORMAT(which), absent_)  \
    setp.eq.u32 answer, format, which;       \
absent_: }

// Gives the warp share `share` of `shares` of `cols` columns. `format` must be set.
#define TILE_SHARE(cols, share, shares) {                        \
    .reg .u32 chunks_, steps_, each_, t_, term_;                 \
    FORMAT_IS(is_nvfp4, FORMAT_NVFP4)                            \
    FORMAT_IS(is_mxfp8, FORMAT_MXFP8)                            \
    FIND_CODE_FORMAT(unit_shift)                                 \
    add.u32    unit_shift, unit_shift, 1;                        \
    shr.u32    unit_shift, unit_shift, 1;                        \
    shr.u32    chunks_, cols, 3;                                 \
    shr.u32    chunks_, chunks_, unit_shift;                     \
    add.u32    steps_, chunks_, 3;                               \
    shr.u32    steps_, steps_, 2;                                \
    add.u32    each_, steps_, shares;                            \
    sub.u32    each_, each_, 1;                                  \
    DIVIDE(each_, each_, shares)                                 \
    mul.lo.u32 first_step, each_, share;                         \
    sub.s32    steps_left, steps_, first_step;                   \
    min.s32    steps_left, steps_left, each_;                    \
    and.b32    t_, lane, 3;                                      \
    mad.lo.u32 first_chunk, first_step, 4, t_;                   \
    sub.s32    chunks_left, chunks_, first_chunk;                \
    shl.b32    each_, each_, 2;                                  \
    min.s32    chunks_left, chunks_left, each_;                  \
    shl.b32    vector_at, first_step, unit_shift;                \
    mad.lo.u32 vector_at, vector_at, 4, t_;                      \
    and.b32    term_, lane_row, 1;                               \
    mad.lo.u32 vector_at, vector_at, 2, term_;                   \
    mov.u32    term_, staged;                                    \
    mad.lo.u32 vector_at, vector_at, 16, term_;                  \
    shr.u32    term_, lane_row, 1;                               \
    and.b32    term_, term_, $TOKENS - 1;                        \
    mad.lo.u32 vector_at, term_, PLANE_BYTES, vector_at; }

// Points one side (upper or lower) at a row of `cols` columns.
#define TILE_ROW(side, codes, scales, row, cols) {               \
    .reg .u32 chunk_;                                            \
    shr.u32      chunk_, cols, 3;                                \
    shr.u32      chunk_, chunk_, unit_shift;                     \
    mad.lo.u32   chunk_, chunk_, row, first_chunk;               \
    mad.wide.u32 side##_codes, chunk_, 16, codes;                \
    @is_nvfp4 shl.b32 chunk_, chunk_, 2;                         \
    shr.u32      chunk_, chunk_, 1;                              \
    mad.wide.u32 side##_scales, chunk_, 1, scales;               \
    EXTRAS_ROW(side, codes, scales, row, cols) }

// Points the two sides at 16 rows from `first_row`; rows past `rows` repeat the last one. Row r is
// row `r * pitch + base` of the matrix.
#define TILE_ROWS(codes, scales, first_row, rows, pitch, base, cols) { \
    .reg .u32 row_, last_, actual_;                                    \
    sub.u32    last_, rows, 1;                                         \
    add.u32    row_, first_row, lane_row;                              \
    min.u32    actual_, row_, last_;                                   \
    mad.lo.u32 actual_, actual_, pitch, base;                          \
    TILE_ROW(upper, codes, scales, actual_, cols)                      \
    add.u32    row_, row_, 8;                                          \
    min.u32    actual_, row_, last_;                                   \
    mad.lo.u32 actual_, actual_, pitch, base;                          \
    TILE_ROW(lower, codes, scales, actual_, cols) }

// Asks for the first batch. A chunk past the row's end keeps finite codes, and meets staged zeros.
#define TILE_FETCH REP5(STEP_CLEAR) REP5(STEP_FETCH_FIRST)
#define STEP_CLEAR(i)                                 \
    REP4(WORD_CLEAR, i)                               \
    mov.b32 upper_scale##i, 0;                        \
    mov.b32 lower_scale##i, 0;
#define WORD_CLEAR(j, i) mov.b32 upper##i##_##j, 0; mov.b32 lower##i##_##j, 0;
#define STEP_FETCH_FIRST(i) { SKIP_UNLESS(i < $BATCH, unused_) STEP_FETCH(i, i) unused_: }

#define STEP_FETCH(i, step) {                                 \
    .reg .pred inside_;                                       \
    setp.gt.s32 inside_, chunks_left, 4 * (step);             \
    CODES_FETCH(upper, i, (step))                             \
    CODES_FETCH(lower, i, (step))                             \
    BLOCK_SCALES_FETCH(i, (step))                             \
    SCALES_FETCH(FORMAT_NVFP4, is_nvfp4, .u16, i, 8 * (step)) \
    SCALES_FETCH(FORMAT_MXFP8, is_mxfp8, .u8, i, 2 * (step)) }
// A step is half a line of codes and a sliver of a line of scales, so L2 is told of the rest.
#define CODES_FETCH(side, i, step)                            \
    @inside_ ld.global.L1::no_allocate.L2::128B.v4.b32        \
        {side##i##_0, side##i##_1, side##i##_2, side##i##_3}, [side##_codes + 64 * step];
#define SCALES_FETCH(which, is_format, type, i, offset) {               \
    .reg .pred scaled_;                                                 \
    SKIP_UNLESS(HAS_FORMAT(which), absent_)                             \
    and.pred scaled_, inside_, is_format;                               \
    SCALE_FETCH(upper, type, i, offset)                                 \
    SCALE_FETCH(lower, type, i, offset)                                 \
absent_: }
#define SCALE_FETCH(side, type, i, offset) \
    @scaled_ ld.global.L1::evict_last.L2::256B type side##_scale##i, [side##_scales + offset];

// Multiplies the four pairs of each side by unit `unit` of this lane's chunk.
#define UNIT_MULTIPLY(unit, u0, u1, u2, u3, l0, l1, l2, l3) {               \
    .reg .b32 x_<4>;                                                        \
    ld.shared.v4.b32 {x_0, x_1, x_2, x_3}, [vector_at + 128 * (unit)];      \
    MMA_BF16(even, u0, l0, u1, l1, x_0, x_1)                                \
    SKIP_UNLESS(IS_EXACT, two_halves_)                                      \
    MMA_BF16(odd, u2, l2, u3, l3, x_2, x_3)                                 \
    bra unit_done_;                                                         \
two_halves_:                                                                \
    MMA_BF16(even, u2, l2, u3, l3, x_2, x_3)                                \
    ld.shared.v4.b32 {x_0, x_1, x_2, x_3},                                  \
        [vector_at + 128 * (unit) + 4 * PLANE_BYTES];                       \
    MMA_BF16(odd, u0, l0, u1, l1, x_0, x_1)                                 \
    MMA_BF16(odd, u2, l2, u3, l3, x_2, x_3)                                 \
unit_done_: }

#define STEP_BF16(i)                                                        \
    UNIT_MULTIPLY(i, upper##i##_0, upper##i##_1, upper##i##_2, upper##i##_3, \
                  lower##i##_0, lower##i##_1, lower##i##_2, lower##i##_3)

#define STEP_FP8(i) {                                      \
    .reg .b32 upper_factor_, lower_factor_, u_<4>, l_<4>;  \
    FP8_SIDE_FACTOR(upper_factor_, upper_scale##i)         \
    FP8_SIDE_FACTOR(lower_factor_, lower_scale##i)         \
    UNIT_FP8(i, 0, 0, 1)                                   \
    UNIT_FP8(i, 1, 2, 3)                                   \
    BLOCK_SCALES_APPLY(i) }
#define FP8_SIDE_FACTOR(factor, scale) \
    MXFP8_FACTOR(factor, scale, 0)     \
    selp.b32 factor, factor, FP8_FACTOR, is_mxfp8;
#define UNIT_FP8(i, unit, j, k)                             \
    FP8_TO_BF16(u_0, u_1, upper##i##_##j, upper_factor_)    \
    FP8_TO_BF16(u_2, u_3, upper##i##_##k, upper_factor_)    \
    FP8_TO_BF16(l_0, l_1, lower##i##_##j, lower_factor_)    \
    FP8_TO_BF16(l_2, l_3, lower##i##_##k, lower_factor_)    \
    UNIT_MULTIPLY(2 * i + unit, u_0, u_1, u_2, u_3, l_0, l_1, l_2, l_3)

#define STEP_NVFP4(i) {                                     \
    .reg .b32 upper_factor_, lower_factor_, u_<4>, l_<4>;   \
    GROUP_NVFP4(i, 0, 0, 1)                                 \
    GROUP_NVFP4(i, 1, 2, 3) }
#define GROUP_NVFP4(i, group, j, k)                         \
    NVFP4_FACTOR(upper_factor_, upper_scale##i, group)      \
    NVFP4_FACTOR(lower_factor_, lower_scale##i, group)      \
    UNIT_NVFP4(i, j)                                        \
    UNIT_NVFP4(i, k)
#define UNIT_NVFP4(i, j)                                                  \
    NVFP4_TO_BF16(u_0, u_1, u_2, u_3, upper##i##_##j, upper_factor_)      \
    NVFP4_TO_BF16(l_0, l_1, l_2, l_3, lower##i##_##j, lower_factor_)      \
    UNIT_MULTIPLY(4 * i + j, u_0, u_1, u_2, u_3, l_0, l_1, l_2, l_3)

// Steps overlap where no branch parts them, at a cost in registers. A kernel that has those may
// define HAS_WHOLE_BATCHES(units), for chunks of so many units, by IS_WHOLE_BATCHES.
#ifndef HAS_WHOLE_BATCHES
#define HAS_WHOLE_BATCHES(units) 0
#endif
#define IS_WHOLE_BATCHES(units, cols, shares) (cols % (32 * units * shares * $BATCH) == 0)

// Steps' registers are refilled in pairs, which ask for whole lines. $ONE_BATCH says that no warp
// has more steps than that.
#define STEP_RUN(i, STEP, units) {                        \
    SKIP_UNLESS(i < $BATCH, batch_done_)                  \
    SKIP_UNLESS(!i || !HAS_WHOLE_BATCHES(units), stays_)  \
    setp.le.s32 last_, steps_left, i;                     \
    @last_ bra  multiplied_;                              \
stays_:                                                   \
    STEP(i) }
#define STEP_REFILL(i) {                                  \
    SKIP_UNLESS(!$ONE_BATCH && i < $BATCH, refilled_)     \
    STEP_FETCH(i, $BATCH + i)                             \
refilled_: }

#define FORMAT_LOOP(present, code_format, STEP, units) {                           \
    .reg .pred other_, last_;                                                      \
    SKIP_UNLESS(present, not_mine_)                                                \
    setp.ne.u32 other_, unit_shift, (code_format + 1) / 2;                         \
    @other_ bra not_mine_;                                                         \
next_batch_:                                                                       \
    .pragma "nounroll";                                                            \
    STEP_RUN(0, STEP, units) STEP_RUN(1, STEP, units)                              \
    STEP_REFILL(0) STEP_REFILL(1)                                                  \
    STEP_RUN(2, STEP, units) STEP_RUN(3, STEP, units) STEP_RUN(4, STEP, units)     \
batch_done_:                                                                       \
    STEP_REFILL(2) STEP_REFILL(3)                                                  \
    SKIP_UNLESS(!$ONE_BATCH, multiplied_)                                          \
    sub.s32 steps_left, steps_left, $BATCH;                                        \
    sub.s32 chunks_left, chunks_left, 4 * $BATCH;                                  \
    add.u32 vector_at, vector_at, 128 * units * $BATCH;                            \
    add.u64 upper_codes, upper_codes, 64 * $BATCH;                                 \
    add.u64 lower_codes, lower_codes, 64 * $BATCH;                                 \
    add.u64 upper_scales, upper_scales, units * units / 2 * $BATCH;                \
    add.u64 lower_scales, lower_scales, units * units / 2 * $BATCH;                \
    bra     next_batch_;                                                           \
not_mine_: }

// Leaves the products in even and odd, before the matrix's gain.
#define TILE_MULTIPLY {                                                                       \
    REP4(SUM_CLEAR, 0)                                                                        \
    DIGITS_BEGIN                                                                              \
    EXTRAS_BEGIN                                                                              \
    FORMAT_LOOP(HAS_CODES(FORMAT_BF16), FORMAT_BF16, STEP_BF16, 1)                            \
    FORMAT_LOOP(HAS_CODES(FORMAT_FP8) | HAS_FORMAT(FORMAT_MXFP8), FORMAT_FP8, STEP_FP8, 2)    \
    FORMAT_LOOP(HAS_DIGITS, FORMAT_NVFP4, STEP_DIGITS, 4)                                     \
    FORMAT_LOOP(HAS_FORMAT(FORMAT_NVFP4) && !HAS_DIGITS, FORMAT_NVFP4, STEP_NVFP4, 4)         \
multiplied_:                                                                                  \
    DIGITS_END                                                                                \
    EXTRAS_END }
#define SUM_CLEAR(i, unused) mov.f32 even##i, 0.0; mov.f32 odd##i, 0.0;

// Leaves the warp's sums, times their sides' gains, in `sums`: shared memory, [token][warp][16].
#define TOKEN_SUMS ($WARPS * TILE_ROW_COUNT)
#define TILE_PUBLISH(sums, upper_gain, lower_gain) {              \
    .reg .u32  at_, t_, row_;                                     \
    .reg .f32  factor_<4>;                                        \
    .reg .pred has_token_;                                        \
    mov.f32     factor_0, NVFP4_SHORTFALL;                        \
    SKIP_UNLESS(HAS_DIGITS, widened_)                             \
    mov.f32     factor_0, DIGITS_SHORTFALL;                       \
widened_:                                                         \
    selp.f32    factor_0, factor_0, 1.0, is_nvfp4;                \
    mul.f32     factor_1, factor_0, upper_gain;                   \
    mul.f32     factor_2, factor_0, lower_gain;                   \
    mov.f32     factor_0, factor_1;                               \
    mov.f32     factor_3, factor_2;                               \
    and.b32     t_, lane, 3;                                      \
    setp.lt.u32 has_token_, t_, $TOKENS;                          \
    mad.lo.u32  row_, warp, TILE_ROW_COUNT, lane_row;             \
    mad.lo.u32  row_, t_, (2 - IS_EXACT) * TOKEN_SUMS, row_;      \
    mov.u32     at_, sums;                                        \
    mad.lo.u32  at_, row_, 4, at_;                                \
    SKIP_UNLESS(IS_EXACT, one_term_)                              \
    TERMS_PUBLISH(0, 1)                                           \
    TERMS_PUBLISH(2, 3)                                           \
    bra         published_;                                       \
one_term_:                                                        \
    REP4(SUM_PUBLISH, even, 0)                                    \
    REP4(SUM_PUBLISH, odd, 8)                                     \
published_: }
#define TERMS_PUBLISH(high, low)                                  \
    add.f32 even##high, even##high, odd##high;                    \
    add.f32 even##low, even##low, odd##low;                       \
    add.f32 even##high, even##high, even##low;                    \
    SUM_PUBLISH(high, even, 0)
#define SUM_PUBLISH(i, sum, first_token)                          \
    mul.f32 sum##i, sum##i, factor_##i;                           \
    @has_token_ st.shared.f32 [at_ + 16 * (i & 2) + 4 * TOKEN_SUMS * (first_token + (i & 1))], sum##i;
