// Opening an engine: everything that can be refused is, before any weight is read.
#include "rt/base/os.h"
#include "rt/cpu/executor.h"
#include "rt/cpu/prefill_executor.h"
#include "rt/engine/blueprint.h"
#include "rt/engine/generate.h"
#include "rt/engine/state_identity.h"
#include "rt/engine/state_restore.h"

static void log_plan(Arena scratch, const EngineInfo *info, bool is_host, u32 trained_context)
{
    const char *cache = "";
    const char *vram = "";
    if (!is_host && info->expert_count > 0)
        cache = str_format(&scratch, ", %u of %u experts cached (%s)", info->cache_slots,
                           info->expert_count, info->moe_strategy)
                    .at;
    if (!is_host)
        vram = str_format(&scratch, "%s of GPU memory, ", size_text(info->backend_bytes).at).at;
    log_line("nibble: %s on %s: context %u, prefill chunk %u%s; %s%s of RAM%s", info->architecture,
             info->device, info->context, info->prefill_tokens, cache, vram,
             size_text(info->host_bytes).at, info->tables_on_disk ? ", n-gram table on disk" : "");
    if (info->fewest_cache_slots < info->cache_slots)
        log_line(
            "nibble: past %u tokens the context displaces cached experts, and leaves %u when full",
            info->unshared_tokens, info->fewest_cache_slots);
    if (info->expert_frames > 0)
        log_line("nibble: RAM holds %u of %u experts, and the others are read from disk as needed",
                 info->expert_frames, info->expert_count);
    if (info->prefix_cache_bytes > 0)
        log_line("nibble: the prefix cache may fill %s of that RAM",
                 size_text(info->prefix_cache_bytes).at);
    if (info->context > trained_context)
        log_line("nibble: the model was made for %u tokens; expect worse answers beyond them",
                 trained_context);
}

static bool open_executor(Arena *keep, Blueprint *blueprint, Error *err)
{
    MissPolicy *out = &blueprint->plan.misses;
    if (!out->uses_cpu)
        return true;
    const ModelConfig *config = blueprint->model->config;
    out->executor = cpu_executor_open(keep, blueprint->workers, vector_best(), config->hidden,
                                      config->experts.width, config->experts.chosen, err);
    if (!out->executor || blueprint->strategy == MOE_CPU)
        return out->executor != NULL;
    out->prefill_executor = cpu_prefill_executor_open(keep, blueprint->workers, vector_best(),
                                                      config->hidden, config->experts.width, err);
    return out->prefill_executor != NULL;
}

static bool open_pager(Arena *keep, const Blueprint *blueprint, Error *err)
{
    const Model *model = blueprint->model;
    const MemoryPlan *plan = &blueprint->plan;
    if (plan->expert_frames == 0)
        return true;
    Paging paging = {model->expert_layers, model->expert_layer_count, plan->expert_frames,
                     plan->cache_slots};
    blueprint->backend->pager = loader_leave_experts(blueprint->loader, keep, paging, err);
    return blueprint->backend->pager != NULL;
}

static bool read_weights(Arena *keep, const Blueprint *blueprint, Progress progress, Error *err)
{
    Backend *backend = blueprint->backend;
    const MemoryPlan *plan = &blueprint->plan;
    if (!loader_allocate(blueprint->loader, backend, err))
        return false;
    loader_looked_up(blueprint->loader, blueprint->model->looked_up);
    if (backend->anticipate)
        backend->anticipate(backend, &memory_plan_passes(keep, blueprint->model, plan)->workload);
    return loader_read(blueprint->loader, backend, progress, err) &&
           model_check(blueprint->model, err);
}

static bool open_state(Engine *engine, Arena *keep, Arena scratch, StateFolder *folder, Error *err)
{
    PrefixStore *store = engine->prefix_cache.store;
    u64 hot_set_bytes = sizeof(f32) * engine->info.expert_count;
    engine->info.image_secret = folder->image_secret;
    folder->identity = prefix_records_identity(store, folder->identity);
    return state_folder_map_buffer(folder, MAX(prefix_records_most_bytes(store), hot_set_bytes),
                                   err) &&
           state_restore(engine, scratch, store, folder, err) &&
           (engine->saver = state_saver_open(keep, engine, folder, err));
}

// The time since *mark_ns, which moves to now.
static u64 lap_ns(u64 *mark_ns)
{
    u64 before_ns = *mark_ns;
    *mark_ns = os_monotonic_ns();
    return *mark_ns - before_ns;
}

static bool open_engine(Engine *engine, Arena *keep, Arena scratch, const EngineOptions *options,
                        Error *err)
{
    u64 mark_ns = os_monotonic_ns();
    Blueprint blueprint;
    if (!blueprint_make(keep, scratch, options, &blueprint, err))
        return false;
    Model *model = blueprint.model;
    Backend *backend = blueprint.backend;
    engine->info = blueprint_describe(&blueprint);
    log_plan(scratch, &engine->info, backend->is_host, model->config->context);
    activations_log(&blueprint.activations, options->activations);

    RoutingTrace routing = {0};
    RoutingRecorder *recorder = NULL;
    if ((options->routing_trace &&
         !routing_trace_read(keep, options->routing_trace, model, &routing, err)) ||
        (options->record_routing &&
         !(recorder = routing_recorder_open(keep, options->record_routing, model, err))))
        return false;
    backend->timeline = options->timeline;

    if (blueprint.plan.tables_on_disk &&
        !(model->table_files = loader_leave_tables(blueprint.loader, keep, err)))
        return false;
    engine->sampler = sampler_open(keep, model->config->vocabulary);
    engine->drafts = blueprint.drafts;
    engine->policy = draft_policy_make(model->mtp, options->steady_drafts);
    if (engine->drafts)
        engine->lookup = lookup_open(keep, blueprint.plan.context);
    if (!open_pager(keep, &blueprint, err) || !open_executor(keep, &blueprint, err))
        return false;
    StateFolder *state = NULL;
    if (options->state_folder && !(state = state_identify(keep, scratch, options, &blueprint, err)))
        return false;
    LoadTimes *times = &engine->info.load_times;
    times->device_ns = blueprint.device_wait_ns;
    times->plan_ns = lap_ns(&mark_ns) - times->device_ns;

    if (!read_weights(keep, &blueprint, options->progress, err))
        return false;
    times->read_ns = lap_ns(&mark_ns);

    ImageEncoder *images = NULL;
    if (model->tower && !(images = image_encoder_open(
                              keep, model->tower, backend, blueprint.workers, blueprint.images,
                              loader_backend_memory(blueprint.loader), err)))
        return false;
    if (!stepper_open(&engine->stepper, keep, model, backend, &blueprint.plan, images, err))
        return false;
    engine->stepper.routing = routing;
    engine->stepper.recorder = recorder;
    engine->workers = blueprint.workers;
    engine->weights.at = loader_backend_memory(blueprint.loader);
    engine->weights.bytes = blueprint.weights.backend_bytes;
    times->prepare_ns = lap_ns(&mark_ns);
    engine->info.miss_costs = backend->miss_costs;
    return prefix_cache_open(&engine->prefix_cache, keep, backend, engine->stepper.passes,
                             &blueprint.plan, err) &&
           (!state || open_state(engine, keep, scratch, state, err));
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

bool engine_encode_image(Engine *engine, const PromptImage *image, Error *err)
{
    return image_encoder_embed(engine->stepper.images, image, NULL, &(Embedded){0}, err);
}
