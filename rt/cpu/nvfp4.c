// NVFP4 rows times a vector, in integers. Each group of 16 inputs is rounded to 16 bits under a
// scale of its own, and kept as a high and a low signed byte. A 32-bit lane sums one whole group,
// so nothing is added across lanes until a row ends.
#include "rt/cpu/nvfp4.h"

#include "rt/cpu/avx2.h"

#define AVX512 __attribute__((target("avx2,fma,f16c,avx512f,avx512bw,avx512vnni")))

#define GROUPS (PACKED_BLOCK_COLS / NVFP4_GROUP)
#define CODE_BYTES (PACKED_BLOCK_COLS / 2)
#define LARGEST_INPUT (127 * 256) // Leaves room to round the high byte.
#define WEIGHT_BIAS 12            // Makes a doubled e2m1 value an unsigned byte.
#define E4M3_PER_HALF 256         // Moved into the fields of a half, a code is this much smaller.

// Part 2w + n holds the inputs for nibble n of each byte in word w of a group's codes.
typedef struct {
    u32 high[4][GROUPS];
    u32 low[4][GROUPS];
    i32 bias_sums[GROUPS];
    f32 scales[GROUPS];
} Block;

_Static_assert(sizeof(Block) == PACKED_BLOCK_BYTES, "vector.h gives a block's size");

// The order in which shuffling two vectors of codes leaves their groups. It is its own inverse.
static const u8 lane_of_group[GROUPS] = {0, 1, 4, 5, 2, 3, 6, 7};

INLINE void pack_group(Block *block, u32 lane, const f32 *x)
{
    __m256 first = _mm256_loadu_ps(x);
    __m256 second = _mm256_loadu_ps(x + 8);
    __m256 sign = _mm256_set1_ps(-0.0f);
    __m256 sizes = _mm256_max_ps(_mm256_andnot_ps(sign, first), _mm256_andnot_ps(sign, second));
    __m128 top = _mm_max_ps(_mm256_castps256_ps128(sizes), _mm256_extractf128_ps(sizes, 1));
    top = _mm_max_ps(top, _mm_movehl_ps(top, top));
    // The floor keeps the inverse finite.
    f32 largest = _mm_max_ss(_mm_max_ss(top, _mm_movehdup_ps(top)), _mm_set_ss(1e-30f))[0];
    f32 inverse = LARGEST_INPUT / largest;
    __m256i firsts = _mm256_cvtps_epi32(first * inverse);
    __m256i seconds = _mm256_cvtps_epi32(second * inverse);

    __m256i pairs = _mm256_add_epi32(firsts, seconds);
    __m128i sum = _mm_add_epi32(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));
    sum = _mm_add_epi32(sum, _mm_unpackhi_epi64(sum, sum));
    block->bias_sums[lane] = WEIGHT_BIAS * (_mm_cvtsi128_si32(sum) + _mm_extract_epi32(sum, 1));
    block->scales[lane] = largest * (0.5f * E4M3_PER_HALF / LARGEST_INPUT);

    // value = 256 high + low with both signed: a low byte from 128 up borrows from the high one.
    __m256i values = _mm256_permute4x64_epi64(_mm256_packs_epi32(firsts, seconds), 0xD8);
    __m256i half = _mm256_set1_epi16(128);
    __m256i bytes = _mm256_add_epi16(values, half) ^ half;
    __m128i order = _mm_setr_epi8(1, 5, 9, 13, 3, 7, 11, 15, 0, 4, 8, 12, 2, 6, 10, 14);
    u32 words[2][4];
    _mm256_storeu_si256((void *)words, _mm256_shuffle_epi8(bytes, _mm256_set_m128i(order, order)));
    for (u32 part = 0; part < 4; part++) {
        block->high[part][lane] = words[part / 2][part % 2];
        block->low[part][lane] = words[part / 2][2 + part % 2];
    }
}

