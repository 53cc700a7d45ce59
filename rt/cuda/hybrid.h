// rt/cuda/hybrid.h: a decode step whose missing experts run on the CPU.
//
// A layer's graph ends with the GPU's own experts, among which a missing one reads a blank slot and
// adds zero. The host sees the posted choice while those still run, and launches the next graph:
// at once if nothing missed, and otherwise behind a wait for the CPU's sum.
#pragma once
#include "rt/cuda/device.h"

// The most that opening allocates.
u64 hybrid_extra_bytes(const Workload *workload);
// Sets cuda->hybrid, if the workload uses the CPU and an expert can miss.
void hybrid_open(Cuda *cuda);
// Times both ways to serve a miss. The device must be idle.
void hybrid_measure_rates(Cuda *cuda);

// Also while measuring and compiling, which come before opening.
bool hybrid_is_used(const Cuda *cuda);
// Lowers the op up to the end of its graph, and the start of the next.
void hybrid_lower(Lowering *lowering, const ExpertsOp *op);

// Launches a step's first graph.
void hybrid_begin_step(Cuda *cuda, CuGraphExec first);
// After its last.
void hybrid_end_step(Cuda *cuda);
// Waits for the post of `op`, serves its misses, and launches `next`, or, if there were any,
// `next_merging`. It leaves no wait unanswered, whatever fails.
void hybrid_serve(Lowering *lowering, const ExpertsOp *op, CuGraphExec next,
                  CuGraphExec next_merging);
