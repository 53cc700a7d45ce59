// tests/sim/sim.h: what every part of the simulated driver shares.
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "rt/cuda/driver.h"

enum {
    CU_SUCCESS = 0,
    CU_INVALID_VALUE = 1,
    CU_OUT_OF_MEMORY = 2,
    CU_NOT_INITIALIZED = 3,
    CU_NO_DEVICE = 100,
    CU_INVALID_DEVICE = 101,
    CU_INVALID_CONTEXT = 201,
    CU_INVALID_PTX = 218,
    CU_INVALID_HANDLE = 400,
    CU_ILLEGAL_STATE = 401,
    CU_NOT_FOUND = 500,
    CU_ILLEGAL_ADDRESS = 700,
    CU_LAUNCH_TIMEOUT = 702,
    CU_ALREADY_REGISTERED = 712,
    CU_MISALIGNED_ADDRESS = 716,
    CU_LAUNCH_FAILED = 719,
    CU_CAPTURE_UNSUPPORTED = 900,
    CU_CAPTURE_INVALIDATED = 901,
    CU_CAPTURE_ISOLATION = 905,
    CU_CAPTURED_EVENT = 907,
};

#define EXPORT_CALL(name, ...) __attribute__((visibility("default"))) CuResult name(__VA_ARGS__);
DRIVER_CALLS(EXPORT_CALL)

typedef struct {
    u32 arch;
    u32 sm_count;
    u32 max_shared_bytes; // Of one block, after opting in.
} Card;

typedef struct {
    Card card;
    u64 vram_bytes;
    u64 pinnable_bytes; // That are left.
    u64 seed;
    u64 failing_graph; // The graph launch, counted from 1, that loses the device; or 0.
    u64 stuck_graph;   // Likewise, one that never ends.
    u64 faulty_mma;    // 1 spoils the FP4 mma, and 2 those of FP8.
    u64 reports_mmas;
    u64 is_lazy;           // A kernel's body is parsed when it first runs.
    u64 scaled_mmas;       // In the current launch.
    CuResult sticky_error; // After a trap, every call fails with it.
} Simulator;

extern Simulator sim;

// Opens a call that needs a context, and holds the driver's lock until that call returns.
#define ENTER_DRIVER()                                                  \
    __attribute__((cleanup(sim_leave))) CuResult entered = sim_enter(); \
    if (entered)                                                        \
    return entered
CuResult sim_enter(void);
void sim_leave(const CuResult *entered);

// Prints why a call fails, and returns `result`.
PRINTF_LIKE(2, 3) CuResult sim_refuse(CuResult result, const char *format, ...);

// These abort when the host has no memory left.
#define ALLOCATE(Type, count) ((Type *)sim_allocate(sizeof(Type) * (count)))
__attribute__((returns_nonnull)) void *sim_allocate(u64 bytes); // Zeroed, aligned for any vector.
__attribute__((returns_nonnull)) void *sim_grow(void *items, u32 count, u32 *capacity, u64 size);

#define LIST(Type)    \
    struct {          \
        Type *items;  \
        u32 count;    \
        u32 capacity; \
    }
// The address of a new last item.
#define APPEND(list)                                                                      \
    ((list).items =                                                                       \
         sim_grow((list).items, (list).count, &(list).capacity, sizeof((list).items[0])), \
     &(list).items[(list).count++])
