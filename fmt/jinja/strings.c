// The methods of strings, and the filters that do the same to any value's text.
#include "fmt/jinja/builtins.h"
#include "fmt/unicode.h"

#define SHARP_S 0xDF

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZED,
} Case;

static Str subject_text(Run *run, const Call *call)
{
    return value_to_string(run, call->subject).text;
}

// A NULL `set` is Python's white space, which adds four separators to Unicode's.
static bool is_in_set(u32 character, const Str *set)
{
    if (!set)
        return unicode_is_space(character) || (character >= 0x1C && character <= 0x1F);
    for (u64 offset = 0; offset < set->length;)
        if (utf8_next(*set, &offset) == character)
            return true;
    return false;
}

static Str strip(Str text, Sides sides, const Str *set)
{
    u64 begin = 0;
    u64 end = text.length;
    u64 probe = begin;
    while (sides & SIDE_LEFT && begin < end && is_in_set(utf8_next(text, &probe), set))
        begin = probe;
    probe = end;
    while (sides & SIDE_RIGHT && begin < end && is_in_set(utf8_previous(text, &probe), set))
        end = probe;
    return str_slice(text, MIN(begin, end), end);
}

Str string_strip_space(Str text, Sides sides)
{
    return strip(text, sides, NULL);
}

static Value string_strip(Run *run, const Call *call)
{
    Value characters = call_argument(run, call, 0, NONE);
    bool has_set = characters.kind != VALUE_NONE;
    Str set = has_set ? value_text(run, characters) : S("");
    Value result = value_to_string(run, call->subject);
    result.text = strip(result.text, call->builtin->variant, has_set ? &set : NULL);
    return result;
}

Value string_change_case(Run *run, Str text, bool upper_first, bool upper_rest)
{
    Text out = {.arena = &run->arena};
    for (u64 offset = 0; offset < text.length;) {
        bool upper = offset == 0 ? upper_first : upper_rest;
        u32 character = utf8_next(text, &offset);
        if (upper && character == SHARP_S)
            text_append(&out, upper_rest ? S("SS") : S("Ss"));
        else
            utf8_append(&out, upper ? unicode_to_upper(character) : unicode_to_lower(character));
    }
    return run_finish_text(run, &out);
}

static Value string_case(Run *run, const Call *call)
{
    Case wanted = call->builtin->variant;
    return string_change_case(run, subject_text(run, call), wanted != CASE_LOWER,
                              wanted == CASE_UPPER);
}

static Value string_has_affix(Run *run, const Call *call)
{
    Value wanted = call_argument(run, call, 0, UNDEFINED);
    Items choices = wanted.kind == VALUE_TUPLE ? wanted.items : (Items){&wanted, 1};
    for (u64 i = 0; i < choices.count; i++) {
        Str affix = value_text(run, choices.at[i]);
        if (call->builtin->variant == SIDE_LEFT ? str_starts_with(call->subject.text, affix)
                                                : str_ends_with(call->subject.text, affix))
            return BOOL(true);
    }
    return BOOL(false);
}

// A negative count of splits or replacements means no limit, as it does once it is unsigned.
static u64 limit_argument(Run *run, const Call *call, u32 position)
{
    Value limit = call_argument(run, call, position, NONE);
    return limit.kind == VALUE_NONE ? UINT64_MAX : (u64)value_integer(run, limit);
}

static Value string_replace(Run *run, const Call *call)
{
    Str text = subject_text(run, call);
    Str old = value_to_string(run, call_argument(run, call, 0, UNDEFINED)).text;
    Str new = value_to_string(run, call_argument(run, call, 1, UNDEFINED)).text;
    Text out = {.arena = &run->arena};
    u64 done = 0;
    u64 from = 0;
    for (u64 left = limit_argument(run, call, 2); left > 0; left--) {
        i64 found = str_find(text, old, from);
        if (found < 0)
            break;
        text_append(&out, str_slice(text, done, (u64)found));
        text_append(&out, new);
        from = done = (u64)found + old.length;
        if (!old.length && from == text.length)
            break;
        if (!old.length)
            utf8_next(text, &from);
    }
    text_append(&out, str_slice(text, done, text.length));
    return run_finish_text(run, &out);
}

