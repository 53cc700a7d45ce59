// rt/cuda/linear_prefill.c: a LinearOp over many tokens.
#include "rt/cuda/gemv.h"
#include "rt/cuda/narrow.h"

static void multiply_narrow_parts(Lowering *lowering, const LinearOp *op)
{
    Output out = op->out;
    NarrowRows x = {0};
    for (const Weight *part = op->parts; part < op->parts + op->part_count; part++) {
        if (part->has_narrow_input) {
            if (part == op->parts || !weight_shares_input(part, part - 1))
                x = narrow_input(lowering, &op->in, part);
            narrow_dense(lowering, x, part, &out, linear_rows(op));
        }
        out.y.at += part->rows;
    }
}

void cuda_linear_prefill(Lowering *lowering, const LinearOp *op)
{
    bool has_narrow_input = false;
    bool has_wide_input = false;
    for (u32 i = 0; i < op->part_count; i++) {
        has_narrow_input |= op->parts[i].has_narrow_input;
        has_wide_input |= !op->parts[i].has_narrow_input;
    }
    if (!has_narrow_input && !lowering->is_rare && gemv_takes_run(lowering, op)) {
        cuda_linear_decode(lowering, op);
        return;
    }
    for (u32 i = 0; i < op->part_count; i++)
        if (!gemm_accepts(lowering, &op->parts[i]))
            return;
    multiply_narrow_parts(lowering, op);
    if (!has_wide_input)
        return;

    Bf16Rows x = gemm_scratch_input(lowering, op->parts, op->part_count);
    gemm_round_input(lowering, gemm_input_of(&op->in, x.width), x);
    gemm_dense(lowering, x, op->parts, op->part_count, &op->out);
}
