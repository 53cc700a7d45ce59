#include <criterion/criterion.h>
#include <string.h>

#include "fmt/json.h"

static bool parse(Str text, Json *out, Error *err)
{
    Arena keep = arena_reserve(MIB);
    return json_parse(&keep, arena_reserve(MIB), text, out, err);
}

static void expect_rewritten(const char *text, const char *expected)
{
    Json value;
    Error err = {0};
    cr_assert(parse(str_from_c(text), &value, &err), "%s: %s", text, err.message);
    Arena arena = arena_reserve(MIB);
    Text out = {.arena = &arena};
    json_write(&out, &value);
    Str written;
    cr_assert(text_finish(&out, &written, &err));
    cr_expect_str_eq(written.at, expected);
}

static void expect_refused(const char *text, const char *cause)
{
    Json value;
    Error err = {0};
    cr_assert_not(parse(str_from_c(text), &value, &err), "%s", text);
    cr_expect_eq(err.kind, ERR_INPUT);
    cr_expect(strstr(err.message, cause), "%s: %s", text, err.message);
}

Test(json, keeps_order_repeats_and_the_spelling_of_numbers)
{
    expect_rewritten(
        "\xEF\xBB\xBF{\"b\": [1.50, -0, 1E400, {}, []],\r\n\"a\": null, \"b\": true}\n",
        "{\"b\":[1.50,-0,1E400,{},[]],\"a\":null,\"b\":true}");
    expect_rewritten("12", "12");
    expect_rewritten(" 12 ", "12");
    expect_rewritten("false", "false");
}

Test(json, decodes_escapes)
{
    expect_rewritten("\"a\\u0000b\\/\\u00e9\\n\\u001F\\\\\\\"\"",
                     "\"a\\u0000b/é\\n\\u001f\\\\\\\"\"");
    expect_rewritten("\"\\ud83d\\uDE00 \\\\ud83d\"", "\"😀 \\\\ud83d\"");
}

Test(json, replaces_half_a_surrogate_pair_and_keeps_what_follows)
{
    expect_rewritten("[\"\\ud83dab\",\"\\ude00\",\"\\ud83d\\u0041\",\"\\ud83d\\ud83d\\ude00\"]",
                     "[\"\uFFFDab\",\"\uFFFD\",\"\uFFFDA\",\"\uFFFD😀\"]");
}

Test(json, says_where_and_why_text_is_refused)
{
    expect_refused("{\"é\": 1,\n \"é\" 2}", "line 2, column 6");
    expect_refused("\"\xC0\x80\"", "column 2: the text is not UTF-8");
    expect_refused("\"\xED\xA0\x80\"", "not UTF-8");
    expect_refused("{} \"open", "column 4: more text follows");
    expect_refused("[0.0, Infinity]", "column 7: JSON does not allow `Infinity` here");
    expect_refused("{\u201Ca\u201D: 1}", "column 2: JSON does not allow `\u201Ca\u201D` here");
    expect_refused("1 2", "more text follows");
    const char *cut_short[] = {"", " ", "[1", "{\"a\":", "\"abc", "tru", "-", "\"\\"};
    for (u32 i = 0; i < COUNT_OF(cut_short); i++)
        expect_refused(cut_short[i], "ends before");
    const char *malformed[] = {"[1,]", "{\"a\":1,}", "01", "\"\n\"", "\"\\ud8zz\"", "NaN", "[1}"};
    for (u32 i = 0; i < COUNT_OF(malformed); i++)
        expect_refused(malformed[i], "invalid JSON");
}

Test(json, caps_depth)
{
    char text[2 * JSON_MAX_DEPTH + 1] = {0};
    memset(text, '[', JSON_MAX_DEPTH);
    memset(text + JSON_MAX_DEPTH, ']', JSON_MAX_DEPTH);
    expect_rewritten(text, text);
    text[JSON_MAX_DEPTH] = '[';
    expect_refused(text, "levels deep");
}

Test(json, reports_a_full_arena_wherever_it_fills)
{
    Str text = S("{\"a\": [1, \"\\ud800\\n\", {\"b\": null}]}");
    Arena large = arena_reserve(MIB);
    Arena small = arena_reserve(MIB);
    bool parsed = false;
    for (u64 bytes = 0; !parsed; bytes += 3) {
        Json value;
        Error err = {0};
        Arena tight = {small.next, small.next + bytes};
        Arena keep = large;
        parsed = json_parse(&keep, tight, text, &value, &err);
        cr_assert(parsed || err.kind == ERR_MEMORY);
        cr_assert(json_parse(&tight, large, text, &value, &err) || err.kind == ERR_MEMORY);
    }
}

Test(json, converts_only_exact_integers)
{
    Json list;
    Error err;
    cr_assert(parse(S("[4, 4.0, 0.4e1, -9223372036854775808, 9223372036854775808, 4.5, 1e300, "
                      "9007199254740993.0, \"4\"]"),
                    &list, &err));
    const i64 exact[] = {4, 4, 4, INT64_MIN};
    for (u32 i = 0; i < list.count; i++) {
        i64 value;
        cr_assert_eq(json_to_i64(&list.items[i], &value), i < COUNT_OF(exact), "item %u", i);
        if (i < COUNT_OF(exact))
            cr_expect_eq(value, exact[i]);
    }
}

Test(json, gets_the_last_member_of_a_name)
{
    Json object;
    Error err;
    cr_assert(parse(S("{\"a\": \"x\", \"a\": \"y\", \"b\": null}"), &object, &err));
    cr_expect(json_is_string(json_get(&object, "a"), "y"));
    cr_expect_null(json_get(json_get(&object, "b"), "c"));
}
