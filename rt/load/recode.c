// The loops over a run have a fixed length and no branches, so that the compiler vectorises them.
#include "rt/load/recode.h"

#include "rt/base/minifloat.h"

#define LARGEST_BF16 0x1.FEp127f
#define LARGEST_MXFP8 (E4M3_MAX * 128) // See MXFP8_FACTOR.

typedef struct {
    f32 values[RECODE_COLS]; // Zero past the end of the row.
} Run;

typedef struct {
    const Recoding *how;
    const u8 *codes;
    const u8 *scales;
    f32 e4m3_values[256];
} Source;

f32 stored_float(Dtype dtype, const u8 *values, u64 index)
{
    if (dtype == DTYPE_F32) {
        f32 value;
        memcpy(&value, values + index * sizeof value, sizeof value);
        return value;
    }
    u16 code;
    memcpy(&code, values + index * sizeof code, sizeof code);
    return dtype == DTYPE_BF16 ? bf16_to_f32(code) : f16_to_f32(code);
}

// A negative scale comes out as NaN.
static f32 scale_at(const Recoding *how, const u8 *scales, u64 row, u32 col)
{
    ScaleGrid grid = how->grid;
    u64 stride = grid.row_stride ? grid.row_stride : ceil_div(how->cols, grid.block_cols);
    u64 index = (how->first_row + row) / grid.block_rows * stride + col / grid.block_cols;
    f32 scale = dtype_bits(grid.dtype) == 8 ? e8m0_to_f32(scales[index])
                                            : stored_float(grid.dtype, scales, index);
    return scale < 0 ? __builtin_nanf("") : scale;
}

static void read_run(const Source *source, u64 row, u32 col, Run *restrict run)
{
    const Recoding *how = source->how;
    u64 first = row * how->cols + col;
    u32 count = MIN(RECODE_COLS, how->cols - col);
    if (count < RECODE_COLS)
        *run = (Run){0};
    if (how->dtype == DTYPE_F8_E4M3) {
        f32 scale = scale_at(how, source->scales, row, col);
        for (u32 i = 0; i < count; i++)
            run->values[i] = source->e4m3_values[source->codes[first + i]] * scale;
    } else if (how->dtype == DTYPE_BF16 && count == RECODE_COLS) {
        bf16 codes[RECODE_COLS];
        memcpy(codes, source->codes + first * sizeof(bf16), sizeof codes);
        for (u32 i = 0; i < RECODE_COLS; i++)
            run->values[i] = bf16_to_f32(codes[i]);
    } else {
        for (u32 i = 0; i < count; i++)
            run->values[i] = stored_float(how->dtype, source->codes, first + i);
    }
}

// As bits, which are ordered as magnitudes are, with NaN above all.
static inline i32 largest_bits(const f32 *values, u32 count)
{
    i32 largest = 0;
    for (u32 i = 0; i < count; i++)
        largest = MAX(largest, (i32)(f32_bits(values[i]) & INT32_MAX));
    return largest;
}

static void write_bf16_sum(const Run *run, u32 count, u8 *codes, u8 *remainders)
{
    bf16 high[RECODE_COLS];
    bf16 low[RECODE_COLS];
    for (u32 i = 0; i < RECODE_COLS; i++) {
        high[i] = bf16_from_f32(run->values[i]);
        low[i] = bf16_from_f32(run->values[i] - bf16_to_f32(high[i]));
    }
    memcpy(codes, high, count * sizeof(bf16));
    memcpy(remainders, low, count * sizeof(bf16));
}

// The scale is the least power of two with which nothing saturates.
static void write_mxfp8(const Run *run, u8 *codes, u8 *scale)
{
    i32 above_max = largest_bits(run->values, RECODE_COLS) - (i32)f32_bits(E4M3_MAX);
    i32 exponent = MAX((above_max + (1 << 23) - 1) >> 23, -126);
    *scale = (u8)(127 + exponent);
    f32 inverse = e8m0_to_f32((u8)(127 - exponent));
    u8 rounded[RECODE_COLS];
    for (u32 i = 0; i < RECODE_COLS; i++)
        rounded[i] = e4m3_from_f32(run->values[i] * inverse);
    memcpy(codes, rounded, sizeof rounded);
}

