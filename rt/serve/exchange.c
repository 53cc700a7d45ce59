#include "rt/serve/exchange.h"

#include "rt/base/os.h"
#include "rt/serve/generate.h"

#define WARM_BYTES MIB              // Of each arena stay resident between requests.
#define ERROR_ROOM_BYTES (16 * KIB) // Kept back, so that a full response can still say so.
#define STATUS_CLIENT_LEFT 499      // As nginx logs it.

void exchange_pool_init(ExchangePool *pool, Arena *arena)
{
    for (u32 i = 0; i < MAX_EXCHANGES; i++)
        pool->exchanges[i].memory = arena_reserve(EXCHANGE_WORK_BYTES + MAX_RESPONSE_BYTES);
    pool->for_text = queue_new(arena, MAX_EXCHANGES);
    pool->for_engine = queue_new(arena, MAX_EXCHANGES);
}

Exchange *exchange_take(ExchangePool *pool, const Route *route)
{
    if (pool->status.full)
        return NULL;
    Exchange *exchange = pool->exchanges;
    while (exchange->stage != EXCHANGE_FREE)
        exchange++;
    pool->status.full = ++pool->in_use == MAX_EXCHANGES;

    Arena memory = exchange->memory;
    u8 *middle = memory.next + EXCHANGE_WORK_BYTES;
    *exchange = (Exchange){
        .pool = pool,
        .memory = memory,
        .stage = EXCHANGE_FILLING,
        .route = route,
        .started_ns = os_monotonic_ns(),
        .work = {memory.next, middle},
        .body.arena = &exchange->work,
        .status = 200,
        .response_arena = {middle, memory.end - ERROR_ROOM_BYTES},
        .response.arena = &exchange->response_arena,
        .response_start = (const char *)middle,
    };
    return exchange;
}

void exchange_submit(Exchange *exchange)
{
    exchange->stage = EXCHANGE_LENT;
    queue_push(exchange->pool->for_text, exchange);
}

void log_request(const char *method, Str path, u32 status, u64 started_ns, const char *note)
{
    log_line("%s %.*s %u in %lu ms%s%s", method, STR_ARG(path), status,
             (os_monotonic_ns() - started_ns) / 1000000, note[0] ? ": " : "", note);
}

static void put_back(Exchange *exchange)
{
    u8 *start = exchange->memory.next;
    os_discard(start + WARM_BYTES, EXCHANGE_WORK_BYTES - WARM_BYTES);
    os_discard(start + EXCHANGE_WORK_BYTES + WARM_BYTES, MAX_RESPONSE_BYTES - WARM_BYTES);
    exchange->stage = EXCHANGE_FREE;
    exchange->pool->in_use--;
    exchange->pool->status.full = false;
}

void exchange_release(Exchange *exchange, bool was_delivered)
{
    ExchangePool *pool = exchange->pool;
    ExchangeStage stage = exchange->stage;
    if (stage != EXCHANGE_FILLING)
        log_request(exchange->route->method, str_from_c(exchange->route->path),
                    was_delivered ? exchange->status : STATUS_CLIENT_LEFT, exchange->started_ns,
                    was_delivered ? exchange->note : "the connection closed");
    exchange->cancelled = true;
    exchange->abandoned = true;
    if (stage == EXCHANGE_FILLING || stage == EXCHANGE_FINISHED ||
        queue_remove(pool->for_text, exchange) || queue_remove(pool->for_engine, exchange))
        put_back(exchange);
}

void exchange_pool_reap(ExchangePool *pool)
{
    for (u32 i = 0; i < MAX_EXCHANGES; i++) {
        if (pool->exchanges[i].abandoned && pool->exchanges[i].stage == EXCHANGE_FINISHED)
            put_back(&pool->exchanges[i]);
    }
}

void exchange_pool_cancel_all(ExchangePool *pool)
{
    for (u32 i = 0; i < MAX_EXCHANGES; i++)
        pool->exchanges[i].cancelled = true;
}

static bool try_to_lock(Exchange *exchange)
{
    return !__atomic_test_and_set(&exchange->is_being_written, __ATOMIC_ACQUIRE);
}

// The socket thread holds it for one short event.
static void lock(Exchange *exchange)
{
    while (!try_to_lock(exchange)) {
    }
}

static void unlock(Exchange *exchange)
{
    __atomic_clear(&exchange->is_being_written, __ATOMIC_RELEASE);
}

