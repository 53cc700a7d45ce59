// rt/cuda/expert_waves.h: the experts of a prefill. See also cuda_next_expert_wave.
#pragma once
#include "rt/cuda/device.h"

// Before a run. Empties the cache's first `bytes`, and a layer's worth of slots after them, into
// which the first layer starts to arrive. With 0, the cache has it all back.
void expert_waves_borrow(Cuda *cuda, u64 bytes);
