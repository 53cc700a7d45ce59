// `nibble chat` is always a client. Given a model, it first starts a server of its own.
#include "io/interrupt.h"
#include "io/process.h"
#include "rt/cli/chat_answer.h"
#include "rt/cli/commands.h"
#include "rt/cli/console.h"
#include "rt/cli/line_editor.h"

#define TEXT_BYTES (256 * MIB)
#define POLL_INTERVAL_NS (10 * MILLISECOND_NS)

typedef struct {
    const Setting *settings;
    LineEditor *editor;
    Client client;
    Child server;  // With an id of 0 unless it is our own.
    Text messages; // JSON objects with commas between.
    Text images;   // Parts of the next message, each followed by a comma.
    u64 system_length;
    const char *thinking; // The request's thinking.type, or NULL for the server's default.
    bool reads_images;
    bool has_quit;
} Session;

static void start_message(Text *messages, const char *role)
{
    text_format(messages, "%s{\"role\":\"%s\",\"content\":", messages->length ? "," : "", role);
}

static void add_message(Text *messages, const char *role, Str content, Str reasoning)
{
    start_message(messages, role);
    json_write_string(messages, content);
    if (reasoning.length > 0) { // Sent back, it keeps the server's cached prefix whole.
        text_append(messages, S(",\"reasoning_content\":"));
        json_write_string(messages, reasoning);
    }
    text_append_char(messages, '}');
}

static void add_question(Session *session, Str text)
{
    Text *messages = &session->messages;
    if (session->images.length == 0) {
        add_message(messages, "user", text, S(""));
        return;
    }
    start_message(messages, "user");
    text_append_char(messages, '[');
    text_append(messages, text_view(&session->images));
    text_append(messages, S("{\"type\":\"text\",\"text\":"));
    json_write_string(messages, text);
    text_append(messages, S("}]}"));
    session->images.length = 0;
}

// A turn that got no answer leaves the conversation as it was.
static bool take_turn(Session *session, Arena scratch, Str text, Error *err)
{
    if (!console_check_utf8("the message", text, err))
        return false;
    u64 length_before = session->messages.length;
    add_question(session, text);
    Arena answer_arena = arena_split(&scratch, TEXT_BYTES);
    ChatAnswer answer = {.reasoning = {.arena = &answer_arena},
                         .content = {.arena = &answer_arena}};
    bool is_answered =
        chat_answer_stream(scratch, &session->client, session->settings,
                           text_view(&session->messages), session->thinking, &answer, err);
    if (is_answered && answer.content.length > 0)
        add_message(&session->messages, "assistant", text_view(&answer.content),
                    text_view(&answer.reasoning));
    else
        session->messages.length = length_before;
    return is_answered;
}

static bool clear(Session *session, Arena scratch, Str argument, Error *err)
{
    (void)scratch, (void)argument, (void)err;
    session->messages.length = session->system_length;
    session->images.length = 0;
    log_line("A new conversation begins.");
    return true;
}

static bool think(Session *session, Arena scratch, Str argument, Error *err)
{
    (void)scratch;
    if (!str_equal(argument, S("on")) && !str_equal(argument, S("off")))
        return fail(err, ERR_USAGE, "/think takes on or off");
    session->thinking = str_equal(argument, S("on")) ? "enabled" : "disabled";
    return true;
}

static bool attach_image(Session *session, Arena scratch, Str argument, Error *err)
{
    // A terminal may quote the path of a file that is dropped on it.
    u64 last = argument.length - 1;
    if (argument.length > 1 && char_in(argument.at[0], "'\"") &&
        argument.at[last] == argument.at[0])
        argument = str_slice(argument, 1, last);
    if (argument.length == 0)
        return fail(err, ERR_USAGE, "/image takes the path of a PNG or JPEG file");
    const char *path = str_format(&scratch, "%.*s", STR_ARG(argument)).at;
    Text *images = &session->images;
    u64 length_before = images->length;
    text_append(images, S("{\"type\":\"image_url\",\"image_url\":{\"url\":\"data:;base64,"));
    if (!console_append_image(images, scratch, path, err)) {
        images->length = length_before;
        images->overflowed = false;
        return false;
    }
    text_append(images, S("\"}},"));
    log_line("%s", session->reads_images
                       ? "The image goes with your next message."
                       : "This model reads only text, so a note will stand for the image.");
    return true;
}

