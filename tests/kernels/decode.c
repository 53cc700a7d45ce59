// The one-token kernels against the scalar reference.
#include <criterion/criterion.h>

#include "tests/support/rig.h"

// High and low bf16 terms keep 16 bits of each activation; two products in a row stay under 2^-13.
#define TOLERANCE 0x1p-13f
#define STREAMS 4

static void check(const char *name, void (*build)(Rig *, const void *), const void *shape,
                  u32 first_token, u32 cache_slots)
{
    rig_check(&(RigCase){.name = name,
                         .device = RIG_CUDA,
                         .max_tokens = 1,
                         .runs = {1, 1, 1, 1, 1},
                         .first_token = first_token,
                         .cache_slots = cache_slots,
                         .tolerance = TOLERANCE,
                         .build = build,
                         .shape = shape});
}

static Input make_input(Rig *rig, InputKind kind, u32 cols)
{
    Rows x = rig_input(rig, kind == INPUT_SWIGLU ? 2 * cols : cols);
    return (Input){kind, x, rig_values(rig, cols, 0.5f, 1.5f), 1e-2f};
}

static Output make_output(Rig *rig, OutputKind kind, u32 width)
{
    if (kind == OUTPUT_STORE)
        return (Output){kind, rig_output(rig, width)};
    if (kind == OUTPUT_ADD)
        return (Output){kind, rig_residual(rig, width)};
    Rows y = rig_residual(rig, STREAMS * width);
    return (Output){kind, y, rig_input(rig, STREAMS), STREAMS};
}

typedef struct {
    const char *name;
    u32 cols;
    InputKind input;
    OutputKind output;
    struct {
        u32 format;
        u32 rows;
    } parts[LINEAR_MAX_PARTS];
} LinearShape;

static void build_linear(Rig *rig, const void *given)
{
    const LinearShape *shape = given;
    LinearOp op = {.in = make_input(rig, shape->input, shape->cols)};
    u32 width = 0;
    for (u32 i = 0; i < LINEAR_MAX_PARTS && shape->parts[i].rows; i++) {
        op.parts[op.part_count++] =
            rig_weight(rig, shape->parts[i].format, shape->parts[i].rows, shape->cols);
        width += shape->parts[i].rows;
    }
    op.out = make_output(rig, shape->output, width);
    rig_add_op(rig, (Op){OP_LINEAR, .linear = op});
}

Test(decode, linear_takes_every_format_and_ragged_shapes)
{
    static const LinearShape shapes[] = {
        {"narrow bf16", 8, INPUT_PLAIN, OUTPUT_STORE, {{FORMAT_BF16, 37}}},
        {"wide bf16", 6152, INPUT_SWIGLU, OUTPUT_ADD, {{FORMAT_BF16, 20}}},
        {"fp8", 4112, INPUT_PLAIN, OUTPUT_STREAMS, {{FORMAT_FP8, 33}}},
        {"mxfp8", 6176, INPUT_NORM, OUTPUT_ADD, {{FORMAT_MXFP8, 17}}},
        {"nvfp4", 576, INPUT_NORM, OUTPUT_STORE, {{FORMAT_NVFP4, 100}}},
        {"wide nvfp4", 12320, INPUT_PLAIN, OUTPUT_STORE, {{FORMAT_NVFP4, 16}}},
        {"block fp8", 6160, INPUT_NORM, OUTPUT_ADD, {{FORMAT_BLOCK_FP8, 21}}},
        {"bf16 sum", 3080, INPUT_PLAIN, OUTPUT_STORE, {{FORMAT_BF16_SUM, 21}}},
        {"shared codes",
         592,
         INPUT_SWIGLU,
         OUTPUT_STORE,
         {{FORMAT_BLOCK_FP8, 18}, {FORMAT_FP8, 3}, {FORMAT_BF16_SUM, 17}, {FORMAT_BF16, 1}}},
        {"many tiles", 96, INPUT_NORM, OUTPUT_STORE, {{FORMAT_NVFP4, 4500}, {FORMAT_BF16, 5}}},
        {"mixed",
         2560,
         INPUT_NORM,
         OUTPUT_STORE,
         {{FORMAT_NVFP4, 40}, {FORMAT_MXFP8, 24}, {FORMAT_FP8, 16}, {FORMAT_BF16, 1}}},
    };
    for (u32 i = 0; i < COUNT_OF(shapes); i++)
        check(shapes[i].name, build_linear, &shapes[i], 0, 0);
}

