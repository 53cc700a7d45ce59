#include "rt/engine/memory_plan.h"

// The driver allocates for modules and graphs, and rounds up what we allocate.
#define DRIVER_RESERVE_BYTES (384 * MIB)
#define SMALL_CARD_BYTES (14 * GIB)
#define MADE_UP_ADDRESS GIB

#define DEFAULT_CONTEXT 65536
#define SMALLEST_CONTEXT 1024
#define GPU_PREFILL_TOKENS 4096
#define CPU_PREFILL_TOKENS 256
#define SMALLEST_PREFILL_TOKENS 64

// Unless every expert fits anyway, keys and values by default take at most this part of what the
// weights leave, and so do activations: a slot that they take costs speed on every token.
#define FAIR_SHARE_DIVISOR 4

typedef struct {
    const MemoryRequest *request;
    Arena scratch;
    u64 budget; // Of backend_bytes.
    u64 slot_bytes;
    u32 expert_count;
} Planner;

// Which sizes may be lowered.
typedef struct {
    bool context;
    bool prefill;
    bool slots;
} Freedom;

SizeText size_text(u64 bytes)
{
    SizeText text;
    if (bytes >= GIB)
        snprintf(text.at, sizeof text.at, "%.2f GiB", (f64)bytes / GIB);
    else
        snprintf(text.at, sizeof text.at, "%.1f MiB", (f64)bytes / MIB);
    return text;
}

// Fills in what follows from the plan's three sizes.
static bool measure(const Planner *planner, MemoryPlan *plan, Error *err)
{
    const MemoryRequest *request = planner->request;
    Backend *backend = request->backend;
    Region region = {.start = MADE_UP_ADDRESS};
    Layout empty = {region, region,        region,
                    region, plan->context, request->options->replay_routing};
    Arena scratch = planner->scratch;
    Passes *passes = passes_build(&scratch, request->model, empty, plan->prefill_tokens);
    passes->workload.cache_slots = plan->cache_slots;
    u64 prepared_bytes;
    if (!backend->measure(backend, &passes->workload, &prepared_bytes, err))
        return false;

    const Layout *layout = &passes->layout;
    plan->layout = *layout;
    plan->backend_bytes = request->weights.backend_bytes + layout->fixed.used +
                          layout->growing.used + layout->work.used + layout->feed.used +
                          prepared_bytes + plan->cache_slots * planner->slot_bytes;
    plan->host_bytes = request->weights.bank_bytes + request->weights.host_bytes +
                       layout->feed.used + passes_logits_bytes(passes) +
                       (backend->is_host ? plan->backend_bytes : 0);
    return true;
}

static bool fits(const Planner *planner, const MemoryPlan *plan)
{
    return plan->backend_bytes <= planner->budget &&
           plan->host_bytes <= planner->request->available_ram_bytes;
}

static u64 activation_bytes(const Planner *planner, const MemoryPlan *plan)
{
    return plan->backend_bytes - planner->request->weights.backend_bytes - plan->layout.fixed.used -
           plan->layout.growing.used - plan->cache_slots * planner->slot_bytes;
}

// Halves the larger of the context and the chunk, of those that take more than `share` and may
// shrink. False if there is none.
static bool halve(const Planner *planner, MemoryPlan *plan, Freedom freedom, u64 share)
{
    u64 context_bytes =
        freedom.context && plan->context > SMALLEST_CONTEXT ? plan->layout.growing.used : 0;
    u64 prefill_bytes = freedom.prefill && plan->prefill_tokens > SMALLEST_PREFILL_TOKENS
                            ? activation_bytes(planner, plan)
                            : 0;
    if (MAX(context_bytes, prefill_bytes) <= share)
        return false;
    if (context_bytes >= prefill_bytes)
        plan->context = MAX(plan->context / 2, SMALLEST_CONTEXT);
    else
        plan->prefill_tokens = MAX(plan->prefill_tokens / 2, SMALLEST_PREFILL_TOKENS);
    plan->prefill_tokens = MIN(plan->prefill_tokens, plan->context);
    return true;
}

// Lowers what it may until the plan fits, or is as small as it gets.
static bool shrink(const Planner *planner, MemoryPlan *plan, Freedom freedom, Error *err)
{
    u64 room = planner->budget - MIN(planner->budget, planner->request->weights.backend_bytes);
    for (;;) {
        if (!measure(planner, plan, err))
            return false;
        if (fits(planner, plan))
            return true;
        if (halve(planner, plan, freedom, room / FAIR_SHARE_DIVISOR))
            continue;

        u64 excess = plan->backend_bytes - MIN(plan->backend_bytes, planner->budget);
        bool slots_cover = excess > 0 && excess <= plan->cache_slots * planner->slot_bytes;
        if (freedom.slots && slots_cover)
            plan->cache_slots -= (u32)ceil_div(excess, planner->slot_bytes);
        else if (halve(planner, plan, freedom, 0))
            continue;
        else if (freedom.slots && plan->cache_slots > 0)
            plan->cache_slots = 0;
        else
            return true;
    }
}

