#include "rt/cli/client.h"

#include "io/connect.h"
#include "io/interrupt.h"
#include "io/socket.h"
#include "rt/base/os.h"
#include "rt/cli/commands.h"

#define DEFAULT_SERVER "http://127.0.0.1:1919"
#define RECEIVE_BYTES (64 * KIB)
#define MAX_REPLY_BYTES (32 * MIB)
#define POLL_INTERVAL_NS (100 * MILLISECOND_NS)

static const char *flag_or_variable(Setting flag, const char *variable)
{
    const char *value = flag.given ? flag.text : os_environment(variable);
    return value && (flag.given || value[0]) ? value : NULL;
}

static Str without_end(Str text, Str end)
{
    return str_ends_with(text, end) ? str_slice(text, 0, text.length - end.length) : text;
}

static bool read_url(Arena *keep, const char *typed, Client *out, Error *err)
{
    Str url = without_end(without_end(str_from_c(typed), S("/")), S("/v1"));
    bool has_scheme = str_find(url, S("://"), 0) >= 0;
    out->address = str_format(keep, "%s%.*s", has_scheme ? "" : "http://", STR_ARG(url)).at;
    return http_parse_url(str_from_c(out->address), &out->url) ||
           fail(err, ERR_USAGE,
                "--server or FREETOKEN_HOST takes an address such as " DEFAULT_SERVER
                ", not \"%s\"; there is no TLS",
                typed);
}

bool client_from(Arena *keep, const Setting *settings, Client *out, Error *err)
{
    *out = (Client){
        .address = settings[OPTION_SERVER_SOCKET].text,
        .is_unix = settings[OPTION_SERVER_SOCKET].given,
        .url = {.authority = S("localhost"), .path = S("")},
        .key = flag_or_variable(settings[OPTION_API_KEY], "FREETOKEN_API_KEY"),
        .timeout_ns = (u64)(settings[OPTION_TIMEOUT].real * 1e9),
    };
    for (const char *at = out->key; at && *at; at++) {
        if (*at <= ' ' || *at > '~')
            return fail(err, ERR_USAGE,
                        "a key is printable ASCII without spaces; check --api-key "
                        "or FREETOKEN_API_KEY");
    }
    if (out->is_unix && settings[OPTION_SERVER].given)
        return fail(err, ERR_USAGE, "--server and --socket both name the server; give one");
    if (out->is_unix)
        return out->address[0] || fail(err, ERR_USAGE, "--socket needs a path");
    const char *url = flag_or_variable(settings[OPTION_SERVER], "FREETOKEN_HOST");
    return read_url(keep, url ? url : DEFAULT_SERVER, out, err);
}

static bool await_socket(const Reply *reply, bool to_write, Error *err)
{
    const Client *client = reply->client;
    WaitEnd end = interrupt_wait(reply->descriptor, to_write, client->timeout_ns);
    if (end == WAIT_TIMED_OUT)
        return fail(err, ERR_SYSTEM, "%s was silent for %g s; see its log, or raise --timeout",
                    client->address, (f64)client->timeout_ns / 1e9);
    return end == WAIT_READY || fail(err, ERR_SYSTEM, "interrupted");
}

static bool send_all(const Reply *reply, Str bytes, Error *err)
{
    while (bytes.length > 0) {
        if (!await_socket(reply, true, err))
            return false;
        i64 sent = socket_send(reply->descriptor, &bytes, 1);
        if (sent == SOCKET_FAILED)
            break; // The reply may say why.
        bytes = str_slice(bytes, (u64)MAX(sent, 0), bytes.length);
    }
    return true;
}

static bool next_step(Reply *reply, HttpStep *step, Str *piece, Error *err)
{
    const char *address = reply->client->address;
    while ((*step = http_read(reply->reader, &reply->unread, piece)) == HTTP_NEEDS_MORE) {
        if (!await_socket(reply, false, err))
            return false;
        i64 bytes = socket_receive(reply->descriptor, reply->buffer, RECEIVE_BYTES);
        if (bytes == SOCKET_FAILED)
            return fail(err, ERR_SYSTEM, "%s hung up before its answer ended; see its log",
                        address);
        reply->unread = (Str){reply->buffer, (u64)MAX(bytes, 0)};
    }
    return (*step != HTTP_MALFORMED && *step != HTTP_HEAD_TOO_LARGE) ||
           fail(err, ERR_INPUT, "%s does not answer in HTTP; check the address", address);
}

static Str request_head(Arena *arena, const Client *client, const char *path, Str body)
{
    Text head = {.arena = arena};
    text_format(&head, "%s %.*s%s HTTP/1.1\r\nHost: %.*s\r\nConnection: close\r\n",
                body.length ? "POST" : "GET", STR_ARG(client->url.path), path,
                STR_ARG(client->url.authority));
    if (client->key)
        text_format(&head, "Authorization: Bearer %s\r\n", client->key);
    if (body.length)
        text_format(&head, "Content-Type: application/json\r\nContent-Length: %lu\r\n",
                    body.length);
    text_append(&head, S("\r\n"));
    return text_view(&head);
}

