#include <criterion/criterion.h>
#include <string.h>

#include "fmt/tokenizer.h"
#include "tests/text/fixture.h"

static Arena keep;
static Arena scratch;

static void reserve(void)
{
    keep = arena_reserve(GIB);
    scratch = arena_reserve(GIB);
}

TestSuite(tokenizer, .init = reserve, .timeout = 120);

static Str changed_file(const Json *changes)
{
    Json expected = fixture_expected("tokenizers.json");
    const Json *base = json_get(&expected, "base");
    Json file = fixture_merge(base, changes);
    Json *model = (Json *)json_get(&file, "model");
    *model = fixture_merge(json_get(base, "model"), model);
    Text text = {.arena = &keep};
    json_write(&text, &file);
    return (Str){text.at, text.length};
}

static Tokenizer *load(Str file)
{
    Error err = {0};
    Tokenizer *tokenizer = tokenizer_parse(&keep, scratch, file, &err);
    cr_assert(tokenizer, "%s", err.message);
    return tokenizer;
}

static Tokenizer *load_base(void)
{
    return load(changed_file(&(Json){.kind = JSON_OBJECT}));
}

static Tokenizer *load_published(const char *name)
{
    return load(fixture_output(
        str_format(&keep, "gzip -dc " PUBLISHED "tokenizers/%s/tokenizer.json.gz", name).at));
}

static Tokens encode(const Tokenizer *tokenizer, Str text, EncodeOptions options)
{
    Tokens tokens;
    Error err = {0};
    cr_assert(tokenizer_encode(&keep, scratch, tokenizer, text, options, &tokens, &err), "%s",
              err.message);
    return tokens;
}

static void expect_digests(const Tokenizer *tokenizer, const Json *texts, const Json *test)
{
    static const EncodeOptions options[] = {{false, true}, {true, true}, {false, false}};
    const Json *digests = json_get(test, "digests");
    cr_assert_eq(digests->count, texts->count * COUNT_OF(options));
    for (u32 i = 0; i < digests->count; i++) {
        u32 text = i / COUNT_OF(options);
        Tokens tokens = encode(tokenizer, texts->items[text].text, options[i % COUNT_OF(options)]);
        cr_expect_eq(fixture_digest(tokens.ids, tokens.count * sizeof(u32)),
                     fixture_integer(&digests->items[i]), "%s, text %u",
                     json_get(test, "name")->text.at, text);
    }
}

static Str decode(const Tokenizer *tokenizer, Tokens tokens)
{
    Text text = {.arena = &keep};
    for (u32 i = 0; i < tokens.count; i++)
        text_append(&text, tokenizer_token_bytes(tokenizer, tokens.ids[i]));
    return (Str){text.at, text.length};
}

Test(tokenizer, equals_tokenizers_on_each_kind_of_pipeline)
{
    Json expected = fixture_expected("tokenizers.json");
    const Json *cases = json_get(&expected, "cases");
    for (u32 i = 0; i < cases->count; i++)
        expect_digests(load(changed_file(json_get(&cases->items[i], "changes"))),
                       json_get(&expected, "texts"), &cases->items[i]);
}

Test(tokenizer, equals_tokenizers_on_published_files)
{
    fixture_need_published();
    Json expected = fixture_expected("published_tokenizers.json");
    const Json *cases = json_get(&expected, "cases");
    for (u32 i = 0; i < cases->count; i++)
        expect_digests(load_published(json_get(&cases->items[i], "name")->text.at),
                       json_get(&expected, "texts"), &cases->items[i]);
}

static void expect_vectors(const char *name, const char *command)
{
    Tokenizer *tokenizer = load_published(name);
    Str lines = fixture_output(command);
    cr_assert(lines.length);
    for (u32 line = 1; lines.length; line++) {
        Json row = fixture_json(fixture_next_line(&lines));
        const Json *ids = json_get(&row, "ids");
        Tokens tokens =
            encode(tokenizer, json_get(&row, "text")->text, (EncodeOptions){false, true});
        bool same = tokens.count == ids->count;
        for (u32 i = 0; same && i < ids->count; i++)
            same = tokens.ids[i] == fixture_integer(&ids->items[i]);
        cr_expect(same, "%s, line %u", name, line);
    }
}

Test(tokenizer, gives_the_published_vectors)
{
    fixture_need_published();
    expect_vectors("qwen3.5", "gzip -dc " PUBLISHED "vectors/qwen3.5-kitoken.jsonl.gz");
    expect_vectors("qwen3", "cat " PUBLISHED "vectors/qwen3-llamacpp.jsonl");
}

