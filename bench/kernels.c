#include "bench/kernels.h"

#include "io/file.h"
#include "rt/base/os.h"
#include "rt/cli/commands.h"
#include "rt/cli/console.h"

#define DEFAULT_RUNS 15
#define SPARE_BYTES (1536 * MIB) // Beside a case's own bytes: its copies, and scratch memory.

typedef struct {
    Arena *keep;
    Backend *backend;
    Stopwatch *stopwatch;
    EditedKernel edited; // Its name is NULL if there is none.
    KernelReport report;
} KernelBench;

static bool read_edited(Arena *keep, const char *path, EditedKernel *out, Error *err)
{
    Str text;
    if (!file_read_all(keep, path, &text, err))
        return false;
    i64 start = str_find(text, S(".version"), 0);
    i64 entry = str_find(text, S(".entry"), 0);
    if (start < 0 || entry < 0)
        return fail(err, ERR_USAGE,
                    "%s is no preprocessed kernel; make one with --print-kernel NAME, or with "
                    "`ninja build/ptx/sm_ARCH/NAME.ptx`",
                    path);
    u64 begin = (u64)entry + S(".entry").length;
    while (begin < text.length && char_in(text.at[begin], " \t\r\n"))
        begin++;
    u64 end = begin;
    while (end < text.length && !char_in(text.at[end], "( \t\r\n"))
        end++;
    out->name = str_format(keep, "%.*s", (int)MIN(end - begin, 64), text.at + begin).at;
    out->text = str_slice(text, (u64)start, text.length);
    return true;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const f64 *)a > *(const f64 *)b) - (*(const f64 *)a < *(const f64 *)b);
}

static Timing time_case(KernelBench *bench, Arena scratch, const KernelCase *test)
{
    Run run = {.first_token = test->span.first, .tokens = test->span.count};
    u32 runs = bench->report.runs;
    f64 *us = NEW(&scratch, f64, runs);
    for (u32 i = 0; i < runs; i++)
        us[i] = 1e6 * stopwatch_time(bench->stopwatch, run) / (test->check.copies + 1);
    qsort(us, runs, sizeof *us, compare_times);
    f64 median = (us[(runs - 1) / 2] + us[runs / 2]) / 2;
    return (Timing){.median_us = median,
                    .min_us = us[0],
                    .max_us = us[runs - 1],
                    .spread = (us[runs - 1 - runs / 4] - us[runs / 4]) / median};
}

static bool is_wanted(const KernelBench *bench, const KernelNames *kernels)
{
    bool is_used = !bench->edited.name;
    for (u32 i = 0; i < kernels->count && !is_used; i++)
        is_used = strcmp(kernels->names[i], bench->edited.name) == 0;
    return is_used;
}

// False only if the card can run nothing more.
static bool measure(KernelBench *bench, Arena scratch, KernelResult *result, Timing *out,
                    Error *err)
{
    const KernelCase *test = result->test;
    Backend *backend = bench->backend;
    if (test->bytes + (f64)SPARE_BYTES > (f64)backend->free_bytes(backend)) {
        out->problem = "the card has too little free memory";
        return backend->finish(backend, err);
    }
    Rig *rig = rig_build(&scratch, &test->check, backend);
    KernelNames possible = cuda_kernel_names(backend, rig_workload(rig));
    if (is_wanted(bench, &possible)) {
        Error difference;
        cuda_list_launches(backend, &result->kernels);
        bool agrees = rig_verify(rig, &difference);
        if (agrees)
            rig_run(rig, test->span);
        cuda_list_launches(backend, NULL);
        *out = agrees ? time_case(bench, scratch, test)
                      : (Timing){str_format(bench->keep, "%s", difference.message).at, true};
    }
    stopwatch_reset(bench->stopwatch);
    return backend->finish(backend, err);
}

static bool run_case(KernelBench *bench, Arena scratch, const KernelCase *test, Error *err)
{
    KernelResult result = {test};
    if (!measure(bench, scratch, &result, &result.ours, err))
        return false;
    if (!is_wanted(bench, &result.kernels))
        return true;
    if (bench->edited.name) {
        cuda_use_edited(bench->backend, &bench->edited);
        if (!measure(bench, scratch, &result, &result.edited, err))
            return fail_within(err, "the edited kernel");
        cuda_use_edited(bench->backend, NULL);
    }
    bench->report.results[bench->report.count++] = result;
    return true;
}

