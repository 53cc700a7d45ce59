// The interpreter's loop. Of a warp's diverged paths the one earliest in the text runs, so that
// paths meet again; an instruction that needs other lanes also holds its path until they come.
#include "tests/sim/machine.h"

#define BRANCHES_PER_TURN 1024
#define MAX_BACKWARD_BRANCHES (1u << 26)

void trap(Warp *warp, const Instruction *in, u32 lane, CuResult error, const char *format, ...)
{
    char cause[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);

    Block *block = warp->block;
    const u32 *size = block->launch->block;
    u32 thread = warp->index * LANES + lane;
    block->trap = sim_refuse(
        error, "%s\n  at %.*s:%u, %.*s, in kernel %.*s, block (%u, %u, %u), thread (%u, %u, %u)",
        cause, TEXT_ARG(in->place.file), in->place.line, TEXT_ARG(in->name),
        TEXT_ARG(block->launch->kernel->name), block->id[0], block->id[1], block->id[2],
        thread % size[0], thread / size[0] % size[1], thread / size[0] / size[1]);
    longjmp(block->on_trap, 1);
}

static Origin origin_of(const Warp *warp, const Instruction *in, Operand source)
{
    Origin origin = warp->origins[source.row];
    return origin.in ? origin : (Origin){in, source.row};
}

void trap_unset(Warp *warp, const Instruction *in, Operand source, u32 lanes)
{
    const Text *names = warp->block->launch->kernel->row_names.items;
    Origin origin = origin_of(warp, in, source);
    char what[256] = "a lane that was absent";
    if (origin.row != ROW_TRUE)
        snprintf(what, sizeof what, "the unset register '%.*s'", TEXT_ARG(names[origin.row]));
    else if (*origin.in->name.start == 'l' || *origin.in->name.start == 'a')
        snprintf(what, sizeof what,
                 "shared memory that was never written with a set value, or that a cp.async has "
                 "yet to fill");
    trap(warp, in, first_lane(lanes), CU_LAUNCH_FAILED,
         "'%.*s' has no value: %.*s at %.*s:%u read %s", TEXT_ARG(names[source.row]),
         TEXT_ARG(origin.in->name), TEXT_ARG(origin.in->place.file), origin.in->place.line, what);
}

void note_origin(Warp *warp, const Instruction *in, Operand result, u32 unset_lanes)
{
    bool crosses_lanes = in->traits & (JOINS_MASK | JOINS_WARP);
    Origin origin = {in, ROW_TRUE};
    for (u32 i = in->source_count; i-- > 0;)
        if (~set_lanes(warp, in->sources[i]) & (crosses_lanes ? warp->running.lanes : unset_lanes))
            origin = origin_of(warp, in, in->sources[i]);
    warp->origins[result.row] = origin;
    warp->has_origins = true;
}

static void park(Warp *warp, Path path)
{
    if (!path.lanes)
        return;
    for (u32 i = 0; i < warp->parked_count; i++) {
        Path *other = &warp->parked[i];
        if (other->pc == path.pc) {
            *other = (Path){path.pc, other->lanes | path.lanes, false};
            return;
        }
    }
    warp->parked[warp->parked_count++] = path;
}

void warp_branch(Warp *warp, u32 lanes, u32 pc)
{
    if (pc < warp->running.pc && ++warp->backward_branches % BRANCHES_PER_TURN == 0) {
        warp->is_suspended = true;
        if (warp->backward_branches == MAX_BACKWARD_BRANCHES)
            trap(warp, &warp->block->launch->kernel->code.items[warp->running.pc - 1],
                 first_lane(lanes), CU_LAUNCH_TIMEOUT, "a loop does not end");
    }
    if (lanes == warp->running.lanes) {
        warp->running.pc = pc;
    } else {
        warp->running.lanes &= ~lanes;
        park(warp, (Path){pc, lanes});
    }
}

void warp_exit(Warp *warp, u32 lanes)
{
    warp->live_lanes &= ~lanes;
    warp->running.lanes &= ~lanes;
    for (u32 i = 0; i < warp->parked_count; i++)
        warp->parked[i].is_waiting = false;
}

