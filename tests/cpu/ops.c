// The CPU backend against the reference, with the best kernels and with the scalar ones.
#include <criterion/criterion.h>

#include "rt/op/kv_cache.h"
#include "tests/support/rig.h"

// Both sides compute in f32, whose error of 6e-8 a term grows over sums of a few hundred terms
// and over a row as short as one value.
#define TOLERANCE 2e-5f

static void check(const char *name, void (*build)(Rig *, const void *), const void *shape)
{
    RigCase test = {
        .name = name,
        .max_tokens = 23,
        .runs = {1, 2, 23, 1, 7, 1},
        .tolerance = TOLERANCE,
        .build = build,
        .shape = shape,
    };
    test.device = RIG_CPU;
    rig_check(&test);
    test.device = RIG_CPU_SCALAR;
    rig_check(&test);
}

#define CHECK_ALL(build, shapes)               \
    for (u32 i = 0; i < COUNT_OF(shapes); i++) \
    check((shapes)[i].name, build, &(shapes)[i])

static const f32 *make_norm(Rig *rig, u32 count)
{
    return rig_values(rig, count, 0.5f, 1.5f);
}

static Ring make_ring(Rig *rig, u32 rows, u32 width)
{
    return (Ring){rig_poisoned(rig, sizeof(f32) * rows * width), rows};
}

static Input make_input(Rig *rig, InputKind kind, u32 cols)
{
    Rows x = rig_input(rig, kind == INPUT_SWIGLU ? 2 * cols : cols);
    return (Input){kind, x, make_norm(rig, cols), 1e-6f};
}

static Output make_output(Rig *rig, OutputKind kind, u32 width)
{
    Output out = {.kind = kind, .streams = kind == OUTPUT_STREAMS ? 3 : 1};
    out.stream_gains = rig_input(rig, out.streams);
    out.y = kind == OUTPUT_STORE ? rig_output(rig, width) : rig_residual(rig, out.streams * width);
    return out;
}

typedef struct {
    const char *name;
    InputKind in;
    OutputKind out;
    u32 cols;
    struct {
        u32 format;
        u32 rows;
    } parts[LINEAR_MAX_PARTS];
} LinearShape;

static void build_linear(Rig *rig, const void *context)
{
    const LinearShape *shape = context;
    LinearOp op = {.in = make_input(rig, shape->in, shape->cols)};
    u32 rows = 0;
    for (u32 i = 0; i < LINEAR_MAX_PARTS && shape->parts[i].rows > 0; i++) {
        op.parts[op.part_count++] =
            rig_weight(rig, shape->parts[i].format, shape->parts[i].rows, shape->cols);
        rows += shape->parts[i].rows;
    }
    op.out = make_output(rig, shape->out, rows);
    rig_add_op(rig, (Op){OP_LINEAR, .linear = op});
}

Test(cpu, linear_matches_the_reference)
{
    static const LinearShape shapes[] = {
        {"every format",
         INPUT_NORM,
         OUTPUT_STORE,
         288,
         {{FORMAT_NVFP4, 67}, {FORMAT_MXFP8, 17}, {FORMAT_FP8, 33}, {FORMAT_BF16, 1}}},
        {"odd columns", INPUT_PLAIN, OUTPUT_ADD, 45, {{FORMAT_BF16, 18}, {FORMAT_FP8, 7}}},
        {"ragged blocks",
         INPUT_PLAIN,
         OUTPUT_STORE,
         421,
         {{FORMAT_BLOCK_FP8, 19}, {FORMAT_BF16_SUM, 7}}},
        {"few columns", INPUT_PLAIN, OUTPUT_STORE, 3, {{FORMAT_BF16, 9}}},
        {"swiglu into streams", INPUT_SWIGLU, OUTPUT_STREAMS, 48, {{FORMAT_NVFP4, 50}}},
    };
    CHECK_ALL(build_linear, shapes);
}