// Quadratic time would run into the suite's timeout.
Test(tokenizer, gives_back_long_unbroken_runs)
{
    Tokenizer *tokenizer = load_base();
    const Str units[] = {S("a"), S(" "), S("\n "), S("中"), S("\u0301")};
    for (u32 i = 0; i < COUNT_OF(units); i++) {
        Str text = fixture_repeat(units[i], MIB / units[i].length);
        cr_expect(str_equal(decode(tokenizer, encode(tokenizer, text, (EncodeOptions){0})), text));
    }
    // NFC puts the marks below before those above.
    Str mixed = fixture_repeat(S("\u0301\u0323"), MIB / 4);
    Str sorted = decode(tokenizer, encode(tokenizer, mixed, (EncodeOptions){0}));
    cr_expect(str_starts_with(sorted, fixture_repeat(S("\u0323"), MIB / 4)));
}

Test(tokenizer, looks_tokens_up_both_ways)
{
    Tokenizer *tokenizer = load_base();
    u32 id;
    cr_assert(tokenizer_find(tokenizer, S("<s>"), &id));
    cr_expect(tokenizer_is_special(tokenizer, id));
    cr_assert(tokenizer_find(tokenizer, S("<s>x"), &id));
    cr_expect(!tokenizer_is_special(tokenizer, id));
    cr_expect(str_equal(tokenizer_token_bytes(tokenizer, id), S("<s>x")));
    cr_assert(tokenizer_find(tokenizer, S("\xFF"), &id));
    cr_expect(str_equal(tokenizer_token_bytes(tokenizer, id), S("\xFF")));
    cr_expect_not(tokenizer_find(tokenizer, S("<s>xx"), &id));
    cr_expect_eq(tokenizer_token_bytes(tokenizer, tokenizer_id_limit(tokenizer)).length, 0);
}

Test(tokenizer, refuses_by_name_what_it_cannot_match)
{
    static const char *const cases[][2] = {
        {"{\"normalizer\": {\"type\": \"NFKC\"}}", "normalizer NFKC"},
        {"{\"pre_tokenizer\": {\"type\": \"Metaspace\"}}", "Metaspace"},
        {"{\"pre_tokenizer\": null}", "no ByteLevel"},
        {"{\"pre_tokenizer\": {\"type\": \"Split\", \"behavior\": \"Removed\"}}", "Isolated"},
        {"{\"pre_tokenizer\": {\"type\": \"Split\", \"behavior\": \"Isolated\", "
         "\"pattern\": {\"Regex\": \"a|\\\\h\"}}}",
         "`\\h`"},
        {"{\"post_processor\": {\"type\": \"BertProcessing\"}}", "BertProcessing"},
        {"{\"added_tokens\": [{\"content\": \"x\", \"single_word\": true}]}", "single_word"},
        {"{\"model\": {\"type\": \"Unigram\"}}", "Unigram"},
        {"{\"model\": {\"dropout\": 0.1}}", "dropout"},
        {"{\"model\": {\"vocab\": {\"a\": -1}}}", "id of token a"},
        {"{\"model\": {\"merges\": [\"Q Q\"]}}", "merge 1"},
    };
    for (u32 i = 0; i < COUNT_OF(cases); i++) {
        Json changes = fixture_json(str_from_c(cases[i][0]));
        Str file = changed_file(&changes);
        Error err = {0};
        cr_expect_null(tokenizer_parse(&keep, scratch, file, &err));
        cr_expect(strstr(err.message, cases[i][1]), "%s", err.message);
    }
}

Test(tokenizer, reports_bad_text_and_full_arenas)
{
    Str file = changed_file(&(Json){.kind = JSON_OBJECT});
    Tokenizer *tokenizer = load(file);
    Tokens tokens;
    Error err = {0};
    EncodeOptions options = {true, true};
    cr_expect_not(tokenizer_encode(&keep, scratch, tokenizer, S("a\xFF"), options, &tokens, &err));
    cr_expect_eq(err.kind, ERR_INPUT);

    Str text = S("<s>the e\u0301 12");
    Arena small = arena_reserve(MIB);
    for (u64 bytes = 0; bytes < MIB; bytes += 1 + bytes / 16) {
        Arena tight = {small.next, small.next + bytes};
        Arena roomy = keep;
        Error errors[4] = {0};
        bool done[] = {
            tokenizer_encode(&roomy, tight, tokenizer, text, options, &tokens, &errors[0]),
            tokenizer_encode(&(Arena){tight.next, tight.end}, scratch, tokenizer, text, options,
                             &tokens, &errors[1]),
            tokenizer_parse(&roomy, tight, file, &errors[2]),
            tokenizer_parse(&(Arena){tight.next, tight.end}, scratch, file, &errors[3]),
        };
        for (u32 i = 0; i < COUNT_OF(done); i++)
            cr_assert(done[i] || errors[i].kind == ERR_MEMORY, "%s", errors[i].message);
    }
}
