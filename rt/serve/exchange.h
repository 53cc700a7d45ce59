// rt/serve/exchange.h: one request and its response, on their way through the three threads.
//
// The socket thread fills in the body and lends the exchange to the text thread, which may pass it
// to the engine's. The borrower only appends to the response, and the socket thread sends what has
// been published, at the reader's pace. So a slow reader never holds up the engine.
#pragma once
#include "io/poller.h"
#include "io/queue.h"
#include "rt/serve/routes.h"

#define MAX_EXCHANGES 64
#define MAX_BODY_BYTES (32 * MIB)
#define EXCHANGE_WORK_BYTES (256 * MIB) // The body, its tree, the prompt and the answer.
#define MAX_RESPONSE_BYTES (256 * MIB)

typedef enum {
    EXCHANGE_FREE,
    EXCHANGE_FILLING,
    EXCHANGE_LENT,
    EXCHANGE_STREAMING, // Still lent, but the status is settled.
    EXCHANGE_FINISHED,  // The socket thread's again.
} ExchangeStage;

typedef struct ExchangePool ExchangePool;

typedef struct {
    ExchangePool *pool;
    Arena memory; // All of it, untouched.
    _Atomic ExchangeStage stage;
    _Atomic bool cancelled;
    const Route *route;
    u64 started_ns;
    bool abandoned; // The connection has gone. The socket thread's own.

    Arena work;
    Text body;
    Request request;

    u32 status;
    bool is_stream;
    Arena response_arena; // Holds the response alone, which therefore never moves.
    Text response;
    const char *response_start;
    _Atomic u64 published;
    bool is_being_written; // The lock that lets the socket thread add a keep-alive.
    bool is_complete;
    char note[256]; // For the log. Never the prompt's text.
} Exchange;

struct ExchangePool {
    Exchange exchanges[MAX_EXCHANGES];
    u32 in_use;
    Queue *for_text;
    Queue *for_engine;
    Poller poller;
    ServerStatus status;
};

void exchange_pool_init(ExchangePool *pool, Arena *arena);

// For the socket thread.

// NULL when all are in use.
Exchange *exchange_take(ExchangePool *pool, const Route *route);
void exchange_submit(Exchange *exchange);
// Logs the request. Work still under way is cancelled, and exchange_pool_reap frees it later.
void exchange_release(Exchange *exchange, bool was_delivered);
// Publishes the dialect's keep-alive, unless the stream is about to go on anyway.
void exchange_keep_alive(Exchange *exchange);
void exchange_pool_reap(ExchangePool *pool);
void exchange_pool_cancel_all(ExchangePool *pool);
void log_request(const char *method, Str path, u32 status, u64 started_ns, const char *note);

// The text thread's part: answers, refuses, or queues for the engine.
void exchange_prepare(Exchange *exchange, Arena scratch);
// The engine thread's part. False, with the cause in `err`, when the engine is lost.
MUST_USE bool exchange_generate(Exchange *exchange, Engine *engine, Arena scratch, Error *err);
