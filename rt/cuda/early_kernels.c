#include "rt/cuda/early_kernels.h"

#include "rt/base/os.h"
#include "rt/cuda/plans.h"

#define ARENA_BYTES (16 * MIB) // For the list of kernels, and the text of one.

struct EarlyKernels {
    Cuda cuda; // A copy, so that the threads share nothing but the driver.
    Arena arena;
    Thread thread;
};

static void *compile_main(void *argument)
{
    Cuda *cuda = argument;
    if (CU(cuda, cuCtxSetCurrent, cuda->context))
        plans_compile(cuda);
    return NULL;
}

void early_kernels_start(Cuda *cuda, const Workload *workload)
{
    EarlyKernels *early = NEW(cuda->arena, EarlyKernels, 1);
    *early = (EarlyKernels){*cuda, arena_split(cuda->arena, ARENA_BYTES)};
    early->cuda.arena = &early->arena;
    early->cuda.workload = *workload;
    if (os_thread_start(&early->thread, compile_main, &early->cuda, &cuda->failure))
        cuda->early_kernels = early;
}

void early_kernels_adopt(Cuda *cuda)
{
    const EarlyKernels *early = cuda->early_kernels;
    if (!early)
        return;
    os_thread_join(early->thread);
    cuda->early_kernels = NULL;
    memcpy((void *)cuda->kernels, (const void *)early->cuda.kernels, sizeof cuda->kernels);
    if (cuda_ok(cuda))
        cuda->failure = early->cuda.failure;
}
