#include "rt/engine/blueprint.h"

#include "io/file.h"
#include "io/memory.h"
#include "rt/base/os.h"
#include "rt/cpu/cpu.h"
#include "rt/cuda/cuda.h"
#include "rt/engine/quantising_advice.h"

#define MAX_THREADS 1024

// The parts of a checkpoint that text can be served without.
typedef struct {
    bool tower;
    bool mtp;
} Extras;

static bool check_limit(const char *flag, u32 value, u32 limit, Error *err)
{
    return value <= limit || fail(err, ERR_USAGE, "%s is %u; use at most %u", flag, value, limit);
}

bool blueprint_read_config(Arena scratch, const char *folder, ModelConfig *config, Error *err)
{
    const char *path = str_format(&scratch, "%s/config.json", folder).at;
    Str text;
    if (!file_read_all(&scratch, path, &text, err))
        return false;
    return config_parse(scratch, text, config, err) || fail_within(err, "%s", path);
}

// A tower that cannot be served must not stand in the way of text.
static void log_without_images(const Error *cause)
{
    log_line("nibble: images are left out, as with --text-model-only: %s", cause->message);
}

static void log_without_mtp(const Error *cause)
{
    if (cause->kind == ERR_MEMORY)
        log_line("nibble: drafting without the MTP layer, for which there is no room");
    else
        log_line("nibble: drafting without the MTP layer: %s", cause->message);
}

// A part that failed to be read may be sound, and to do without it would last until a restart.
static bool may_do_without(const Error *cause, Error *err)
{
    if (cause->kind == ERR_SYSTEM)
        *err = *cause;
    return cause->kind != ERR_SYSTEM;
}

static bool read_vision_config(Arena scratch, const EngineOptions *options, ModelConfig *config,
                               Error *err)
{
    const char *folder = options->folder;
    const char *path = str_format(&scratch, "%s/preprocessor_config.json", folder).at;
    if (!file_exists(path))
        path = str_format(&scratch, "%s/processor_config.json", folder).at;
    u32 max_tokens = options->image_tokens ? options->image_tokens : VISION_DEFAULT_TOKENS;
    Str text;
    Str processor = S("");
    Error cause;
    if (file_read_all(&scratch, str_format(&scratch, "%s/config.json", folder).at, &text, &cause) &&
        (!file_exists(path) || file_read_all(&scratch, path, &processor, &cause)) &&
        config_parse_vision(scratch, text, processor, max_tokens, config, &cause))
        return true;
    if (!may_do_without(&cause, err))
        return false;
    log_without_images(&cause);
    return true;
}

static Extras extras_of(const Model *model)
{
    return (Extras){.tower = model->tower != NULL, .mtp = model->mtp != NULL};
}

// Sets out->model and out->weights, replacing any earlier ones.
static bool declare(Arena *keep, const EngineOptions *options, const ModelConfig *config,
                    Extras extras, Blueprint *out, Error *err)
{
    loader_restart(out->loader, options->quantising);
    Model *model = model_declare(keep, config, out->loader);
    if (extras.mtp)
        model_declare_mtp(keep, model, out->loader);
    if (extras.tower)
        model->tower = tower_declare(keep, model, out->loader);
    if (!loader_check(out->loader, &out->weights, err))
        return false;
    out->model = model;
    return true;
}

// Leaves out an MTP layer that is damaged.
static bool declare_readable(Arena *keep, const EngineOptions *options, const ModelConfig *config,
                             bool with_tower, Blueprint *out, Error *err)
{
    Extras without_mtp = {.tower = with_tower};
    if (options->drafting < DRAFTING_AUTO)
        return declare(keep, options, config, without_mtp, out, err);
    Error cause;
    if (declare(keep, options, config, (Extras){.tower = with_tower, .mtp = true}, out, &cause))
        return true;
    if (!may_do_without(&cause, err) || !declare(keep, options, config, without_mtp, out, err))
        return false;
    log_without_mtp(&cause);
    return true;
}

