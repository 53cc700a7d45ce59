// rt/load/recode.h: rows of a stored matrix, written in another format. That is how weights are
// quantised at load, and how those that no kernel reads as stored take a form that one does.
#pragma once
#include "fmt/safetensors.h"
#include "rt/op/weight.h"

// Stored scales of any float type, or e8m0: one for each block of a matrix.
typedef struct {
    Dtype dtype;
    u32 block_rows; // 0 where there are no scales.
    u32 block_cols;
    u32 row_stride; // In scales, where their rows are padded; otherwise 0.
} ScaleGrid;

typedef struct {
    Dtype dtype; // Of the codes: a float type, or e4m3.
    ScaleGrid grid;
    u32 first_row; // In the grid.
    u32 rows;
    u32 cols;
    u32 format; // To write: BF16_SUM, MXFP8 or NVFP4.
} Recoding;

// Quantising takes columns in runs of this many, and the GPU needs as much of NVFP4.
#define RECODE_COLS 32

f32 stored_float(Dtype dtype, const u8 *values, u64 index);

// These return false if a weight or a scale is not finite or does not fit the format.

// `codes` start at the first row, and `scales` are the whole grid. An NVFP4 matrix is recoded in
// one call, since its gain depends on all of it; other formats leave `gain` alone.
bool recode_rows(const Recoding *how, const u8 *codes, const u8 *scales, u8 *out_codes,
                 u8 *out_scales, f32 *gain);
// Writes the scales of FORMAT_BLOCK_FP8, whose codes are those stored.
bool recode_block_scales(const Recoding *how, const u8 *scales, u8 *out);
