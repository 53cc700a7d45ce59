#include <criterion/criterion.h>

#include "fmt/unicode.h"

#define R "\uFFFD"

// From Python's bytes.decode(errors="replace").
Test(unicode, replaces_each_invalid_sequence_once)
{
    static const char *const cases[][2] = {
        {"plain é中😀 text", "plain é中😀 text"},
        {"a\xF1\x80\x80\xE1\x80\xC2z\x80y\x80\xBFx", "a" R R R "z" R "y" R R "x"},
        {"\xC0\xAF\xE0\x80\xBF\xF0\x81\x82", R R R R R R R R},
        {"\xED\xA0\x80", R R R},
        {"\xF4\x90\x80\x80\xFF", R R R R R},
        {"12345678\xF0\x9F\x98", "12345678" R},
    };
    Arena arena = arena_reserve(MIB);
    for (u32 i = 0; i < COUNT_OF(cases); i++) {
        Text text = {.arena = &arena};
        utf8_append_lossy(&text, str_from_c(cases[i][0]));
        cr_expect(str_equal((Str){text.at, text.length}, str_from_c(cases[i][1])), "case %u", i);
        cr_expect_eq(utf8_is_valid(str_from_c(cases[i][0])), i == 0);
    }
}

Test(unicode, holds_back_only_what_can_still_become_a_character)
{
    cr_expect_eq(utf8_complete_length(S("")), 0);
    cr_expect_eq(utf8_complete_length(S("a😀")), 5);
    cr_expect_eq(utf8_complete_length(S("a\xF0\x9F\x98")), 1);
    cr_expect_eq(utf8_complete_length(S("\xE4\xB8\xC3")), 2);
    cr_expect_eq(utf8_complete_length(S("a\xED\xA0")), 3);
    cr_expect_eq(utf8_complete_length(S("a\x80")), 2);
}
