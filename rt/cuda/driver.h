// rt/cuda/driver.h: the part of the CUDA Driver API that we call, with its versioned symbol names.
#pragma once
#include "rt/base/base.h"

typedef int CuResult; // 0 is success.
typedef struct CuContext *CuContext;
typedef struct CuModule *CuModule;
typedef struct CuFunction *CuFunction;
typedef struct CuStream *CuStream;
typedef struct CuEvent *CuEvent;
typedef struct CuGraph *CuGraph;
typedef struct CuGraphExec *CuGraphExec;

enum {
    CU_NOT_READY = 600,
    CU_DEVICE_MAX_PITCH = 11,
    CU_DEVICE_SM_COUNT = 16,
    CU_DEVICE_PCI_BUS = 33,
    CU_DEVICE_PCI_DEVICE = 34,
    CU_DEVICE_KERNEL_TIMEOUT = 17,
    CU_DEVICE_L2_BYTES = 38,
    CU_DEVICE_PCI_DOMAIN = 50,
    CU_DEVICE_MAJOR = 75,
    CU_DEVICE_MINOR = 76,
    CU_DEVICE_SHARED_BYTES_OPT_IN = 97,
    CU_FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8,
    CU_FUNCTION_SHARED_CARVEOUT = 9,
    CU_JIT_ERROR_LOG = 5,
    CU_JIT_ERROR_LOG_BYTES = 6,
    CU_STREAM_NON_BLOCKING = 1,
    CU_EVENT_DISABLE_TIMING = 2,
    CU_CAPTURE_THREAD_LOCAL = 1,
    CU_HOST_REGISTER_DEVICE_MAP = 2,
    CU_MEMORY_HOST = 1,
    CU_MEMORY_DEVICE = 2,
    CU_WAIT_REACHED = 0, // Until (i32)(*address - value) >= 0.
    CU_LAUNCH_PROGRAMMATIC_SERIALIZATION = 6,
};

typedef struct {
    int id;
    _Alignas(8) int value;
    char rest_of_value[60];
} CuLaunchAttribute;

typedef struct {
    u32 grid[3];
    u32 block[3];
    u32 shared_bytes;
    CuStream stream;
    CuLaunchAttribute *attributes;
    u32 attribute_count;
} CuLaunchConfig;

typedef struct {
    u64 corner[2];
    int memory; // Says which address counts.
    void *host;
    void *device;
    void *array;
    u64 pitch;
} CuCopySide;

typedef struct {
    CuCopySide from;
    CuCopySide to;
    u64 row_bytes;
    u64 rows;
} CuCopy2D;

// Device addresses are 64-bit integers to the driver and pointers to us; they are passed alike.
#define DRIVER_CALLS(X)                                                                          \
    X(cuInit, u32 flags)                                                                         \
    X(cuDriverGetVersion, int *version)                                                          \
    X(cuGetErrorString, CuResult result, const char **text)                                      \
    X(cuDeviceGetCount, int *count)                                                              \
    X(cuDeviceGet, int *device, int index)                                                       \
    X(cuDeviceGetName, char *name, int capacity, int device)                                     \
    X(cuDeviceGetUuid_v2, u8 *sixteen_bytes, int device)                                         \
    X(cuDeviceGetAttribute, int *value, int attribute, int device)                               \
    X(cuDevicePrimaryCtxRetain, CuContext *context, int device)                                  \
    X(cuCtxSetCurrent, CuContext context)                                                        \
    X(cuMemGetInfo_v2, u64 *free_bytes, u64 *total_bytes)                                        \
    X(cuMemAlloc_v2, void **address, u64 bytes)                                                  \
    X(cuMemFree_v2, void *address)                                                               \
    X(cuMemHostRegister_v2, void *host, u64 bytes, u32 flags)                                    \
    X(cuMemHostGetDevicePointer_v2, void **address, void *host, u32 flags)                       \
    X(cuMemcpyHtoDAsync_v2, void *to, const void *host, u64 bytes, CuStream stream)              \
    X(cuMemcpyDtoHAsync_v2, void *host, const void *from, u64 bytes, CuStream stream)            \
    X(cuMemcpyDtoDAsync_v2, void *to, const void *from, u64 bytes, CuStream stream)              \
    X(cuMemcpy2DAsync_v2, const CuCopy2D *copy, CuStream stream)                                 \
    X(cuMemsetD8Async, void *to, u8 value, u64 bytes, CuStream stream)                           \
    X(cuModuleLoadDataEx, CuModule *module, const void *text, u32 count, int *options,           \
      void **values)                                                                             \
    X(cuModuleGetFunction, CuFunction *function, CuModule module, const char *name)              \
    X(cuFuncSetAttribute, CuFunction function, int attribute, int value)                         \
    X(cuLaunchKernelEx, const CuLaunchConfig *config, CuFunction function, void **arguments,     \
      void **extra)                                                                              \
    X(cuStreamCreate, CuStream *stream, u32 flags)                                               \
    X(cuStreamSynchronize, CuStream stream)                                                      \
    X(cuStreamQuery, CuStream stream)                                                            \
    X(cuStreamWaitEvent, CuStream stream, CuEvent event, u32 flags)                              \
    X(cuStreamWaitValue32_v2, CuStream stream, const _Atomic u32 *address, u32 value, u32 flags) \
    X(cuEventQuery, CuEvent event)                                                               \
    X(cuEventCreate, CuEvent *event, u32 flags)                                                  \
    X(cuEventRecord, CuEvent event, CuStream stream)                                             \
    X(cuEventSynchronize, CuEvent event)                                                         \
    X(cuEventElapsedTime, f32 *milliseconds, CuEvent start, CuEvent end)                         \
    X(cuStreamBeginCapture_v2, CuStream stream, int mode)                                        \
    X(cuStreamEndCapture, CuStream stream, CuGraph *graph)                                       \
    X(cuGraphInstantiateWithFlags, CuGraphExec *executable, CuGraph graph, u64 flags)            \
    X(cuGraphDestroy, CuGraph graph)                                                             \
    X(cuGraphLaunch, CuGraphExec executable, CuStream stream)

#define DRIVER_MEMBER(name, ...) CuResult (*name)(__VA_ARGS__);

typedef struct {
    DRIVER_CALLS(DRIVER_MEMBER)
} Driver;

MUST_USE bool driver_load(Driver *driver, Error *err);
