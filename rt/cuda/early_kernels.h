// rt/cuda/early_kernels.h: compiles kernels on another thread while the weights are read.
#pragma once
#include "rt/cuda/device.h"

// The backend may transfer and pin meanwhile, but lowers nothing.
void early_kernels_start(Cuda *cuda, const Workload *workload);
// Waits for that thread, if there is one, and takes over its kernels or its failure.
void early_kernels_adopt(Cuda *cuda);
