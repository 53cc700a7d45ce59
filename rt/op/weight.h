// rt/op/weight.h: the one form that every checkpoint's matrices take.
#pragma once
#include "ptx/formats.h"
#include "rt/base/base.h"

// W[n, k] = code[n, k] * scale[n, k / group] * gain, but see FORMAT_BF16_SUM. Codes and scales
// are row-major without padding. They are aligned to 256 bytes in backend memory, and not at all in
// host banks.
typedef struct {
    u32 format;
    u32 rows;
    u32 cols;
    f32 gain;
    const u8 *codes;
    const u8 *scales; // NULL where the format has none.
    // A LinearOp rounds its input to this format first, with each token's own input scale.
    bool has_narrow_input;
    bool is_calibrated; // For narrow input, as its checkpoint says.
} Weight;

const char *weight_format_name(u32 format);
u64 weight_row_code_bytes(u32 format, u32 cols);
u64 weight_row_scale_bytes(u32 format, u32 cols);
u64 weight_code_bytes(const Weight *weight);
u64 weight_scale_bytes(const Weight *weight);
// Whether the kernels for narrow input take this format and width.
bool weight_takes_narrow_input(const Weight *weight);

static inline bool weight_shares_input(const Weight *a, const Weight *b)
{
    return a->format == b->format && a->has_narrow_input == b->has_narrow_input;
}

// Where a row of a matrix starts.
typedef struct {
    const u8 *codes;
    const u8 *scales;
} RowBytes;

RowBytes weight_row(const Weight *weight, u64 row);
// Writes `cols` values. The weight must be in host memory.
void weight_decode_row(const Weight *weight, u64 row, f32 *out);

// The scale of a column of FORMAT_BLOCK_FP8.
static inline f32 weight_block_scale(const u8 *row_scales, u64 col)
{
    f32 scale;
    memcpy(&scale, row_scales + col / FP8_BLOCK * sizeof scale, sizeof scale);
    return scale;
}

typedef struct {
    Weight gate;
    Weight up;
    Weight down;
    // For W4A4: calibrated max|x| / (6 * 448) of what gate and up take, and of what down takes.
    // With 0, each token's own values give it.
    f32 up_input_scale;
    f32 down_input_scale;
} Expert;

// One layer's routed experts, in host banks. They share their shapes and one format.
typedef struct {
    const Expert *experts;
    u32 count;
    u32 index; // Among the model's expert layers.
    bool prefills_narrow;
    bool only_drafts; // The MTP layer's, which is last and never runs in prefill.
} ExpertLayer;

// What one expert takes in a GPU cache.
u64 expert_slot_bytes(const Expert *expert);
