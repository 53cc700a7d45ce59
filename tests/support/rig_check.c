#include <criterion/criterion.h>

#include "rt/base/os.h"
#include "rt/cpu/cpu.h"
#include "rt/cpu/executor.h"
#include "rt/cpu/prefill_executor.h"
#include "rt/cuda/cuda.h"
#include "tests/support/rig.h"

#define CPU_THREADS 3

static Workers *shared_workers(Arena *arena)
{
    static Workers *workers;
    Error err = {0};
    if (!workers)
        workers = workers_start(arena, CPU_THREADS, &err);
    cr_assert(workers != NULL, "%s", err.message);
    return workers;
}

static Backend *open_device(Arena *arena, const RigCase *test)
{
    if (test->device != RIG_CUDA)
        return cpu_open(arena, shared_workers(arena),
                        test->device == RIG_CPU ? vector_best() : &vector_scalar);
    Error err = {0};
    CudaOptions options = {.target = test->target};
    if (!options.target)
        options.target = os_environment("NIBBLE_TEST_TARGET");
    Backend *backend = cuda_open(arena, options, &err);
    cr_assert(backend != NULL, "%s: %s", test->name, err.message);
    return backend;
}

void rig_check(const RigCase *test)
{
    Arena arena = arena_reserve(9 * GIB);
    Rig *rig = rig_build(&arena, test, open_device(&arena, test));
    Error err = {0};
    Workload *workload = rig_workload(rig);
    if (test->is_hybrid) {
        const Weight *up = &workload->expert_layers->experts->up;
        ExpertExecutor *executor =
            cpu_executor_open(&arena, shared_workers(&arena), vector_best(), up->cols, up->rows,
                              workload->expert_layers->count, &err);
        PrefillExecutor *prefill_executor = cpu_prefill_executor_open(
            &arena, shared_workers(&arena), vector_best(), up->cols, up->rows, &err);
        cr_assert(executor && prefill_executor, "%s", err.message);
        workload->misses = (MissPolicy){true, executor, true, test->fetch_count, prefill_executor};
    }
    cr_assert(rig_verify(rig, &err), "%s: %s", test->name, err.message);
}

void rig_check_rows(RigCase common, const RigRow *rows, u32 count)
{
    for (const RigRow *row = rows; row < rows + count; row++) {
        RigCase test = common;
        test.name = row->name;
        test.shape = &row->shape;
        test.first_token = row->first_token;
        test.max_tokens = row->max_tokens;
        test.cache_slots = row->cache_slots;
        if (row->target)
            test.target = row->target;
        if (row->runs[0] > 0)
            memcpy(test.runs, row->runs, sizeof test.runs);
        for (u32 i = 0; i < COUNT_OF(test.runs); i++)
            test.max_tokens = MAX(test.max_tokens, test.runs[i]);
        rig_check(&test);
    }
}
