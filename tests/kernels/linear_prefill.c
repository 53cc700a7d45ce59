#include <criterion/criterion.h>

#include "tests/support/rig.h"

// Activations are rounded to bf16 once, by at most 2^-8 each and mostly by under half of that.
// So are block FP8 weights; others are exact.
#define TOLERANCE 0x1p-8f
#define STREAMS 3

typedef struct {
    const char *name;
    u32 runs[3]; // The first is the longest.
    u32 cols;
    InputKind in;
    OutputKind out;
    struct {
        u32 format;
        u32 rows;
    } parts[LINEAR_MAX_PARTS];
} Shape;

static void build(Rig *rig, const void *untyped)
{
    const Shape *shape = untyped;
    LinearOp op = {.in = {.kind = shape->in, .epsilon = 1e-2f}, .out = {.kind = shape->out}};
    op.in.x = rig_input(rig, shape->in == INPUT_SWIGLU ? 2 * shape->cols : shape->cols);
    if (shape->in == INPUT_NORM)
        op.in.norm = rig_values(rig, shape->cols, 0.5f, 1.5f);

    u32 rows = 0;
    for (u32 i = 0; i < LINEAR_MAX_PARTS && shape->parts[i].rows > 0; i++) {
        op.parts[i] = rig_weight(rig, shape->parts[i].format, shape->parts[i].rows, shape->cols);
        op.part_count++;
        rows += shape->parts[i].rows;
    }
    if (shape->out == OUTPUT_STREAMS) {
        op.out.streams = STREAMS;
        op.out.stream_gains = rig_input(rig, STREAMS);
        rows *= STREAMS;
    }
    op.out.y = shape->out == OUTPUT_STORE ? rig_output(rig, rows) : rig_residual(rig, rows);
    rig_add_op(rig, (Op){.kind = OP_LINEAR, .linear = op});
}

static void check(const Shape *shapes, u32 count)
{
    for (const Shape *shape = shapes; shape < shapes + count; shape++)
        rig_check(&(RigCase){
            .name = shape->name,
            .device = RIG_CUDA,
            .max_tokens = shape->runs[0],
            .runs = {shape->runs[0], shape->runs[1], shape->runs[2]},
            .tolerance = TOLERANCE,
            .build = build,
            .shape = shape,
        });
}

Test(linear_prefill, decodes_every_format_over_ragged_tiles)
{
    static const Shape shapes[] = {
        {"BF16", {161, 33, 1}, 328, INPUT_PLAIN, OUTPUT_STORE, {{FORMAT_BF16, 131}}},
        {"FP8", {128, 65, 2}, 336, INPUT_PLAIN, OUTPUT_STORE, {{FORMAT_FP8, 200}}},
        {"MXFP8", {97, 32}, 352, INPUT_PLAIN, OUTPUT_STORE, {{FORMAT_MXFP8, 129}}},
        {"NVFP4", {129, 5}, 416, INPUT_PLAIN, OUTPUT_STORE, {{FORMAT_NVFP4, 257}}},
        {"block FP8", {33}, 400, INPUT_PLAIN, OUTPUT_STORE, {{FORMAT_BLOCK_FP8, 131}}},
        {"BF16 sum", {33}, 200, INPUT_PLAIN, OUTPUT_STORE, {{FORMAT_BF16_SUM, 131}}},
        {"one chunk", {3}, 8, INPUT_PLAIN, OUTPUT_STORE, {{FORMAT_BF16, 48}}},
        {"half a stage", {3}, 32, INPUT_PLAIN, OUTPUT_STORE, {{FORMAT_NVFP4, 48}}},
    };
    check(shapes, COUNT_OF(shapes));
}

Test(linear_prefill, applies_every_input_and_output_kind)
{
    static const Shape shapes[] = {
        {"norm", {9}, 1096, INPUT_NORM, OUTPUT_STORE, {{FORMAT_BF16, 48}}},
        {"SwiGLU", {37}, 96, INPUT_SWIGLU, OUTPUT_ADD, {{FORMAT_NVFP4, 150}}},
        {"streams", {135, 2}, 96, INPUT_PLAIN, OUTPUT_STREAMS, {{FORMAT_MXFP8, 133}}},
    };
    check(shapes, COUNT_OF(shapes));
}

Test(linear_prefill, lays_parts_one_after_another)
{
    static const Shape shapes[] = {
        {"one format",
         {6},
         64,
         INPUT_NORM,
         OUTPUT_STORE,
         {{FORMAT_NVFP4, 130}, {FORMAT_NVFP4, 1}, {FORMAT_NVFP4, 128}, {FORMAT_NVFP4, 4}}},
        {"several formats",
         {6},
         96,
         INPUT_PLAIN,
         OUTPUT_STREAMS,
         {{FORMAT_FP8, 33}, {FORMAT_BF16, 4}, {FORMAT_BF16, 1}, {FORMAT_MXFP8, 48}}},
    };
    check(shapes, COUNT_OF(shapes));
}

// Tiles grow with the run only once the blocks outnumber the SMs, which four parts hasten.
Test(linear_prefill, uses_larger_tiles_for_long_runs)
{
    static const Shape shape = {
        "long runs",
        {6400, 2200},
        16,
        INPUT_PLAIN,
        OUTPUT_STREAMS,
        {{FORMAT_FP8, 40}, {FORMAT_FP8, 4}, {FORMAT_FP8, 4}, {FORMAT_FP8, 4}},
    };
    check(&shape, 1);
}
