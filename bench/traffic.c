// bench/traffic.c: the bytes that decoding one token reads, and how fast their memory is.
#include "bench/bench.h"
#include "rt/cuda/stopwatch.h"
#include "rt/engine/generate.h"
#include "rt/model/census.h"
#include "rt/op/kv_cache.h"

static u64 kind_bytes(const Census *census, MatrixKind kind)
{
    u64 bytes = 0;
    for (u32 format = 0; format < FORMAT_COUNT; format++)
        bytes += census->tallies[kind][format].bytes;
    return bytes;
}

static u64 state_bytes(const Op *op, u64 length)
{
    if (op->kind == OP_DELTANET) { // Read and written.
        const DeltaNetOp *net = &op->deltanet;
        return 2 * sizeof(f32) * net->value_heads * net->key_dim * net->value_dim;
    }
    if (op->kind == OP_INDEXER) {
        u64 blocks = length / op->indexer.out.block_tokens;
        return blocks > op->indexer.out.budget ? blocks * op->indexer.head_dim * sizeof(bf16) : 0;
    }
    if (op->kind != OP_ATTENTION)
        return 0;
    const AttentionOp *attention = &op->attention;
    const Selection *selection = &attention->selection;
    if (selection->blocks)
        length = MIN(length, (u64)selection->budget * selection->block_tokens);
    return 2 * length * attention->kv_heads *
           kv_record_bytes(attention->kv_format, attention->head_dim);
}

bool traffic_measure(Engine *engine, const DecodeFigures *decode, Traffic *out, Error *err)
{
    const Stepper *stepper = &engine->stepper;
    const Model *model = stepper->model;
    Census census = model_census(model);
    static const MatrixKind dense_kinds[] = {
        KIND_ATTENTION, KIND_DELTANET,     KIND_HYPER_CONNECTIONS,
        KIND_ROUTERS,   KIND_FEED_FORWARD, KIND_NGRAM_PROJECTIONS,
        KIND_OUTPUT};
    for (u32 i = 0; i < COUNT_OF(dense_kinds); i++)
        out->dense_bytes += kind_bytes(&census, dense_kinds[i]);
    u64 all_expert_bytes = kind_bytes(&census, KIND_EXPERTS);
    if (all_expert_bytes > 0)
        out->expert_bytes =
            all_expert_bytes / model->config->experts.count * model->config->experts.chosen;
    const Plan *plan = &stepper->passes->passes[PASS_DECODE].plan;
    for (u32 i = 0; i < plan->count; i++)
        out->state_bytes += state_bytes(&plan->ops[i], decode->depth + decode->steps / 2);

    Backend *backend = stepper->backend;
    if (!backend->is_host)
        out->vram_rate = stopwatch_read_rate(backend, engine->weights.at, engine->weights.bytes);
    // A model that fits in the processor's cache is judged by that. Where experts are left on disk,
    // there is no RAM to spare.
    bool reads_ram = backend->is_host || decode->experts.on_cpu > 0;
    return backend->finish(backend, err) &&
           (!reads_ram || engine->info.expert_frames > 0 ||
            bandwidth_of_ram(engine->workers, out->dense_bytes + all_expert_bytes, &out->ram_rate,
                             err));
}