bool client_ask(Arena *arena, const Client *client, const char *path, Str body, Reply *out,
                Error *err)
{
    *out = (Reply){
        .client = client,
        .reader = http_reader_new(arena),
        .buffer = NEW(arena, char, RECEIVE_BYTES),
    };
    http_reader_expect_response(out->reader);
    out->descriptor = client->is_unix
                          ? connect_unix(client->address, err)
                          : connect_tcp(str_format(arena, "%.*s", STR_ARG(client->url.host)).at,
                                        client->url.port, client->timeout_ns, err);
    if (out->descriptor < 0)
        return fail(err, ERR_SYSTEM,
                    "cannot reach %s: %s; start `nibble serve`, or say where it listens",
                    client->address, err->message);
    HttpStep step;
    Str piece;
    if (!send_all(out, request_head(arena, client, path, body), err) || !send_all(out, body, err) ||
        !next_step(out, &step, &piece, err)) {
        reply_close(out);
        return false;
    }
    out->status = http_head(out->reader)->status;
    return true;
}

bool reply_read(Reply *reply, Str *piece, Error *err)
{
    HttpStep step;
    if (!next_step(reply, &step, piece, err))
        return false;
    if (step != HTTP_GOT_BODY)
        *piece = S("");
    return true;
}

bool reply_read_json(Arena *keep, Arena scratch, Reply *reply, Json *out, Error *err)
{
    Text body = {.arena = &scratch};
    Str piece;
    do {
        if (!reply_read(reply, &piece, err))
            return false;
        text_append(&body, piece);
    } while (piece.length > 0 && body.length <= MAX_REPLY_BYTES);
    return json_parse(keep, scratch, text_view(&body), out, err) ||
           fail(err, ERR_INPUT, "%s answered %u, and not in JSON; check that nibble serves there",
                reply->client->address, reply->status);
}

void reply_close(Reply *reply)
{
    socket_close(reply->descriptor);
}

bool reply_check(const Reply *reply, const Json *body, Error *err)
{
    const Json *error = json_get(body, "error");
    Str message = json_text_of(json_get(error, "message"));
    if (reply->status == 401)
        return fail(err, ERR_INPUT, "%s wants its key; set FREETOKEN_API_KEY or --api-key",
                    reply->client->address);
    if (message.length > 0 && message.at[0] != '\0')
        return fail(err, ERR_INPUT, "%.*s", STR_ARG(message));
    return (reply->status == 200 && !error) ||
           fail(err, ERR_INPUT, "%s answered %u and gave no reason; see its log",
                reply->client->address, reply->status);
}

static bool get(Arena *keep, Arena scratch, const Client *client, const char *path, Reply *reply,
                Json *out, Error *err)
{
    if (!client_ask(&scratch, client, path, S(""), reply, err))
        return false;
    bool is_read = reply_read_json(keep, scratch, reply, out, err);
    reply_close(reply);
    return is_read;
}

bool client_get(Arena *keep, Arena scratch, const Client *client, const char *path, Json *out,
                Error *err)
{
    Reply reply;
    return get(keep, scratch, client, path, &reply, out, err) && reply_check(&reply, out, err);
}

bool client_get_health(Arena *keep, Arena scratch, const Client *client, Json *out, Error *err)
{
    Reply reply;
    return get(keep, scratch, client, "/health", &reply, out, err) &&
           (json_get(out, "status") || reply_check(&reply, out, err));
}

static bool show_loading(Arena scratch, const Client *client, Progress meter, bool *is_loading,
                         Error *err)
{
    Arena keep = arena_split(&scratch, MAX_REPLY_BYTES);
    Json health;
    if (!client_get_health(&keep, scratch, client, &health, err))
        return false;
    *is_loading = json_is_string(json_get(&health, "status"), "loading");
    const Json *progress = json_get(&health, "progress");
    i64 done_bytes;
    i64 total_bytes;
    if (json_to_i64(json_get(progress, "done_bytes"), &done_bytes) &&
        json_to_i64(json_get(progress, "total_bytes"), &total_bytes))
        meter.report(meter.context, "loading", (u64)done_bytes, (u64)total_bytes);
    return true;
}

bool client_await_model(Arena *keep, Arena scratch, const Client *client, ServedModel *out,
                        Error *err)
{
    Progress meter = meter_start(&scratch, (Progress){0});
    bool is_loading = true;
    bool is_reached;
    while ((is_reached = show_loading(scratch, client, meter, &is_loading, err)) && is_loading)
        interrupt_sleep(POLL_INTERVAL_NS);
    meter_erase();
    Json models;
    if (!is_reached || !client_get(keep, scratch, client, "/v1/models", &models, err))
        return false;
    const Json *model = json_first_of(json_get(&models, "data"));
    out->id = json_text_of(json_get(model, "id"));
    const Json *inputs = json_get(model, "input_modalities");
    out->reads_images = false;
    for (u32 i = 0; json_first_of(inputs) && i < inputs->count; i++)
        out->reads_images |= json_is_string(&inputs->items[i], "image");
    return (out->id.length > 0 &&
            str_to_u64(json_text_of(json_get(model, "max_model_len")), &out->context)) ||
           fail(err, ERR_INPUT,
                "%s lists no model with its context; check that nibble serves there",
                client->address);
}
