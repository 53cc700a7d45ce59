// tests/sim/floats.h: floating-point formats as the PTX ISA defines them. Apart from the bit casts,
// nothing is shared with the product's own conversions, so each checks the other.
#pragma once
#include <float.h>
#include <math.h>

#include "rt/base/minifloat.h"
#include "tests/sim/machine.h"

#define CANONICAL_NAN_BITS 0x7FFFFFFF

INLINE f32 flush_subnormal(f32 value)
{
    return fabsf(value) < FLT_MIN ? copysignf(0, value) : value;
}

INLINE f32 clamp_to_unit(f32 value)
{
    return value > 0 ? MIN(value, 1) : 0;
}

INLINE f32 widen_bf16(u32 code)
{
    return f32_from_bits(code << 16);
}

INLINE u32 round_to_bf16(f32 value)
{
    u32 bits = f32_bits(value);
    return isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

INLINE f32 widen_f16(u32 code)
{
    return _cvtsh_ss((u16)code);
}

INLINE u32 round_to_f16(f32 value)
{
    return isnan(value) ? 0x7FFF : _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT);
}

// One element of any floating-point type.
f64 float_decode(u64 code, const Type *type);

INLINE f32 widen_e4m3(u32 code)
{
    static const Type e4m3 = {"e4m3", KIND_FLOAT, 8, 4, 3};
    return (f32)float_decode(code, &e4m3);
}
