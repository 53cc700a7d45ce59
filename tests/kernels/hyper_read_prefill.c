#include <criterion/criterion.h>

#include "tests/support/rig.h"

// Of three roundings to bf16, each by at most 2^-8, only that of the normed streams reaches the
// result undamped: the others pass through a sigmoid, whose slope is at most 1/4.
#define TOLERANCE 0x1p-8f

static const RigCase common = {
    .device = RIG_CUDA,
    .tolerance = TOLERANCE,
    .build = rig_build_hyper_read,
    .style = {.epsilon = 1e-2f, .has_strong_gates = true},
};

Test(hyper_read_prefill, matches_the_reference)
{
    static const RigRow rows[] = {
        {"four streams", {.hyper_read = {FORMAT_BF16, FORMAT_BF16, 4, 72, 24, true}}, {35, 1}},
        {"the final mixer", {.hyper_read = {FORMAT_BF16, FORMAT_BF16, 2, 520, 8, false}}, {4, 1}},
        {"quantised", {.hyper_read = {FORMAT_MXFP8, FORMAT_MXFP8, 3, 64, 160, true}}, {5, 1}},
    };
    RIG_CHECK_ROWS(common, rows);
}
