// rt/serve/openai.h: OpenAI's chat completions, completions and list of models.
#pragma once
#include "rt/serve/conversation.h"
#include "rt/serve/routes.h"

extern const Dialect openai_dialect;

// openai_read.c
MUST_USE bool openai_read_chat(Arena *keep, Arena scratch, const Json *body, Request *request,
                               Refusal *refusal);
MUST_USE bool openai_read_completion(Arena *keep, Arena scratch, const Json *body, Request *request,
                                     Refusal *refusal);

// openai_conversation.c: the fields that reach the template.
MUST_USE bool openai_read_conversation(Arena *keep, Arena scratch, const TextModel *model,
                                       const Json *body, Chat *out, Refusal *refusal);
// Reads tool_choice and parallel_tool_calls, which Responses has too, once chat->tools is set.
// `name` is the function that tool_choice names, or NULL.
MUST_USE bool openai_read_tool_choice(Conversation *conversation, const Json *body, const Str *name,
                                      Chat *chat);

// openai_write.c
void openai_write(Text *out, Request *request, const Event *event);
u32 openai_report_models(Text *out, const ServerStatus *status);
// A JSON list of numbers.
void openai_write_bytes(Text *out, Str bytes);
