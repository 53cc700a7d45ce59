// ptx/vector.h: a matrix-vector kernel's two ends: staging the input as ptx/tile.h wants it, and
// writing a result as the op's Output says.
#pragma once
#include "ptx/split_mma.h"
#include "ptx/tile.h"

// Runs M(...) with `unit` = first, first + stride, ..., `trips` times. The body has no branches, so
// the assembler unrolls it and issues all the loads first. Units past the last column are staged
// too, as zeros.
#define EACH_UNIT(first, stride, trips, M, ...) { \
    .reg .u32  unit, trip_;                       \
    .reg .f32  value<8>;                          \
    .reg .pred again_;                            \
    mov.u32     trip_, 0;                         \
next_unit_:                                       \
    mad.lo.u32  unit, trip_, stride, first;       \
    M(__VA_ARGS__)                                \
    add.u32     trip_, trip_, 1;                  \
    setp.lt.u32 again_, trip_, trips;             \
    @again_ bra next_unit_; }

// Runs M(...) for each `token`, unrolled likewise. Those past `tokens` read the last one's input.
#define EACH_TOKEN(M, ...) {                       \
    .reg .u32  token, input_token;                 \
    .reg .pred more_tokens_;                       \
    mov.u32     token, 0;                          \
next_token_:                                       \
    INPUT_TOKEN(input_token, token)                \
    M(__VA_ARGS__)                                 \
    add.u32     token, token, 1;                   \
    setp.lt.u32 more_tokens_, token, $TOKENS;      \
    @more_tokens_ bra next_token_; }
#define INPUT_TOKEN(result, token)                 \
    sub.u32 result, tokens, 1;                     \
    min.u32 result, result, token;

// The block's threads share out one vector.
#define EACH_BLOCK_UNIT(M, ...) EACH_UNIT(thread, $THREADS, $TRIPS, M, __VA_ARGS__)

// v##0..7 = the unit's columns of the f32 vector `offset` bytes after `from`.
#define UNIT_LOAD(v, from, offset, cols) {                                        \
    .reg .u64  from_;                                                             \
    .reg .pred inside_;                                                           \
    setp.lt.u32  inside_, unit, (cols) / 8;                                       \
    mad.wide.u32 from_, unit, 32, from;                                           \
    REP8(CLEAR, v)                                                                \
    @inside_ ld.global.v4.f32 {v##0, v##1, v##2, v##3}, [from_ + (offset)];       \
    @inside_ ld.global.v4.f32 {v##4, v##5, v##6, v##7}, [from_ + (offset) + 16]; }

// A step's units are stored lane by lane, so that reading them meets no bank conflict.
#define UNIT_ADDRESS(at, offset) {                \
    .reg .u32 chunk_, part_, step_;               \
    shr.u32    chunk_, unit, unit_shift;          \
    shl.b32    part_, chunk_, unit_shift;         \
    sub.u32    part_, unit, part_;                \
    shr.u32    step_, chunk_, 2;                  \
    shl.b32    step_, step_, unit_shift;          \
    add.u32    step_, step_, part_;               \
    and.b32    chunk_, chunk_, 3;                 \
    mad.lo.u32 chunk_, step_, 4, chunk_;          \
    mov.u32    at, staged;                        \
    mad.lo.u32 at, chunk_, 32, at;                \
    add.u32    at, at, offset; }

// Stages value0..7 as `unit`, unless that lies past the plane.
#define UNIT_STAGE(offset, units) {                            \
    .reg .u32  at_;                                            \
    .reg .b32  high_<4>, low_<4>;                              \
    .reg .pred fits_;                                          \
    setp.lt.u32 fits_, unit, units;                            \
    UNIT_ADDRESS(at_, offset)                                  \
    SKIP_UNLESS(HAS_DIGITS, as_terms_)                         \
    @!is_nvfp4 bra as_terms_;                                  \
    DIGITS_STAGE(at_, fits_)                                   \
    bra         staged_;                                       \
as_terms_:                                                     \
    PAIR_SPLIT(0, value0, value1, value0, value4)              \
    PAIR_SPLIT(1, value2, value3, value1, value5)              \
    PAIR_SPLIT(2, value4, value5, value2, value6)              \
    PAIR_SPLIT(3, value6, value7, value3, value7)              \
    @fits_ st.shared.v4.b32 [at_], {high_0, high_1, high_2, high_3}; \
    SKIP_UNLESS(IS_EXACT, staged_)                             \
    @fits_ st.shared.v4.b32 [at_ + 16], {low_0, low_1, low_2, low_3}; \
staged_: }
#define PAIR_SPLIT(i, first, second, nvfp4_first, nvfp4_second) { \
    .reg .f32 a_, b_;                                             \
    selp.f32 a_, nvfp4_first, first, is_nvfp4;                    \
    selp.f32 b_, nvfp4_second, second, is_nvfp4;                  \
    SPLIT(high_##i, low_##i, a_, b_) }

#define STAGE_PLAIN(x, cols, offset, units) \
    UNIT_LOAD(value, x, 0, cols)            \
    UNIT_STAGE(offset, units)

#define STAGE_SWIGLU(x, cols, offset, units) { \
    .reg .f32 up_<8>;                          \
    UNIT_LOAD(value, x, 0, cols)               \
    UNIT_LOAD(up_, x, 4 * (cols), cols)        \
    REP8(VALUE_SWIGLU, up_)                    \
    UNIT_STAGE(offset, units) }
