#include "rt/cuda/experts_decode.h"

#include "rt/cuda/expert_store.h"
#include "rt/cuda/gemv.h"
#include "rt/cuda/hybrid.h"
#include "rt/cuda/plans.h"
#include "rt/cuda/route.h"

#define UP_WARPS 12
#define UP_STEPS 4 // For a warp in a round. Two batches in one round are slower than two rounds.
#define MAX_DOWN_WARPS 24

typedef struct {
    EXPERT_UP_ARGS(FIELD)
} ExpertUpArgs;

typedef struct {
    EXPERT_DOWN_ARGS(FIELD)
} ExpertDownArgs;

// What the first kernel leaves for the second, in scratch memory.
typedef struct {
    const void *picks;
    const f32 *hidden;
} Picked;

// Two blocks fill an SM. One only routes, and one may only post; it is counted either way, so that
// the sums do not depend on it.
static u32 most_up_blocks(const Lowering *lowering)
{
    return MAX(2 * lowering->sm_count - 2, 1);
}

static Tiling up_tiling(Lowering *lowering, const Weight *up, u32 tiles)
{
    u32 steps = gemv_steps(lowering, up->format, up->cols);
    u32 most_tiles = MAX(UP_WARPS / (u32)ceil_div(steps, UP_STEPS), 1);
    u32 round_tiles = MIN((u32)ceil_div(tiles, most_up_blocks(lowering)), most_tiles);
    ASSERT(round_tiles > 0);
    u32 warp_steps = (u32)ceil_div(steps, UP_WARPS / round_tiles);
    u32 split = (u32)ceil_div(steps, MAX(warp_steps, 2));
    return (Tiling){split,
                    split * round_tiles,
                    (u32)ceil_div(steps, split),
                    gemv_units(up->format, steps),
                    gemv_width(lowering->tokens),
                    GEMV_REGISTERS};
}

// For one token, fewer blocks would take as many rounds. Leaving half of those out was fastest:
// expert_down starts in their room.
static u32 up_blocks(const Lowering *lowering, Tiling tiling, u32 tiles)
{
    u32 most = MIN(tiles, most_up_blocks(lowering));
    if (lowering->tokens > 1)
        return most;
    u64 block_tiles = round_up(ceil_div(tiles, most), tiling.warps / tiling.split);
    return (most + (u32)ceil_div(tiles, block_tiles)) / 2;
}

static Picked launch_up(Lowering *lowering, const ExpertsOp *op, DeviceExperts experts,
                        const Post *post)
{
    const Weight *up = &op->layer->experts[0].up;
    // As for a whole power of two, which is all that a kernel's shape may depend on.
    u32 pairs = gemv_width(lowering->tokens) * op->chosen;
    u32 tiles = pairs * (u32)ceil_div(up->rows, TILE_ROW_COUNT / 2);
    Tiling tiling = up_tiling(lowering, up, tiles);
    u32 blocks = up_blocks(lowering, tiling, tiles);
    Picked picked = {cuda_scratch(lowering, (u64)PICK_BYTES * pairs)};
    picked.hidden = cuda_scratch(lowering, sizeof(f32) * pairs * up->rows);
    ExpertUpArgs args = {
        .picks = picked.picks,
        .gains = experts.gains,
        .hidden = picked.hidden,
        .slots = (ptr)experts.slots,
        .logits = op->logits.at,
        .replayed = op->replayed,
        .x = op->in.x.at,
        .norm = op->in.norm,
        .epsilon = op->in.epsilon,
        .tokens = lowering->tokens,
        .logits_stride = stride_bytes(op->logits),
        .x_stride = stride_bytes(op->in.x),
    };
    if (post) {
        args.posted_picks = post->picks;
        args.host_x = post->inputs;
        args.posted = post->has_inputs;
    }
    Launch launch = {
        .kernel = "expert_up",
        .shape = {{"EXPERTS", op->layer->count},
                  {"CHOSEN", op->chosen},
                  {"RENORMALISE", op->renormalise},
                  {"FORMAT", up->format},
                  {"WEIGHTS", up->rows * up->cols},
                  {"ROWS", up->rows},
                  {"COLS", up->cols},
                  {"INPUT", op->in.kind},
                  {"POSTS", post != NULL},
                  {"BLOCKS", blocks}},
        .grid = {1 + (post != NULL) + blocks},
        LAUNCH_ARGS(args),
    };
    gemv_launch(lowering, launch, tiling, 1u << up->format);
    return picked;
}

