#include "rt/model/rotary.h"

#include <criterion/criterion.h>

#include "tests/support/configs.h"

// An angle of up to 111 radians has an f32 step of 8e-6; a frequency may round the other way.
#define TOLERANCE 2e-5

Test(rotary, matches_transformers_with_three_positions)
{
    // From Qwen3_5TextRotaryEmbedding: six cosines, then six sines.
    static const struct {
        const char *scaling;
        f32 expected[12];
    } cases[] = {
        {"'rope_type': 'default'",
         {0.633319f, 0.548645f, 0.104235f, -0.599437f, 0.973666f, 0.975600f, 0.773891f, 0.836055f,
          -0.994553f, 0.800422f, 0.227977f, 0.219556f}},
        {"'rope_type': 'linear', 'factor': 4",
         {0.219440f, -0.244994f, -0.933554f, 0.850743f, 0.998347f, 0.998469f, -0.975626f, 0.969525f,
          0.358437f, 0.525582f, 0.057468f, 0.055312f}},
        {"'rope_type': 'yarn', 'factor': 4, 'original_max_position_embeddings': 512",
         {0.721116f, 1.060053f, 0.903463f, 0.645124f, 1.136748f, 1.136886f, 0.881175f, -0.415649f,
          0.692987f, 0.938239f, 0.065435f, 0.062979f}},
        {"'rope_type': 'yarn', 'factor': 4, 'original_max_position_embeddings': 512,"
         "'truncate': false, 'beta_fast': 8, 'attention_factor': 1.5",
         {0.949979f, 0.822968f, 0.156353f, 0.388041f, 1.497521f, 1.497704f, 1.160836f, 1.254083f,
          -1.491829f, 1.448939f, 0.086202f, 0.082967f}},
        {"'rope_type': 'llama3', 'factor': 8, 'original_max_position_embeddings': 128,"
         "'low_freq_factor': 1, 'high_freq_factor': 4",
         {0.633319f, 0.548645f, 0.032985f, 0.961962f, 0.999587f, 0.999617f, 0.773891f, 0.836055f,
          -0.999456f, 0.273182f, 0.028746f, 0.027666f}},
    };
    Arena arena = arena_reserve(16 * MIB);
    for (u32 i = 0; i < COUNT_OF(cases); i++) {
        Str text = str_format(&arena,
                              "{'model_type': 'qwen3_5', 'head_dim': 48, 'rope_parameters': "
                              "{'rope_theta': 1000, 'mrope_section': [3, 2, 1], %s}}",
                              cases[i].scaling);
        RotaryTable table = rotary_table(&arena, &config_from(&arena, text.at)->rope);
        cr_assert_eq(table.pairs, 6);
        f32 row[12];
        rotary_row(&table, (const u32[]){70, 23, 111}, row);
        for (u32 j = 0; j < COUNT_OF(row); j++)
            cr_expect_float_eq(row[j], cases[i].expected[j], TOLERANCE, "%s: value %u is %g",
                               cases[i].scaling, j, row[j]);
    }
}
