#include <criterion/criterion.h>

#include "rt/base/random.h"
#include "tests/support/rig.h"

// Queries and softmax shares are rounded to bf16, each by up to 2^-9 of its size; a score near 4
// then moves its share by about 2^-8.
#define TOLERANCE 8e-3f

typedef struct {
    u32 heads;
    u32 kv_heads;
    u32 head_dim;
    u32 pairs;
    bool is_plain; // No gate and no norms.
    u32 budget;    // 0 for dense attention.
    u32 block_tokens;
} Shape;

typedef struct {
    const char *name;
    Shape shape;
    u32 max_tokens;
    u32 first_token;
    u32 runs[4];
    const char *target;
} Case;

// Rows that no token has reached are NaN.
static bf16 *cache(Rig *rig, Random random, u64 width, u32 filled, u32 context)
{
    static bf16 host[1 << 21];
    u64 count = width * context;
    cr_assert(count <= COUNT_OF(host));
    for (u64 i = 0; i < count; i++) {
        f32 value = (f32)(random_next(&random) >> 40) * 0x1p-22f - 2;
        host[i] = i < filled * width ? bf16_from_f32(value) : 0xFFFF;
    }
    return rig_copy(rig, host, count * sizeof(bf16));
}

static void build(Rig *rig, const void *data)
{
    const Case *test = data;
    Shape shape = test->shape;
    u32 context = test->first_token + 3;
    for (u32 i = 0; i < COUNT_OF(test->runs); i++)
        context += test->runs[i];
    u32 width = shape.heads * shape.head_dim;
    u32 kv_width = shape.kv_heads * shape.head_dim;

    // One column in, as a view of a wider projection may be.
    Rows projected = rig_input(rig, 1 + width * (shape.is_plain ? 1 : 2) + 2 * kv_width);
    projected.at++;
    AttentionOp op = {
        .projected = projected,
        .heads = shape.heads,
        .kv_heads = shape.kv_heads,
        .head_dim = shape.head_dim,
        .gated = !shape.is_plain,
        .epsilon = 1e-6f,
        .keys = cache(rig, (Random){1}, kv_width, test->first_token, context),
        .values = cache(rig, (Random){2}, kv_width, test->first_token, context),
        .context = context,
    };
    op.rotary = rig_rotary(rig, shape.pairs);
    op.out = rig_output(rig, width);
    if (!shape.is_plain) {
        op.query_norm = rig_values(rig, shape.head_dim, 0.5f, 2);
        op.key_norm = rig_values(rig, shape.head_dim, 0.5f, 1.5f);
    }
    if (shape.budget)
        op.selection = rig_input_selection(rig, shape.budget, shape.block_tokens);
    rig_check_bf16_values(rig, "keys", op.keys, (u64)context * kv_width);
    rig_check_bf16_values(rig, "values", op.values, (u64)context * kv_width);
    rig_add_op(rig, (Op){OP_ATTENTION, .attention = op});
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

Test(cuda_attention, decodes)
{
    static const Case cases[] = {
        {"from the start", {16, 2, 256, 32}, 1, 0, {1, 1, 1}},
        {"into a new tile", {24, 2, 256, 32}, 1, 62, {1, 1, 1, 1}},
        {"one tile for each SM", {16, 2, 256, 32}, 1, 2100, {1}},
        {"several tiles in a split", {8, 8, 64, 32}, 1, 2500, {1, 1}},
        {"the most splits", {2, 1, 16, 2}, 1, 4300, {1}},
        {"one split", {9, 3, 64, 32, true}, 1, 0, {1, 1, 1}},
        {"two row tiles", {20, 1, 128, 64, true}, 1, 40, {1, 1}},
        {"ragged heads", {3, 3, 72, 5}, 1, 40, {1, 1}, "sm_80"},
        {"no rotation", {2, 1, 200, 0}, 1, 40, {1}},
    };
    check(cases, COUNT_OF(cases));
}

Test(cuda_attention, decodes_selected_blocks)
{
    static const Case cases[] = {
        {"the first sparse token", {24, 2, 256, 32, false, 512, 4}, 1, 2050, {1, 1, 1}},
        {"every tail", {4, 2, 32, 4, false, 20, 4}, 1, 150, {1, 1, 1, 1}},
        {"with and without itself", {2, 1, 16, 2, false, 2, 1}, 1, 2, {1, 1, 1, 1}},
        {"blocks of three", {6, 2, 48, 6, false, 30, 3}, 1, 400, {1, 1, 1}, "sm_80"},
    };
    check(cases, COUNT_OF(cases));
}

Test(cuda_attention, prefills)
{
    static const Case cases[] = {
        {"groups of 8", {16, 2, 256, 32}, 70, 0, {70, 1, 9}},
        {"groups of 12", {24, 2, 256, 32}, 24, 20, {24, 2}},
        {"a short run on a long context", {4, 1, 128, 64}, 8, 5000, {7}},
        {"too many rows to split", {36, 12, 16, 8}, 260, 0, {260}},
        {"one tile", {9, 3, 64, 32, true}, 20, 0, {20, 5}},
        {"ragged heads", {3, 3, 72, 5}, 140, 0, {140, 33}, "sm_80"},
        {"wide ragged heads", {17, 1, 200, 100, true}, 12, 30, {12}},
    };
    check(cases, COUNT_OF(cases));
}

Test(cuda_attention, prefills_selected_blocks)
{
    static const Case cases[] = {
        {"across the budget", {24, 2, 256, 32, false, 16, 4}, 40, 20, {20, 40, 3}},
        {"many tiles", {4, 2, 32, 4, false, 40, 4}, 70, 300, {70, 1}},
        {"a budget of one", {3, 1, 24, 3, false, 1, 2}, 9, 0, {9, 2}},
        {"within the budget", {4, 2, 32, 4, false, 512, 4}, 9, 0, {9, 2}},
        {"two row tiles", {20, 1, 16, 2, false, 30, 3}, 6, 90, {6, 6}, "sm_80"},
    };
    check(cases, COUNT_OF(cases));
}