AVX2 void nvfp4_avx2_pack_input(void *packed, const f32 *x, u32 cols)
{
    Block *blocks = packed;
    if (cols % PACKED_BLOCK_COLS)
        blocks[cols / PACKED_BLOCK_COLS] = (Block){0};
    for (u64 group = 0; group < cols / NVFP4_GROUP; group++)
        pack_group(&blocks[group / GROUPS], lane_of_group[group % GROUPS], x + group * NVFP4_GROUP);
}

INLINE __m256i load(const void *at)
{
    return _mm256_loadu_si256(at);
}

INLINE __m128i biased_weights(void)
{
    return _mm_setr_epi8(12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0);
}

// A block's scales as halves, in the order of the lanes.
INLINE __m128i load_scales(const u8 *scales)
{
    __m128i order = _mm_setr_epi8(-1, 0, -1, 1, -1, 4, -1, 5, -1, 2, -1, 3, -1, 6, -1, 7);
    __m128i halves = _mm_srai_epi16(_mm_shuffle_epi8(_mm_loadl_epi64((void *)scales), order), 1);
    return _mm_andnot_si128(_mm_set1_epi16(0x4000), halves);
}

INLINE __m256 add_block(__m256 sums, const u8 *codes, const u8 *scales, const Block *block)
{
    __m256i table = _mm256_broadcastsi128_si256(biased_weights());
    __m256 first = (__m256)load(codes);
    __m256 second = (__m256)load(codes + CODE_BYTES / 2);
    __m256i words[2] = {(__m256i)_mm256_shuffle_ps(first, second, 0x88),
                        (__m256i)_mm256_shuffle_ps(first, second, 0xDD)};

    // Eight products of at most 24 * 128 fit in 16 bits.
    __m256i high = _mm256_setzero_si256();
    __m256i low = _mm256_setzero_si256();
#pragma GCC unroll 4
    for (u32 part = 0; part < 4; part++) {
        __m256i nibbles = part % 2 ? _mm256_srli_epi16(words[part / 2], 4) : words[part / 2];
        __m256i weights = _mm256_shuffle_epi8(table, nibbles & _mm256_set1_epi8(15));
        high = _mm256_add_epi16(high, _mm256_maddubs_epi16(weights, load(block->high[part])));
        low = _mm256_add_epi16(low, _mm256_maddubs_epi16(weights, load(block->low[part])));
    }
    __m256i dots = _mm256_add_epi32(_mm256_madd_epi16(high, _mm256_set1_epi16(256)),
                                    _mm256_madd_epi16(low, _mm256_set1_epi16(1)));
    dots = _mm256_sub_epi32(dots, load(block->bias_sums));
    __m256 group_scales = _mm256_cvtph_ps(load_scales(scales));
    return _mm256_fmadd_ps(_mm256_cvtepi32_ps(dots), group_scales * _mm256_loadu_ps(block->scales),
                           sums);
}

INLINE void prefetch_block(RowBytes *ahead)
{
    __builtin_prefetch(ahead->codes, 0, 2);
    if ((uintptr_t)ahead->scales % CODE_BYTES < GROUPS)
        __builtin_prefetch(ahead->scales, 0, 2);
    ahead->codes += CODE_BYTES;
    ahead->scales += GROUPS;
}

AVX2 void nvfp4_avx2_dot_rows(const Weight *weight, Span rows, const void *packed, RowBytes ahead,
                              f32 *out)
{
    const Block *blocks = packed;
    u64 row_groups = weight->cols / NVFP4_GROUP;
    u64 whole = row_groups / GROUPS;
    u64 tail_groups = row_groups % GROUPS;
    const u8 *codes = weight->codes + (u64)rows.first * weight->cols / 2;
    const u8 *scales = weight->scales + rows.first * row_groups;
    for (u32 row = 0; row < rows.count; row++) {
        __m256 sums = _mm256_setzero_ps();
        for (u64 i = 0; i < whole; i++, codes += CODE_BYTES, scales += GROUPS) {
            prefetch_block(&ahead);
            sums = add_block(sums, codes, scales, &blocks[i]);
        }
        if (tail_groups > 0) {
            u8 tail[CODE_BYTES + GROUPS] = {0};
            memcpy(tail, codes, tail_groups * NVFP4_GROUP / 2);
            memcpy(tail + CODE_BYTES, scales, tail_groups);
            sums = add_block(sums, tail, tail + CODE_BYTES, &blocks[whole]);
            codes += tail_groups * NVFP4_GROUP / 2;
            scales += tail_groups;
        }
        out[row] = sum_lanes(sums) * weight->gain;
    }
}

