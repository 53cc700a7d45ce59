// bench/kernels.h: `nibble bench kernels`, which checks and times each op at real shapes.
#pragma once
#include "rt/cli/options.h"
#include "rt/cuda/cuda.h"
#include "rt/cuda/stopwatch.h"
#include "rt/op/rig_ops.h"

MUST_USE bool bench_kernels(Arena *keep, Arena scratch, const Arguments *arguments, Error *err);

typedef struct ModelShape ModelShape;

typedef struct {
    const char *op;
    const char *name;
    const ModelShape *model; // NULL for a linear op.
    OpShape shape;
    Span span; // That is timed.
    f64 bytes; // That the op cannot avoid reading or writing.
    f64 flops;
    RigCase check; // Its shape is the one above.
} KernelCase;

#define MAX_KERNEL_CASES 128

typedef struct {
    KernelCase at[MAX_KERNEL_CASES];
    u32 count;
} KernelCases;

// `shape` is the value of --shape, or NULL for the default cases.
MUST_USE bool kernel_cases_list(Arena *arena, const char *shape, KernelCases *out, Error *err);

typedef struct {
    const char *problem; // Why there are no times, or NULL.
    bool is_wrong;
    f64 median_us;
    f64 min_us;
    f64 max_us;
    f64 spread; // Between the quartiles, over the median.
} Timing;

typedef struct {
    const KernelCase *test;
    KernelNames kernels;
    Timing ours;
    Timing edited;
} KernelResult;

typedef struct {
    const char *device;
    Ceilings ceilings;
    u32 runs;
    const char *edited_kernel; // Or NULL.
    KernelResult results[MAX_KERNEL_CASES];
    u32 count;
} KernelReport;

void kernel_report_write_text(Text *out, const KernelReport *report);
void kernel_report_write_json(Text *out, const KernelReport *report);
