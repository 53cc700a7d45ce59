#include <criterion/criterion.h>

#include "tests/support/rig.h"

// All f32. Approximate ex2, lg2 and rcp err by about 2^-22, and the decay compounds that over up
// to a hundred tokens.
#define TOLERANCE 5e-5f

static const RigCase common = {
    .device = RIG_CUDA,
    .tolerance = TOLERANCE,
    .build = rig_build_deltanet,
    .style = {.epsilon = 1e-4f, .ring_rows = 8},
};

Test(deltanet_prefill, matches_the_reference)
{
    static const RigRow rows[] = {
        {"real heads", {.deltanet = {1, 2, 128, 128, 4, false}}, {37, 16, 3}},
        {"runs shorter than the taps", {.deltanet = {2, 2, 16, 16, 4, true}}, {2, 1, 2, 2}},
        {"continued", {.deltanet = {5, 15, 48, 48, 2, true}}, {70, 5}, .first_token = 13},
        {"the widest heads", {.deltanet = {1, 1, 256, 160, 8, false}}, {9, 2}, .first_token = 2},
        {"many heads on one key", {.deltanet = {1, 33, 16, 16, 1, false}}, {3}, .first_token = 1},
    };
    RIG_CHECK_ROWS(common, rows);
}

Test(deltanet_prefill, takes_unaligned_views)
{
    static const RigRow rows[] = {
        {"unaligned views", {.deltanet = {1, 2, 32, 32, 4, false}}, {5}},
    };
    RigCase unaligned = common;
    unaligned.style.first_col = 1;
    RIG_CHECK_ROWS(unaligned, rows);
}
