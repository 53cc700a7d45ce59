// Llama: plain norms, attention and dense feed-forward blocks.
#include "rt/model/blocks.h"

const Architecture architecture_llama = {
    PRENORM_CONNECTIONS,
};
