#include <criterion/criterion.h>

#include "tests/support/rig.h"

// All is f32, but the gate's square root magnifies the rounding of a match near zero.
#define TOLERANCE 1e-4f

static const RigCase common = {
    .device = RIG_CUDA,
    .tolerance = TOLERANCE,
    .build = rig_build_ngram,
};

Test(cuda_ngram, matches_the_reference)
{
    static const RigRow rows[] = {
        {"decode", {.ngram = {4, 2560, 4, 3, 16}}, {1, 1}, .first_token = 100},
        {"first tokens", {.ngram = {3, 50, 4, 3, 16}}, {1, 1, 1, 1, 1, 1, 1, 1}},
        {"runs longer than the ring", {.ngram = {3, 50, 4, 3, 16}}, {5, 40, 1, 17}},
        {"two taps", {.ngram = {1, 7, 2, 1, 2}}, {20, 9}, .target = "sm_80"},
    };
    RIG_CHECK_ROWS(common, rows);
}
