// rt/load/ftw.h: FreeToken's FTW folders. Their entries enter the catalog as slices under the names
// that a Hugging Face checkpoint uses, so the rest of the loader does not know of them.
#pragma once
#include "fmt/config.h"
#include "rt/load/catalog.h"

#define FTW_INDEX_NAME "freetoken_weight.json"
#define FTW_SCRATCH_BYTES (128 * MIB)
#define FTW_REMEDY "; use the checkpoint that this folder was converted from"

// True for an interrupted conversion too.
bool ftw_is_in(Arena scratch, const char *folder);
MUST_USE bool ftw_add(Catalog *catalog, Arena scratch, const char *folder, Error *err);

// Between ftw.c, which knows the container, and ftw_entries.c, which knows what entries mean.

typedef struct {
    ShardTensor tensor; // Its offset is in the stream.
    bool is_bank;
} FtwEntry;

typedef struct {
    Catalog *catalog;
    Arena scratch;
    ModelConfig config;
    Json index;
    Shard **shards;
    u64 *shard_starts; // In the stream, and then its length.
    u32 shard_count;
} Ftw;

// Catalogues a tensor whose offset is in the stream.
MUST_USE Tensor *ftw_add_tensor(const Ftw *ftw, ShardTensor tensor, Error *err);
MUST_USE bool ftw_add_dense(const Ftw *ftw, const ShardTensor *entry, Error *err);
MUST_USE bool ftw_add_bank(const Ftw *ftw, const ShardTensor *entry, Error *err);
