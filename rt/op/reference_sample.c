// Picking a token, and looking up the rows that it selects.
#include "rt/base/random.h"
#include "rt/op/reference.h"

// Exponentially distributed, but for a factor that all share.
static f32 waiting_time(u64 key, u32 id)
{
    f32 unit = (f32)(random_at(key, id) >> 41) * 0x1p-23f + 0x1p-24f;
    return (f32)-log(unit);
}

u32 reference_race(const SampleRules *rules, u64 key, const u32 *ids, const f32 *logits, u32 count)
{
    ASSERT(count <= SAMPLE_MAX_TOP_K);
    f32 weights[SAMPLE_MAX_TOP_K];
    f32 total = 0;
    for (u32 i = 0; i < count; i++) {
        weights[i] = expf((logits[i] - logits[0]) * rules->inverse_temperature);
        total += weights[i];
    }
    u32 winner = ids[0];
    f32 best = 0;
    f32 before = 0;
    f32 above = 0;
    for (u32 i = 0; i < count; before += weights[i++]) {
        if (i > 0 && weights[i] < weights[i - 1])
            above = before;
        if (weights[i] <= rules->floor || (above > 0 && above >= rules->top_p * total))
            break;
        f32 speed = weights[i] / waiting_time(key, ids[i]);
        if (speed > best) {
            best = speed;
            winner = ids[i];
        }
    }
    return winner;
}

static bool is_seen(const SampleOp *op, u32 index, u32 id)
{
    for (u32 back = 0; back < SAMPLE_RECENT_TOKENS && op->rules->answer_start + back <= index;
         back++)
        if (op->tokens[index - back] == id)
            return true;
    return op->seen[id / 32] >> id % 32 & 1;
}

void reference_sample_with(const SampleOp *op, TokenPlace token, Ranker *rank, const void *context,
                           Arena scratch)
{
    const SampleRules *rules = op->rules;
    u32 index = token.index + op->ahead;
    const f32 *logits = rows_at(op->logits, token.row);
    bool penalises = rules->presence_penalty != 0;
    if (penalises || op->allowed) {
        f32 *lowered = NEW(&scratch, f32, rules->id_limit);
        for (u32 id = 0; id < rules->id_limit; id++) {
            f32 penalty = penalises && is_seen(op, index, id) ? rules->presence_penalty : 0;
            bool is_allowed = !op->allowed || op->allowed[id / 32] >> id % 32 & 1;
            lowered[id] = is_allowed ? logits[id] - penalty : -F32_INFINITY;
        }
        logits = lowered;
    }

    u32 ids[SAMPLE_MAX_TOP_K];
    f32 best[SAMPLE_MAX_TOP_K];
    u32 pick = SAMPLE_FAILED;
    if (rank(context, ids, rules->top_k, logits, rules->id_limit, scratch) &&
        __builtin_isfinite(logits[ids[0]])) {
        for (u32 i = 0; i < rules->top_k; i++)
            best[i] = logits[ids[i]];
        pick = reference_race(rules, random_at(rules->origin, index + 1), ids, best, rules->top_k);
    }
    op->picks[(index + 1) % SAMPLE_PICKS] = pick;
    if (op->appends)
        op->tokens[index + 1] = pick == SAMPLE_FAILED ? 0 : pick;
}

static bool rank_slowly(const void *context, u32 *ids, u32 wanted, const f32 *values, u32 count,
                        Arena scratch)
{
    (void)context;
    for (u32 i = 0; i < count; i++)
        if (__builtin_isnan(values[i]))
            return false;
    reference_largest(ids, wanted, values, count, scratch);
    return true;
}

void reference_sample(const SampleOp *op, TokenPlace token, Arena scratch)
{
    reference_sample_with(op, token, rank_slowly, NULL, scratch);
}

static u64 hashed_row(const LookUpOp *op, u32 index, u32 head)
{
    const RowHash *hash = &op->hash;
    u64 mixed = op->tokens[index] * (u64)hash->multipliers[0];
    bool is_cut = false;
    for (u32 back = 1; back <= 1 + head / hash->heads_per_size; back++) {
        is_cut = is_cut || back > index || op->tokens[index - back] == hash->end_of_text;
        u32 id = is_cut ? hash->end_of_text : op->tokens[index - back];
        mixed ^= id * (u64)hash->multipliers[back];
    }
    return (u64)hash->head_offsets[head] + mixed % (u64)hash->head_rows[head];
}

void reference_look_up(const LookUpOp *op, TokenPlace token, Arena scratch)
{
    (void)scratch;
    u32 index = token.index + op->ahead;
    for (u32 head = 0; head < op->heads; head++) {
        u64 row = op->hash.multipliers ? hashed_row(op, index, head) : op->tokens[index];
        Weight shard = op->shard;
        shard.codes = op->shards[row / shard.rows].codes;
        shard.scales = op->shards[row / shard.rows].scales;
        weight_decode_row(&shard, row % shard.rows,
                          rows_at(op->out, token.row) + (u64)head * shard.cols);
    }
}
