#include "rt/engine/passes.h"

// A fill of the MTP layer's cache is this much shorter than a chunk, so that its buffers fit in
// those that the chunk has done with.
#define FILL_DIVISOR 4
#define SHORTEST_FILL (2 * DECODE_MAX_TOKENS)

static u32 add_plan(Passes *passes, Plan plan)
{
    ASSERT(passes->workload.plan_count < COUNT_OF(passes->plans));
    passes->plans[passes->workload.plan_count] = plan;
    return passes->workload.plan_count++;
}

static void split_decode_plan(Passes *passes, DecodePass *decode)
{
    u32 first_ops = decode->pass.ops_before_rows;
    Plan rest = decode->pass.plan;
    rest.ops += first_ops;
    rest.count -= first_ops;
    passes->plans[decode->plan].count = first_ops;
    decode->plan_after_rows = add_plan(passes, rest);
}

static void add_chained_plan(Arena *arena, const Model *model, Passes *passes, DecodePass *decode,
                             u32 ahead)
{
    if (!passes->layout.chains)
        return;
    Plan chained = model_chain(arena, model, &passes->layout, &passes->chain, &decode->pass, ahead);
    decode->chained_plan = add_plan(passes, chained);
    decode->masked_plan = add_plan(passes, model_masked_picks(arena, &passes->layout, chained));
}

static PassShape decode_shape(u32 tokens)
{
    return (PassShape){tokens, .has_layers = true, .has_logits = true, .is_decode = true};
}

static void add_decode_passes(Arena *arena, const Model *model, Passes *passes)
{
    ASSERT(passes->layout.max_drafts < DECODE_MAX_TOKENS);
    passes->decodes[0] = (DecodePass){passes->passes[PASS_DECODE], PASS_DECODE};
    for (u32 drafts = 0; drafts <= passes->layout.max_drafts; drafts++) {
        DecodePass *decode = &passes->decodes[drafts];
        if (drafts > 0) {
            decode->pass = model_build(arena, model, &passes->layout, decode_shape(1 + drafts));
            decode->plan = add_plan(passes, decode->pass.plan);
        }
        if (model->table_files && decode->pass.ops_before_rows > 0)
            split_decode_plan(passes, decode);
        add_chained_plan(arena, model, passes, decode, 0);
    }
}

// Each takes the same state, which follows that of `before`.
static DecodePass add_mtp_pass(Arena *arena, const Model *model, Passes *passes,
                               const Layout *before, MtpShape shape)
{
    passes->layout.fixed = before->fixed;
    passes->layout.growing = before->growing;
    Pass pass = mtp_build(arena, model, &passes->layout, shape);
    return (DecodePass){pass, add_plan(passes, pass.plan)};
}

static void add_mtp_passes(Arena *arena, const Model *model, Passes *passes)
{
    MtpPasses *mtp = &passes->mtp;
    const Pass *prefill = &passes->passes[PASS_PREFILL];
    u32 fill_tokens = MAX(prefill->plan.max_tokens / FILL_DIVISOR, SHORTEST_FILL);
    u32 stride = prefill->residual.stride;
    Region spare = {passes->layout.work.start, prefill->spare_work};
    mtp->states = (Rows){region_take(&spare, sizeof(f32) * fill_tokens * stride), stride};
    mtp->last_state = region_take(&passes->layout.fixed, sizeof(f32) * stride);

    Layout before = passes->layout;
    MtpShape shape = {fill_tokens, mtp->states, .work_offset = spare.used};
    mtp->fill = add_mtp_pass(arena, model, passes, &before, shape);
    shape.is_decode = true;
    for (u32 i = 0; i < before.max_drafts; i++) {
        shape.max_tokens = i + 1;
        mtp->catch_ups[i] = add_mtp_pass(arena, model, passes, &before, shape);
    }
    for (u32 i = 0; i < before.max_drafts; i++) {
        shape = (MtpShape){1, {i == 0 ? mtp->last_state : NULL, stride}, true, true, spare.used};
        mtp->steps[i] = add_mtp_pass(arena, model, passes, &before, shape);
        add_chained_plan(arena, model, passes, &mtp->steps[i], 1);
    }
}

static void build_pass(Arena *arena, const Model *model, Passes *passes, PassKind kind,
                       PassShape shape)
{
    passes->passes[kind] = model_build(arena, model, &passes->layout, shape);
    passes->plans[kind] = passes->passes[kind].plan;
}

Passes *passes_build(Arena *arena, const Model *model, Layout layout, u32 prefill_tokens)
{
    Passes *out = NEW(arena, Passes, 1);
    out->layout = layout;
    out->workload =
        (Workload){out->plans, PASS_COUNT, model->expert_layers, model->expert_layer_count, 0};
    out->chain = chain_tables_take(arena, model, &out->layout.work);
    build_pass(arena, model, out, PASS_DECODE, decode_shape(1));
    add_decode_passes(arena, model, out);
    build_pass(arena, model, out, PASS_LAST_LOGITS, (PassShape){1, .has_logits = true});
    build_pass(arena, model, out, PASS_BATCH_LOGITS,
               (PassShape){MIN(BATCH_LOGITS_ROWS, prefill_tokens), .has_logits = true});
    // Last, so that the MTP layer's work may reach past its own.
    build_pass(arena, model, out, PASS_PREFILL, (PassShape){prefill_tokens, .has_layers = true});
    if (model->mtp)
        add_mtp_passes(arena, model, out);
    out->stripes = stripes_find(arena, &out->plans[PASS_PREFILL], &out->mtp.fill.pass.plan);
    out->feed_bytes = out->layout.feed.used;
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
    add_plan(passes, pass.plan);
    passes->feed_bytes = MAX(passes->feed_bytes, layout.feed.used);
}

u32 passes_unshared_tokens(const Passes *passes)
{
    const Workload *workload = &passes->workload;
    u32 count = workload->shared_slot_count;
    return count > 0 ? workload->shared_slots[count - 1].most_tokens : passes->layout.context;
}

u64 passes_logits_bytes(const Passes *passes)
{
    const Pass *batch = &passes->passes[PASS_BATCH_LOGITS];
    u32 rows = MAX(batch->plan.max_tokens, 1 + passes->layout.max_drafts);
    return sizeof(f32) * rows * batch->logits.stride;
}
