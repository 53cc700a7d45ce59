// The decode kernels against the scalar reference.
#include <criterion/criterion.h>

#include "tests/support/rig.h"

// High and low terms keep 16 bits of each activation; two products in a row stay under 2^-13.
#define TOLERANCE 0x1p-13f

static RigCase decoding(RigBuilder *build, RigStyle style)
{
    return (RigCase){.device = RIG_CUDA,
                     .runs = {1, 1, 1, 1, 1},
                     .tolerance = TOLERANCE,
                     .build = build,
                     .style = style};
}

static void check_several_tokens(RigCase common, const RigRow *rows, u32 count)
{
    common.is_decode = true;
    for (u32 tokens = 2; tokens <= DECODE_MAX_TOKENS; tokens++) {
        memset(common.runs, 0, sizeof common.runs);
        common.runs[0] = common.runs[1] = tokens;
        rig_check_rows(common, rows, count);
    }
}

Test(decode, linear_takes_every_format_and_ragged_shapes)
{
    static const RigRow rows[] = {
        {"narrow bf16", {.linear = {8, INPUT_PLAIN, OUTPUT_STORE, {{FORMAT_BF16, 37}}}}},
        {"wide bf16", {.linear = {6152, INPUT_SWIGLU, OUTPUT_ADD, {{FORMAT_BF16, 20}}}}},
        {"fp8", {.linear = {4112, INPUT_PLAIN, OUTPUT_STREAMS, {{FORMAT_FP8, 33}}}}},
        {"mxfp8", {.linear = {6176, INPUT_NORM, OUTPUT_ADD, {{FORMAT_MXFP8, 17}}}}},
        {"nvfp4", {.linear = {576, INPUT_NORM, OUTPUT_STORE, {{FORMAT_NVFP4, 100}}}}},
        {"wide nvfp4", {.linear = {12320, INPUT_PLAIN, OUTPUT_STORE, {{FORMAT_NVFP4, 16}}}}},
        {"block fp8", {.linear = {6160, INPUT_NORM, OUTPUT_ADD, {{FORMAT_BLOCK_FP8, 21}}}}},
        {"bf16 sum", {.linear = {3080, INPUT_PLAIN, OUTPUT_STORE, {{FORMAT_BF16_SUM, 21}}}}},
        {"shared codes",
         {.linear = {592,
                     INPUT_SWIGLU,
                     OUTPUT_STORE,
                     {{FORMAT_BLOCK_FP8, 18},
                      {FORMAT_FP8, 3},
                      {FORMAT_BF16_SUM, 17},
                      {FORMAT_BF16, 1}}}}},
        {"many tiles",
         {.linear = {96, INPUT_NORM, OUTPUT_STORE, {{FORMAT_NVFP4, 4500}, {FORMAT_BF16, 5}}}}},
        {"several rounds",
         {.linear = {32, INPUT_NORM, OUTPUT_ADD, {{FORMAT_NVFP4, 110000}, {FORMAT_NVFP4, 700}}}}},
        {"mixed",
         {.linear =
              {2560,
               INPUT_NORM,
               OUTPUT_STORE,
               {{FORMAT_NVFP4, 40}, {FORMAT_MXFP8, 24}, {FORMAT_FP8, 16}, {FORMAT_BF16, 1}}}}},
    };
    RigCase common = decoding(rig_build_linear, (RigStyle){.epsilon = 1e-2f});
    RIG_CHECK_ROWS(common, rows);
    check_several_tokens(common, rows, COUNT_OF(rows));
}

#define UNEVEN_COLS 256
#define UNEVEN_ROWS 40

// A group of zeros, a group with an outlier, and groups of ever smaller values.
static void build_uneven_input(Rig *rig, const void *shape)
{
    f32 size = *(const f32 *)shape;
    f32 x[UNEVEN_COLS] = {0};
    for (u32 col = NVFP4_GROUP; col < UNEVEN_COLS; col++)
        x[col] = size * cosf((f32)col) / (f32)(1u << col / NVFP4_GROUP);
    x[NVFP4_GROUP + 9] = -30 * size;
    LinearOp op = {.in = {INPUT_PLAIN, {rig_copy(rig, x, sizeof x), UNEVEN_COLS}}, .part_count = 1};
    op.parts[0] = rig_weight(rig, FORMAT_NVFP4, UNEVEN_ROWS, UNEVEN_COLS);
    op.out = (Output){OUTPUT_STORE, rig_output(rig, UNEVEN_ROWS)};
    rig_add_op(rig, (Op){OP_LINEAR, .linear = op});
}

Test(decode, nvfp4_takes_inputs_of_any_size)
{
    static const f32 sizes[] = {1e-15f, 1, 1e11f};
    for (u32 i = 0; i < COUNT_OF(sizes); i++) {
        RigCase test = decoding(build_uneven_input, (RigStyle){0});
        test.name = "uneven input";
        test.shape = &sizes[i];
        test.max_tokens = 1;
        rig_check(&test);
    }
}

