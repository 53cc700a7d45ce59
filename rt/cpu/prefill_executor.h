// rt/cpu/prefill_executor.h: the CPU's PrefillExecutor.
#pragma once
#include "rt/base/workers.h"
#include "rt/cpu/vector.h"
#include "rt/op/prefill_executor.h"

// For experts of `width` between inputs and results of `hidden`.
MUST_USE PrefillExecutor *cpu_prefill_executor_open(Arena *arena, Workers *workers,
                                                    const VectorKernels *kernels, u32 hidden,
                                                    u32 width, Error *err);