// Those of the user's flags that must change, with their values in a plan that fits.
static const char *changed_flags(Arena *arena, const EngineOptions *options,
                                 const MemoryPlan *wanted, const MemoryPlan *fitting)
{
    const char *flags = "";
    if (options->context && fitting->context != wanted->context)
        flags = str_format(arena, " --max-seq-len-override %u", fitting->context).at;
    if (options->prefill_tokens && fitting->prefill_tokens != wanted->prefill_tokens)
        flags = str_format(arena, "%s --max-prefill-length %u", flags, fitting->prefill_tokens).at;
    if (options->has_cache_slots && fitting->cache_slots != wanted->cache_slots)
        flags = str_format(arena, "%s --moe-cache-size %u", flags, fitting->cache_slots).at;
    return flags;
}

// `tried` is what the user's flags let `wanted` shrink to.
static bool refuse(const Planner *planner, const MemoryPlan *wanted, const MemoryPlan *tried,
                   Error *err)
{
    const MemoryRequest *request = planner->request;
    MemoryPlan smallest = *wanted;
    if (!shrink(planner, &smallest, (Freedom){true, true, true}, err))
        return false;
    bool flags_help = fits(planner, &smallest);
    const MemoryPlan *plan = flags_help ? tried : &smallest;
    bool lacks_ram = plan->host_bytes > request->available_ram_bytes;
    bool is_capped = planner->budget == request->options->vram_bytes;

    Arena scratch = planner->scratch;
    const char *remedy = "close other programs that use the GPU, or use --device cpu";
    if (flags_help)
        remedy = str_format(&scratch, "it fits with%s",
                            changed_flags(&scratch, request->options, wanted, &smallest))
                     .at;
    else if (lacks_ram)
        remedy = "free some memory, or use a smaller or more quantised checkpoint";
    else if (is_capped)
        remedy = "raise --vram, or use --device cpu";

    const LoadSizes *weights = &request->weights;
    if (lacks_ram)
        return fail(err, ERR_MEMORY,
                    "the model needs %s of RAM (%s for its weights), and %s is available; %s",
                    size_text(plan->host_bytes).at,
                    size_text(weights->bank_bytes + weights->host_bytes +
                              (request->backend->is_host ? weights->backend_bytes : 0))
                        .at,
                    size_text(request->available_ram_bytes).at, remedy);
    return fail(err, ERR_MEMORY,
                "the model needs %s of GPU memory (weights %s, a context of %u tokens %s, "
                "activations %s, %u cached experts %s), and %s is %s; %s",
                size_text(plan->backend_bytes).at, size_text(weights->backend_bytes).at,
                plan->context, size_text(plan->layout.fixed.used + plan->layout.growing.used).at,
                size_text(activation_bytes(planner, plan)).at, plan->cache_slots,
                size_text(plan->cache_slots * planner->slot_bytes).at,
                size_text(planner->budget).at, is_capped ? "allowed" : "available", remedy);
}

static Planner make_planner(Arena scratch, const MemoryRequest *request)
{
    Planner planner = {request, scratch};
    Backend *backend = request->backend;
    if (backend->is_host) {
        u64 taken = request->weights.bank_bytes + request->weights.host_bytes;
        planner.budget = request->available_ram_bytes - MIN(request->available_ram_bytes, taken);
        return planner;
    }

    u64 free_bytes = backend->free_bytes(backend);
    planner.budget = free_bytes - MIN(free_bytes, DRIVER_RESERVE_BYTES);
    if (request->options->vram_bytes > 0)
        planner.budget = MIN(planner.budget, request->options->vram_bytes);
    for (u32 i = 0; i < request->model->expert_layer_count; i++) {
        const ExpertLayer *layer = &request->model->expert_layers[i];
        planner.slot_bytes = MAX(planner.slot_bytes, expert_slot_bytes(layer->experts));
        planner.expert_count += layer->count;
    }
    return planner;
}

static u32 default_prefill_tokens(const Planner *planner)
{
    if (planner->request->backend->is_host)
        return CPU_PREFILL_TOKENS;
    return planner->budget < SMALL_CARD_BYTES ? GPU_PREFILL_TOKENS / 2 : GPU_PREFILL_TOKENS;
}

bool memory_plan(Arena scratch, const MemoryRequest *request, MemoryPlan *out, Error *err)
{
    const EngineOptions *options = request->options;
    Planner planner = make_planner(scratch, request);
    Freedom freedom = {!options->context, !options->prefill_tokens, !options->has_cache_slots};

    u32 context =
        freedom.context ? MIN(request->model->config->context, DEFAULT_CONTEXT) : options->context;
    u32 prefill = freedom.prefill ? default_prefill_tokens(&planner) : options->prefill_tokens;
    u32 slots = freedom.slots ? UINT32_MAX : options->cache_slots;
    MemoryPlan wanted = {context, MIN(prefill, context), MIN(slots, planner.expert_count)};
    *out = wanted;
    if (!shrink(&planner, out, freedom, err))
        return false;
    return fits(&planner, out) || refuse(&planner, &wanted, out, err);
}
