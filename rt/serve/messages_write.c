#include "rt/serve/messages.h"

// Up to the end of the member "type".
static void begin_event(Text *out, const char *type)
{
    text_format(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

static void end_event(Text *out)
{
    text_append(out, S("}\n\n"));
}

static const char *error_type(u32 status)
{
    switch (status) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 413:
        return "request_too_large";
    case 500:
        return "api_error";
    case 503:
        return "overloaded_error";
    default:
        return "invalid_request_error";
    }
}

static void write_error(Text *out, const Refusal *refusal, Request *streamed)
{
    text_append(out, streamed ? S("event: error\ndata: ") : S(""));
    text_format(out, "{\"type\":\"error\",\"error\":{\"type\":\"%s\",\"message\":",
                error_type(refusal->status));
    json_write_string(out, str_from_c(refusal->error.message));
    text_append(out, streamed ? S("}}\n\n") : S("}}"));
}

static void write_keep_alive(Text *out, Request *request)
{
    (void)request;
    begin_event(out, "ping");
    end_event(out);
}

const Dialect messages_dialect = {.write_keep_alive = write_keep_alive, .write_error = write_error};

// A stream opens a block with no `text`.
static void write_block(Text *out, const Request *request, const Block *block, Str text)
{
    if (block->kind == EVENT_CALL) {
        text_format(out, "{\"type\":\"tool_use\",\"id\":\"toolu_%016lx_%u\",\"name\":", request->id,
                    block->call->index);
        json_write_string(out, block->call->name);
        text_append(out, S(",\"input\":"));
        // Arguments that were cut off are not an object.
        text_append(out, text.length > 0 && block->call->is_finished ? text : S("{}"));
    } else if (block->kind == EVENT_REASONING) {
        text_append(out, S("{\"type\":\"thinking\",\"signature\":\"\",\"thinking\":"));
        json_write_string(out, text);
    } else {
        text_append(out, S("{\"type\":\"text\",\"text\":"));
        json_write_string(out, text);
    }
    text_append_char(out, '}');
}

// `answer` is NULL while there is none.
static void write_stop_members(Text *out, const Answer *answer)
{
    static const char *const reasons[] = {
        [FINISH_LENGTH] = "\"max_tokens\"",
        [FINISH_END_TOKEN] = "\"end_turn\"",
        [FINISH_STOP_STRING] = "\"stop_sequence\"",
        [FINISH_TOOL_CALLS] = "\"tool_use\"",
    };
    text_format(out,
                "\"stop_reason\":%s,\"stop_sequence\":", answer ? reasons[answer->finish] : "null");
    if (answer && answer->finish == FINISH_STOP_STRING)
        json_write_string(out, answer->stop);
    else
        text_append(out, S("null"));
}

static void write_usage_member(Text *out, const Usage *usage)
{
    text_format(out,
                ",\"usage\":{\"input_tokens\":%lu,\"cache_creation_input_tokens\":0,"
                "\"cache_read_input_tokens\":%lu,\"output_tokens\":%lu}",
                usage->prompt_tokens - usage->cached_tokens, usage->cached_tokens,
                usage->output_tokens);
}

static void write_message(Text *out, const Request *request, const Answer *answer,
                          const Usage *usage)
{
    text_format(out,
                "{\"id\":\"msg_%016lx\",\"type\":\"message\",\"role\":\"assistant\",\"model\":",
                request->id);
    json_write_string(out, request->model_name);
    text_append(out, S(",\"content\":["));
    for (const Block *block = answer ? answer->blocks : NULL; block; block = block->next) {
        write_block(out, request, block, block_text(answer, block));
        text_append(out, block->next ? S(",") : S(""));
    }
    text_append(out, S("],"));
    write_stop_members(out, answer);
    write_usage_member(out, usage);
    text_append_char(out, '}');
}

static void write_delta(Text *out, const Block *block, const char *type, const char *key, Str text)
{
    begin_event(out, "content_block_delta");
    text_format(out, ",\"index\":%u,\"delta\":{\"type\":\"%s\",\"%s\":", block->index, type, key);
    json_write_string(out, text);
    text_append_char(out, '}');
    end_event(out);
}

static void write_block_events(Text *out, const Request *request, const Event *event)
{
    if (event->closed) {
        if (event->closed->kind == EVENT_REASONING)
            write_delta(out, event->closed, "signature_delta", "signature", S(""));
        begin_event(out, "content_block_stop");
        text_format(out, ",\"index\":%u", event->closed->index);
        end_event(out);
    }
    if (event->opened) {
        begin_event(out, "content_block_start");
        text_format(out, ",\"index\":%u,\"content_block\":", event->opened->index);
        write_block(out, request, event->opened, S(""));
        end_event(out);
    }
    const Block *block = event->answer->last_block;
    if (event->kind == EVENT_REASONING)
        write_delta(out, block, "thinking_delta", "thinking", event->text);
    if (event->kind == EVENT_CONTENT)
        write_delta(out, block, "text_delta", "text", event->text);
    if (event->kind == EVENT_ARGUMENTS)
        write_delta(out, block, "input_json_delta", "partial_json", event->text);
}

void messages_write(Text *out, Request *request, const Event *event)
{
    if (!request->stream) {
        if (event->kind == EVENT_END)
            write_message(out, request, event->answer, event->usage);
    } else if (event->kind == EVENT_BEGIN) {
        begin_event(out, "message_start");
        text_append(out, S(",\"message\":"));
        write_message(out, request, NULL,
                      &(Usage){.prompt_tokens = request->prompts[0].tokens.count});
        end_event(out);
    } else if (event->kind == EVENT_END) {
        begin_event(out, "message_delta");
        text_append(out, S(",\"delta\":{"));
        write_stop_members(out, event->answer);
        text_append_char(out, '}');
        write_usage_member(out, event->usage);
        end_event(out);
        begin_event(out, "message_stop");
        end_event(out);
    } else {
        write_block_events(out, request, event);
    }
}