typedef struct {
    const char *name;
    u32 format;
    u32 count;
    u32 chosen;
    u32 hidden;
    u32 width;
    u32 shared_width;
    bool renormalise;
} ExpertsShape;

static void build_experts(Rig *rig, const void *context)
{
    const ExpertsShape *shape = context;
    ExpertsOp op = {.chosen = shape->chosen, .renormalise = shape->renormalise};
    op.layer = rig_experts(rig, shape->format, shape->count, shape->hidden, shape->width);
    op.logits = rig_input(rig, shape->count);
    if (shape->shared_width > 0) {
        op.has_shared = true;
        op.in = make_input(rig, INPUT_PLAIN, shape->hidden);
        op.shared_in = make_input(rig, INPUT_SWIGLU, shape->shared_width);
        op.shared_logit = rig_input(rig, 1);
        op.shared_down = rig_weight(rig, FORMAT_BF16, shape->hidden, shape->shared_width);
        op.out = make_output(rig, OUTPUT_STREAMS, shape->hidden);
    } else {
        op.out = make_output(rig, OUTPUT_ADD, shape->hidden);
        op.in = (Input){INPUT_NORM, op.out.y, make_norm(rig, shape->hidden), 1e-6f};
    }
    rig_add_op(rig, (Op){OP_EXPERTS, .experts = op});
}

Test(cpu, experts_match_the_reference)
{
    static const ExpertsShape shapes[] = {
        {"NVFP4 with a shared expert", FORMAT_NVFP4, 13, 3, 80, 48, 21, true},
        {"more than 256 experts, in place", FORMAT_FP8, 300, 10, 24, 9, 0, false},
        {"every expert", FORMAT_MXFP8, 2, 2, 64, 32, 0, true},
        {"block FP8", FORMAT_BLOCK_FP8, 3, 2, 272, 48, 0, false},
        {"one expert", FORMAT_BF16, 5, 1, 37, 19, 70, false},
    };
    CHECK_ALL(build_experts, shapes);
}

typedef struct {
    const char *name;
    DeltaNetOp op;
} DeltaNetShape;

static void build_deltanet(Rig *rig, const void *context)
{
    DeltaNetOp op = ((const DeltaNetShape *)context)->op;
    u32 width = op.value_heads * op.value_dim;
    u32 channels = 2 * op.key_heads * op.key_dim + width;
    op.projected = rig_input(rig, channels + width + 2 * op.value_heads);
    op.conv = rig_values(rig, (u64)channels * op.taps, -1, 1);
    op.a_log = rig_values(rig, op.value_heads, -3, 0);
    op.dt_bias = rig_values(rig, op.value_heads, -1, 1);
    op.norm = make_norm(rig, op.value_dim);
    op.epsilon = 1e-6f;
    op.window = make_ring(rig, 4, channels);
    op.state = rig_poisoned(rig, sizeof(f32) * width * op.key_dim);
    op.out = rig_output(rig, width);
    rig_check_values(rig, "state", op.state, (u64)width * op.key_dim);
    rig_add_op(rig, (Op){OP_DELTANET, .deltanet = op});
}

Test(cpu, deltanet_matches_the_reference)
{
    static const DeltaNetShape shapes[] = {
        {"wide heads", {.key_heads = 2, 6, 32, 64, 4, .sigmoid_gate = true}},
        {"ragged heads", {.key_heads = 3, 3, 11, 43, 2}},
    };
    CHECK_ALL(build_deltanet, shapes);
}

typedef struct {
    const char *name;
    u32 heads;
    u32 kv_heads;
    u32 head_dim;
    u32 pairs;
    bool is_qwen3_5;  // With norms and a gate.
    u32 block_tokens; // 0 for dense attention.
    u32 kv_format;
} AttentionShape;

#define CONTEXT 35
#define BUDGET 3

