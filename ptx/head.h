// ptx/head.h: a warp norms and turns one head vector of $DIM <= 256 elements, $PAIRS pairs of which
// turn. Element lane + 32 i ends in register head<i>, and elements past $DIM are zero. The factors
// do not depend on the vector, so they can be loaded before it exists.
#pragma once

// The kernel provides `lane` and `epsilon`.
#define HEAD_REGISTERS                      \
    .reg .f32  head<8>, own<8>, crossed<8>; \
    .reg .u32  partner<8>;                  \
    .reg .pred normed;

// `norm` may be 0. `angles` is the token's row of the rotary table, unused unless `turns`.
// These are not ld.global.nc, which the assembler would move down past AWAIT_INPUTS.
#define HEAD_FACTORS(norm, angles, turns) \
    setp.ne.u64 normed, norm, 0;          \
    REP8(HEAD_FACTOR, norm, angles, turns)
#define HEAD_FACTOR(i, norm, angles, turns) {            \
    .reg .u32  element_, pair_;                          \
    .reg .u64  at_;                                      \
    .reg .f32  cosine_, sine_;                           \
    .reg .pred weighed_, turns_, low_;                   \
    SKIP_UNLESS(32 * i < $DIM, done_)                    \
    add.u32         element_, lane, 32 * i;              \
    setp.lt.and.u32 weighed_, element_, $DIM, normed;    \
    mad.wide.u32    at_, lane, 4, norm;                  \
    mov.f32         own##i, 1.0;                         \
    @weighed_ ld.global.f32 own##i, [at_ + 128 * i];     \
    SKIP_UNLESS(32 * i < 2 * $PAIRS, done_)              \
    setp.lt.and.u32 turns_, element_, 2 * $PAIRS, turns; \
    setp.lt.u32     low_, element_, $PAIRS;              \
    sub.u32         partner##i, element_, $PAIRS;        \
    @low_ add.u32   partner##i, element_, $PAIRS;        \
    selp.u32        partner##i, partner##i, 0, turns_;   \
    min.u32         pair_, element_, partner##i;         \
    mov.f32         crossed##i, 1.0;                     \
    mov.f32         cosine_, 1.0;                        \
    mov.f32         sine_, 0.0;                          \
    mad.wide.u32    at_, partner##i, 4, norm;            \
    @weighed_ ld.global.f32 crossed##i, [at_];           \
    mad.wide.u32    at_, pair_, 4, angles;               \
    @turns_ ld.global.f32 cosine_, [at_];                \
    @turns_ ld.global.f32 sine_, [at_ + 4 * $PAIRS];     \
    @low_ neg.f32   sine_, sine_;                        \
    mul.f32         own##i, own##i, cosine_;             \
    mul.f32         crossed##i, crossed##i, sine_;       \
done_: }

// Reads the vector at the 64-bit address `source` of state space `space`; also multiplies by
// `scale`.
#define HEAD_APPLY(space, source, scale) {         \
    .reg .f32 squares_, inverse_;                  \
    mov.f32 squares_, 0.0;                         \
    REP8(HEAD_TURN, space, source)                 \
    WARP_SUM(squares_)                             \
    INVERSE_RMS(inverse_, squares_, $DIM, epsilon) \
    selp.f32 inverse_, inverse_, 1.0, normed;      \
    mul.f32  inverse_, inverse_, scale;            \
    REP8(HEAD_SCALE, inverse_) }
#define HEAD_TURN(i, space, source) {                  \
    .reg .u64  at_;                                    \
    .reg .f32  mate_;                                  \
    .reg .pred inside_;                                \
    mov.f32      head##i, 0.0;                         \
    SKIP_UNLESS(32 * i < $DIM, done_)                  \
    setp.lt.s32  inside_, lane, $DIM - 32 * i;         \
    mad.wide.u32 at_, lane, 4, source;                 \
    @inside_ ld.space.f32 head##i, [at_ + 128 * i];    \
    fma.rn.f32   squares_, head##i, head##i, squares_; \
    mul.f32      head##i, head##i, own##i;             \
    SKIP_UNLESS(32 * i < 2 * $PAIRS, done_)            \
    mad.wide.u32 at_, partner##i, 4, source;           \
    ld.space.f32 mate_, [at_];                         \
    fma.rn.f32   head##i, mate_, crossed##i, head##i;  \
done_: }
#define HEAD_SCALE(i, factor) mul.f32 head##i, head##i, factor;

// Writes the first `count` elements as bf16. `at` is the address of this lane's first.
#define HEAD_STORE(space, at, count) REP8(HEAD_STORE_ONE, space, at, count)
#define HEAD_STORE_ONE(i, space, at, count) {        \
    .reg .b16  rounded_;                             \
    .reg .pred inside_;                              \
    SKIP_UNLESS(32 * i < (count), done_)             \
    setp.lt.s32     inside_, lane, (count) - 32 * i; \
    cvt.rn.bf16.f32 rounded_, head##i;               \
    @inside_ st.space.b16 [at + 64 * i], rounded_;   \
done_: }
