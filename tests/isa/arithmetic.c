// Instructions that work within a lane. Each answer is worked out from the PTX ISA's definition.
#include <math.h>
#include <stdlib.h>

#include "rt/base/minifloat.h"
#include "rt/base/random.h"
#include "tests/isa/probe.h"

TestSuite(isa_arithmetic, .init = gpu_open);

typedef struct {
    const char *body;
    u32 inputs[4];
    u32 r0;
    u32 arch;
} Case;

static void check(const Case *cases, u32 count)
{
    for (const Case *test = cases; test < cases + count; test++) {
        if (test->arch > gpu.arch)
            continue;
        Words in = {0};
        Words out;
        for (u32 lane = 0; lane < 32; lane++)
            memcpy(in.of[lane], test->inputs, sizeof test->inputs);
        probe_run(&(Probe){test->body, .arch = test->arch}, &in, &out);
        for (u32 lane = 0; lane < 32; lane += 31)
            cr_expect_eq(out.of[lane][0], test->r0, "%s gives %08x, not %08x", test->body,
                         out.of[lane][0], test->r0);
    }
}

#define ONE 0x3F800000
#define TWO 0x40000000
#define INF 0x7F800000
#define QUIET_NAN 0x7FC00000
#define SIGN 0x80000000

Test(isa_arithmetic, integers)
{
    static const Case cases[] = {
        {"sub.u32 r0, a, b;", {3, 5}, -2u},
        {"add.sat.s32 r0, a, b;", {INT32_MAX, 5}, INT32_MAX},
        {"mul.hi.u32 r0, a, b;", {SIGN, 6}, 3},
        {"mul.hi.s32 r0, a, b;", {SIGN, 6}, -3u},
        {"mad.lo.s32 r0, a, b, c;", {-3u, 5, 100}, 85},
        {"mul.wide.s32 w0, a, b; mov.b64 {_, r0}, w0;", {-1u, 2}, -1u},
        {"mov.b64 w0, {c, d}; mad.wide.u32 w0, a, b, w0; mov.b64 {_, r0}, w0;", {-1u, 2, 2, 5}, 7},
        {"mov.b32 {h0, h1}, a; mul.wide.s16 r0, h0, h1;", {0xFFFE0003}, -6u},
        {"mov.b32 {h0, h1}, a; shr.u16 h0, h0, 4; mov.b32 r0, {h1, h0};", {0x1234ABCD}, 0x0ABC1234},
        {"div.s32 r0, a, b;", {-7u, 2}, -3u},
        {"rem.u32 r0, a, b;", {-1u, 10}, 5},
        {"min.s32 r0, a, b;", {-1u, 1}, -1u},
        {"min.u32 r0, a, b;", {-1u, 1}, 1},
        {"abs.s32 t0, a; neg.s32 r0, t0;", {-9u}, -9u},
        {"shl.b32 r0, a, b;", {1, 32}, 0},
        {"shr.u32 r0, a, b;", {SIGN, 40}, 0},
        {"shr.s32 r0, a, b;", {SIGN, 40}, -1u},
        {"mov.b64 w0, {a, b}; shr.u64 w0, w0, 36; cvt.u32.u64 r0, w0;", {0, 0x120}, 0x12},
        {"dp4a.s32.s32 r0, a, b, c;", {0xFF020304, 0x05060708, 100}, 160},
        {"dp4a.u32.s32 r0, a, b, c;", {0xFF, 0xFF, 0}, -255u},
    };
    check(cases, COUNT_OF(cases));
}

Test(isa_arithmetic, bits)
{
    static const Case cases[] = {
        {"prmt.b32 r0, a, b, c;", {0x33221100, 0x77665544, 0x5270}, 0x55227700},
        {"prmt.b32 r0, a, 0, 0x9180;", {0x00007F81}, 0x007FFF81},
        {"lop3.b32 r0, a, b, c, (0xF0 & 0xCC) | 0xAA;", {0xFF00, 0x0FF0, 3}, 0x0F03},
        {"bfe.u32 r0, a, b, c;", {0xABCD1234, 12, 8}, 0xD1},
        {"bfe.u32 r0, a, b, c;", {0xABCD1234, 28, 8}, 0xA},
        {"bfe.s32 r0, a, b, c;", {0xABCD1234, 12, 8}, 0xFFFFFFD1},
        {"bfe.s32 r0, a, b, c;", {-1u, 12, 0}, 0},
        {"bfi.b32 r0, a, b, c, d;", {0xFAB, 0x11111111, 8, 8}, 0x1111AB11},
        {"popc.b32 r0, a;", {0xF00F1}, 9},
        {"clz.b32 r0, a;", {0}, 32},
        {"clz.b32 r0, a;", {0x10000}, 15},
        {"bfind.u32 r0, a;", {0}, -1u},
        {"bfind.s32 r0, a;", {0xFFFFFF00}, 7},
        {"bfind.shiftamt.u32 r0, a;", {0x100}, 23},
        {"brev.b32 r0, a;", {0x00000013}, 0xC8000000},
        {"shf.l.wrap.b32 r0, a, b, c;", {0xAB000000, 0x12, 40}, 0x12AB},
        {"shf.r.clamp.b32 r0, a, b, c;", {1, 2, 40}, 2},
        {"fns.b32 r0, a, b, c;", {0xAAAAAAAA, 3, 1}, 3},
        {"fns.b32 r0, a, b, c;", {0xAAAAAAAA, 2, -1u}, 1},
        {"fns.b32 r0, a, b, c;", {0xAAAAAAAA, 0, 17}, -1u},
        {"mov.b32 {byte0, byte1, byte2, byte3}, a; mov.b32 r0, {byte3, byte2, byte1, byte0};",
         {0x11223344},
         0x44332211},
    };
    check(cases, COUNT_OF(cases));
}