// As ModelOpt does, this maps a group's largest value to the largest code.
static void write_nvfp4(const Run *run, f32 gain, u8 *codes, u8 *scales)
{
    for (u64 group = 0; group < RECODE_COLS / NVFP4_GROUP; group++) {
        f32 values[NVFP4_GROUP];
        for (u32 i = 0; i < NVFP4_GROUP; i++)
            values[i] = run->values[group * NVFP4_GROUP + i] / gain;
        scales[group] =
            e4m3_from_f32(f32_from_bits((u32)largest_bits(values, NVFP4_GROUP)) / E2M1_MAX);
        f32 scale = e4m3_to_f32(MAX(scales[group], 1));
        u8 nibbles[NVFP4_GROUP];
        for (u32 i = 0; i < NVFP4_GROUP; i++)
            nibbles[i] = e2m1_from_f32(values[i], scale);
        for (u64 i = 0; i < NVFP4_GROUP / 2; i++)
            codes[group * NVFP4_GROUP / 2 + i] = (u8)(nibbles[2 * i] | nibbles[2 * i + 1] << 4);
    }
}

static f32 largest_magnitude(const Source *source)
{
    i32 largest = 0;
    for (u64 row = 0; row < source->how->rows; row++) {
        for (u32 col = 0; col < source->how->cols; col += RECODE_COLS) {
            Run run;
            read_run(source, row, col, &run);
            i32 bits = largest_bits(run.values, RECODE_COLS);
            largest = MAX(largest, bits);
        }
    }
    return f32_from_bits((u32)largest);
}

bool recode_rows(const Recoding *how, const u8 *codes, const u8 *scales, u8 *out_codes,
                 u8 *out_scales, f32 *gain)
{
    Source source = {how, codes, scales};
    for (u32 code = 0; code < COUNT_OF(source.e4m3_values); code++)
        source.e4m3_values[code] = e4m3_to_f32((u8)code);

    f32 largest = largest_magnitude(&source);
    if (!(largest <= (how->format == FORMAT_MXFP8 ? LARGEST_MXFP8 : LARGEST_BF16)))
        return false;
    if (how->format == FORMAT_NVFP4)
        *gain = MAX(largest / (E2M1_MAX * E4M3_MAX), 0x1p-126f);

    u64 run_code_bytes = weight_row_code_bytes(how->format, RECODE_COLS);
    u64 run_scale_bytes = weight_row_scale_bytes(how->format, RECODE_COLS);
    for (u64 row = 0; row < how->rows; row++) {
        u8 *to_codes = out_codes + row * weight_row_code_bytes(how->format, how->cols);
        u8 *to_scales = out_scales + row * weight_row_scale_bytes(how->format, how->cols);
        for (u32 col = 0; col < how->cols; col += RECODE_COLS) {
            Run run;
            read_run(&source, row, col, &run);
            if (how->format == FORMAT_NVFP4)
                write_nvfp4(&run, *gain, to_codes, to_scales);
            else if (how->format == FORMAT_MXFP8)
                write_mxfp8(&run, to_codes, to_scales);
            else
                write_bf16_sum(&run, MIN(RECODE_COLS, how->cols - col), to_codes, to_scales);
            to_codes += run_code_bytes;
            to_scales += run_scale_bytes;
        }
    }
    return true;
}

bool recode_block_scales(const Recoding *how, const u8 *scales, u8 *out)
{
    for (u64 row = 0; row < how->rows; row++) {
        for (u32 col = 0; col < how->cols; col += FP8_BLOCK) {
            f32 scale = scale_at(how, scales, row, col);
            if (!__builtin_isfinite(scale))
                return false;
            memcpy(out, &scale, sizeof scale);
            out += sizeof scale;
        }
    }
    return true;
}
