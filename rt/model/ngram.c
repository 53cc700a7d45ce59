// The n-gram embedding (PLE). Its table stays on the host, which feeds the rows as they are stored.
#include "rt/model/blocks.h"

NgramWeights *ngram_declare(Scope layer)
{
    Model *model = layer.model;
    const ModelConfig *config = model->config;
    const NgramConfig *ngram = &config->ngram;
    NgramWeights *out = &model->ngrams[model->ngram_count];
    out->ordinal = model->ngram_count++;

    u32 channels = config->streams * config->hidden;
    u32 width = ngram->heads * ngram->head_dim;
    Scope scope = scope_enter(layer, "ple");
    scope_matrix(scope, &out->key, channels, width, "key_proj");
    scope_matrix(scope, &out->value, config->hidden, width, "value_proj");
    scope_norm(scope, &out->key_norm, channels, "norm_key");
    scope_norm(scope, &out->query_norm, channels, "norm_query");
    scope_norm(scope, &out->conv_norm, channels, "norm_conv");
    scope_vector(scope, &out->conv, (u64)channels * ngram->taps, "conv1d.weight");

    // The derived constants size the table, and serve seeded weights; a checkpoint has its own.
    NgramHash *hash = &out->hash;
    u64 rows = ngram_hash_derive(hash, config, out->ordinal, out->ordinal ? &out[-1].hash : NULL);
    Loader *loader = scope.loader;
    const char *prefix = scope_enter(scope, "ple_embedding").prefix;
    loader_integers(loader, hash->multipliers, ngram->size, "%slayer_multipliers", prefix);
    loader_integers(loader, hash->head_rows, ngram->heads, "%sngram_heads_vocab_sizes", prefix);
    loader_integers(loader, hash->head_offsets, ngram->heads, "%sngram_heads_offsets", prefix);
    loader_table(loader, &out->table, rows, ngram->head_dim, "%sngram_embedding", prefix);
    return out;
}

void ngram_add(Builder *builder, const NgramWeights *weights)
{
    const ModelConfig *config = builder->config;
    const NgramConfig *ngram = &config->ngram;
    if (weights->ordinal == 0)
        builder->pass->ops_before_rows = builder->pass->plan.count;
    u32 section = ngram_section(weights->ordinal);
    DequantizeOp decode = {weights->table.shards[0], ngram->heads,
                           builder_rows(builder, ngram->heads * ngram->head_dim)};
    decode.rows.rows = builder->pass->plan.max_tokens * ngram->heads;
    decode.rows.codes = builder_fed(builder, section);
    decode.rows.scales =
        weight_scale_bytes(&decode.rows) ? builder_fed(builder, section + 1) : NULL;
    builder_add(builder, (Op){OP_DEQUANTIZE, .dequantize = decode});

    Weight parts[] = {weights->key, weights->value};
    NgramOp op = {
        .projected = builder_project(builder, plain_input(decode.out), parts, COUNT_OF(parts)),
        .streams = config->streams,
        .width = config->hidden,
        .key_norm = weights->key_norm,
        .query_norm = weights->query_norm,
        .conv_norm = weights->conv_norm,
        .epsilon = config->epsilon,
        .conv = weights->conv,
        .taps = ngram->taps,
        .dilation = ngram->size,
        .window = builder_ring(builder, weights->key.rows, (ngram->taps - 1) * ngram->size),
        .residual = builder->pass->residual,
    };
    builder_add(builder, (Op){OP_NGRAM, .ngram = op});
}
