// ptx/weights.h: weight codes to exact bf16 pairs, for the matrix-vector and matrix kernels.
// A code's bits are moved to the bottom of bf16's range; one multiplication by a `factor` then
// restores the exponent and applies the group's scale.
#pragma once
#include "ptx/formats.h"

#define FP8_FACTOR 0x7B807B80 // 2^120 in both halves.

// The factor of e8m0 scale byte `index` (0 to 3) of `scales`: 2^120 times the scale. That holds
// scales up to 2^7, or weights up to 57,344; the loader refuses larger ones.
#define MXFP8_FACTOR(factor, scales, index) {                       \
    prmt.b32   factor, scales, 0, 0x4040 + 0x0101 * (index);        \
    mad.lo.u32 factor, factor, 128, 0x3C003C00; }

// Columns 0, 1 of a word of e4m3 codes become `first`, and columns 2, 3 `second`.
#define FP8_TO_BF16(first, second, word, factor) { \
    FP8_PAIR(first, word, 0x9180, factor)          \
    FP8_PAIR(second, word, 0xB3A2, factor) }
#define FP8_PAIR(pair, word, selector, factor) {                      \
    prmt.b32 pair, word, 0, selector; /* Sign-extends two bytes. */   \
    shl.b32  pair, pair, 4;                                           \
    and.b32  pair, pair, 0x87F087F0;                                  \
    BF16X2_MUL(pair, pair, factor) }

// All of 2^126 would overflow a factor, so NVFP4 pairs come out this much too small; multiply the
// f32 sums by it.
#define NVFP4_SHORTFALL 128.0

// The factor of e4m3 scale byte `index` (0 to 3) of `scales`: 2^119 times the scale.
#define NVFP4_FACTOR(factor, scales, index) {                \
    .reg .b32 restore_;                                      \
    prmt.b32 factor, scales, 0, 0x4040 + 0x0101 * (index);   \
    shl.b32  factor, factor, 4;                              \
    mov.b32  restore_, FP8_FACTOR;                           \
    BF16X2_MUL(factor, factor, restore_)                     \
    mov.b32  restore_, 0x7B007B00;                           \
    BF16X2_MUL(factor, factor, restore_) }

// Pair i of a word of eight e2m1 codes is columns i and i + 4: order the activations to match.
#define NVFP4_TO_BF16(pair0, pair1, pair2, pair3, word, factor) { \
    .reg .b32 upper_;                                             \
    shr.u32 upper_, word, 8;                                      \
    NVFP4_PAIR(pair0, word, 0x000F000F, 0x1040, factor)           \
    NVFP4_PAIR(pair1, word, 0x00F000F0, 0x0104, factor)           \
    NVFP4_PAIR(pair2, upper_, 0x000F000F, 0x1040, factor)         \
    NVFP4_PAIR(pair3, upper_, 0x00F000F0, 0x0104, factor) }
// The product holds each code twice: its sign lands in bit 15, and its other bits in 8 to 6.
#define NVFP4_PAIR(pair, word, mask, spread, factor) { \
    and.b32    pair, word, mask;                       \
    mul.lo.u32 pair, pair, spread;                     \
    and.b32    pair, pair, 0x81C081C0;                 \
    BF16X2_MUL(pair, pair, factor) }

// As NVFP4_TO_BF16 for two more instructions, but pair##i is columns 2 i and 2 i + 1.
#define NVFP4_TO_BF16_IN_ORDER(pair, word, factor) {     \
    .reg .b32 even_, odd_;                               \
    and.b32 even_, word, 0x0F0F0F0F;                     \
    shr.u32 odd_, word, 4;                               \
    and.b32 odd_, odd_, 0x0F0F0F0F;                      \
    NVFP4_NEIGHBOURS(pair##0, 0x8480, factor)            \
    NVFP4_NEIGHBOURS(pair##1, 0x8581, factor)            \
    NVFP4_NEIGHBOURS(pair##2, 0x8682, factor)            \
    NVFP4_NEIGHBOURS(pair##3, 0x8783, factor) }
#define NVFP4_NEIGHBOURS(pair, selector, factor) {                             \
    prmt.b32   pair, even_, odd_, selector; /* An 8 copies a sign: zero. */    \
    mul.lo.u32 pair, pair, 0x1040;                                             \
    and.b32    pair, pair, 0x81C081C0;                                         \
    BF16X2_MUL(pair, pair, factor) }
