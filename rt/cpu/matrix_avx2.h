// rt/cpu/matrix_avx2.h: the entries of VectorKernels that multiply by a matrix in any format.
#pragma once
#include "rt/cpu/vector.h"

// Before any of the others.
void matrix_avx2_start(void);
void matrix_avx2_decode_row(const Weight *weight, u64 row, f32 *out);
f32 matrix_avx2_dot_row(const Weight *weight, u64 index, const f32 *x);
void matrix_avx2_dot_rows(const Weight *weight, Span rows, const f32 *x, f32 *out);
void matrix_avx2_dot_row_by_few(const Weight *weight, u64 index, Rows x, u32 tokens, Rows y);
void matrix_avx2_multiply_panel(Rows y, const f32 *panel, u32 rows, u32 cols, Rows x, u32 tokens);
