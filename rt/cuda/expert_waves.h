// rt/cuda/expert_waves.h: see also cuda_next_expert_wave.
#pragma once
#include "rt/cuda/device.h"

// For a pass that has borrowed the store's ahead_slots: starts on the first layer's experts.
void expert_waves_begin_ahead(Cuda *cuda);

// Before a layer's first wave. `token_counts` is [expert], in device memory.
void expert_waves_begin(Lowering *lowering, const ExpertLayer *layer, const u32 *token_counts);
// Whether the waves then bring just those missing experts that have tokens in the store's mailbox.
bool expert_waves_are_routed(const Cuda *cuda);
