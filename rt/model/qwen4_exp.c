// Flash-Next: Qwen3.5's blocks, joined by hyper-connections to a residual of several streams. Its
// indexer and n-gram layers follow from the config.
#include "rt/model/blocks.h"

static void declare_connection(Scope scope, const char *module, bool writes_back,
                               ConnectionWeights *out)
{
    const ModelConfig *config = scope.model->config;
    u32 width = config->streams * config->hidden;
    scope = scope_enter(scope, module);
    scope_norm(scope, &out->norm, width, "hc_norm");
    scope_matrix(scope, &out->down, config->stream_rank, width, "input_mix_weight_down");
    scope_matrix(scope, &out->up, width, config->stream_rank, "input_mix_weight_up");
    if (writes_back)
        scope_matrix(scope, &out->inject, config->streams, width, "block_inject_weight");
}

static Connection connect(Builder *builder, const ConnectionWeights *weights)
{
    const ModelConfig *config = builder->config;
    HyperReadOp op = {
        .residual = builder->pass->residual,
        .streams = config->streams,
        .norm = weights->norm,
        .epsilon = config->epsilon,
        .down = weights->down,
        .up = weights->up,
        .inject = weights->inject,
    };
    op.out = builder_rows(builder, config->hidden);
    op.stream_gains = builder_rows(builder, config->streams);
    builder_add(builder, (Op){OP_HYPER_READ, .hyper_read = op});
    return (Connection){plain_input(op.out),
                        {OUTPUT_STREAMS, op.residual, op.stream_gains, op.streams}};
}

const Architecture architecture_qwen4_exp = {
    .norm_offset = 1,
    .has_head_norms = true,
    .has_attention_gate = true,
    .to_mixer = "attn_hyper_connection",
    .to_feed_forward = "mlp_hyper_connection",
    .to_logits = "hyper_connection_mixer",
    .declare_connection = declare_connection,
    .connect = connect,
};
