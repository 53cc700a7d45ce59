// rt/model/ngram_hash.h: which rows of an n-gram table a token and its predecessors select.
#pragma once
#include "fmt/config.h"

// A checkpoint stores these as I64 tensors.
typedef struct {
    i64 multipliers[CONFIG_MAX_NGRAM_SIZE];
    i64 head_rows[CONFIG_MAX_NGRAM_HEADS];
    i64 head_offsets[CONFIG_MAX_NGRAM_HEADS];
} NgramHash;

// The constants that transformers makes from the config. `previous` is the preceding n-gram
// layer's, and NULL for ordinal 0. Returns the rows that the table needs.
u64 ngram_hash_derive(NgramHash *hash, const ModelConfig *config, u32 ordinal,
                      const NgramHash *previous);

// False unless every row that can be selected is below `table_rows`.
MUST_USE bool ngram_hash_check(const NgramHash *hash, const ModelConfig *config, u64 table_rows,
                               Error *err);

// Writes one row for each head, for tokens[index].
void ngram_hash_rows(const NgramHash *hash, const NgramConfig *config, const u32 *tokens, u32 index,
                     u64 *rows);
