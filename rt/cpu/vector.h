// rt/cpu/vector.h: the inner loops that are worth writing for an instruction set. No pointer needs
// any alignment beyond its type's.
#pragma once
#include "rt/op/reference.h"

#define PANEL_ROWS 16
#define PACKED_BLOCK_COLS 128
#define PACKED_BLOCK_BYTES 320

static inline u64 packed_input_bytes(u32 cols)
{
    return ceil_div(cols, PACKED_BLOCK_COLS) * PACKED_BLOCK_BYTES;
}

// The keys or the values that a head attends to. Kernels take those in bf16.
typedef struct {
    const u8 *first; // That of token 0.
    u64 token_bytes;
    const u32 *tokens;
    u32 count;
    u32 cols;
} Records;

static inline const bf16 *records_at(Records records, u32 index)
{
    return (const bf16 *)(records.first + records.tokens[index] * records.token_bytes);
}

typedef struct {
    const char *name;

    void (*decode_row)(const Weight *weight, u64 row, f32 *out);
    f32 (*dot_row)(const Weight *weight, u64 row, const f32 *x);
    // Or NULL. The same, to the bit, for several rows.
    void (*dot_rows)(const Weight *weight, Span rows, const f32 *x, f32 *out);
    // Or NULL. y[token][0] = the same, to the bit, for 2 to DECODE_MAX_TOKENS tokens.
    void (*dot_row_by_few)(const Weight *weight, u64 row, Rows x, u32 tokens, Rows y);
    // y[token][row] = panel[row] . x[token], for the first `rows` of the panel's PANEL_ROWS.
    void (*multiply_panel)(Rows y, const f32 *panel, u32 rows, u32 cols, Rows x, u32 tokens);
    // Or both NULL. Several times as fast as dot_row, on an input that is rounded to within 2^-15
    // of the largest value in each NVFP4 group.
    void (*pack_input)(void *packed, const f32 *x, u32 cols);
    // Meanwhile it prefetches as many bytes from `ahead` as it reads.
    void (*dot_nvfp4_rows)(const Weight *weight, Span rows, const void *packed, RowBytes ahead,
                           f32 *out);

    f32 (*dot_bf16)(const f32 *a, const bf16 *b, u32 count);
    // out[i] = x . record i
    void (*dot_records)(f32 *out, const f32 *x, Records records);
    // out = shares[0] * record 0 + ...
    void (*mix_records)(f32 *out, const f32 *shares, Records records);
    DeltaRule *delta_rule;

    // out = exp((x - largest) * scale), where no x exceeds `largest`. Returns their sum.
    f32 (*exp_sum)(f32 *out, const f32 *x, u32 count, f32 largest, f32 scale);
    f32 (*sum_above)(const f32 *values, u32 count, f32 threshold);
    // The first index from `from` on whose value is NaN or above the threshold; else `count`.
    u32 (*find_above)(const f32 *values, u32 from, u32 count, f32 threshold);
} VectorKernels;

extern const VectorKernels vector_scalar;

// The fastest that this processor runs. For start-up only.
const VectorKernels *vector_best(void);
