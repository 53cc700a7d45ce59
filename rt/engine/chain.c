#include "rt/engine/chain.h"

#include "rt/base/os.h"

static SharedTokens divide(u32 *start, u32 seen_words)
{
    u32 *picks = start + 2 * (u64)seen_words;
    return (SharedTokens){.seen = start, start + seen_words, picks, picks + SAMPLE_PICKS};
}

// One of Model.looked_up, and where the backend has it.
typedef struct {
    const u8 *host;
    u64 bytes;
    const u8 *in_backend;
} Mapping;

// Files place tensors at any byte, and a GPU reads only aligned values.
static const u8 *translate(const Mapping *mappings, const u8 *host, u64 alignment)
{
    for (const Mapping *mapping = mappings; mapping < mappings + HOST_AREAS; mapping++) {
        u64 offset = (uintptr_t)host - (uintptr_t)mapping->host;
        if (offset < mapping->bytes && mapping->in_backend && offset % alignment == 0)
            return mapping->in_backend + offset;
    }
    return NULL;
}

static bool reach_shard(const Mapping *mappings, const Weight *shard, ShardAddress *out)
{
    u64 code_bytes = CODE_FORMAT(shard->format) == FORMAT_BF16 ? sizeof(bf16) : 1;
    u64 scale_bytes = shard->format == FORMAT_BLOCK_FP8 ? sizeof(f32) : code_bytes;
    *out = (ShardAddress){translate(mappings, shard->codes, code_bytes),
                          translate(mappings, shard->scales, scale_bytes)};
    return out->codes && (out->scales || !shard->scales);
}

static bool reach_tables(Chain *chain, Arena *arena, const Model *model, Backend *backend)
{
    Mapping mappings[HOST_AREAS];
    for (u32 i = 0; i < HOST_AREAS; i++) {
        HostArea area = model->looked_up[i];
        u64 bytes = round_up(area.bytes, PAGE_BYTES);
        mappings[i] =
            (Mapping){area.at, bytes, bytes ? backend->map(backend, area.at, bytes) : NULL};
    }
    u64 count = 1;
    for (u32 i = 0; i < model->ngram_count; i++)
        count += model->ngrams[i].table.shard_count;
    ShardAddress *next = chain->shards = NEW(arena, ShardAddress, count);
    bool is_reached = reach_shard(mappings, &model->embeddings, next++);
    for (u32 i = 0; i < model->ngram_count; i++) {
        const Table *table = &model->ngrams[i].table;
        for (u32 shard = 0; shard < table->shard_count; shard++)
            is_reached = is_reached && reach_shard(mappings, &table->shards[shard], next++);
    }
    return is_reached;
}

bool chain_map(Chain *chain, Arena *arena, const Model *model, Backend *backend, Layout *layout,
               Error *err)
{
    u32 seen_words = (u32)round_up(model->config->vocabulary, SAMPLE_BLOCK_IDS) / 32;
    u64 bytes =
        round_up(sizeof(u32) * (2 * seen_words + SAMPLE_PICKS + layout->context), PAGE_BYTES);
    u32 *host = os_map(bytes, err);
    if (!host)
        return false;
    *chain = (Chain){divide(host, seen_words), .seen_words = seen_words};
    u32 *mapped = layout->chains ? backend->map(backend, host, bytes) : NULL;
    layout->chains = mapped && reach_tables(chain, arena, model, backend);
    if (layout->chains)
        layout->shared = divide(mapped, seen_words);
    return true;
}

void chain_upload(const Chain *chain, const Model *model, Backend *backend,
                  const ChainTables *tables)
{
    const ShardAddress *next = chain->shards;
    backend->upload(backend, tables->embeddings, next++, sizeof *next);
    for (u32 i = 0; i < model->ngram_count; i++) {
        const NgramWeights *ngram = &model->ngrams[i];
        backend->upload(backend, tables->ngrams[i].hash, &ngram->hash, sizeof ngram->hash);
        backend->upload(backend, tables->ngrams[i].shards, next,
                        ngram->table.shard_count * sizeof *next);
        next += ngram->table.shard_count;
    }
}
