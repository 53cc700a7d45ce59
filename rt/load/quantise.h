// rt/load/quantise.h: which matrices are quantised at load, when the user asks for it.
#pragma once
#include "rt/base/str.h"

typedef struct {
    bool dense_fp8;
    bool head_fp8;
    bool experts_nvfp4;
} Quantising;

// These give the format to serve a matrix in. It is `stored` unless another is smaller.
// `module` is a dense matrix in backend memory, without the checkpoint's prefix.
u32 quantised_dense_format(Quantising asked, Str module, u32 stored);
u32 quantised_expert_format(Quantising asked, u32 stored);