static Selection add_indexer(Rig *rig, const AttentionShape *shape, Rotary rotary)
{
    // With two heads, a quarter of the scores are tied at zero.
    IndexerOp op = {.heads = 2, .head_dim = 20, .epsilon = 1e-6f, .rotary = rotary};
    op.projected = rig_input(rig, (op.heads + 1) * op.head_dim);
    op.query_norm = make_norm(rig, op.head_dim);
    op.key_norm = make_norm(rig, op.head_dim);
    op.raw_keys = make_ring(rig, 4, op.head_dim);
    op.context = CONTEXT;
    op.block_keys = rig_poisoned(rig, sizeof(bf16) * CONTEXT * op.head_dim);
    op.out = rig_output_selection(rig, BUDGET, shape->block_tokens);
    rig_add_op(rig, (Op){OP_INDEXER, .indexer = op});
    return op.out;
}

static void build_attention(Rig *rig, const void *context)
{
    const AttentionShape *shape = context;
    u32 dim = shape->head_dim;
    AttentionOp op = {.heads = shape->heads, shape->kv_heads, dim, shape->is_qwen3_5};
    op.projected = rig_input(rig, (op.heads * (1 + op.gated) + 2 * op.kv_heads) * dim);
    if (shape->is_qwen3_5) {
        op.query_norm = make_norm(rig, dim);
        op.key_norm = make_norm(rig, dim);
        op.epsilon = 1e-6f;
    }
    op.rotary = rig_rotary(rig, shape->pairs);
    op.context = CONTEXT;
    op.kv_format = shape->kv_format;
    u64 cache_bytes = (u64)CONTEXT * op.kv_heads * kv_record_bytes(op.kv_format, dim);
    op.keys = rig_poisoned(rig, cache_bytes);
    op.values = rig_poisoned(rig, cache_bytes);
    op.out = rig_output(rig, op.heads * dim);
    if (shape->block_tokens > 0)
        op.selection = add_indexer(rig, shape, op.rotary);
    rig_add_op(rig, (Op){OP_ATTENTION, .attention = op});
}

Test(cpu, attention_and_its_indexer_match_the_reference)
{
    static const AttentionShape shapes[] = {
        {"plain", 9, 3, 64, 32, false, 0},
        {"gated and ragged", 2, 2, 27, 5, true, 0},
        {"sparse", 6, 2, 32, 4, true, 4},
        {"sparse in blocks of three", 3, 1, 24, 10, true, 3},
        {"fp8 and ragged", 4, 2, 27, 5, true, 0, FORMAT_FP8},
        {"nvfp4 and ragged", 4, 2, 75, 5, true, 0, FORMAT_NVFP4},
        {"nvfp4 and sparse", 6, 2, 32, 4, true, 4, FORMAT_NVFP4},
    };
    CHECK_ALL(build_attention, shapes);
}

typedef struct {
    const char *name;
    u32 streams;
    u32 width;
    u32 rank;
    bool has_inject;
} StreamsShape;

static const StreamsShape streams_shapes[] = {
    {"four streams", 4, 64, 24, true},
    {"ragged, final", 3, 19, 70, false},
};

static void build_hyper_read(Rig *rig, const void *context)
{
    const StreamsShape *shape = context;
    u32 channels = shape->streams * shape->width;
    HyperReadOp op = {rig_input(rig, channels), shape->streams, .epsilon = 1e-6f};
    op.norm = make_norm(rig, channels);
    op.down = rig_weight(rig, FORMAT_BF16, shape->rank, channels);
    op.up = rig_weight(rig, FORMAT_FP8, channels, shape->rank);
    op.out = rig_output(rig, shape->width);
    if (shape->has_inject) {
        op.inject = rig_weight(rig, FORMAT_BF16, shape->streams, channels);
        op.stream_gains = rig_output(rig, shape->streams);
    }
    rig_add_op(rig, (Op){OP_HYPER_READ, .hyper_read = op});
}

Test(cpu, hyper_read_matches_the_reference)
{
    CHECK_ALL(build_hyper_read, streams_shapes);
}