Test(isa_arithmetic, comparisons)
{
    static const Case cases[] = {
        {"setp.lt.s32 p0, a, b; selp.u32 r0, 1, 2, p0;", {-1u, 0}, 1},
        {"setp.lt.u32 p0, a, b; selp.u32 r0, 1, 2, p0;", {-1u, 0}, 2},
        {"setp.ne.f32 p0, a, b; selp.u32 r0, 1, 2, p0;", {QUIET_NAN, 0}, 2},
        {"setp.geu.f32 p0, a, b; selp.u32 r0, 1, 2, p0;", {QUIET_NAN, 0}, 1},
        {"setp.eq.f32 p0, a, b; selp.u32 r0, 1, 2, p0;", {SIGN, 0}, 1},
        {"setp.eq.u32 p0, c, 0; setp.lt.and.u32 p1|p2, a, b, !p0; @p1 add.u32 r0, r0, 1; @p2 "
         "add.u32 r0, r0, 2;",
         {5, 4, 1},
         2},
        {"setp.eq.u32 p0, a, 0; not.pred p1, p0; or.pred p2, p0, p1; xor.pred p2, p2, p1; @!p2 "
         "mov.u32 r0, 7;",
         {1},
         7},
    };
    check(cases, COUNT_OF(cases));
}

Test(isa_arithmetic, floats)
{
    static const Case cases[] = {
        // (1 + 2^-23)(1 - 2^-23) - 1 is -2^-46 only if the product is not rounded.
        {"fma.rn.f32 r0, a, b, c;", {ONE + 1, ONE - 2, ONE | SIGN}, 0xA8800000},
        {"add.rp.f32 r0, a, b;", {ONE, 1}, ONE + 1},
        {"add.f32 r0, a, b;", {1, 2}, 3},
        {"add.ftz.f32 r0, a, b;", {1, 2}, 0},
        {"mul.sat.f32 r0, a, a;", {TWO}, ONE},
        {"sub.f32 r0, a, a;", {INF}, 0x7FFFFFFF},
        {"max.f32 r0, a, b;", {QUIET_NAN, TWO}, TWO},
        {"min.f32 r0, a, b;", {TWO, QUIET_NAN}, TWO},
        {"max.NaN.f32 r0, a, b;", {QUIET_NAN, TWO}, 0x7FFFFFFF},
        {"max.f32 r0, a, b;", {SIGN, 0}, 0},
        {"div.rn.f32 r0, a, 3.0;", {ONE}, 0x3EAAAAAB},
        {"sqrt.rn.f32 r0, a;", {TWO}, 0x3FB504F3},
        {"ex2.approx.ftz.f32 r0, a;", {INF | SIGN}, 0},
        {"copysign.f32 r0, a, b;", {SIGN, TWO}, TWO | SIGN},
        {"fma.rn.f16x2 r0, a, b, c;", {0x40003C00, 0x42004400, 0x3C003800}, 0x47004480},
        // The smallest subnormal, 2^-133, times 2^120; and a subnormal result.
        {"fma.rn.bf16x2 r0, a, b, c;", {0x00800001, 0x3E807B80, 0x80008000}, 0x00203900},
        {"mul.rn.bf16x2 r0, a, b;", {0x00800001, 0x3E807B80}, 0x00203900, 90},
        // (1 + 2^-4)^2 is a tie between bf16 values, which 2^-100 breaks.
        {"fma.rn.bf16x2 r0, a, a, b;", {0x3F883F88, 0x0D800000}, 0x3F913F90},
    };
    check(cases, COUNT_OF(cases));
}

