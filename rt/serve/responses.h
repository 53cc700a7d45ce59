// rt/serve/responses.h: OpenAI's Responses, without stored state.
#pragma once
#include "rt/serve/routes.h"

// Joins a namespace's name to a function's, for the model. OpenAI allows it in neither.
#define NAMESPACE_JOINT "."

extern const Dialect responses_dialect;

// responses_read.c
MUST_USE bool responses_read(Arena *keep, Arena scratch, const Json *body, Request *request,
                             Refusal *refusal);

// responses_write.c
void responses_write(Text *out, Request *request, const Event *event);
