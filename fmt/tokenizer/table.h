// fmt/tokenizer/table.h: a hash table of fixed size from strings to token ids.
#pragma once
#include "rt/base/str.h"

#define NO_TOKEN UINT32_MAX

typedef struct {
    const char *key; // NULL in a free slot.
    u32 key_length;
    u32 id;
} TokenSlot;

typedef struct {
    TokenSlot *slots;
    u64 mask;
} TokenTable;

// A power of two that leaves at least half of the slots free.
u64 table_slot_count(u64 entries);

MUST_USE bool table_create(Arena *arena, u64 entries, TokenTable *table, Error *err);
// Borrows `key`, and replaces an earlier id.
void table_put(TokenTable *table, Str key, u32 id);
// NO_TOKEN when absent.
u32 table_get(const TokenTable *table, Str key);
