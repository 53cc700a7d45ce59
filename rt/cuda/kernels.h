// rt/cuda/kernels.h: the embedded PTX, specialised by shape and compiled once for each.
#pragma once
#include "rt/cuda/device.h"

// Compiles in PASS_COMPILE; in later passes the kernel must be there. NULL on failure.
CuFunction kernel_function(Cuda *cuda, const Launch *launch);
