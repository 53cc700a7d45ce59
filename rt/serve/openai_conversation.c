// Rebuilds a client's messages in the one shape that every chat template takes.
#include "rt/serve/openai.h"

#define MAX_CALLS_IN_A_MESSAGE 256

typedef struct {
    Arena *keep;
    Arena scratch;
    Refusal *refusal;
} Reader;

static Json string_of(Str text)
{
    return (Json){.kind = JSON_STRING, .text = text};
}

static bool new_object(const Reader *reader, u32 capacity, Json *out)
{
    *out = (Json){.kind = JSON_OBJECT};
    out->members = TRY_NEW(reader->keep, JsonMember, capacity, &reader->refusal->error);
    return out->members || refuse_as_failed(reader->refusal, "");
}

static bool new_list(const Reader *reader, u32 count, Json *out)
{
    *out = (Json){.kind = JSON_ARRAY, .count = count};
    out->items = TRY_NEW(reader->keep, Json, count, &reader->refusal->error);
    return out->items || refuse_as_failed(reader->refusal, "");
}

// Does nothing when `value` is NULL.
static void put(Json *object, const char *key, const Json *value)
{
    if (value)
        object->members[object->count++] = (JsonMember){str_from_c(key), *value};
}

static bool append_part(const Json *part, Text *text, Refusal *refusal)
{
    const Json *type = json_get(part, "type");
    if (type && !json_is_string(type, "text") && !json_is_string(type, "refusal"))
        return refuse_field(refusal, "type",
                            "must be \"text\": images, audio and files are not supported");
    const Json *value;
    if (!field_required(part, json_is_string(type, "refusal") ? "refusal" : "text", JSON_STRING,
                        &value, refusal))
        return false;
    text_append(text, value->text);
    return true;
}

static bool read_content(const Reader *reader, const Json *content, Json *out)
{
    *out = content ? *content : string_of(S(""));
    if (!content || content->kind == JSON_STRING)
        return true;
    if (content->kind != JSON_ARRAY)
        return refuse_field(reader->refusal, "content", "must be a string or a list of parts");
    Text text = {.arena = reader->keep};
    for (u32 i = 0; i < content->count; i++) {
        if (!append_part(&content->items[i], &text, reader->refusal))
            return refuse_within(reader->refusal, "content", i);
    }
    *out = string_of(S(""));
    return text_finish(&text, &out->text, &reader->refusal->error) ||
           refuse_as_failed(reader->refusal, "");
}

// Clients send arguments as a string; templates walk them as an object.
static bool read_arguments(const Reader *reader, const Json *arguments, Json *out)
{
    *out = arguments ? *arguments : string_of(S(""));
    if (out->kind == JSON_STRING && out->text.length == 0)
        *out = (Json){.kind = JSON_OBJECT};
    Error err;
    if (out->kind == JSON_STRING &&
        !json_parse(reader->keep, reader->scratch, out->text, out, &err))
        return refuse_field(reader->refusal, "function.arguments", "is not JSON: %s", err.message);
    return out->kind == JSON_OBJECT ||
           refuse_field(reader->refusal, "function.arguments", "must hold a JSON object");
}

static bool read_call(const Reader *reader, const Json *call, Json *out)
{
    const Json *given = json_get(call, "function");
    const Json *name = json_get(given, "name");
    if (!name || name->kind != JSON_STRING)
        return refuse_field(reader->refusal, "function.name", "must be a string");
    Json arguments, function;
    if (!read_arguments(reader, json_get(given, "arguments"), &arguments) ||
        !new_object(reader, 2, &function) || !new_object(reader, 3, out))
        return false;
    put(&function, "name", name);
    put(&function, "arguments", &arguments);
    put(out, "id", json_get(call, "id"));
    put(out, "type", &(Json){.kind = JSON_STRING, .text = S("function")});
    put(out, "function", &function);
    return true;
}

