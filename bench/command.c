// `nibble bench`: which part runs, and which flags go with it.
#include "bench/bench.h"
#include "bench/kernels.h"
#include "rt/base/os.h"
#include "rt/cli/commands.h"

static bool is_part(const Arguments *arguments, const char *name)
{
    return arguments->operand && strcmp(arguments->operand, name) == 0;
}

static bool measures(const Arguments *arguments, const char *name)
{
    return !arguments->operand || is_part(arguments, name);
}

static bool has_effect(const Arguments *arguments, OptionId id)
{
    if (is_part(arguments, "bw"))
        return id == OPTION_DEVICE || id == OPTION_GPU || id == OPTION_PTX_TARGET ||
               id == OPTION_THREADS || id == OPTION_JSON;
    if (id == OPTION_DEPTH || id == OPTION_TOKENS || id == OPTION_VERIFY_TOKENS)
        return measures(arguments, "decode");
    if (id == OPTION_PROMPT_TOKENS)
        return measures(arguments, "prefill");
    return id != OPTION_ROUTING_TRACE || !is_part(arguments, "image");
}

static void warn_of_idle_flags(Arena scratch, const Arguments *arguments)
{
    Text names = {.arena = &scratch};
    for (OptionId id = 0; id < OPTION_COUNT; id++) {
        if (arguments->settings[id].given && !has_effect(arguments, id))
            text_format(&names, "%s%s", names.length ? ", " : "", options[id].name);
    }
    if (names.length > 0)
        log_line("nibble: `nibble bench %s` has no use for %.*s", arguments->operand,
                 STR_ARG(text_view(&names)));
}

// `bench kernels` refuses the rest itself.
static bool check_flags(const Arguments *arguments, Error *err)
{
    const Setting *settings = arguments->settings;
    if (settings[OPTION_CACHED_TOKENS].given && !is_part(arguments, "prefill"))
        return fail(err, ERR_USAGE, "--cached-tokens is a flag of `nibble bench prefill`");
    if (settings[OPTION_TRACE].given && !measures(arguments, "decode") &&
        !measures(arguments, "prefill"))
        return fail(err, ERR_USAGE, "--trace is a flag of `nibble bench decode` and `prefill`");
    if (is_part(arguments, "kernels"))
        return true;
    for (OptionId id = OPTION_FILTER; id <= OPTION_PRINT_KERNEL; id++) {
        if (settings[id].given)
            return fail(err, ERR_USAGE, "%s is a flag of `nibble bench kernels`", options[id].name);
    }
    if (settings[OPTION_IMAGE].given && !is_part(arguments, "image"))
        return fail(err, ERR_USAGE, "--image is a flag of `nibble bench image`");
    if (settings[OPTION_VERIFY_TOKENS].given && is_part(arguments, "prefill"))
        return fail(err, ERR_USAGE, "--verify-tokens is a flag of `nibble bench decode`");
    return true;
}

bool command_bench(Arena *keep, Arena scratch, const Arguments *arguments, Error *err)
{
    if (!check_flags(arguments, err))
        return false;
    if (is_part(arguments, "kernels"))
        return bench_kernels(keep, scratch, arguments, err);
    bool is_image = is_part(arguments, "image");
    bool is_bandwidth = is_part(arguments, "bw");
    Phases phases = {measures(arguments, "decode"), measures(arguments, "prefill")};
    if (!is_image && !is_bandwidth && !phases.decode && !phases.prefill)
        return fail(err, ERR_USAGE,
                    "`nibble bench` takes bw, kernels, image, decode or prefill, not \"%s\"",
                    arguments->operand);
    warn_of_idle_flags(scratch, arguments);
    if (is_image)
        return bench_image(keep, scratch, arguments, err);
    if (is_bandwidth)
        return bench_bandwidth(keep, scratch, arguments, err);
    return bench_model(keep, scratch, arguments, phases, err);
}
