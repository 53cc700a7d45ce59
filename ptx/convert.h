// ptx/convert.h: narrow codes to values and back.
#pragma once

// To exact f16 pairs, by one cvt where the target has it. The low code goes to the low half. `codes`
// is a 32-bit register whose other bits are zero.
#if ARCH == 120
#define E2M1X2_TO_F16X2(pair, codes) { \
    .reg .b8 byte_;                    \
    cvt.u8.u32 byte_, codes;           \
    cvt.rn.f16x2.e2m1x2 pair, byte_; }
#else
// With its sign in bit 15 and its other bits in 11 to 9, a code is its value times 2^-14.
#define E2M1X2_TO_F16X2(pair, codes) {       \
    .reg .b32 signs_, restore_;              \
    mul.lo.u32   pair, codes, 0x1001;        \
    and.b32      signs_, pair, 0x00080008;   \
    and.b32      pair, pair, 0x00070007;     \
    shl.b32      pair, pair, 9;              \
    mad.lo.u32   pair, signs_, 0x1000, pair; \
    mov.b32      restore_, 0x74007400;       \
    mul.rn.f16x2 pair, pair, restore_; }
#endif

#if ARCH >= 89
#define E4M3X2_TO_F16X2(pair, codes) { \
    .reg .b16 bytes_;                  \
    cvt.u16.u32 bytes_, codes;         \
    cvt.rn.f16x2.e4m3x2 pair, bytes_; }
#else
// Moved into f16's fields, a code is its value times 2^-8. Adding 1 to the magnitude carries only
// out of a NaN, and that carry fills the exponent.
#define E4M3X2_TO_F16X2(pair, codes) {   \
    .reg .b32 nan_, restore_;            \
    prmt.b32     pair, codes, 0, 0x9180; \
    shl.b32      pair, pair, 7;          \
    and.b32      pair, pair, 0xBF80BF80; \
    add.u32      nan_, pair, 0x00800080; \
    and.b32      nan_, nan_, 0x40004000; \
    or.b32       pair, pair, nan_;       \
    mov.b32      restore_, 0x5C005C00;   \
    mul.rn.f16x2 pair, pair, restore_; }
#endif

#define F16X2_TO_F32(low, high, pair) { \
    .reg .b16 low_, high_;              \
    mov.b32     {low_, high_}, pair;    \
    cvt.f32.f16 low, low_;              \
    cvt.f32.f16 high, high_; }

// Code 0 is 2^-127, a subnormal, and code 255 is NaN.
#define E8M0_TO_F32(value, code) {                \
    .reg .pred special_;                          \
    .reg .b32  bits_;                             \
    setp.eq.u32    special_, code, 0;             \
    setp.eq.or.u32 special_, code, 255, special_; \
    shl.b32        bits_, code, 23;               \
    @special_ or.b32 bits_, bits_, 0x00400000;    \
    mov.b32        value, bits_; }

// Rounds `size`, which is neither negative nor too large, to a format with `places` bits after the
// point whose least normal exponent is `least`. Adding a number with that last place does it.
#define ROUND_TO_CODE(code, size, places, least) {              \
    .reg .b32 step_;                                            \
    and.b32    step_, size, 0x7F800000;                         \
    max.u32    step_, step_, (127 + least) << 23;               \
    add.u32    step_, step_, (23 - places) << 23;               \
    add.rn.f32 size, size, step_;                               \
    sub.rn.f32 size, size, step_;                               \
    mov.b32    step_, (1 - least) << 23; /* 2^(-126 - least) */ \
    mul.rn.f32 code, size, step_;                               \
    shr.u32    code, code, 23 - places; }