#define VALUE_SWIGLU(i, up) SILU(value##i, value##i) mul.f32 value##i, value##i, up##i;

// A norm's weights come from far memory, so each thread fetches its own early and parks them: where
// it will stage the last token's unit, or in a plane of their own if two tokens share that. The
// division by the rms waits until the sums are made.
#define PARK_FIND                                                    \
    .reg .u32  park_;                                                \
    .reg .pred parks_;                                               \
    setp.lt.u32 parks_, unit, $UNITS;                                \
    UNIT_ADDRESS(park_, (PLANES - IS_EXACT) * PLANE_BYTES)
#define PARK_NORM(norm) {                                                    \
    PARK_FIND                                                                \
    UNIT_LOAD(value, norm, 0, $COLS)                                         \
    @parks_ st.shared.v4.f32 [park_], {value0, value1, value2, value3};      \
    @parks_ st.shared.v4.f32 [park_ + 16], {value4, value5, value6, value7}; }
#define STAGE_NORM(x, offset, squares) {                                     \
    .reg .f32 norm_<8>;                                                      \
    PARK_FIND                                                                \
    UNIT_LOAD(value, x, 0, $COLS)                                            \
    REP8(CLEAR, norm_)                                                       \
    @parks_ ld.shared.v4.f32 {norm_0, norm_1, norm_2, norm_3}, [park_];      \
    @parks_ ld.shared.v4.f32 {norm_4, norm_5, norm_6, norm_7}, [park_ + 16]; \
    REP8(VALUE_NORM, norm_, squares)                                         \
    UNIT_STAGE(offset, $UNITS) }
#define VALUE_NORM(i, norm, squares)                    \
    fma.rn.f32 squares, value##i, value##i, squares;    \
    mul.f32    value##i, value##i, norm##i;

// An Input of kind $INPUT and $COLS columns, for the whole block: INPUT_PREPARE before the wait,
// INPUT_STAGE after it, and INPUT_SCALE on a finished sum, after a later barrier.
#define INPUT_REGISTERS .shared .align 16 .f32 warp_squares[$TOKENS][$WARPS];
#define INPUT_PREPARE(norm) {                           \
    SKIP_UNLESS($INPUT == VECTOR_NORM, prepared_)       \
    EACH_BLOCK_UNIT(PARK_NORM, norm)                    \
prepared_: }
#define INPUT_STAGE(x, stride) EACH_TOKEN(TOKEN_STAGE, x, stride) bar.sync 0;
#define TOKEN_STAGE(x, stride) {                                            \
    .reg .u64  vector_;                                                     \
    .reg .f32  squares_;                                                    \
    .reg .u32  plane_, half_, squares_at_;                                  \
    .reg .pred leader_;                                                     \
    mad.wide.u32 vector_, input_token, stride, x;                           \
    shr.u32      plane_, token, 1 - IS_EXACT;                               \
    and.b32      half_, token, 1 - IS_EXACT;                                \
    mul.lo.u32   plane_, plane_, PLANE_BYTES;                               \
    mad.lo.u32   plane_, half_, UNIT_BYTES / 2, plane_;                     \
    SKIP_UNLESS($INPUT == VECTOR_PLAIN, not_plain_)                         \
    EACH_BLOCK_UNIT(STAGE_PLAIN, vector_, $COLS, plane_, $UNITS)            \
not_plain_:                                                                 \
    SKIP_UNLESS($INPUT == VECTOR_SWIGLU, not_swiglu_)                       \
    EACH_BLOCK_UNIT(STAGE_SWIGLU, vector_, $COLS, plane_, $UNITS)           \
