// Floating-point arithmetic. The .approx forms are as exact as the host's maths library.
#include "tests/sim/floats.h"

INLINE f32 canonical(f32 value)
{
    return isnan(value) ? f32_from_bits(CANONICAL_NAN_BITS) : value;
}

// A NaN is ignored unless `keeps_nan`, and -0 is below +0.
INLINE f32 smaller(f32 a, f32 b, bool keeps_nan)
{
    f32 ordered = a == b ? f32_from_bits(f32_bits(a) | f32_bits(b)) : MIN(a, b);
    f32 number = isnan(b) ? a : ordered;
    return keeps_nan && isunordered(a, b) ? NAN : number;
}

INLINE f32 larger(f32 a, f32 b, bool keeps_nan)
{
    return -smaller(-a, -b, keeps_nan);
}

// div.approx multiplies by the reciprocal, which is 0 for the largest divisors.
INLINE f32 divide_roughly(f32 a, f32 b)
{
    return fabsf(b) > 0x1p126f ? a * copysignf(0, b) : a / b;
}

static void run_rounded(Handler *handler, Warp *warp, const Instruction *in, u32 lanes)
{
    static const u32 modes[] = {
        [ROUND_ZERO] = _MM_ROUND_TOWARD_ZERO,
        [ROUND_DOWN] = _MM_ROUND_DOWN,
        [ROUND_UP] = _MM_ROUND_UP,
    };
    Handler *volatile opaque = handler; // So that no arithmetic moves past the change of mode.
    _MM_SET_ROUNDING_MODE(modes[in->is.rounding]);
    opaque(warp, in, lanes);
    _MM_SET_ROUNDING_MODE(_MM_ROUND_NEAREST);
}

INLINE f32 prepare(f32 value, u32 flags)
{
    return flags & HAS_FTZ ? flush_subnormal(value) : value;
}

INLINE f32 finish(f32 value, u32 flags)
{
    value = prepare(value, flags);
    return flags & HAS_SAT ? clamp_to_unit(value) : canonical(value);
}

