// tests/sim/stream.h: queued work. It runs as late as CUDA allows, so that a missing
// synchronisation gives wrong results every time.
#pragma once
#include "tests/sim/machine.h"
#include "tests/sim/memory.h"

typedef enum {
    WORK_KERNEL,
    WORK_COPY,
    WORK_FILL,
    WORK_WAIT,
    WORK_WAIT_VALUE,
    WORK_STAMP,
    WORK_GRAPH
} WorkKind;

typedef struct {
    WorkKind kind;
    void *owned; // Freed with the work.
    union {
        KernelLaunch launch;
        struct {
            Location to;
            Location from;
            u64 bytes;
            u8 value;
        } copy; // Or a fill.
        struct {
            CuStream stream;
            u64 position;
        } wait;
        struct {
            const _Atomic u32 *word;
            u32 value;
        } wait_value;
        CuEvent stamp;
        CuGraph graph;
    };
} Work;

// Queues the work, or adds it to the graph that the stream is capturing.
CuResult stream_submit(CuStream stream, Work work);
bool stream_is_capturing(CuStream stream);
// Runs everything that the stream holds.
CuResult stream_finish(CuStream stream);
// An error if this thread is capturing; the capture is then spoilt.
CuResult refuse_during_capture(const char *call);
