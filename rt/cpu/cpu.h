// rt/cpu/cpu.h: the backend that runs plans on this machine's cores.
#pragma once
#include "rt/base/workers.h"
#include "rt/cpu/vector.h"

Backend *cpu_open(Arena *arena, Workers *workers, const VectorKernels *kernels);
