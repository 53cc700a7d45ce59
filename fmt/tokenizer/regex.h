// fmt/tokenizer/regex.h: a pre-tokenizer's patterns, matched as `tokenizers` matches them.
#pragma once
#include "rt/base/str.h"

typedef struct Regex Regex;     // Never changes, so threads may share it.
typedef struct Matcher Matcher; // The working memory of one thread's searches.

// `pattern` is in Oniguruma's syntax. Constructs that PCRE2 reads differently are refused.
MUST_USE Regex *regex_compile(Arena *keep, Arena scratch, Str pattern, bool is_literal, Error *err);

// Borrows `arena` for as long as it is used. Its limits suit texts of up to `text_bytes`.
MUST_USE Matcher *regex_matcher(Arena *arena, u64 text_bytes, Error *err);

typedef struct {
    u64 begin;
    u64 end;
} Span;

// The first match at or after `from` in valid UTF-8; with none, the empty span at the text's end.
MUST_USE bool regex_find(Matcher *matcher, const Regex *regex, Str text, u64 from, Span *match,
                         Error *err);
