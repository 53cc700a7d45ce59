#include "rt/cpu/matrix_avx2.h"

#include "rt/cpu/avx2.h"

#define STEP_COLS 16     // Of a matrix row: they share a scale in every format.
#define FP8_STEP_COLS 32 // Likewise in the FP8 formats.
#define PREFETCH_SCALE_BYTES 128
#define TILE_ROWS 4 // With TILE_TOKENS, sums and operands fill the 16 registers.
#define TILE_TOKENS 3

static f32 e4m3_values[256];
static f32 mxfp8_half_scales[256]; // For codes that are read as halves.

// Moved into the fields of a half, an e4m3 code is its value divided by this.
#define E4M3_PER_HALF 256

INLINE __m256 load_e4m3_as_halves(const void *codes)
{
    __m128i shifted = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadl_epi64(codes)), 7);
    return _mm256_cvtph_ps(_mm_andnot_si128(_mm_set1_epi16(0x4000), shifted));
}

INLINE __m256 load_e2m1(const u8 *codes)
{
    i32 word;
    memcpy(&word, codes, sizeof word);
    __m256i nibbles =
        _mm256_srlv_epi32(_mm256_set1_epi32(word), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
    // XOR with the nibble at the top sets the sign; the table undoes its other three bits.
    __m256i table = (__m256i)_mm256_setr_ps(0, 0.5f, 1, 1.5f, 2, 3, 4, 6) ^
                    _mm256_slli_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), 28);
    return (__m256)(_mm256_permutevar8x32_epi32(table, nibbles) ^ _mm256_slli_epi32(nibbles, 28));
}

typedef struct {
    __m256 low;
    __m256 high;
    f32 scale;
} RowStep;

INLINE RowStep load_step(u32 format, RowBytes row, u64 col)
{
    const u8 *codes = row.codes + (CODE_FORMAT(format) == FORMAT_BF16 ? 2 * col
                                   : format == FORMAT_NVFP4           ? col / 2
                                                                      : col);
    __builtin_prefetch(codes + PREFETCH_BYTES);
    switch (format) {
    case FORMAT_BF16:
        return (RowStep){load_bf16(codes), load_bf16(codes + LANES * sizeof(bf16)), 1};
    case FORMAT_BF16_SUM:
        return (RowStep){load_bf16(codes) + load_bf16(row.scales + col * sizeof(bf16)),
                         load_bf16(codes + LANES * sizeof(bf16)) +
                             load_bf16(row.scales + (col + LANES) * sizeof(bf16)),
                         1};
    case FORMAT_BLOCK_FP8:
        return (RowStep){load_e4m3_as_halves(codes), load_e4m3_as_halves(codes + LANES),
                         E4M3_PER_HALF * weight_block_scale(row.scales, col)};
    case FORMAT_FP8:
        return (RowStep){load_e4m3_as_halves(codes), load_e4m3_as_halves(codes + LANES),
                         E4M3_PER_HALF};
    case FORMAT_MXFP8:
        return (RowStep){load_e4m3_as_halves(codes), load_e4m3_as_halves(codes + LANES),
                         mxfp8_half_scales[row.scales[col / MXFP8_GROUP]]};
    default:
        return (RowStep){load_e2m1(codes), load_e2m1(codes + LANES / 2),
                         e4m3_values[row.scales[col / NVFP4_GROUP]]};
    }
}

// The columns after the last whole step, as a matrix of one row. MXFP8 and NVFP4 have none.
static Weight row_tail(const Weight *weight, RowBytes row)
{
    Weight tail = *weight;
    tail.cols = weight->cols % STEP_COLS;
    u32 first = weight->cols - tail.cols;
    tail.codes = row.codes + weight_row_code_bytes(tail.format, first);
    if (tail.format == FORMAT_BLOCK_FP8)
        first -= first % FP8_BLOCK;
    tail.scales = row.scales + weight_row_scale_bytes(tail.format, first);
    return tail;
}

