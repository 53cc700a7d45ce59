#include <criterion/criterion.h>

#include "tests/support/rig.h"

// All is f32, but the gate's square root magnifies the rounding of a match near zero.
#define TOLERANCE 1e-4f

typedef struct {
    u32 streams;
    u32 width;
    u32 taps;
    u32 dilation;
    u32 ring_rows;
} Shape;

static void build(Rig *rig, const void *data)
{
    const Shape *shape = data;
    u32 channels = shape->streams * shape->width;
    u64 ring_values = (u64)shape->ring_rows * channels;
    NgramOp op = {.streams = shape->streams,
                  .width = shape->width,
                  .epsilon = 1e-6f,
                  .taps = shape->taps,
                  .dilation = shape->dilation};
    op.projected = rig_input(rig, channels + shape->width);
    op.key_norm = rig_values(rig, channels, 0.5f, 1.5f);
    op.query_norm = rig_values(rig, channels, 0.5f, 1.5f);
    op.conv_norm = rig_values(rig, channels, 0.5f, 1.5f);
    op.conv = rig_values(rig, (u64)channels * shape->taps, -1, 1);
    op.window = (Ring){rig_values(rig, ring_values, -1, 1), shape->ring_rows};
    op.residual = rig_residual(rig, channels);
    rig_check_values(rig, "window", op.window.at, ring_values);
    rig_add_op(rig, (Op){OP_NGRAM, .ngram = op});
}

Test(cuda_ngram, matches_the_reference)
{
    static const Shape full = {4, 2560, 4, 3, 16};
    static const Shape ragged = {3, 50, 4, 3, 16};
    static const Shape short_reach = {1, 7, 2, 1, 2};
    static const RigCase cases[] = {
        {"decode", .max_tokens = 1, .runs = {1, 1}, .first_token = 100, .shape = &full},
        {"first tokens", .max_tokens = 1, .runs = {1, 1, 1, 1, 1, 1, 1, 1}, .shape = &ragged},
        {"runs longer than the ring", .max_tokens = 40, .runs = {5, 40, 1, 17}, .shape = &ragged},
        {"two taps", .target = "sm_80", .max_tokens = 20, .runs = {20, 9}, .shape = &short_reach},
    };
    for (u32 i = 0; i < COUNT_OF(cases); i++) {
        RigCase test = cases[i];
        test.device = RIG_CUDA;
        test.tolerance = TOLERANCE;
        test.build = build;
        rig_check(&test);
    }
}