// Makes the earliest path that can move the running one. Returns the pc at which to choose again.
static u32 choose_path(Warp *warp, const Instruction *code)
{
    park(warp, warp->running);
    Path *best = NULL;
    for (Path *path = warp->parked; path < warp->parked + warp->parked_count; path++)
        if (!path->is_waiting && (!best || path->pc < best->pc))
            best = path;
    if (!best) {
        Path stuck = warp->parked[0];
        Place other = code[warp->parked[warp->parked_count - 1].pc].place;
        trap(warp, &code[stuck.pc], first_lane(stuck.lanes), CU_LAUNCH_FAILED,
             "divergent warp: lanes %08x wait here for lanes that wait at %.*s:%u", stuck.lanes,
             TEXT_ARG(other.file), other.line);
    }
    warp->running = *best;
    *best = warp->parked[--warp->parked_count];

    u32 meeting = UINT32_MAX;
    for (u32 i = 0; i < warp->parked_count; i++)
        if (warp->parked[i].pc > warp->running.pc)
            meeting = MIN(meeting, warp->parked[i].pc);
    return meeting;
}

// The live lanes that a collective instruction waits for.
static u32 lanes_needed(Warp *warp, const Instruction *in, u32 lanes)
{
    if (in->traits & JOINS_WARP)
        return warp->live_lanes;
    Operand source = in->sources[in->source_count - 1];
    require_set(warp, in, source, lanes);
    const u32 *masks = words(warp, source);
    u32 needed = 0;
    u32 outsiders = 0;
    EACH_LANE (lane) {
        needed |= masks[lane] & -(lanes >> lane & 1);
        outsiders |= ~masks[lane] & lanes & 1u << lane;
    }
    if (outsiders)
        trap(warp, in, first_lane(outsiders), CU_LAUNCH_FAILED,
             "the lane is not in its own member mask");
    return needed & warp->live_lanes;
}

INLINE void execute(Warp *warp, const Instruction *in, u32 lanes)
{
    if (in->traits & NEEDS_SET)
        for (u32 i = 0; i < in->source_count; i++)
            require_set(warp, in, in->sources[i], lanes);
    in->handler(warp, in, lanes);
    if (in->traits & TRACKS_UNSET)
        return;
    // Absent sources are ROW_TRUE, which is always set.
    u32 set = set_lanes(warp, in->sources[0]) & set_lanes(warp, in->sources[1]) &
              set_lanes(warp, in->sources[2]) & set_lanes(warp, in->sources[3]);
    for (u32 i = 0; i < in->result_count; i++)
        mark_result(warp, in, in->results[i], lanes, set);
}

// Runs the chosen path until it reaches `meeting`, splits, waits or ends.
static void run_path(Warp *warp, const Instruction *code, u32 meeting)
{
    const u32 path_lanes = warp->running.lanes;
    u32 pc = warp->running.pc;
    while (pc < meeting) {
        const Instruction *in = &code[pc++];
        require_set(warp, in, in->guard, path_lanes);
        u32 lanes = path_lanes & read_predicate(warp, in->guard);
        if (!lanes)
            continue;
        if (!(in->traits & (JOINS_MASK | JOINS_WARP | STEERS))) {
            execute(warp, in, lanes);
            continue;
        }

        if (in->traits & (JOINS_MASK | JOINS_WARP) && lanes_needed(warp, in, lanes) & ~lanes) {
            park(warp, (Path){pc - 1, lanes, true});
            warp->running = (Path){pc, path_lanes & ~lanes};
            return;
        }
        warp->running.pc = pc;
        execute(warp, in, lanes);
        if (in->traits & STEERS && (warp->parked_count || warp->is_suspended || !warp->live_lanes))
            return;
        if (warp->running.lanes != path_lanes)
            return;
        pc = warp->running.pc;
    }
    warp->running.pc = pc;
}

void warp_run(Warp *warp)
{
    const Instruction *code = warp->block->launch->kernel->code.items;
    warp->is_suspended = false;
    while (warp->live_lanes && !warp->is_suspended)
        run_path(warp, code, choose_path(warp, code));
}
