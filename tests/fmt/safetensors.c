// The verdicts are those of the reference library, version 0.8.0.
#include <criterion/criterion.h>
#include <string.h>

#include "fmt/safetensors.h"
#include "tests/support/folder.h"

#define ENTRY(name, dtype, shape, range) \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" range "]}"

static bool parse(const char *json, u64 data_bytes, ShardHeader *header, Error *err)
{
    Arena arena = arena_reserve(MIB);
    u64 length = strlen(json);
    Text text = {.arena = &arena};
    text_append(&text, (Str){(char *)&length, sizeof length});
    text_append(&text, str_from_c(json));
    return safetensors_parse(&arena, arena_reserve(MIB), (Str){text.at, text.length},
                             text.length + data_bytes, header, err);
}

Test(safetensors, accepts_any_key_order_padding_scalars_and_empty_tensors)
{
    const char *json =
        " {\"b\":{\"data_offsets\":[3,7],\"extra\":1,\"shape\":[],\"dtype\":\"U32\"},"
        "\r\n\"__metadata__\":null," ENTRY("empty", "U64", "0,5",
                                           "3,3") "," ENTRY("a", "F4", "1,2,1,3", "0,3") "}   ";
    ShardHeader header;
    Error err = {0};
    cr_assert(parse(json, 7, &header, &err), "%s", err.message);
    cr_assert_eq(header.count, 3);
    cr_expect_eq(header.tensors[0].info.elements, 6);
    cr_expect(str_equal(header.tensors[2].name, S("b")));
    cr_expect_eq(header.tensors[2].info.offset, 8 + strlen(json) + 3);
    cr_expect_eq(header.tensors[2].info.bytes, 4);
    cr_expect(parse("{}", 0, &header, &err));
}

Test(safetensors, refuses_bad_headers)
{
    static const struct {
        const char *json;
        u64 data_bytes;
        const char *cause;
    } cases[] = {
        {"{\"a\":", 0, "header is damaged"},
        {"{\"\xFF\":1}", 0, "not UTF-8"},
        {"[]", 0, "not a JSON object"},
        {"{\"a\":1}", 0, "tensor a: it has no dtype"},
        {"{\"__metadata__\":{\"k\":1}}", 0, "__metadata__"},
        {"{" ENTRY("a", "Q4", "1", "0,1") "}", 1, "\"Q4\" is unknown"},
        {"{" ENTRY("a", "U8", "4.0", "0,4") "}", 4, "whole numbers"},
        {"{" ENTRY("a", "U8", "-4", "0,4") "}", 4, "whole numbers"},
        {"{" ENTRY("a", "U8", "4", "0") "}", 4, "two whole numbers"},
        {"{" ENTRY("a", "U8", "4294967296,4294967296", "0,0") "}", 0, "overflows"},
        {"{" ENTRY("a", "F32", "4611686018427387904", "0,0") "}", 0, "overflows"},
        {"{" ENTRY("a", "F4", "3", "0,2") "}", 2, "whole bytes"},
        {"{" ENTRY("a", "U16", "4", "0,4") "}", 4, "the 8 bytes of its shape"},
        {"{" ENTRY("a", "U8", "4", "18446744073709551615,3") "}", 4, "do not span"},
        {"{" ENTRY("a", "U8", "4", "1,5") "}", 5, "a follows a gap"},
        {"{" ENTRY("a", "U8", "4", "0,4") "," ENTRY("b", "U8", "4", "3,7") "}", 7, "b overlaps"},
        {"{" ENTRY("a", "U8", "4", "0,4") "}", 3, "inside tensor a"},
        {"{" ENTRY("a", "U8", "4", "0,4") "}", 6, "2 stray bytes"},
    };
    for (u32 i = 0; i < COUNT_OF(cases); i++) {
        ShardHeader header;
        Error err = {0};
        cr_expect_not(parse(cases[i].json, cases[i].data_bytes, &header, &err));
        expect_message(err, cases[i].cause);
    }
}

Test(safetensors, says_what_a_file_without_a_header_is)
{
    const struct {
        Str start;
        u64 file_bytes;
        const char *cause;
    } cases[] = {
        {S("abc"), 3, "truncated to 3 bytes"},
        {S("<!DOCTYP"), 900, "web page"},
        {S("GGUF\3\0\0\0"), GIB, "not safetensors"},
        {S("\0\0\0\0\0\0\0\0"), GIB, "not safetensors"},
        {S("{\1\0\0\0\0\0\0"), 100, "inside its header"},
    };
    for (u32 i = 0; i < COUNT_OF(cases); i++) {
        u64 offset;
        Error err = {0};
        cr_expect_not(safetensors_data_offset(cases[i].start, cases[i].file_bytes, &offset, &err));
        expect_message(err, cases[i].cause);
    }
}
