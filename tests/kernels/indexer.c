#include <criterion/criterion.h>

#include "tests/support/rig.h"

// Selections must be equal. A key may round to the neighbouring bf16, 2^-8 away, but rarely does.
#define TOLERANCE 1e-3f

static const RigCase common = {
    .device = RIG_CUDA,
    .tolerance = TOLERANCE,
    .build = rig_build_indexer,
    .style = {.first_col = 1},
};

Test(cuda_indexer, decodes)
{
    static const RigRow rows[] = {
        {"from the start", {.indexer = {4, 128, 32, 1, 2}}, {1, 1, 1, 1, 1, 1}},
        {"across the budget",
         {.indexer = {4, 128, 32, 512, 4}},
         {1, 1, 1, 1, 1, 1},
         .first_token = 2050},
        {"the longest context", {.indexer = {4, 32, 8, 512, 4}}, {1, 1}, .first_token = 262142},
        {"ragged heads",
         {.indexer = {3, 40, 3, 7, 3}},
         {1, 1, 1},
         .first_token = 500,
         .target = "sm_80"},
    };
    RIG_CHECK_ROWS(common, rows);
}

Test(cuda_indexer, prefills)
{
    static const RigRow rows[] = {
        {"from the start", {.indexer = {4, 128, 32, 8, 4}}, {3, 70, 1, 2, 19}},
        {"within the budget", {.indexer = {4, 128, 32, 512, 4}}, {30, 7}},
        {"many blocks", {.indexer = {4, 128, 32, 512, 4}}, {10, 5}, .first_token = 9001},
        {"two groups of tokens", {.indexer = {2, 8, 2, 200, 5}}, {1040}, .first_token = 3},
        {"wide heads",
         {.indexer = {5, 256, 128, 9, 1}},
         {7, 2},
         .first_token = 30,
         .target = "sm_80"},
    };
    RIG_CHECK_ROWS(common, rows);
}

Test(cuda_indexer, gives_ties_to_the_lower_block)
{
    static const RigRow rows[] = {
        {"half the scores are zero", {.indexer = {1, 16, 2, 700, 4}}, {6}, .first_token = 3600},
        {"equal keys",
         {.indexer = {4, 16, 2, 300, 4, .has_equal_keys = true}},
         {9},
         .first_token = 9000},
    };
    RIG_CHECK_ROWS(common, rows);
}
