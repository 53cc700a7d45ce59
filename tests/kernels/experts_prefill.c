#include <criterion/criterion.h>

#include "tests/support/rig.h"

// Three roundings to bf16 (input, hidden, result), each by at most 2^-8 and mostly by under half
// of that, add up in squares; the input's counts in both gate and up.
#define TOLERANCE 0x1p-7f

static const RigCase common = {
    .device = RIG_CUDA,
    .tolerance = TOLERANCE,
    .build = rig_build_experts,
    .style = {.norm = {1, 3}, .first_col = 1},
};

Test(experts_prefill, matches_the_reference_in_every_format)
{
    static const RigRow rows[] = {
        {"NVFP4",
         {.experts = {FORMAT_NVFP4, 8, 3, 160, 96, OUTPUT_STORE, FORMAT_NVFP4, 64, true}},
         {21, 2},
         .cache_slots = 8},
        {"MXFP8",
         {.experts = {FORMAT_MXFP8, 5, 2, 96, 32, OUTPUT_STREAMS, FORMAT_MXFP8, 32, true}},
         {9},
         .cache_slots = 5},
        {"FP8", {.experts = {FORMAT_FP8, 4, 2, 528, 48, OUTPUT_STORE}}, {9}, .cache_slots = 4},
        {"block FP8",
         {.experts = {FORMAT_BLOCK_FP8, 4, 2, 272, 144, OUTPUT_STORE}},
         {9},
         .cache_slots = 4},
        {"BF16 sum",
         {.experts = {FORMAT_BF16_SUM, 4, 2, 72, 136, OUTPUT_STORE}},
         {9},
         .cache_slots = 4},
        {"BF16",
         {.experts = {FORMAT_BF16, 4, 4, 72, 136, OUTPUT_ADD, FORMAT_BF16, 40, true,
                      .in = INPUT_NORM, .is_in_place = true}},
         {9, 1},
         .cache_slots = 4},
    };
    RIG_CHECK_ROWS(common, rows);
}

Test(experts_prefill, sorts_many_experts_and_many_tokens)
{
    static const RigRow rows[] = {
        {"the most experts",
         {.experts = {FORMAT_NVFP4, 1024, 17, 64, 32, OUTPUT_STORE}},
         {5},
         .cache_slots = 1024},
        {"several tiles each",
         {.experts = {FORMAT_NVFP4, 9, 8, 64, 32, OUTPUT_STORE}},
         {1100},
         .cache_slots = 9},
    };
    RIG_CHECK_ROWS(common, rows);
}

Test(experts_prefill, streams_experts_that_the_cache_cannot_hold)
{
    static const RigRow rows[] = {
        {"waves",
         {.experts = {FORMAT_NVFP4, 48, 4, 64, 32, OUTPUT_STORE, FORMAT_NVFP4, 32, true}},
         {40, 3, 17},
         .cache_slots = 12},
    };
    RIG_CHECK_ROWS(common, rows);
}

Test(experts_prefill, the_cpu_runs_missing_experts_that_have_few_tokens)
{
    static const RigRow rows[] = {
        {"hits, fetches and the CPU's",
         {.experts = {FORMAT_NVFP4, 24, 4, 128, 32, OUTPUT_STREAMS, FORMAT_NVFP4, 32, true}},
         {45, 3, 33},
         .cache_slots = 6},
        {"ragged, in place after a norm",
         {.experts = {FORMAT_BF16, 13, 2, 72, 88, OUTPUT_ADD, .in = INPUT_NORM,
                      .is_in_place = true}},
         {35}},
        {"more pairs than spare rows",
         {.experts = {FORMAT_NVFP4, 128, 8, 32, 32, OUTPUT_STORE}},
         {90}},
    };
    RigCase hybrid = common;
    hybrid.is_hybrid = true;
    RIG_CHECK_ROWS(hybrid, rows);
    hybrid.fetch_count = 1;
    rig_check_rows(hybrid, &rows[2], 1);
}
