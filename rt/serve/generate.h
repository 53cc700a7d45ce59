// rt/serve/generate.h: runs a request on the engine, and reports its answers as events.
#pragma once
#include "rt/serve/answer.h"

// Takes the context and the vocabulary from the engine.
void service_describe_engine(Service *service, const Engine *engine);

// Sends every event after EVENT_BEGIN. Once `cancelled` (which may be NULL) is set, it returns true
// with no EVENT_END.
MUST_USE bool generate_answers(Engine *engine, Arena arena, Arena scratch, const Request *request,
                               EventSink sink, const _Atomic bool *cancelled, Error *err);

// 0 when no time passed.
f64 tokens_per_second(u64 tokens, u64 ns);
// For people: counts and speeds.
void usage_describe(const Usage *usage, char *to, u64 capacity);
