// Qwen3.5 and 3.6, dense or with experts: DeltaNet layers between gated attention layers.
#include "rt/model/blocks.h"

const Architecture architecture_qwen3_5 = {
    .norm_offset = 1,
    .has_head_norms = true,
    .has_attention_gate = true,
    PRENORM_CONNECTIONS,
};
