// rt/cuda/self_check.h: the start-up check of instructions that have only ever been simulated.
#pragma once
#include "rt/cuda/device.h"

// On sm_120, decodes every NVFP4 code with every scale, and compares a W4A4 product with the
// reference. If the card gets either wrong, warns and changes the target to sm_90. False if the
// driver fails.
MUST_USE bool self_check(Cuda *cuda);
