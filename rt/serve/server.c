#include "rt/serve/server.h"

#include "io/socket.h"
#include "rt/base/os.h"
#include "rt/serve/connection.h"

#define MAX_CONNECTIONS 512
#define TEXT_SCRATCH_BYTES (2 * GIB)
#define STOP_GRACE_NS ((u64)5 * 1000000000) // For open requests to hear why they end.

struct Server {
    ExchangePool pool;
    Access access;
    Arena text_scratch;
    Thread socket_thread;

    // The socket thread's own.
    Listener listeners[2];
    u32 listener_count;
    bool has_backlog; // Clients are waiting to be accepted.
    u64 stop_deadline_ns;
    Connection connections[MAX_CONNECTIONS];
};

static void stop_listening(Server *server)
{
    while (server->listener_count > 0)
        socket_stop_listening(&server->listeners[--server->listener_count]);
}

static Connection *first_closed(Server *server)
{
    for (u32 i = 0; i < MAX_CONNECTIONS; i++) {
        if (server->connections[i].state == CONNECTION_CLOSED)
            return &server->connections[i];
    }
    return NULL;
}

// Makes room. False when every connection is in the middle of something.
static bool close_longest_idle(Server *server)
{
    Connection *longest = NULL;
    for (u32 i = 0; i < MAX_CONNECTIONS; i++) {
        Connection *connection = &server->connections[i];
        if (connection->state == CONNECTION_IDLE &&
            (!longest || connection->since_ns < longest->since_ns))
            longest = connection;
    }
    if (longest)
        connection_close(longest);
    return longest != NULL;
}

// False when clients may be left waiting, because descriptors ran out.
static bool accept_from(Server *server, const Listener *listener)
{
    int descriptor;
    while ((descriptor = socket_accept(listener)) >= 0) {
        if (!first_closed(server) && !close_longest_idle(server)) {
            Str busy = S("HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\n"
                         "Connection: close\r\nContent-Length: 0\r\n\r\n");
            socket_send(descriptor, &busy, 1);
            socket_close(descriptor);
            continue;
        }
        Connection *connection = first_closed(server);
        connection_open(connection, descriptor, listener->is_loopback);
        if (connection->state != CONNECTION_CLOSED)
            connection_advance(connection, false);
    }
    return descriptor == SOCKET_WAIT;
}

static void accept_backlog(Server *server)
{
    server->has_backlog = false;
    for (u32 i = 0; i < server->listener_count; i++) {
        if (!accept_from(server, &server->listeners[i]))
            server->has_backlog = true;
    }
}

// Relays what the other threads have published, and returns the earliest deadline.
static u64 tend_connections(Server *server)
{
    u64 now_ns = os_monotonic_ns();
    u64 earliest_ns = NO_DEADLINE;
    for (u32 i = 0; i < MAX_CONNECTIONS; i++) {
        Connection *connection = &server->connections[i];
        if (connection->state == CONNECTION_ANSWERING && connection->watch != WATCH_WRITE)
            connection_advance(connection, false);
        if (connection->deadline_ns <= now_ns)
            connection_time_out(connection);
        earliest_ns = MIN(earliest_ns, connection->deadline_ns);
    }
    return earliest_ns;
}

static void continue_stopping(Server *server)
{
    if (server->stop_deadline_ns == NO_DEADLINE) {
        server->stop_deadline_ns = os_monotonic_ns() + STOP_GRACE_NS;
        stop_listening(server);
        exchange_pool_cancel_all(&server->pool);
    }
    if (server->pool.in_use == 0 || os_monotonic_ns() >= server->stop_deadline_ns)
        os_exit(server->pool.status.failed);
}