// It goes through the response, because a dialect may number its events.
void exchange_keep_alive(Exchange *exchange)
{
    if (!try_to_lock(exchange))
        return;
    if (!exchange->is_complete) {
        exchange->route->dialect->write_keep_alive(&exchange->response, &exchange->request);
        if (!exchange->response.overflowed)
            exchange->published = exchange->response.length;
    }
    unlock(exchange);
}

// The borrower's last touch. It holds the lock, and keeps it.
static void hand_back(Exchange *exchange)
{
    const Poller *poller = &exchange->pool->poller;
    exchange->published = exchange->response.length;
    exchange->stage = EXCHANGE_FINISHED;
    poller_wake(poller);
}

static void hand_back_refused(Exchange *exchange, const Refusal *refusal)
{
    exchange->response.length = exchange->published;
    exchange->response.overflowed = false;
    exchange->response_arena.end += ERROR_ROOM_BYTES;
    exchange->route->dialect->write_error(&exchange->response, refusal,
                                          exchange->is_stream ? &exchange->request : NULL);
    exchange->status = refusal->status;
    // A 4xx message may quote the request.
    if (refusal->status >= 500)
        snprintf(exchange->note, sizeof exchange->note, "%.150s", refusal->error.message);
    else if (refusal->field[0])
        snprintf(exchange->note, sizeof exchange->note, "refused for %s", refusal->field);
    hand_back(exchange);
}

static bool check_response(const Exchange *exchange, Refusal *refusal)
{
    return !exchange->response.overflowed ||
           refuse(refusal, 413, "the response is over the limit of %lu MiB; ask for less at a time",
                  MAX_RESPONSE_BYTES / MIB);
}

static void on_event(void *context, const Event *event)
{
    Exchange *exchange = context;
    lock(exchange);
    exchange->route->write(&exchange->response, &exchange->request, event);
    if (exchange->response.overflowed) {
        exchange->cancelled = true;
    } else if (event->kind == EVENT_END) {
        exchange->is_complete = true;
        usage_describe(event->usage, exchange->note, sizeof exchange->note);
    } else if (exchange->is_stream) {
        exchange->published = exchange->response.length;
        exchange->stage = EXCHANGE_STREAMING;
        poller_wake(&exchange->pool->poller);
    }
    unlock(exchange);
}

static bool read_body(Exchange *exchange, Arena scratch, Refusal *refusal)
{
    Json body;
    if (!json_parse(&exchange->work, scratch, text_view(&exchange->body), &body, &refusal->error)) {
        error_prefix(&refusal->error, "cannot read the body as JSON");
        return refuse_as_failed(refusal, "");
    }
    if (body.kind != JSON_OBJECT)
        return refuse(refusal, 400, "the body must be a JSON object");

    const Route *route = exchange->route;
    const Service *service = exchange->pool->status.service;
    if (route->convert)
        return route->convert(&exchange->response, &exchange->work, scratch, service, &body,
                              refusal) &&
               check_response(exchange, refusal);
    exchange->request = request_new(service);
    return route->read(&exchange->work, scratch, &body, &exchange->request, refusal);
}

void exchange_prepare(Exchange *exchange, Arena scratch)
{
    Refusal refusal;
    const Route *route = exchange->route;
    bool is_accepted = read_body(exchange, scratch, &refusal);
    if (route->read &&
        (is_accepted || (route->dialect->streams_too_long && refusal.error.kind == ERR_TOO_LONG &&
                         exchange->request.stream))) {
        exchange->is_stream = exchange->request.stream;
        on_event(exchange, &(Event){.kind = EVENT_BEGIN});
    }
    if (is_accepted && route->read) {
        queue_push(exchange->pool->for_engine, exchange);
        return;
    }
    lock(exchange);
    if (is_accepted)
        hand_back(exchange);
    else
        hand_back_refused(exchange, &refusal);
}

bool exchange_generate(Exchange *exchange, Engine *engine, Arena scratch, Error *err)
{
    Refusal refusal;
    EventSink sink = {.receive = on_event, .context = exchange};
    bool may_run = !exchange->cancelled && !exchange->pool->status.stopping;
    bool has_failed =
        may_run && !generate_answers(engine, exchange->work, scratch, &exchange->request, sink,
                                     &exchange->cancelled, err);
    lock(exchange);
    if (has_failed) {
        refusal.error = *err;
        refusal_classify(&refusal, "");
        hand_back_refused(exchange, &refusal);
        return err->kind != ERR_DEVICE;
    }
    if (exchange->is_complete) {
        hand_back(exchange);
        return true;
    }
    if (check_response(exchange, &refusal))
        refusal_set(&refusal, 503, "the server is stopping; send the request again later");
    hand_back_refused(exchange, &refusal);
    return true;
}
