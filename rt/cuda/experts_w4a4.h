// rt/cuda/experts_w4a4.h: the products of NVFP4 experts on activations that are rounded to NVFP4.
#pragma once
#include "rt/cuda/gemm.h"

// [place]; see ptx/w4a4.h.
typedef struct {
    u8 *codes;
    u8 *scales;
    f32 *gains;
} Nvfp4Rows;

typedef struct {
    const GemmExperts *products; // Its `x` and `hidden` are not used.
    const u32 *ids;              // [pair]
    Nvfp4Rows x;
    f32 *hidden; // [place]
    Nvfp4Rows rounded_hidden;
} W4a4Experts;

// Takes scratch memory, and rounds each token's input for each of its experts.
W4a4Experts w4a4_begin(Lowering *lowering, const ExpertsOp *op, const GemmExperts *products,
                       const u32 *ids);
// Fills `hidden`.
void w4a4_gate_up(Lowering *lowering, const W4a4Experts *work, ExpertWave wave);
// Rounds `hidden`, and fills the results.
void w4a4_down(Lowering *lowering, const W4a4Experts *work, ExpertWave wave);
