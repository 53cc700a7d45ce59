// `nibble bench decode` and `prefill`: how fast a whole model runs.
#include "bench/bench.h"
#include "rt/base/os.h"
#include "rt/base/random.h"
#include "rt/cli/commands.h"
#include "rt/cli/console.h"
#include "rt/engine/generate.h"

typedef struct {
    Engine *engine;
    Random random;
    u32 *prompt;        // Room for the whole context.
    Timeline *timeline; // Or NULL.
} Bench;

typedef struct {
    u64 *step_ns;
    u64 count;
    Timeline *timeline;
    u64 start_ns;
    u64 last_ns; // 0 until the prefill has given its token.
} StepTimes;

static bool time_step(void *context, const TokenEvent *event)
{
    (void)event;
    StepTimes *times = context;
    u64 now_ns = os_monotonic_ns();
    if (times->last_ns)
        times->step_ns[times->count++] = now_ns - times->last_ns;
    if (times->timeline)
        timeline_add(times->timeline,
                     (TimelineEvent){times->last_ns ? "token" : "prompt", TRACK_HOST,
                                     (u32)times->count, MAX(times->last_ns, times->start_ns),
                                     now_ns});
    times->last_ns = now_ns;
    return true;
}

// Samples where an answer would: a chained plan still has the rules of the plain steps before.
static bool verify_step(Engine *engine, u32 count, Error *err)
{
    Stepper *stepper = &engine->stepper;
    u32 first = stepper->length;
    if (stepper->passes->layout.chains) {
        stepper_queue_decode(stepper, count);
        return stepper_await_decode(stepper, first, err);
    }
    Rows logits;
    bool ok = stepper_decode(stepper, stepper->sequence.tokens + first, count, &logits, err);
    for (u32 i = 0, token; ok && i < count; i++)
        ok = sampler_pick(engine->sampler, rows_at(logits, i), &token, err);
    return ok;
}

// Made-up drafts, all of which are kept, so that every row is sampled and the trace moves on.
static bool verify_drafts(Bench *bench, u32 steps, u32 step_tokens, StepTimes *times,
                          ExpertCounts *experts, Error *err)
{
    Engine *engine = bench->engine;
    const ExpertCounts *counts = &engine->stepper.backend->decode_counts;
    ExpertCounts before = *counts;
    for (u32 step = 0; step < steps; step++) {
        u32 *tokens = engine->stepper.sequence.tokens + engine->stepper.length;
        for (u32 i = 0; i < step_tokens; i++)
            tokens[i] = (u32)(random_next(&bench->random) % engine->info.vocabulary);
        if (!verify_step(engine, step_tokens, err))
            return false;
        time_step(times, NULL);
    }
    *experts = (ExpertCounts){counts->hits - before.hits, counts->misses - before.misses,
                              counts->on_cpu - before.on_cpu};
    return true;
}

// The prompt's first `kept` tokens stay as they were.
static Generation next_generation(Bench *bench, u32 kept, u32 prompt_tokens, StepTimes *times)
{
    const EngineInfo *info = engine_info(bench->engine);
    for (u32 i = kept; i < prompt_tokens; i++)
        bench->prompt[i] = (u32)(random_next(&bench->random) % info->vocabulary);
    times->timeline = bench->timeline;
    times->start_ns = os_monotonic_ns();
    times->last_ns = 0;
    return (Generation){
        .prompt = {.tokens = bench->prompt, .count = prompt_tokens},
        .sampling = {.temperature = 1,
                     .top_k = 20,
                     .top_p = 0.95f,
                     .repetition_penalty = 1,
                     .seed = random_next(&bench->random)},
        .id_limit = info->vocabulary,
        .max_tokens = 1,
        .on_token = time_step,
        .context = times,
    };
}

