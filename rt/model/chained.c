// A chained plan looks up its tokens' rows and picks the next token itself, so one run can follow
// another without the host.
#include "rt/model/blocks.h"

ChainTables chain_tables_take(Arena *arena, const Model *model, Region *region)
{
    ChainTables out = {.rules = region_take(region, sizeof(SampleRules))};
    out.embeddings = region_take(region, sizeof(ShardAddress));
    out.ngrams = NEW(arena, ChainedNgram, model->ngram_count);
    for (u32 i = 0; i < model->ngram_count; i++) {
        out.ngrams[i].hash = region_take(region, sizeof(NgramHash));
        out.ngrams[i].shards =
            region_take(region, sizeof(ShardAddress) * model->ngrams[i].table.shard_count);
    }
    return out;
}

static LookUpOp look_up_ngram(const Model *model, const Layout *layout, const ChainedNgram *chained,
                              const Table *table, Rows out)
{
    const NgramConfig *config = &model->config->ngram;
    const NgramHash *hash = chained->hash;
    LookUpOp op = {layout->shared.tokens, .shards = chained->shards, table->shards[0],
                   config->heads, .out = out};
    op.shard.rows = table->shard_rows;
    op.hash = (RowHash){hash->multipliers, hash->head_rows, hash->head_offsets,
                        config->heads_per_size, config->eos_token};
    return op;
}

Plan model_chain(Arena *arena, const Model *model, Layout *layout, const ChainTables *tables,
                 const Pass *fed, u32 ahead)
{
    Pass pass = *fed;
    pass.plan.ops = NEW(arena, Op, fed->plan.count + 1);
    pass.plan.count = 0;
    Builder builder = {model, model->config, layout, &pass, fed->plan.count + 1};
    SharedTokens shared = layout->shared;
    LookUpOp embed = {shared.tokens,     ahead, tables->embeddings,
                      model->embeddings, 1,     .out = builder_fed_embeddings(&builder)};
    builder_add(&builder, (Op){OP_LOOK_UP, .look_up = embed});

    u32 ordinal = 0;
    for (u32 i = 0; i < fed->plan.count; i++) {
        Op op = fed->plan.ops[i];
        if (op.kind == OP_DEQUANTIZE) {
            op = (Op){OP_LOOK_UP,
                      .look_up = look_up_ngram(model, layout, &tables->ngrams[ordinal],
                                               &model->ngrams[ordinal].table, op.dequantize.out)};
            ordinal++;
        } else if (op.kind == OP_PEAKS) {
            op = (Op){OP_SAMPLE,
                      .sample = {op.peaks.rows, op.peaks.width, tables->rules, shared.seen,
                                 shared.tokens, ahead, pass.plan.max_tokens == 1, shared.picks}};
        }
        builder_add(&builder, op);
    }
    return pass.plan;
}

Plan model_masked_picks(Arena *arena, const Layout *layout, Plan chained)
{
    Op *pick = NEW(arena, Op, 1);
    *pick = chained.ops[chained.count - 1];
    ASSERT(pick->kind == OP_SAMPLE);
    pick->sample.allowed = layout->shared.allowed;
    chained.ops = pick;
    chained.count = 1;
    return chained;
}
