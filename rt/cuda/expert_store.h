// rt/cuda/expert_store.h: experts in device memory. The cache's slots keep theirs; a few passing
// slots take those that it has no room for. Failures are recorded in the Cuda.
#pragma once
#include "rt/cuda/device.h"

// The most that opening allocates besides the cache's slots.
u64 expert_store_extra_bytes(const Workload *workload);
// Starts filling the cache with an equal share of each layer.
void expert_store_open(Cuda *cuda);

// Where a decode step's router leaves its ids for the host; NULL when no expert can miss.
u32 *expert_store_mailbox(const Cuda *cuda);
// Waits for those ids, and queues the copies of the experts that are missing.
void expert_store_fetch_chosen(Cuda *cuda, const ExpertsOp *op);