// The offset of the first separator, or -1. An empty `separator` stands for white space.
static i64 find_separator(Str text, Str separator)
{
    if (separator.length)
        return str_find(text, separator, 0);
    for (u64 offset = 0; offset < text.length;) {
        u64 begin = offset;
        if (is_in_set(utf8_next(text, &offset), NULL))
            return (i64)begin;
    }
    return -1;
}

// Counts the parts, and stores them unless `parts` is NULL.
static u64 split(Str text, Str separator, u64 limit, Value *parts)
{
    for (u64 count = 0;; count++) {
        if (!separator.length)
            text = string_strip_space(text, SIDE_LEFT);
        if (!separator.length && !text.length)
            return count;
        i64 found = count < limit ? find_separator(text, separator) : -1;
        if (parts)
            parts[count] = STRING(found < 0 ? text : str_slice(text, 0, (u64)found));
        if (found < 0)
            return count + 1;
        text = str_slice(text, (u64)found + separator.length, text.length);
    }
}

static Value string_split(Run *run, const Call *call)
{
    Value given = call_argument(run, call, 0, NONE);
    Str separator = given.kind == VALUE_NONE ? S("") : value_text(run, given);
    if (given.kind != VALUE_NONE && !separator.length)
        return run_fail(run, "the separator is empty");
    u64 limit = limit_argument(run, call, 1);
    Value parts =
        value_sequence(run, VALUE_LIST, split(call->subject.text, separator, limit, NULL));
    split(call->subject.text, separator, limit, parts.items.at);
    return parts;
}

static Value string_find(Run *run, const Call *call)
{
    Str text = call->subject.text;
    i64 found = str_find(text, value_text(run, call_argument(run, call, 0, UNDEFINED)), 0);
    return INTEGER(found < 0 ? found : (i64)utf8_count(str_slice(text, 0, (u64)found)));
}

Value string_join(Run *run, Items items, Str separator)
{
    Text out = {.arena = &run->arena};
    for (u64 i = 0; i < items.count && run_charge(run, 1); i++) {
        if (i)
            text_append(&out, separator);
        text_append(&out, value_to_string(run, items.at[i]).text);
    }
    return run_finish_text(run, &out);
}

static Value method_join(Run *run, const Call *call)
{
    Items items = value_iterate(run, call_argument(run, call, 0, NONE));
    return string_join(run, items, call->subject.text);
}

const Builtin builtin_string_methods[] = {
    {"capitalize", string_case, {0}, CASE_CAPITALIZED},
    {"endswith", string_has_affix, {"suffix"}, SIDE_RIGHT},
    {"find", string_find, {"sub"}},
    {"join", method_join, {"iterable"}},
    {"lower", string_case, {0}, CASE_LOWER},
    {"lstrip", string_strip, {"chars"}, SIDE_LEFT},
    {"replace", string_replace, {"old", "new", "count"}},
    {"rstrip", string_strip, {"chars"}, SIDE_RIGHT},
    {"split", string_split, {"sep", "maxsplit"}},
    {"startswith", string_has_affix, {"prefix"}, SIDE_LEFT},
    {"strip", string_strip, {"chars"}, SIDE_BOTH},
    {"upper", string_case, {0}, CASE_UPPER},
    {0},
};

const Builtin builtin_string_filters[] = {
    {"capitalize", string_case, {0}, CASE_CAPITALIZED},
    {"lower", string_case, {0}, CASE_LOWER},
    {"replace", string_replace, {"old", "new", "count"}},
    {"trim", string_strip, {"chars"}, SIDE_BOTH},
    {"upper", string_case, {0}, CASE_UPPER},
    {0},
};
