// rt/base/minifloat.h: the narrow floating-point formats. Rounding is to nearest, ties to even.
#pragma once
#include "rt/base/base.h"

typedef u16 bf16;

#define E4M3_MAX 448.0f
#define E2M1_MAX 6.0f

static inline f32 f32_from_bits(u32 bits)
{
    f32 value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline u32 f32_bits(f32 value)
{
    u32 bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline f32 bf16_to_f32(bf16 code)
{
    return f32_from_bits((u32)code << 16);
}

static inline bf16 bf16_from_f32(f32 value)
{
    u32 bits = f32_bits(value);
    if (__builtin_isnan(value))
        return (bf16)(bits >> 16 | 0x40);
    return (bf16)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static inline f32 f16_to_f32(u16 code)
{
    u32 sign = (u32)(code & 0x8000) << 16;
    u32 magnitude = (u32)(code & 0x7FFF) << 13;
    if ((code & 0x7C00) == 0x7C00)
        return f32_from_bits(sign | 0x7F800000 | magnitude);
    return f32_from_bits(sign | magnitude) * 0x1p112f;
}

static inline f32 e4m3_to_f32(u8 code)
{
    u32 exponent = code >> 3 & 15;
    u32 mantissa = code & 7;
    if ((code & 0x7F) == 0x7F)
        return __builtin_nanf("");
    f32 magnitude =
        exponent ? f32_from_bits((exponent + 120) << 23 | mantissa << 20) : (f32)mantissa * 0x1p-9f;
    return code & 0x80 ? -magnitude : magnitude;
}

// Saturates. The value is not NaN.
static inline u8 e4m3_from_f32(f32 value)
{
    i32 bits = (i32)(f32_bits(value) & INT32_MAX);
    i32 normal = ((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - (120 << 3);
    normal = MIN(normal, 0x7E);
    // The last place of 2^14 is 2^-9, the least code, so the addition does the rounding.
    i32 subnormal = (i32)(f32_bits(f32_from_bits((u32)bits) + 0x1p14f) - f32_bits(0x1p14f));
    i32 is_subnormal = -(bits < (i32)f32_bits(0x1p-6f));
    return (u8)((subnormal & is_subnormal) | (normal & ~is_subnormal) |
                (i32)(f32_bits(value) >> 31 << 7));
}

// The code of value / scale, for an e4m3 scale, with which the ties are exact. Saturates.
static inline u8 e2m1_from_f32(f32 value, f32 scale)
{
    f32 size = __builtin_fabsf(value);
    i32 code = (size > 0.25f * scale) + (size >= 0.75f * scale) + (size > 1.25f * scale) +
               (size >= 1.75f * scale) + (size > 2.5f * scale) + (size >= 3.5f * scale) +
               (size > 5 * scale);
    return (u8)(code | (i32)(f32_bits(value) >> 31 << 3));
}

// Reads the low four bits.
static inline f32 e2m1_to_f32(u8 code)
{
    static const f32 values[16] = {0,     0.5f,  1,  1.5f,  2,  3,  4,  6,
                                   -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};
    return values[code & 15];
}

static inline f32 e8m0_to_f32(u8 code)
{
    if (code == 0xFF)
        return __builtin_nanf("");
    return code ? f32_from_bits((u32)code << 23) : 0x1p-127f;
}
