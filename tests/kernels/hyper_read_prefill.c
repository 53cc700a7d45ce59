#include <criterion/criterion.h>

#include "tests/support/rig.h"

// Of three roundings to bf16, each by at most 2^-8, only that of the normed streams reaches the
// result undamped: the others pass through a sigmoid, whose slope is at most 1/4.
#define TOLERANCE 0x1p-8f

typedef struct {
    const char *name;
    u32 tokens;
    u32 format;
    u32 streams;
    u32 width;
    u32 rank;
    bool has_inject;
} Shape;

static void build(Rig *rig, const void *untyped)
{
    const Shape *shape = untyped;
    u32 cols = shape->streams * shape->width;
    HyperReadOp op = {.streams = shape->streams, .epsilon = 1e-2f};
    op.residual = rig_input(rig, cols);
    op.norm = rig_values(rig, cols, 0.5f, 1.5f);
    op.down = rig_weight(rig, shape->format, shape->rank, cols);
    op.down.gain *= (f32)shape->streams; // Otherwise every gate would be near one half.
    op.up = rig_weight(rig, shape->format, cols, shape->rank);
    op.out = rig_output(rig, shape->width);
    if (shape->has_inject) {
        op.inject = rig_weight(rig, FORMAT_BF16, shape->streams, cols);
        op.stream_gains = rig_output(rig, shape->streams);
    }
    rig_add_op(rig, (Op){.kind = OP_HYPER_READ, .hyper_read = op});
}

Test(hyper_read_prefill, matches_the_reference)
{
    static const Shape shapes[] = {
        {"four streams", 35, FORMAT_BF16, 4, 72, 24, true},
        {"the final mixer", 4, FORMAT_BF16, 2, 520, 8, false},
        {"quantised", 5, FORMAT_MXFP8, 3, 64, 160, true},
    };
    for (const Shape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++)
        rig_check(&(RigCase){
            .name = shape->name,
            .device = RIG_CUDA,
            .max_tokens = shape->tokens,
            .runs = {shape->tokens, 1},
            .tolerance = TOLERANCE,
            .build = build,
            .shape = shape,
        });
}
