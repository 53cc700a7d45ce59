#include "rt/cuda/gemv.h"

#include "rt/op/host.h"

#define LONG_BATCH 4 // Steps in flight, where a warp has more than one batch.
#define SM_WARPS 24
#define HALF_SM_WARPS 12
#define MAX_BLOCK_WARPS 16
#define WAVE_SPLIT 4

_Static_assert(DECODE_MAX_TOKENS <= EXACT_MAX_TOKENS, "drafts are verified at decode's precision");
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

u32 gemv_width(u32 tokens)
{
    if (tokens > EXACT_MAX_TOKENS)
        return GEMV_MAX_TOKENS;
    return tokens > 2 ? EXACT_MAX_TOKENS : tokens;
}

static u32 staged_bytes(Tiling tiling)
{
    bool is_exact = tiling.tokens <= EXACT_MAX_TOKENS;
    u32 planes = is_exact ? tiling.tokens : tiling.tokens / 2 + tiling.is_normed;
    return planes * tiling.units * UNIT_BYTES;
}

u32 gemv_streams(Lowering *lowering, const Output *out)
{
    u32 streams = out->kind == OUTPUT_STREAMS ? out->streams : 1;
    if (streams > 16)
        cuda_refuse(lowering, "its residual has %u streams, and the most is 16", streams);
    return streams;
}

// Fewer steps are in flight where LONG_BATCH would spill registers.
static u32 long_batch(const Lowering *lowering, Tiling tiling, u32 format_set, u32 trips)
{
    if (tiling.tokens > EXACT_MAX_TOKENS)
        return format_set == 1u << FORMAT_MXFP8 ? 2 : LONG_BATCH;
    bool has_several_formats = format_set & (format_set - 1);
    bool has_nvfp4 = format_set & 1u << FORMAT_NVFP4;
    bool is_crowded = (lowering->arch < 90 && has_several_formats) || (has_nvfp4 && trips > 1) ||
                      (has_nvfp4 && lowering->arch == 80 && tiling.tokens > 1);
    return is_crowded ? 3 : LONG_BATCH;
}

void gemv_launch(Lowering *lowering, Launch launch, Tiling tiling, u32 format_set)
{
    u32 batches = (u32)ceil_div(tiling.steps, TILE_MAX_BATCH);
    u32 threads = 32 * tiling.warps;
    u32 trips = (u32)ceil_div(tiling.units, threads);
    const ShapeValue values[] = {
        {"FORMAT_SET", format_set},
        {"SPLIT", tiling.split},
        {"WARPS", tiling.warps},
        {"THREADS", threads},
        {"TRIPS", trips},
        {"BATCH", batches > 1 ? long_batch(lowering, tiling, format_set, trips) : tiling.steps},
        {"ONE_BATCH", batches == 1},
        {"TOKENS", tiling.tokens},
        {"UNITS", tiling.units},
        {"REGISTERS", tiling.registers},
    };
    u32 used = 0;
    while (launch.shape[used].name)
        used++;
    ASSERT(used + COUNT_OF(values) <= LAUNCH_MAX_SHAPE_VALUES);
    memcpy(&launch.shape[used], values, sizeof values);
    launch.block[0] = threads;
    launch.shared_bytes = staged_bytes(tiling);
    cuda_launch(lowering, &launch);
}

static u32 count_tiles(const LinearOp *op)
{
    u32 tiles = 0;
    for (u32 i = 0; i < op->part_count; i++)
        tiles += (u32)ceil_div(op->parts[i].rows, TILE_ROW_COUNT);
    return tiles;
}

static u32 linear_registers(const LinearOp *op, u32 tokens)
{
    // Many tokens take a whole SM anyway.
    if (tokens > EXACT_MAX_TOKENS)
        return 128;
    // Without scales, a block leaves more room for the kernels around it.
    bool has_scales = false;
    for (u32 i = 0; i < op->part_count; i++)
        has_scales |= op->parts[i].format > FORMAT_FP8;
    return tokens == 1 && !has_scales ? 72 : GEMV_REGISTERS;
}

static Tiling linear_tiling(Lowering *lowering, const LinearOp *op, u32 groups, u32 tokens)
{
    u32 cols = op->parts[0].cols / groups;
    u32 steps = 0;
    u32 units = 0;
    for (u32 i = 0; i < op->part_count; i++) {
        u32 part_steps = gemv_steps(lowering, op->parts[i].format, cols);
        steps = MAX(steps, part_steps);
        units = MAX(units, gemv_units(op->parts[i].format, part_steps));
        if (groups > 1 && op->parts[i].format == FORMAT_BLOCK_FP8 && cols % FP8_BLOCK != 0)
            cuda_refuse(lowering, "its streams of %u columns are not whole FP8 blocks", cols);
    }
    ASSERT(steps > 0);

    // The SMs with the most tiles must hold them all at once. Half an SM lets the next kernel start
    // early, but each block stages every token.
    u32 sm_tiles = (u32)ceil_div((u64)count_tiles(op) * groups, lowering->sm_count);
    u32 sm_warps = tokens == 1 ? SM_WARPS : MAX_BLOCK_WARPS;
    bool is_normed = op->in.kind == INPUT_NORM;
    bool is_roomy = tokens > 1 || (sm_tiles == 1 && op->out.kind == OUTPUT_STORE);
    u32 block_warps = is_roomy ? MAX_BLOCK_WARPS : HALF_SM_WARPS;
    u32 most_split = MIN(MAX(sm_warps / sm_tiles, 1), block_warps);
    if (tokens == 1 && sm_tiles > SM_WARPS) // They come in waves, and short blocks end together.
        most_split = MIN(MAX(steps / (2 * LONG_BATCH), 1), WAVE_SPLIT);
    u32 warp_steps = MAX((u32)ceil_div(steps, most_split), LONG_BATCH);
    u32 split = (u32)ceil_div(steps, warp_steps);
    u32 warps = split * MIN(sm_tiles, block_warps / split);
    warp_steps = (u32)ceil_div(steps, split);
    u32 registers = linear_registers(op, tokens);
    return (Tiling){split, warps, warp_steps, units, gemv_width(tokens), registers, is_normed};
}

