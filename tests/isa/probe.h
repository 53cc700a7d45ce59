// tests/isa/probe.h: runs a few lines of PTX on whichever libcuda.so.1 the loader finds.
#pragma once
#include <criterion/criterion.h>

#include "rt/cuda/driver.h"

#define PROBE_MAX_THREADS 256

typedef struct {
    Driver driver;
    CuStream stream;
    u32 arch;
    bool is_simulator;
} Gpu;

extern Gpu gpu;

#define MUST(call, ...) cr_assert_eq(gpu.driver.call(__VA_ARGS__), 0, #call " failed")

void gpu_open(void);
void *gpu_upload(const void *host, u64 bytes);
void gpu_download(void *host, const void *from, u64 bytes);

// The body has these registers:
//   a, b, c, d   the thread's four input words    r0 to r3   its output words, 0 at first
//   tid, lane    its index in the block, and warp  in, out    the addresses of all threads' words
// and, unset, .b32 t<8>, .b16 h<4>, .b8 byte<4>, .b64 w<4> and .pred p<4>.
typedef struct {
    const char *body;
    const char *directives; // After the parameters.
    u32 arch;               // The module's target; 0 is sm_80.
    u32 threads;            // 0 is 32.
    u32 blocks;             // 0 is 1.
    u32 shared_bytes;       // Of `dynamic`, an .extern .shared array.
    u32 opt_in_bytes;
    bool starts_early;
} Probe;

typedef struct {
    u32 of[PROBE_MAX_THREADS][4]; // Blocks follow one another.
} Words;

CuResult probe_load(const Probe *probe, CuFunction *function);
CuResult probe_launch(const Probe *probe, CuFunction function, void *in, void *out);
// Loads, launches and waits. The first error, if any.
CuResult probe_try(const Probe *probe, const Words *in, Words *out);
void probe_run(const Probe *probe, const Words *in, Words *out);

// Runs the probe, and checks each thread's r0 against an expression of `tid` and `lane`.
#define EXPECT_R0(expected, ...)                                                                 \
    do {                                                                                         \
        Probe probe_ = {__VA_ARGS__};                                                            \
        Words out_;                                                                              \
        probe_run(&probe_, &(Words){0}, &out_);                                                  \
        for (u32 tid = 0; tid < MAX(probe_.threads, 32) * MAX(probe_.blocks, 1); tid++) {        \
            __attribute__((unused)) u32 lane = tid % 32;                                         \
            cr_assert_eq(out_.of[tid][0], (u32)(expected), "thread %u has %u, not %u, after %s", \
                         tid, out_.of[tid][0], (u32)(expected), probe_.body);                    \
        }                                                                                        \
    } while (0)
