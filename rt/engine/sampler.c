#include "rt/engine/sampler.h"

#include <float.h>

#include "rt/engine/sampler_state.h"
#include "rt/op/reference.h"

// Sums are taken a block at a time, which keeps them accurate and lets a draw skip whole blocks.
#define BLOCK_VALUES 512
// Below this, dividing by the temperature could overflow, and changes nothing that greed would not.
#define GREEDY_TEMPERATURE 1e-5f

Sampler *sampler_open(Arena *arena, u32 vocabulary)
{
    Sampler *sampler = NEW(arena, Sampler, 1);
    sampler->kernels = vector_best();
    sampler->vocabulary = vocabulary;
    sampler->seen = NEW(arena, Seen, vocabulary);
    sampler->seen_slots = NEW(arena, u32, vocabulary);
    sampler->ranked = NEW(arena, Ranked, vocabulary);
    sampler->weights = NEW(arena, f32, vocabulary);
    sampler->block_sums = NEW(arena, f32, ceil_div(vocabulary, BLOCK_VALUES));
    sampler->kept = NEW(arena, f32, vocabulary);
    sampler->kept_groups = NEW(arena, u32, ceil_div(vocabulary, PEAK_GROUP));
    return sampler;
}

static bool penalises_repetition(const Sampling *sampling)
{
    return sampling->repetition_penalty > 0 && sampling->repetition_penalty != 1;
}

static bool has_penalties(const Sampling *sampling)
{
    return penalises_repetition(sampling) || sampling->presence_penalty != 0 ||
           sampling->frequency_penalty != 0;
}

static Seen *see(Sampler *sampler, u32 id)
{
    if (sampler->seen_slots[id] == 0) {
        sampler->seen[sampler->seen_count++] = (Seen){.id = id};
        sampler->seen_slots[id] = sampler->seen_count;
    }
    return &sampler->seen[sampler->seen_slots[id] - 1];
}

void sampler_begin(Sampler *sampler, const Generation *generation)
{
    u32 id_limit = generation->id_limit;
    sampler->id_limit = id_limit ? MIN(id_limit, sampler->vocabulary) : sampler->vocabulary;
    sampler->top_logprobs = MIN(MIN(generation->top_logprobs, MAX_TOP_LOGPROBS), sampler->id_limit);
    sampler->sampling = generation->sampling;
    sampler->allowed_tokens = generation->allowed_tokens;
    sampler->context = generation->context;
    sampler->random = (Random){generation->sampling.seed};

    while (sampler->seen_count > 0)
        sampler->seen_slots[sampler->seen[--sampler->seen_count].id] = 0;
    if (penalises_repetition(&sampler->sampling))
        for (u32 i = 0; i < generation->prompt.count; i++)
            see(sampler, generation->prompt.tokens[i])->is_repeated = true;
    for (u32 i = 0; i < sampler->sampling.bias_count; i++) {
        LogitBias bias = sampler->sampling.biases[i];
        ASSERT(bias.id < sampler->vocabulary);
        see(sampler, bias.id)->bias = bias.bias;
    }
    if (has_penalties(&sampler->sampling))
        for (u32 i = generation->answered; i > 0; i--)
            see(sampler, generation->prompt.tokens[generation->prompt.count - i])->generated++;
}

u64 sampler_next_seed(const Sampler *sampler)
{
    return sampler->random.state;
}

static void apply_penalties(Sampler *sampler, f32 *logits)
{
    const Sampling *sampling = &sampler->sampling;
    f64 repetition = penalises_repetition(sampling) ? sampling->repetition_penalty : 1;
    for (Seen *seen = sampler->seen; seen < sampler->seen + sampler->seen_count; seen++) {
        seen->logit = logits[seen->id];
        if (!__builtin_isfinite(seen->logit))
            continue;
        f64 logit = (f64)seen->logit + seen->bias;
        if (seen->is_repeated || seen->generated > 0)
            logit = logit > 0 ? logit / repetition : logit * repetition;
        if (seen->generated > 0)
            logit -=
                sampling->presence_penalty + (f64)sampling->frequency_penalty * seen->generated;
        logits[seen->id] = (f32)MIN(MAX(logit, -FLT_MAX), FLT_MAX);
        f32 *peak = &logits[sampler->vocabulary + seen->id / PEAK_GROUP];
        if (seen->logit == *peak || logits[seen->id] > *peak)
            *peak = UNKNOWN_PEAK;
    }
}

