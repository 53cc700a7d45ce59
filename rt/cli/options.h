// rt/cli/options.h: the one table of commands and flags. Parsing, help, completion and the man page
// all read it.
#pragma once
#include "rt/base/str.h"

typedef enum {
    COMMAND_SERVE,
    COMMAND_RUN,
    COMMAND_BENCH,
    COMMAND_CHECKPOINT,
    COMMAND_INSPECT,
    COMMAND_CHAT,
    COMMAND_LAUNCH,
    COMMAND_CTL,
    COMMAND_TOKENIZE,
    COMMAND_DOCTOR,
    COMMAND_COMPLETION,
    COMMAND_MAN,
    COMMAND_COUNT,
} CommandId;

typedef enum {
    OPTION_MODEL,

    OPTION_SOCKET,
    OPTION_HOST,
    OPTION_PORT,
    OPTION_SERVED_MODEL_NAME,
    OPTION_MAX_OUTPUT_TOKENS,
    OPTION_API_KEY,
    OPTION_CORS_ORIGINS,
    OPTION_TIME_SLICE,
    OPTION_DRAIN_TIMEOUT,
    OPTION_CLIENT_TIMEOUT,
    OPTION_WATCHDOG_TIMEOUT,
    OPTION_PARSE_SPECIAL,
    OPTION_REASONING_EFFORT,
    OPTION_REASONING_BUDGET,

    OPTION_SYSTEM,
    OPTION_IMAGE,
    OPTION_RAW,
    OPTION_NO_THINK,
    OPTION_MAX_TOKENS,
    OPTION_TEMPERATURE,
    OPTION_TOP_K,
    OPTION_TOP_P,
    OPTION_MIN_P,
    OPTION_PRESENCE_PENALTY,
    OPTION_FREQUENCY_PENALTY,
    OPTION_REPETITION_PENALTY,
    OPTION_SEED,

    OPTION_SEEDED,
    OPTION_DEPTH,
    OPTION_TOKENS,
    OPTION_VERIFY_TOKENS,
    OPTION_PROMPT_TOKENS,
    OPTION_REPEAT,
    OPTION_CACHED_TOKENS,
    OPTION_ROUTING_TRACE,
    OPTION_RECORD_ROUTING,
    OPTION_TRACE,
    OPTION_FILTER,
    OPTION_SHAPE,
    OPTION_PTX,
    OPTION_PRINT_KERNEL,
    OPTION_JSON,
    OPTION_VERIFY,
    OPTION_PRINT_PTX,

    OPTION_OUT,
    OPTION_SHARD_GIB,
    OPTION_DTYPE,
    OPTION_QUANT_BACKEND,

    OPTION_SERVER,
    OPTION_SERVER_SOCKET,
    OPTION_TIMEOUT,
    OPTION_DRY_RUN,
    OPTION_WATCH,
    OPTION_SINCE,
    OPTION_LIMIT,
    OPTION_COUNT_ONLY,
    OPTION_ADD_SPECIAL,
    OPTION_SYSFS,

    OPTION_DEVICE,
    OPTION_GPU,
    OPTION_VRAM,
    OPTION_RAM,
    OPTION_TABLES,
    OPTION_CACHE_SIZE,
    OPTION_MOE_STRATEGY,
    OPTION_MAX_FETCH,
    OPTION_CONTEXT,
    OPTION_KV_TYPE,
    OPTION_PREFILL_LENGTH,
    OPTION_PREFIX_CACHE,
    OPTION_STATE_DIR,
    OPTION_STATE_SIZE,
    OPTION_STATE_DELAY,
    OPTION_DRAFTING,
    OPTION_MAX_DRAFTS,
    OPTION_REPRODUCIBLE,
    OPTION_DENSE,
    OPTION_LM_HEAD,
    OPTION_EXPERTS,
    OPTION_TEXT_ONLY,
    OPTION_IMAGE_TOKENS,
    OPTION_THREADS,
    OPTION_PTX_TARGET,

    OPTION_MEMORY_RATIO,
    OPTION_KV_TOKENS,
    OPTION_KV_RESERVE,
    OPTION_KV_PAGES,
    OPTION_PAGE_SIZE,
    OPTION_CACHE_AUTO,
    OPTION_CACHE_RATE,
    OPTION_CACHE_MEMORY,
    OPTION_CACHE_TYPE,

    OPTION_HELP,
    OPTION_COUNT,
} OptionId;

#define EFFORT_CHOICE_NONE 0 // Among those of --reasoning-effort.

typedef enum {
    VALUE_NONE,
    VALUE_TEXT,
    VALUE_CHOICE, // One of the words in `placeholder`, which "|" separates.
    VALUE_INTEGER,
    VALUE_REAL,
    VALUE_SIZE,    // Bytes, with a unit such as G.
    VALUE_KERNELS, // FreeToken's list of kind=kernel. The integer is an ActivationsAsked.
} ValueKind;

// Another program's word for one of an option's choices.
typedef struct {
    const char *word;
    const char *choice;
} Synonym;

typedef struct {
    const char *name;
    u32 commands; // A bit for each CommandId.
    ValueKind kind;
    const char *placeholder;
    const char *help;
    const char *fallback; // Read as if the user had given it; or NULL.
    f64 low;
    f64 high;
    const char *alias;
    bool is_borrowed;        // Another spelling, from FreeToken, that the help lists apart.
    bool takes_anything;     // A value that it does not know gets a warning, not a refusal.
    bool takes_zero;         // Of a size.
    const Synonym *synonyms; // NULL, or ending with a NULL word.
} Option;

typedef struct {
    bool given;       // By the user.
    const char *text; // NULL when there is no value.
    u64 integer;      // Also bytes, or a choice's index.
    f64 real;
} Setting;

typedef struct {
    CommandId command;
    Setting settings[OPTION_COUNT];
    const char *operand;    // Or NULL.
    char *const *passed_on; // Or NULL. The words after "--", ending in NULL.
    char *const *words;     // Those that it was read from.
} Arguments;

typedef struct {
    const char *name;
    const char *operand; // For the usage line; NULL when it takes none.
    const char *summary;
    const char *examples;
    bool names_model; // A bare word stands for --model.
    bool needs_no_model;
    bool passes_on; // What follows "--" is for another program.
} Command;

extern const Command commands[COMMAND_COUNT];
extern const Option options[OPTION_COUNT];

// Whether it plans an engine, and so takes the rest of FreeToken's flags for one.
static inline bool command_has_engine(CommandId command)
{
    return options[OPTION_DEVICE].commands & 1u << command;
}

// arguments.c
MUST_USE bool command_find(const char *word, CommandId *out, Error *err);
// `words` follow the command's name, and end in NULL.
MUST_USE bool arguments_parse(CommandId command, char *const *words, Arguments *out, Error *err);
// The words that its operand may be, with "|" between; empty if it is free text, or if there is
// none.
Str command_choices(const Command *command);
// Which of those the operand is.
MUST_USE bool arguments_choice(const Arguments *arguments, u64 *index, Error *err);

// help.c
void help_write_flag(Text *out, const Option *option);
void help_write_meaning(Text *out, const Option *option);
void help_write_overview(Text *out);
void help_write_usage(Text *out, const Command *command);
void help_write_command(Text *out, CommandId id);
