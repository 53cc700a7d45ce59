// rt/cuda/plans.h: takes whole plans through the passes. Failures are recorded in the Cuda.
#pragma once
#include "rt/cuda/device.h"

u64 plans_measure(Cuda *cuda, const Workload *workload);
// Meets each launch that the workload would make, for a listing, and makes none.
void plans_rehearse(Cuda *cuda, const Workload *workload);
// Those kernels of cuda->workload that are not there yet.
void plans_compile(Cuda *cuda);
void plans_prepare(Cuda *cuda, const Workload *workload);
void plans_make_room(Cuda *cuda, u32 plan);
void plans_run(Cuda *cuda, Run run);

// Ends the graph being captured. When it has run, the host sees to the experts that the router
// has just chosen for `op`, and launches the next graph.
void plans_pause_for_experts(Lowering *lowering, const ExpertsOp *op);
// After a pause: whether this is the version of the next graph that first adds the CPU's sum.
bool plans_wants_merge(const Lowering *lowering);
