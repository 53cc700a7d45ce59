#include "rt/op/kv_cache.h"

#include <criterion/criterion.h>

#include "rt/base/minifloat.h"

#define DIM 32

static void round_trip(f32 *head, u32 format)
{
    u8 record[2 * DIM];
    kv_write(record, format, head, DIM);
    Weight row = kv_as_weight(record, format, DIM);
    weight_decode_row(&row, 0, head);
}

// The same holds for a head times any power of two that activations reach, and far beyond.
static void expect_rounding(u32 format, const f32 *given, const f32 *expected)
{
    static const f32 sizes[] = {0x1p-70f, 0x1p-20f, 1, 0x1p20f, 0x1p100f};
    for (const f32 *size = sizes; size < sizes + COUNT_OF(sizes); size++) {
        f32 head[DIM];
        for (u32 i = 0; i < DIM; i++)
            head[i] = given[i] * *size;
        round_trip(head, format);
        for (u32 i = 0; i < DIM; i++)
            cr_expect_eq(head[i] / *size, expected[i], "element %u, times %g", i, *size);
    }
}

Test(kv_cache, fp8_keeps_four_bits_of_each_element)
{
    // 17 and 19 are ties. The last is 2^-13 of the largest.
    static const f32 given[DIM] = {255, -17, 19, 100.5f, 0, 1.1f, 0x1.2p-5f};
    static const f32 expected[DIM] = {256, -16, 20, 104, 0, 1.125f, 0x1.2p-5f};
    expect_rounding(FORMAT_FP8, given, expected);
}

Test(kv_cache, nvfp4_scales_each_group_by_its_own_largest)
{
    // The scales are 10 and 2^-8; e2m1 holds 0, 0.5, 1, 1.5, 2, 3, 4 and 6. 25 and 35 are ties.
    static const f32 given[DIM] = {61, -25, 35, 14, 2, [16] = 0x6p-8f, -0x1.1p-8f};
    static const f32 expected[DIM] = {60, -20, 40, 15, 0, [16] = 0x6p-8f, -0x1p-8f};
    expect_rounding(FORMAT_NVFP4, given, expected);
}

Test(kv_cache, zeros_stay_zeros_and_a_nan_is_not_hidden)
{
    static const u32 formats[] = {FORMAT_BF16, FORMAT_FP8, FORMAT_NVFP4};
    for (u32 i = 0; i < COUNT_OF(formats); i++) {
        f32 head[DIM] = {0};
        expect_rounding(formats[i], head, head);
        head[3] = __builtin_nanf("");
        round_trip(head, formats[i]);
        cr_expect(__builtin_isnan(head[3]));
    }
}
