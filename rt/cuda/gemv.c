#include "rt/cuda/gemv.h"

#define THREAD_REGISTERS 80
#define WARPS_PER_SM 24 // As many as fit its registers.
#define MAX_SPLIT 16
#define MAX_BLOCK_WARPS 12

_Static_assert(INPUT_PLAIN == VECTOR_PLAIN && INPUT_NORM == VECTOR_NORM &&
                   INPUT_SWIGLU == VECTOR_SWIGLU && OUTPUT_STORE == RESULT_STORE &&
                   OUTPUT_ADD == RESULT_ADD && OUTPUT_STREAMS == RESULT_STREAMS,
               "the kernels number the kinds as the ops do");

typedef struct {
    GEMV_ARGS(FIELD)
} GemvArgs;

u32 gemv_steps(Lowering *lowering, u32 format, u32 cols)
{
    u64 bytes = weight_row_code_bytes(format, cols);
    if (bytes % 16 != 0)
        cuda_refuse(lowering, "a row of %u %s weights is not a multiple of 16 bytes", cols,
                    weight_format_name(format));
    return (u32)ceil_div(bytes, STEP_BYTES);
}

u32 gemv_units(u32 format, u32 steps)
{
    return steps * STEP_BYTES / (u32)weight_row_code_bytes(format, UNIT_COLS);
}

Tiling gemv_tiling(const Lowering *lowering, u32 tiles, u32 steps, u32 units)
{
    ASSERT(tiles > 0 && steps > 0);
    u32 one_batch_split = (u32)ceil_div(steps, TILE_MAX_BATCH);
    // The SMs with the most tiles must hold them all at once, or the kernel takes two rounds.
    u32 sm_tiles = (u32)ceil_div(tiles, lowering->sm_count);
    u32 filling_split = MAX(WARPS_PER_SM / sm_tiles, 1);
    u32 split = MIN(MIN(one_batch_split, filling_split), MAX_SPLIT);
    u32 block_tiles = MIN(sm_tiles, MAX(MAX_BLOCK_WARPS / split, 1));
    return (Tiling){split, split * block_tiles, (u32)ceil_div(steps, split), units};
}

u32 gemv_streams(Lowering *lowering, const Output *out)
{
    u32 streams = out->kind == OUTPUT_STREAMS ? out->streams : 1;
    if (streams > 16)
        cuda_refuse(lowering, "its residual has %u streams, and the most is 16", streams);
    return streams;
}

void gemv_launch(Lowering *lowering, Launch launch, Tiling tiling, u32 format_set)
{
    u32 batches = (u32)ceil_div(tiling.steps, TILE_MAX_BATCH);
    u32 threads = 32 * tiling.warps;
    u32 trips = (u32)ceil_div(tiling.units, threads);
    // With four steps of several formats in flight, sm_89 spills a register.
    u32 long_batch = lowering->arch == 89 && (format_set & (format_set - 1)) ? 3 : 4;
    const ShapeValue values[] = {
        {"FORMAT_SET", format_set},
        {"SPLIT", tiling.split},
        {"WARPS", tiling.warps},
        {"THREADS", threads},
        {"TRIPS", trips},
        {"BATCH", batches > 1 ? long_batch : tiling.steps},
        {"ONE_BATCH", batches == 1},
        {"REGISTERS", THREAD_REGISTERS},
    };
    u32 used = 0;
    while (launch.shape[used].name)
        used++;
    ASSERT(used + COUNT_OF(values) <= LAUNCH_MAX_SHAPE_VALUES);
    memcpy(&launch.shape[used], values, sizeof values);
    launch.block[0] = threads;
    launch.shared_bytes = trips * threads * UNIT_BYTES;
    cuda_launch(lowering, &launch);
}

void gemv_grouped(Lowering *lowering, const LinearOp *op, u32 groups, f32 *group_scales)
{
    u32 cols = op->parts[0].cols / groups;
    u32 tiles = 0;
    u32 steps = 0;
    u32 units = 0;
    u32 width = 0;
    for (u32 i = 0; i < op->part_count; i++) {
        tiles += (u32)ceil_div(op->parts[i].rows, TILE_ROW_COUNT);
        u32 part_steps = gemv_steps(lowering, op->parts[i].format, cols);
        steps = MAX(steps, part_steps);
        units = MAX(units, gemv_units(op->parts[i].format, part_steps));
        width += op->parts[i].rows;
        if (groups > 1 && op->parts[i].format == FORMAT_BLOCK_FP8 && cols % FP8_BLOCK != 0)
            cuda_refuse(lowering, "its streams of %u columns are not whole FP8 blocks", cols);
    }
    Tiling tiling = gemv_tiling(lowering, tiles * groups, steps, units);
    u32 block_rows = TILE_ROW_COUNT * tiling.warps / tiling.split;
    ASSERT(block_rows > 0);

    const Weight *parts[LINEAR_MAX_PARTS];
    u32 blocks = 0;
    u32 formats = 0;
    u32 format_set = 0;
    for (u32 i = 0; i < LINEAR_MAX_PARTS; i++) {
        parts[i] = &op->parts[MIN(i, op->part_count - 1)];
        formats |= parts[i]->format << 4 * i;
        format_set |= 1u << parts[i]->format;
        if (i < op->part_count)
            blocks += (u32)ceil_div(parts[i]->rows, block_rows);
    }

#define PART(i)                                                                            \
    .codes##i = parts[i]->codes, .scales##i = parts[i]->scales, .gain##i = parts[i]->gain, \
    .rows##i = parts[i]->rows
    GemvArgs args = {
        PART(0),
        PART(1),
        PART(2),
        PART(3),
        .x = op->in.x.at,
        .norm = op->in.norm,
        .epsilon = op->in.epsilon,
        .y = op->out.y.at,
        .stream_gains = op->out.stream_gains.at,
        .width = op->out.kind == OUTPUT_STREAMS ? width : op->out.y.stride,
        .group_scales = group_scales,
    };
    Launch launch = {
        .kernel = "gemv",
        .shape = {{"COLS", cols},
                  {"GROUPS", groups},
                  {"REPORTS_SCALE", group_scales != NULL},
                  {"PARTS", op->part_count},
                  {"FORMATS", formats},
                  {"INPUT", op->in.kind},
                  {"OUTPUT", op->out.kind},
                  {"STREAMS", gemv_streams(lowering, &op->out)}},
        .grid = {blocks, groups},
        LAUNCH_ARGS(args),
    };
    gemv_launch(lowering, launch, tiling, format_set);
}

void cuda_linear_decode(Lowering *lowering, const LinearOp *op)
{
    gemv_grouped(lowering, op, 1, NULL);
}
