#include "rt/serve/openai.h"

#define MAX_STOPS 64
#define MAX_STOP_BYTES 1024
#define MAX_STOP_IDS 1024
#define MAX_PROMPTS 2048
#define MAX_MODEL_NAME_BYTES 1024 // Every streamed event repeats it.

// Fields that would change the answer and that we cannot honour. Clients send many of them with a
// value that changes nothing: an empty one, false, or the number given here.
static const struct {
    const char *name;
    i64 neutral;
    const char *remedy;
} unsupported_fields[] = {
    {"n", 1, "send one request for each answer"},
    {"best_of", 1, "send one request for each answer"},
    {"logit_bias", 0, "leave it out"},
    {"suffix", 0, "leave it out"},
    {"functions", 0, "use tools"},
    {"audio", 0, "leave it out"},
    {"min_tokens", 0, "use ignore_eos"},
    {"bad_words", 0, "leave it out"},
    {"allowed_token_ids", 0, "leave it out"},
    {"use_beam_search", 0, "leave it out"},
    {"include_stop_str_in_output", 0, "leave it out"},
    {"truncate_prompt_tokens", 0, "shorten the prompt"},
    {"typical_p", 1, "use top_p or min_p"},
    {"repeat_penalty", 1, "use repetition_penalty"},
    {"reasoning_budget", -1, "use reasoning_effort"},
    {"grammar", 0, "ask for the format in the prompt"},
    {"json_schema", 0, "ask for the format in the prompt"},
    {"guided_json", 0, "ask for the format in the prompt"},
    {"guided_regex", 0, "ask for the format in the prompt"},
    {"guided_choice", 0, "ask for the format in the prompt"},
    {"guided_grammar", 0, "ask for the format in the prompt"},
    {"structured_outputs", 0, "ask for the format in the prompt"},
};

static bool is_neutral(const Json *value, i64 neutral)
{
    i64 number;
    switch (value->kind) {
    case JSON_BOOL:
        return !value->boolean;
    case JSON_NUMBER:
        return json_to_i64(value, &number) && number == neutral;
    case JSON_STRING:
        return value->text.length == 0;
    default:
        return value->count == 0;
    }
}

static bool refuse_unsupported(const Json *body, Refusal *refusal)
{
    for (u32 i = 0; i < COUNT_OF(unsupported_fields); i++) {
        const Json *value = json_get(body, unsupported_fields[i].name);
        if (value && !is_neutral(value, unsupported_fields[i].neutral))
            return refuse_field(refusal, unsupported_fields[i].name, "is not supported; %s",
                                unsupported_fields[i].remedy);
    }
    const Json *format = json_get(body, "response_format");
    if (format && !json_is_string(json_get(format, "type"), "text"))
        return refuse_field(refusal, "response_format",
                            "supports only the type \"text\"; ask for JSON in the prompt");
    return true;
}

static bool read_stops(Arena *keep, const Json *body, Request *request, Refusal *refusal)
{
    const Json *stop = json_get(body, "stop");
    if (!stop)
        return true;
    const Json *items = stop->kind == JSON_ARRAY ? stop->items : stop;
    u32 count = stop->kind == JSON_ARRAY ? stop->count : 1;
    if (count > MAX_STOPS)
        return refuse_field(refusal, "stop", "may hold at most %d strings", MAX_STOPS);
    Str *stops = TRY_NEW(keep, Str, count, &refusal->error);
    if (!stops)
        return refuse_as_failed(refusal, "stop");
    for (u32 i = 0; i < count; i++) {
        if (items[i].kind != JSON_STRING || items[i].text.length > MAX_STOP_BYTES)
            return refuse_field(refusal, "stop",
                                "must be a string or a list of strings, of at most %d bytes each",
                                MAX_STOP_BYTES);
        if (items[i].text.length > 0)
            stops[request->stop_count++] = items[i].text;
    }
    request->stops = stops;
    return true;
}

static bool read_stop_ids(Arena *keep, const Json *body, Request *request, Refusal *refusal)
{
    const char *name = "stop_token_ids";
    const Json *ids = NULL;
    if (!field_of_kind(body, name, JSON_ARRAY, &ids, refusal))
        return false;
    if (ids && ids->count > MAX_STOP_IDS)
        return refuse_field(refusal, name, "may hold at most %d ids", MAX_STOP_IDS);
    return !ids || field_token_ids(keep, ids, name, request->service->vocabulary,
                                   &request->stop_ids, refusal);
}