// An expression of a, b and c, under the instruction's .ftz, .sat and rounding.
#define F32_HANDLER(name, expression)                                              \
    INLINE f32 name##_of(f32 a, f32 b, f32 c, u32 flags)                           \
    {                                                                              \
        a = prepare(a, flags);                                                     \
        b = prepare(b, flags);                                                     \
        c = prepare(c, flags);                                                     \
        (void)a, (void)b, (void)c;                                                 \
        return finish(expression, flags);                                          \
    }                                                                              \
    LANEWISE(name##_plain, f32, f32, f32, f32, name##_of(a, b, c, 0))              \
    LANEWISE(name##_flagged, f32, f32, f32, f32, name##_of(a, b, c, in->is.flags)) \
    static void name(Warp *warp, const Instruction *in, u32 lanes)                 \
    {                                                                              \
        if (in->is.rounding)                                                       \
            run_rounded(name##_flagged, warp, in, lanes);                          \
        else if (in->is.flags)                                                     \
            name##_flagged(warp, in, lanes);                                       \
        else                                                                       \
            name##_plain(warp, in, lanes);                                         \
    }

F32_HANDLER(add_f32, a + b)
F32_HANDLER(sub_f32, a - b)
F32_HANDLER(mul_f32, (a * b))
F32_HANDLER(fma_f32, fmaf(a, b, c))
F32_HANDLER(div_f32, a / b)
F32_HANDLER(div_approx_f32, divide_roughly(a, b))
F32_HANDLER(rcp_f32, 1 / a)
F32_HANDLER(sqrt_f32, sqrtf(a))
F32_HANDLER(rsqrt_f32, (f32)(1 / sqrt((f64)a)))
F32_HANDLER(ex2_f32, exp2f(a))
F32_HANDLER(lg2_f32, log2f(a))
F32_HANDLER(sin_f32, sinf(a))
F32_HANDLER(cos_f32, cosf(a))
F32_HANDLER(tanh_f32, tanhf(a))
F32_HANDLER(neg_f32, -a)
F32_HANDLER(abs_f32, fabsf(a))
F32_HANDLER(min_f32, smaller(a, b, (flags & HAS_NAN)))
F32_HANDLER(max_f32, larger(a, b, (flags & HAS_NAN)))
LANEWISE(copysign_f32, f32, f32, f32, f32, copysignf(b, a))

#define F64_HANDLER(name, expression) LANEWISE(name, f64, f64, f64, f64, expression)
F64_HANDLER(add_f64, a + b)
F64_HANDLER(sub_f64, a - b)
F64_HANDLER(mul_f64, (a * b))
F64_HANDLER(fma_f64, fma(a, b, c))
F64_HANDLER(div_f64, a / b)
F64_HANDLER(rcp_f64, 1 / a)
F64_HANDLER(sqrt_f64, sqrt(a))
F64_HANDLER(neg_f64, -a)
F64_HANDLER(abs_f64, fabs(a))
F64_HANDLER(min_f64, fmin(a, b))
F64_HANDLER(max_f64, fmax(a, b))

// a * b + c, made odd when inexact, so that rounding it to 16 bits rounds the true value.
INLINE f32 fma_to_odd(f32 a, f32 b, f32 c)
{
    f64 product = (f64)a * b;
    f64 sum = product + c;
    f64 part = sum - product;
    f64 lost = (product - (sum - part)) + (c - part);
    f32 nearest = (f32)sum;
    f64 error = (sum - nearest) + lost;
    u32 is_inexact = fabs(error) > 0 && isfinite(nearest);
    u32 is_too_far = is_inexact && error * nearest < 0;
    return f32_from_bits((f32_bits(nearest) - is_too_far) | is_inexact);
}

// The same expression on both halves of a word; a scalar form ignores the upper one.
#define HALF_HANDLER(name, format, expression)                \
    INLINE u32 name##_##format##_of(u32 x, u32 y, u32 z)      \
    {                                                         \
        __attribute__((unused)) f32 a = widen_##format(x);    \
        __attribute__((unused)) f32 b = widen_##format(y);    \
        __attribute__((unused)) f32 c = widen_##format(z);    \
        return round_to_##format(expression);                 \
    }                                                         \
    WORDWISE(name##_##format, name##_##format##_of(a, b, c) | \
                                  name##_##format##_of(a >> 16, b >> 16, c >> 16) << 16)
#define HALF_HANDLERS(name, expression) \
    HALF_HANDLER(name, f16, expression) \
    HALF_HANDLER(name, bf16, expression)

HALF_HANDLERS(add, a + b)
HALF_HANDLERS(sub, a - b)
HALF_HANDLERS(mul, (a * b))
HALF_HANDLERS(fma, fma_to_odd(a, b, c))
HALF_HANDLERS(neg, -a)
HALF_HANDLERS(abs, fabsf(a))
HALF_HANDLERS(min, smaller(a, b, false))
HALF_HANDLERS(max, larger(a, b, false))
HALF_HANDLERS(tanh, tanhf(a))
HALF_HANDLER(ex2, f16, exp2f(a))

// Before sm_90, a bf16 product is written as an fma that adds -0.
static void fma_or_mul_bf16(Warp *warp, const Instruction *in, u32 lanes)
{
    const u32 *addends = words(warp, in->sources[2]);
    u32 differences = 0;
    EACH_LANE (lane)
        differences |= addends[lane] ^ 0x80008000;
    (differences ? fma_bf16 : mul_bf16)(warp, in, lanes);
}

#define ROUNDED ".?rn|rz|rm|rp.?ftz"

const Opcode float_opcodes[] = {
    {"add" ROUNDED ".?sat.f32", "dss", add_f32},
    {"sub" ROUNDED ".?sat.f32", "dss", sub_f32},
    {"mul" ROUNDED ".?sat.f32", "dss", mul_f32},
    {"fma|mad.rn|rz|rm|rp.?ftz.?sat.f32", "dsss", fma_f32},
    {"div.rn|rz|rm|rp|full.?ftz.f32", "dss", div_f32},
    {"div.approx.?ftz.f32", "dss", div_approx_f32},
    {"rcp.rn|rz|rm|rp|approx.?ftz.f32", "ds", rcp_f32},
    {"sqrt.rn|rz|rm|rp|approx.?ftz.f32", "ds", sqrt_f32},
    {"rsqrt.approx.?ftz.f32", "ds", rsqrt_f32},
    {"ex2.approx.?ftz.f32", "ds", ex2_f32},
    {"lg2.approx.?ftz.f32", "ds", lg2_f32},
    {"sin.approx.?ftz.f32", "ds", sin_f32},
    {"cos.approx.?ftz.f32", "ds", cos_f32},
    {"tanh.approx.f32", "ds", tanh_f32},
    {"neg.?ftz.f32", "ds", neg_f32},
    {"abs.?ftz.f32", "ds", abs_f32},
    {"min.?ftz.?NaN.f32", "dss", min_f32},
    {"max.?ftz.?NaN.f32", "dss", max_f32},
    {"copysign.f32", "dss", copysign_f32},

    {"add.?rn.f64", "dss", add_f64},
    {"sub.?rn.f64", "dss", sub_f64},
    {"mul.?rn.f64", "dss", mul_f64},
    {"fma|mad.rn.f64", "dsss", fma_f64},
    {"div.rn.f64", "dss", div_f64},
    {"rcp.rn.f64", "ds", rcp_f64},
    {"sqrt.rn.f64", "ds", sqrt_f64},
    {"neg.f64", "ds", neg_f64},
    {"abs.f64", "ds", abs_f64},
    {"min.f64", "dss", min_f64},
    {"max.f64", "dss", max_f64},

    {"add.?rn.f16|f16x2", "dss", add_f16},
    {"sub.?rn.f16|f16x2", "dss", sub_f16},
    {"mul.?rn.f16|f16x2", "dss", mul_f16},
    {"fma.rn.f16|f16x2", "dsss", fma_f16},
    {"neg.f16|f16x2", "ds", neg_f16},
    {"abs.f16|f16x2", "ds", abs_f16},
    {"min.f16|f16x2", "dss", min_f16},
    {"max.f16|f16x2", "dss", max_f16},
    {"tanh.approx.f16|f16x2", "ds", tanh_f16},
    {"ex2.approx.f16|f16x2", "ds", ex2_f16},

    {"add.?rn.bf16|bf16x2", "dss", add_bf16, .min_arch = 90},
    {"sub.?rn.bf16|bf16x2", "dss", sub_bf16, .min_arch = 90},
    {"mul.?rn.bf16|bf16x2", "dss", mul_bf16, .min_arch = 90},
    {"fma.rn.bf16|bf16x2", "dsss", fma_or_mul_bf16},
    {"neg.bf16|bf16x2", "ds", neg_bf16},
    {"abs.bf16|bf16x2", "ds", abs_bf16},
    {"min.bf16|bf16x2", "dss", min_bf16},
    {"max.bf16|bf16x2", "dss", max_bf16},
    {"tanh.approx.bf16|bf16x2", "ds", tanh_bf16, .min_arch = 90},
    {0},
};
