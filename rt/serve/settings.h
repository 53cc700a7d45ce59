// rt/serve/settings.h: the fields that every dialect takes: limits, stops, sampling and streaming.
#pragma once
#include "rt/serve/request.h"

// `limit_field` and `stop_field` are the dialect's names for the longest answer and stop strings.
MUST_USE bool settings_read(Arena *keep, const Json *body, const char *limit_field,
                            const char *stop_field, Request *request, Refusal *refusal);
