#include "rt/engine/passes.h"

static void split_decode_plan(Passes *passes, u32 first_ops)
{
    Plan *rest = &passes->plans[PLAN_AFTER_ROWS];
    *rest = passes->plans[PASS_DECODE];
    rest->ops += first_ops;
    rest->count -= first_ops;
    passes->plans[PASS_DECODE].count = first_ops;
    passes->workload.plan_count++;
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
    out->workload =
        (Workload){out->plans, PASS_COUNT, model->expert_layers, model->expert_layer_count, 0};
    u32 first_ops = out->passes[PASS_DECODE].ops_before_rows;
    if (model->table_files && first_ops > 0)
        split_decode_plan(out, first_ops);
    return out;
}

u64 passes_logits_bytes(const Passes *passes)
{
    const Pass *batch = &passes->passes[PASS_BATCH_LOGITS];
    return sizeof(f32) * batch->plan.max_tokens * batch->logits.stride;
}
