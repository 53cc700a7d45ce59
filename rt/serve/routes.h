// rt/serve/routes.h: what the server answers, and on which thread. A dialect is a set of routes
// that read a Request and write Events.
#pragma once
#include "rt/serve/answer.h"

#define NIBBLE_VERSION "0.1.0"

typedef struct {
    // For a stream that has been silent.
    void (*write_keep_alive)(Text *out, Request *request);
    // `streamed` is the request once its stream has begun, and otherwise NULL.
    void (*write_error)(Text *out, const Refusal *refusal, Request *streamed);
    bool streams_too_long; // A stream begins even when the prompt is too long, and says so.
} Dialect;

// Shared between the threads.
typedef struct {
    const char *model_name;
    u64 instance;
    u64 started_unix_seconds;
    u64 started_ns;
    const char *_Atomic phase;
    _Atomic u64 done_bytes;
    _Atomic u64 total_bytes;
    const Service *_Atomic service; // NULL while loading.
    _Atomic bool stopping;
    _Atomic bool failed;
    bool full; // The socket thread's own.
} ServerStatus;

// A route has `report`, or `convert`, or `read` and `write`.
typedef struct {
    const char *method;
    const char *path;
    const Dialect *dialect;
    bool is_probe; // Answered even while loading, and not logged.
    // Socket thread. Returns the status.
    u32 (*report)(Text *out, const ServerStatus *status);
    // Text thread: these never wait for the engine.
    bool (*convert)(Text *out, Arena *keep, Arena scratch, const Service *service, const Json *body,
                    Refusal *refusal);
    bool (*read)(Arena *keep, Arena scratch, const Json *body, Request *request, Refusal *refusal);
    // EVENT_BEGIN on the text thread, and the rest on the engine's.
    void (*write)(Text *out, Request *request, const Event *event);
} Route;

// NULL for an unknown path.
const Route *route_find(Str path);
