// What `inspect` and `bench kernels` may ask about a backend's kernels.
#include "rt/cuda/kernels.h"
#include "rt/cuda/plans.h"

KernelNames cuda_kernel_names(Backend *backend, const Workload *workload)
{
    Cuda *cuda = (Cuda *)backend;
    KernelNames names = {0};
    cuda->listing = &names;
    plans_rehearse(cuda, workload);
    cuda->listing = NULL;
    return names;
}

void cuda_list_launches(Backend *backend, KernelNames *names)
{
    ((Cuda *)backend)->launched = names;
}

void cuda_print_kernels(Backend *backend, const Workload *workload)
{
    Cuda *cuda = (Cuda *)backend;
    cuda->prints_kernels = true;
    plans_rehearse(cuda, workload);
}

bool cuda_kernel_source(Backend *backend, Arena *arena, const char *name, Str *out, Error *err)
{
    return kernel_source(arena, name, ((Cuda *)backend)->arch, out, err);
}

void cuda_use_edited(Backend *backend, const EditedKernel *edited)
{
    ((Cuda *)backend)->edited = edited;
}
