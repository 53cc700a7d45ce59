// rt/serve/openai.h: OpenAI's chat completions, completions and list of models.
#pragma once
#include "rt/serve/routes.h"

extern const Dialect openai_dialect;

// openai_read.c
MUST_USE bool openai_read_chat(Arena *keep, Arena scratch, const Json *body, Request *request,
                               Refusal *refusal);
MUST_USE bool openai_read_completion(Arena *keep, Arena scratch, const Json *body, Request *request,
                                     Refusal *refusal);

// openai_conversation.c: the fields that reach the template.
MUST_USE bool openai_read_conversation(Arena *keep, Arena scratch, const Json *body, Chat *out,
                                       Refusal *refusal);

// openai_write.c
void openai_write(Text *out, const Request *request, const Event *event);
u32 openai_report_models(Text *out, const ServerStatus *status);
// A JSON list of numbers.
void openai_write_bytes(Text *out, Str bytes);
