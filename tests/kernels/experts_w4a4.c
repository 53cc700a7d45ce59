// W4A4 experts on the CPU, in the portable kernels and in those of sm_120.
#include <criterion/criterion.h>

#include "tests/support/rig.h"
#include "tests/support/sm_120.h"

// A GPU rounds each expert's result to bf16. Four-bit activations differ from exact ones by about
// 2^-3, and one code that is rounded the other way mostly shows too.
#define GPU_TOLERANCE 0x1p-8f
#define CPU_TOLERANCE 0x1p-16f // Sums of a few hundred f32, in another order.

// Values reach about 1, which an input scale of 0.0004 just holds.
#define W4A4(input, scale) \
    .renormalise = true, .in = (input), .is_w4a4 = true, .input_scale = (scale)

static const RigRow rows[] = {
    {"calibrated",
     {.experts = {FORMAT_NVFP4, 5, 2, 576, 192, W4A4(INPUT_PLAIN, 0.0011f)}},
     {21, 2},
     .cache_slots = 5},
    {"clipped",
     {.experts = {FORMAT_NVFP4, 3, 2, 64, 128, W4A4(INPUT_NORM, 0.00003f)}},
     {5},
     .cache_slots = 3},
    {"subnormal and zero scales",
     {.experts = {FORMAT_NVFP4, 3, 3, 128, 64, W4A4(INPUT_PLAIN, 9.1f)}},
     {5},
     .cache_slots = 3},
    {"computed scales",
     {.experts = {FORMAT_NVFP4, 4, 2, 192, 64, W4A4(INPUT_PLAIN, 0)}},
     {9},
     .cache_slots = 4},
    {"computed scales after a norm",
     {.experts = {FORMAT_NVFP4, 4, 2, 640, 64, W4A4(INPUT_NORM, 0)}},
     {9},
     .cache_slots = 4},
    {"several tiles",
     {.experts = {FORMAT_NVFP4, 2, 2, 64, 64, W4A4(INPUT_PLAIN, 0.0013f)}},
     {150},
     .cache_slots = 2},
    {"waves",
     {.experts = {FORMAT_NVFP4, 24, 3, 64, 64, W4A4(INPUT_PLAIN, 0.0007f)}},
     {30, 3},
     .cache_slots = 5},
};

static void check(RigDevice device, const char *target)
{
    RigCase common = {
        .device = device,
        .target = target,
        .tolerance = device == RIG_CUDA ? GPU_TOLERANCE : CPU_TOLERANCE,
        .build = rig_build_experts,
        .style = {.norm = {0.2f, 1}},
    };
    RIG_CHECK_ROWS(common, rows);
}

Test(experts_w4a4, the_cpu_matches_the_reference)
{
    check(RIG_CPU, NULL);
}

Test(experts_w4a4, the_portable_kernels_match_the_reference)
{
    check(RIG_CUDA, "sm_80");
}

Test(experts_w4a4, the_block_scaled_kernels_match_the_reference)
{
    cr_assert(open_sm_120_or_skip()->has_fp4_mma, "the start-up check failed");
    check(RIG_CUDA, "sm_120");
}
