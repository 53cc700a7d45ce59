// Puts each op on the rig. Copies of it come first, each with weights or state of its own, so the
// rig checks the result of the original, and a run never reads the same weights twice.
#include "bench/kernel_cases.h"

#define EPSILON 1e-6f
#define RING_ROWS 16
#define NGRAM_DILATION 3

static f32 *norm_weights(Rig *rig, u32 count)
{
    return rig_values(rig, count, 0.5f, 1.5f);
}

static Ring random_ring(Rig *rig, u64 width)
{
    return (Ring){rig_values(rig, RING_ROWS * width, -1, 1), RING_ROWS};
}

static Weight clone_weight(Rig *rig, Weight weight)
{
    weight.codes = rig_clone(rig, weight.codes, weight_code_bytes(&weight));
    if (weight.scales)
        weight.scales = rig_clone(rig, weight.scales, weight_scale_bytes(&weight));
    return weight;
}

void build_linear(Rig *rig, const void *untyped)
{
    const KernelCase *test = untyped;
    LinearOp op = {.part_count = 1};
    op.in.x = rig_input(rig, test->cols);
    op.parts[0] = rig_tall_weight(rig, test->format, test->rows, test->cols);
    op.out.y = rig_tall_output(rig, test->rows);
    for (u32 i = 0; i < rig_copies(rig); i++) {
        LinearOp copy = op;
        copy.parts[0] = clone_weight(rig, op.parts[0]);
        rig_add_op(rig, (Op){OP_LINEAR, .linear = copy});
    }
    rig_add_op(rig, (Op){OP_LINEAR, .linear = op});
}

void build_experts(Rig *rig, const void *untyped)
{
    const KernelCase *test = untyped;
    const ModelShape *model = test->model;
    ExpertsOp op = {.chosen = model->chosen, .renormalise = true, .has_shared = true};
    op.is_w4a4 = test->is_w4a4;
    op.layer =
        rig_alike_experts(rig, FORMAT_NVFP4, model->experts, model->hidden, model->expert_width);
    op.in.x = rig_input(rig, model->hidden);
    op.logits = rig_input(rig, model->experts);
    op.shared_in = (Input){INPUT_SWIGLU, rig_input(rig, 2 * model->expert_width)};
    op.shared_logit = rig_input(rig, 1);
    op.shared_down = rig_weight(rig, model->shared_format, model->hidden, model->expert_width);
    op.out.y = rig_output(rig, model->hidden);
    for (u32 i = 0; i < rig_copies(rig); i++) {
        u32 ids[16];
        ASSERT(op.chosen <= COUNT_OF(ids));
        for (u32 rank = 0; rank < op.chosen; rank++)
            ids[rank] = (i * op.chosen + rank) % model->experts;
        ExpertsOp copy = op;
        copy.replayed = rig_copy(rig, ids, op.chosen * sizeof(u32));
        copy.shared_down = clone_weight(rig, op.shared_down);
        rig_add_op(rig, (Op){OP_EXPERTS, .experts = copy});
    }
    rig_add_op(rig, (Op){OP_EXPERTS, .experts = op});
}

void build_hyper_read(Rig *rig, const void *untyped)
{
    const ModelShape *model = ((const KernelCase *)untyped)->model;
    u32 cols = model->streams * model->hidden;
    HyperReadOp op = {.streams = model->streams, .epsilon = EPSILON};
    op.residual = rig_input(rig, cols);
    op.norm = norm_weights(rig, cols);
    op.down = rig_weight(rig, FORMAT_BF16, model->rank, cols);
    op.down.gain *= (f32)model->streams; // Otherwise every gate would be near one half.
    op.up = rig_weight(rig, FORMAT_BF16, cols, model->rank);
    op.inject = rig_weight(rig, FORMAT_BF16, model->streams, cols);
    op.out = rig_output(rig, model->hidden);
    op.stream_gains = rig_output(rig, model->streams);
    for (u32 i = 0; i < rig_copies(rig); i++) {
        HyperReadOp copy = op;
        copy.down = clone_weight(rig, op.down);
        copy.up = clone_weight(rig, op.up);
        rig_add_op(rig, (Op){OP_HYPER_READ, .hyper_read = copy});
    }
    rig_add_op(rig, (Op){OP_HYPER_READ, .hyper_read = op});
}

