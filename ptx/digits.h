// ptx/digits.h: NVFP4 weights times one vector, in integers, which takes half the instructions of
// widening them. As on the CPU, each group of 16 inputs is rounded to 16 bits under a scale of its
// own, and kept as a high and a low signed byte.
//
// The lanes of a row hold different groups, so each gets two columns of the mma to itself: the
// others see zeros there. Its sums then come back to the lane that has their scales.
//
// A group's first unit holds its 16 high bytes, and the second its low ones; the scale follows each.
#pragma once

#define HAS_DIGITS    ($TOKENS == 1 && HAS_FORMAT(FORMAT_NVFP4))
#define LARGEST_INPUT 32512.0 // 127 * 256, which leaves room to round the high byte.
#define NEXT_UNIT     128     // Bytes.

// A weight's scale is read as an f32 that is 2^120 too small, and its code is doubled. The inputs'
// scale makes up 2^99 of that, which keeps it finite for inputs up to 2^43.
#define INPUT_GAIN       0f69810204 // 2^99 / LARGEST_INPUT
#define DIGITS_SHORTFALL 0f49800000 // 2^20

// Stages value0..7 as a unit whose place is `at`. The lane beside it has the group's other unit.
#define DIGITS_STAGE(at, fits) {                                          \
    .reg .f32  largest_, size_, inverse_;                                 \
    .reg .b32  highs_<2>, lows_<2>, first_, side_;                        \
    mov.f32     largest_, 1e-30; /* Keeps the inverse finite. */          \
    REP8(VALUE_BOUND, 0)                                                  \
    FOLD(max.NaN, largest_, 1)                                            \
    rcp.approx.ftz.f32 inverse_, largest_;                                \
    mul.f32     inverse_, inverse_, LARGEST_INPUT;                        \
    REP8(VALUE_ROUND, 0)                                                  \
    DIGITS_PACK(0, value0, value1, value2, value3)                        \
    DIGITS_PACK(1, value4, value5, value6, value7)                        \
    and.b32     side_, unit, 1;                                           \
    mad.lo.s32  first_, side_, 8 - NEXT_UNIT, at;                         \
    @fits st.shared.v2.b32 [first_], {highs_0, highs_1};                  \
    @fits st.shared.v2.b32 [first_ + NEXT_UNIT], {lows_0, lows_1};        \
    mul.f32     largest_, largest_, INPUT_GAIN;                           \
    @fits st.shared.f32 [at + 16], largest_; }
#define VALUE_BOUND(i, unused) abs.f32 size_, value##i; max.NaN.f32 largest_, largest_, size_;
// Adding 1.5 * 2^23 + 128 leaves the high byte, and the low one plus 128, at the bottom.
#define VALUE_ROUND(i, unused) fma.rn.f32 value##i, value##i, inverse_, 12583040.0;
#define DIGITS_PACK(i, a, b, c, d) {                  \
    .reg .b32 front_, back_;                          \
    prmt.b32 front_, a, b, 0x5140;                    \
    prmt.b32 back_, c, d, 0x5140;                     \
    prmt.b32 highs_##i, front_, back_, 0x7632;        \
    prmt.b32 lows_##i, front_, back_, 0x5410;         \
    xor.b32  lows_##i, lows_##i, 0x80808080; }

// Before the loops. A pointer's last bit is zero, but the assembler cannot know, and so keeps the
// tables' first halves in registers instead of making them anew for each look-up.
#define DIGITS_BEGIN                                          \
    .reg .b32  positives_, magnitudes_, term_;                \
    .reg .pred owns_column_;                                  \
    SKIP_UNLESS(HAS_DIGITS, no_digits_)                       \
    cvt.u32.u64 term_, upper_codes;                           \
    and.b32     term_, term_, 1;                              \
    add.u32     positives_, term_, 0x06040200;                \
    add.u32     magnitudes_, term_, 0xFDFEFF00;               \
    shr.u32     term_, lane_row, 1;                           \
    xor.b32     term_, term_, lane;                           \
    and.b32     term_, term_, 3;                              \
    setp.eq.u32 owns_column_, term_, 0;                       \
    and.b32     term_, lane_row, 1;                           \
    @is_nvfp4 mad.lo.u32 vector_at, term_, NEXT_UNIT - 16, vector_at; \
no_digits_:

#define STEP_DIGITS(i) GROUP_DIGITS(i, 0, 0, 1) GROUP_DIGITS(i, 1, 2, 3)
#define GROUP_DIGITS(i, group, j, k) {                                                          \
    .reg .b32 x_<4>, dot_<4>;                                                                   \
    .reg .f32 input_scale_;                                                                     \
    REP4(CLEAR, x_)                                                                             \
    REP4(CLEAR, dot_)                                                                           \
    @owns_column_ ld.shared.v4.b32 {x_0, x_1, x_2, x_3}, [vector_at + NEXT_UNIT * (4 * i + j)]; \
    ld.shared.f32 input_scale_, [vector_at + NEXT_UNIT * (4 * i + j) + 16];                     \
    WORD_DIGITS(upper##i##_##j, lower##i##_##j, x_0, x_1)                                       \
    WORD_DIGITS(upper##i##_##k, lower##i##_##k, x_2, x_3)                                       \
    DOT_ADD(even0, dot_0, dot_1, upper_scale##i, group)                                         \
    DOT_ADD(even2, dot_2, dot_3, lower_scale##i, group) }

// A code is twice its positive part less its magnitude. Each is one look-up for four codes, since
// prmt answers a nibble that has its sign set with the sign of the table's byte.
#define WORD_DIGITS(upper, lower, x0, x1) {                           \
    .reg .b32 upper_sizes_, lower_sizes_;                             \
    LOOKED_UP_MMA(upper, lower, positives_, 0x18100C08, x0, x1)       \
    and.b32 upper_sizes_, upper, 0x77777777;                          \
    and.b32 lower_sizes_, lower, 0x77777777;                          \
    LOOKED_UP_MMA(upper_sizes_, lower_sizes_, magnitudes_, 0xF4F8FAFC, x0, x1) }
#define LOOKED_UP_MMA(upper, lower, small, large, x0, x1) {           \
    .reg .b32 a_<4>;                                                  \
    prmt.b32 a_0, small, large, upper;                                \
    prmt.b32 a_1, small, large, lower;                                \
    shr.u32  a_2, upper, 16;                                          \
    shr.u32  a_3, lower, 16;                                          \
    prmt.b32 a_2, small, large, a_2;                                  \
    prmt.b32 a_3, small, large, a_3;                                  \
    mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {dot_0, dot_1, dot_2, dot_3}, \
        {a_0, a_1, a_2, a_3}, {x0, x1}, {dot_0, dot_1, dot_2, dot_3}; }

#define DOT_ADD(sum, high, low, scales, group) {      \
    .reg .f32 whole_, factor_;                        \
    mad.lo.s32     high, high, 256, low;              \
    cvt.rn.f32.s32 whole_, high;                      \
    shl.b32        factor_, scales, 20 - 8 * group;   \
    and.b32        factor_, factor_, 0x07F00000;      \
    mul.f32        factor_, factor_, input_scale_;    \
    fma.rn.f32     sum, whole_, factor_, sum; }

// After the loops: joins the sums of a row's lanes, as the other loops leave them.
#define DIGITS_END {                                  \
    SKIP_UNLESS(HAS_DIGITS, joined_)                  \
    @!is_nvfp4 bra joined_;                           \
    FOLD(add, even0, 1) FOLD(add, even2, 1)           \
    FOLD(add, even0, 2) FOLD(add, even2, 2)           \
joined_: }
