#include <criterion/criterion.h>

#include "ptx/attention.h"
#include "rt/base/random.h"
#include "rt/op/kv_cache.h"
#include "tests/support/rig.h"

// Queries and softmax shares are rounded to bf16, each by up to 2^-9 of its size; a score near 4
// then moves its share by about 2^-8. Packed caches get no more: both sides round an element to the
// same code, unless it lies within a few last places of a tie, as about one in 10^5 does.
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
    u32 kv_format;
} Case;

// Records that no token has reached are NaN.
static u8 *cache(Rig *rig, Random random, const Case *test, u32 context)
{
    static u8 host[1 << 24];
    u32 dim = test->shape.head_dim;
    u64 record_bytes = kv_record_bytes(test->kv_format, dim);
    u64 bytes = record_bytes * test->shape.kv_heads * context;
    cr_assert(bytes <= sizeof host);
    memset(host, 0xFF, bytes);
    for (u64 record = 0; record < (u64)test->first_token * test->shape.kv_heads; record++) {
        f32 head[ATTENTION_MAX_DIM];
        for (u32 i = 0; i < dim; i++) {
            head[i] = (f32)(random_next(&random) >> 40) * 0x1p-22f - 2;
            if (test->kv_format != FORMAT_BF16) // So that neighbours' gains and scales differ.
                head[i] /= (f32)((1 + record % 5) * (1 + (i / NVFP4_GROUP + record) % 3));
        }
        kv_write(host + record * record_bytes, test->kv_format, head, dim);
    }
    return rig_copy(rig, host, bytes);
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
        .keys = cache(rig, (Random){1}, test, context),
        .values = cache(rig, (Random){2}, test, context),
        .context = context,
        .kv_format = test->kv_format,
    };
    op.rotary = rig_rotary(rig, shape.pairs);
    op.out = rig_output(rig, width);
    if (!shape.is_plain) {
        op.query_norm = rig_values(rig, shape.head_dim, 0.5f, 2);
        op.key_norm = rig_values(rig, shape.head_dim, 0.5f, 1.5f);
    }
    if (shape.budget)
        op.selection = rig_input_selection(rig, shape.budget, shape.block_tokens);
    // Only the newest records, or a long context would hide a wrong one.
    u64 skipped = (u64)(test->first_token - MIN(test->first_token, 8)) * shape.kv_heads;
    u64 records = (u64)context * shape.kv_heads - skipped;
    u64 offset = skipped * kv_record_bytes(op.kv_format, op.head_dim);
    rig_check_records(rig, "keys", (u8 *)op.keys + offset, op.kv_format, op.head_dim, records);
    rig_check_records(rig, "values", (u8 *)op.values + offset, op.kv_format, op.head_dim, records);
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

static void check_packed(u32 format)
{
    const Case cases[] = {
        {"decode from the start", {16, 2, 256, 32}, 1, 0, {1, 1, 1}, NULL, format},
        {"several tiles in a split", {8, 8, 64, 32}, 1, 2500, {1, 1}, NULL, format},
        {"two row tiles", {20, 1, 128, 64, true}, 1, 62, {1, 1, 1}, "sm_89", format},
        {"decode ragged heads", {3, 3, 72, 5}, 1, 40, {1, 1}, "sm_80", format},
        {"every tail", {4, 2, 32, 4, false, 20, 4}, 1, 150, {1, 1, 1, 1}, NULL, format},
        {"prefill and decode", {16, 2, 256, 32}, 70, 0, {70, 1, 9}, NULL, format},
        {"too many rows to split", {36, 12, 16, 8}, 260, 0, {260}, NULL, format},
        {"prefill ragged heads", {17, 1, 200, 100, true}, 12, 30, {12}, "sm_80", format},
        {"across the budget", {24, 2, 256, 32, false, 16, 4}, 40, 50, {40, 3}, NULL, format},
    };
    check(cases, COUNT_OF(cases));
}

Test(cuda_attention, keeps_an_fp8_cache)
{
    check_packed(FORMAT_FP8);
}

Test(cuda_attention, keeps_an_nvfp4_cache)
{
    check_packed(FORMAT_NVFP4);
}

Test(cuda_attention, reaches_the_end_of_the_longest_context)
{
    static const Case cases[] = {
        {"dense", {1, 1, 16, 2}, 2, 262141, {2, 1}, NULL, FORMAT_NVFP4},
        {"sparse", {4, 2, 16, 2, false, 512, 4}, 4, 262139, {4, 1}, NULL, FORMAT_FP8},
        {"sparse decode", {2, 1, 16, 2, false, 512, 4}, 1, 262142, {1, 1}},
    };
    check(cases, COUNT_OF(cases));
}
