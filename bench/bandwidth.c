// bench/bandwidth.c: how fast this machine moves bytes.
#include "bench/bench.h"
#include "fmt/json.h"
#include "rt/base/os.h"
#include "rt/cli/commands.h"
#include "rt/cli/console.h"
#include "rt/cpu/cpu.h"
#include "rt/cuda/checkup.h"
#include "rt/cuda/stopwatch.h"

#define RAM_PROBE_BYTES GIB // Far more than any processor's cache.
#define RAM_TASK_BYTES (512 * KIB)
#define RAM_TRIES 5

typedef struct {
    const VectorKernels *kernels;
    u8 *memory;
} RamProbe;

static void fill_part(void *context, u32 task, u32 worker)
{
    (void)worker;
    const RamProbe *probe = context;
    memset(probe->memory + task * RAM_TASK_BYTES, 1, RAM_TASK_BYTES);
}

static void read_part(void *context, u32 task, u32 worker)
{
    (void)worker;
    const RamProbe *probe = context;
    u32 count = RAM_TASK_BYTES / sizeof(f32);
    const f32 *values = (const f32 *)probe->memory + (u64)task * count;
    u32 reached = probe->kernels->find_above(values, 0, count, 1);
    ASSERT(reached == count);
}

bool bandwidth_of_ram(Workers *workers, u64 bytes, f64 *bytes_per_second, Error *err)
{
    u32 tasks = (u32)ceil_div(MIN(bytes, RAM_PROBE_BYTES), RAM_TASK_BYTES);
    bytes = tasks * RAM_TASK_BYTES;
    RamProbe probe = {vector_best(), os_map_huge(bytes, err)};
    if (!probe.memory)
        return false;
    workers_run(workers, tasks, fill_part, &probe);
    u64 best_ns = UINT64_MAX;
    for (u32 i = 0; i < RAM_TRIES; i++) {
        u64 start_ns = os_monotonic_ns();
        workers_run(workers, tasks, read_part, &probe);
        best_ns = MIN(best_ns, os_monotonic_ns() - start_ns);
    }
    os_unmap(probe.memory, bytes);
    *bytes_per_second = 1e9 * (f64)bytes / (f64)best_ns;
    return true;
}

typedef struct {
    const char *key;
    const char *label;
    f64 bytes_per_second; // 0 if it was not measured.
} Rate;

static void write_rates(Text *out, bool is_json, const char *card, u32 threads, const Rate *rates,
                        u32 count)
{
    if (is_json) {
        text_format(out, "{\"format\":1,\"threads\":%u", threads);
        figures_write_member(out, "device", card);
    } else {
        text_format(out, "device       %s\nthreads      %u\n", card ? card : "none", threads);
    }
    for (const Rate *rate = rates; rate < rates + count; rate++) {
        if (is_json)
            figures_write_rate(out, rate->key, rate->bytes_per_second);
        else if (rate->bytes_per_second > 0)
            text_format(out, "%-12s %.1f GB/s\n", rate->label, rate->bytes_per_second / 1e9);
    }
    text_append(out, is_json ? S("}\n") : S(""));
}

bool bench_bandwidth(Arena *keep, Arena scratch, const Arguments *arguments, Error *err)
{
    EngineOptions asked = engine_options_from(arguments, NULL);
    Backend *card = NULL;
    if (asked.device != DEVICE_CPU &&
        !(card =
              cuda_open(keep, (CudaOptions){asked.gpu, asked.ptx_target, asked.gpu_uuid}, err))) {
        if (asked.device == DEVICE_CUDA)
            return false;
        cuda_drop_cpu_advice(err);
        log_line("nibble: measuring RAM alone: %s", err->message);
    }
    CardCheckup link = {0};
    f64 vram_rate = 0;
    if (card) {
        if (!cuda_check_card(card, &link, err))
            return false;
        vram_rate = stopwatch_ceilings(stopwatch_open(card)).bytes_per_second;
        if (!card->finish(card, err))
            return false;
    }
    u32 threads = asked.threads ? asked.threads : os_core_count();
    Workers *workers = workers_start(keep, threads, err);
    f64 ram_rate;
    if (!workers || !bandwidth_of_ram(workers, RAM_PROBE_BYTES, &ram_rate, err))
        return false;

    const Rate rates[] = {{"vram_read_gb_s", "VRAM read", vram_rate},
                          {"ram_read_gb_s", "RAM read", ram_rate},
                          {"upload_gb_s", "RAM to VRAM", link.upload_bytes_per_s},
                          {"download_gb_s", "VRAM to RAM", link.download_bytes_per_s}};
    Text report = {.arena = &scratch};
    write_rates(&report, arguments->settings[OPTION_JSON].given, card ? card->name : NULL, threads,
                rates, COUNT_OF(rates));
    return console_print(&report, scratch, err);
}