static bool fits_block(const Lowering *lowering, Tiling tiling)
{
    // The sums, the squares and the streams' gains.
    u32 fixed_bytes = sizeof(f32) * tiling.tokens * (tiling.warps * (TILE_ROW_COUNT + 1) + 32);
    return fixed_bytes + staged_bytes(tiling) <= lowering->max_shared_bytes;
}

// The loops for several formats leave no register for more than a few tokens, or for rounds.
static bool has_one_format(const LinearOp *op)
{
    for (u32 i = 1; i < op->part_count; i++)
        if (op->parts[i].format != op->parts[0].format)
            return false;
    return true;
}

bool gemv_takes_run(Lowering *lowering, const LinearOp *op)
{
    bool takes_many = has_one_format(op) && op->parts[0].format != FORMAT_BLOCK_FP8;
    if (lowering->tokens > (takes_many ? GEMV_MAX_TOKENS : EXACT_MAX_TOKENS))
        return false;
    return fits_block(lowering, linear_tiling(lowering, op, 1, lowering->tokens));
}

// Several tokens are staged once for each SM, by a block that stays. For one, fresh blocks are
// faster.
static u32 count_rounds(const Lowering *lowering, const LinearOp *op, u32 groups, Tiling tiling)
{
    if (tiling.tokens == 1 || !has_one_format(op))
        return 1;
    u64 round_tiles = (u64)lowering->sm_count * (tiling.warps / tiling.split);
    return (u32)ceil_div((u64)count_tiles(op) * groups, round_tiles);
}

static void launch_tokens(Lowering *lowering, const LinearOp *op, u32 groups, f32 *group_scales,
                          Tiling tiling, u32 first)
{
    u32 rounds = count_rounds(lowering, op, groups, tiling);
    u32 block_rows = rounds * TILE_ROW_COUNT * tiling.warps / tiling.split;
    ASSERT(block_rows > 0);

    const Weight *parts[LINEAR_MAX_PARTS];
    u32 blocks = 0;
    u32 width = 0;
    u32 formats = 0;
    u32 format_set = 0;
    for (u32 i = 0; i < LINEAR_MAX_PARTS; i++) {
        parts[i] = &op->parts[MIN(i, op->part_count - 1)];
        formats |= parts[i]->format << 4 * i;
        format_set |= 1u << parts[i]->format;
        if (i < op->part_count) {
            blocks += (u32)ceil_div(parts[i]->rows, block_rows);
            width += parts[i]->rows;
        }
    }

#define PART(i)                                                                            \
    .codes##i = parts[i]->codes, .scales##i = parts[i]->scales, .gain##i = parts[i]->gain, \
    .rows##i = parts[i]->rows
    GemvArgs args = {
        PART(0),
        PART(1),
        PART(2),
        PART(3),
        .x = rows_at(op->in.x, first),
        .norm = op->in.norm,
        .epsilon = op->in.epsilon,
        .y = rows_at(op->out.y, first * groups),
        .stream_gains = rows_at(op->out.stream_gains, first),
        .width = op->out.kind == OUTPUT_STREAMS ? width : op->out.y.stride,
        .group_scales = rows_at((Rows){group_scales, groups}, first),
        .tokens = MIN(lowering->tokens - first, tiling.tokens),
        .x_stride = stride_bytes(op->in.x),
        .y_stride = stride_bytes(op->out.y) * groups,
        .gains_stride = stride_bytes(op->out.stream_gains),
    };
    Launch launch = {
        .kernel = "gemv",
        .shape = {{"COLS", op->parts[0].cols / groups},
                  {"GROUPS", groups},
                  {"ROUNDS", rounds},
                  {"FILLS_CARD", count_tiles(op) > 4 * lowering->sm_count},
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

void gemv_grouped(Lowering *lowering, const LinearOp *op, u32 groups, f32 *group_scales)
{
    // Vectors too long for one block take more launches, which find the weights in L2.
    Tiling tiling = linear_tiling(lowering, op, groups, lowering->tokens);
    while (tiling.tokens > 1 && !fits_block(lowering, tiling))
        tiling = linear_tiling(lowering, op, groups, tiling.tokens / 2);
    for (u32 first = 0; first < lowering->tokens; first += tiling.tokens)
        launch_tokens(lowering, op, groups, group_scales, tiling, first);
}

void cuda_linear_decode(Lowering *lowering, const LinearOp *op)
{
    gemv_grouped(lowering, op, 1, NULL);
}
