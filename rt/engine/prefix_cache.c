#include "rt/engine/prefix_cache.h"

#include "rt/base/os.h"
#include "rt/base/random.h"

// A cut must save this part of a chunk, or the second where each pass streams the experts again.
#define GAIN_DIVISOR 16
#define STREAMING_GAIN_DIVISOR 4
#define MAX_CHUNK_SNAPSHOTS 8 // For one prompt.
#define IMAGE_KEY (1u << 31)  // Above every token id.

bool prefix_cache_open(PrefixCache *cache, Arena *arena, Backend *backend, const Passes *passes,
                       const MemoryPlan *plan, Error *err)
{
    bool streams =
        !backend->is_host && plan->cache_slots < workload_expert_count(&passes->workload);
    *cache = (PrefixCache){
        .is_recurrent = passes->layout.fixed.used > 0,
        .chunk_tokens = plan->prefill_tokens,
        .least_gain =
            (u32)ceil_div(plan->prefill_tokens, streams ? STREAMING_GAIN_DIVISOR : GAIN_DIVISOR),
    };
    if (!(cache->keys = os_map(sizeof(u32) * passes->layout.context, err)))
        return false;
    if (plan->reuses_prefixes)
        cache->store = prefix_store_open(arena, backend, passes, plan->prefix_cache_bytes, err);
    return cache->store || !plan->reuses_prefixes;
}

// What the store knows tokens by. All images share one id, so bits of their digests stand for it.
static const u32 *keys_of(const PrefixCache *cache, const u32 *tokens, u32 count)
{
    const Prompt *prompt = cache->prompt;
    if (prompt->image_count == 0)
        return tokens;
    memcpy(cache->keys, tokens, count * sizeof *tokens);
    for (u32 i = 0; i < prompt->image_count; i++) {
        const PromptImage *image = &prompt->images[i];
        Random bits = {image->digest};
        for (u32 index = image->first; index < image->first + image_tokens(image); index++)
            cache->keys[index] = IMAGE_KEY | (u32)random_next(&bits);
    }
    return cache->keys;
}

// The same prompt, sent again, resumes here. Both then run the same last pass, and so give the same
// bits, which is why models without fixed state are cut too.
static u32 choose_last_cut(const PrefixCache *cache, const Prompt *prompt, u32 resumed)
{
    u32 turn = prompt->landmarks.turn;
    bool is_near_end = turn >= MAX(resumed, 1) && turn < prompt->count &&
                       prompt->count - turn <= SHORT_PASS_TOKENS;
    return cache->is_recurrent && is_near_end ? turn : prompt->count - 1;
}

static void add_cut_if_it_pays(PrefixCache *cache, u32 resumed, Cut cut)
{
    u32 before = resumed;
    for (u32 i = 0; i < cache->plan.cut_count; i++)
        if (cache->plan.cuts[i].position <= cut.position)
            before = MAX(before, cache->plan.cuts[i].position);
    if (cut.position >= (u64)before + cache->least_gain && cut.position < cache->plan.last_cut)
        cache->plan.cuts[cache->plan.cut_count++] = cut;
}

static void plan_cuts(PrefixCache *cache, const Prompt *prompt, PrefixMatch match)
{
    cache->plan.last_cut = choose_last_cut(cache, prompt, match.resumed);
    cache->plan.cuts[cache->plan.cut_count++] = (Cut){cache->plan.last_cut, SNAPSHOT_TURN};
    cache->plan.last_snapshot = match.resumed;
    cache->plan.chunk_spacing = MAX(2 * cache->chunk_tokens, prompt->count / MAX_CHUNK_SNAPSHOTS);
    if (!cache->is_recurrent)
        return;

    const Landmarks *landmarks = &prompt->landmarks;
    const Cut marked[] = {{landmarks->system_end, SNAPSHOT_SYSTEM},
                          {landmarks->query_turn, SNAPSHOT_TURN},
                          {landmarks->turn, SNAPSHOT_TURN}};
    for (u32 i = 0; i < COUNT_OF(marked); i++) {
        prefix_store_renew(cache->store, marked[i].position);
        add_cut_if_it_pays(cache, match.resumed, marked[i]);
    }
    // Just after a turn's start lies an old answer, which the client has changed for good.
    if (match.kind != SNAPSHOT_TURN)
        add_cut_if_it_pays(cache, match.resumed, (Cut){match.matched, SNAPSHOT_FORK});
}

