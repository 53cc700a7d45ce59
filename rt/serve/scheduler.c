#include "rt/serve/scheduler.h"

#include "rt/base/os.h"
#include "rt/serve/operations.h"

// Changing sequences costs copies, so turns are this much longer while no request is new.
#define PARKED_SLICE_FACTOR 8
#define DISK_POLL_NS MILLISECOND_NS
// A pass is overdue after this long, plus so many of the slowest decode step so far.
#define PATIENCE_NS (5 * SECOND_NS)
#define PATIENCE_STEPS 20
#define PATIENCE_STEPS_PER_PROMPT_TOKEN 2

typedef struct {
    ExchangePool *pool;
    Engine *engine;
    u64 slice_ns;
    Exchange *exchange;
    u64 turn_started_ns;
    u64 counted_ns;      // The time up to here is in the exchange's uncounted_ns, or in the stats.
    u64 slowest_step_ns; // Or 0.
} Scheduler;

static bool is_new(const void *item)
{
    const Exchange *exchange = item;
    return exchange->route && !exchange->assignment;
}

static bool wants_pause(void *context)
{
    const Scheduler *scheduler = context;
    ExchangePool *pool = scheduler->pool;
    pool->heartbeats++;
    u64 elapsed_ns = os_monotonic_ns() - scheduler->turn_started_ns;
    if (scheduler->slice_ns == 0 || elapsed_ns < scheduler->slice_ns)
        return false;
    if (elapsed_ns >= PARKED_SLICE_FACTOR * scheduler->slice_ns)
        return queue_count(pool->status.for_engine) > 0;
    return queue_has(pool->status.for_engine, is_new);
}

static void expect_pass(void *context, u32 prompt_tokens)
{
    const Scheduler *scheduler = context;
    u64 steps = PATIENCE_STEPS + (u64)PATIENCE_STEPS_PER_PROMPT_TOKEN * prompt_tokens;
    scheduler->pool->heartbeats++;
    if (scheduler->slowest_step_ns > 0)
        scheduler->pool->patience_ns = PATIENCE_NS + steps * scheduler->slowest_step_ns;
}

static u64 count_time(Scheduler *scheduler)
{
    u64 now_ns = os_monotonic_ns();
    scheduler->exchange->uncounted_ns += now_ns - scheduler->counted_ns;
    return scheduler->counted_ns = now_ns;
}

static void on_token(void *context, TokenNews news)
{
    Scheduler *scheduler = context;
    Exchange *exchange = scheduler->exchange;
    Stats *stats = &scheduler->pool->status.stats;
    u64 now_ns = count_time(scheduler);
    if (news.prefilled > 0) {
        throughput_add(&stats->prefill, news.prefilled, exchange->uncounted_ns);
    } else {
        throughput_add(&stats->decode, 1, exchange->uncounted_ns);
        histogram_add(&stats->between_tokens, now_ns - exchange->last_token_ns);
        scheduler->slowest_step_ns = MAX(scheduler->slowest_step_ns, exchange->uncounted_ns);
    }
    expect_pass(scheduler, 0);
    if (exchange->last_token_ns == 0) {
        exchange->first_token_ns = now_ns - exchange->started_ns;
        histogram_add(&stats->first_token, exchange->first_token_ns);
    }
    exchange->last_token_ns = now_ns;
    exchange->uncounted_ns = 0;
    stats->sequence_tokens = news.length;
    stats->expert_hits = engine_expert_counts(scheduler->engine).hits;
    stats->expert_misses = engine_expert_counts(scheduler->engine).misses;
}

static bool ignore_token(void *context, const TokenEvent *event)
{
    (void)context;
    (void)event;
    return true;
}

// Tells a failure that one request caused from one that every request would meet. False when the
// engine is lost.
static bool probe(ExchangePool *pool, Engine *engine, Error *err)
{
    // Tokens that differ each time, since one alone may be damaged, or its rows cached.
    u32 token = (u32)(os_monotonic_ns() / 1000 % engine_info(engine)->vocabulary);
    Generation generation = {
        .prompt = {&token, 1},
        .max_tokens = 1,
        .prompt_logprobs = true, // Keeps it out of the prefix cache.
        .on_token = ignore_token,
    };
    GenerationResult result;
    bool works = engine_generate(engine, &generation, &result, err);
    if (!works && err->kind != ERR_DEVICE) {
        token = (token + 1) % engine_info(engine)->vocabulary;
        works = engine_generate(engine, &generation, &result, err);
    }
    if (works == pool->status.ailing)
        log_line("nibble: %s%s", works ? "the model runs again" : "no request can be served: ",
                 works ? "" : err->message);
    pool->status.ailing = !works;
    return works || err->kind != ERR_DEVICE;
}

