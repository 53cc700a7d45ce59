// Scripted model output, cut at every byte, must give the same answer as when it comes at once.
#include <criterion/criterion.h>

#include "fmt/unicode.h"
#include "rt/serve/answer.h"

#define END_TOKEN 7

static const char tools_json[] =
    "[{\"type\":\"function\",\"function\":{\"name\":\"f\",\"parameters\":{"
    "\"$defs\":{\"Point\":{\"type\":\"object\"},\"Loop\":{\"$ref\":\"#/$defs/Loop\"}},"
    "\"properties\":{"
    "\"text\":{\"type\":\"string\"},\"count\":{\"type\":\"integer\"},"
    "\"flag\":{\"type\":\"boolean\"},\"point\":{\"$ref\":\"#/$defs/Point\"},"
    "\"maybe\":{\"anyOf\":[{\"type\":\"string\"},{\"type\":\"null\"}]},"
    "\"list\":{\"type\":[\"array\",\"string\"]},\"level\":{\"enum\":[1,2]},"
    "\"both\":{\"allOf\":[{\"type\":[\"number\",\"string\"]},{\"const\":\"5\"}]},"
    "\"loop\":{\"$ref\":\"#/$defs/Loop\"}}}}}]";

typedef struct {
    const char *output;
    const char *expected; // "reasoning|content|" and then "name arguments|" for each call.
    Finish finish;        // FINISH_LENGTH leaves out the end token.
    bool in_reasoning;
    bool without_tools;
    bool single_call;
    const char *stop;
} Script;

typedef struct {
    Text reasoning;
    Text content;
    Text calls;
} Heard;

static void hear(void *context, const Event *event)
{
    Heard *heard = context;
    cr_assert(utf8_is_valid(event->text));
    if (event->kind == EVENT_REASONING)
        text_append(&heard->reasoning, event->text);
    if (event->kind == EVENT_CONTENT)
        text_append(&heard->content, event->text);
    if (event->kind == EVENT_CALL)
        text_format(&heard->calls, "|%.*s ", STR_ARG(event->text));
    if (event->kind == EVENT_ARGUMENTS)
        text_append(&heard->calls, event->text);
}

// Feeds `first` bytes, and then the rest `stride` at a time.
static void play(Arena arena, const Script *script, const Request *request, u64 first, u64 stride)
{
    Arena scratch = arena_split(&arena, 4 * MIB);
    Heard heard = {{.arena = &arena}, {.arena = &arena}, {.arena = &arena}};
    Answer answer;
    Error err;
    cr_assert(answer_begin(&answer, &arena, scratch, request, 0, (EventSink){hear, &heard}, &err));

    Str output = str_from_c(script->output);
    bool goes_on = answer_add_bytes(&answer, str_slice(output, 0, first));
    for (u64 at = first; goes_on && at < output.length; at += stride)
        goes_on = answer_add_bytes(&answer, str_slice(output, at, MIN(at + stride, output.length)));
    if (goes_on && script->finish != FINISH_LENGTH)
        cr_assert_not(answer_add_token(&answer, &(TokenEvent){.token.id = END_TOKEN}));
    cr_assert(answer_end(&answer, &err));

    Str streamed = str_format(&arena, "%.*s|%.*s%.*s|", STR_ARG(text_view(&heard.reasoning)),
                              STR_ARG(text_view(&heard.content)), STR_ARG(text_view(&heard.calls)));
    Text whole = {.arena = &arena};
    text_format(&whole, "%.*s|%.*s|", STR_ARG(text_view(&answer.reasoning)),
                STR_ARG(text_view(&answer.content)));
    for (const ToolCall *call = answer.calls; call; call = call->next)
        text_format(&whole, "%s %.*s|", call->name.at, STR_ARG(text_view(&call->arguments)));
    cr_assert_str_eq(streamed.at, script->expected, "%s gave %s when cut at %lu", script->output,
                     streamed.at, first);
    cr_assert_str_eq(whole.at, script->expected);
    cr_assert_eq(answer.finish, script->finish, "%s", script->output);
}

static void check(const Script *scripts, u32 count)
{
    Arena arena = arena_reserve(16 * MIB);
    Arena scratch = arena_split(&arena, MIB);
    Json tools;
    Error err;
    cr_assert(json_parse(&arena, scratch, str_from_c(tools_json), &tools, &err));
    for (const Script *script = scripts; script < scripts + count; script++) {
        Str stop = str_from_c(script->stop ? script->stop : "never seen");
        Request request = {
            .stops = &stop,
            .stop_count = 1,
            .stop_ids = {(u32[]){END_TOKEN}, 1},
            .is_chat = true,
            .starts_in_reasoning = script->in_reasoning,
            .tools = script->without_tools ? NULL : &tools,
            .single_call = script->single_call,
        };
        u64 length = strlen(script->output);
        play(arena, script, &request, 0, 1);
        for (u64 cut = 0; cut <= length; cut++)
            play(arena, script, &request, cut, length);
    }
}

#define CALL(body) "<tool_call>\n<function=f>\n" body "</function>\n</tool_call>"
#define ARGUMENT(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define REPLACEMENT "\xEF\xBF\xBD"

