#include "fmt/unicode.h"
#include "rt/base/os.h"
#include "rt/cli/commands.h"
#include "rt/engine/blueprint.h"
#include "rt/serve/generate.h"

#define MAX_PROMPT_BYTES (32 * MIB)
#define ANSWER_BYTES (256 * MIB)

typedef struct {
    OsStream stream;
    bool is_terminal;
    bool line_is_open;
} Channel;

typedef struct {
    Arena scratch;
    Channel answer;
    Channel thinking;
    _Atomic bool reader_left;
} Printer;

static bool read_standard_input(Arena *keep, Str *out, Error *err)
{
    if (os_is_terminal(OS_STDIN))
        return fail(err, ERR_USAGE, "`nibble run` needs a prompt, as a word or on standard input");
    char *at = (char *)arena_split(keep, MAX_PROMPT_BYTES + 1).next;
    u64 length = 0;
    u64 bytes;
    while ((bytes = os_read(OS_STDIN, at + length, MAX_PROMPT_BYTES + 1 - length)) > 0) {
        length += bytes;
        if (length > MAX_PROMPT_BYTES)
            return fail(err, ERR_INPUT, "the prompt is over the limit of %lu MiB; send less",
                        MAX_PROMPT_BYTES / MIB);
    }
    *out = (Str){at, length};
    return true;
}

static bool check_utf8(const char *what, Str text, Error *err)
{
    return utf8_is_valid(text) ||
           fail(err, ERR_INPUT, "%s is not UTF-8 at byte %lu; convert it with iconv", what,
                utf8_valid_length(text));
}

static bool read_prompt(Arena *keep, const Arguments *arguments, Str *out, Error *err)
{
    if (arguments->operand && strcmp(arguments->operand, "-") != 0)
        *out = str_from_c(arguments->operand);
    else if (!read_standard_input(keep, out, err))
        return false;
    if (out->length == 0)
        return fail(err, ERR_USAGE, "the prompt is empty; give it as a word or on standard input");
    const char *system = arguments->settings[OPTION_SYSTEM].text;
    return check_utf8("the prompt", *out, err) &&
           (!system || check_utf8("--system", str_from_c(system), err));
}

static Json message(Arena *keep, Str role, Str content)
{
    JsonMember *members = NEW(keep, JsonMember, 2);
    members[0] = (JsonMember){S("role"), {.kind = JSON_STRING, .text = role}};
    members[1] = (JsonMember){S("content"), {.kind = JSON_STRING, .text = content}};
    return (Json){.kind = JSON_OBJECT, .count = 2, .members = members};
}

static bool set_prompt(Arena *keep, Arena scratch, const Setting *settings, Str text,
                       Request *request, Error *err)
{
    if (settings[OPTION_RAW].given) {
        request->prompts = NEW(keep, RequestPrompt, 1);
        request->prompt_count = 1;
        EncodeOptions encoding = {.add_special = true, .parse_special = true};
        return request_encode(keep, scratch, request, text, encoding, &request->prompts->tokens,
                              err);
    }
    Chat chat = {
        .messages = {.kind = JSON_ARRAY, .items = NEW(keep, Json, 2)},
        .thinking = settings[OPTION_NO_THINK].given ? THINKING_OFF : THINKING_DEFAULT,
    };
    if (settings[OPTION_SYSTEM].given)
        chat.messages.items[chat.messages.count++] =
            message(keep, S("system"), str_from_c(settings[OPTION_SYSTEM].text));
    chat.messages.items[chat.messages.count++] = message(keep, S("user"), text);
    return request_set_chat(keep, scratch, request, &chat, err);
}

static void take_real(const Setting *setting, f32 *out)
{
    if (setting->given)
        *out = (f32)setting->real;
}

static void set_sampling(const Setting *settings, Sampling *sampling)
{
    take_real(&settings[OPTION_TEMPERATURE], &sampling->temperature);
    take_real(&settings[OPTION_TOP_P], &sampling->top_p);
    take_real(&settings[OPTION_MIN_P], &sampling->min_p);
    take_real(&settings[OPTION_PRESENCE_PENALTY], &sampling->presence_penalty);
    take_real(&settings[OPTION_FREQUENCY_PENALTY], &sampling->frequency_penalty);
    take_real(&settings[OPTION_REPETITION_PENALTY], &sampling->repetition_penalty);
    if (settings[OPTION_TOP_K].given)
        sampling->top_k = (u32)settings[OPTION_TOP_K].integer;
    if (settings[OPTION_SEED].given)
        sampling->seed = settings[OPTION_SEED].integer;
}

