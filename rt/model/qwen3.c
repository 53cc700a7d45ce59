// Qwen3, dense or with experts: Llama with a norm on each query and key.
#include "rt/model/blocks.h"

const Architecture architecture_qwen3 = {
    .has_head_norms = true,
    PRENORM_CONNECTIONS,
};
