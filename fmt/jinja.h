// fmt/jinja.h: chat templates, rendered as transformers renders them with jinja2.
#pragma once
#include "fmt/json.h"

typedef struct Template Template; // Never changes after parsing, so threads may share it.

// Anything unsupported fails here, naming the line.
MUST_USE Template *template_parse(Arena *keep, Arena scratch, Str source, Error *err);

// `variables` is an object. `unix_seconds` is the time that strftime_now sees, in UTC. A
// template's raise_exception gives an ERR_INPUT with its message.
MUST_USE bool template_render(Arena *keep, Arena scratch, const Template *template,
                              const Json *variables, u64 unix_seconds, Str *out, Error *err);