static bool quit(Session *session, Arena scratch, Str argument, Error *err)
{
    (void)scratch, (void)argument, (void)err;
    session->has_quit = true;
    return true;
}

static bool help(Session *session, Arena scratch, Str argument, Error *err);

static const struct {
    const char *name;
    const char *argument;
    const char *help;
    bool (*run)(Session *session, Arena scratch, Str argument, Error *err);
} slash_commands[] = {
    {"/clear", "", "Begin a new conversation", clear},
    {"/think", "on|off", "Let the model think first, or not", think},
    {"/image", "FILE", "Send a PNG or JPEG file with the next message", attach_image},
    {"/help", "", "Show this list", help},
    {"/exit", "", "Leave; so does Ctrl-D", quit},
};

static bool help(Session *session, Arena scratch, Str argument, Error *err)
{
    (void)session, (void)scratch, (void)argument, (void)err;
    for (u32 i = 0; i < COUNT_OF(slash_commands); i++)
        log_line("%-7s%-8s%s", slash_commands[i].name, slash_commands[i].argument,
                 slash_commands[i].help);
    return true;
}

static bool run_slash_command(Session *session, Arena scratch, Str line, Error *err)
{
    while (str_ends_with(line, S(" ")))
        line.length--;
    i64 space = str_find(line, S(" "), 0);
    Str name = space < 0 ? line : str_slice(line, 0, (u64)space);
    Str argument = space < 0 ? S("") : str_slice(line, (u64)space + 1, line.length);
    for (u32 i = 0; i < COUNT_OF(slash_commands); i++) {
        if (str_equal(name, str_from_c(slash_commands[i].name)))
            return slash_commands[i].run(session, scratch, argument, err);
    }
    return fail(err, ERR_USAGE, "%.*s is none of those in /help; to send it, put a space first",
                STR_ARG(name));
}

static bool take_line(Session *session, Arena scratch, Error *err)
{
    Str line;
    if (!line_editor_read(session->editor, scratch, &line, err))
        return false;
    interrupt_clear();
    session->has_quit = !line.at;
    if (session->has_quit || line.length == 0)
        return true;
    if (str_starts_with(line, S("/")))
        return run_slash_command(session, scratch, line, err);
    return take_turn(session, scratch, line, err);
}

// Passes on what our own server has said of itself, such as that it runs on the CPU.
static void relay_log(Session *session, Arena scratch)
{
    Str log = process_take_log(&scratch, &session->server);
    for (Str line; str_next_part(&log, '\n', &line);) {
        if (str_starts_with(line, S("nibble: ")) && !str_starts_with(line, S("nibble: listening")))
            log_line("%.*s", STR_ARG(line));
    }
}

static bool start_own_server(Arena *keep, Arena scratch, const Arguments *arguments,
                             Session *session, Error *err)
{
    const char *path = session->client.address;
    if (!process_fork(&session->server, err))
        return false;
    if (session->server.id == 0) {
        Arguments serving = *arguments;
        serving.command = COMMAND_SERVE;
        serving.settings[OPTION_SOCKET] = (Setting){.given = true, .text = path};
        if (!command_serve(keep, scratch, &serving, err))
            log_line("nibble: %s", err->message);
        os_exit(1);
    }
    Arena tree = arena_split(&scratch, MIB);
    Json health;
    while (!client_get_health(&tree, scratch, &session->client, &health, err)) {
        if (process_has_ended(&session->server))
            return false;
        interrupt_sleep(POLL_INTERVAL_NS);
    }
    return true;
}

