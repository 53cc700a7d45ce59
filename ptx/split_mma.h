// ptx/split_mma.h: products of f32 values on bf16 tensor cores. Each value is the sum of a high and a
// low term, and three mma keep 16 bits of a product.
#pragma once

#define SPLIT(high, low, first, second) {          \
    .reg .f32 first_, second_;                     \
    BF16X2_FROM_F32(high, first, second)           \
    BF16X2_TO_F32(first_, second_, high)           \
    sub.f32 first_, first, first_;                 \
    sub.f32 second_, second, second_;              \
    BF16X2_FROM_F32(low, first_, second_) }

// Makes a##high0..3 and a##low0..3, an A, of the 16 x 16 sums d##0_0..3 and d##1_0..3.
#define SPLIT_SUMS(a, d)                           \
    SPLIT(a##high0, a##low0, d##0_0, d##0_1)       \
    SPLIT(a##high1, a##low1, d##0_2, d##0_3)       \
    SPLIT(a##high2, a##low2, d##1_0, d##1_1)       \
    SPLIT(a##high3, a##low3, d##1_2, d##1_3)

// d += A B, all 16 x 16. B's left half is in its registers 0 and `i`, and its right in `j` and 3.
#define SPLIT_MMA(d, a, b, i, j)                   \
    SPLIT_TERM(d, a##low, b##high, i, j)           \
    SPLIT_TERM(d, a##high, b##low, i, j)           \
    SPLIT_TERM(d, a##high, b##high, i, j)
#define SPLIT_TERM(d, a, b, i, j)                  \
    MMA_BF16(d##0_, a##0, a##1, a##2, a##3, b##0, b##i) \
    MMA_BF16(d##1_, a##0, a##1, a##2, a##3, b##j, b##3)

#define DECLARE_SPLIT(a) .reg .b32 a##high<4>, a##low<4>;
#define DECLARE_SUMS(d)  .reg .f32 d##0_<4>, d##1_<4>;
#define CLEAR_SUMS(d)    REP4(CLEAR, d##0_) REP4(CLEAR, d##1_)
