// The kernels of a layer whose missing experts run on the CPU.
#include "rt/cuda/experts_decode.h"
#include "rt/cuda/hybrid_state.h"
#include "rt/cuda/plans.h"

typedef struct {
    EXPERT_MERGE_ARGS(FIELD)
} MergeArgs;

static void launch_merge(Lowering *lowering, const ExpertsOp *op)
{
    const Hybrid *hybrid = lowering->cuda->hybrid;
    u32 rows = op->layer->experts->down.rows;
    bool has_gains = op->out.kind == OUTPUT_STREAMS;
    MergeArgs args = {
        .y = op->out.y.at,
        .stream_gains = op->out.stream_gains.at,
        .host_sum = hybrid ? mailbox_sums(hybrid->device_mailbox, rows) : NULL,
        .changes = hybrid ? hybrid->device_mailbox->changes : NULL,
        .tickets = hybrid ? (ptr)&hybrid->device_mailbox->summed : NULL,
        .y_stride = stride_bytes(op->out.y),
        .gains_stride = stride_bytes(op->out.stream_gains),
    };
    Launch launch = {
        .kernel = "expert_merge",
        .shape = {{"ROWS", rows},
                  {"HAS_GAINS", has_gains},
                  {"STREAMS", has_gains ? op->out.streams : 1}},
        .grid = {lowering->tokens},
        .block = {MERGE_THREADS},
        LAUNCH_ARGS(args),
    };
    cuda_launch(lowering, &launch);
}

void hybrid_launch_fetched(Lowering *lowering, const ExpertsOp *op)
{
    const Hybrid *hybrid = lowering->cuda->hybrid;
    ExpertsOp rest = *op;
    rest.in = (Input){INPUT_PLAIN, {.stride = op->layer->experts->up.cols}};
    rest.has_shared = false;
    if (rest.out.kind == OUTPUT_STORE)
        rest.out.kind = OUTPUT_ADD;
    DeviceExperts experts = cuda_device_experts(lowering, op->layer);
    if (hybrid) {
        experts.slots = (const u8 **)hybrid->fetch_copy;
        rest.in.x.at = (f32 *)(experts.slots + ROUTE_MAX_EXPERTS);
    }
    lowering->scratch_used = 0;
    lowering->follows_transfer = true;
    cuda_run_experts(lowering, &rest, experts, NULL);
}

void hybrid_lower(Lowering *lowering, const ExpertsOp *op)
{
    const Cuda *cuda = lowering->cuda;
    DeviceExperts experts = cuda_device_experts(lowering, op->layer);
    Post post = {0};
    if (cuda->hybrid) { // Measuring and compiling come before opening.
        Mailbox *mailbox = cuda->hybrid->device_mailbox;
        post = (Post){(void *)mailbox->picks, mailbox->vectors, (void *)&mailbox->has_inputs};
        experts.slots = cuda->experts->device_resident + expert_number(cuda->experts, op->layer, 0);
    }
    cuda_run_experts(lowering, op, experts, &post);

    if (cuda->pass != PASS_CAPTURE)
        hybrid_launch_fetched(lowering, op);
    plans_pause_for_experts(lowering, op);
    if (plans_wants_merge(lowering))
        launch_merge(lowering, op);
}
