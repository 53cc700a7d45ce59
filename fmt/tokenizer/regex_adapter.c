// Rewrites Oniguruma's patterns for PCRE2, and runs them in arenas.
#define PCRE2_CODE_UNIT_WIDTH 8
#define PCRE2_STATIC
#include <pcre2.h>

#include "fmt/tokenizer/regex.h"

// A search may backtrack over a whole run of spaces a few times, and no more.
#define MATCH_STEPS_PER_BYTE 16
#define MATCH_STEPS_AT_LEAST 1000000

struct Matcher {
    pcre2_match_context *context;
    pcre2_match_data *data;
};

// The members of the classes that the usual patterns are made of. Oniguruma knows Unicode 16 and
// PCRE2 may know only 14, so the newer characters are listed. PCRE2's own \s also takes U+180E.
static const char spaces[] = "\\t-\\r\\x{85}\\p{Z}";
static const char letters[] =
    "\\p{L}"
    "\U00001C89-\U00001C8A\U0000A7CB-\U0000A7CD\U0000A7DA-\U0000A7DC\U000105C0-\U000105F3"
    "\U00010D4A-\U00010D65\U00010D6F-\U00010D85\U00010EC2-\U00010EC4\U0001123F-\U00011240"
    "\U00011380-\U00011389\U0001138B\U0001138E\U00011390-\U000113B5\U000113B7\U000113D1"
    "\U000113D3\U00011BC0-\U00011BE0\U00011F02\U00011F04-\U00011F10\U00011F12-\U00011F33"
    "\U0001342F\U00013441-\U00013446\U00013460-\U000143FA\U00016100-\U0001611D"
    "\U00016D40-\U00016D6C\U00018CFF\U0001B132\U0001B155\U0001DF25-\U0001DF2A"
    "\U0001E030-\U0001E06D\U0001E4D0-\U0001E4EB\U0001E5D0-\U0001E5ED\U0001E5F0\U0002B739"
    "\U0002EBF0-\U0002EE5D\U00031350-\U000323AF";
static const char marks[] =
    "\\p{M}"
    "\U00000897\U00000CF3\U00000ECE\U00010D69-\U00010D6D\U00010EFC-\U00010EFF\U00011241"
    "\U000113B8-\U000113C0\U000113C2\U000113C5\U000113C7-\U000113CA\U000113CC-\U000113D0"
    "\U000113D2\U000113E1-\U000113E2\U00011F00-\U00011F01\U00011F03\U00011F34-\U00011F3A"
    "\U00011F3E-\U00011F42\U00011F5A\U00013440\U00013447-\U00013455\U0001611E-\U0001612F"
    "\U0001E08F\U0001E4EC-\U0001E4EF\U0001E5EE-\U0001E5EF";
static const char numbers[] =
    "\\p{N}"
    "\U00010D40-\U00010D49\U000116D0-\U000116E3\U00011BF0-\U00011BF9\U00011F50-\U00011F59"
    "\U00016130-\U00016139\U00016D70-\U00016D79\U0001CCF0-\U0001CCF9\U0001D2C0-\U0001D2D3"
    "\U0001E4F0-\U0001E4F9\U0001E5F1-\U0001E5FA";

static const struct {
    const char *escape;
    const char *negated_escape;
    const char *members;
} classes[] = {
    {"\\s", "\\S", spaces},
    {"\\p{L}", "\\P{L}", letters},
    {"\\p{M}", "\\P{M}", marks},
    {"\\p{N}", "\\P{N}", numbers},
};

// Translates the escape that `rest` starts with. Returns its length, or 0 if it has no equal.
static u64 translate_escape(Text *out, Str rest, bool in_class)
{
    for (u32 i = 0; i < COUNT_OF(classes); i++) {
        Str escape = str_from_c(classes[i].escape);
        bool negated = str_starts_with(rest, str_from_c(classes[i].negated_escape));
        if (!negated && !str_starts_with(rest, escape))
            continue;
        if (in_class && negated)
            return 0;
        if (in_class)
            text_append(out, str_from_c(classes[i].members));
        else
            text_format(out, "[%s%s]", negated ? "^" : "", classes[i].members);
        return escape.length;
    }

    if (rest.length < 2)
        return 0;
    u64 length = 2;
    if (char_in(rest.at[1], "pP")) {
        // General categories alone: the two engines mean different things by a script's name.
        length = (u64)(str_find(rest, S("}"), 0) + 1);
        if (length > S("\\p{Lu}").length)
            return 0;
    } else if (!char_in(rest.at[1], "dDfnrt !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~")) {
        return 0;
    }
    text_append(out, str_slice(rest, 0, length));
    return length;
}

