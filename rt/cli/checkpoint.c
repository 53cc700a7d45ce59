// `nibble checkpoint`: packs a model.
#include "rt/base/os.h"
#include "rt/cli/commands.h"
#include "rt/engine/blueprint.h"
#include "rt/load/packed.h"
#include "rt/model/model.h"

// With `ft checkpoint` each of these fixes a choice in the files. Here it is left for serving.
static void note_ignored(const Arguments *arguments)
{
    static const struct {
        OptionId option;
        const char *reason;
    } ignored[] = {
        {OPTION_DTYPE, "every tensor keeps its type"},
        {OPTION_GPU, "packing needs no GPU"},
        {OPTION_MOE_STRATEGY, "a packed model suits every strategy"},
        {OPTION_QUANT_BACKEND, "kernels are chosen when serving, and input scales are always kept"},
    };
    static const char *const variables[] = {"FREETOKEN_FP8_DENSE", "FREETOKEN_FP8_LMHEAD"};
    for (u32 i = 0; i < COUNT_OF(ignored); i++) {
        const Option *option = &options[ignored[i].option];
        if (arguments->settings[ignored[i].option].given)
            log_line("nibble: %s%s%s changes nothing here: %s", option->name,
                     option->alias ? " or " : "", option->alias ? option->alias : "",
                     ignored[i].reason);
    }
    for (u32 i = 0; i < COUNT_OF(variables); i++) {
        if (os_environment(variables[i]))
            log_line("nibble: %s changes nothing here: set it when serving", variables[i]);
    }
}

// Better a refusal now than after a hundred gigabytes.
static bool check_servable(Arena keep, Arena scratch, const char *folder, Error *err)
{
    ModelConfig config;
    if (!blueprint_read_config(scratch, folder, &config, err))
        return false;
    Loader *loader = loader_open(&keep, scratch, (LoaderOptions){.folder = folder}, err);
    if (!loader)
        return false;
    model_declare(&keep, &config, loader);
    LoadSizes sizes;
    return loader_check(loader, &sizes, err);
}

bool command_checkpoint(Arena *keep, Arena scratch, const Arguments *arguments, Error *err)
{
    const Setting *settings = arguments->settings;
    u64 started_ns = os_monotonic_ns();
    PackOptions pack = {
        .out = settings[OPTION_OUT].text,
        .shard_bytes = (u64)(settings[OPTION_SHARD_GIB].real * (f64)GIB),
        .progress = meter_start(keep, (Progress){0}),
    };
    if (!pack.out || !pack.out[0])
        return fail(err, ERR_USAGE, "`nibble checkpoint` needs --out DIR");
    if (!loader_find_folder(keep, settings[OPTION_MODEL].text, &pack.source, err) ||
        !check_servable(*keep, scratch, pack.source, err))
        return false;
    note_ignored(arguments);

    u64 bytes;
    bool ok = checkpoint_pack(scratch, pack, &bytes, err);
    meter_erase();
    if (ok)
        log_line("nibble: packed %.2f GB into %s in %.1f s", (f64)bytes / 1e9, pack.out,
                 (f64)(os_monotonic_ns() - started_ns) / 1e9);
    return ok;
}
