#include "rt/cpu/vector.h"

// Columns decoded at a time: a multiple of every format's group.
#define PIECE_COLS 256

static f32 dot_row(const Weight *weight, u64 row, const f32 *x)
{
    u32 format = weight->format;
    RowBytes start = weight_row(weight, row);
    f32 sum = 0;
    for (u32 col = 0; col < weight->cols; col += PIECE_COLS) {
        Weight piece = *weight;
        piece.cols = MIN(PIECE_COLS, weight->cols - col);
        piece.codes = start.codes + weight_row_code_bytes(format, col);
        piece.scales = start.scales + weight_row_scale_bytes(format, col);
        f32 decoded[PIECE_COLS];
        weight_decode_row(&piece, 0, decoded);
        sum += reference_dot(decoded, x + col, piece.cols);
    }
    return sum;
}

static void multiply_panel(Rows y, const f32 *panel, u32 rows, u32 cols, Rows x, u32 tokens)
{
    for (u32 token = 0; token < tokens; token++)
        for (u64 row = 0; row < rows; row++)
            rows_at(y, token)[row] = reference_dot(panel + row * cols, rows_at(x, token), cols);
}

static void dot_records(f32 *out, const f32 *x, Records records)
{
    for (u32 i = 0; i < records.count; i++)
        out[i] = reference_dot_bf16(x, records_at(records, i), records.cols);
}

static void mix_records(f32 *out, const f32 *shares, Records records)
{
    memset(out, 0, records.cols * sizeof *out);
    for (u32 i = 0; i < records.count; i++)
        for (u32 col = 0; col < records.cols; col++)
            out[col] += shares[i] * bf16_to_f32(records_at(records, i)[col]);
}

static f32 exp_sum(f32 *out, const f32 *x, u32 count, f32 largest, f32 scale)
{
    f64 sum = 0;
    for (u32 i = 0; i < count; i++) {
        out[i] = expf((x[i] - largest) * scale);
        sum += out[i];
    }
    return (f32)sum;
}

static f32 sum_above(const f32 *values, u32 count, f32 threshold)
{
    f64 sum = 0;
    for (u32 i = 0; i < count; i++)
        sum += values[i] > threshold ? values[i] : 0;
    return (f32)sum;
}

static u32 find_above(const f32 *values, u32 from, u32 count, f32 threshold)
{
    while (from < count && values[from] <= threshold)
        from++;
    return from;
}

const VectorKernels vector_scalar = {
    .name = "scalar",
    .decode_row = weight_decode_row,
    .dot_row = dot_row,
    .multiply_panel = multiply_panel,
    .dot_bf16 = reference_dot_bf16,
    .dot_records = dot_records,
    .mix_records = mix_records,
    .delta_rule = reference_delta_rule,
    .exp_sum = exp_sum,
    .sum_above = sum_above,
    .find_above = find_above,
};
