// tests/text/fixture.h: reads what generate.py wrote, and the published files it was given.
#pragma once
#include "fmt/json.h"

#define PUBLISHED "../shared/data/text/"

// Skips the test when the published files are absent.
void fixture_need_published(void);
// What a shell command prints.
Str fixture_output(const char *command);
Json fixture_json(Str text);
// A file in tests/text/expected/.
Json fixture_expected(const char *name);
// Takes the first line off `text`.
Str fixture_next_line(Str *text);
i64 fixture_integer(const Json *number);
u32 fixture_digest(const void *bytes, u64 length);
// `first` with the members of `second` after its own, so that they win.
Json fixture_merge(const Json *first, const Json *second);
Str fixture_repeat(Str unit, u64 count);