static const char *why_reuse_stopped(PrefixMatch match, u32 count)
{
    if (match.resumed == count - 1)
        return "the last token always runs";
    if (match.resumed < match.matched)
        return "no later snapshot";
    return "the rest is new";
}

Reuse prefix_cache_begin(PrefixCache *cache, const Generation *generation, u32 reach)
{
    const Prompt *prompt = &generation->prompt;
    u32 earlier_cut = cache->plan.last_cut;
    cache->plan.cut_count = 0;
    cache->prompt = prompt;
    // Keys alone must decide the state, and log-probabilities need every token to run.
    cache->is_kept =
        cache->store && generation->routing.tokens == 0 && !generation->prompt_logprobs;
    cache->may_hold = cache->is_kept;
    if (!cache->store)
        return (Reuse){0};
    if (!cache->is_kept) {
        prefix_store_find(cache->store, prompt->tokens, 0, 0);
        prefix_store_resume(cache->store, reach, true);
        return (Reuse){.reason = "this kind of request runs in full"};
    }

    PrefixMatch match =
        prefix_store_find(cache->store, keys_of(cache, prompt->tokens, prompt->count),
                          prompt->count, prompt->count - 1);
    if (generation->ticket) {
        cache->plan = cache->paused[generation->ticket];
        prefix_store_resume(cache->store, reach, true);
        prefix_store_release(cache->store, generation->ticket, false);
        return (Reuse){match.matched, match.resumed, "it was paused"};
    }
    plan_cuts(cache, prompt, match);
    // The latest answer's end is of no more use if this prompt goes past it, or replaces it.
    bool replaces_answer = match.shares_live >= earlier_cut && earlier_cut > 0;
    prefix_store_resume(cache->store, reach,
                        match.is_live ? match.resumed == cache->plan.last_cut : !replaces_answer);
    return (Reuse){match.matched, match.resumed, why_reuse_stopped(match, prompt->count)};
}

u32 prefix_cache_next_cut(const PrefixCache *cache, u32 first)
{
    u32 next = UINT32_MAX;
    for (u32 i = 0; i < cache->plan.cut_count; i++)
        if (cache->plan.cuts[i].position > first)
            next = MIN(next, cache->plan.cuts[i].position);
    return next;
}

void prefix_cache_passed(PrefixCache *cache, const u32 *tokens, u32 count)
{
    if (!cache->is_kept)
        return;
    const Cut *cut = NULL;
    for (u32 i = 0; i < cache->plan.cut_count; i++)
        if (cache->plan.cuts[i].position == count)
            cut = &cache->plan.cuts[i];
    const u32 *keys = keys_of(cache, tokens, count);
    if (cut || (count <= cache->plan.last_cut &&
                count - cache->plan.last_snapshot >= cache->plan.chunk_spacing)) {
        prefix_store_snapshot(cache->store, keys, count, cut ? cut->kind : SNAPSHOT_CHUNK);
        cache->plan.last_snapshot = count;
    }
    // Only a long pass hides the copies. The first token must not wait for them.
    if (count + cache->least_gain <= cache->plan.last_cut)
        prefix_store_copy_early(cache->store, keys, count);
}

u32 prefix_cache_hold(PrefixCache *cache, const u32 *tokens, u32 count)
{
    u32 ticket =
        cache->may_hold ? prefix_store_hold(cache->store, keys_of(cache, tokens, count), count) : 0;
    cache->may_hold = ticket != 0; // The state only grows.
    cache->paused[ticket] = cache->plan;
    return ticket;
}

void prefix_cache_end(PrefixCache *cache, const u32 *tokens, u32 count, bool has_fixed_state)
{
    if (cache->is_kept)
        prefix_store_leave(cache->store, keys_of(cache, tokens, count), count, has_fixed_state);
}

// Whatever the generation resumed from is under suspicion too.
void prefix_cache_fail(PrefixCache *cache)
{
    if (cache->store)
        prefix_store_clear(cache->store);
}
