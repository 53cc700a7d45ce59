// The table of kernels for AVX2, with those of attention, DeltaNet and sampling.
#include "rt/base/os.h"
#include "rt/cpu/avx2.h"
#include "rt/cpu/matrix_avx2.h"
#include "rt/cpu/nvfp4.h"

#define DELTA_VECTORS 4
#define MIX_VECTORS 8
#define RECORDS_AHEAD 8 // Keys and values lie too far apart for the processor to prefetch.

static inline AVX2 f32 dot_bf16(const f32 *a, const bf16 *b, u32 count)
{
    __m256 low = _mm256_setzero_ps();
    __m256 high = _mm256_setzero_ps();
    u32 i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES) {
        low += _mm256_loadu_ps(a + i) * load_bf16(b + i);
        high += _mm256_loadu_ps(a + i + LANES) * load_bf16(b + i + LANES);
    }
    f32 sum = sum_lanes(low + high);
    return i < count ? sum + vector_scalar.dot_bf16(a + i, b + i, count - i) : sum;
}

INLINE void prefetch_record(Records records, u32 index, u64 col, u64 cols)
{
    const bf16 *ahead = records_at(records, MIN(index + RECORDS_AHEAD, records.count - 1)) + col;
    for (u64 i = 0; i < cols; i += 64 / sizeof(bf16))
        __builtin_prefetch(ahead + i);
}

AVX2 static void dot_records(f32 *out, const f32 *x, Records records)
{
    for (u32 i = 0; i < records.count; i++) {
        prefetch_record(records, i, 0, records.cols);
        out[i] = dot_bf16(x, records_at(records, i), records.cols);
    }
}

INLINE void mix_columns(f32 *out, const f32 *shares, Records records, u64 col, u64 vectors)
{
    __m256 sums[MIX_VECTORS] = {0};
    for (u32 i = 0; i < records.count; i++) {
        prefetch_record(records, i, col, vectors * LANES);
        const bf16 *values = records_at(records, i) + col;
#pragma GCC unroll 8
        for (u64 j = 0; j < vectors; j++)
            sums[j] += shares[i] * load_bf16(values + j * LANES);
    }
#pragma GCC unroll 8
    for (u64 j = 0; j < vectors; j++)
        _mm256_storeu_ps(out + col + j * LANES, sums[j]);
}

AVX2 static void mix_records(f32 *out, const f32 *shares, Records records)
{
    u32 col = 0;
    for (; col + MIX_VECTORS * LANES <= records.cols; col += MIX_VECTORS * LANES)
        mix_columns(out, shares, records, col, MIX_VECTORS);
    for (; col + LANES <= records.cols; col += LANES)
        mix_columns(out, shares, records, col, 1);
    records.first += col * sizeof(bf16);
    records.cols -= col;
    if (records.cols > 0)
        vector_scalar.mix_records(out + col, shares, records);
}

INLINE void delta_rule_columns(const DeltaStep *step, u32 col, u64 vectors)
{
    DeltaStep in = *step; // A copy, which the stores cannot alias.
    __m256 delta[DELTA_VECTORS] = {0};
    __m256 out[DELTA_VECTORS] = {0};
    for (u64 i = 0; i < in.key_dim; i++) {
        UNROLL
        for (u64 j = 0; j < vectors; j++)
            delta[j] += _mm256_loadu_ps(in.state + i * in.value_dim + col + j * LANES) * in.k[i];
    }
    UNROLL
    for (u64 j = 0; j < vectors; j++)
        delta[j] = in.beta * (_mm256_loadu_ps(in.v + col + j * LANES) - in.decay * delta[j]);
    for (u64 i = 0; i < in.key_dim; i++) {
        f32 k = in.k[i];
        f32 q = in.q[i];
        UNROLL
        for (u64 j = 0; j < vectors; j++) {
            f32 *at = in.state + i * in.value_dim + col + j * LANES;
            __m256 state = _mm256_loadu_ps(at) * in.decay + k * delta[j];
            _mm256_storeu_ps(at, state);
            out[j] += state * q;
        }
    }
    UNROLL
    for (u64 j = 0; j < vectors; j++)
        _mm256_storeu_ps(in.out + col + j * LANES, out[j]);
}