Test(answer, keeps_characters_whole_and_stops_before_a_stop_string)
{
    const Script scripts[] = {
        {"\n caf\u00e9 \U0001F600\n\n", "|\n caf\u00e9 \U0001F600\n\n|", FINISH_END_TOKEN},
        {"a\xFFz\xE2\x82", "|a" REPLACEMENT "z" REPLACEMENT "|", FINISH_LENGTH},
        {"one \u20ac two", "|one|", FINISH_STOP_STRING, .stop = " \u20ac"},
        {"\u20ad \u20ac", "|\u20ad |", FINISH_STOP_STRING, .stop = "\u20ac"},
        {"aaab aaaab", "|aaab |", FINISH_STOP_STRING, .stop = "aaaab"},
        {"aaaaab", "|a|", FINISH_STOP_STRING, .stop = "aaaab"},
        {"ends in EN", "|ends in EN|", FINISH_END_TOKEN, .stop = "END"},
        {"held\n\nEND", "|held\n\n|", FINISH_STOP_STRING, .stop = "END"},
    };
    check(scripts, COUNT_OF(scripts));
}

Test(answer, tells_reasoning_from_content)
{
    const Script scripts[] = {
        {"hm\n\nso\n</think>\n\n  yes", "hm\n\nso|  yes|", FINISH_END_TOKEN, .in_reasoning = true},
        {"<think>\nhm\n</think>\n\nyes", "hm|yes|", FINISH_END_TOKEN},
        {"<think>\n\n</think>\n\nyes", "|yes|", FINISH_END_TOKEN, .without_tools = true},
        {"never closed </thi", "never closed </thi||", FINISH_LENGTH, .in_reasoning = true},
        {"a</think>b</think>c", "a|b</think>c|", FINISH_END_TOKEN, .in_reasoning = true},
        {"say <think> or </think>", "|say <think> or </think>|", FINISH_END_TOKEN},
        {"<thin", "|<thin|", FINISH_LENGTH},
    };
    check(scripts, COUNT_OF(scripts));
}

Test(answer, types_arguments_from_the_schema)
{
    const Script scripts[] = {
        {CALL(ARGUMENT("text", "007") ARGUMENT("other", "null") ARGUMENT("loop", "1")),
         "||f {\"text\":\"007\",\"other\":\"null\",\"loop\":\"1\"}|", FINISH_TOOL_CALLS},
        {CALL(ARGUMENT("count", "12345678901234567890") ARGUMENT("flag", "True")),
         "||f {\"count\":12345678901234567890,\"flag\":true}|", FINISH_TOOL_CALLS},
        {CALL(ARGUMENT("count", "007") ARGUMENT("flag", "1")),
         "||f {\"count\":\"007\",\"flag\":\"1\"}|", FINISH_TOOL_CALLS},
        {CALL(ARGUMENT("point", "{\"x\": 1.50}") ARGUMENT("maybe", "None")),
         "||f {\"point\":{\"x\":1.50},\"maybe\":null}|", FINISH_TOOL_CALLS},
        {CALL(ARGUMENT("list", "[1, 2]") ARGUMENT("maybe", "3") ARGUMENT("level", "2")),
         "||f {\"list\":[1,2],\"maybe\":\"3\",\"level\":2}|", FINISH_TOOL_CALLS},
        {CALL(ARGUMENT("both", "5") ARGUMENT("list", "[1,")),
         "||f {\"both\":\"5\",\"list\":\"[1,\"}|", FINISH_TOOL_CALLS},
    };
    check(scripts, COUNT_OF(scripts));
}

Test(answer, finds_where_calls_and_values_end)
{
    const Script scripts[] = {
        {"First.\n\n" CALL("") "\n" CALL(ARGUMENT("text", "")) "\n",
         "|First.|f {}|f {\"text\":\"\"}|", FINISH_TOOL_CALLS},
        {CALL(ARGUMENT("text", "\n  \"\u00e9\"\n")), "||f {\"text\":\"\\n  \\\"\u00e9\\\"\\n\"}|",
         FINISH_TOOL_CALLS},
        {CALL(ARGUMENT("text", "a\n</parameter>\nb</tool_call>")),
         "||f {\"text\":\"a\\n</parameter>\\nb</tool_call>\"}|", FINISH_TOOL_CALLS},
        {"<tool_call><function=f><parameter=count>3</parameter></function></tool_call> Done",
         "|Done|f {\"count\":3}|", FINISH_TOOL_CALLS},
        {"<tool_call>\n{\"name\": \"g\", \"arguments\": {\"a\": \"</tool_call>\"}}\n</tool_call>",
         "||g {\"a\":\"</tool_call>\"}|", FINISH_TOOL_CALLS},
        {CALL("") CALL(""), "||f {}|", FINISH_TOOL_CALLS, .single_call = true},
    };
    check(scripts, COUNT_OF(scripts));
}

Test(answer, never_guesses_a_call)
{
    const Script scripts[] = {
        {"Write\n<tool_call> tags.", "|Write\n<tool_call> tags.|", FINISH_END_TOKEN},
        {"<tool_call>{oops}</tool_call>", "|<tool_call>{oops}</tool_call>|", FINISH_END_TOKEN},
        {"<tool_call>\n<function=f>\n<parameter=text>\nhalf", "||f {\"text\":\"half|",
         FINISH_LENGTH},
        {"<tool_call>\n<function=f>\n" ARGUMENT("count", "1"), "||f {\"count\":|",
         FINISH_END_TOKEN},
        {CALL(""), "|" CALL("") "|", FINISH_END_TOKEN, .without_tools = true},
        {CALL("") "</think>No.", CALL("") "|No.|", FINISH_END_TOKEN, .in_reasoning = true},
        {CALL(""), CALL("") "||", FINISH_LENGTH, .in_reasoning = true},
        {"So:" CALL(""), "So:" CALL("") "||f {}|", FINISH_TOOL_CALLS, .in_reasoning = true},
    };
    check(scripts, COUNT_OF(scripts));
}