// Each run has a prompt of its own and decodes further along the trace, so that no cache is handed
// what it has just seen.
static bool run_once(Bench *bench, u32 prompt_tokens, u32 steps, u32 step_tokens, StepTimes *times,
                     GenerationResult *result, Error *err)
{
    Generation generation = next_generation(bench, 0, prompt_tokens, times);
    generation.max_tokens += step_tokens > 1 ? 0 : steps;
    bool ok = engine_generate(bench->engine, &generation, result, err) &&
              (step_tokens == 1 ||
               verify_drafts(bench, steps, step_tokens, times, &result->experts, err));
    bench->engine->stepper.routing.start += steps * step_tokens;
    return ok;
}

// The smallest value that `percent` of them do not exceed, found by bisection.
static u64 percentile(const u64 *values, u64 count, u32 percent)
{
    u64 rank = ceil_div(count * percent, 100);
    u64 low = 0;
    u64 high = UINT64_MAX;
    while (low < high) {
        u64 middle = low + (high - low) / 2;
        u64 within = 0;
        for (u64 i = 0; i < count; i++)
            within += values[i] <= middle;
        if (within >= rank)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static bool measure_decode(Bench *bench, Arena scratch, u32 depth, u32 steps, u32 runs,
                           DecodeFigures *out, Error *err)
{
    u32 context = engine_info(bench->engine)->context;
    u32 step_tokens = out->step_tokens;
    if (context <= 2 * step_tokens)
        return fail(err, ERR_USAGE, "decoding needs a --max-seq-len-override of at least %u",
                    2 * step_tokens + 1);
    // Where both do not fit, the steps may take half of the context.
    u32 room = context - 1;
    out->steps = MIN(steps, MAX(room / 2, room - MIN(depth, room)) / step_tokens);
    out->depth = MIN(depth, room - out->steps * step_tokens);

    StepTimes times = {.step_ns = TRY_NEW(&scratch, u64, (u64)out->steps * runs, err)};
    GenerationResult result;
    if (!times.step_ns ||
        !run_once(bench, out->depth, out->steps, step_tokens, &times, &result, err))
        return false;
    times.count = 0; // That was the warm-up.
    const Backend *backend = bench->engine->stepper.backend;
    u64 earlier_cpu_ns = backend->cpu_experts_ns;
    for (u32 run = 0; run < runs; run++) {
        if (!run_once(bench, out->depth, out->steps, step_tokens, &times, &result, err))
            return false;
        out->drafted += result.drafted;
        out->accepted += result.accepted;
        out->experts.hits += result.experts.hits;
        out->experts.misses += result.experts.misses;
        out->experts.on_cpu += result.experts.on_cpu;
        out->experts.from_disk += result.experts.from_disk;
    }
    out->cpu_experts_ns = backend->cpu_experts_ns - earlier_cpu_ns;
    ASSERT(times.count == (u64)out->steps * runs);
    for (u64 i = 0; i < times.count; i++)
        out->total_ns += times.step_ns[i];
    out->median_ns = percentile(times.step_ns, times.count, 50);
    out->p99_ns = percentile(times.step_ns, times.count, 99);
    return true;
}

static bool measure_prefill(Bench *bench, u32 tokens, u32 runs, PrefillFigures *out, Error *err)
{
    out->tokens = MIN(tokens, engine_info(bench->engine)->context - 1);
    for (u32 run = 0; run <= runs; run++) {
        GenerationResult result;
        if (!run_once(bench, out->tokens, 0, 1, &(StepTimes){0}, &result, err))
            return false;
        if (run > 0)
            out->total_ns += result.prefill_ns;
    }
    return true;
}

// As in an agent's session, each run adds to the prompt of the one before.
static bool measure_warm_prefill(Bench *bench, u32 tokens, u32 runs, PrefillFigures *out,
                                 Error *err)
{
    u64 needed = out->cached_tokens + (u64)tokens * (runs + 1) + 1;
    if (needed > engine_info(bench->engine)->context)
        return fail(err, ERR_USAGE,
                    "these runs need a --max-seq-len-override of %lu; give it, or lower "
                    "--cached-tokens, --prompt-tokens or --repeat",
                    needed);
    out->tokens = tokens;
    for (u32 run = 0, kept = 0; run < runs + 2; run++) {
        StepTimes times = {0};
        u32 length = out->cached_tokens + run * tokens;
        Generation generation = next_generation(bench, kept, length, &times);
        GenerationResult result;
        if (!engine_generate(bench->engine, &generation, &result, err))
            return false;
        if (result.reuse.resumed < kept)
            return fail(err, ERR_USAGE, "the prefix cache kept only %u of %u tokens; raise --ram",
                        result.reuse.resumed, kept);
        out->total_ns += run >= 2 ? result.prefill_ns : 0;
        kept = length;
    }
    return true;
}

static bool save_timeline(const Bench *bench, Arena scratch, OutputFile file, Error *err)
{
    Backend *backend = bench->engine->stepper.backend;
    if (backend->collect_timeline)
        backend->collect_timeline(backend, scratch);
    return backend->finish(backend, err) && timeline_write(scratch, bench->timeline, file, err);
}

bool bench_model(Arena *keep, Arena scratch, const Arguments *arguments, Phases wanted, Error *err)
{
    const Setting *settings = arguments->settings;
    Figures figures = {
        .seeded = settings[OPTION_SEEDED].given,
        .routing_trace = settings[OPTION_ROUTING_TRACE].text,
        .runs = (u32)settings[OPTION_REPEAT].integer,
        .decode.step_tokens = 1,
        .verify.step_tokens = (u32)settings[OPTION_VERIFY_TOKENS].integer,
    };
    const char *folder;
    const char *timeline_path = settings[OPTION_TRACE].text;
    OutputFile timeline_file = {0};
    if (!loader_find_folder(keep, settings[OPTION_MODEL].text, &folder, err) ||
        (timeline_path && !output_open(timeline_path, &timeline_file, err)))
        return false;

    EngineOptions engine_options = engine_options_from(arguments, folder);
    Timeline timeline = {0};
    if (timeline_path) {
        if (!(timeline.events = os_map(TIMELINE_EVENTS * sizeof(TimelineEvent), err)))
            return false;
        engine_options.timeline = &timeline;
    }
    u64 started_ns = os_monotonic_ns();
    Bench bench = {.engine = start_engine_with(keep, scratch, engine_options, err),
                   .timeline = engine_options.timeline};
    if (!bench.engine)
        return false;
    figures.load_ns = os_monotonic_ns() - started_ns;
    figures.engine = engine_info(bench.engine);
    bench.prompt = NEW(keep, u32, figures.engine->context);

    timeline.start_ns = os_monotonic_ns();
    u32 depth = (u32)settings[OPTION_DEPTH].integer;
    u32 steps = (u32)settings[OPTION_TOKENS].integer;
    if (wanted.decode &&
        !measure_decode(&bench, scratch, depth, steps, figures.runs, &figures.decode, err))
        return false;
    if (figures.verify.step_tokens > 0 &&
        !measure_decode(&bench, scratch, depth, steps, figures.runs, &figures.verify, err))
        return false;
    u32 prompt_tokens = (u32)settings[OPTION_PROMPT_TOKENS].integer;
    figures.prefill.cached_tokens = (u32)settings[OPTION_CACHED_TOKENS].integer;
    if (wanted.prefill && !(figures.prefill.cached_tokens ? measure_warm_prefill : measure_prefill)(
                              &bench, prompt_tokens, figures.runs, &figures.prefill, err))
        return false;
    if (timeline_path && !save_timeline(&bench, scratch, timeline_file, err))
        return false;
    if (wanted.decode && figures.decode.drafted == 0 &&
        !traffic_measure(bench.engine, &figures.decode, &figures.traffic, err))
        return false;

    Text report = {.arena = &scratch};
    if (settings[OPTION_JSON].given)
        figures_write_json(&report, &figures);
    else
        figures_write_text(&report, &figures);
    return console_print(&report, scratch, err);
}