static void *run_socket_thread(void *argument)
{
    Server *server = argument;
    ServerStatus *status = &server->pool.status;
    u64 deadline_ns = NO_DEADLINE;
    for (;;) {
        PollerEvents events;
        poller_wait(&server->pool.poller, MIN(deadline_ns, server->stop_deadline_ns), &events);
        exchange_pool_reap(&server->pool);
        for (u32 i = 0; i < events.count; i++)
            connection_advance(events.ready[i].owner, events.ready[i].hung_up);
        // Only now, because it reuses the connections that `events` names.
        if (events.arrivals || server->has_backlog)
            accept_backlog(server);
        deadline_ns = tend_connections(server);

        if (events.stop_signal) {
            log_line("nibble: stopping");
            status->stopping = true;
        }
        if (status->stopping)
            continue_stopping(server);
    }
    return NULL;
}

static void *run_text_thread(void *argument)
{
    Server *server = argument;
    for (;;)
        exchange_prepare(queue_pop(server->pool.for_text), server->text_scratch);
    return NULL;
}

static bool start_listening(Server *server, const ServerOptions *options, Error *err)
{
    if (options->socket_path) {
        if (!socket_listen_unix(options->socket_path, &server->listeners[0], err))
            return false;
        server->listener_count++;
        log_line("nibble: listening on %s", options->socket_path);
    }
    if (options->host) {
        Listener *listener = &server->listeners[server->listener_count];
        if (!socket_listen_tcp(options->host, options->port, listener, err))
            return false;
        server->listener_count++;
        bool is_ipv6 = str_find(str_from_c(options->host), S(":"), 0) >= 0;
        log_line("nibble: listening on http://%s%s%s:%u", is_ipv6 ? "[" : "", options->host,
                 is_ipv6 ? "]" : "", listener->port);
    }
    for (u32 i = 0; i < server->listener_count; i++) {
        if (!poller_add_listener(&server->pool.poller, server->listeners[i].descriptor, err))
            return false;
    }
    return true;
}

Server *server_start(Arena *arena, const ServerOptions *options, Error *err)
{
    Server *server = NEW(arena, Server, 1);
    server->access = options->access;
    server->stop_deadline_ns = NO_DEADLINE;
    server->text_scratch = arena_reserve(TEXT_SCRATCH_BYTES);
    exchange_pool_init(&server->pool, arena);
    for (u32 i = 0; i < MAX_CONNECTIONS; i++)
        connection_init(&server->connections[i], &server->pool, &server->access, arena);

    ServerStatus *status = &server->pool.status;
    status->model_name = options->model_name;
    status->started_ns = os_monotonic_ns();
    status->started_unix_seconds = os_unix_seconds();
    status->instance = status->started_unix_seconds << 32 ^ status->started_ns;
    status->phase = "starting";

    Thread text_thread;
    if (poller_open(&server->pool.poller, err) && start_listening(server, options, err) &&
        os_thread_start(&text_thread, run_text_thread, server, err) &&
        os_thread_start(&server->socket_thread, run_socket_thread, server, err))
        return server;
    stop_listening(server);
    return NULL;
}

void server_report_progress(Server *server, const char *phase, u64 done_bytes, u64 total_bytes)
{
    ServerStatus *status = &server->pool.status;
    status->phase = phase;
    status->total_bytes = total_bytes;
    status->done_bytes = done_bytes;
}

// The socket thread ends the process, once the open requests have their errors.
static void stop_failed(Server *server, const Error *err)
{
    log_line("nibble: %s", err->message);
    server->pool.status.failed = true;
    server->pool.status.stopping = true;
    poller_wake(&server->pool.poller);
}

void server_run(Server *server, Engine *engine, const Service *service, Arena scratch)
{
    server->pool.status.service = service;
    log_line("nibble: ready to serve %s", service->name);
    for (;;) {
        Error err;
        if (!exchange_generate(queue_pop(server->pool.for_engine), engine, scratch, &err))
            stop_failed(server, &err);
    }
}

void server_fail(Server *server, const Error *err)
{
    stop_failed(server, err);
    os_thread_join(server->socket_thread);
    os_exit(1);
}