// Whether `rest` starts with syntax that both engines accept, with different meanings.
static bool is_false_friend(Str rest, bool in_class)
{
    if (in_class)
        return str_starts_with(rest, S("[")) || str_starts_with(rest, S("&&"));
    return str_starts_with(rest, S("}+")) || str_starts_with(rest, S("{,")) ||
           str_starts_with(rest, S("(?m"));
}

static bool translate(Arena *arena, Str pattern, Str *out, Error *err)
{
    Text text = {.arena = arena};
    bool in_class = false;
    while (pattern.length) {
        char first = pattern.at[0];
        u64 length = 1;
        if (first == '\\') {
            length = translate_escape(&text, pattern, in_class);
        } else if (is_false_friend(pattern, in_class)) {
            length = 0;
        } else {
            in_class = first == '[' || (in_class && first != ']');
            text_append_char(&text, first);
        }
        if (!length)
            return fail(err, ERR_INPUT, "the pattern's syntax is not supported at `%.*s`",
                        (int)MIN(pattern.length, 16), pattern.at);
        pattern = str_slice(pattern, length, pattern.length);
    }
    return text_finish(&text, out, err);
}

static void *block_allocate(size_t bytes, void *arena)
{
    Error full;
    return arena_try_push(arena, 1, bytes, _Alignof(max_align_t), &full);
}

static void block_free(void *block, void *arena)
{
    (void)block;
    (void)arena;
}

static bool fail_with_code(int code, Error *err)
{
    PCRE2_UCHAR cause[128];
    pcre2_get_error_message(code, cause, sizeof cause);
    bool is_memory = code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED;
    return fail(err, is_memory ? ERR_MEMORY : ERR_INPUT, "the tokenizer's pattern failed: %s",
                (const char *)cause);
}

Regex *regex_compile(Arena *keep, Arena scratch, Str pattern, bool is_literal, Error *err)
{
    if (!is_literal && !translate(&scratch, pattern, &pattern, err))
        return NULL;
    pcre2_general_context *memory = pcre2_general_context_create(block_allocate, block_free, keep);
    pcre2_compile_context *context = memory ? pcre2_compile_context_create(memory) : NULL;
    u32 options = PCRE2_UTF | (is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE);
    int code = PCRE2_ERROR_NOMEMORY;
    PCRE2_SIZE offset;
    pcre2_code *compiled = NULL;
    if (context)
        compiled =
            pcre2_compile((PCRE2_SPTR)pattern.at, pattern.length, options, &code, &offset, context);
    if (!compiled) {
        fail_with_code(code, err);
        return NULL;
    }
    // Where the system forbids generated code this fails, and pcre2_match interprets instead.
    pcre2_jit_compile(compiled, PCRE2_JIT_COMPLETE);
    return (Regex *)compiled;
}

Matcher *regex_matcher(Arena *arena, u64 text_bytes, Error *err)
{
    Matcher *matcher = TRY_NEW(arena, Matcher, 1, err);
    pcre2_general_context *memory = pcre2_general_context_create(block_allocate, block_free, arena);
    if (matcher && memory) {
        matcher->context = pcre2_match_context_create(memory);
        matcher->data = pcre2_match_data_create(1, memory);
    }
    if (!matcher || !matcher->context || !matcher->data) {
        fail_with_code(PCRE2_ERROR_NOMEMORY, err);
        return NULL;
    }
    u64 steps = MATCH_STEPS_AT_LEAST + MATCH_STEPS_PER_BYTE * text_bytes;
    pcre2_set_match_limit(matcher->context, (u32)MIN(steps, UINT32_MAX));
    return matcher;
}

bool regex_find(Matcher *matcher, const Regex *regex, Str text, u64 from, Span *match, Error *err)
{
    int code = pcre2_match((const pcre2_code *)regex, (PCRE2_SPTR)text.at, text.length, from,
                           PCRE2_NO_UTF_CHECK, matcher->data, matcher->context);
    if (code == PCRE2_ERROR_NOMATCH) {
        *match = (Span){text.length, text.length};
        return true;
    }
    if (code < 0)
        return fail_with_code(code, err);
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(matcher->data);
    *match = (Span){bounds[0], bounds[1]};
    return true;
}
