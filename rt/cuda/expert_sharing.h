// rt/cuda/expert_sharing.h: a short prefill is bound by the bus, and most of its missing experts
// have only a few tokens. So the CPU runs those with the fewest while the others are fetched.
//
// To the GPU they are blank. The CPU's results go into spare rows behind the GPU's, and the pairs'
// places are pointed there.
#pragma once
#include "rt/cuda/device.h"
#include "rt/cuda/gemm.h"

// Sets cuda->sharing, if the workload has an executor for it and an expert can miss.
void expert_sharing_open(Cuda *cuda);

// How many rows a layer's results need beyond one for each pair.
u32 expert_sharing_spare_rows(const Lowering *lowering, u32 pairs);

// After expert_waves_begin. Starts the CPU on its share, if any, and takes that out of the waves.
void expert_sharing_start(Lowering *lowering, const ExpertsOp *op, const GemmExperts *work,
                          const u32 *ids);
// After the last wave. Waits for the CPU, whatever has failed, and queues the upload of its
// results.
void expert_sharing_finish(Lowering *lowering, const GemmExperts *work);