// NULL when no real GPU is wanted.
static CudaOpening *begin_opening_gpu(Arena *keep, const EngineOptions *options)
{
    if (options->device == DEVICE_CPU || (options->describes_machine && options->vram_bytes > 0))
        return NULL;
    return cuda_begin_opening(keep,
                              (CudaOptions){options->gpu, options->ptx_target, options->gpu_uuid});
}

// Narrow activations depend on the backend, and change the scratch memory that it needs.
static bool plan_for_backend(Arena scratch, const MemoryRequest *request, Blueprint *out,
                             Error *err)
{
    out->activations = activations_choose(out->model, out->loader, request->options->activations,
                                          request->backend);
    return memory_plan(scratch, request, &out->plan, err);
}

// The tower borrows what it needs of a GPU, unless the model is too small to lend that much.
static bool plan_with_tower(Arena scratch, MemoryRequest request, Blueprint *out, Error *err)
{
    ImageNeeds *needs = &out->images;
    if (!image_encoder_measure(scratch, out->model->tower, request.backend, needs, err))
        return false;
    request.weights.host_bytes += needs->host_bytes;
    if (!request.backend->is_host) {
        if (!plan_for_backend(scratch, &request, out, err))
            return false;
        if (out->plan.cache_bytes >= needs->backend_bytes) {
            needs->lender = LENDER_CACHE;
            return true;
        }
        if (request.weights.backend_bytes >= needs->backend_bytes)
            needs->lender = LENDER_WEIGHTS;
    }
    if (needs->lender == LENDER_WEIGHTS)
        request.weights.host_bytes += needs->backend_bytes;
    else
        request.weights.backend_bytes += needs->backend_bytes;
    return plan_for_backend(scratch, &request, out, err);
}

// The MTP layer must not cost `fused` its cache. Unless it is asked for by name, it must not send
// experts to disk either, or alone keep the cache from holding them all.
static bool is_crowded_by_mtp(const MemoryRequest *request, const MemoryPlan *plan)
{
    const Model *model = request->model;
    bool is_named = request->options->drafting == DRAFTING_MTP;
    if (plan->expert_frames > 0 && !is_named)
        return true;
    if (request->backend->is_host || plan->cache_slots >= model_expert_count(model))
        return false;
    u32 trunk_experts = model->trunk_expert_layers * model->config->experts.count;
    return request->options->moe_strategy == MOE_FUSED ||
           (!is_named && plan->cache_slots >= trunk_experts);
}

static bool plan_with(Arena *keep, Arena scratch, MemoryRequest *request, Extras extras,
                      Blueprint *out, Error *err)
{
    Extras declared = extras_of(out->model);
    if ((extras.tower != declared.tower || extras.mtp != declared.mtp) &&
        !declare(keep, request->options, out->model->config, extras, out, err))
        return false;
    request->model = out->model;
    request->weights = out->weights;
    if (!extras.tower && !extras.mtp)
        return plan_for_backend(scratch, request, out, err);

    MemoryRequest attempt = *request;
    attempt.advise = NULL; // Its refusal is not the last word.
    bool fits = extras.tower ? plan_with_tower(scratch, attempt, out, err)
                             : plan_for_backend(scratch, &attempt, out, err);
    if (fits && extras.mtp && is_crowded_by_mtp(request, &out->plan))
        return fail(err, ERR_MEMORY, "the MTP layer would displace experts");
    return fits;
}

// With the MTP layer if it can run beside what else `extras` has, and otherwise without.
static bool plan_drafts(Arena *keep, Arena scratch, MemoryRequest *request, Extras extras,
                        Blueprint *out, Error *err)
{
    Error cause = {0};
    if (extras.mtp && plan_with(keep, scratch, request, extras, out, &cause))
        return true;
    if (!may_do_without(&cause, err) ||
        !plan_with(keep, scratch, request, (Extras){.tower = extras.tower}, out, err))
        return false;
    if (extras.mtp)
        log_without_mtp(&cause);
    return true;
}