typedef struct {
    const char *name;
    u32 format;
    u32 count;
    u32 chosen;
    u32 hidden;
    u32 width;
    u32 shared_format;
    u32 shared_width;
    OutputKind output;
    u32 cache_slots;
    bool ties;
    bool replays;
} ExpertsShape;

static void build_experts(Rig *rig, const void *given)
{
    static const u32 replayed[] = {5, 0, 3};
    const ExpertsShape *shape = given;
    ExpertsOp op = {
        .layer = rig_experts(rig, shape->format, shape->count, shape->hidden, shape->width),
        .chosen = shape->chosen,
        .renormalise = shape->shared_width > 0,
        .has_shared = shape->shared_width > 0,
    };
    op.in = make_input(rig, shape->output == OUTPUT_ADD ? INPUT_NORM : INPUT_PLAIN, shape->hidden);
    op.logits = shape->ties ? (Rows){rig_values(rig, shape->count, 0, 0), shape->count}
                            : rig_input(rig, shape->count);
    if (shape->replays)
        op.replayed = rig_copy(rig, replayed, sizeof replayed);
    if (op.has_shared) {
        op.shared_in = make_input(rig, INPUT_SWIGLU, shape->shared_width);
        op.shared_logit = rig_input(rig, 1);
        op.shared_down = rig_weight(rig, shape->shared_format, shape->hidden, shape->shared_width);
    }
    op.out = make_output(rig, shape->output, shape->hidden);
    rig_add_op(rig, (Op){OP_EXPERTS, .experts = op});
}

Test(decode, experts_give_the_same_sum_from_any_cache)
{
    static const ExpertsShape shapes[] = {
        {"cached", FORMAT_NVFP4, 16, 4, 256, 128, FORMAT_NVFP4, 128, OUTPUT_ADD, 16},
        {"small cache", FORMAT_NVFP4, 16, 4, 96, 640, FORMAT_BF16, 640, OUTPUT_STREAMS, 6},
        {"tiny cache", FORMAT_MXFP8, 9, 9, 64, 96, FORMAT_FP8, 48, OUTPUT_ADD, 2},
        {"block fp8", FORMAT_BLOCK_FP8, 6, 3, 400, 144, FORMAT_BF16_SUM, 72, OUTPUT_ADD, 4},
        {"bf16 sum", FORMAT_BF16_SUM, 5, 2, 48, 200, FORMAT_BLOCK_FP8, 400, OUTPUT_ADD, 3},
        {"no cache", FORMAT_BF16, 7, 2, 40, 360, 0, 0, OUTPUT_STORE, 0},
        {"512 experts", FORMAT_NVFP4, 512, 10, 32, 32, FORMAT_MXFP8, 32, OUTPUT_STREAMS, 512},
        {"700 experts", FORMAT_FP8, 700, 3, 16, 16, 0, 0, OUTPUT_STORE, 100},
        {"wide", FORMAT_NVFP4, 4, 3, 2560, 32, 0, 0, OUTPUT_ADD, 1},
        {"ties", FORMAT_NVFP4, 70, 5, 32, 32, 0, 0, OUTPUT_STORE, 3, .ties = true},
        {"replayed", FORMAT_NVFP4, 8, 3, 32, 32, 0, 0, OUTPUT_STORE, 2, .replays = true},
    };
    for (u32 i = 0; i < COUNT_OF(shapes); i++) {
        check(shapes[i].name, build_experts, &shapes[i], 0, shapes[i].cache_slots);
        for (u32 fetches = 0; fetches < 2 && shapes[i].cache_slots < shapes[i].count; fetches++)
            rig_check(&(RigCase){.name = shapes[i].name,
                                 .device = RIG_CUDA,
                                 .max_tokens = 1,
                                 .runs = {1, 1, 1, 1, 1, 1},
                                 .cache_slots = shapes[i].cache_slots,
                                 .is_hybrid = true,
                                 .fetch_count = fetches,
                                 .tolerance = TOLERANCE,
                                 .build = build_experts,
                                 .shape = &shapes[i]});
    }
}