// A server refuses requests before its socket or its process is gone, so only asking it can tell.
static bool own_server_is_lost(const Session *session, Arena scratch)
{
    if (!session->server.id)
        return false;
    interrupt_clear();
    Arena tree = arena_split(&scratch, MIB);
    Json models;
    Error refusal;
    return !client_get(&tree, scratch, &session->client, "/v1/models", &models, &refusal) &&
           !interrupt_is_pending();
}

static bool converse(Arena *keep, Arena scratch, Session *session, Error *err)
{
    ServedModel model;
    if (!client_await_model(keep, scratch, &session->client, &model, err))
        return false;
    session->reads_images = model.reads_images;
    if (session->server.id)
        relay_log(session, scratch);
    bool is_interactive = os_is_terminal(OS_STDIN);
    if (is_interactive) {
        log_line("%.*s, with a context of %lu tokens. /help lists commands; Ctrl-C stops an "
                 "answer; Ctrl-D leaves.",
                 STR_ARG(model.id), model.context);
        interrupt_catch();
    }
    while (!session->has_quit) {
        if (take_line(session, scratch, err))
            continue;
        if (!is_interactive || own_server_is_lost(session, scratch))
            return false;
        log_line("nibble: %s", err->message);
    }
    return true;
}

static bool converse_with_model(Arena *keep, Arena scratch, const Arguments *arguments,
                                Session *session, Error *err)
{
    bool is_well = start_own_server(keep, scratch, arguments, session, err) &&
                   converse(keep, scratch, session, err);
    if (session->server.id <= 0)
        return false;
    bool is_lost = !is_well && own_server_is_lost(session, scratch);
    if (is_lost)
        relay_log(session, scratch);
    process_stop(&session->server);
    if (is_lost && session->server.fatal_signal)
        return fail(err, ERR_SYSTEM,
                    "signal %d ended the model, so the chat ends; `dmesg` says if RAM ran out",
                    session->server.fatal_signal);
    if (is_lost)
        return fail(err, ERR_SYSTEM, "the model has stopped, so the chat ends");
    return is_well;
}

bool command_chat(Arena *keep, Arena scratch, const Arguments *arguments, Error *err)
{
    Arguments own = *arguments;
    const Setting *settings = own.settings;
    bool has_model = settings[OPTION_MODEL].given;
    if (has_model && (settings[OPTION_SERVER].given || settings[OPTION_SERVER_SOCKET].given))
        return fail(err, ERR_USAGE, "give --model to load a model, or else --server or --socket");
    for (OptionId id = 0; id < OPTION_COUNT && !has_model; id++) {
        if (settings[id].given && options[id].commands & 1u << COMMAND_INSPECT)
            return fail(err, ERR_USAGE, "%s needs --model; a running server keeps its own flags",
                        options[id].name);
    }
    if (has_model) {
        Str path = str_format(keep, "/tmp/nibble-chat-%016lx", process_secret());
        own.settings[OPTION_SERVER_SOCKET] = (Setting){.given = true, .text = path.at};
    }

    const Setting *effort = &settings[OPTION_REASONING_EFFORT];
    bool is_effortless = effort->given && effort->integer == EFFORT_CHOICE_NONE;
    Arena messages_arena = arena_split(keep, TEXT_BYTES);
    Arena images_arena = arena_split(keep, TEXT_BYTES);
    Session session = {
        .settings = settings,
        .editor = line_editor_new(keep),
        .messages = {.arena = &messages_arena},
        .images = {.arena = &images_arena},
        .thinking = settings[OPTION_NO_THINK].given || is_effortless ? "disabled" : NULL,
    };
    if (settings[OPTION_SYSTEM].given) {
        Str system = str_from_c(settings[OPTION_SYSTEM].text);
        if (!console_check_utf8("--system", system, err))
            return false;
        add_message(&session.messages, "system", system, S(""));
    }
    session.system_length = session.messages.length;
    if (!client_from(keep, settings, &session.client, err))
        return false;
    return has_model ? converse_with_model(keep, scratch, &own, &session, err)
                     : converse(keep, scratch, &session, err);
}