// One batch for each warp, as far as a block has room.
static Tiling down_tiling(Lowering *lowering, const ExpertsOp *op)
{
    const Weight *down = &op->layer->experts[0].down;
    const Weight *shared = &op->shared_down;
    u32 room = MAX_DOWN_WARPS - op->has_shared;
    if (op->chosen > room)
        cuda_refuse(lowering, "it picks %u experts, and the most is %u", op->chosen, room);

    u32 steps = gemv_steps(lowering, down->format, down->cols);
    u32 split = MIN((u32)ceil_div(steps, TILE_MAX_BATCH), MAX(room / op->chosen, 1));
    Tiling tiling = {split, split * op->chosen, (u32)ceil_div(steps, split), .tokens = 1,
                     GEMV_REGISTERS};
    u32 warp_units = gemv_units(down->format, tiling.steps);
    if (op->has_shared && op->chosen <= room) {
        u32 shared_steps = gemv_steps(lowering, shared->format, shared->cols);
        u32 warps = MIN((u32)ceil_div(shared_steps, tiling.steps), MAX_DOWN_WARPS - tiling.warps);
        u32 share = (u32)ceil_div(shared_steps, warps);
        tiling.warps += warps;
        tiling.steps = MAX(tiling.steps, share);
        warp_units = MAX(warp_units, gemv_units(shared->format, share));
    }
    tiling.units = tiling.warps * (u32)round_up(warp_units, 32);
    return tiling;
}

static void launch_down(Lowering *lowering, const ExpertsOp *op, DeviceExperts experts,
                        Picked picked)
{
    const Weight *down = &op->layer->experts[0].down;
    const Weight *shared = op->has_shared ? &op->shared_down : down;
    ExpertDownArgs args = {
        .picks = picked.picks,
        .gains = experts.gains,
        .hidden = picked.hidden,
        .shared_x = op->shared_in.x.at,
        .shared_logit = op->shared_logit.at,
        .shared_codes = op->shared_down.codes,
        .shared_scales = op->shared_down.scales,
        .shared_gain = op->shared_down.gain,
        .y = op->out.y.at,
        .stream_gains = op->out.stream_gains.at,
        .shared_x_stride = stride_bytes(op->shared_in.x),
        .shared_logit_stride = stride_bytes(op->shared_logit),
        .y_stride = stride_bytes(op->out.y),
        .gains_stride = stride_bytes(op->out.stream_gains),
    };
    Launch launch = {
        .kernel = "expert_down",
        .shape = {{"CHOSEN", op->chosen},
                  {"FORMAT", down->format},
                  {"WEIGHTS", down->rows * down->cols},
                  {"ROWS", down->rows},
                  {"COLS", down->cols},
                  {"SHARED_FORMAT", shared->format},
                  {"SHARED_COLS", shared->cols},
                  {"OUTPUT", op->out.kind},
                  {"STREAMS", gemv_streams(lowering, &op->out)}},
        .grid = {lowering->tokens, (u32)ceil_div(down->rows, TILE_ROW_COUNT)},
        LAUNCH_ARGS(args),
    };
    gemv_launch(lowering, launch, down_tiling(lowering, op),
                1u << down->format | 1u << shared->format);
}

void cuda_run_experts(Lowering *lowering, const ExpertsOp *op, DeviceExperts experts,
                      const Post *post)
{
    launch_down(lowering, op, experts, launch_up(lowering, op, experts, post));
}

void cuda_experts_decode(Lowering *lowering, const ExpertsOp *op)
{
    if (hybrid_is_used(lowering->cuda)) {
        hybrid_lower(lowering, op);
        return;
    }
    Routing for_host = {
        .ids = expert_store_mailbox(lowering->cuda),
        .weights = cuda_scratch(lowering, sizeof(f32) * lowering->tokens * op->chosen),
    };
    // Measuring goes this way too, so that the router's limits are checked.
    if (expert_store_can_miss(lowering->cuda) || lowering->cuda->pass == PASS_MEASURE) {
        cuda_route(lowering, op, for_host);
        plans_pause_for_experts(lowering, op);
    }
    cuda_run_experts(lowering, op, cuda_device_experts(lowering, op->layer), NULL);
}
