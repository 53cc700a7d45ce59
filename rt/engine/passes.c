#include "rt/engine/passes.h"

static void split_decode_plan(Passes *passes, u32 first_ops)
{
    Plan *rest = &passes->plans[PLAN_AFTER_ROWS];
    *rest = passes->plans[PASS_DECODE];
    rest->ops += first_ops;
    rest->count -= first_ops;
    passes->plans[PASS_DECODE].count = first_ops;
    passes->workload.plan_count++;
    passes->splits_decode = true;
}

Passes *passes_build(Arena *arena, const Model *model, Layout layout, u32 prefill_tokens)
{
    const PassShape shapes[PASS_COUNT] = {
        [PASS_DECODE] = {DECODE_MAX_TOKENS, .has_layers = true, .has_logits = true},
        [PASS_PREFILL] = {prefill_tokens, .has_layers = true},
        [PASS_LAST_LOGITS] = {1, .has_logits = true},
        [PASS_BATCH_LOGITS] = {MIN(BATCH_LOGITS_ROWS, prefill_tokens), .has_logits = true},
    };
    Passes *out = NEW(arena, Passes, 1);
    out->layout = layout;
    for (u32 kind = 0; kind < PASS_COUNT; kind++) {
        out->passes[kind] = model_build(arena, model, &out->layout, shapes[kind]);
        out->plans[kind] = out->passes[kind].plan;
    }
    out->feed_bytes = out->layout.feed.used;
    out->workload =
        (Workload){out->plans, PASS_COUNT, model->expert_layers, model->expert_layer_count, 0};
    u32 first_ops = out->passes[PASS_DECODE].ops_before_rows;
    if (model->table_files && first_ops > 0)
        split_decode_plan(out, first_ops);
    return out;
}

void passes_add_long(Arena *arena, const Model *model, Passes *passes)
{
    ASSERT(passes->long_count < MAX_LONG_PASSES);
    u32 tokens = passes->plans[PASS_PREFILL].max_tokens << (passes->long_count + 1);
    PassShape shape = {MIN(tokens, passes->layout.context), .has_layers = true};

    // The work follows the feed, whose size a first build finds.
    Layout layout = passes->layout;
    layout.feed = layout.work = (Region){(uintptr_t)passes->workload.cache_memory};
    Arena scratch = *arena;
    model_build(&scratch, model, &layout, shape);
    layout.work.used = layout.feed.used;
    layout.feed.used = 0;
    Pass pass = model_build(arena, model, &layout, shape);

    pass.plan.borrowed_bytes = layout.work.used;
    passes->long_passes[passes->long_count++] = pass;
    passes->plans[passes->workload.plan_count++] = pass.plan;
    passes->feed_bytes = MAX(passes->feed_bytes, layout.feed.used);
}

u64 passes_logits_bytes(const Passes *passes)
{
    const Pass *batch = &passes->passes[PASS_BATCH_LOGITS];
    return sizeof(f32) * batch->plan.max_tokens * batch->logits.stride;
}
