// The ordered table behind mappings, namespaces and scopes.
#include "fmt/jinja/value.h"

#define SMALL_CAPACITY 8 // Up to this, a scan beats hashing.

Value dict_create(Run *run, ValueKind kind)
{
    Dict *dict = RUN_NEW(run, Dict, 1);
    return dict ? (Value){.kind = kind, .dict = dict} : UNDEFINED;
}

// Keys of other types come only from a template's own literals, so they may all collide.
static u64 hash_of(Value key)
{
    return key.kind == VALUE_STRING ? str_hash(key.text) : 0;
}

static u32 *slot_for(Run *run, const Dict *dict, Value key)
{
    for (u64 i = hash_of(key);; i++) {
        u32 *slot = &dict->slots[i & (2 * dict->capacity - 1)];
        if (!*slot || value_equal(run, dict->entries[*slot - 1].key, key))
            return slot;
    }
}

Value *dict_find(Run *run, const Dict *dict, Value key)
{
    if (run->failed)
        return NULL;
    if (dict->slots) {
        u32 number = *slot_for(run, dict, key);
        return number ? &dict->entries[number - 1].value : NULL;
    }
    for (u32 i = 0; i < dict->count; i++)
        if (value_equal(run, dict->entries[i].key, key))
            return &dict->entries[i].value;
    return NULL;
}

static void grow(Run *run, Dict *dict)
{
    Dict grown = {.count = dict->count, .capacity = MAX(2, 2 * dict->capacity)};
    grown.entries = RUN_NEW(run, Entry, grown.capacity);
    if (grown.capacity > SMALL_CAPACITY)
        grown.slots = RUN_NEW(run, u32, 2 * (u64)grown.capacity);
    ASSERT(dict->entries || !dict->count);
    if (!grown.entries)
        return;
    for (u32 i = 0; i < dict->count && !run->failed; i++) {
        grown.entries[i] = dict->entries[i];
        if (grown.slots)
            *slot_for(run, &grown, grown.entries[i].key) = i + 1;
    }
    if (!run->failed)
        *dict = grown;
}

void dict_set(Run *run, Dict *dict, Value key, Value value)
{
    Value *known = dict_find(run, dict, key);
    if (known) {
        *known = value;
        return;
    }
    if (!run->failed && dict->count == dict->capacity)
        grow(run, dict);
    if (run->failed)
        return;
    ASSERT(dict->entries);
    dict->entries[dict->count++] = (Entry){key, value};
    if (dict->slots)
        *slot_for(run, dict, key) = dict->count;
}

Value dict_pairs(Run *run, const Dict *dict)
{
    Value *halves = RUN_NEW(run, Value, 2 * (u64)dict->count);
    Value pairs = value_sequence(run, VALUE_LIST, dict->count);
    for (u64 i = 0; halves && i < pairs.items.count; i++) {
        halves[2 * i] = dict->entries[i].key;
        halves[2 * i + 1] = dict->entries[i].value;
        pairs.items.at[i] = (Value){.kind = VALUE_TUPLE, .items = {&halves[2 * i], 2}};
    }
    return pairs;
}

// A stable merge sort.
static void sort_entries(Run *run, Entry *entries, u64 count, Entry *spare)
{
    if (count < 2)
        return;
    u64 half = count / 2;
    sort_entries(run, entries, half, spare);
    sort_entries(run, entries + half, count - half, spare);
    memcpy(spare, entries, half * sizeof *entries);
    for (u64 left = 0, right = half, to = 0; left < half; to++) {
        bool takes_right =
            right < count && value_order(run, entries[right].key, spare[left].key) < 0;
        entries[to] = takes_right ? entries[right++] : spare[left++];
    }
}

void dict_sort_pairs(Run *run, Items pairs, bool ignores_case)
{
    Entry *keyed = RUN_NEW(run, Entry, 2 * pairs.count);
    if (!keyed)
        return;
    for (u64 i = 0; i < pairs.count; i++) {
        Value key = pairs.at[i].items.at[0];
        if (ignores_case && key.kind == VALUE_STRING)
            key = string_change_case(run, key.text, false, false);
        keyed[i] = (Entry){key, pairs.at[i]};
    }
    sort_entries(run, keyed, pairs.count, keyed + pairs.count);
    for (u64 i = 0; i < pairs.count; i++)
        pairs.at[i] = keyed[i].value;
}
