// rt/cuda/device.h: the state of the CUDA backend, for the files that make it up.
#pragma once
#include "rt/cuda/cuda.h"
#include "rt/cuda/driver.h"
#include "rt/cuda/lower.h"
#include "rt/op/backend.h"

typedef enum {
    PASS_MEASURE, // Counts scratch memory.
    PASS_COMPILE,
    PASS_CAPTURE, // Launches go into a decode plan's graphs.
    PASS_RUN,
} Pass;

typedef struct Kernel Kernel;
typedef struct DecodeGraphs DecodeGraphs;
typedef struct EarlyKernels EarlyKernels;
typedef struct ExpertSharing ExpertSharing;
typedef struct ExpertStore ExpertStore;
typedef struct Hybrid Hybrid;
typedef struct Stamps Stamps;

#define KERNEL_BUCKETS 256

typedef struct {
    void *at[512];
    u32 count;
} Allocations;

// What a plan borrows of the cache's memory.
typedef struct {
    u64 bytes;         // For its buffers and scratch.
    bool runs_experts; // Then a slot for each expert of a layer follows.
} Loan;

struct Cuda {
    Backend backend; // First, so that a Backend is its Cuda.
    Arena *arena;
    Driver driver;
    int device;
    CuContext context;
    CuStream stream;
    CuEvent marks[BACKEND_MARKS];
    CuStream side_stream; // See Backend.download_aside.
    CuEvent streams_meet;
    bool downloads_aside;
    bool must_rejoin;
    u32 arch;               // Of the PTX in use.
    bool has_warpgroup_mma; // The card is itself sm_90, and so is the PTX.
    u32 sm_count;
    u32 max_shared_bytes;
    u32 l2_bytes;
    u32 max_pitch;         // Of a strided copy.
    bool has_watchdog;     // It ends a long kernel, as on a card that drives a display.
    Allocations *recorded; // Or NULL. Collects what is allocated.
    Arena mapped;          // What is left for cuda_allocate_mapped.
    _Atomic bool pinning_refused;
    Error failure; // The first one. After it, nothing more is sent to the device.

    Kernel *kernels[KERNEL_BUCKETS];
    EarlyKernels *early_kernels; // NULL unless another thread is compiling.
    const EditedKernel *edited;  // Or NULL.
    KernelNames *listing;        // Or NULL. Collects what is launched.
    KernelNames *launched;       // Likewise, but only what reaches the card.
    bool prints_kernels;
    Pass pass;
    Workload workload;
    DecodeGraphs *graphs[2]; // [whether every expert is cached][plan]
    DecodeGraphs *capturing;
    ExpertStore *experts;
    Hybrid *hybrid;         // NULL unless the CPU runs missing experts.
    ExpertSharing *sharing; // NULL unless it does so in a prefill too.
    Stamps *stamps;         // On the device. NULL without a timeline.
    u8 *scratch;
    Loan *loans; // [plan]
};

// With the Backend's entries, and no card yet.
Cuda *cuda_new(Arena *arena);

static inline bool cuda_ok(const Cuda *cuda)
{
    return cuda->failure.kind == ERR_NONE;
}

// Calls the driver unless something has failed already; true if all is still well.
#define CU(cuda, call, ...) \
    cuda_check(cuda, cuda_ok(cuda) ? (cuda)->driver.call(__VA_ARGS__) : 0, #call)
bool cuda_check(Cuda *cuda, CuResult result, const char *call);

u32 cuda_attribute(Cuda *cuda, int which);

// NULL, with the failure recorded, when VRAM is short.
void *cuda_allocate(Cuda *cuda, u64 bytes);
// Pins at least this much for the next function.
void cuda_reserve_mapped(Cuda *cuda, u64 bytes);
// Zeroed host memory that kernels reach at `*device_address`, unless the backend pins nothing. NULL
// on failure.
void *cuda_allocate_mapped(Cuda *cuda, u64 bytes, void **device_address);
