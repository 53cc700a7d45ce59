#include <criterion/criterion.h>

#include "tests/support/rig.h"

// All f32. Approximate ex2, lg2 and rcp err by about 2^-22, and the decay compounds that over up
// to a hundred tokens.
#define TOLERANCE 5e-5f
#define WINDOW_ROWS 8

typedef struct {
    const char *name;
    u32 runs[4]; // The first is the longest.
    u32 first_token;
    u32 key_heads;
    u32 value_heads;
    u32 key_dim;
    u32 value_dim;
    u32 taps;
    bool sigmoid_gate;
    u32 first_col; // Of the input and the output in their buffers.
} Shape;

// A new sequence must not read its state.
static f32 *state_values(Rig *rig, const Shape *shape, u64 count)
{
    return shape->first_token > 0 ? rig_values(rig, count, -1, 1)
                                  : rig_poisoned(rig, count * sizeof(f32));
}

static void build(Rig *rig, const void *untyped)
{
    const Shape *shape = untyped;
    u32 value_width = shape->value_heads * shape->value_dim;
    u64 channels = 2 * shape->key_heads * shape->key_dim + value_width;
    u64 state_count = (u64)value_width * shape->key_dim;
    DeltaNetOp op = {
        .key_heads = shape->key_heads,
        .value_heads = shape->value_heads,
        .key_dim = shape->key_dim,
        .value_dim = shape->value_dim,
        .taps = shape->taps,
        .epsilon = 1e-4f,
        .sigmoid_gate = shape->sigmoid_gate,
    };
    op.projected =
        rig_input(rig, shape->first_col + channels + value_width + 2 * (u64)shape->value_heads);
    op.projected.at += shape->first_col;
    op.conv = rig_values(rig, channels * shape->taps, -1, 1);
    op.a_log = rig_values(rig, shape->value_heads, -2, 1);
    op.dt_bias = rig_values(rig, shape->value_heads, -6, 1);
    op.norm = rig_values(rig, shape->value_dim, 0.5f, 1.5f);
    op.window = (Ring){state_values(rig, shape, WINDOW_ROWS * channels), WINDOW_ROWS};
    op.state = state_values(rig, shape, state_count);
    op.out = rig_residual(rig, shape->first_col + value_width);
    op.out.at += shape->first_col;
    rig_check_values(rig, "state", op.state, state_count);
    if (shape->first_token > 0 || shape->runs[0] >= WINDOW_ROWS)
        rig_check_values(rig, "window", op.window.at, WINDOW_ROWS * channels);
    rig_add_op(rig, (Op){.kind = OP_DELTANET, .deltanet = op});
}

Test(deltanet_prefill, matches_the_reference)
{
    static const Shape shapes[] = {
        {"real heads", {37, 16, 3}, 0, 1, 2, 128, 128, 4, false},
        {"runs shorter than the taps", {2, 1, 2, 2}, 0, 2, 2, 16, 16, 4, true},
        {"continued", {70, 5}, 13, 5, 15, 48, 48, 2, true},
        {"the widest heads", {9, 2}, 2, 1, 1, 256, 160, 8, false},
        {"unaligned views", {5}, 0, 1, 2, 32, 32, 4, false, 1},
        {"many heads on one key", {3}, 1, 1, 33, 16, 16, 1, false},
    };
    for (const Shape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++)
        rig_check(&(RigCase){
            .name = shape->name,
            .device = RIG_CUDA,
            .max_tokens = shape->runs[0],
            .runs = {shape->runs[0], shape->runs[1], shape->runs[2], shape->runs[3]},
            .first_token = shape->first_token,
            .tolerance = TOLERANCE,
            .build = build,
            .shape = shape,
        });
}
