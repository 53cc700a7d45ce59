#include "rt/op/expert_cache.h"

#include <criterion/criterion.h>
#include <stdio.h>

// One token's picks in one layer, as the GPU backend serves them. Returns the hits.
static u32 use(ExpertCache *cache, const u32 *experts, u32 count)
{
    u32 hits = 0;
    for (u32 i = 0; i < count; i++)
        expert_cache_hold(cache, experts[i], 1);
    for (u32 i = 0; i < count; i++) {
        if (expert_cache_slot(cache, experts[i]) != NO_SLOT)
            hits++;
        else
            expert_cache_admit(cache, experts[i], true);
    }
    for (u32 i = 0; i < count; i++)
        expert_cache_release(cache, experts[i]);
    return hits;
}

static void use_for_tokens(ExpertCache *cache, u32 expert, u32 tokens)
{
    for (u32 i = 0; i < tokens; i++) {
        expert_cache_advance(cache, 1);
        use(cache, &expert, 1);
    }
}

static bool holds(const ExpertCache *cache, u32 expert)
{
    return expert_cache_slot(cache, expert) != NO_SLOT;
}

Test(expert_cache, keeps_a_frequent_expert_over_a_recent_one)
{
    Arena arena = arena_reserve(MIB);
    ExpertCache *cache = expert_cache_new(&arena, 8, 2);
    use_for_tokens(cache, 0, 5);
    use_for_tokens(cache, 1, 1);
    use_for_tokens(cache, 2, 1);
    cr_assert(holds(cache, 0) && !holds(cache, 1) && holds(cache, 2));
}

Test(expert_cache, forgets_an_old_favourite_however_long_it_runs)
{
    Arena arena = arena_reserve(MIB);
    ExpertCache *cache = expert_cache_new(&arena, 8, 3);
    use_for_tokens(cache, 0, 20000);
    use_for_tokens(cache, 1, 1000);
    use_for_tokens(cache, 2, 1);
    use_for_tokens(cache, 3, 1);
    cr_assert(!holds(cache, 0) && holds(cache, 1) && holds(cache, 2) && holds(cache, 3));
}

Test(expert_cache, never_evicts_a_pick_for_another)
{
    Arena arena = arena_reserve(MIB);
    ExpertCache *cache = expert_cache_new(&arena, 8, 2);
    use_for_tokens(cache, 7, 1);
    cr_assert_eq(use(cache, (u32[]){4, 5, 7, 6}, 4), 1);
    cr_assert(holds(cache, 7) && holds(cache, 4) && !holds(cache, 5) && !holds(cache, 6));
}

Test(expert_cache, admits_a_prompts_expert_only_if_it_is_used_more)
{
    Arena arena = arena_reserve(MIB);
    ExpertCache *cache = expert_cache_new(&arena, 8, 1);
    use_for_tokens(cache, 0, 3);
    expert_cache_hold(cache, 1, 2);
    cr_assert_eq(expert_cache_admit(cache, 1, false), NO_SLOT);
    expert_cache_hold(cache, 2, 4);
    cr_assert_eq(expert_cache_admit(cache, 2, false), 0);
}

// Expert 0 stands for a later layer's. A half-life would take its 4 uses down to 2.
Test(expert_cache, a_prompt_ages_an_expert_only_once_it_has_passed_its_layer)
{
    Arena arena = arena_reserve(MIB);
    ExpertCache *cache = expert_cache_new(&arena, 8, 1);
    expert_cache_hold(cache, 0, 3);
    use(cache, &(u32){0}, 1);
    expert_cache_advance_lazily(cache, 200);
    expert_cache_hold(cache, 1, 3);
    cr_assert_eq(expert_cache_admit(cache, 1, false), NO_SLOT);
    expert_cache_release(cache, 0);
    cr_assert_eq(expert_cache_admit(cache, 1, false), 0);
}

Test(expert_cache, a_background_copy_needs_twice_the_victims_uses_and_a_victim_not_in_use)
{
    Arena arena = arena_reserve(MIB);
    ExpertCache *cache = expert_cache_new(&arena, 8, 1);
    use_for_tokens(cache, 5, 1);
    cr_assert_eq(expert_cache_victim(cache), 5);
    expert_cache_hold(cache, 1, 1.5f);
    cr_assert_not(expert_cache_deserves_slot(cache, 1));
    expert_cache_hold(cache, 1, 1);
    cr_assert(expert_cache_deserves_slot(cache, 1));
    expert_cache_hold(cache, 5, 0);
    cr_assert_not(expert_cache_deserves_slot(cache, 1));
}

// The rates to beat are LRU's, from the notes that come with the trace.
Test(expert_cache, beats_lru_when_the_topic_changes)
{
    enum {
        LAYERS = 48,
        EXPERTS = 512,
        CHOSEN = 10,
        TOKENS = 2048,
        WARM_UP = 512
    };
    static u16 trace[TOKENS][LAYERS][CHOSEN];
    FILE *file = popen( // NOLINT(cert-env33-c)
        "gzip -dc ../shared/data/routing/synthetic-flash-next-four-topics.u16.gz 2>/dev/null", "r");
    bool is_present = fread(trace, sizeof trace, 1, file) == 1;
    pclose(file);
    if (!is_present)
        cr_skip_test("no shared data");

    static const struct {
        u32 percent;
        f64 lru_rate;
    } sizes[] = {{10, 0.676}, {20, 0.817}, {30, 0.886}};
    for (u32 size = 0; size < COUNT_OF(sizes); size++) {
        Arena arena = arena_reserve(4 * MIB);
        ExpertCache *cache = expert_cache_new(&arena, LAYERS * EXPERTS,
                                              LAYERS * EXPERTS * sizes[size].percent / 100);
        u32 hits = 0;
        for (u32 token = 0; token < TOKENS; token++) {
            expert_cache_advance(cache, 1);
            for (u32 layer = 0; layer < LAYERS; layer++) {
                u32 picks[CHOSEN];
                for (u32 rank = 0; rank < CHOSEN; rank++)
                    picks[rank] = layer * EXPERTS + trace[token][layer][rank];
                hits += use(cache, picks, CHOSEN) * (token >= WARM_UP);
            }
        }
        f64 rate = (f64)hits / ((TOKENS - WARM_UP) * LAYERS * CHOSEN);
        cr_expect_gt(rate, sizes[size].lru_rate, "%u%%: %.4f", sizes[size].percent, rate);
    }
}
