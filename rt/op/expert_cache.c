#include "rt/op/expert_cache.h"

#define HALF_LIFE_TOKENS 12
// On replayed traces with a tenth cached, this saves most copies for a few more misses.
#define DESERVING_RATIO 2
#define EMPTY_SCORE (-1.0f)
#define HELD_SCORE F32_INFINITY

struct ExpertCache {
    u32 expert_count;
    u32 slot_count;
    // New uses weigh more and more, which ages the old ones without touching them.
    f32 use_weight;
    f32 *scores;  // [expert], kept after eviction.
    u32 *slot_of; // [expert]
    u32 *owners;  // [slot]
    f32 *slot_scores;
    // A tournament: node n holds the lower-scored slot of nodes 2n and 2n + 1, and node
    // slot_count + s is slot s. Node 1 is the next victim.
    u32 *winners;
};

static void play(ExpertCache *cache, u64 node)
{
    u32 left = cache->winners[2 * node];
    u32 right = cache->winners[2 * node + 1];
    cache->winners[node] = cache->slot_scores[right] < cache->slot_scores[left] ? right : left;
}

static void set_slot_score(ExpertCache *cache, u32 slot, f32 score)
{
    if (slot == NO_SLOT)
        return;
    cache->slot_scores[slot] = score;
    for (u32 node = (cache->slot_count + slot) / 2; node > 0; node /= 2)
        play(cache, node);
}

ExpertCache *expert_cache_new(Arena *arena, u32 expert_count, u32 slot_count)
{
    ExpertCache *cache = NEW(arena, ExpertCache, 1);
    *cache = (ExpertCache){
        .expert_count = expert_count,
        .slot_count = slot_count,
        .use_weight = 1,
        .scores = NEW(arena, f32, expert_count),
        .slot_of = NEW(arena, u32, expert_count),
        .owners = NEW(arena, u32, slot_count),
        .slot_scores = NEW(arena, f32, slot_count),
        .winners = NEW(arena, u32, 2 * (u64)slot_count),
    };
    for (u32 expert = 0; expert < expert_count; expert++)
        cache->slot_of[expert] = NO_SLOT;
    for (u32 slot = 0; slot < slot_count; slot++) {
        cache->owners[slot] = NO_EXPERT;
        cache->slot_scores[slot] = EMPTY_SCORE;
        cache->winners[slot_count + slot] = slot;
    }
    for (u32 node = slot_count; node > 1; node--)
        play(cache, node - 1);
    return cache;
}

u32 expert_cache_slot(const ExpertCache *cache, u32 expert)
{
    return cache->slot_of[expert];
}

// Scaling by a power of two keeps the order, and so the tournament.
static void rescale(ExpertCache *cache, f32 factor)
{
    cache->use_weight *= factor;
    for (u32 expert = 0; expert < cache->expert_count; expert++)
        cache->scores[expert] *= factor;
    for (u32 slot = 0; slot < cache->slot_count; slot++)
        cache->slot_scores[slot] *= factor;
}

static f32 weight_growth(u32 tokens)
{
    return (f32)pow(2, (f64)MIN(tokens, HALF_LIFE_TOKENS) / HALF_LIFE_TOKENS);
}

f32 expert_cache_advance(ExpertCache *cache, u32 tokens)
{
    cache->use_weight *= weight_growth(tokens);
    if (cache->use_weight > 0x1p64f)
        rescale(cache, 0x1p-32f);
    return (f32)MIN(tokens, HALF_LIFE_TOKENS) / (f32)tokens;
}

f32 expert_cache_advance_lazily(ExpertCache *cache, u32 tokens)
{
    f32 growth = weight_growth(tokens);
    for (u32 slot = 0; slot < cache->slot_count; slot++) {
        if (cache->owners[slot] != NO_EXPERT)
            cache->slot_scores[slot] *= growth;
    }
    return expert_cache_advance(cache, tokens);
}

void expert_cache_hold(ExpertCache *cache, u32 expert, f32 uses)
{
    cache->scores[expert] += uses * cache->use_weight;
    set_slot_score(cache, cache->slot_of[expert], HELD_SCORE);
}

void expert_cache_release(ExpertCache *cache, u32 expert)
{
    set_slot_score(cache, cache->slot_of[expert], cache->scores[expert]);
}

f32 expert_cache_uses(const ExpertCache *cache, u32 expert)
{
    return cache->scores[expert] / cache->use_weight;
}

void expert_cache_set_uses(ExpertCache *cache, u32 expert, f32 uses)
{
    cache->scores[expert] = uses * cache->use_weight;
    expert_cache_release(cache, expert);
}

u32 expert_cache_victim(const ExpertCache *cache)
{
    return cache->slot_count > 0 ? cache->owners[cache->winners[1]] : NO_EXPERT;
}

bool expert_cache_deserves_slot(const ExpertCache *cache, u32 expert)
{
    return cache->slot_count > 0 && cache->slot_of[expert] == NO_SLOT &&
           cache->scores[expert] > DESERVING_RATIO * cache->slot_scores[cache->winners[1]];
}

u32 expert_cache_admit(ExpertCache *cache, u32 expert, bool always)
{
    ASSERT(cache->slot_of[expert] == NO_SLOT);
    if (cache->slot_count == 0)
        return NO_SLOT;
    u32 slot = cache->winners[1];
    if (cache->slot_scores[slot] >= (always ? HELD_SCORE : cache->scores[expert]))
        return NO_SLOT;
    if (cache->owners[slot] != NO_EXPERT)
        cache->slot_of[cache->owners[slot]] = NO_SLOT;
    cache->owners[slot] = expert;
    cache->slot_of[expert] = slot;
    set_slot_score(cache, slot, HELD_SCORE);
    return slot;
}

u32 expert_cache_lend(ExpertCache *cache, u32 slot)
{
    ASSERT(cache->slot_scores[slot] != HELD_SCORE);
    u32 evicted = cache->owners[slot];
    if (evicted != NO_EXPERT)
        cache->slot_of[evicted] = NO_SLOT;
    cache->owners[slot] = NO_EXPERT;
    set_slot_score(cache, slot, HELD_SCORE);
    return evicted;
}

void expert_cache_take_back(ExpertCache *cache, u32 slot)
{
    set_slot_score(cache, slot, EMPTY_SCORE);
}
