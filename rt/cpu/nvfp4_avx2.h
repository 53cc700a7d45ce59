// rt/cpu/nvfp4_avx2.h: the AVX2 entries of VectorKernels for NVFP4 times a packed input.
#pragma once
#include "rt/cpu/vector.h"

void nvfp4_avx2_pack_input(void *packed, const f32 *x, u32 cols);
void nvfp4_avx2_dot_rows(const Weight *weight, Span rows, const void *packed, f32 *out);