typedef struct {
    const char *name;
    u32 format;
    u32 streams;
    u32 width;
    u32 rank;
    bool injects;
} HyperShape;

static void build_hyper_read(Rig *rig, const void *given)
{
    const HyperShape *shape = given;
    u32 cols = shape->streams * shape->width;
    HyperReadOp op = {.streams = shape->streams, .epsilon = 1e-2f};
    op.residual = rig_input(rig, cols);
    op.norm = rig_values(rig, cols, 0.5f, 4);
    op.down = rig_weight(rig, shape->format, shape->rank, cols);
    op.up = rig_weight(rig, shape->format, cols, shape->rank);
    op.out = rig_output(rig, shape->width);
    if (shape->injects) {
        op.inject = rig_weight(rig, FORMAT_BF16, shape->streams, cols);
        op.stream_gains = rig_output(rig, shape->streams);
    }
    rig_add_op(rig, (Op){OP_HYPER_READ, .hyper_read = op});
}

Test(decode, hyper_read_mixes_any_number_of_streams)
{
    static const HyperShape shapes[] = {
        {"real rank", FORMAT_BF16, 4, 256, 320, true},
        {"ragged", FORMAT_BF16, 3, 40, 8, true},
        {"block fp8", FORMAT_BLOCK_FP8, 2, 256, 144, true},
        {"bf16 sum", FORMAT_BF16_SUM, 3, 40, 24, true},
        {"final mixer", FORMAT_MXFP8, 2, 96, 32, false},
    };
    for (u32 i = 0; i < COUNT_OF(shapes); i++)
        check(shapes[i].name, build_hyper_read, &shapes[i], 0, 0);
}

typedef struct {
    const char *name;
    DeltaNetOp op;
    u32 first_token;
} DeltaNetShape;

static void build_deltanet(Rig *rig, const void *given)
{
    const DeltaNetShape *shape = given;
    DeltaNetOp op = shape->op;
    u32 values = op.value_heads * op.value_dim;
    u32 channels = 2 * op.key_heads * op.key_dim + values;
    u64 state_count = (u64)values * op.key_dim;
    u64 window_count = 4 * (u64)channels;
    op.projected = rig_input(rig, channels + values + 2 * op.value_heads);
    op.conv = rig_values(rig, (u64)channels * op.taps, -1, 1);
    op.a_log = rig_values(rig, op.value_heads, -2, 2);
    op.dt_bias = rig_values(rig, op.value_heads, -8, 2);
    op.norm = rig_values(rig, op.value_dim, 0.5f, 1.5f);
    op.epsilon = 1e-6f;
    bool fresh = shape->first_token == 0;
    op.window.rows = 4;
    op.window.at = fresh ? rig_poisoned(rig, window_count * sizeof(f32))
                         : rig_values(rig, window_count, -1, 1);
    op.state =
        fresh ? rig_poisoned(rig, state_count * sizeof(f32)) : rig_values(rig, state_count, -1, 1);
    op.out = rig_output(rig, values);
    rig_check_values(rig, "state", op.state, state_count);
    rig_add_op(rig, (Op){OP_DELTANET, .deltanet = op});
}

Test(decode, deltanet_carries_its_state_from_token_to_token)
{
    static const DeltaNetShape shapes[] = {
        {"real heads", {.key_heads = 1, 3, 128, 128, 4, .sigmoid_gate = true}, 0},
        {"later token", {.key_heads = 2, 4, 16, 48, 4}, 1001},
        {"two taps", {.key_heads = 3, 3, 64, 16, 2}, 0},
    };
    for (u32 i = 0; i < COUNT_OF(shapes); i++)
        check(shapes[i].name, build_deltanet, &shapes[i], shapes[i].first_token, 0);
}
