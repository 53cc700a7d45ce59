// rt/serve/messages.h: Anthropic's Messages.
#pragma once
#include "rt/serve/routes.h"

extern const Dialect messages_dialect;

// messages_read.c
MUST_USE bool messages_read(Arena *keep, Arena scratch, const Json *body, Request *request,
                            Refusal *refusal);
MUST_USE bool messages_count_tokens(Text *out, Arena *keep, Arena scratch, const Service *service,
                                    const Json *body, Refusal *refusal);

// messages_write.c
void messages_write(Text *out, Request *request, const Event *event);
