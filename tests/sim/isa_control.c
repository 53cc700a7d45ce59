// Branches, barriers and the ordering of kernels.
#include "tests/sim/shared.h"

static void bra(Warp *warp, const Instruction *in, u32 lanes)
{
    warp_branch(warp, lanes, (u32)in->offset);
}

static void bra_uniform(Warp *warp, const Instruction *in, u32 lanes)
{
    if (lanes != warp->running.lanes)
        trap(warp, in, first_lane(lanes), CU_LAUNCH_FAILED,
             "divergent warp: only lanes %08x of %08x take a uniform branch", lanes,
             warp->running.lanes);
    bra(warp, in, lanes);
}

static void ret(Warp *warp, const Instruction *in, u32 lanes)
{
    (void)in;
    warp_exit(warp, lanes);
}

static void trap_on_purpose(Warp *warp, const Instruction *in, u32 lanes)
{
    trap(warp, in, first_lane(lanes), CU_LAUNCH_FAILED, "the kernel ran a trap instruction");
}

static void nanosleep(Warp *warp, const Instruction *in, u32 lanes)
{
    (void)in, (void)lanes;
    warp->is_suspended = true;
}

void nothing(Warp *warp, const Instruction *in, u32 lanes)
{
    (void)warp, (void)in, (void)lanes;
}

static void release_next_kernel(Warp *warp, const Instruction *in, u32 lanes)
{
    (void)in;
    warp->block->has_released = true;
    warp->block->has_released_early |= (lanes & ~warp->awaited_lanes) != 0;
}

static void await_earlier_kernels(Warp *warp, const Instruction *in, u32 lanes)
{
    (void)in;
    warp->awaited_lanes |= lanes;
    warp->block->has_awaited = true;
}

// Gives a warp the result of its bar.red.
static void deliver_votes(Warp *warp, const Barrier *barrier)
{
    const Instruction *in = warp->barrier;
    bool truth =
        in->is.combine == COMBINE_AND ? barrier->votes == barrier->voters : barrier->votes > 0;
    if (in->is.combine)
        write_predicate(warp, in->results[0], warp->live_lanes, -(u32)truth);
    else
        EACH_LANE_OF (lane, warp->live_lanes)
            write_lane(warp, in->results[0], lane, barrier->votes);
}

void barrier_try_release(Block *block, Barrier *barrier)
{
    bool is_complete = barrier->threads
                           ? (u32)__builtin_popcount(barrier->arrived) * LANES >= barrier->threads
                           : !(block->live_warps & ~barrier->arrived);
    if (!is_complete)
        return;
    bool is_whole_block = !barrier->threads || barrier->threads == block->warp_count * LANES;
    shared_synchronize(is_whole_block ? ALL_WARPS : barrier->arrived);
    EACH_LANE_OF (index, barrier->waiting)
        if (block->warps[index].barrier->result_count)
            deliver_votes(&block->warps[index], barrier);
    *barrier = (Barrier){0};
}

static void arrive(Warp *warp, const Instruction *in, u32 lanes, bool waits)
{
    u32 leader = first_lane(lanes);
    bool votes = in->result_count;
    u32 id = words(warp, in->sources[0])[leader];
    u32 threads = in->source_count - votes > 1 ? words(warp, in->sources[1])[leader] : 0;
    if (id >= BARRIERS || threads % LANES)
        trap(warp, in, leader, CU_LAUNCH_FAILED, "there is no barrier %u of %u threads", id,
             threads);

    Barrier *barrier = &warp->block->barriers[id];
    bool is_aligned = strncmp(in->name.start, "bar.", 4) == 0;
    if (barrier->arrived &&
        (barrier->threads != threads || (!threads && is_aligned && barrier->in != in)))
        trap(warp, in, leader, CU_LAUNCH_FAILED,
             "divergent barrier: warp %u reached barrier %u at another instruction, %.*s:%u",
             first_lane(barrier->arrived), id, TEXT_ARG(barrier->in->place.file),
             barrier->in->place.line);
    if (barrier->arrived >> warp->index & 1)
        trap(warp, in, leader, CU_LAUNCH_FAILED, "divergent barrier: the warp arrives twice");
    barrier->in = in;
    barrier->threads = threads;
    barrier->arrived |= 1u << warp->index;
    if (votes) {
        u32 yes = read_predicate(warp, in->sources[in->source_count - 1]) & lanes;
        barrier->voters += (u32)__builtin_popcount(lanes);
        barrier->votes += (u32)__builtin_popcount(yes);
    }
    if (waits) {
        barrier->waiting |= 1u << warp->index;
        warp->barrier = in;
        warp->is_suspended = true;
    }
    barrier_try_release(warp->block, barrier);
}

static void bar_sync(Warp *warp, const Instruction *in, u32 lanes)
{
    arrive(warp, in, lanes, true);
}

static void bar_arrive(Warp *warp, const Instruction *in, u32 lanes)
{
    arrive(warp, in, lanes, false);
}

#define BARRIER (JOINS_WARP | STEERS | NEEDS_SET)

const Opcode control_opcodes[] = {
    {"bra", "l", bra, STEERS},
    {"bra.uni", "l", bra_uniform, STEERS},
    {"ret|exit.?uni", "", ret, STEERS},
    {"trap", "", trap_on_purpose},
    {"nanosleep.u32", "w", nanosleep, STEERS},
    {"bar|barrier.?cta.sync.?aligned", "ww?", bar_sync, BARRIER},
    {"bar|barrier.?cta.arrive.?aligned", "ww", bar_arrive, BARRIER},
    {"bar|barrier.?cta.red.popc.?aligned.u32", "rwzq?", bar_sync, BARRIER},
    {"bar|barrier.?cta.red.and|or.?aligned.pred", "pwzq?", bar_sync, BARRIER},
    {"bar.warp.sync", "w", nothing, JOINS_MASK},
    {"griddepcontrol.wait", "", await_earlier_kernels, .min_arch = 90},
    {"griddepcontrol.launch_dependents", "", release_next_kernel, .min_arch = 90},
    {0},
};
