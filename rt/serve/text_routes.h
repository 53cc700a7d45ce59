// rt/serve/text_routes.h: the tokenizer and the template on their own, as llama.cpp offers them.
#pragma once
#include "rt/serve/request.h"

MUST_USE bool route_tokenize(Text *out, Arena *keep, Arena scratch, const Service *service,
                             const Json *body, Refusal *refusal);
MUST_USE bool route_detokenize(Text *out, Arena *keep, Arena scratch, const Service *service,
                               const Json *body, Refusal *refusal);
MUST_USE bool route_apply_template(Text *out, Arena *keep, Arena scratch, const Service *service,
                                   const Json *body, Refusal *refusal);
