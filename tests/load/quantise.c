// tests/e2e/test_dialects.py compares whole models with those that the Python oracle quantises.
#include <stdlib.h>

#include "fmt/json.h"
#include "rt/base/minifloat.h"
#include "tests/load/fixture.h"

LOAD_SUITE(quantise);

static const Quantising everything = {true, true, true};

static const void *golden(Str file, const char *name, u64 *count)
{
    u64 header_bytes;
    memcpy(&header_bytes, file.at, sizeof header_bytes);
    Json header;
    Error err = {0};
    Str text = {file.at + sizeof header_bytes, header_bytes};
    cr_assert(json_parse(&test_arena, arena_reserve(MIB), text, &header, &err), "%s", err.message);
    const Json *tensor = json_get(&header, name);
    cr_assert(tensor, "%s", name);
    *count = strtoull(json_get(tensor, "shape")->items[0].text.at, NULL, 10);
    return text.at + text.length +
           strtoull(json_get(tensor, "data_offsets")->items[0].text.at, NULL, 10);
}

// Every value, every tie and its two neighbours, and saturation, from ml_dtypes.
Test(quantise, rounds_as_the_golden_values_do)
{
    Str file = read_shared("checkpoints/generated-formats.safetensors");
    u64 count;
    const f32 *values = golden(file, "round.e4m3.in", &count);
    const u8 *codes = golden(file, "round.e4m3.code", &count);
    cr_assert_gt(count, 500);
    for (u64 i = 0; i < count; i++)
        cr_expect_eq(e4m3_from_f32(values[i]), codes[i], "%a", values[i]);

    values = golden(file, "round.e2m1.in", &count);
    codes = golden(file, "round.e2m1.code", &count);
    cr_assert_gt(count, 30);
    for (u64 i = 0; i < count; i++)
        cr_expect_eq(e2m1_from_f32(values[i], 1), codes[i], "%a", values[i]);
}

Test(quantise, takes_only_the_large_projections_and_plans_for_them)
{
    static const struct {
        const char *module;
        u32 format;
    } cases[] = {
        {"layers.0.self_attn.q_proj", FORMAT_MXFP8},
        {"layers.0.linear_attn.in_proj_qkv", FORMAT_MXFP8},
        {"layers.0.mlp.shared_expert.down_proj", FORMAT_MXFP8},
        {"lm_head", FORMAT_MXFP8},
        {"layers.0.mlp.gate", FORMAT_BF16},
        {"layers.0.mlp.shared_expert_gate", FORMAT_BF16},
        {"layers.0.linear_attn.in_proj_a", FORMAT_BF16},
        {"layers.0.mlp_hyper_connection.input_mix_weight_down", FORMAT_BF16},
        {"layers.1.ple.value_proj", FORMAT_BF16},
    };
    for (u32 i = 0; i < COUNT_OF(cases); i++)
        put_filled("BF16", "256,32", 0x40, "%s.weight", cases[i].module);
    write_shard("model.safetensors");

    Loader *loader = open_quantising(everything);
    Weight weights[COUNT_OF(cases)];
    for (u32 i = 0; i < COUNT_OF(cases); i++)
        loader_matrix(loader, &weights[i], 256, 32, PLACE_BACKEND, "%s", cases[i].module);
    cr_expect_eq(check(loader).backend_bytes, 256 * (4 * 33 + 5 * 64));
    load(loader);
    for (u32 i = 0; i < COUNT_OF(cases); i++) {
        cr_expect_eq(weights[i].format, cases[i].format, "%s", cases[i].module);
        cr_expect_eq(weight_at(&weights[i], 255, 31), 3);
    }
}

Test(quantise, leaves_small_formats_odd_widths_and_looked_up_rows_alone)
{
    put_filled("F8_E4M3", "2,32", 0x40, "lm_head.weight");
    put("F32", "", &(f32){5}, "lm_head.weight_scale");
    put_filled("BF16", "2,40", 0x40, "0.mlp.up_proj.weight");
    put_filled("BF16", "2,32", 0x40, "embed_tokens.weight");
    write_shard("model.safetensors");

    Loader *loader = open_quantising(everything);
    Weight small, odd, looked_up, tied;
    loader_matrix(loader, &small, 2, 32, PLACE_BACKEND, "lm_head");
    loader_matrix(loader, &odd, 2, 40, PLACE_BACKEND, "0.mlp.up_proj");
    loader_matrix(loader, &looked_up, 2, 32, PLACE_HOST, "embed_tokens");
    loader_matrix(loader, &tied, 2, 32, PLACE_BACKEND, "embed_tokens");
    load(loader);
    cr_expect(small.format == FORMAT_FP8 && odd.format == FORMAT_BF16);
    cr_expect(looked_up.format == FORMAT_BF16 && tied.format == FORMAT_MXFP8);
}

Test(quantise, passes_a_large_matrix_through_bounded_staging)
{
    enum {
        ROWS = 36000,
        COLS = 1024
    };
    f32 *values = NEW(&test_arena, f32, (u64)ROWS * COLS);
    for (u64 row = 0; row < ROWS; row++)
        values[row * COLS + row % COLS] = (f32)(row % 15 + 1); // Four bits: exact in e4m3.
    put("F32", "36000,1024", values, "lm_head.weight");
    write_shard("model.safetensors");

    Loader *loader = open_quantising(everything);
    Weight head;
    loader_matrix(loader, &head, ROWS, COLS, PLACE_BACKEND, "lm_head");
    cr_expect_leq(check(loader).host_bytes, 128 * MIB);
    load(loader);
    for (u32 row = 0; row < ROWS; row += 97)
        cr_assert_eq(weight_at(&head, row, row % COLS), row % 15 + 1, "row %u", row);
}

Test(quantise, keeps_zero_experts_zero_and_refuses_what_is_not_finite)
{
    put("BF16", "1,64,32", NULL, "zero.gate_up_proj");
    put("BF16", "1,32,32", NULL, "zero.down_proj");
    put_filled("BF16", "1,64,32", 0xFF, "nan.gate_up_proj");
    put("BF16", "1,32,32", NULL, "nan.down_proj");
    put_filled("BF16", "1,32", 0x48, "lm_head.weight"); // 204,800.
    write_shard("model.safetensors");

    Loader *loader = open_quantising(everything);
    Expert expert;
    loader_experts(loader, &expert, 1, 32, 32, "zero");
    load(loader);
    cr_expect(expert.up.format == FORMAT_NVFP4 && weight_at(&expert.up, 31, 31) == 0);

    loader = open_quantising(everything);
    loader_experts(loader, &expert, 1, 32, 32, "nan");
    expect_read_fails(loader, "nan.gate_up_proj holds a weight that is not finite");
    loader = open_quantising(everything);
    loader_matrix(loader, &expert.up, 1, 32, PLACE_BACKEND, "lm_head");
    expect_read_fails(loader, "too large for MXFP8");
}
