#include <criterion/criterion.h>

#include "tests/support/rig.h"

// Selections must be equal. A key may round to the neighbouring bf16, 2^-8 away, but rarely does.
#define TOLERANCE 1e-3f

typedef struct {
    const char *name;
    u32 heads;
    u32 head_dim;
    u32 pairs;
    u32 budget;
    u32 block_tokens;
    u32 max_tokens;
    u32 first_token;
    u32 runs[6];
    bool has_equal_keys; // The old ones.
    const char *target;
} Case;

static void build(Rig *rig, const void *data)
{
    const Case *test = data;
    u32 dim = test->head_dim;
    u32 context = test->first_token;
    for (u32 i = 0; i < COUNT_OF(test->runs); i++)
        context += test->runs[i];
    u64 key_values = (u64)(context / test->block_tokens + 1) * dim;
    u32 ring_rows = test->block_tokens <= 4 ? 4 : 8;

    IndexerOp op = {.heads = test->heads, .head_dim = dim, .epsilon = 1e-6f, .context = context};
    op.projected = rig_input(rig, 1 + (test->heads + 1) * dim);
    op.projected.at++;
    op.query_norm = rig_values(rig, dim, 0.5f, 1.5f);
    op.key_norm = rig_values(rig, dim, 0.5f, 1.5f);
    op.rotary = rig_rotary(rig, test->pairs);
    op.raw_keys = (Ring){rig_values(rig, (u64)ring_rows * dim, -1, 1), ring_rows};
    if (test->first_token == 0)
        op.block_keys = rig_poisoned(rig, key_values * sizeof(bf16));
    else
        op.block_keys = rig_bf16_values(rig, key_values, test->has_equal_keys ? 1 : -1, 1);
    op.out = rig_output_selection(rig, test->budget, test->block_tokens);
    rig_check_values(rig, "raw keys", op.raw_keys.at, (u64)ring_rows * dim);
    rig_check_bf16_values(rig, "block keys", op.block_keys, key_values);
    rig_add_op(rig, (Op){OP_INDEXER, .indexer = op});
}

static void check(const Case *cases, u32 count)
{
    for (const Case *test = cases; test < cases + count; test++) {
        RigCase rig = {
            .name = test->name,
            .device = RIG_CUDA,
            .target = test->target,
            .max_tokens = test->max_tokens,
            .first_token = test->first_token,
            .tolerance = TOLERANCE,
            .build = build,
            .shape = test,
        };
        memcpy(rig.runs, test->runs, sizeof test->runs);
        rig_check(&rig);
    }
}

Test(cuda_indexer, decodes)
{
    static const Case cases[] = {
        {"from the start", 4, 128, 32, 1, 2, 1, 0, {1, 1, 1, 1, 1, 1}},
        {"across the budget", 4, 128, 32, 512, 4, 1, 2050, {1, 1, 1, 1, 1, 1}},
        {"the longest context", 4, 32, 8, 512, 4, 1, 262142, {1, 1}},
        {"ragged heads", 3, 40, 3, 7, 3, 1, 500, {1, 1, 1}, false, "sm_80"},
    };
    check(cases, COUNT_OF(cases));
}

Test(cuda_indexer, prefills)
{
    static const Case cases[] = {
        {"from the start", 4, 128, 32, 8, 4, 70, 0, {3, 70, 1, 2, 19}},
        {"within the budget", 4, 128, 32, 512, 4, 30, 0, {30, 7}},
        {"many blocks", 4, 128, 32, 512, 4, 10, 9001, {10, 5}},
        {"two groups of tokens", 2, 8, 2, 200, 5, 1040, 3, {1040}},
        {"wide heads", 5, 256, 128, 9, 1, 7, 30, {7, 2}, false, "sm_80"},
    };
    check(cases, COUNT_OF(cases));
}

Test(cuda_indexer, gives_ties_to_the_lower_block)
{
    static const Case cases[] = {
        {"half the scores are zero", 1, 16, 2, 700, 4, 6, 3600, {6}},
        {"equal keys", 4, 16, 2, 300, 4, 9, 9000, {9}, true},
    };
    check(cases, COUNT_OF(cases));
}
