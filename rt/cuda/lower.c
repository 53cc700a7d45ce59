#include "rt/cuda/kernels.h"

#define MAX_ARGUMENTS 64

static void list_kernel(KernelNames *listing, const char *name)
{
    for (u32 i = 0; i < listing->count; i++) {
        if (strcmp(listing->names[i], name) == 0)
            return;
    }
    ASSERT(listing->count < COUNT_OF(listing->names));
    listing->names[listing->count++] = name;
}

void cuda_launch(Lowering *lowering, const Launch *launch)
{
    Cuda *cuda = lowering->cuda;
    if (launch->shared_bytes > cuda->max_shared_bytes)
        cuda_refuse(lowering, "kernel %s would need %u bytes of shared memory, and the card has %u",
                    launch->kernel, launch->shared_bytes, cuda->max_shared_bytes);
    if (cuda->listing)
        list_kernel(cuda->listing, launch->kernel);
    if (cuda->prints_kernels && cuda_ok(cuda))
        kernel_print(cuda, launch);
    if (cuda->pass == PASS_MEASURE || !cuda_ok(cuda))
        return;
    CuFunction function = kernel_function(cuda, launch);
    if (cuda->pass == PASS_COMPILE)
        return;

    if (cuda->launched)
        list_kernel(cuda->launched, launch->kernel);

    // FIELD gives every argument eight bytes.
    void *arguments[MAX_ARGUMENTS];
    ASSERT(launch->args_bytes <= sizeof arguments);
    for (u64 i = 0; i < launch->args_bytes / 8; i++)
        arguments[i] = (u8 *)launch->args + 8 * i;

    CuLaunchAttribute overlap = {.id = CU_LAUNCH_PROGRAMMATIC_SERIALIZATION, .value = 1};
    CuLaunchConfig config = {
        .shared_bytes = launch->shared_bytes,
        .stream = cuda->stream,
        .attributes = &overlap,
        .attribute_count = cuda->arch >= 90 && !lowering->follows_transfer,
    };
    for (u32 axis = 0; axis < 3; axis++) {
        config.grid[axis] = MAX(launch->grid[axis], 1);
        config.block[axis] = MAX(launch->block[axis], 1);
    }
    lowering->follows_transfer = false;
    CU(cuda, cuLaunchKernelEx, &config, function, arguments, NULL);
}

void *cuda_scratch(Lowering *lowering, u64 bytes)
{
    u64 offset = lowering->scratch_used;
    lowering->scratch_used += round_up(bytes, 256);
    return lowering->scratch + offset;
}

void cuda_refuse(Lowering *lowering, const char *format, ...)
{
    if (!cuda_ok(lowering->cuda))
        return;
    char cause[512];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    error_set(&lowering->cuda->failure, ERR_DEVICE,
              "the GPU kernels cannot run this model: %s; use --device cpu", cause);
}