INLINE void decode_row_as(u32 format, const Weight *weight, u64 index, f32 *out)
{
    RowBytes row = weight_row(weight, index);
    u32 whole = weight->cols / STEP_COLS * STEP_COLS;
    f32 gain = weight->gain;
    for (u64 col = 0; col < whole; col += STEP_COLS) {
        RowStep step = load_step(format, row, col);
        _mm256_storeu_ps(out + col, step.low * (step.scale * gain));
        _mm256_storeu_ps(out + col + LANES, step.high * (step.scale * gain));
    }
    if (whole < weight->cols) {
        Weight tail = row_tail(weight, row);
        weight_decode_row(&tail, 0, out + whole);
    }
}

// Twice the codes of load_e4m3_as_halves, in as many integer instructions.
INLINE void load_e4m3_pair(const u8 *codes, __m256 *out)
{
    __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(_mm_loadu_si128((void *)codes)), 7);
    __m256i halves = _mm256_andnot_si256(_mm256_set1_epi16(0x4000), shifted);
    out[0] = _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
    out[1] = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
}

// These formats are bound by decoding, not by memory, so they take longer steps. Returns the
// columns that it has added to the sums.
INLINE u64 add_fp8_steps(u32 format, RowBytes row, u64 cols, Rows x, u32 tokens, __m256 *sums)
{
    if (format != FORMAT_FP8 && format != FORMAT_MXFP8 && format != FORMAT_BLOCK_FP8)
        return 0;
    u64 col = 0;
    for (; col + FP8_STEP_COLS <= cols; col += FP8_STEP_COLS) {
        f32 scale = load_step(format, row, col).scale;
        __m256 weights[FP8_STEP_COLS / LANES];
        load_e4m3_pair(row.codes + col, weights);
        load_e4m3_pair(row.codes + col + STEP_COLS, weights + 2);
        UNROLL
        for (u32 token = 0; token < tokens; token++) {
            const f32 *in = rows_at(x, token) + col;
            __m256 products = weights[0] * _mm256_loadu_ps(in);
            UNROLL
            for (u64 i = 1; i < COUNT_OF(weights); i++)
                products = _mm256_fmadd_ps(weights[i], _mm256_loadu_ps(in + i * LANES), products);
            sums[token] = _mm256_fmadd_ps(products, _mm256_set1_ps(scale), sums[token]);
        }
    }
    return col;
}

INLINE void dot_row_as(u32 format, const Weight *weight, RowBytes row, Rows x, u32 tokens, Rows y)
{
    u32 whole = weight->cols / STEP_COLS * STEP_COLS;
    __m256 sums[DECODE_MAX_TOKENS] = {0};
    u64 done = add_fp8_steps(format, row, whole, x, tokens, sums);
    for (u64 col = done; col < whole; col += STEP_COLS) {
        RowStep step = load_step(format, row, col);
        UNROLL
        for (u32 token = 0; token < tokens; token++) {
            const f32 *in = rows_at(x, token) + col;
            __m256 products = _mm256_fmadd_ps(step.low, _mm256_loadu_ps(in),
                                              step.high * _mm256_loadu_ps(in + LANES));
            sums[token] += products * step.scale;
        }
    }
    UNROLL
    for (u32 token = 0; token < tokens; token++)
        *rows_at(y, token) = sum_lanes(sums[token]) * weight->gain;
    for (u32 token = 0; token < tokens && whole < weight->cols; token++) {
        Weight tail = row_tail(weight, row);
        *rows_at(y, token) += vector_scalar.dot_row(&tail, 0, rows_at(x, token) + whole);
    }
}

// Two places in turn: one stream of short rows leaves the memory idle between them.
INLINE void dot_rows_as(u32 format, const Weight *weight, Span rows, const f32 *x, f32 *out)
{
    RowBytes first = weight_row(weight, rows.first);
    u64 code_bytes = weight_row_code_bytes(format, weight->cols);
    u64 scale_bytes = weight_row_scale_bytes(format, weight->cols);
    u64 half = ceil_div(rows.count, 2);
    for (u64 turn = 0; turn < rows.count; turn++) {
        u64 index = turn / 2 + turn % 2 * half;
        RowBytes row = {first.codes + index * code_bytes, first.scales + index * scale_bytes};
        if (format == FORMAT_MXFP8)
            __builtin_prefetch(row.scales + scale_bytes + PREFETCH_SCALE_BYTES);
        dot_row_as(format, weight, row, (Rows){(f32 *)x}, 1, (Rows){out + index});
    }
}

