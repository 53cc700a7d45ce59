// Opening an engine: everything that can be refused is, before any weight is read.
#include "io/file.h"
#include "io/memory.h"
#include "rt/base/os.h"
#include "rt/cpu/cpu.h"
#include "rt/cuda/cuda.h"
#include "rt/engine/generate.h"

#define MAX_THREADS 1024
#define MAX_PREFILL_TOKENS 32768

static bool check_limit(const char *flag, u32 value, u32 limit, Error *err)
{
    return value <= limit || fail(err, ERR_USAGE, "%s is %u; use at most %u", flag, value, limit);
}

static bool read_config(Arena scratch, const char *folder, ModelConfig *config, Error *err)
{
    const char *path = str_format(&scratch, "%s/config.json", folder).at;
    Str text;
    if (!file_read_all(&scratch, path, &text, err))
        return false;
    return config_parse(scratch, text, config, err) || fail_within(err, "%s", path);
}

static void log_fallback(Str reason)
{
    Str taken_advice = S("; use --device cpu");
    if (str_ends_with(reason, taken_advice))
        reason.length -= taken_advice.length;
    log_line("nibble: running on the CPU: %.*s", STR_ARG(reason));
}

// Sets request->backend.
static bool choose_device(Arena *keep, Arena scratch, Workers *workers, MemoryRequest *request,
                          MemoryPlan *plan, Error *err)
{
    const EngineOptions *options = request->options;
    if (options->device != DEVICE_CPU) {
        request->backend = cuda_open(keep, (CudaOptions){options->gpu, options->ptx_target}, err);
        if (request->backend && memory_plan(scratch, request, plan, err))
            return true;
        // Flags can mend these two, and the GPU is then far the better choice.
        bool is_mendable = err->kind == ERR_USAGE || (request->backend && err->kind == ERR_MEMORY);
        if (options->device == DEVICE_CUDA || is_mendable)
            return false;
        log_fallback(str_from_c(err->message));
        *err = (Error){0};
    }
    request->backend = cpu_open(keep, workers, vector_best());
    return memory_plan(scratch, request, plan, err);
}

static EngineInfo describe(const Model *model, const Backend *backend, const MemoryPlan *plan)
{
    const ModelConfig *config = model->config;
    return (EngineInfo){
        .architecture = config->architecture,
        .device = backend->name,
        .vocabulary = config->vocabulary,
        .hidden = config->hidden,
        .context = plan->context,
        .cache_slots = plan->cache_slots,
        .expert_count = model->expert_layer_count * config->experts.count,
        .expert_layers = model->expert_layer_count,
        .chosen_experts = config->experts.chosen,
        .prefill_tokens = plan->prefill_tokens,
        .backend_bytes = plan->backend_bytes,
        .host_bytes = plan->host_bytes,
    };
}

static void log_plan(Arena scratch, const EngineInfo *info, bool is_host, u32 trained_context)
{
    const char *cache = "";
    const char *vram = "";
    if (!is_host && info->expert_count > 0)
        cache =
            str_format(&scratch, ", %u of %u experts cached", info->cache_slots, info->expert_count)
                .at;
    if (!is_host)
        vram = str_format(&scratch, "%s of GPU memory, ", size_text(info->backend_bytes).at).at;
    log_line("nibble: %s on %s: context %u, prefill chunk %u%s; %s%s of RAM", info->architecture,
             info->device, info->context, info->prefill_tokens, cache, vram,
             size_text(info->host_bytes).at);
    if (info->context > trained_context)
        log_line("nibble: the model was made for %u tokens; expect worse answers beyond them",
                 trained_context);
}

static bool open_engine(Engine *engine, Arena *keep, Arena scratch, const EngineOptions *options,
                        Error *err)
{
    ModelConfig *config = NEW(keep, ModelConfig, 1);
    if (!check_limit("--max-seq-len-override", options->context, CONFIG_MAX_CONTEXT, err) ||
        !check_limit("--max-prefill-length", options->prefill_tokens, MAX_PREFILL_TOKENS, err) ||
        !check_limit("--threads", options->threads, MAX_THREADS, err) ||
        !read_config(scratch, options->folder, config, err))
        return false;

    Workers *workers =
        workers_start(keep, options->threads ? options->threads : os_core_count(), err);
    if (!workers)
        return false;
    Loader *loader = loader_open(
        keep, scratch,
        (LoaderOptions){options->folder, options->seeded, workers, options->quantising}, err);
    if (!loader)
        return false;
    const Model *model = model_declare(keep, config, loader);

    MemoryRequest request = {options, model, .available_ram_bytes = os_available_memory_bytes()};
    MemoryPlan plan;
    if (!loader_check(loader, &request.weights, err) ||
        !choose_device(keep, scratch, workers, &request, &plan, err))
        return false;
    Backend *backend = request.backend;
    engine->info = describe(model, backend, &plan);
    log_plan(scratch, &engine->info, backend->is_host, config->context);

    engine->sampler = sampler_open(keep, config->vocabulary);
    return loader_read(loader, backend, options->progress, err) && model_check(model, err) &&
           stepper_open(&engine->stepper, keep, model, backend, &plan, err);
}

Engine *engine_open(Arena *keep, Arena scratch, const EngineOptions *options, Error *err)
{
    Engine *engine = NEW(keep, Engine, 1);
    return open_engine(engine, keep, scratch, options, err) ? engine : NULL;
}

const EngineInfo *engine_info(const Engine *engine)
{
    return &engine->info;
}
