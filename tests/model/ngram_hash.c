// Expected values are from transformers' Qwen4ExpTextNGramEmbedding with Flash-Next's config.
#include "rt/model/ngram_hash.h"

#include <criterion/criterion.h>

#include "tests/support/configs.h"

#define EOS 248044
#define TABLE_ROWS 320001446

static const ModelConfig *config;
static NgramHash hash;
static u64 derived_rows;

static void set_up(void)
{
    Arena arena = arena_reserve(16 * MIB);
    config = config_from(&arena, "{'model_type': 'qwen4_exp', 'ple_layer_ids': [2],"
                                 "'eos_token_id': [248044, 248046]}");
    derived_rows = ngram_hash_derive(&hash, config, 0, NULL);
}

TestSuite(ngram_hash, .init = set_up);

Test(ngram_hash, derives_the_published_constants)
{
    const i64 multipliers[] = {23703573157769, 20109073645365, 8052911324071};
    cr_expect_arr_eq(hash.multipliers, multipliers, sizeof multipliers);
    cr_expect(hash.head_rows[0] == 20000003 && hash.head_rows[15] == 20000171);
    cr_expect_eq(derived_rows, TABLE_ROWS);
}

Test(ngram_hash, selects_the_published_rows)
{
    const u32 tokens[] = {9707, 11, 1879};
    const u64 expected[][4] = {{16410909, 152932897, 169641436, 300984276},
                               {18158303, 159566246, 175132467, 307699687},
                               {6380558, 148942556, 164226950, 312121804}};
    // What follows an end of text is hashed as if it started the sequence.
    const u32 after_end[] = {5, 6, EOS, 9707, 11, 1879};
    for (u32 index = 0; index < COUNT_OF(tokens); index++) {
        u64 rows[16];
        ngram_hash_rows(&hash, &config->ngram, tokens, index, rows);
        u64 got[] = {rows[0], rows[7], rows[8], rows[15]};
        cr_expect_arr_eq(got, expected[index], sizeof got);

        u64 later[16];
        ngram_hash_rows(&hash, &config->ngram, after_end, 3 + index, later);
        cr_expect_arr_eq(later, rows, sizeof rows);
    }
}

Test(ngram_hash, refuses_constants_that_reach_outside_the_table)
{
    Error err;
    cr_expect(ngram_hash_check(&hash, config, TABLE_ROWS, &err));
    cr_expect_not(ngram_hash_check(&hash, config, TABLE_ROWS - 1, &err));

    NgramHash bad[] = {hash, hash, hash, hash};
    bad[0].head_rows[3] = 0;
    bad[1].head_rows[3] = -1;
    bad[2].head_offsets[3] = -5;
    bad[3].multipliers[2] = INT64_MAX;
    for (u32 i = 0; i < COUNT_OF(bad); i++)
        cr_expect_not(ngram_hash_check(&bad[i], config, TABLE_ROWS, &err), "case %u", i);
}