AVX512 static inline __m512i load_twice(const void *at)
{
    return _mm512_broadcast_i64x4(load(at));
}

// As add_block, for one row in the low half of the lanes and another in the high half.
AVX512 static inline __m512 add_blocks(__m512 sums, const u8 *codes, const u8 *scales,
                                       u64 groups_apart, const Block *block)
{
    __m512i table = _mm512_broadcast_i32x4(biased_weights());
    __m512i first = _mm512_loadu_si512(codes);
    __m512i second = _mm512_loadu_si512(codes + groups_apart * NVFP4_GROUP / 2);
    __m512i evens = _mm512_setr_epi32(0, 2, 8, 10, 4, 6, 12, 14, 16, 18, 24, 26, 20, 22, 28, 30);
    __m512i words[2] = {_mm512_permutex2var_epi32(first, evens, second),
                        _mm512_permutex2var_epi32(first, evens | _mm512_set1_epi32(1), second)};

    __m512i high = _mm512_setzero_si512();
    __m512i low = _mm512_setzero_si512();
#pragma GCC unroll 4
    for (u32 part = 0; part < 4; part++) {
        __m512i nibbles = part % 2 ? _mm512_srli_epi16(words[part / 2], 4) : words[part / 2];
        __m512i weights = _mm512_shuffle_epi8(table, nibbles & _mm512_set1_epi8(15));
        high = _mm512_dpbusd_epi32(high, weights, load_twice(block->high[part]));
        low = _mm512_dpbusd_epi32(low, weights, load_twice(block->low[part]));
    }
    __m512i dots = _mm512_add_epi32(_mm512_slli_epi32(high, 8), low);
    dots = _mm512_sub_epi32(dots, load_twice(block->bias_sums));
    __m512 group_scales =
        _mm512_cvtph_ps(_mm256_set_m128i(load_scales(scales + groups_apart), load_scales(scales)));
    return _mm512_fmadd_ps(_mm512_cvtepi32_ps(dots),
                           group_scales * (__m512)load_twice(block->scales), sums);
}

// The two halves of the rows go side by side, so that each is one stream through memory.
AVX512 void nvfp4_avx512_dot_rows(const Weight *weight, Span rows, const void *packed,
                                  RowBytes ahead, f32 *out)
{
    const Block *blocks = packed;
    u64 row_groups = weight->cols / NVFP4_GROUP;
    u32 half = row_groups % GROUPS == 0 ? rows.count / 2 : 0;
    u64 half_bytes = (u64)half * weight->cols / 2;
    const u8 *codes = weight->codes + (u64)rows.first * weight->cols / 2;
    const u8 *scales = weight->scales + rows.first * row_groups;
    RowBytes ahead_of_second = {ahead.codes + half_bytes, ahead.scales + half * row_groups};
    for (u32 row = 0; row < half; row++) {
        __m512 sums = _mm512_setzero_ps();
        for (u64 i = 0; i < row_groups / GROUPS; i++, codes += CODE_BYTES, scales += GROUPS) {
            prefetch_block(&ahead);
            prefetch_block(&ahead_of_second);
            sums = add_blocks(sums, codes, scales, half * row_groups, &blocks[i]);
        }
        out[row] = sum_lanes(_mm512_castps512_ps256(sums)) * weight->gain;
        out[half + row] =
            sum_lanes((__m256)_mm512_extracti64x4_epi64((__m512i)sums, 1)) * weight->gain;
    }
    u32 done = 2 * half;
    if (done < rows.count)
        nvfp4_avx2_dot_rows(weight, (Span){rows.first + done, rows.count - done}, packed,
                            ahead_of_second, out + done);
}