static const Case conversions[] = {
    {"cvt.rni.s32.f32 r0, a;", {0x40200000}, 2}, // 2.5
    {"cvt.rmi.s32.f32 r0, a;", {0xC0200000}, -3u},
    {"cvt.rzi.u32.f32 r0, a;", {0xC0200000}, 0},
    {"cvt.rzi.s32.f32 r0, a;", {INF}, INT32_MAX},
    {"cvt.rzi.s32.f32 r0, a;", {QUIET_NAN}, 0},
    {"cvt.rpi.f32.f32 r0, a;", {ONE + 1}, TWO},
    {"cvt.rn.f32.u32 r0, a;", {-1u}, 0x4F800000},
    {"cvt.rz.f32.u32 r0, a;", {-1u}, 0x4F7FFFFF},
    {"cvt.s32.s8 r0, a;", {0x1280}, -128u},
    {"cvt.sat.u8.s32 r0, a;", {300}, 255},
    {"cvt.s64.s32 w0, a; mov.b64 {_, r0}, w0;", {-2u}, -1u},
    {"cvt.f64.f32 w0, a; add.f64 w0, w0, 1.0; cvt.rn.f32.f64 r0, w0;", {ONE}, TWO},
    {"cvt.rn.bf16x2.f32 r0, a, b;", {0x3F808000, 0x3F818000}, 0x3F803F82},
    {"cvt.rz.bf16x2.f32 r0, a, b;", {0x3F80FFFF, 0xBF81FFFF}, 0x3F80BF81},
    {"cvt.rn.f16x2.f32 r0, a, b;", {0x477FF000, 0x33800000}, 0x7C000001}, // 65520, 2^-24
    {"mov.b32 {h0, _}, a; cvt.f32.f16 r0, h0;", {0xFFFF0001}, 0x33800000},
    {"mov.b32 {_, h0}, a; cvt.f32.bf16 r0, h0;", {0x4049FFFF}, 0x40490000},
    {"cvt.rna.tf32.f32 r0, a;", {ONE + 0x1000}, ONE + 0x2000},
    {"mov.b32 {h0, _}, a; cvt.rn.f16x2.e4m3x2 r0, h0;", {0x7E81}, 0x5F009800, 89}, // 448, -2^-9
    {"cvt.rn.satfinite.e4m3x2.f32 h0, a, b; cvt.u32.u16 r0, h0;", {INF, 0x3F880000}, 0x7E38, 89},
    {"mov.b32 {byte0, _, _, _}, a; cvt.rn.f16x2.e2m1x2 r0, byte0;", {0xF1}, 0xC6003800, 120},
    {"cvt.rn.satfinite.e2m1x2.f32 byte0, a, b; cvt.u32.u8 r0, byte0;",
     {INF, 0xC0200000},
     0x7C,
     120},
};

Test(isa_arithmetic, conversions)
{
    check(conversions, COUNT_OF(conversions));
}

static void open_newest_card(void)
{
    setenv("NIBBLE_SIM_ARCH", "sm_120", true);
    gpu_open();
}

Test(isa_sm_120, conversions, .init = open_newest_card)
{
    check(conversions, COUNT_OF(conversions));
}

Test(isa_arithmetic, text)
{
    static const Case cases[] = {
        {"mov.u32 r0, 1 + 2 * 3 << 2 | 7 % 4 ^ 1;", {0}, 30},
        {"mov.u32 r0, (3 > 4 || !0) && 2 <= 2 ? -7 / 2 : 9;", {0}, -3u},
        {"mov.u32 r0, (-1 < 1) + 2 * (-1 < 1U) + 010 + 0b100 + (~0 & 0x10);", {0}, 29},
        {"mov.f32 r0, -1.5e+1 * 0.5;", {0}, 0xC0F00000},
        {"mov.f32 r0, 0d3FF0000000000000;", {0}, ONE},
        {".reg .b32 acc_<12>; mov.u32 acc_11, 4; mov.u32 acc_1, 5; sub.u32 r0, acc_11, acc_1;",
         {0},
         -1u},
        {"{ .reg .b32 a; mov.u32 a, 1; { add.u32 r0, a, 10; } } add.u32 r0, r0, a;", {100}, 111},
        {"{ bra skip; mov.u32 r0, 9; skip: add.u32 r0, r0, 1; } { bra skip; } add.u32 r0, r0, 2; "
         "skip:",
         {0},
         1},
    };
    check(cases, COUNT_OF(cases));
}

Test(isa_arithmetic, approximations_are_near_the_true_functions)
{
    Random random = {1};
    Words in = {0};
    Words out;
    for (u32 lane = 0; lane < 32; lane++)
        in.of[lane][0] = f32_bits((f32)(0.1 + 3 * random_unit(&random)));
    probe_run(&(Probe){"ex2.approx.ftz.f32 r0, a; lg2.approx.f32 r1, a;"
                       "rsqrt.approx.ftz.f32 r2, a; rcp.approx.ftz.f32 r3, a;"},
              &in, &out);
    for (u32 lane = 0; lane < 32; lane++) {
        f64 x = f32_from_bits(in.of[lane][0]);
        const f64 expected[] = {exp2(x), log2(x), 1 / sqrt(x), 1 / x};
        // The ISA bounds each of these errors near 2^-22.
        for (u32 i = 0; i < 4; i++)
            cr_assert_float_eq(f32_from_bits(out.of[lane][i]), expected[i],
                               0x1p-21 * fmax(fabs(expected[i]), 1));
    }
}
