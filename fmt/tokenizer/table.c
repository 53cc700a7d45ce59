#include "fmt/tokenizer/table.h"
#include "rt/base/random.h"

u64 table_slot_count(u64 entries)
{
    u64 count = 2;
    while (count < 2 * entries)
        count *= 2;
    return count;
}

u64 table_hash_word(u64 word)
{
    return random_next(&(Random){word});
}

bool table_create(Arena *arena, u64 entries, TokenTable *table, Error *err)
{
    u64 count = table_slot_count(entries);
    *table = (TokenTable){TRY_NEW(arena, TokenSlot, count, err), count - 1};
    return table->slots;
}

static TokenSlot *slot_for(const TokenTable *table, Str key)
{
    u64 hash = key.length;
    for (u64 i = 0; i < key.length; i++)
        hash = hash * 257 + (u8)key.at[i];
    for (u64 i = table_hash_word(hash);; i++) {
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