static bool read_common(Arena *keep, const Json *body, Request *request, Refusal *refusal)
{
    const Json *model = NULL;
    const Json *stream_options = NULL;
    i64 max_tokens = request->max_tokens;
    i64 seed = (i64)request->sampling.seed;
    bool skip_special_tokens = true;
    if (!refuse_unsupported(body, refusal) ||
        !field_of_kind(body, "model", JSON_STRING, &model, refusal) ||
        !field_integer(body, "max_tokens", 0, INT64_MAX, &max_tokens, refusal) ||
        !field_integer(body, "max_completion_tokens", 0, INT64_MAX, &max_tokens, refusal) ||
        !fields_read_sampling(body, &request->sampling, refusal) ||
        !field_integer(body, "seed", INT64_MIN, INT64_MAX, &seed, refusal) ||
        !read_stops(keep, body, request, refusal) || !read_stop_ids(keep, body, request, refusal) ||
        !field_bool(body, "ignore_eos", &request->ignore_eos, refusal) ||
        !field_bool(body, "skip_special_tokens", &skip_special_tokens, refusal) ||
        !field_bool(body, "return_tokens_as_token_ids", &request->tokens_as_ids, refusal) ||
        !field_bool(body, "stream", &request->stream, refusal) ||
        !field_of_kind(body, "stream_options", JSON_OBJECT, &stream_options, refusal) ||
        !field_bool(stream_options, "include_usage", &request->stream_usage, refusal))
        return false;

    if (model && model->text.length > MAX_MODEL_NAME_BYTES)
        return refuse_field(refusal, "model", "may have at most %d bytes", MAX_MODEL_NAME_BYTES);
    if (model)
        request->model_name = model->text;
    request->max_tokens = (u32)MIN(max_tokens, request->service->context);
    request->sampling.seed = (u64)seed;
    request->has_seed = json_get(body, "seed") != NULL;
    request->show_special_tokens = !skip_special_tokens;
    return true;
}

bool openai_read_chat(Arena *keep, Arena scratch, const Json *body, Request *request,
                      Refusal *refusal)
{
    Chat chat;
    i64 top_logprobs = 0;
    bool parallel_calls = true;
    bool echo = false;
    if (!read_common(keep, body, request, refusal) ||
        !field_bool(body, "logprobs", &request->logprobs, refusal) ||
        !field_integer(body, "top_logprobs", 0, MAX_TOP_LOGPROBS, &top_logprobs, refusal) ||
        !field_bool(body, "parallel_tool_calls", &parallel_calls, refusal) ||
        !field_bool(body, "echo", &echo, refusal) ||
        !openai_read_conversation(keep, scratch, body, &chat, refusal))
        return false;
    if (top_logprobs > 0 && !request->logprobs)
        return refuse_field(refusal, "top_logprobs", "needs logprobs to be true");
    if (echo)
        return refuse_field(refusal, "echo", "is not supported in a chat; use /v1/completions");
    request->top_logprobs = (u32)top_logprobs;
    request->single_call = !parallel_calls;
    return (request_set_chat(keep, scratch, request, &chat, &refusal->error) &&
            request_check_prompts(request, &refusal->error)) ||
           refuse_as_failed(refusal, "messages");
}

static bool read_prompt(Arena *keep, Arena scratch, const Service *service, const Json *prompt,
                        EncodeOptions options, RequestPrompt *out, Refusal *refusal)
{
    if (prompt->kind == JSON_ARRAY)
        return field_token_ids(keep, prompt, "prompt", service->vocabulary, &out->tokens, refusal);
    if (prompt->kind != JSON_STRING)
        return refuse_field(refusal, "prompt",
                            "must be a string, a list of token ids, or a list of either");
    out->text = prompt->text;
    return tokenizer_encode(keep, scratch, service->text.tokenizer, prompt->text, options,
                            &out->tokens, &refusal->error) ||
           refuse_as_failed(refusal, "prompt");
}

static bool read_prompts(Arena *keep, Arena scratch, const Json *body, Request *request,
                         Refusal *refusal)
{
    EncodeOptions options = {.add_special = true, .parse_special = true};
    if (!field_bool(body, "add_special_tokens", &options.add_special, refusal))
        return false;
    const Json *prompt = json_get(body, "prompt");
    if (!prompt)
        return refuse_field(refusal, "prompt", "is missing; send a string or a list of token ids");

    bool is_batch =
        prompt->kind == JSON_ARRAY && prompt->count > 0 && prompt->items[0].kind != JSON_NUMBER;
    request->prompt_count = is_batch ? prompt->count : 1;
    if (request->prompt_count > MAX_PROMPTS)
        return refuse_field(refusal, "prompt", "may hold at most %d prompts", MAX_PROMPTS);
    request->prompts = TRY_NEW(keep, RequestPrompt, request->prompt_count, &refusal->error);
    if (!request->prompts)
        return refuse_as_failed(refusal, "prompt");
    for (u32 i = 0; i < request->prompt_count; i++) {
        if (!read_prompt(keep, scratch, request->service, is_batch ? &prompt->items[i] : prompt,
                         options, &request->prompts[i], refusal))
            return false;
    }
    return request_check_prompts(request, &refusal->error) || refuse_as_failed(refusal, "prompt");
}

bool openai_read_completion(Arena *keep, Arena scratch, const Json *body, Request *request,
                            Refusal *refusal)
{
    i64 top_logprobs = 0;
    if (!read_common(keep, body, request, refusal) ||
        !field_bool(body, "echo", &request->echo, refusal) ||
        !field_integer(body, "logprobs", 0, MAX_TOP_LOGPROBS, &top_logprobs, refusal))
        return false;
    if (json_get(body, "prompt_logprobs"))
        return refuse_field(refusal, "prompt_logprobs", "is not supported; use echo and logprobs");
    request->logprobs = json_get(body, "logprobs") != NULL;
    request->top_logprobs = (u32)top_logprobs;
    return read_prompts(keep, scratch, body, request, refusal);
}