// With the tower if it can run, even at the cost of the MTP layer, and otherwise without.
static bool plan_model(Arena *keep, Arena scratch, MemoryRequest *request, Extras extras,
                       Blueprint *out, Error *err)
{
    Error cause = {0};
    if (extras.tower && plan_drafts(keep, scratch, request, extras, out, &cause))
        return true;
    if (!may_do_without(&cause, err) ||
        !plan_drafts(keep, scratch, request, (Extras){.mtp = extras.mtp}, out, err))
        return false;
    if (extras.tower)
        log_without_images(&cause);
    return true;
}

// Sets request->backend, and out->device_wait_ns and out->plan.
static bool choose_device(Arena *keep, Arena scratch, CudaOpening *gpu, MemoryRequest *request,
                          Blueprint *out, Error *err)
{
    const EngineOptions *options = request->options;
    Extras readable = extras_of(out->model);
    if (options->device != DEVICE_CPU) {
        u64 start_ns = os_monotonic_ns();
        request->backend =
            gpu ? cuda_finish_opening(gpu, err) : cuda_describe(keep, options->ptx_target);
        out->device_wait_ns = os_monotonic_ns() - start_ns;
        if (request->backend && plan_model(keep, scratch, request, readable, out, err))
            return true;
        // Flags can mend these two, and the GPU is then far the better choice.
        bool is_mendable = err->kind == ERR_USAGE || (request->backend && err->kind == ERR_MEMORY);
        if (options->device == DEVICE_CUDA || is_mendable)
            return false;
        cuda_drop_cpu_advice(err);
        log_line("nibble: running on the CPU: %s", err->message);
        *err = (Error){0};
    }
    request->backend = cpu_open(keep, out->workers, vector_best());
    return plan_model(keep, scratch, request, readable, out, err);
}

static u64 available_ram_bytes(const EngineOptions *options)
{
    u64 here = os_available_memory_bytes();
    if (options->ram_bytes == 0)
        return here;
    return options->describes_machine ? options->ram_bytes : MIN(here, options->ram_bytes);
}

static bool choose_strategy(const EngineOptions *options, Blueprint *out, Error *err)
{
    MoeStrategy asked = options->moe_strategy;
    u32 experts = model_expert_count(out->model);
    if (out->backend->is_host || experts == 0)
        return true;
    if (out->backend->pins_nothing && (asked != MOE_FUSED || out->plan.cache_slots >= experts))
        asked = MOE_OFFLOAD;
    if (out->plan.cache_slots >= experts)
        out->strategy = MOE_FUSED;
    else if (asked == MOE_FUSED)
        return fail(err, ERR_MEMORY,
                    "--moe-strategy fused needs all %u experts on the GPU, and the cache has room "
                    "for %u; use --moe-strategy hybrid",
                    experts, out->plan.cache_slots);
    else
        out->strategy = asked == MOE_AUTO ? MOE_HYBRID : asked;

    if (out->strategy == MOE_CPU)
        out->plan.misses = (MissPolicy){.uses_cpu = true, .has_fetch_count = true};
    bool falls_back = out->strategy == MOE_FUSED && out->plan.shared_slots > 0;
    if (out->strategy == MOE_HYBRID || (falls_back && asked != MOE_OFFLOAD))
        out->plan.misses = (MissPolicy){true, NULL, options->has_fetch_count, options->fetch_count};
    return true;
}