static bool read_calls(const Reader *reader, const Json *message, Json *out)
{
    const Json *calls = NULL;
    if (!field_of_kind(message, "tool_calls", JSON_ARRAY, &calls, reader->refusal))
        return false;
    if (!calls || calls->count == 0)
        return true;
    if (calls->count > MAX_CALLS_IN_A_MESSAGE)
        return refuse_field(reader->refusal, "tool_calls", "may hold at most %d calls",
                            MAX_CALLS_IN_A_MESSAGE);
    Json list;
    if (!new_list(reader, calls->count, &list))
        return false;
    for (u32 i = 0; i < calls->count; i++) {
        if (!read_call(reader, &calls->items[i], &list.items[i]))
            return refuse_within(reader->refusal, "tool_calls", i);
    }
    put(out, "tool_calls", &list);
    return true;
}

static const Json *past_reasoning(const Json *message)
{
    static const char *const names[] = {"reasoning_content", "reasoning", "thinking"};
    for (u32 i = 0; i < COUNT_OF(names); i++) {
        const Json *value = json_get(message, names[i]);
        if (value && value->kind == JSON_STRING)
            return value;
    }
    return NULL;
}

enum {
    MEMBER_ROLE,
    MEMBER_CONTENT,
    MOST_MEMBERS = 6,
};

static bool read_message(const Reader *reader, const Json *message, Json *out)
{
    const Json *role;
    Json content;
    if (!field_required(message, "role", JSON_STRING, &role, reader->refusal) ||
        !read_content(reader, json_get(message, "content"), &content) ||
        !new_object(reader, MOST_MEMBERS, out))
        return false;
    Json system = string_of(S("system"));
    put(out, "role", json_is_string(role, "developer") ? &system : role);
    put(out, "content", &content);
    put(out, "reasoning_content", past_reasoning(message));
    put(out, "name", json_get(message, "name"));
    put(out, "tool_call_id", json_get(message, "tool_call_id"));
    return read_calls(reader, message, out);
}

static bool has_role(const Json *message, const char *role)
{
    return json_is_string(&message->members[MEMBER_ROLE].value, role);
}

// Templates take one system message, at the start.
static bool merge_leading_system(const Reader *reader, Json *messages)
{
    u32 count = 0;
    while (count < messages->count && has_role(&messages->items[count], "system"))
        count++;
    if (count < 2)
        return true;
    Text text = {.arena = reader->keep};
    for (u32 i = 0; i < count; i++) {
        text_append(&text, i > 0 ? S("\n\n") : S(""));
        text_append(&text, messages->items[i].members[MEMBER_CONTENT].value.text);
    }
    messages->items += count - 1;
    messages->count -= count - 1;
    return text_finish(&text, &messages->items[0].members[MEMBER_CONTENT].value.text,
                       &reader->refusal->error) ||
           refuse_as_failed(reader->refusal, "");
}

static bool answers(const Json *result, const Json *call)
{
    const Json *id = json_get(call, "id");
    const Json *answered = json_get(result, "tool_call_id");
    return id && answered && id->kind == JSON_STRING && answered->kind == JSON_STRING &&
           str_equal(id->text, answered->text);
}

// Templates print no ids, so only their order ties results to calls.
static void order_results(const Json *calls, Json *following, u32 following_count)
{
    u32 count = 0;
    while (count < MIN(following_count, calls->count) && has_role(&following[count], "tool"))
        count++;
    u32 placed = 0;
    for (u32 call = 0; call < calls->count; call++) {
        u32 at = placed;
        while (at < count && !answers(&following[at], &calls->items[call]))
            at++;
        if (at == count)
            continue;
        Json result = following[at];
        memmove(&following[placed + 1], &following[placed], (at - placed) * sizeof result);
        following[placed++] = result;
    }
}

static bool read_messages(const Reader *reader, const Json *body, Json *out)
{
    const Json *given;
    if (!field_required(body, "messages", JSON_ARRAY, &given, reader->refusal))
        return false;
    if (given->count == 0)
        return refuse_field(reader->refusal, "messages", "is empty; it needs at least one message");
    if (!new_list(reader, given->count, out))
        return false;
    for (u32 i = 0; i < given->count; i++) {
        if (!read_message(reader, &given->items[i], &out->items[i]))
            return refuse_within(reader->refusal, "messages", i);
    }
    for (u32 i = 0; i < out->count; i++) {
        const Json *calls = json_get(&out->items[i], "tool_calls");
        if (calls)
            order_results(calls, out->items + i + 1, out->count - i - 1);
    }
    return merge_leading_system(reader, out);
}

