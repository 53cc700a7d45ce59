// rt/cpu/largest.h: the largest few of many values, in one pass.
#pragma once
#include "rt/cpu/vector.h"

typedef struct {
    u32 index;
    f32 value;
} Ranked;

// Writes the `wanted` largest, from 1 to `count` of them, largest first; on a tie the lower index.
// False if any value is NaN.
MUST_USE bool find_largest(const VectorKernels *kernels, Ranked *out, u32 wanted, const f32 *values,
                           u32 count);
