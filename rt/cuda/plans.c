#include "rt/cuda/plans.h"

#include <stdatomic.h>

#include "rt/cuda/admissions.h"
#include "rt/cuda/expert_fill.h"
#include "rt/cuda/expert_loans.h"
#include "rt/cuda/expert_sharing.h"
#include "rt/cuda/expert_store.h"
#include "rt/cuda/hybrid.h"
#include "rt/cuda/route.h"
#include "rt/cuda/stamps.h"

typedef struct {
    CuGraphExec graph;
    CuGraphExec merging_graph;   // The same, after adding the CPU's sum for the segment before.
    const ExpertsOp *then_fetch; // NULL in the last segment.
} Segment;

// A decode plan is one graph when every expert is cached, and otherwise one between each two
// routers.
struct DecodeGraphs {
    Segment *segments;
    u32 count;
    bool is_merging;    // Which of the two is being captured.
    u32 cached_lookups; // Of experts in a run, when none can miss.
};

static void lower_op(Lowering *lowering, const Op *op)
{
#define BY_CLASS(name) \
    (lowering->is_decode ? cuda_##name##_decode : cuda_##name##_prefill)(lowering, &op->name)
    switch (op->kind) {
    case OP_LINEAR:
        BY_CLASS(linear);
        break;
    case OP_EXPERTS:
        cuda_record_routing(lowering, &op->experts);
        BY_CLASS(experts);
        break;
    case OP_DELTANET:
        BY_CLASS(deltanet);
        break;
    case OP_HYPER_READ:
        BY_CLASS(hyper_read);
        break;
    case OP_INDEXER:
        cuda_indexer(lowering, &op->indexer);
        break;
    case OP_ATTENTION:
        cuda_attention(lowering, &op->attention);
        break;
    case OP_NGRAM:
        cuda_ngram(lowering, &op->ngram);
        break;
    case OP_DEQUANTIZE:
        cuda_dequantize(lowering, &op->dequantize);
        break;
    case OP_BIAS:
        cuda_bias(lowering, &op->bias);
        break;
    case OP_PATCH_ATTENTION:
        cuda_patch_attention(lowering, &op->patch_attention);
        break;
    case OP_RMS_NORM:
        cuda_rms_norm(lowering, &op->rms_norm);
        break;
    case OP_SAMPLE:
        cuda_sample(lowering, &op->sample);
        break;
    case OP_LOOK_UP:
        cuda_look_up(lowering, &op->look_up);
        break;
    case OP_PEAKS:
        cuda_peaks(lowering, &op->peaks);
        break;
    case OP_REPEAT:
        cuda_repeat(lowering, &op->repeat);
        break;
    }
}

static Lowering begin_lowering(Cuda *cuda, Pass pass, Run run)
{
    const Plan *plan = &cuda->workload.plans[run.plan];
    cuda->pass = pass;
    u8 *scratch =
        plan->borrowed_bytes ? cuda->workload.cache_memory + plan->borrowed_bytes : cuda->scratch;
    return (Lowering){
        .cuda = cuda,
        .step = plan->step,
        .tokens = run.tokens,
        .is_decode = plan_is_latency_bound(plan),
        .is_rare = plan->is_rare,
        .first_token = run.first_token,
        .sm_count = cuda->sm_count,
        .max_shared_bytes = cuda->max_shared_bytes,
        .arch = cuda->arch,
        .has_warpgroup_mma = cuda->has_warpgroup_mma,
        .scratch = plan->scratch ? plan->scratch : scratch,
        .follows_transfer = true,
    };
}

// Returns the most scratch memory that an op used.
static u64 lower_plan(Cuda *cuda, Pass pass, Run run)
{
    const Plan *plan = &cuda->workload.plans[run.plan];
    Lowering lowering = begin_lowering(cuda, pass, run);
    u64 scratch_bytes = 0;
    for (u32 i = 0; i < plan->count && cuda_ok(cuda); i++) {
        if (run.cancelled && atomic_load(run.cancelled))
            break;
        lowering.scratch_used = 0;
        stamps_mark_op(&lowering, op_kind_name(plan->ops[i].kind), i);
        lower_op(&lowering, &plan->ops[i]);
        scratch_bytes = MAX(scratch_bytes, lowering.scratch_used);
    }
    stamps_mark_op(&lowering, NULL, 0);
    return scratch_bytes;
}

// Lowers a plan at every size that can choose different kernels.
static u64 lower_sizes(Cuda *cuda, Pass pass, u32 plan)
{
    u64 scratch_bytes = 0;
    u32 max_tokens = cuda->workload.plans[plan].max_tokens;
    u32 fewest = cuda->workload.plans[plan].is_decode ? max_tokens : 1;
    for (u32 tokens = fewest; tokens < 2 * max_tokens; tokens *= 2) {
        u64 bytes = lower_plan(cuda, pass, (Run){plan, .tokens = MIN(tokens, max_tokens)});
        scratch_bytes = MAX(scratch_bytes, bytes);
    }
    return scratch_bytes;
}

static void lower_all_sizes(Cuda *cuda, Pass pass)
{
    for (u32 plan = 0; plan < cuda->workload.plan_count; plan++)
        lower_sizes(cuda, pass, plan);
}

// With the CPU's help and without, whatever the workload says: a strategy is chosen only once the
// memory is planned, and no graph uses the CPU while the cache holds every expert.
static u64 plan_scratch_bytes(Cuda *cuda, u32 plan)
{
    MissPolicy *misses = &cuda->workload.misses;
    bool uses_cpu = misses->uses_cpu;
    misses->uses_cpu = false;
    u64 bytes = lower_sizes(cuda, PASS_MEASURE, plan);
    misses->uses_cpu = true;
    if (plan_is_latency_bound(&cuda->workload.plans[plan]) && hybrid_is_used(cuda)) {
        u64 hybrid_bytes = lower_sizes(cuda, PASS_MEASURE, plan);
        bytes = MAX(bytes, hybrid_bytes);
    }
    misses->uses_cpu = uses_cpu;
    return bytes;
}

// For the plans that neither borrow their scratch memory nor bring it.
static u64 shared_scratch_bytes(Cuda *cuda)
{
    u64 most = 0;
    for (u32 plan = 0; plan < cuda->workload.plan_count; plan++) {
        u64 bytes = plan_scratch_bytes(cuda, plan);
        if (cuda->workload.plans[plan].borrowed_bytes == 0 && !cuda->workload.plans[plan].scratch)
            most = MAX(most, bytes);
    }
    return most;
}

u64 plans_measure(Cuda *cuda, const Workload *workload)
{
    cuda->workload = *workload;
    return shared_scratch_bytes(cuda) + expert_store_extra_bytes(workload) +
           hybrid_extra_bytes(workload);
}

void plans_rehearse(Cuda *cuda, const Workload *workload)
{
    cuda->workload = *workload;
    lower_all_sizes(cuda, PASS_MEASURE);
}

void plans_compile(Cuda *cuda)
{
    lower_all_sizes(cuda, PASS_COMPILE);
}

static void begin_segment(Cuda *cuda)
{
    CU(cuda, cuStreamBeginCapture_v2, cuda->stream, CU_CAPTURE_THREAD_LOCAL);
}

static void end_segment(Cuda *cuda, const ExpertsOp *then_fetch)
{
    Segment *segment = &cuda->capturing->segments[cuda->capturing->count++];
    segment->then_fetch = then_fetch;
    CuGraph graph = NULL;
    CU(cuda, cuStreamEndCapture, cuda->stream, &graph);
    CU(cuda, cuGraphInstantiateWithFlags,
       cuda->capturing->is_merging ? &segment->merging_graph : &segment->graph, graph, 0);
    CU(cuda, cuGraphDestroy, graph);
}

void plans_pause_for_experts(Lowering *lowering, const ExpertsOp *op)
{
    if (lowering->cuda->pass != PASS_CAPTURE)
        return;
    end_segment(lowering->cuda, op);
    begin_segment(lowering->cuda);
    lowering->follows_transfer = true;
}

bool plans_wants_merge(const Lowering *lowering)
{
    return lowering->cuda->pass != PASS_CAPTURE || lowering->cuda->capturing->is_merging;
}

// Where no expert can miss, a borrower may still have some slots, but it runs no graph.
static bool holds_all(const Cuda *cuda)
{
    return !cuda->experts || cuda->experts->holds_all || !cuda->experts->can_miss;
}

static void capture_segments(Cuda *cuda, u32 index, bool is_merging)
{
    cuda->capturing = &cuda->graphs[holds_all(cuda)][index];
    cuda->capturing->count = 0;
    cuda->capturing->is_merging = is_merging;
    begin_segment(cuda);
    lower_plan(cuda, PASS_CAPTURE, (Run){index, .tokens = cuda->workload.plans[index].max_tokens});
    end_segment(cuda, NULL);
}

static void capture(Cuda *cuda, u32 index)
{
    const Plan *plan = &cuda->workload.plans[index];
    DecodeGraphs *graphs = &cuda->graphs[holds_all(cuda)][index];
    graphs->segments = NEW(cuda->arena, Segment, plan->count + 1);
    capture_segments(cuda, index, false);
    if (cuda->hybrid && graphs->count > 1)
        capture_segments(cuda, index, true);

    for (u32 i = 0; i < plan->count && graphs->count == 1; i++) {
        if (plan->ops[i].kind == OP_EXPERTS)
            graphs->cached_lookups += plan->max_tokens * plan->ops[i].experts.chosen;
    }
}

static Loan measure_loan(Cuda *cuda, u32 index)
{
    const Plan *plan = &cuda->workload.plans[index];
    if (plan->borrowed_bytes == 0)
        return (Loan){0};
    Loan loan = {plan->borrowed_bytes + (plan->scratch ? 0 : plan_scratch_bytes(cuda, index))};
    for (u32 i = 0; i < plan->count; i++)
        loan.runs_experts |= plan->ops[i].kind == OP_EXPERTS;
    return loan;
}

// For the cache as it is now: with every expert, or not.
static void prepare_graphs(Cuda *cuda)
{
    plans_compile(cuda);
    cuda->graphs[holds_all(cuda)] = NEW(cuda->arena, DecodeGraphs, cuda->workload.plan_count);
    for (u32 plan = 0; plan < cuda->workload.plan_count; plan++) {
        if (plan_is_latency_bound(&cuda->workload.plans[plan]))
            capture(cuda, plan);
    }
}

void plans_prepare(Cuda *cuda, const Workload *workload)
{
    cuda->workload = *workload;
    cuda->scratch = cuda_allocate(cuda, shared_scratch_bytes(cuda));
    cuda->loans = NEW(cuda->arena, Loan, workload->plan_count);
    for (u32 plan = 0; plan < workload->plan_count; plan++)
        cuda->loans[plan] = measure_loan(cuda, plan);
    stamps_open(cuda);
    expert_store_open(cuda);
    if (cuda->experts && cuda_ok(cuda))
        expert_fill_evenly(cuda);
    hybrid_open(cuda);

    prepare_graphs(cuda);
    ExpertStore *store = cuda->experts;
    if (store && store->holds_all && store->can_miss) {
        store->holds_all = false;
        prepare_graphs(cuda);
        store->holds_all = true;
    }
    if (cuda->hybrid && CU(cuda, cuStreamSynchronize, cuda->stream))
        hybrid_measure_rates(cuda);
    expert_sharing_open(cuda);
}

void plans_make_room(Cuda *cuda, u32 plan)
{
    expert_loans_make_room(cuda, cuda->loans[plan]);
}

static void run_hybrid(Cuda *cuda, Run run, const DecodeGraphs *graphs)
{
    Lowering lowering = begin_lowering(cuda, PASS_RUN, run);
    hybrid_begin_step(cuda, graphs->segments->graph);
    for (const Segment *segment = graphs->segments; segment->then_fetch; segment++)
        hybrid_serve(&lowering, segment->then_fetch, segment[1].graph, segment[1].merging_graph);
    hybrid_end_step(cuda);
}

void plans_run(Cuda *cuda, Run run)
{
    const Plan *plan = &cuda->workload.plans[run.plan];
    ASSERT(run.tokens >= 1 && run.tokens <= plan->max_tokens);
    if (!plan_is_latency_bound(plan)) {
        lower_plan(cuda, PASS_RUN, run);
        return;
    }
    ASSERT(run.tokens == plan->max_tokens);
    const DecodeGraphs *graphs = &cuda->graphs[holds_all(cuda)][run.plan];
    if (cuda->hybrid && graphs->count > 1) {
        run_hybrid(cuda, run, graphs);
        return;
    }
    for (u32 i = 0; i < graphs->count; i++) {
        const Segment *segment = &graphs->segments[i];
        if (CU(cuda, cuGraphLaunch, segment->graph, cuda->stream) && segment->then_fetch)
            expert_store_fetch_chosen(cuda, segment->then_fetch, run.tokens);
    }
    cuda->backend.decode_counts.hits += graphs->cached_lookups;
}
