// Builders for picking a token and looking it up. The sequence's tokens are made up in advance.
#include "rt/op/rig_ops.h"
#include "rt/op/rig_state.h"

#define SEQUENCE_SLACK 64

static u32 sequence_length(const Rig *rig)
{
    u32 length = rig->test->first_token + rig->test->max_tokens + SEQUENCE_SLACK;
    for (u32 i = 0; i < COUNT_OF(rig->test->runs); i++)
        length += rig->test->runs[i];
    return length;
}

static u32 *random_tokens(Rig *rig, u32 limit)
{
    u32 length = sequence_length(rig);
    u32 *tokens = NEW(&rig->arena, u32, length);
    for (u32 i = 0; i < length; i++)
        tokens[i] = (u32)(random_next(&rig->random) % limit);
    return rig_copy(rig, tokens, length * sizeof *tokens);
}

static const u32 *random_mask(Rig *rig, const SampleShape *shape, u32 words)
{
    u32 *allowed = NEW(&rig->arena, u32, words);
    for (u32 first = shape->first_allowed; first < shape->width; first += shape->allowed_spacing) {
        u32 choices = MIN(shape->allowed_spacing, shape->width - first);
        u32 id = first + (u32)(random_next(&rig->random) % choices);
        allowed[id / 32] |= 1u << id % 32;
    }
    return rig_copy(rig, allowed, words * sizeof *allowed);
}

// Ids are compared as the tiny floats that have their bits, so the tolerance must be zero.
void rig_build_sample(Rig *rig, const void *untyped)
{
    const SampleShape *shape = untyped;
    u32 words = (u32)round_up(shape->width, SAMPLE_BLOCK_IDS) / 32;
    u32 *seen = NEW(&rig->arena, u32, words);
    for (u32 i = 0; i < words; i++)
        seen[i] = (u32)random_next(&rig->random);

    SampleOp op = {.width = shape->width, .ahead = shape->ahead, .appends = shape->appends};
    op.logits = shape->logits ? (Rows){rig_copy(rig, shape->logits, shape->width * sizeof(f32))}
                              : rig_input(rig, shape->width);
    op.rules = rig_copy(rig, &shape->rules, sizeof shape->rules);
    op.seen = rig_copy(rig, seen, words * sizeof *seen);
    op.allowed = shape->allowed_spacing ? random_mask(rig, shape, words) : NULL;
    op.tokens = random_tokens(rig, shape->rules.id_limit);
    op.picks = rig_copy(rig, (u32[SAMPLE_PICKS]){0}, SAMPLE_PICKS * sizeof(u32));
    rig_check_values(rig, "picks", (const f32 *)op.picks, SAMPLE_PICKS);
    rig_check_values(rig, "tokens", (const f32 *)op.tokens, sequence_length(rig));
    for (u32 i = 0; i <= rig_copies(rig); i++)
        rig_add_op(rig, (Op){OP_SAMPLE, .sample = op});
}

static RowHash random_hash(Rig *rig, const LookUpShape *shape, u32 rows)
{
    u32 size = 1 + shape->heads / shape->heads_per_size;
    i64 *values = NEW(&rig->arena, i64, size + 2 * (u64)shape->heads);
    for (u32 i = 0; i < size; i++)
        values[i] = (i64)(random_next(&rig->random) >> 12);
    for (u32 head = 0; head < shape->heads; head++) {
        values[size + head] = rows - head;
        values[size + shape->heads + head] = head;
    }
    const i64 *copy = rig_copy(rig, values, (size + 2 * (u64)shape->heads) * sizeof *values);
    return (RowHash){copy, copy + size, copy + size + shape->heads, shape->heads_per_size, 1};
}

void rig_build_look_up(Rig *rig, const void *untyped)
{
    enum {
        SHARDS = 3,
        SHARD_ROWS = 11,
        HASHED_IDS = 5, // So few that the end of text is common.
    };
    const LookUpShape *shape = untyped;
    LookUpOp op = {.ahead = shape->ahead, .heads = shape->heads};
    ShardAddress shards[SHARDS];
    for (u32 i = 0; i < SHARDS; i++) {
        op.shard = rig_weight(rig, shape->format, SHARD_ROWS, shape->cols);
        shards[i] = (ShardAddress){op.shard.codes, op.shard.scales};
    }
    op.shards = rig_copy(rig, shards, sizeof shards);
    op.tokens = random_tokens(rig, shape->heads_per_size ? HASHED_IDS : SHARDS * SHARD_ROWS);
    if (shape->heads_per_size)
        op.hash = random_hash(rig, shape, SHARDS * SHARD_ROWS);
    op.out = rig_output(rig, shape->heads * shape->cols);
    for (u32 i = 0; i <= rig_copies(rig); i++)
        rig_add_op(rig, (Op){OP_LOOK_UP, .look_up = op});
}
