#include <criterion/criterion.h>

#include "tests/support/rig.h"

// Queries and softmax shares are rounded to bf16, each by up to 2^-9 of its size; a score near 4
// then moves its share by about 2^-8. Packed caches get no more: both sides round an element to the
// same code, unless it lies within a few last places of a tie, as about one in 10^5 does.
#define TOLERANCE 8e-3f

// The projection is one column in, as a view of a wider one may be.
static const RigCase common = {
    .device = RIG_CUDA,
    .tolerance = TOLERANCE,
    .build = rig_build_attention,
    .style = {.query_norm = {0.5f, 2}, .first_col = 1, .spare_tokens = 3, .checked_past_tokens = 8},
};

Test(cuda_attention, decodes)
{
    static const RigRow rows[] = {
        {"from the start", {.attention = {16, 2, 256, 32}}, {1, 1, 1}},
        {"into a new tile", {.attention = {24, 2, 256, 32}}, {1, 1, 1, 1}, .first_token = 62},
        {"one tile for each SM", {.attention = {16, 2, 256, 32}}, {1}, .first_token = 2100},
        {"several tiles in a split", {.attention = {8, 8, 64, 32}}, {1, 1}, .first_token = 2500},
        {"the most splits", {.attention = {2, 1, 16, 2}}, {1}, .first_token = 4300},
        {"one split", {.attention = {9, 3, 64, 32, true}}, {1, 1, 1}},
        {"two row tiles", {.attention = {20, 1, 128, 64, true}}, {1, 1}, .first_token = 40},
        {"ragged heads",
         {.attention = {3, 3, 72, 5}},
         {1, 1},
         .first_token = 40,
         .target = "sm_80"},
        {"no rotation", {.attention = {2, 1, 200, 0}}, {1}, .first_token = 40},
    };
    RIG_CHECK_ROWS(common, rows);
}

Test(cuda_attention, decodes_selected_blocks)
{
    static const RigRow rows[] = {
        {"the first sparse token",
         {.attention = {24, 2, 256, 32, false, 512, 4}},
         {1, 1, 1},
         .first_token = 2050},
        {"every tail",
         {.attention = {4, 2, 32, 4, false, 20, 4}},
         {1, 1, 1, 1},
         .first_token = 150},
        {"with and without itself",
         {.attention = {2, 1, 16, 2, false, 2, 1}},
         {1, 1, 1, 1},
         .first_token = 2},
        {"blocks of three",
         {.attention = {6, 2, 48, 6, false, 30, 3}},
         {1, 1, 1},
         .first_token = 400,
         .target = "sm_80"},
    };
    RIG_CHECK_ROWS(common, rows);
}

Test(cuda_attention, prefills)
{
    static const RigRow rows[] = {
        {"groups of 8", {.attention = {16, 2, 256, 32}}, {70, 1, 9}},
        {"groups of 12", {.attention = {24, 2, 256, 32}}, {24, 2}, .first_token = 20},
        {"a short run on a long context",
         {.attention = {4, 1, 128, 64}},
         {7},
         .first_token = 5000,
         .max_tokens = 8},
        {"too many rows to split", {.attention = {36, 12, 16, 8}}, {260}},
        {"one tile", {.attention = {9, 3, 64, 32, true}}, {20, 5}},
        {"ragged heads", {.attention = {3, 3, 72, 5}}, {140, 33}, .target = "sm_80"},
        {"wide ragged heads", {.attention = {17, 1, 200, 100, true}}, {12}, .first_token = 30},
    };
    RIG_CHECK_ROWS(common, rows);
}

Test(cuda_attention, prefills_selected_blocks)
{
    static const RigRow rows[] = {
        {"across the budget",
         {.attention = {24, 2, 256, 32, false, 16, 4}},
         {20, 40, 3},
         .first_token = 20},
        {"many tiles", {.attention = {4, 2, 32, 4, false, 40, 4}}, {70, 1}, .first_token = 300},
        {"a budget of one", {.attention = {3, 1, 24, 3, false, 1, 2}}, {9, 2}},
        {"within the budget", {.attention = {4, 2, 32, 4, false, 512, 4}}, {9, 2}},
        {"two row tiles",
         {.attention = {20, 1, 16, 2, false, 30, 3}},
         {6, 6},
         .first_token = 90,
         .target = "sm_80"},
    };
    RIG_CHECK_ROWS(common, rows);
}

static void check_packed(u32 format)
{
    const RigRow rows[] = {
        {"decode from the start", {.attention = {16, 2, 256, 32, .kv_format = format}}, {1, 1, 1}},
        {"several tiles in a split",
         {.attention = {8, 8, 64, 32, .kv_format = format}},
         {1, 1},
         .first_token = 2500},
        {"two row tiles",
         {.attention = {20, 1, 128, 64, true, .kv_format = format}},
         {1, 1, 1},
         .first_token = 62,
         .target = "sm_89"},
        {"decode ragged heads",
         {.attention = {3, 3, 72, 5, .kv_format = format}},
         {1, 1},
         .first_token = 40,
         .target = "sm_80"},
        {"every tail",
         {.attention = {4, 2, 32, 4, false, 20, 4, .kv_format = format}},
         {1, 1, 1, 1},
         .first_token = 150},
        {"prefill and decode", {.attention = {16, 2, 256, 32, .kv_format = format}}, {70, 1, 9}},
        {"too many rows to split", {.attention = {36, 12, 16, 8, .kv_format = format}}, {260}},
        {"prefill ragged heads",
         {.attention = {17, 1, 200, 100, true, .kv_format = format}},
         {12},
         .first_token = 30,
         .target = "sm_80"},
        {"across the budget",
         {.attention = {24, 2, 256, 32, false, 16, 4, .kv_format = format}},
         {40, 3},
         .first_token = 50},
    };
    RIG_CHECK_ROWS(common, rows);
}

Test(cuda_attention, keeps_an_fp8_cache)
{
    check_packed(FORMAT_FP8);
}

Test(cuda_attention, keeps_an_nvfp4_cache)
{
    check_packed(FORMAT_NVFP4);
}

Test(cuda_attention, reaches_the_end_of_the_longest_context)
{
    static const RigRow rows[] = {
        {"dense",
         {.attention = {1, 1, 16, 2, .kv_format = FORMAT_NVFP4}},
         {2, 1},
         .first_token = 262141},
        {"sparse",
         {.attention = {4, 2, 16, 2, false, 512, 4, .kv_format = FORMAT_FP8}},
         {4, 1},
         .first_token = 262139},
        {"sparse decode",
         {.attention = {2, 1, 16, 2, false, 512, 4}},
         {1, 1},
         .first_token = 262142},
    };
    RIG_CHECK_ROWS(common, rows);
}
