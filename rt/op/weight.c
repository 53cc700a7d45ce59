#include "rt/op/weight.h"

#include "rt/base/minifloat.h"

static const struct {
    const char *name;
    u32 code_bits;
    u32 scale_group; // Columns that share a scale.
    u32 scale_bytes;
} formats[FORMAT_COUNT] = {
    [FORMAT_BF16] = {"BF16", 16, 0},
    [FORMAT_FP8] = {"FP8", 8, 0},
    [FORMAT_MXFP8] = {"MXFP8", 8, MXFP8_GROUP, 1},
    [FORMAT_NVFP4] = {"NVFP4", 4, NVFP4_GROUP, 1},
    [FORMAT_BF16_SUM] = {"BF16 x 2", 16, 1, sizeof(bf16)},
    [FORMAT_BLOCK_FP8] = {"block FP8", 8, FP8_BLOCK, sizeof(f32)},
};

const char *weight_format_name(u32 format)
{
    return formats[format].name;
}

u64 weight_row_code_bytes(u32 format, u32 cols)
{
    return (u64)cols * formats[format].code_bits / 8;
}

u64 weight_row_scale_bytes(u32 format, u32 cols)
{
    u32 group = formats[format].scale_group;
    return group ? ceil_div(cols, group) * formats[format].scale_bytes : 0;
}

u64 weight_code_bytes(const Weight *weight)
{
    return weight->rows * weight_row_code_bytes(weight->format, weight->cols);
}

u64 weight_scale_bytes(const Weight *weight)
{
    return weight->rows * weight_row_scale_bytes(weight->format, weight->cols);
}

bool weight_takes_narrow_input(const Weight *weight)
{
    // Scales are copied in aligned words.
    u32 multiple = weight->format == FORMAT_MXFP8 ? 4 * MXFP8_GROUP : 4 * NVFP4_GROUP;
    return CODE_FORMAT(weight->format) != FORMAT_BF16 && weight->cols % multiple == 0;
}

static f32 bf16_at(const u8 *values, u64 index)
{
    return bf16_to_f32((bf16)(values[2 * index] | values[2 * index + 1] << 8));
}

static f32 decode_one(u32 format, const u8 *codes, const u8 *scales, u64 col)
{
    switch (format) {
    case FORMAT_BF16:
        return bf16_at(codes, col);
    case FORMAT_BF16_SUM:
        return bf16_at(codes, col) + bf16_at(scales, col);
    case FORMAT_BLOCK_FP8:
        return e4m3_to_f32(codes[col]) * weight_block_scale(scales, col);
    case FORMAT_FP8:
        return e4m3_to_f32(codes[col]);
    case FORMAT_MXFP8:
        return e4m3_to_f32(codes[col]) * e8m0_to_f32(scales[col / MXFP8_GROUP]);
    default:
        return e2m1_to_f32(codes[col / 2] >> col % 2 * 4) * e4m3_to_f32(scales[col / NVFP4_GROUP]);
    }
}

RowBytes weight_row(const Weight *weight, u64 row)
{
    return (RowBytes){weight->codes + row * weight_row_code_bytes(weight->format, weight->cols),
                      weight->scales + row * weight_row_scale_bytes(weight->format, weight->cols)};
}

void weight_decode_row(const Weight *weight, u64 row, f32 *out)
{
    RowBytes at = weight_row(weight, row);
    for (u32 col = 0; col < weight->cols; col++)
        out[col] = decode_one(weight->format, at.codes, at.scales, col) * weight->gain;
}

u64 expert_slot_bytes(const Expert *expert)
{
    // The three matrices have the same number of weights.
    u64 scale_bytes = weight_scale_bytes(&expert->down) + 2 * weight_scale_bytes(&expert->up);
    return round_up(3 * weight_code_bytes(&expert->up) + scale_bytes, 256);
}
