#include "rt/model/ngram_hash.h"

#include "rt/base/random.h"

#define SEED_STEP_PER_LAYER 10007

static bool is_prime(i64 number)
{
    for (i64 divisor = 2; divisor * divisor <= number; divisor++)
        if (number % divisor == 0)
            return false;
    return number >= 2;
}

u64 ngram_hash_derive(NgramHash *hash, const ModelConfig *config, u32 ordinal,
                      const NgramHash *previous)
{
    const NgramConfig *ngram = &config->ngram;
    Random random = {ngram->seed + (u64)SEED_STEP_PER_LAYER * ordinal};
    random_next(&random); // transformers starts at the second number.
    u64 bound = (u64)INT64_MAX / config->vocabulary / 2;
    for (u32 i = 0; i < ngram->size; i++)
        hash->multipliers[i] = (i64)(2 * (random_next(&random) % bound) + 1);

    i64 prime = previous ? previous->head_rows[ngram->heads - 1] + 1 : ngram->smallest_head_rows;
    i64 total = 0;
    for (u32 head = 0; head < ngram->heads; head++) {
        while (!is_prime(prime))
            prime++;
        hash->head_offsets[head] = total;
        hash->head_rows[head] = prime;
        total += prime++;
    }
    return (u64)total;
}

bool ngram_hash_check(const NgramHash *hash, const ModelConfig *config, u64 table_rows, Error *err)
{
    for (u32 i = 0; i < config->ngram.size; i++)
        if ((u64)hash->multipliers[i] > (u64)INT64_MAX / config->vocabulary)
            return fail(err, ERR_CHECKPOINT,
                        "the n-gram tensor layer_multipliers holds %ld, which overflows the hash; "
                        "download the checkpoint again",
                        hash->multipliers[i]);
    for (u32 head = 0; head < config->ngram.heads; head++) {
        u64 offset = (u64)hash->head_offsets[head];
        u64 rows = (u64)hash->head_rows[head];
        if (rows == 0 || offset > table_rows || rows > table_rows - offset)
            return fail(err, ERR_CHECKPOINT,
                        "n-gram head %u has %ld rows from row %ld, but the table has %lu; "
                        "download the checkpoint again",
                        head, hash->head_rows[head], hash->head_offsets[head], table_rows);
    }
    return true;
}

void ngram_hash_rows(const NgramHash *hash, const NgramConfig *config, const u32 *tokens, u32 index,
                     u64 *rows)
{
    u64 mixed = tokens[index] * (u64)hash->multipliers[0];
    // Everything before the sequence or an end of text reads as an end of text.
    bool is_cut = false;
    u32 head = 0;
    for (u32 back = 1; back < config->size; back++) {
        is_cut = is_cut || back > index || tokens[index - back] == config->eos_token;
        mixed ^= (is_cut ? config->eos_token : tokens[index - back]) * (u64)hash->multipliers[back];
        for (; head < back * config->heads_per_size; head++)
            rows[head] = (u64)hash->head_offsets[head] + mixed % (u64)hash->head_rows[head];
    }
}