// Fills sampler->weights and the sums of its blocks, and returns their total.
static f64 weigh(Sampler *sampler, const f32 *logits, u32 count, f32 largest, f32 temperature)
{
    f64 total = 0;
    for (u32 at = 0; at < count; at += BLOCK_VALUES) {
        f32 sum =
            sampler->kernels->exp_sum(sampler->weights + at, logits + at,
                                      MIN(BLOCK_VALUES, count - at), largest, 1 / temperature);
        sampler->block_sums[at / BLOCK_VALUES] = sum;
        total += sum;
    }
    return total;
}

// Takes those sums again, of the weights above `floor` alone.
static f64 sum_above(Sampler *sampler, u32 count, f32 floor)
{
    f64 total = 0;
    for (u32 at = 0; at < count; at += BLOCK_VALUES) {
        f32 sum = sampler->kernels->sum_above(sampler->weights + at, MIN(BLOCK_VALUES, count - at),
                                              floor);
        sampler->block_sums[at / BLOCK_VALUES] = sum;
        total += sum;
    }
    return total;
}

// Draws among the weights above `floor`, which sum to `mass`. Should rounding leave something over
// at the end, the last candidate takes it.
static u32 draw(Sampler *sampler, u32 count, f32 floor, f64 mass)
{
    f64 left = random_unit(&sampler->random) * mass;
    u32 first = 0;
    f64 in_block = 0;
    for (u32 at = 0; at < count && left >= 0; at += BLOCK_VALUES) {
        if (sampler->block_sums[at / BLOCK_VALUES] > 0) {
            first = at;
            in_block = left;
            left -= sampler->block_sums[at / BLOCK_VALUES];
        }
    }
    u32 drawn = first;
    for (u32 i = first; i < MIN(first + BLOCK_VALUES, count) && in_block >= 0; i++) {
        if (sampler->weights[i] > floor) {
            drawn = i;
            in_block -= sampler->weights[i];
        }
    }
    return drawn;
}

// Just below min_p, so that a weight equal to it stays.
static f32 floor_of(const Sampling *sampling)
{
    return sampling->min_p > 0 ? MIN(sampling->min_p, 1) * (1 - FLT_EPSILON) : 0;
}

// Top-p needs no sorting: a token is in the nucleus if those likelier than it hold less than p. If
// a drawn token is not, neither is any that is less likely, and the next draw is among the others.
static u32 sample(Sampler *sampler, const f32 *logits, u32 count, f32 largest)
{
    const Sampling *sampling = &sampler->sampling;
    f64 total = weigh(sampler, logits, count, largest, sampling->temperature);
    f32 floor = floor_of(sampling);
    f64 mass = floor > 0 ? sum_above(sampler, count, floor) : total;
    for (;;) {
        u32 drawn = draw(sampler, count, floor, mass);
        if (sampling->top_p >= 1)
            return drawn;
        floor = sampler->weights[drawn];
        mass = sum_above(sampler, count, floor);
        if (mass == 0 || mass < sampling->top_p * total)
            return drawn;
    }
}

// 0 where it is off.
static u32 top_k_of(const Sampling *sampling)
{
    return sampling->temperature < GREEDY_TEMPERATURE ? 1 : sampling->top_k;
}

// A few candidates are drawn as a SampleOp draws them.
static bool races(const Sampling *sampling)
{
    return top_k_of(sampling) > 0 && top_k_of(sampling) <= SAMPLE_MAX_TOP_K;
}

static SampleRules rules_of(const Sampler *sampler)
{
    const Sampling *sampling = &sampler->sampling;
    return (SampleRules){
        .inverse_temperature = 1 / MAX(sampling->temperature, GREEDY_TEMPERATURE),
        .top_p = sampling->top_p < 1 ? sampling->top_p : 2,
        .floor = floor_of(sampling),
        .presence_penalty = sampling->presence_penalty,
        .top_k = MIN(top_k_of(sampling), sampler->id_limit),
        .id_limit = sampler->id_limit,
    };
}

// Among the first `count` of sampler->ranked.
static u32 race(Sampler *sampler, u32 count, bool are_kept)
{
    u32 ids[SAMPLE_MAX_TOP_K];
    f32 logits[SAMPLE_MAX_TOP_K];
    for (u32 i = 0; i < count; i++) {
        Ranked ranked = sampler->ranked[i];
        ids[i] = are_kept ? id_of_kept(sampler, ranked.index) : ranked.index;
        logits[i] = ranked.value;
    }
    SampleRules rules = rules_of(sampler);
    return reference_race(&rules, random_next(&sampler->random), ids, logits, count);
}

static bool refuse_format(Error *err)
{
    return fail(err, ERR_INPUT, "the model can give no token that the output's format allows");
}

