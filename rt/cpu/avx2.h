// rt/cpu/avx2.h: what the kernels for AVX2 with FMA and F16C share. They leave what follows the
// last whole vector to the scalar ones.
#pragma once
#include <immintrin.h>

#include "rt/base/base.h"

#define AVX2 __attribute__((target("avx2,fma,f16c")))
#define INLINE static inline __attribute__((always_inline)) AVX2
#define UNROLL _Pragma("GCC unroll 4")

#define LANES 8
#define PREFETCH_BYTES 1024

INLINE f32 sum_lanes(__m256 lanes)
{
    __m128 sum = _mm256_castps256_ps128(lanes) + _mm256_extractf128_ps(lanes, 1);
    sum += _mm_movehl_ps(sum, sum);
    return sum[0] + sum[1];
}

INLINE __m256 load_bf16(const void *codes)
{
    return (__m256)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(codes)), 16);
}
