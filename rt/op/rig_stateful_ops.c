// Builders of the ops that keep state. What no token has written yet is poisoned.
#include "rt/op/kv_cache.h"
#include "rt/op/rig_ops.h"
#include "rt/op/rig_state.h"

static f32 *values_in(Rig *rig, u64 count, Range range)
{
    return rig_values(rig, count, range.low, range.high);
}

static f32 *make_state(Rig *rig, u64 count)
{
    return rig->test->first_token > 0 ? rig_values(rig, count, -1, 1)
                                      : rig_poisoned(rig, count * sizeof(f32));
}

static Ring make_checked_ring(Rig *rig, const char *name, u32 rows, u32 width)
{
    Ring ring = {make_state(rig, (u64)rows * width), rows};
    rig_check_ring(rig, name, ring, width);
    return ring;
}

static Rows make_projected(Rig *rig, u32 width)
{
    Rows rows = rig_input(rig, rig->style.first_col + width);
    rows.at += rig->style.first_col;
    return rows;
}

// Holds the case's runs, or one of the most tokens.
static u32 context_tokens(const Rig *rig)
{
    u32 tokens = rig->style.spare_tokens;
    for (u32 i = 0; i < COUNT_OF(rig->test->runs); i++)
        tokens += rig->test->runs[i];
    return rig->test->first_token + MAX(tokens, rig->test->max_tokens);
}

void rig_build_deltanet(Rig *rig, const void *untyped)
{
    const DeltaNetShape *shape = untyped;
    u32 width = shape->value_heads * shape->value_dim;
    u32 channels = 2 * shape->key_heads * shape->key_dim + width;
    u64 state_count = (u64)width * shape->key_dim;
    u32 first_col = rig->style.first_col;
    DeltaNetOp op = {
        .key_heads = shape->key_heads,
        .value_heads = shape->value_heads,
        .key_dim = shape->key_dim,
        .value_dim = shape->value_dim,
        .taps = shape->taps,
        .epsilon = rig->style.epsilon,
        .sigmoid_gate = shape->sigmoid_gate,
    };
    op.projected = make_projected(rig, channels + width + 2 * op.value_heads);
    op.conv = rig_values(rig, (u64)channels * op.taps, -1, 1);
    op.a_log = values_in(rig, op.value_heads, rig->style.a_log);
    op.dt_bias = values_in(rig, op.value_heads, rig->style.dt_bias);
    op.norm = rig_norm(rig, op.value_dim);
    op.window = make_checked_ring(rig, "window", rig->style.ring_rows, channels);
    op.state = make_state(rig, state_count);
    if (rig->test->is_decode)
        op.journal = rig_poisoned(rig, sizeof(f32) * op.value_heads * JOURNAL_ENTRIES *
                                           journal_entry_values(&op));
    // The columns before a view must keep their values.
    op.out = first_col > 0 ? rig_residual(rig, first_col + width) : rig_output(rig, width);
    op.out.at += first_col;
    rig_check_values(rig, "state", op.state, state_count);
    for (u32 i = 0; i < rig_copies(rig); i++) {
        DeltaNetOp copy = op;
        copy.state = rig_clone(rig, op.state, state_count * sizeof(f32));
        rig_add_op(rig, (Op){OP_DELTANET, .deltanet = copy});
    }
    rig_add_op(rig, (Op){OP_DELTANET, .deltanet = op});
}

static Selection add_indexer(Rig *rig, const IndexerShape *shape)
{
    u32 dim = shape->head_dim;
    IndexerOp op = {.heads = shape->heads, .head_dim = dim, .epsilon = rig->style.epsilon};
    op.context = context_tokens(rig);
    u64 key_count = (u64)(op.context / shape->block_tokens + 1) * dim;
    u32 ring_rows = rig->style.ring_rows;
    while (ring_rows < shape->block_tokens)
        ring_rows *= 2;
    op.projected = make_projected(rig, (op.heads + 1) * dim);
    op.query_norm = rig_norm(rig, dim);
    op.key_norm = rig_norm(rig, dim);
    op.rotary = rig_rotary(rig, shape->pairs);
    op.raw_keys = make_checked_ring(rig, "raw keys", ring_rows, dim);
    op.block_keys = rig->test->first_token > 0
                        ? rig_bf16_values(rig, key_count, shape->has_equal_keys ? 1 : -1, 1)
                        : rig_poisoned(rig, key_count * sizeof(bf16));
    op.out = rig_output_selection(rig, shape->budget, shape->block_tokens);
    rig_check_records(rig, "block keys", op.block_keys, FORMAT_BF16, dim, key_count / dim);
    for (u32 i = 0; i < rig_copies(rig); i++) {
        IndexerOp copy = op;
        copy.block_keys = rig_clone(rig, op.block_keys, key_count * sizeof(bf16));
        rig_add_op(rig, (Op){OP_INDEXER, .indexer = copy});
    }
    rig_add_op(rig, (Op){OP_INDEXER, .indexer = op});
    return op.out;
}