// Calls a copy of the function in which the format is a constant.
#define BY_FORMAT(format, function, ...)                                      \
    ((format) == FORMAT_BF16        ? function(FORMAT_BF16, __VA_ARGS__)      \
     : (format) == FORMAT_FP8       ? function(FORMAT_FP8, __VA_ARGS__)       \
     : (format) == FORMAT_MXFP8     ? function(FORMAT_MXFP8, __VA_ARGS__)     \
     : (format) == FORMAT_BF16_SUM  ? function(FORMAT_BF16_SUM, __VA_ARGS__)  \
     : (format) == FORMAT_BLOCK_FP8 ? function(FORMAT_BLOCK_FP8, __VA_ARGS__) \
                                    : function(FORMAT_NVFP4, __VA_ARGS__))

AVX2 void matrix_avx2_decode_row(const Weight *weight, u64 row, f32 *out)
{
    BY_FORMAT(weight->format, decode_row_as, weight, row, out);
}

AVX2 f32 matrix_avx2_dot_row(const Weight *weight, u64 index, const f32 *x)
{
    f32 sum;
    RowBytes row = weight_row(weight, index);
    BY_FORMAT(weight->format, dot_row_as, weight, row, (Rows){(f32 *)x}, 1, (Rows){&sum});
    return sum;
}

AVX2 void matrix_avx2_dot_rows(const Weight *weight, Span rows, const f32 *x, f32 *out)
{
    BY_FORMAT(weight->format, dot_rows_as, weight, rows, x, out);
}

AVX2 void matrix_avx2_dot_row_by_few(const Weight *weight, u64 index, Rows x, u32 tokens, Rows y)
{
    RowBytes row = weight_row(weight, index);
    if (tokens == 2)
        BY_FORMAT(weight->format, dot_row_as, weight, row, x, 2, y);
    else if (tokens == 3)
        BY_FORMAT(weight->format, dot_row_as, weight, row, x, 3, y);
    else
        BY_FORMAT(weight->format, dot_row_as, weight, row, x, 4, y);
}

// Reads TILE_ROWS rows, and stores the first `rows` results of each token.
INLINE void multiply_tile(Rows y, const f32 *tile, u32 rows, u64 cols, Rows x, u32 tokens)
{
    __m256 sums[TILE_TOKENS][TILE_ROWS] = {0};
    u64 whole = cols / LANES * LANES;
    for (u64 col = 0; col < whole; col += LANES) {
        UNROLL
        for (u32 row = 0; row < TILE_ROWS; row++) {
            __m256 weights = _mm256_loadu_ps(tile + row * cols + col);
            UNROLL
            for (u32 token = 0; token < tokens; token++)
                sums[token][row] += weights * _mm256_loadu_ps(rows_at(x, token) + col);
        }
    }
    UNROLL
    for (u32 token = 0; token < tokens; token++) {
        UNROLL
        for (u32 row = 0; row < TILE_ROWS; row++) {
            f32 sum = sum_lanes(sums[token][row]);
            for (u64 col = whole; col < cols; col++)
                sum += tile[row * cols + col] * rows_at(x, token)[col];
            if (row < rows)
                rows_at(y, token)[row] = sum;
        }
    }
}

AVX2 void matrix_avx2_multiply_panel(Rows y, const f32 *panel, u32 rows, u32 cols, Rows x,
                                     u32 tokens)
{
    for (u32 token = 0; token < tokens; token += TILE_TOKENS) {
        Rows in = {rows_at(x, token), x.stride};
        for (u32 row = 0; row < rows; row += TILE_ROWS) {
            Rows out = {rows_at(y, token) + row, y.stride};
            const f32 *tile = panel + (u64)row * cols;
            if (tokens - token >= TILE_TOKENS)
                multiply_tile(out, tile, rows - row, cols, in, TILE_TOKENS);
            else if (tokens - token == 2)
                multiply_tile(out, tile, rows - row, cols, in, 2);
            else
                multiply_tile(out, tile, rows - row, cols, in, 1);
        }
    }
}

void matrix_avx2_start(void)
{
    for (u32 code = 0; code < COUNT_OF(e4m3_values); code++) {
        e4m3_values[code] = e4m3_to_f32((u8)code);
        mxfp8_half_scales[code] = E4M3_PER_HALF * e8m0_to_f32((u8)code);
    }
}