bool blueprint_make(Arena *keep, Arena scratch, const EngineOptions *options, Blueprint *out,
                    Error *err)
{
    *out = (Blueprint){0};
    ModelConfig *config = NEW(keep, ModelConfig, 1);
    if (!check_limit("--max-seq-len-override", options->context, CONFIG_MAX_CONTEXT, err) ||
        !check_limit("--max-prefill-length", options->prefill_tokens, MAX_PREFILL_TOKENS, err) ||
        !check_limit("--threads", options->threads, MAX_THREADS, err) ||
        !blueprint_read_config(scratch, options->folder, config, err))
        return false;

    Workers *workers =
        workers_start(keep, options->threads ? options->threads : os_core_count(), err);
    if (!workers)
        return false;
    // Before the headers and the driver take some, because the plan counts those.
    u64 ram_bytes = available_ram_bytes(options);
    CudaOpening *gpu = begin_opening_gpu(keep, options);
    if (options->errand.run && !options->errand.run(options->errand.context, keep, scratch, err))
        return false;
    LoaderOptions loading = {options->folder, options->seeded, workers, options->quantising};
    out->loader = loader_open(keep, scratch, loading, err);
    if (!out->loader)
        return false;
    if (!options->is_text_only && !read_vision_config(scratch, options, config, err))
        return false;
    Error cause;
    if (!declare_readable(keep, options, config, true, out, &cause)) {
        if (!may_do_without(&cause, err) ||
            !declare_readable(keep, options, config, false, out, err))
            return false;
        log_without_images(&cause);
    }
    if (!out->model->tower)
        config->vision.depth = 0;
    out->drafts = options->drafting != DRAFTING_OFF;
    if (options->drafting == DRAFTING_MTP && !out->model->mtp)
        log_line(
            "nibble: the checkpoint has no MTP layer; drafts will come from earlier text alone");
    if (options->tables == TABLES_DISK && out->model->ngram_count > 0 &&
        out->weights.table_bytes == 0)
        log_line("nibble: the n-gram table stays in RAM despite --ple-backend disk: %s",
                 options->seeded ? "seeded weights have no files" : "its rows need converting");

    Adviser adviser = {{options, out->model, NULL, out->weights, ram_bytes, advise_quantising},
                       out->loader};
    out->workers = workers;
    bool fits = choose_device(keep, scratch, gpu, &adviser.request, out, err);
    out->backend = adviser.request.backend;
    return fits && choose_strategy(options, out, err) &&
           activations_want_scales(keep, out->model, out->loader, err);
}

EngineInfo blueprint_describe(const Blueprint *blueprint)
{
    static const char *const strategies[] = {[MOE_FUSED] = "fused",
                                             [MOE_OFFLOAD] = "offload",
                                             [MOE_CPU] = "cpu",
                                             [MOE_HYBRID] = "hybrid"};
    const Model *model = blueprint->model;
    const MemoryPlan *plan = &blueprint->plan;
    const ModelConfig *config = model->config;
    return (EngineInfo){
        .architecture = config->architecture,
        .device = blueprint->backend->name,
        .vocabulary = config->vocabulary,
        .hidden = config->hidden,
        .context = plan->context,
        .cache_slots = plan->cache_slots,
        .fewest_cache_slots = plan->cache_slots - plan->shared_slots,
        .unshared_tokens = plan->unshared_tokens,
        .moe_strategy = strategies[blueprint->strategy],
        .expert_count = model_expert_count(model),
        .expert_layers = model->trunk_expert_layers,
        .chosen_experts = config->experts.chosen,
        .prefill_tokens = plan->prefill_tokens,
        .longest_pass_tokens = plan->longest_pass_tokens,
        .backend_bytes = plan->backend_bytes,
        .is_on_gpu = !blueprint->backend->is_host,
        .host_bytes = plan->host_bytes,
        .prefix_cache_bytes = plan->prefix_cache_bytes,
        .tables_on_disk = plan->tables_on_disk,
        .expert_frames = plan->expert_frames,
        .drafting = model->mtp ? "mtp" : (blueprint->drafts ? "lookup" : "off"),
        .vision = model->tower ? &config->vision : NULL,
    };
}
