// `nibble launch`: an agent gets its settings in variables and arguments, so no file is written.
#include "io/process.h"
#include "rt/cli/client.h"
#include "rt/cli/commands.h"
#include "rt/cli/console.h"

#define MAX_VARIABLES 16
#define MAX_OWN_WORDS 16
#define AGENTS_OUTPUT_TOKENS 32000 // What they ask for unless told less.
// Claude Code's first prompt has 12,000 tokens, and it compacts 13,000 before the answer's room.
#define SMALLEST_USEFUL_CONTEXT 49152

typedef struct {
    const char *name;
    const char *value;
} Variable;

typedef struct {
    Arena *arena;
    const char *url;
    const char *model;
    const char *key; // Or NULL. It stays out of the words, which other users can read.
    u64 context;
    u64 output_tokens;
    bool reads_images;

    Variable variables[MAX_VARIABLES];
    u32 variable_count;
    const char **words;
    u32 word_count;
} Launch;

static void add_variable(Launch *launch, const char *name, const char *value)
{
    ASSERT(launch->variable_count < MAX_VARIABLES);
    launch->variables[launch->variable_count++] = (Variable){name, value};
}

static void add_flag(Launch *launch, const char *flag, const char *value)
{
    ASSERT(launch->word_count + 2 <= MAX_OWN_WORDS);
    launch->words[launch->word_count++] = flag;
    launch->words[launch->word_count++] = value;
}

// A string of JSON, and of TOML too. Braces are escaped, or opencode would expand "{file:...}".
static const char *quote(Arena *arena, const char *text)
{
    Text json = {.arena = arena};
    json_write_string(&json, str_from_c(text));
    Text safe = {.arena = arena};
    for (u64 i = 0; i < json.length; i++)
        text_append(&safe, json.at[i] == '{' ? S("\\u007b") : (Str){&json.at[i], 1});
    text_append_char(&safe, 0);
    return safe.at;
}

