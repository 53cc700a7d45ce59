// rt/cuda/cuda.h: the backend for NVIDIA GPUs, through the Driver API alone.
#pragma once
#include "rt/base/str.h"
#include "rt/op/backend.h"

#define CUDA_OLDEST_DRIVER 12000 // As cuDriverGetVersion counts.

typedef struct {
    u32 device;         // Index among the visible cards.
    const char *target; // An older card's PTX to run, such as "sm_80"; NULL for the card's own.
    const char *uuid;   // Or NULL. The start of the card's UUID, instead of its index.
} CudaOptions;

// NULL, with the reason in one line, when there is no usable GPU.
MUST_USE Backend *cuda_open(Arena *arena, CudaOptions options, Error *err);

// Takes "use --device cpu" off a failure, for callers that do so unasked or cannot.
void cuda_drop_cpu_advice(Error *err);

// The same in two halves. Between them another thread makes the context, which takes the driver a
// third of a second. The arena and the options' strings must outlast an opening that is abandoned.
typedef struct CudaOpening CudaOpening;
CudaOpening *cuda_begin_opening(Arena *arena, CudaOptions options);
MUST_USE Backend *cuda_finish_opening(CudaOpening *opening, Error *err);

// A typical card of that target, sm_89 for NULL, with memory to spare. It needs no driver, and can
// only measure.
Backend *cuda_describe(Arena *arena, const char *target);

typedef struct {
    const char *names[64];
    u32 count;
} KernelNames;

// The kernels that would run a workload that has been measured, in the order of first use.
KernelNames cuda_kernel_names(Backend *backend, const Workload *workload);
// Adds to `names` each kernel that is launched or captured from now on, until given NULL.
void cuda_list_launches(Backend *backend, KernelNames *names);
// Writes a workload's kernels to stdout, specialised by shape. The backend can run nothing
// afterwards.
void cuda_print_kernels(Backend *backend, const Workload *workload);

// A kernel's text for the backend's target, as the preprocessor left it: with its $NAMEs.
MUST_USE bool cuda_kernel_source(Backend *backend, Arena *arena, const char *name, Str *out,
                                 Error *err);

typedef struct {
    const char *name;
    Str text; // Like that of cuda_kernel_source, and followed by a NUL.
} EditedKernel;

// Until the next call, this takes the place of the kernel of its name. NULL brings that back.
void cuda_use_edited(Backend *backend, const EditedKernel *edited);
