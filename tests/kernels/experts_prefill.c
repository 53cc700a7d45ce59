#include <criterion/criterion.h>

#include "tests/support/rig.h"

// Three roundings to bf16 (input, hidden, result), each by at most 2^-8 and mostly by under half
// of that, add up in squares; the input's counts in both gate and up.
#define TOLERANCE 0x1p-7f
#define STREAMS 4

typedef struct {
    const char *name;
    u32 runs[3]; // The first is the longest.
    u32 format;
    u32 experts;
    u32 chosen;
    u32 hidden;
    u32 width;
    u32 shared_width; // 0 for no shared expert.
    OutputKind out;
    u32 cache_slots;
} Shape;

static void build(Rig *rig, const void *untyped)
{
    const Shape *shape = untyped;
    ExpertsOp op = {.chosen = shape->chosen, .out = {.kind = shape->out}};
    op.layer = rig_experts(rig, shape->format, shape->experts, shape->hidden, shape->width);
    op.logits = rig_input(rig, shape->experts);
    op.has_shared = shape->shared_width > 0;
    op.renormalise = op.has_shared;
    if (op.has_shared) {
        op.shared_in = (Input){INPUT_SWIGLU, rig_input(rig, 2 * shape->shared_width)};
        op.shared_logit = rig_input(rig, 1);
        op.shared_down = rig_weight(rig, shape->format, shape->hidden, shape->shared_width);
    }

    if (shape->out == OUTPUT_ADD) {
        op.out.y = rig_residual(rig, shape->hidden);
        op.in = (Input){INPUT_NORM, op.out.y, rig_values(rig, shape->hidden, 1, 3), 1e-6f};
    } else if (shape->out == OUTPUT_STREAMS) {
        op.in.x = rig_input(rig, shape->hidden);
        op.out.y = rig_residual(rig, 1 + STREAMS * shape->hidden);
        op.out.y.at++; // A view need not be aligned.
        op.out.stream_gains = rig_input(rig, STREAMS);
        op.out.streams = STREAMS;
    } else {
        op.in.x = rig_input(rig, shape->hidden);
        op.out.y = rig_output(rig, shape->hidden);
    }
    rig_add_op(rig, (Op){.kind = OP_EXPERTS, .experts = op});
}

static void check(const Shape *shapes, u32 count)
{
    for (const Shape *shape = shapes; shape < shapes + count; shape++)
        rig_check(&(RigCase){
            .name = shape->name,
            .device = RIG_CUDA,
            .max_tokens = shape->runs[0],
            .runs = {shape->runs[0], shape->runs[1], shape->runs[2]},
            .cache_slots = shape->cache_slots,
            .tolerance = TOLERANCE,
            .build = build,
            .shape = shape,
        });
}

Test(experts_prefill, matches_the_reference_in_every_format)
{
    static const Shape shapes[] = {
        {"NVFP4", {21, 2}, FORMAT_NVFP4, 8, 3, 160, 96, 64, OUTPUT_STORE, 8},
        {"MXFP8", {9}, FORMAT_MXFP8, 5, 2, 96, 32, 32, OUTPUT_STREAMS, 5},
        {"FP8", {9}, FORMAT_FP8, 4, 2, 528, 48, 0, OUTPUT_STORE, 4},
        {"block FP8", {9}, FORMAT_BLOCK_FP8, 4, 2, 272, 144, 0, OUTPUT_STORE, 4},
        {"BF16 sum", {9}, FORMAT_BF16_SUM, 4, 2, 72, 136, 0, OUTPUT_STORE, 4},
        {"BF16", {9, 1}, FORMAT_BF16, 4, 4, 72, 136, 40, OUTPUT_ADD, 4},
    };
    check(shapes, COUNT_OF(shapes));
}

Test(experts_prefill, sorts_many_experts_and_many_tokens)
{
    static const Shape shapes[] = {
        {"the most experts", {5}, FORMAT_NVFP4, 1024, 17, 64, 32, 0, OUTPUT_STORE, 1024},
        {"several tiles each", {1100}, FORMAT_NVFP4, 9, 8, 64, 32, 0, OUTPUT_STORE, 9},
    };
    check(shapes, COUNT_OF(shapes));
}

Test(experts_prefill, streams_experts_that_the_cache_cannot_hold)
{
    static const Shape shapes[] = {
        {"waves", {40, 3, 17}, FORMAT_NVFP4, 48, 4, 64, 32, 32, OUTPUT_STORE, 12},
    };
    check(shapes, COUNT_OF(shapes));
}