static bool choose(Sampler *sampler, f32 *logits, u32 *token, Error *err)
{
    u32 count = sampler->id_limit;
    u32 top_k = top_k_of(&sampler->sampling);
    const u64 *allowed = sampler->allowed_tokens ? sampler->allowed_tokens(sampler->context) : NULL;
    if (allowed) {
        count = sampler_keep_best_allowed(sampler, logits, allowed, top_k);
        logits = sampler->kept;
        if (count == 0)
            return refuse_format(err);
    }
    bool has_top_k = races(&sampler->sampling) || (top_k > 0 && top_k < count);
    top_k = MIN(top_k, count);
    if (!(allowed ? sampler_rank : sampler_rank_by_peaks)(sampler, logits, count,
                                                          has_top_k ? top_k : 1, err))
        return false;

    if (races(&sampler->sampling)) {
        *token = race(sampler, top_k, allowed);
        return true;
    }
    const Ranked *ranked = sampler->ranked;
    if (has_top_k) {
        for (u32 i = 0; i < top_k; i++)
            sampler->weights[i] = ranked[i].value;
        *token = ranked[sample(sampler, sampler->weights, top_k, ranked[0].value)].index;
    } else {
        *token = sample(sampler, logits, count, ranked[0].value);
    }
    if (allowed)
        *token = id_of_kept(sampler, *token);
    return true;
}

static bool choose_with_penalties(Sampler *sampler, f32 *logits, u32 *token, Error *err)
{
    apply_penalties(sampler, logits);
    bool is_chosen = choose(sampler, logits, token, err);
    for (u32 i = 0; i < sampler->seen_count; i++)
        logits[sampler->seen[i].id] = sampler->seen[i].logit;
    return is_chosen;
}

bool sampler_pick(Sampler *sampler, f32 *logits, u32 *token, Error *err)
{
    bool is_chosen = choose_with_penalties(sampler, logits, token, err);
    if (is_chosen && has_penalties(&sampler->sampling))
        see(sampler, *token)->generated++;
    return is_chosen;
}

// The same random numbers make the same race likely to end alike. Other draws share no such luck.
u32 sampler_guess(Sampler *sampler, f32 *logits, u32 ahead)
{
    Sampler guesser = *sampler;
    guesser.random.state += ahead * RANDOM_STEP;
    if (ahead > 0)
        guesser.allowed_tokens = NULL;
    if (!races(&guesser.sampling))
        guesser.sampling.top_k = 1;
    u32 token;
    Error ignored;
    return choose_with_penalties(&guesser, logits, &token, &ignored) ? token : 0;
}

bool sampler_rules(const Sampler *sampler, u32 index, SampleRules *out)
{
    const Sampling *sampling = &sampler->sampling;
    *out = rules_of(sampler);
    out->origin = sampler->random.state - index * RANDOM_STEP;
    return races(sampling) && sampling->bias_count == 0 && sampling->frequency_penalty == 0 &&
           !penalises_repetition(sampling);
}

static bool allows_nothing(const Sampler *sampler)
{
    const u64 *allowed = sampler->allowed_tokens ? sampler->allowed_tokens(sampler->context) : NULL;
    for (u32 i = 0; allowed && i < ceil_div(sampler->id_limit, 64); i++)
        if (allowed[i])
            return false;
    return allowed != NULL;
}

bool sampler_adopt(Sampler *sampler, u32 token, Error *err)
{
    random_next(&sampler->random);
    if (token != SAMPLE_FAILED)
        return true;
    return allows_nothing(sampler) ? refuse_format(err) : sampler_refuse_logits(err);
}

bool sampler_describe(Sampler *sampler, const f32 *logits, TokenEvent *event, Error *err)
{
    // The softmax is the model's own, so it takes in the ids that have no token.
    if (!sampler_rank(sampler, logits, sampler->vocabulary, 1, err))
        return false;
    f32 largest = sampler->ranked[0].value;
    f32 log_total = (f32)log(weigh(sampler, logits, sampler->vocabulary, largest, 1));
    event->token.logprob = logits[event->token.id] - largest - log_total;

    event->top_count = sampler->top_logprobs;
    if (event->top_count > 0 &&
        !sampler_rank(sampler, logits, sampler->id_limit, event->top_count, err))
        return false;
    for (u32 i = 0; i < event->top_count; i++) {
        Ranked ranked = sampler->ranked[i];
        event->top[i] = (TokenChance){ranked.index, ranked.value - largest - log_total};
    }
    return true;
}