// The variables go in --settings, since those of a settings file would win over the environment.
static bool plan_claude(Launch *launch, Arena scratch, Error *err)
{
    (void)scratch;
    Arena *arena = launch->arena;
    const Variable variables[] = {
        {"ANTHROPIC_BASE_URL", launch->url},
        {"ANTHROPIC_MODEL", launch->model},
        {"ANTHROPIC_DEFAULT_OPUS_MODEL", launch->model},
        {"ANTHROPIC_DEFAULT_SONNET_MODEL", launch->model},
        {"ANTHROPIC_DEFAULT_HAIKU_MODEL", launch->model},
        {"CLAUDE_CODE_SUBAGENT_MODEL", launch->model},
        {"CLAUDE_CODE_MAX_CONTEXT_TOKENS", str_format(arena, "%lu", launch->context).at},
        {"CLAUDE_CODE_MAX_OUTPUT_TOKENS", str_format(arena, "%lu", launch->output_tokens).at},
        {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"},
        // Or the user's own key would come here, or the requests would go to a cloud.
        {"ANTHROPIC_API_KEY", ""},
        {"CLAUDE_CODE_USE_BEDROCK", ""},
        {"CLAUDE_CODE_USE_VERTEX", ""},
        {"CLAUDE_CODE_USE_FOUNDRY", ""},
    };
    Text settings = {.arena = arena};
    text_append(&settings, S("{\"env\":{"));
    for (u32 i = 0; i < COUNT_OF(variables); i++) {
        add_variable(launch, variables[i].name, variables[i].value);
        text_format(&settings, "%s\"%s\":", i ? "," : "", variables[i].name);
        json_write_string(&settings, str_from_c(variables[i].value));
    }
    add_variable(launch, "ANTHROPIC_AUTH_TOKEN", launch->key ? launch->key : "unused");
    text_append(&settings, launch->key ? S("}}") : S(",\"ANTHROPIC_AUTH_TOKEN\":\"unused\"}}"));
    Str whole;
    if (!text_finish(&settings, &whole, err))
        return false;
    add_flag(launch, "--settings", whole.at);
    return true;
}

static bool plan_codex(Launch *launch, Arena scratch, Error *err)
{
    (void)err;
    Arena *arena = launch->arena;
    Str provider = str_format(
        arena, "model_providers.nibble={name=\"nibble\",base_url=%s,wire_api=\"responses\"%s}",
        quote(&scratch, str_format(&scratch, "%s/v1", launch->url).at),
        launch->key ? ",env_key=\"FREETOKEN_API_KEY\"" : "");
    add_flag(launch, "-c", provider.at);
    add_flag(launch, "-c", "model_provider=\"nibble\"");
    add_flag(launch, "-c", str_format(arena, "model=%s", quote(&scratch, launch->model)).at);
    add_flag(launch, "-c", str_format(arena, "model_context_window=%lu", launch->context).at);
    add_flag(launch, "-c", "web_search=\"disabled\"");
    if (launch->key)
        add_variable(launch, "FREETOKEN_API_KEY", launch->key);
    return true;
}

// Each is followed by a comma. `left_out` ends with NULL.
static void copy_members(Text *out, const Json *object, const char *const *left_out)
{
    for (u32 i = 0; object && object->kind == JSON_OBJECT && i < object->count; i++) {
        const JsonMember *member = &object->members[i];
        const char *const *name = left_out;
        while (*name && !str_equal(member->key, str_from_c(*name)))
            name++;
        if (*name)
            continue;
        json_write_string(out, member->key);
        text_append_char(out, ':');
        json_write(out, &member->value);
        text_append_char(out, ',');
    }
}

// opencode lays this variable over its files. What the user has put in it stays.
static bool plan_opencode(Launch *launch, Arena scratch, Error *err)
{
    const char *variable = "OPENCODE_CONFIG_CONTENT";
    const char *given = os_environment(variable);
    Json own = {0};
    if (given && given[0] && !json_parse(launch->arena, scratch, str_from_c(given), &own, err))
        return fail_within(err, "%s must be plain JSON, or unset", variable);

    const char *model = quote(&scratch, str_format(&scratch, "nibble/%s", launch->model).at);
    // Without these, it leaves images out of its requests.
    const char *modalities =
        ",\"modalities\":{\"input\":[\"text\",\"image\"],\"output\":[\"text\"]}";
    Text config = {.arena = launch->arena};
    text_append_char(&config, '{');
    copy_members(&config, &own, (const char *[]){"model", "small_model", "provider", NULL});
    text_format(&config, "\"model\":%s,\"small_model\":%s,\"provider\":{", model, model);
    copy_members(&config, json_get(&own, "provider"), (const char *[]){"nibble", NULL});
    text_format(&config,
                "\"nibble\":{\"npm\":\"@ai-sdk/openai-compatible\",\"options\":{\"baseURL\":%s,"
                "\"apiKey\":%s},\"models\":{%s:{\"limit\":{\"context\":%lu,\"output\":%lu}%s}}}}}",
                quote(&scratch, str_format(&scratch, "%s/v1", launch->url).at),
                quote(&scratch, launch->key ? launch->key : "unused"),
                quote(&scratch, launch->model), launch->context, launch->output_tokens,
                launch->reads_images ? modalities : "");
    Str whole;
    if (!text_finish(&config, &whole, err))
        return false;
    add_variable(launch, variable, whole.at);
    return true;
}

// In the order of the command's operand.
static const struct {
    const char *package;
    bool (*plan)(Launch *launch, Arena scratch, Error *err);
} agents[] = {
    {"@anthropic-ai/claude-code", plan_claude},
    {"@openai/codex", plan_codex},
    {"opencode-ai", plan_opencode},
};

static void write_for_shell(Text *out, const char *word)
{
    text_append_char(out, '\'');
    for (; *word; word++)
        text_append(out, *word == '\'' ? S("'\\''") : (Str){word, 1});
    text_append_char(out, '\'');
}

static bool print_plan(const Launch *launch, Arena scratch, Error *err)
{
    Text out = {.arena = launch->arena};
    for (u32 i = 0; i < launch->variable_count; i++) {
        text_format(&out, "%s=", launch->variables[i].name);
        write_for_shell(&out, launch->variables[i].value);
        text_append(&out, S(" \\\n"));
    }
    text_append(&out, str_from_c(launch->words[0]));
    for (u32 i = 1; i < launch->word_count; i++) {
        text_append_char(&out, ' ');
        write_for_shell(&out, launch->words[i]);
    }
    text_append_char(&out, '\n');
    return console_print(&out, scratch, err);
}

bool command_launch(Arena *keep, Arena scratch, const Arguments *arguments, Error *err)
{
    u64 agent;
    Client client;
    ServedModel model;
    if (!arguments_choice(arguments, &agent, err) ||
        !client_from(keep, arguments->settings, &client, err) ||
        !client_await_model(keep, scratch, &client, &model, err))
        return false;
    if (model.context < SMALLEST_USEFUL_CONTEXT)
        log_line("nibble: a context of %lu tokens is small for an agent, which will soon compact "
                 "its history; raise the server's --max-seq-len-override to %d or more",
                 model.context, SMALLEST_USEFUL_CONTEXT);

    bool is_dry = arguments->settings[OPTION_DRY_RUN].given;
    u32 passed_count = 0;
    while (arguments->passed_on && arguments->passed_on[passed_count])
        passed_count++;
    Launch launch = {
        .arena = keep,
        .url = client.address,
        .model = str_format(keep, "%.*s", STR_ARG(model.id)).at,
        .key = is_dry && client.key ? "YOUR_KEY" : client.key,
        .context = model.context,
        .reads_images = model.reads_images,
        .output_tokens = MIN(AGENTS_OUTPUT_TOKENS, model.context / 4),
        .words = NEW(keep, const char *, MAX_OWN_WORDS + passed_count + 1),
    };
    launch.words[launch.word_count++] = arguments->operand;
    if (!agents[agent].plan(&launch, scratch, err))
        return false;
    for (u32 i = 0; i < passed_count; i++)
        launch.words[launch.word_count++] = arguments->passed_on[i];
    if (is_dry)
        return print_plan(&launch, scratch, err);

    for (u32 i = 0; i < launch.variable_count; i++)
        process_set_variable(launch.variables[i].name, launch.variables[i].value);
    process_replace(launch.words, err);
    return fail(err, ERR_SYSTEM, "cannot start %s: %s; put it on PATH, or run `npm install -g %s`",
                arguments->operand, err->message, agents[agent].package);
}
