// Picks are ids, and rows round as the reference's do, so the tolerance is zero.
#include <criterion/criterion.h>

#include "tests/support/rig.h"

static void check(const char *name, RigBuilder *build, const void *shape, u32 tokens)
{
    static const RigDevice devices[] = {RIG_CUDA, RIG_CPU};
    for (u32 i = 0; i < COUNT_OF(devices); i++)
        rig_check(&(RigCase){name, devices[i], .max_tokens = tokens,
                             .runs = {tokens, tokens, tokens}, .build = build, .shape = shape});
}

static SampleShape shape_of(u32 width, u32 top_k)
{
    return (SampleShape){width, {12345, 3, 2, .top_k = top_k, .id_limit = width}};
}

Test(cuda_sample, draws_among_the_best_of_few_or_many_groups)
{
    static const u32 cases[][2] = {{5, 5}, {301, 1}, {301, 64}, {9000, 20}, {140000, 64}};
    for (u32 i = 0; i < COUNT_OF(cases); i++) {
        SampleShape shape = shape_of(cases[i][0], cases[i][1]);
        check("top-k", rig_build_sample, &shape, shape.width < 10000 ? 4 : 1);
    }
}

Test(cuda_sample, obeys_top_p_min_p_and_the_id_limit)
{
    SampleShape shape = shape_of(200, 50);
    shape.rules.top_p = 0.3f;
    check("top-p", rig_build_sample, &shape, 4);
    shape.rules.top_p = 0;
    check("top-p of 0", rig_build_sample, &shape, 2);
    shape.rules.top_p = 2;
    shape.rules.floor = 0.8f;
    check("min-p", rig_build_sample, &shape, 4);
    shape = shape_of(2100, 1);
    shape.rules.id_limit = 130;
    check("limit", rig_build_sample, &shape, 4);
}

// Among so few ids, the recent tokens often decide.
Test(cuda_sample, penalises_the_marked_and_the_recent_tokens_of_the_answer)
{
    static const u32 widths[] = {12, 20, 2100};
    for (u32 i = 0; i < COUNT_OF(widths); i++) {
        SampleShape shape = shape_of(widths[i], 1);
        shape.rules.presence_penalty = 1.5f;
        shape.rules.answer_start = 2;
        shape.ahead = i % 2;
        check("presence", rig_build_sample, &shape, 4);
    }
}

Test(cuda_sample, draws_among_many_few_or_no_allowed_tokens)
{
    // The width, one allowed id in so many, and the first that may be.
    static const u32 cases[][3] = {{301, 2},     {9000, 3},       {9000, 1000},
                                   {9000, 9000}, {2100, 1, 2090}, {2100, 1, 2100}};
    for (u32 i = 0; i < COUNT_OF(cases); i++) {
        SampleShape shape = shape_of(cases[i][0], 20);
        shape.allowed_spacing = cases[i][1];
        shape.first_allowed = cases[i][2];
        shape.rules.top_p = 0.9f;
        shape.rules.presence_penalty = i % 2 ? 1.5f : 0;
        check("masked", rig_build_sample, &shape, 2);
    }
}

Test(cuda_sample, survives_ties_and_fails_on_logits_that_are_not_finite)
{
    static f32 logits[300];
    SampleShape shape = shape_of(COUNT_OF(logits), 7);
    shape.logits = logits;
    shape.appends = true;
    logits[1] = -0.0f;
    check("ties", rig_build_sample, &shape, 1);
    static const f32 odd_values[] = {-F32_INFINITY, F32_INFINITY, -__builtin_nanf("")};
    for (u32 i = 0; i < COUNT_OF(odd_values); i++) {
        logits[200] = odd_values[i];
        check("not finite", rig_build_sample, &shape, 1);
    }
    shape.allowed_spacing = 1;
    shape.first_allowed = 201;
    check("NaN that is barred", rig_build_sample, &shape, 1);
    shape.allowed_spacing = 0;
    shape.rules.id_limit = 200;
    check("NaN past the limit", rig_build_sample, &shape, 1);
}

Test(cuda_sample, looks_up_a_tokens_row_or_its_hashed_rows_in_every_format)
{
    static const u32 cols[FORMAT_COUNT] = {
        [FORMAT_BF16] = 277, [FORMAT_FP8] = 53,      [FORMAT_MXFP8] = 96,
        [FORMAT_NVFP4] = 80, [FORMAT_BF16_SUM] = 35, [FORMAT_BLOCK_FP8] = 141};
    for (u32 format = 0; format < FORMAT_COUNT; format++) {
        check("own", rig_build_look_up, &(LookUpShape){format, cols[format], 1, .ahead = 1}, 3);
        check("hashed", rig_build_look_up, &(LookUpShape){format, cols[format], 6, 2}, 4);
    }
}