void rig_build_indexer(Rig *rig, const void *shape)
{
    add_indexer(rig, shape);
}

static u64 cache_bytes(const AttentionOp *op)
{
    return (u64)op->context * op->kv_heads * kv_record_bytes(op->kv_format, op->head_dim);
}

static u8 *make_checked_cache(Rig *rig, const char *name, const AttentionOp *op, Random random)
{
    u32 past_tokens = rig->test->first_token;
    u64 record_bytes = kv_record_bytes(op->kv_format, op->head_dim);
    Arena scratch = rig->arena;
    u8 *host = poisoned_host(&scratch, cache_bytes(op));
    f32 *head = NEW(&scratch, f32, op->head_dim);
    for (u64 record = 0; record < (u64)past_tokens * op->kv_heads; record++) {
        for (u32 i = 0; i < op->head_dim; i++) {
            head[i] = random_between(&random, -2, 2);
            if (op->kv_format != FORMAT_BF16) // So that neighbours' gains and scales differ.
                head[i] /= (f32)((1 + record % 5) * (1 + (i / NVFP4_GROUP + record) % 3));
        }
        kv_write(host + record * record_bytes, op->kv_format, head, op->head_dim);
    }
    u8 *cache = rig_copy(rig, host, cache_bytes(op));
    u64 skipped = past_tokens - MIN(past_tokens, rig->style.checked_past_tokens);
    rig_check_records(rig, name, cache + skipped * op->kv_heads * record_bytes, op->kv_format,
                      op->head_dim, (op->context - skipped) * op->kv_heads);
    return cache;
}

static Selection make_selection(Rig *rig, const AttentionShape *shape)
{
    if (shape->budget == 0)
        return (Selection){0};
    if (shape->indexer_heads == 0)
        return rig_input_selection(rig, shape->budget, shape->block_tokens);
    return add_indexer(rig, &(IndexerShape){shape->indexer_heads, shape->indexer_dim, shape->pairs,
                                            shape->budget, shape->block_tokens});
}

void rig_build_attention(Rig *rig, const void *untyped)
{
    const AttentionShape *shape = untyped;
    u32 dim = shape->head_dim;
    AttentionOp op = {
        .heads = shape->heads,
        .kv_heads = shape->kv_heads,
        .head_dim = dim,
        .gated = !shape->is_plain,
        .epsilon = rig->style.epsilon,
        .context = context_tokens(rig),
        .kv_format = shape->kv_format,
    };
    op.projected = make_projected(rig, (op.heads * (1 + op.gated) + 2 * op.kv_heads) * dim);
    if (!shape->is_plain) {
        op.query_norm = values_in(rig, dim, rig->style.query_norm);
        op.key_norm = rig_norm(rig, dim);
    }
    op.rotary = rig_rotary(rig, shape->pairs);
    op.keys = make_checked_cache(rig, "keys", &op, (Random){1});
    op.values = make_checked_cache(rig, "values", &op, (Random){2});
    op.selection = make_selection(rig, shape);
    op.out = rig_output(rig, op.heads * dim);
    for (u32 i = 0; i < rig_copies(rig); i++) {
        AttentionOp copy = op;
        copy.keys = rig_clone(rig, op.keys, cache_bytes(&op));
        copy.values = rig_clone(rig, op.values, cache_bytes(&op));
        rig_add_op(rig, (Op){OP_ATTENTION, .attention = copy});
    }
    rig_add_op(rig, (Op){OP_ATTENTION, .attention = op});
}

void rig_build_ngram(Rig *rig, const void *untyped)
{
    const NgramShape *shape = untyped;
    u32 channels = shape->streams * shape->width;
    NgramOp op = {
        .streams = shape->streams,
        .width = shape->width,
        .epsilon = rig->style.epsilon,
        .taps = shape->taps,
        .dilation = shape->dilation,
    };
    op.projected = make_projected(rig, channels + op.width);
    op.key_norm = rig_norm(rig, channels);
    op.query_norm = rig_norm(rig, channels);
    op.conv_norm = rig_norm(rig, channels);
    op.conv = rig_values(rig, (u64)channels * op.taps, -1, 1);
    op.window = make_checked_ring(rig, "window", shape->ring_rows, channels);
    op.residual = rig_residual(rig, channels);
    for (u32 i = 0; i < rig_copies(rig); i++) {
        NgramOp copy = op;
        copy.conv = rig_clone(rig, op.conv, sizeof(f32) * channels * op.taps);
        copy.window.at = rig_clone(rig, op.window.at, sizeof(f32) * channels * op.window.rows);
        copy.residual.at = rig_clone(rig, op.key_norm, sizeof(f32) * channels); // Any values do.
        rig_add_op(rig, (Op){OP_NGRAM, .ngram = copy});
    }
    rig_add_op(rig, (Op){OP_NGRAM, .ngram = op});
}