static Str without_controls(Arena *arena, Str text)
{
    Text safe = {.arena = arena};
    for (u64 at = 0; at < text.length;) {
        u32 character = utf8_next(text, &at);
        bool is_control = character < ' ' || (character >= 0x7F && character < 0xA0);
        if (!is_control || character == '\n' || character == '\t')
            utf8_append(&safe, character);
        else if (character != '\r')
            utf8_append(&safe, UNICODE_REPLACEMENT);
    }
    return text_view(&safe);
}

static bool print(Channel *channel, Arena scratch, Str text)
{
    channel->line_is_open = !str_ends_with(text, S("\n"));
    return os_write(channel->stream,
                    channel->is_terminal ? without_controls(&scratch, text) : text);
}

static void end_line(Channel *channel)
{
    if (channel->line_is_open)
        os_write(channel->stream, S("\n"));
    channel->line_is_open = false;
}

static void print_event(void *context, const Event *event)
{
    Printer *printer = context;
    if (event->kind == EVENT_REASONING) {
        print(&printer->thinking, printer->scratch, event->text);
        return;
    }
    end_line(&printer->thinking);
    if (event->kind == EVENT_CONTENT) {
        if (!print(&printer->answer, printer->scratch, event->text))
            printer->reader_left = true;
        return;
    }
    end_line(&printer->answer);
    if (event->kind == EVENT_CHOICE_END && event->answer->finish == FINISH_LENGTH)
        log_line("nibble: the answer was cut off by --max-tokens or by the context");
    if (event->kind == EVENT_END) {
        char speeds[160];
        usage_describe(event->usage, speeds, sizeof speeds);
        log_line("nibble: %s", speeds);
    }
}

bool command_run(Arena *keep, Arena scratch, const Arguments *arguments, Error *err)
{
    const Setting *settings = arguments->settings;
    if (settings[OPTION_RAW].given &&
        (settings[OPTION_SYSTEM].given || settings[OPTION_NO_THINK].given))
        return fail(err, ERR_USAGE,
                    "--system and --no-think need the chat template; leave out them or --raw");
    Service service = {
        .name = settings[OPTION_MODEL].text,
        .max_output_tokens = (u32)settings[OPTION_MAX_TOKENS].integer,
        .parses_quoted_tokens = settings[OPTION_PARSE_SPECIAL].given,
    };
    Str text;
    const char *folder;
    ModelConfig config;
    if (!read_prompt(keep, arguments, &text, err) ||
        !loader_find_folder(keep, service.name, &folder, err) ||
        !blueprint_read_config(scratch, folder, &config, err) ||
        !text_model_load(keep, scratch, folder, &service.text, err))
        return false;
    // The most that it can be. The memory plan may lower it.
    service.context =
        settings[OPTION_CONTEXT].given ? (u32)settings[OPTION_CONTEXT].integer : config.context;

    // Before the weights, so that a prompt which is refused costs no wait.
    Request request = request_new(&service);
    set_sampling(settings, &request.sampling);
    if (!set_prompt(keep, scratch, settings, text, &request, err))
        return false;
    Engine *engine =
        start_engine(keep, scratch, arguments, folder, (Progress){0}, (Errand){0}, err);
    if (!engine)
        return false;
    service_describe_engine(&service, engine);

    Arena answer_arena = arena_split(&scratch, ANSWER_BYTES);
    Printer printer = {
        .scratch = arena_split(&scratch, ANSWER_BYTES),
        .answer = {OS_STDOUT, os_is_terminal(OS_STDOUT)},
        .thinking = {OS_STDERR, os_is_terminal(OS_STDERR)},
    };
    EventSink sink = {.receive = print_event, .context = &printer};
    if (!request_check_prompts(&request, err) ||
        !generate_answers(engine, answer_arena, scratch, &request, sink, &printer.reader_left, err))
        return false;
    return !printer.reader_left ||
           fail(err, ERR_SYSTEM, "cannot write the answer; check where standard output goes");
}