not_swiglu_:                                                                \
    SKIP_UNLESS($INPUT == VECTOR_NORM, not_norm_)                           \
    mov.f32     squares_, 0.0;                                              \
    EACH_BLOCK_UNIT(STAGE_NORM, vector_, plane_, squares_)                  \
    WARP_SUM(squares_)                                                      \
    mad.lo.u32  plane_, token, $WARPS, warp;                                \
    mov.u32     squares_at_, warp_squares;                                  \
    mad.lo.u32  squares_at_, plane_, 4, squares_at_;                        \
    setp.eq.u32 leader_, lane, 0;                                           \
    @leader_ st.shared.f32 [squares_at_], squares_;                         \
not_norm_: }
#define INPUT_SCALE(scale, token, epsilon) {            \
    .reg .u32 first_square_;                            \
    mov.f32    scale, 1.0;                              \
    SKIP_UNLESS($INPUT == VECTOR_NORM, scaled_)         \
    mul.lo.u32 first_square_, token, $WARPS;            \
    SHARED_SUM(scale, warp_squares, first_square_, 1, $WARPS) \
    INVERSE_RMS(scale, scale, $COLS, epsilon)           \
scaled_: }

// Runs M(...) for each `token` of the run and `index` below `count`, shared out among the threads.
#define EACH_RESULT(count, M, ...) {                    \
    .reg .u32  token, index, item_;                     \
    .reg .pred ends_;                                   \
    mov.u32     item_, thread;                          \
next_result_:                                           \
    .pragma "nounroll";                                 \
    mov.u32     token, 0;                               \
    setp.ge.u32 ends_, item_, count;                    \
    SKIP_UNLESS($TOKENS > 1, placed_)                   \
    DIVIDE(token, item_, count)                         \
    setp.ge.u32 ends_, token, tokens;                   \
placed_:                                                \
    @ends_ bra  results_done_;                          \
    mad.lo.s32  index, token, -(count), item_;          \
    M(__VA_ARGS__)                                      \
    add.u32     item_, item_, $THREADS;                 \
    SKIP_UNLESS($TOKENS * (count) <= $THREADS, next_result_) \
results_done_: }

// An Output of kind $OUTPUT, with $STREAMS streams (1 unless it has gains). OUTPUT_PREPARE comes
// after the wait and before a barrier. A sum has one writer, so `red` is deterministic, and it
// spares the trip that a read would take.
#define OUTPUT_REGISTERS .shared .align 16 .f32 output_gains[$TOKENS][$STREAMS];
#define OUTPUT_PREPARE(gains, stride) {                 \
    SKIP_UNLESS($OUTPUT == RESULT_STREAMS, prepared_)   \
    EACH_RESULT($STREAMS, GAIN_COPY, gains, stride)     \
prepared_: }
#define GAIN_COPY(gains, stride) {                      \
    .reg .u64 from_;                                    \
    .reg .u32 to_;                                      \
    mad.wide.u32 from_, token, stride, gains;           \
    mad.wide.u32 from_, index, 4, from_;                \
    mov.u32      to_, output_gains;                     \
    mad.lo.u32   to_, item_, 4, to_;                    \
    cp.async.ca.shared.global [to_], [from_], 4; }
#define OUTPUT_BARRIER {                                \
    SKIP_UNLESS($OUTPUT == RESULT_STREAMS, arrived_)    \
    cp.async.wait_all;                                  \
arrived_:                                               \
    bar.sync 0; }
#define OUTPUT_WRITE(y, token, row, width, result) {    \
    .reg .u64  to_;                                     \
    .reg .u32  stream_, gain_at_;                       \
    .reg .f32  term_;                                   \
    .reg .pred more_;                                   \
    mad.wide.u32 to_, row, 4, y;                        \
    SKIP_UNLESS($OUTPUT == RESULT_STORE, not_store_)    \
    st.global.f32 [to_], result;                        \
not_store_:                                             \
    SKIP_UNLESS($OUTPUT == RESULT_ADD, not_add_)        \
    red.global.add.f32 [to_], result;                   \
not_add_:                                               \
    SKIP_UNLESS($OUTPUT == RESULT_STREAMS, written_)    \
    mov.u32       stream_, 0;                           \
    mov.u32       gain_at_, output_gains;               \
    mad.lo.u32    gain_at_, token, 4 * $STREAMS, gain_at_; \
next_stream_:                                           \
    ld.shared.f32 term_, [gain_at_];                    \
    mul.f32       term_, term_, result;                 \
    red.global.add.f32 [to_], term_;                    \
    mad.wide.u32  to_, width, 4, to_;                   \
    add.u32       gain_at_, gain_at_, 4;                \
    add.u32       stream_, stream_, 1;                  \
    setp.lt.u32   more_, stream_, $STREAMS;             \
    @more_ bra    next_stream_;                         \
written_: }