Test(decode, experts_give_the_same_sum_from_any_cache)
{
    static const u32 replayed[] = {5, 0, 3};
    static const RigRow rows[] = {
        {"cached",
         {.experts = {FORMAT_NVFP4, 16, 4, 256, 128, OUTPUT_ADD, FORMAT_NVFP4, 128, true,
                      .in = INPUT_NORM}},
         .cache_slots = 16},
        {"small cache",
         {.experts = {FORMAT_NVFP4, 16, 4, 96, 640, OUTPUT_STREAMS, FORMAT_BF16, 640, true}},
         .cache_slots = 6},
        {"tiny cache",
         {.experts = {FORMAT_MXFP8, 9, 9, 64, 96, OUTPUT_ADD, FORMAT_FP8, 48, true,
                      .in = INPUT_NORM}},
         .cache_slots = 2},
        {"block fp8",
         {.experts = {FORMAT_BLOCK_FP8, 6, 3, 400, 144, OUTPUT_ADD, FORMAT_BF16_SUM, 72, true,
                      .in = INPUT_NORM}},
         .cache_slots = 4},
        {"bf16 sum",
         {.experts = {FORMAT_BF16_SUM, 5, 2, 48, 200, OUTPUT_ADD, FORMAT_BLOCK_FP8, 400, true,
                      .in = INPUT_NORM}},
         .cache_slots = 3},
        {"no cache", {.experts = {FORMAT_BF16, 7, 2, 40, 360, OUTPUT_STORE}}},
        {"512 experts",
         {.experts = {FORMAT_NVFP4, 512, 10, 32, 32, OUTPUT_STREAMS, FORMAT_MXFP8, 32, true}},
         .cache_slots = 512},
        {"700 experts",
         {.experts = {FORMAT_FP8, 700, 3, 16, 16, OUTPUT_STORE}},
         .cache_slots = 100},
        {"wide",
         {.experts = {FORMAT_NVFP4, 4, 3, 2560, 32, OUTPUT_ADD, .in = INPUT_NORM}},
         .cache_slots = 1},
        {"several rounds",
         {.experts = {FORMAT_NVFP4, 10, 10, 32, 2560, OUTPUT_STORE}},
         .cache_slots = 10},
        {"ties",
         {.experts = {FORMAT_NVFP4, 70, 5, 32, 32, OUTPUT_STORE, .has_tied_logits = true}},
         .cache_slots = 3},
        {"replayed",
         {.experts = {FORMAT_NVFP4, 8, 3, 32, 32, OUTPUT_STORE, .replayed = replayed}},
         .cache_slots = 2},
    };
    RigCase common = decoding(rig_build_experts, (RigStyle){.epsilon = 1e-2f});
    RIG_CHECK_ROWS(common, rows);

    for (u32 i = 0; i < COUNT_OF(rows); i++) {
        RigRow cached = rows[i];
        cached.cache_slots = cached.shape.experts.count;
        if (!cached.shape.experts.replayed)
            check_several_tokens(common, &cached, 1);
    }
    // With experts that miss: fetched, on the CPU, and some of each.
    for (u32 way = 0; way < 3; way++) {
        RigCase missing = common;
        missing.is_hybrid = way > 0;
        missing.fetch_count = way == 2 ? 2 : 0;
        check_several_tokens(missing, &rows[1], 3);
    }

    common.is_hybrid = true;
    common.runs[5] = 1;
    for (common.fetch_count = 0; common.fetch_count < 2; common.fetch_count++)
        for (u32 i = 0; i < COUNT_OF(rows); i++)
            if (rows[i].cache_slots < rows[i].shape.experts.count)
                rig_check_rows(common, &rows[i], 1);
}

Test(decode, hyper_read_mixes_any_number_of_streams)
{
    static const RigRow rows[] = {
        {"real rank", {.hyper_read = {FORMAT_BF16, FORMAT_BF16, 4, 256, 320, true}}},
        {"ragged", {.hyper_read = {FORMAT_BF16, FORMAT_BF16, 3, 40, 8, true}}},
        {"block fp8", {.hyper_read = {FORMAT_BLOCK_FP8, FORMAT_BLOCK_FP8, 2, 256, 144, true}}},
        {"bf16 sum", {.hyper_read = {FORMAT_BF16_SUM, FORMAT_BF16_SUM, 3, 40, 24, true}}},
        {"final mixer", {.hyper_read = {FORMAT_MXFP8, FORMAT_MXFP8, 2, 96, 32, false}}},
    };
    RigStyle style = {.epsilon = 1e-2f, .norm = {0.5f, 4}};
    RIG_CHECK_ROWS(decoding(rig_build_hyper_read, style), rows);
    check_several_tokens(decoding(rig_build_hyper_read, style), rows, COUNT_OF(rows));
}

Test(decode, deltanet_carries_its_state_from_token_to_token)
{
    static const RigRow rows[] = {
        {"real heads", {.deltanet = {1, 3, 128, 128, 4, .sigmoid_gate = true}}},
        {"later token", {.deltanet = {2, 4, 16, 48, 4}}, .first_token = 1001},
        {"two taps", {.deltanet = {3, 3, 64, 16, 2}}},
    };
    RigStyle style = {.a_log = {-2, 2}, .dt_bias = {-8, 2}};
    RIG_CHECK_ROWS(decoding(rig_build_deltanet, style), rows);

    style.ring_rows = 8;
    for (u32 tokens = 2; tokens <= DECODE_MAX_TOKENS; tokens++) {
        RigCase common = decoding(rig_build_deltanet, style);
        common.is_decode = true;
        for (u32 run = 0; run < 5; run++) {
            common.runs[run] = tokens;
            common.dropped[run] = run % tokens;
        }
        RIG_CHECK_ROWS(common, rows);
    }
}