static bool print_kernel(Arena scratch, const char *name, CudaOptions card, Error *err)
{
    Arena state = arena_split(&scratch, 64 * MIB);
    Backend *backend =
        card.target ? cuda_describe(&state, card.target) : cuda_open(&state, card, err);
    Str text;
    if (!backend) {
        cuda_drop_cpu_advice(err);
        return fail_within(err, "name a target with --ptx-target, because no GPU gives one");
    }
    if (!cuda_kernel_source(backend, &scratch, name, &text, err))
        return false;

    // A macro's statements all come on one line, which is hard to edit.
    Text lines = {.arena = &scratch};
    for (u64 i = 0; i < text.length; i++) {
        text_append_char(&lines, text.at[i]);
        if (text.at[i] == ';' && text.at[i + 1] != '\n')
            text_append_char(&lines, '\n');
    }
    return console_print(&lines, scratch, err);
}

static bool finish_report(Arena scratch, const KernelReport *report, bool is_json, Error *err)
{
    Text text = {.arena = &scratch};
    (is_json ? kernel_report_write_json : kernel_report_write_text)(&text, report);
    if (!console_print(&text, scratch, err))
        return false;
    u32 wrong = 0;
    for (u32 i = 0; i < report->count; i++)
        wrong += report->results[i].ours.is_wrong || report->results[i].edited.is_wrong;
    return wrong == 0 ||
           fail(err, ERR_DEVICE, "%u of %u cases differ from the reference", wrong, report->count);
}

// The other flags of `nibble bench` describe a model or its engine.
static bool check_flags(const Setting *settings, Error *err)
{
    for (OptionId id = 0; id < OPTION_COUNT; id++) {
        bool applies = (id >= OPTION_FILTER && id <= OPTION_PRINT_KERNEL) || id == OPTION_JSON ||
                       id == OPTION_REPEAT || id == OPTION_GPU || id == OPTION_PTX_TARGET ||
                       (id == OPTION_DEVICE && strcmp(settings[id].text, "cpu") != 0);
        if (settings[id].given && !applies)
            return fail(err, ERR_USAGE,
                        "`nibble bench kernels` runs on the GPU with no model; leave out %s",
                        options[id].name);
    }
    return true;
}

bool bench_kernels(Arena *keep, Arena scratch, const Arguments *arguments, Error *err)
{
    const Setting *settings = arguments->settings;
    if (!check_flags(settings, err))
        return false;
    EngineOptions engine = engine_options_from(arguments, NULL);
    CudaOptions card = {engine.gpu, engine.ptx_target, engine.gpu_uuid};
    if (settings[OPTION_PRINT_KERNEL].given)
        return print_kernel(scratch, settings[OPTION_PRINT_KERNEL].text, card, err);

    KernelCases *cases = NEW(keep, KernelCases, 1);
    KernelBench *bench = NEW(keep, KernelBench, 1);
    const char *edited_path = settings[OPTION_PTX].text;
    if (!kernel_cases_list(keep, settings[OPTION_SHAPE].text, cases, err) ||
        (edited_path && !read_edited(keep, edited_path, &bench->edited, err)))
        return false;
    bench->keep = keep;
    bench->backend = cuda_open(keep, card, err);
    if (!bench->backend) {
        cuda_drop_cpu_advice(err);
        return fail_within(err, "`nibble bench kernels` needs a GPU");
    }
    bench->stopwatch = stopwatch_open(bench->backend);
    KernelReport *report = &bench->report;
    report->device = bench->backend->name;
    report->edited_kernel = bench->edited.name;
    report->runs =
        settings[OPTION_REPEAT].given ? (u32)settings[OPTION_REPEAT].integer : DEFAULT_RUNS;
    report->ceilings = stopwatch_ceilings(bench->stopwatch);

    const char *filter = settings[OPTION_FILTER].text;
    for (const KernelCase *test = cases->at; test < cases->at + cases->count; test++) {
        if (filter && str_find(str_from_c(test->name), str_from_c(filter), 0) < 0)
            continue;
        if (run_case(bench, scratch, test, err))
            continue;
        Error ignored;
        if (report->count > 0)
            finish_report(scratch, report, settings[OPTION_JSON].given, &ignored);
        return fail_within(err, "%s for %u tokens", test->name, test->span.count);
    }
    if (report->count == 0 && edited_path)
        return fail(err, ERR_USAGE,
                    "no chosen case runs a kernel named %s; keep the entry's name, and widen "
                    "--shape and --filter",
                    bench->edited.name);
    if (report->count == 0)
        return fail(err, ERR_USAGE, "no case has \"%s\" in its name; one is \"%s\"", filter,
                    cases->at[0].name);
    return finish_report(scratch, report, settings[OPTION_JSON].given, err);
}