static void report_loss(ExchangePool *pool, const Error *err)
{
    log_line("nibble: %s", err->message);
    pool->running = NULL; // This thread answers it, with the cause.
    pool->status.stopping = true;
    pool->status.failed = true;
}

// The client does not wait for the copies that follow its answer, but health must know of them.
static bool settle(ExchangePool *pool, Engine *engine, Error *err)
{
    pool->running = &pool->probe; // For the watchdog.
    bool works = engine_settle(engine, err) || err->kind != ERR_DEVICE;
    if (!works)
        report_loss(pool, err);
    return works;
}

// False when the engine is lost.
static bool give_turn(Scheduler *scheduler, Exchange *exchange, Arena scratch, Error *err)
{
    ExchangePool *pool = scheduler->pool;
    scheduler->exchange = exchange;
    scheduler->counted_ns = scheduler->turn_started_ns = os_monotonic_ns();
    TurnHooks turn = {wants_pause, expect_pass, on_token, scheduler};
    AssignmentState state = exchange_generate(exchange, scheduler->engine, scratch, turn, err);
    status_note_cache(&pool->status, scheduler->engine);
    if (state == ASSIGNMENT_PAUSED) {
        count_time(scheduler);
        exchange->parks++;
        pool->status.stats.parks++;
        queue_push(pool->status.for_engine, exchange);
        return true;
    }

    // Health is settled before the client hears.
    Error probe_err;
    bool is_lost = state == ASSIGNMENT_FAILED && err->kind == ERR_DEVICE;
    bool is_suspect = state == ASSIGNMENT_FAILED || pool->status.ailing;
    if (is_suspect && !is_lost && !probe(pool, scheduler->engine, &probe_err)) {
        is_lost = true;
        *err = probe_err;
    }
    if (is_lost)
        report_loss(pool, err);
    exchange_finish(exchange, state == ASSIGNMENT_FAILED ? err : NULL);
    return !is_lost && settle(pool, scheduler->engine, err);
}

// Sets *out to the next in the queue, and until there is one, saves the engine's state. False when
// the engine is lost.
static bool await_exchange(ExchangePool *pool, Engine *engine, u64 delay_ns, Exchange **out,
                           Error *err)
{
    Queue *queue = pool->status.for_engine;
    bool may_save = engine_begin_saving(engine) && !pool->status.ailing;
    u64 deadline_ns = pool->is_closing ? 0 : os_monotonic_ns() + delay_ns;
    for (Saving saving = may_save ? SAVING_GOES_ON : SAVING_DONE; saving != SAVING_DONE;) {
        if ((*out = queue_pop_by(queue, deadline_ns)))
            return true;
        pool->heartbeats++;
        pool->running = &pool->probe; // For the watchdog.
        bool works = engine_continue_saving(engine, &saving, err);
        pool->running = NULL;
        if (!works && err->kind == ERR_DEVICE)
            return false;
        saving = works ? saving : SAVING_DONE;
        deadline_ns = saving == SAVING_WAITS ? os_monotonic_ns() + DISK_POLL_NS : 0;
    }
    if (pool->is_closing) {
        pool->has_saved = true;
        poller_wake(&pool->poller);
    }
    *out = queue_pop(queue);
    return true;
}

void scheduler_run(ExchangePool *pool, Engine *engine, Arena scratch, u64 slice_ns,
                   u64 saving_delay_ns)
{
    Scheduler scheduler = {pool, engine, slice_ns};
    for (bool has_engine = true; has_engine;) {
        Exchange *exchange;
        Error err;
        if (!await_exchange(pool, engine, saving_delay_ns, &exchange, &err)) {
            report_loss(pool, &err);
            return;
        }
        if (exchange == &pool->probe && pool->is_closing)
            continue;
        pool->heartbeats++;
        pool->running = exchange;
        if (exchange == &pool->probe) {
            has_engine = probe(pool, engine, &err);
            if (!has_engine)
                report_loss(pool, &err);
        } else if (exchange->route->command) {
            exchange_command(exchange, engine);
        } else {
            has_engine = give_turn(&scheduler, exchange, scratch, &err);
        }
        pool->patience_ns = 0;
        pool->running = NULL;
    }
}

void scheduler_request_probe(ExchangePool *pool)
{
    queue_remove(pool->status.for_engine, &pool->probe);
    queue_push(pool->status.for_engine, &pool->probe);
}

void scheduler_request_last_save(ExchangePool *pool)
{
    pool->is_closing = true;
    scheduler_request_probe(pool); // It only wakes the engine.
}
