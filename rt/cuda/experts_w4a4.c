#include "rt/cuda/experts_w4a4.h"
#include "ptx/w4a4.h"

typedef struct {
    W4A4_INPUT_ARGS(FIELD)
} InputArgs;

typedef struct {
    W4A4_GEMM_ARGS(FIELD)
} ProductArgs;

_Static_assert(W4A4_THREADS == GEMM_TILE_TOKENS, "both products take the same tiles");

static Nvfp4Rows scratch_rows(Lowering *lowering, u64 count, u32 width)
{
    Nvfp4Rows rows;
    rows.codes = cuda_scratch(lowering, count * weight_row_code_bytes(FORMAT_NVFP4, width));
    rows.scales = cuda_scratch(lowering, count * weight_row_scale_bytes(FORMAT_NVFP4, width));
    rows.gains = cuda_scratch(lowering, count * sizeof(f32));
    return rows;
}

// `args` describes the input.
static void round_pairs(Lowering *lowering, const W4a4Experts *work, ExpertWave wave,
                        InputArgs args, Nvfp4Rows out)
{
    args.ids = work->ids;
    args.places = work->products->sorted.places;
    args.pairs = work->products->sorted.pairs;
    args.first_expert = wave.first;
    args.expert_count = wave.count;
    args.codes = out.codes;
    args.scales = out.scales;
    args.gains = out.gains;
    Launch launch = {
        .kernel = "w4a4_input",
        .grid = {ceil_div(args.pairs, W4A4_INPUT_WARPS)},
        .block = {32, W4A4_INPUT_WARPS},
        LAUNCH_ARGS(args),
    };
    cuda_launch(lowering, &launch);
}

static void multiply(Lowering *lowering, const W4a4Experts *work, ExpertWave wave, bool is_gate_up)
{
    const GemmExperts *products = work->products;
    const Weight *down = &products->shape->down;
    const Weight *matrix = is_gate_up ? &products->shape->up : down;
    Nvfp4Rows x = is_gate_up ? work->x : work->rounded_hidden;
    ProductArgs args = {
        .x_codes = x.codes,
        .x_scales = x.scales,
        .x_gains = x.gains,
        .cols = matrix->cols,
        .rows = matrix->rows,
        .tiles = products->sorted.tiles,
        .first_tile = products->sorted.first_tiles + wave.first,
        .end_tile = products->sorted.first_tiles + wave.first + wave.count,
        .slots = products->experts.slots,
        .slot_gains = products->experts.gains,
        .codes_offset = is_gate_up ? weight_code_bytes(down) : 0,
        .scales_offset = 3 * weight_code_bytes(down) + (is_gate_up ? weight_scale_bytes(down) : 0),
        .y = is_gate_up ? (ptr)work->hidden : (ptr)products->results.at,
    };
    Launch launch = {
        .kernel = "w4a4_gemm",
        .shape = {{"SWIGLU", is_gate_up}},
        .grid = {ceil_div(matrix->rows, is_gate_up ? W4A4_THREADS / 2 : W4A4_THREADS),
                 gemm_most_tiles(lowering, &products->sorted, wave)},
        .block = {W4A4_THREADS},
        .shared_bytes = W4A4_STAGES * W4A4_STAGE_BYTES,
        LAUNCH_ARGS(args),
    };
    cuda_launch(lowering, &launch);
}

W4a4Experts w4a4_begin(Lowering *lowering, const ExpertsOp *op, const GemmExperts *products,
                       const u32 *ids)
{
    const Weight *up = &products->shape->up;
    ASSERT(up->format == FORMAT_NVFP4 && (up->rows | up->cols) % W4A4_COLS == 0);
    u64 pairs = products->sorted.pairs;
    W4a4Experts work = {products, ids};
    work.x = scratch_rows(lowering, pairs, up->cols);
    work.hidden = cuda_scratch(lowering, pairs * up->rows * sizeof(f32));
    work.rounded_hidden = scratch_rows(lowering, pairs, up->rows);
    InputArgs args = {
        .x = op->in.x.at,
        .x_stride = op->in.x.stride,
        .width = up->cols,
        .norm = op->in.kind == INPUT_NORM ? op->in.norm : NULL,
        .epsilon = op->in.epsilon,
        .chosen = op->chosen,
        .input_scales = products->experts.input_scales,
    };
    round_pairs(lowering, &work, (ExpertWave){0, op->layer->count}, args, work.x);
    return work;
}

void w4a4_gate_up(Lowering *lowering, const W4a4Experts *work, ExpertWave wave)
{
    multiply(lowering, work, wave, true);
}

void w4a4_down(Lowering *lowering, const W4a4Experts *work, ExpertWave wave)
{
    u32 width = work->products->shape->down.cols;
    InputArgs args = {
        .x = work->hidden,
        .x_stride = width,
        .width = width,
        .input_scales = work->products->experts.input_scales + 1,
    };
    round_pairs(lowering, work, wave, args, work->rounded_hidden);
    multiply(lowering, work, wave, false);
}
