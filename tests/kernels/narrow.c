// W4A4 and W8A8, on the CPU and in the kernels of each generation of card.
#include <criterion/criterion.h>

#include "tests/support/rig.h"
#include "tests/support/sm_120.h"

// A GPU rounds each expert's result to bf16. Four-bit activations differ from exact ones by about
// 2^-3, and one code that is rounded the other way mostly shows too.
#define GPU_TOLERANCE 0x1p-8f
#define CPU_TOLERANCE 0x1p-16f // Sums of a few hundred f32, in another order.

// Values reach about 1, which an input scale of 0.0004 just holds.
#define NARROW(input, scale) \
    .renormalise = true, .in = (input), .is_narrow = true, .input_scale = (scale)

static const RigRow rows[] = {
    {"calibrated",
     {.experts = {FORMAT_NVFP4, 5, 2, 576, 192, NARROW(INPUT_PLAIN, 0.0011f)}},
     {21, 2},
     .cache_slots = 5},
    {"clipped",
     {.experts = {FORMAT_NVFP4, 3, 2, 64, 128, NARROW(INPUT_NORM, 0.00003f)}},
     {5},
     .cache_slots = 3},
    {"subnormal and zero scales",
     {.experts = {FORMAT_NVFP4, 3, 3, 128, 64, NARROW(INPUT_PLAIN, 9.1f)}},
     {5},
     .cache_slots = 3},
    {"computed scales",
     {.experts = {FORMAT_NVFP4, 4, 2, 192, 64, NARROW(INPUT_PLAIN, 0)}},
     {9},
     .cache_slots = 4},
    {"computed scales after a norm",
     {.experts = {FORMAT_NVFP4, 4, 2, 640, 64, NARROW(INPUT_NORM, 0)}},
     {9},
     .cache_slots = 4},
    {"several tiles",
     {.experts = {FORMAT_NVFP4, 2, 2, 64, 64, NARROW(INPUT_PLAIN, 0.0013f)}},
     {150},
     .cache_slots = 2},
    {"waves",
     {.experts = {FORMAT_NVFP4, 24, 3, 64, 64, NARROW(INPUT_PLAIN, 0.0007f)}},
     {30, 3},
     .cache_slots = 5},
    {"FP8", {.experts = {FORMAT_FP8, 3, 2, 192, 64, NARROW(INPUT_NORM, 0)}}, {9}, .cache_slots = 3},
    {"MXFP8",
     {.experts = {FORMAT_MXFP8, 3, 2, 256, 128, NARROW(INPUT_PLAIN, 0)}},
     {9},
     .cache_slots = 3},
    {"block FP8",
     {.experts = {FORMAT_BLOCK_FP8, 3, 2, 192, 64, NARROW(INPUT_PLAIN, 0)}},
     {9},
     .cache_slots = 3},
};

static const RigRow dense_rows[] = {
    {"NVFP4", {.linear = {320, INPUT_NORM, OUTPUT_STORE, {{FORMAT_NVFP4, 164, true}}}}, {19, 2}},
    {"FP8", {.linear = {192, INPUT_SWIGLU, OUTPUT_ADD, {{FORMAT_FP8, 33, true}}}}, {131}},
    {"MXFP8", {.linear = {640, INPUT_NORM, OUTPUT_STORE, {{FORMAT_MXFP8, 45, true}}}}, {17}},
    {"block FP8",
     {.linear = {320, INPUT_PLAIN, OUTPUT_STREAMS, {{FORMAT_BLOCK_FP8, 41, true}}}},
     {18}},
    {"parts",
     {.linear = {128,
                 INPUT_SWIGLU,
                 OUTPUT_STORE,
                 {{FORMAT_MXFP8, 33, true},
                  {FORMAT_MXFP8, 64, true},
                  {FORMAT_MXFP8, 5},
                  {FORMAT_NVFP4, 40, true}}}},
     {6}},
};

static void check(RigDevice device, const char *target)
{
    RigCase common = {
        .device = device,
        .target = target,
        .tolerance = device == RIG_CUDA ? GPU_TOLERANCE : CPU_TOLERANCE,
        .build = rig_build_experts,
        .style = {.norm = {0.2f, 1}, .streams = 3},
    };
    RIG_CHECK_ROWS(common, rows);
    common.build = rig_build_linear;
    RIG_CHECK_ROWS(common, dense_rows);
}

Test(narrow, the_cpu_matches_the_reference)
{
    check(RIG_CPU, NULL);
}

Test(narrow, the_portable_kernels_match_the_reference)
{
    check(RIG_CUDA, "sm_80");
}

Test(narrow, the_plain_fp8_kernels_match_the_reference)
{
    check(RIG_CUDA, "sm_89");
}

Test(narrow, the_block_scaled_kernels_match_the_reference)
{
    cr_assert(open_sm_120_or_skip()->has_fp4_mma, "the start-up check failed");
    check(RIG_CUDA, "sm_120");
}

Test(narrow, the_cpus_share_of_a_prefill_is_rounded_alike)
{
    static const RigRow missing[] = {
        {"calibrated",
         {.experts = {FORMAT_NVFP4, 12, 3, 128, 64, NARROW(INPUT_PLAIN, 0.0007f)}},
         {33},
         .cache_slots = 3},
        {"computed scales",
         {.experts = {FORMAT_NVFP4, 9, 2, 192, 64, NARROW(INPUT_NORM, 0)}},
         {33}},
        {"MXFP8", {.experts = {FORMAT_MXFP8, 5, 1, 128, 128, NARROW(INPUT_PLAIN, 0)}}, {33}},
    };
    RigCase common = {
        .device = RIG_CUDA,
        .tolerance = GPU_TOLERANCE,
        .build = rig_build_experts,
        .style = {.norm = {0.2f, 1}},
        .is_hybrid = true,
    };
    RIG_CHECK_ROWS(common, missing);
}