static bool check_tool(const Json *tool, Refusal *refusal)
{
    const Json *type = json_get(tool, "type");
    const Json *function = json_get(tool, "function");
    const Json *name = json_get(function, "name");
    const Json *strict = json_get(function, "strict");
    if (type && !json_is_string(type, "function"))
        return refuse_field(refusal, "type", "must be \"function\"");
    if (!name || name->kind != JSON_STRING)
        return refuse_field(refusal, "function.name", "must be a string");
    if (strict && strict->kind == JSON_BOOL && strict->boolean)
        return refuse_field(refusal, "function.strict",
                            "is not supported; leave it out, and check the arguments yourself");
    return true;
}

static bool read_tools(const Json *body, Chat *chat, Refusal *refusal)
{
    const Json *tools = NULL;
    if (!field_of_kind(body, "tools", JSON_ARRAY, &tools, refusal))
        return false;
    for (u32 i = 0; tools && i < tools->count; i++) {
        if (!check_tool(&tools->items[i], refusal))
            return refuse_within(refusal, "tools", i);
    }
    const Json *choice = json_get(body, "tool_choice");
    if (choice && !json_is_string(choice, "auto") && !json_is_string(choice, "none"))
        return refuse_field(refusal, "tool_choice",
                            "must be \"auto\" or \"none\": a call cannot be forced");
    if (tools && tools->count > 0 && !json_is_string(choice, "none"))
        chat->tools = tools;
    return true;
}

static bool read_thinking(const Json *body, Chat *chat, Refusal *refusal)
{
    const Json *effort = NULL;
    const Json *thinking = NULL;
    if (!field_of_kind(body, "reasoning_effort", JSON_STRING, &effort, refusal) ||
        !field_of_kind(body, "thinking", JSON_OBJECT, &thinking, refusal))
        return false;
    if (effort && !chat_set_effort(chat, effort->text))
        return refuse_field(refusal, "reasoning_effort",
                            "must be none, minimal, low, medium, high, xhigh or max");
    if (json_get(thinking, "budget_tokens"))
        return refuse_field(refusal, "thinking.budget_tokens",
                            "is not supported; use reasoning_effort");
    const Json *type = json_get(thinking, "type");
    if (json_is_string(type, "disabled"))
        chat->thinking = THINKING_OFF;
    else if (json_is_string(type, "enabled") || json_is_string(type, "adaptive"))
        chat->thinking = THINKING_ON;
    else if (type)
        return refuse_field(refusal, "thinking.type", "must be enabled, adaptive or disabled");
    return true;
}

bool openai_read_conversation(Arena *keep, Arena scratch, const Json *body, Chat *out,
                              Refusal *refusal)
{
    Reader reader = {.keep = keep, .scratch = scratch, .refusal = refusal};
    *out = (Chat){0};
    bool add_generation_prompt = true;
    bool continue_final_message = false;
    if (!read_messages(&reader, body, &out->messages) || !read_tools(body, out, refusal) ||
        !read_thinking(body, out, refusal) ||
        !field_of_kind(body, "chat_template_kwargs", JSON_OBJECT, &out->variables, refusal) ||
        !field_bool(body, "add_generation_prompt", &add_generation_prompt, refusal) ||
        !field_bool(body, "continue_final_message", &continue_final_message, refusal))
        return false;
    if (continue_final_message)
        return refuse_field(refusal, "continue_final_message",
                            "is not supported; use /apply-template and /v1/completions");
    if (json_get(body, "chat_template"))
        return refuse_field(refusal, "chat_template",
                            "is not supported; save it as the model's chat_template.jinja");
    out->no_generation_prompt = !add_generation_prompt;
    return true;
}
