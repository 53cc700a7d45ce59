#include "fmt/tokenizer/table.h"

u64 table_slot_count(u64 entries)
{
    u64 count = 2;
    while (count < 2 * entries)
        count *= 2;
    return count;
}

bool table_create(Arena *arena, u64 entries, TokenTable *table, Error *err)
{
    u64 count = table_slot_count(entries);
    *table = (TokenTable){TRY_NEW(arena, TokenSlot, count, err), count - 1};
    return table->slots;
}

static TokenSlot *slot_for(const TokenTable *table, Str key)
{
    for (u64 i = str_hash(key);; i++) {
        TokenSlot *slot = &table->slots[i & table->mask];
        if (!slot->key || str_equal((Str){slot->key, slot->key_length}, key))
            return slot;
    }
}

void table_put(TokenTable *table, Str key, u32 id)
{
    *slot_for(table, key) = (TokenSlot){key.at, (u32)key.length, id};
}

u32 table_get(const TokenTable *table, Str key)
{
    const TokenSlot *slot = slot_for(table, key);
    return slot->key ? slot->id : NO_TOKEN;
}