AVX2 static void delta_rule(const DeltaStep *step, u32 col)
{
    for (; col + DELTA_VECTORS * LANES <= step->value_dim; col += DELTA_VECTORS * LANES)
        delta_rule_columns(step, col, DELTA_VECTORS);
    for (; col + LANES <= step->value_dim; col += LANES)
        delta_rule_columns(step, col, 1);
    vector_scalar.delta_rule(step, col);
}

// For x <= 0, as 2^n e^r with |r| <= ln(2) / 2, where Taylor's series to r^6 is good to 2e-7.
// Zero where the result would be subnormal; NaN stays NaN.
INLINE __m256 exp_lanes(__m256 x)
{
    __m256 n = _mm256_round_ps(x * 1.44269504f, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    __m256 r = x - n * 0.693359375f + n * 2.12194440e-4f; // ln 2, in two parts.
    __m256 series =
        1 + r * (1 + r * (1.0f / 2 +
                          r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720))))));
    __m256 power = (__m256)_mm256_slli_epi32(_mm256_cvtps_epi32(n + 127), 23);
    return _mm256_andnot_ps(_mm256_cmp_ps(x, _mm256_set1_ps(-87), _CMP_LT_OQ), series * power);
}

AVX2 static f32 exp_sum(f32 *out, const f32 *x, u32 count, f32 largest, f32 scale)
{
    __m256 sums = _mm256_setzero_ps();
    u32 i = 0;
    for (; i + LANES <= count; i += LANES) {
        __m256 powers = exp_lanes((_mm256_loadu_ps(x + i) - largest) * scale);
        _mm256_storeu_ps(out + i, powers);
        sums += powers;
    }
    return sum_lanes(sums) + vector_scalar.exp_sum(out + i, x + i, count - i, largest, scale);
}

AVX2 static f32 sum_above(const f32 *values, u32 count, f32 threshold)
{
    __m256 sums = _mm256_setzero_ps();
    u32 i = 0;
    for (; i + LANES <= count; i += LANES) {
        __m256 lanes = _mm256_loadu_ps(values + i);
        sums += _mm256_and_ps(lanes, _mm256_cmp_ps(lanes, _mm256_set1_ps(threshold), _CMP_GT_OQ));
    }
    return sum_lanes(sums) + vector_scalar.sum_above(values + i, count - i, threshold);
}

AVX2 static u32 find_above(const f32 *values, u32 from, u32 count, f32 threshold)
{
    __m256 limit = _mm256_set1_ps(threshold);
    for (; from + 2 * LANES <= count; from += 2 * LANES) {
        __builtin_prefetch((const u8 *)(values + from) + 2 * PREFETCH_BYTES);
        __m256 low = _mm256_cmp_ps(_mm256_loadu_ps(values + from), limit, _CMP_NLE_UQ);
        __m256 high = _mm256_cmp_ps(_mm256_loadu_ps(values + from + LANES), limit, _CMP_NLE_UQ);
        if (_mm256_movemask_ps(_mm256_or_ps(low, high)))
            break;
    }
    return vector_scalar.find_above(values, from, count, threshold);
}

static const VectorKernels vector_avx2 = {
    .name = "AVX2",
    .decode_row = matrix_avx2_decode_row,
    .dot_row = matrix_avx2_dot_row,
    .dot_rows = matrix_avx2_dot_rows,
    .dot_row_by_few = matrix_avx2_dot_row_by_few,
    .multiply_panel = matrix_avx2_multiply_panel,
    .pack_input = nvfp4_avx2_pack_input,
    .dot_nvfp4_rows = nvfp4_avx2_dot_rows,
    .dot_bf16 = dot_bf16,
    .dot_records = dot_records,
    .mix_records = mix_records,
    .delta_rule = delta_rule,
    .exp_sum = exp_sum,
    .sum_above = sum_above,
    .find_above = find_above,
};

const VectorKernels *vector_best(void)
{
    // F16C is older than both, and not every compiler can ask for it.
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return &vector_scalar;
    matrix_avx2_start();
    if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vnni") ||
        os_environment("NIBBLE_NO_AVX512"))
        return &vector_avx2;
    static VectorKernels with_avx512;
    with_avx512 = vector_avx2;
    with_avx512.dot_nvfp4_rows = nvfp4_avx512_dot_rows;
    return &with_avx512;
}