void build_deltanet(Rig *rig, const void *untyped)
{
    const ModelShape *model = ((const KernelCase *)untyped)->model;
    u32 values = model->value_heads * model->delta_dim;
    u32 channels = 2 * model->key_heads * model->delta_dim + values;
    u64 state_count = (u64)values * model->delta_dim;
    DeltaNetOp op = {
        .key_heads = model->key_heads,
        .value_heads = model->value_heads,
        .key_dim = model->delta_dim,
        .value_dim = model->delta_dim,
        .taps = CONV_TAPS,
        .epsilon = EPSILON,
        .sigmoid_gate = model->streams > 0,
    };
    op.projected = rig_input(rig, channels + values + 2 * op.value_heads);
    op.conv = rig_values(rig, (u64)channels * op.taps, -1, 1);
    op.a_log = rig_values(rig, op.value_heads, -2, 1);
    op.dt_bias = rig_values(rig, op.value_heads, -6, 1);
    op.norm = norm_weights(rig, op.value_dim);
    op.window = random_ring(rig, channels);
    op.state = rig_values(rig, state_count, -1, 1);
    op.out = rig_output(rig, values);
    rig_check_values(rig, "state", op.state, state_count);
    for (u32 i = 0; i < rig_copies(rig); i++) {
        DeltaNetOp copy = op;
        copy.state = rig_clone(rig, op.state, state_count * sizeof(f32));
        rig_add_op(rig, (Op){OP_DELTANET, .deltanet = copy});
    }
    rig_add_op(rig, (Op){OP_DELTANET, .deltanet = op});
}

void build_attention(Rig *rig, const void *untyped)
{
    const KernelCase *test = untyped;
    const ModelShape *model = test->model;
    u32 width = model->heads * model->head_dim;
    u32 kv_width = model->kv_heads * model->head_dim;
    AttentionOp op = {
        .heads = model->heads,
        .kv_heads = model->kv_heads,
        .head_dim = model->head_dim,
        .gated = true,
        .epsilon = EPSILON,
        .context = test->span.first + test->span.count,
    };
    u64 cache_count = (u64)op.context * kv_width;
    op.projected = rig_input(rig, 2 * width + 2 * kv_width);
    op.query_norm = norm_weights(rig, op.head_dim);
    op.key_norm = norm_weights(rig, op.head_dim);
    op.rotary = rig_rotary(rig, op.head_dim / 8);
    op.keys = rig_bf16_values(rig, cache_count, -2, 2);
    op.values = rig_bf16_values(rig, cache_count, -2, 2);
    if (model->budget > 0)
        op.selection = rig_input_selection(rig, model->budget, INDEXER_BLOCK_TOKENS);
    op.out = rig_output(rig, width);
    u64 new_keys = (u64)test->span.first * kv_width;
    u64 new_count = (u64)test->check.runs[0] * kv_width;
    rig_check_bf16_values(rig, "keys", (bf16 *)op.keys + new_keys, new_count);
    rig_check_bf16_values(rig, "values", (bf16 *)op.values + new_keys, new_count);
    for (u32 i = 0; i < rig_copies(rig); i++) {
        AttentionOp copy = op;
        copy.keys = rig_clone(rig, op.keys, cache_count * sizeof(bf16));
        copy.values = rig_clone(rig, op.values, cache_count * sizeof(bf16));
        rig_add_op(rig, (Op){OP_ATTENTION, .attention = copy});
    }
    rig_add_op(rig, (Op){OP_ATTENTION, .attention = op});
}

