#include "rt/cli/chat_answer.h"

#include "io/interrupt.h"
#include "rt/cli/console.h"

#define MAX_EVENT_BYTES (4 * MIB)

typedef struct {
    Reply reply;
    ChatAnswer *answer;
    Channel content;
    Channel aside; // Thinking and speeds.
    bool is_done;
} Stream;

static void write_request(Text *out, const Setting *settings, Str messages, const char *thinking)
{
    static const struct {
        OptionId option;
        const char *field;
    } fields[] = {
        {OPTION_MAX_TOKENS, "max_tokens"},
        {OPTION_TEMPERATURE, "temperature"},
        {OPTION_TOP_K, "top_k"},
        {OPTION_TOP_P, "top_p"},
        {OPTION_MIN_P, "min_p"},
        {OPTION_PRESENCE_PENALTY, "presence_penalty"},
        {OPTION_FREQUENCY_PENALTY, "frequency_penalty"},
        {OPTION_REPETITION_PENALTY, "repetition_penalty"},
        {OPTION_SEED, "seed"},
    };
    text_append(out, S("{\"stream\":true,\"stream_options\":{\"include_usage\":true},"));
    for (u32 i = 0; i < COUNT_OF(fields); i++) {
        const Setting *setting = &settings[fields[i].option];
        if (setting->given && options[fields[i].option].kind == VALUE_REAL)
            text_format(out, "\"%s\":%.9g,", fields[i].field, setting->real);
        else if (setting->given)
            text_format(out, "\"%s\":%lu,", fields[i].field, setting->integer);
    }
    if (thinking)
        text_format(out, "\"thinking\":{\"type\":\"%s\"},", thinking);
    const Setting *effort = &settings[OPTION_REASONING_EFFORT];
    if (effort->integer != EFFORT_CHOICE_NONE && !(thinking && strcmp(thinking, "disabled") == 0))
        text_format(out, "\"reasoning_effort\":\"%s\",", effort->text);
    text_append(out, S("\"messages\":["));
    text_append(out, messages);
    text_append(out, S("]}"));
}

static void show_note(Stream *stream, Arena scratch, Str note)
{
    channel_end_line(&stream->content);
    channel_end_line(&stream->aside);
    channel_print(&stream->aside, scratch, note);
    channel_end_line(&stream->aside);
}

static f64 number_in(const Json *object, const char *key)
{
    f64 number;
    return json_to_f64(json_get(object, key), &number) ? number : 0;
}

static void show_speeds(Stream *stream, Arena scratch, const Json *timings)
{
    Str note = str_format(
        &scratch, "[prompt %.0f cached + %.0f new at %.0f tokens/s; answer %.0f at %.1f tokens/s]",
        number_in(timings, "cache_n"), number_in(timings, "prompt_n"),
        number_in(timings, "prompt_per_second"), number_in(timings, "predicted_n"),
        number_in(timings, "predicted_per_second"));
    show_note(stream, scratch, note);
}

static bool show_line(Stream *stream, Arena scratch, Str line, Error *err)
{
    Str prefix = S("data: ");
    stream->is_done |= str_starts_with(line, S("data: [DONE]"));
    if (stream->is_done || !str_starts_with(line, prefix))
        return true;
    Arena tree = arena_split(&scratch, 16 * MAX_EVENT_BYTES);
    Json chunk;
    if (!json_parse(&tree, scratch, str_slice(line, prefix.length, line.length), &chunk, err))
        return fail_within(err, "the server's stream");
    if (!reply_check(&stream->reply, &chunk, err))
        return false;

    const Json *choice = json_first_of(json_get(&chunk, "choices"));
    Str reasoning = json_text_of(json_get(json_get(choice, "delta"), "reasoning_content"));
    Str content = json_text_of(json_get(json_get(choice, "delta"), "content"));
    text_append(&stream->answer->reasoning, reasoning);
    text_append(&stream->answer->content, content);
    channel_print(&stream->aside, scratch, reasoning);
    if (content.length > 0)
        channel_end_line(&stream->aside);
    if (!channel_print(&stream->content, scratch, content))
        return fail(err, ERR_SYSTEM, "cannot write the answer; check where standard output goes");
    if (json_is_string(json_get(choice, "finish_reason"), "length"))
        show_note(stream, scratch, S("[cut off by the limit of tokens or by the context]"));
    if (json_get(&chunk, "timings"))
        show_speeds(stream, scratch, json_get(&chunk, "timings"));
    return true;
}

static bool show_events(Stream *stream, Arena scratch, Error *err)
{
    Arena line_arena = arena_split(&scratch, MAX_EVENT_BYTES);
    Text line = {.arena = &line_arena};
    while (!stream->is_done) {
        Str piece;
        if (!reply_read(&stream->reply, &piece, err))
            return false;
        if (piece.length == 0 || line.overflowed)
            return fail(err, ERR_INPUT, "the server's stream broke off; see its log");
        for (u64 i = 0; i < piece.length; i++) {
            text_append_char(&line, piece.at[i]);
            if (piece.at[i] != '\n')
                continue;
            if (!show_line(stream, scratch, text_view(&line), err))
                return false;
            line.length = 0;
        }
    }
    return true;
}

static bool show_reply(Stream *stream, Arena scratch, Error *err)
{
    if (stream->reply.status == 200)
        return show_events(stream, scratch, err);
    Arena tree = arena_split(&scratch, MAX_EVENT_BYTES);
    Json refusal;
    return reply_read_json(&tree, scratch, &stream->reply, &refusal, err) &&
           reply_check(&stream->reply, &refusal, err);
}

bool chat_answer_stream(Arena scratch, const Client *client, const Setting *settings, Str messages,
                        const char *thinking, ChatAnswer *answer, Error *err)
{
    Stream stream = {
        .answer = answer,
        .content = channel_open(OS_STDOUT),
        .aside = channel_open_dim(OS_STDERR),
    };
    Text request = {.arena = &scratch};
    write_request(&request, settings, messages, thinking);
    Str body;
    bool is_whole = text_finish(&request, &body, err) &&
                    client_ask(&scratch, client, "/v1/chat/completions", body, &stream.reply, err);
    if (is_whole) {
        is_whole = show_reply(&stream, scratch, err);
        reply_close(&stream.reply); // Which is what stops the server.
    }
    if (!is_whole && interrupt_is_pending())
        show_note(&stream, scratch, S("[stopped]"));
    channel_end_line(&stream.content);
    channel_end_line(&stream.aside);
    return is_whole || interrupt_is_pending();
}
