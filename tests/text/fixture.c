#include <criterion/criterion.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/text/fixture.h"

// Each test has a process of its own, so nothing is given back.
static Arena *lasting(void)
{
    static Arena arena;
    if (!arena.next)
        arena = arena_reserve(GIB);
    return &arena;
}

void fixture_need_published(void)
{
    if (access(PUBLISHED, R_OK) != 0)
        cr_skip_test("%s is absent", PUBLISHED);
}

Str fixture_output(const char *command)
{
    FILE *pipe = popen(command, "r");
    cr_assert(pipe);
    Arena *arena = lasting();
    Str output = {(char *)arena->next, fread(arena->next, 1, 64 * MIB, pipe)};
    arena->next += output.length;
    cr_assert_eq(pclose(pipe), 0, "%s", command);
    return output;
}

Json fixture_json(Str text)
{
    static Arena scratch;
    if (!scratch.next)
        scratch = arena_reserve(64 * MIB);
    Json json;
    Error err = {0};
    cr_assert(json_parse(lasting(), scratch, text, &json, &err), "%s", err.message);
    return json;
}

Json fixture_expected(const char *name)
{
    return fixture_json(
        fixture_output(str_format(lasting(), "cat tests/text/expected/%s", name).at));
}

Str fixture_next_line(Str *text)
{
    i64 newline = str_find(*text, S("\n"), 0);
    Str line = str_slice(*text, 0, newline < 0 ? text->length : (u64)newline + 1);
    *text = str_slice(*text, line.length, text->length);
    return line;
}

i64 fixture_integer(const Json *number)
{
    i64 value = 0;
    ASSERT(json_to_i64(number, &value));
    return value;
}

u32 fixture_digest(const void *bytes, u64 length)
{
    u32 state = 0x811C9DC5;
    for (u64 i = 0; i < length; i++)
        state = (state ^ ((const u8 *)bytes)[i]) * 0x01000193;
    return state;
}

Json fixture_merge(const Json *first, const Json *second)
{
    Json merged = {.kind = JSON_OBJECT, .count = first->count + second->count};
    merged.members = NEW(lasting(), JsonMember, merged.count);
    for (u32 i = 0; i < merged.count; i++)
        merged.members[i] =
            i < first->count ? first->members[i] : second->members[i - first->count];
    return merged;
}

Str fixture_repeat(Str unit, u64 count)
{
    char *bytes = NEW(lasting(), char, unit.length *count + 1);
    for (u64 i = 0; i < count; i++)
        memcpy(bytes + i * unit.length, unit.at, unit.length);
    return (Str){bytes, unit.length * count};
}