void build_indexer(Rig *rig, const void *untyped)
{
    const KernelCase *test = untyped;
    const ModelShape *model = test->model;
    IndexerOp op = {
        .heads = INDEXER_HEADS,
        .head_dim = model->indexer_dim,
        .epsilon = EPSILON,
        .context = test->span.first + test->span.count,
    };
    u64 key_count = (u64)(op.context / INDEXER_BLOCK_TOKENS + 1) * op.head_dim;
    op.projected = rig_input(rig, (op.heads + 1) * op.head_dim);
    op.query_norm = norm_weights(rig, op.head_dim);
    op.key_norm = norm_weights(rig, op.head_dim);
    op.rotary = rig_rotary(rig, model->head_dim / 8);
    op.raw_keys = random_ring(rig, op.head_dim);
    op.block_keys = rig_bf16_values(rig, key_count, -1, 1);
    op.out = rig_output_selection(rig, model->budget, INDEXER_BLOCK_TOKENS);
    rig_check_bf16_values(rig, "block keys", op.block_keys, key_count);
    for (u32 i = 0; i < rig_copies(rig); i++) {
        IndexerOp copy = op;
        copy.block_keys = rig_clone(rig, op.block_keys, key_count * sizeof(bf16));
        rig_add_op(rig, (Op){OP_INDEXER, .indexer = copy});
    }
    rig_add_op(rig, (Op){OP_INDEXER, .indexer = op});
}

void build_ngram(Rig *rig, const void *untyped)
{
    const ModelShape *model = ((const KernelCase *)untyped)->model;
    u32 channels = model->streams * model->hidden;
    NgramOp op = {
        .streams = model->streams,
        .width = model->hidden,
        .epsilon = EPSILON,
        .taps = CONV_TAPS,
        .dilation = NGRAM_DILATION,
    };
    op.projected = rig_input(rig, channels + model->hidden);
    op.key_norm = norm_weights(rig, channels);
    op.query_norm = norm_weights(rig, channels);
    op.conv_norm = norm_weights(rig, channels);
    op.conv = rig_values(rig, (u64)channels * op.taps, -1, 1);
    op.window = random_ring(rig, channels);
    op.residual = rig_residual(rig, channels);
    for (u32 i = 0; i < rig_copies(rig); i++) {
        NgramOp copy = op;
        copy.conv = rig_clone(rig, op.conv, sizeof(f32) * channels * op.taps);
        copy.window.at = rig_clone(rig, op.window.at, sizeof(f32) * channels * RING_ROWS);
        copy.residual.at = rig_clone(rig, op.key_norm, sizeof(f32) * channels); // Any values do.
        rig_add_op(rig, (Op){OP_NGRAM, .ngram = copy});
    }
    rig_add_op(rig, (Op){OP_NGRAM, .ngram = op});
}

void build_dequantize(Rig *rig, const void *untyped)
{
    const KernelCase *test = untyped;
    u32 hidden = test->model->hidden;
    DequantizeOp op = {.rows_per_token = NGRAM_ROWS};
    op.rows = rig_weight(rig, FORMAT_NVFP4, test->span.count * NGRAM_ROWS, hidden / NGRAM_ROWS);
    op.out = rig_output(rig, hidden);
    for (u32 i = 0; i < rig_copies(rig); i++) {
        DequantizeOp copy = op;
        copy.rows = clone_weight(rig, op.rows);
        rig_add_op(rig, (Op){OP_DEQUANTIZE, .dequantize = copy});
    }
    rig_add_op(rig, (Op){OP_DEQUANTIZE, .dequantize = op});
}

void build_repeat(Rig *rig, const void *untyped)
{
    const ModelShape *model = ((const KernelCase *)untyped)->model;
    RepeatOp op = {.width = model->hidden, .copies = model->streams};
    op.in = rig_input(rig, op.width);
    op.out = rig_output(rig, op.copies * op.width);
    for (u32 i = 0; i <= rig_copies(rig); i++)
        rig_add_op(rig, (Op){OP_REPEAT, .repeat = op});
}

void build_peaks(Rig *rig, const void *untyped)
{
    u32 width = ((const KernelCase *)untyped)->model->vocabulary;
    PeaksOp op = {rig_residual(rig, width_with_peaks(width)), width};
    for (u32 i = 0; i <= rig_copies(rig); i++)
        rig_add_op(rig, (Op){OP_PEAKS, .peaks = op});
}
