#include "rt/serve/routes.h"

#include "rt/base/os.h"
#include "rt/serve/messages.h"
#include "rt/serve/openai.h"
#include "rt/serve/responses.h"
#include "rt/serve/text_routes.h"

static const char *health_word(const ServerStatus *status)
{
    if (status->failed)
        return "error";
    if (status->stopping)
        return "stopping";
    if (!status->service)
        return "loading";
    return status->full ? "overloaded" : "ok";
}

static u32 report_health(Text *out, const ServerStatus *status)
{
    const char *word = health_word(status);
    text_format(out, "{\"status\":\"%s\",\"model\":", word);
    json_write_string(out, str_from_c(status->model_name));
    text_format(out, ",\"instance_id\":\"%016lx\",\"version\":\"%s\",\"uptime_s\":%lu",
                status->instance, NIBBLE_VERSION,
                (os_monotonic_ns() - status->started_ns) / 1000000000);
    if (strcmp(word, "loading") == 0) {
        text_append(out, S(",\"phase\":"));
        json_write_string(out, str_from_c(status->phase));
        text_format(out, ",\"progress\":{\"done_bytes\":%lu,\"total_bytes\":%lu}",
                    status->done_bytes, status->total_bytes);
    }
    text_append_char(out, '}');
    return strcmp(word, "ok") == 0 ? 200 : 503;
}

static const Route routes[] = {
    {"GET", "/health", &openai_dialect, .is_probe = true, .report = report_health},
    {"GET", "/v1/models", &openai_dialect, .report = openai_report_models},
    {"POST", "/v1/chat/completions", &openai_dialect, .read = openai_read_chat,
     .write = openai_write},
    {"POST", "/v1/completions", &openai_dialect, .read = openai_read_completion,
     .write = openai_write},
    {"POST", "/v1/responses", &responses_dialect, .read = responses_read, .write = responses_write},
    {"POST", "/v1/messages", &messages_dialect, .read = messages_read, .write = messages_write},
    {"POST", "/v1/messages/count_tokens", &messages_dialect, .convert = messages_count_tokens},
    {"POST", "/tokenize", &openai_dialect, .convert = route_tokenize},
    {"POST", "/detokenize", &openai_dialect, .convert = route_detokenize},
    {"POST", "/apply-template", &openai_dialect, .convert = route_apply_template},
};

const Route *route_find(Str path)
{
    for (u32 i = 0; i < COUNT_OF(routes); i++) {
        if (str_equal(path, str_from_c(routes[i].path)))
            return &routes[i];
    }
    return NULL;
}
