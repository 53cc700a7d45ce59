// cvt. One general routine serves every pair of types; the frequent pairs also have their own.
#include "tests/sim/floats.h"

static u32 element_bits(const Type *type)
{
    return 1u + type->exponent_bits + type->mantissa_bits;
}

static int bias_of(const Type *type)
{
    return (1 << (type->exponent_bits - 1)) - 1;
}

// The code of the largest finite magnitude. e4m3 has only a NaN above it, and e2m1 nothing.
static u64 largest_code(const Type *type)
{
    u64 all_ones = UINT64_MAX >> (65 - element_bits(type));
    if (type->exponent_bits < 5)
        return all_ones - (type->exponent_bits == 4);
    return all_ones - ((u64)1 << type->mantissa_bits);
}

static f64 power_of_two(int exponent)
{
    u64 bits = (u64)(exponent + 1023) << 52;
    f64 value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

f64 float_decode(u64 code, const Type *type)
{
    f64 value;
    if (type->bits == 64) {
        memcpy(&value, &code, sizeof value);
        return value;
    }
    u32 sign_at = element_bits(type) - 1;
    u64 magnitude = code & (((u64)1 << sign_at) - 1);
    u64 unit = (u64)1 << type->mantissa_bits;
    int exponent = (int)(magnitude >> type->mantissa_bits);
    u64 mantissa = magnitude & (unit - 1);
    if (magnitude > largest_code(type))
        value = mantissa ? NAN : INFINITY;
    else
        value = (f64)(mantissa + (exponent ? unit : 0)) *
                power_of_two(MAX(exponent, 1) - bias_of(type) - type->mantissa_bits);
    return code >> sign_at & 1 ? -value : value;
}

static f64 round_to_integer(f64 value, Rounding rounding)
{
    switch (rounding) {
    case ROUND_ZERO:
        return trunc(value);
    case ROUND_DOWN:
        return floor(value);
    case ROUND_UP:
        return ceil(value);
    case ROUND_AWAY:
        return round(value);
    default:
        return nearbyint(value);
    }
}

static u64 float_encode(f64 value, const Type *type, Rounding rounding, bool stays_finite)
{
    u64 code;
    memcpy(&code, &value, sizeof code);
    if (type->bits == 64)
        return code;
    u32 sign_at = element_bits(type) - 1;
    if (isnan(value))
        return ((u64)1 << sign_at) - 1;
    u64 sign = code >> 63 << sign_at;
    u64 largest = largest_code(type);
    if (isinf(value))
        return sign | (largest + !stays_finite);

    int lowest = 1 - bias_of(type);
    int exponent = MAX((int)(code >> 52 & 0x7FF) - 1023, lowest);
    f64 units = round_to_integer(value * power_of_two(type->mantissa_bits - exponent), rounding);
    code = ((u64)(exponent - lowest) << type->mantissa_bits) + (u64)fabs(units);
    bool rounds_inwards = rounding == ROUND_ZERO || rounding == (sign ? ROUND_UP : ROUND_DOWN);
    return sign | (code <= largest ? code : largest + !(stays_finite || rounds_inwards));
}

static u64 saturate(__int128 value, const Type *type)
{
    bool is_signed = type->kind == KIND_SIGNED;
    __int128 highest = ((__int128)1 << (type->bits - is_signed)) - 1;
    __int128 lowest = is_signed ? -highest - 1 : 0;
    return (u64)MAX(MIN(value, highest), lowest);
}

static bool is_f32(const Type *type)
{
    return type->mantissa_bits == 23;
}

// Bits that a double would round away are folded into one, so that rounding happens only once.
static f64 integer_to_real(__int128 value, const Type *to)
{
    u64 magnitude = (u64)(value < 0 ? -value : value);
    if (to->bits < 64 && magnitude >> 53 && magnitude & 0x7FF)
        magnitude = (magnitude & ~(u64)0x7FF) | 0x800;
    return value < 0 ? -(f64)magnitude : (f64)magnitude;
}

static u64 convert(u64 source, const Modifiers *is)
{
    const Type *to = is->type;
    const Type *from = is->last_type;
    f64 value;
    if (from->kind == KIND_FLOAT) {
        value = float_decode(source, from);
        if (is->flags & HAS_FTZ && is_f32(from))
            value = flush_subnormal((f32)value);
    } else {
        source = extend(source, from);
        __int128 whole = from->kind == KIND_SIGNED ? (__int128)(i64)source : (__int128)source;
        if (to->kind != KIND_FLOAT)
            return is->flags & HAS_SAT ? saturate(whole, to) : extend(source, to);
        value = integer_to_real(whole, to);
    }

    if (is->flags & HAS_INTEGER_ROUNDING)
        value = round_to_integer(value, is->rounding);
    if (to->kind != KIND_FLOAT && isnan(value))
        return to->bits == 64 || from->bits == 64 ? (u64)1 << (to->bits - 1) : 0;
    if (to->kind != KIND_FLOAT)
        return saturate((__int128)MAX(MIN(value, 0x1p65), -0x1p65), to);

    if (is->flags & HAS_SAT)
        value = value > 0 ? MIN(value, 1) : 0;
    if (is->flags & HAS_RELU && value <= 0)
        value = 0;
    u64 code = float_encode(value, to, is->rounding, is->flags & HAS_SATFINITE);
    if (is->flags & HAS_FTZ && is_f32(to))
        return f32_bits(flush_subnormal(f32_from_bits((u32)code)));
    return to->is_pair ? code : code << (to->bits - element_bits(to)); // tf32 sits at the top.
}

static void cvt_scalar(Warp *warp, const Instruction *in, u32 lanes)
{
    EACH_LANE_OF (lane, lanes)
        write_lane(warp, in->results[0], lane,
                   convert(read_lane(warp, in->sources[0], lane), &in->is));
}

// From a pair, or from two values of which the first becomes the upper half.
static void cvt_pair(Warp *warp, const Instruction *in, u32 lanes)
{
    const Type *from = in->is.last_type;
    EACH_LANE_OF (lane, lanes) {
        u32 first = words(warp, in->sources[0])[lane];
        u32 high = from->is_pair ? first >> element_bits(from) : first;
        u32 low = from->is_pair ? first : words(warp, in->sources[1])[lane];
        u64 pair = convert(high, &in->is) << element_bits(in->is.type) | convert(low, &in->is);
        write_lane(warp, in->results[0], lane, pair);
    }
}

// Any register may be wider than its type; a handler for one width leaves others to cvt_scalar.
#define FREQUENT(name, Result, Source, expression)                     \
    LANEWISE(name##_exactly, Result, Source, u32, u32, expression)     \
    static void name(Warp *warp, const Instruction *in, u32 lanes)     \
    {                                                                  \
        bool fits = in->results[0].is_wide == (sizeof(Result) == 8) && \
                    in->sources[0].is_wide == (sizeof(Source) == 8);   \
        (fits ? name##_exactly : cvt_scalar)(warp, in, lanes);         \
    }

FREQUENT(cvt_u64_u32, u64, u32, a)
FREQUENT(cvt_u32_u64, u32, u64, a)
FREQUENT(cvt_u32_u16, u32, u16, a)
FREQUENT(cvt_u16_u32, u16, u32, a)
FREQUENT(cvt_f32_u32, f32, u32, a)
FREQUENT(cvt_f32_i32, f32, i32, a)
FREQUENT(cvt_f32_bf16, f32, u32, widen_bf16(a))
FREQUENT(cvt_f32_f16, f32, u32, widen_f16(a))
FREQUENT(cvt_bf16_f32, u32, f32, round_to_bf16(a))
LANEWISE(cvt_bf16x2_f32, u32, f32, f32, u32, round_to_bf16(a) << 16 | round_to_bf16(b))
LANEWISE(cvt_f16x2_f32, u32, f32, f32, u32, round_to_f16(a) << 16 | round_to_f16(b))

#define INTEGERS "u8|u16|u32|u64|s8|s16|s32|s64"
#define FLOATS "f16|f32|f64"
#define ANY_ROUNDING "?rn|rz|rm|rp|rni|rzi|rmi|rpi"

const Opcode convert_opcodes[] = {
    {"cvt.u64.u32", "xy", cvt_u64_u32},
    {"cvt.u32.u64", "xy", cvt_u32_u64},
    {"cvt.u32.u16", "xy", cvt_u32_u16},
    {"cvt.u16.u32", "xy", cvt_u16_u32},
    {"cvt.rn.f32.u32", "xy", cvt_f32_u32},
    {"cvt.rn.f32.s32", "xy", cvt_f32_i32},
    {"cvt.f32.bf16", "xy", cvt_f32_bf16},
    {"cvt.f32.f16", "xy", cvt_f32_f16},
    {"cvt.rn.bf16.f32", "xy", cvt_bf16_f32},
    {"cvt.rn.bf16x2.f32", "dss", cvt_bf16x2_f32},
    {"cvt.rn.f16x2.f32", "dss", cvt_f16x2_f32},

    {"cvt." ANY_ROUNDING ".?ftz.?sat." INTEGERS "|" FLOATS "." INTEGERS "|" FLOATS, "xy",
     cvt_scalar},
    {"cvt.rn|rz.?relu.?satfinite.f16|bf16.f32", "xy", cvt_scalar},
    {"cvt." ANY_ROUNDING ".bf16." INTEGERS "|" FLOATS "|bf16", "xy", cvt_scalar, .min_arch = 90},
    {"cvt." ANY_ROUNDING "." INTEGERS "|" FLOATS ".bf16", "xy", cvt_scalar, .min_arch = 90},
    {"cvt.rna.?satfinite.tf32.f32", "ds", cvt_scalar},
    {"cvt.rn|rz.?relu.tf32.f32", "ds", cvt_scalar, .min_arch = 90},
    {"cvt.rn|rz.?relu.?satfinite.f16x2|bf16x2.f32", "dss", cvt_pair},
    {"cvt.rn.satfinite.?relu.e4m3x2|e5m2x2.f32", "dss", cvt_pair, .min_arch = 89},
    {"cvt.rn.satfinite.?relu.e4m3x2|e5m2x2.f16x2", "ds", cvt_pair, .min_arch = 89},
    {"cvt.rn.?relu.f16x2.e4m3x2|e5m2x2", "ds", cvt_pair, .min_arch = 89},
    {"cvt.rn.satfinite.?relu.e2m1x2.f32", "dss", cvt_pair, .min_arch = 120},
    {"cvt.rn.?relu.f16x2.e2m1x2", "ds", cvt_pair, .min_arch = 120},
    {0},
};
