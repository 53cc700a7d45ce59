// tests/sim/access.h: the addresses of an instruction's lanes, and the checks on global memory.
#pragma once
#include "tests/sim/machine.h"
#include "tests/sim/memory.h"

#define PREFETCH "L2::64B|L2::128B|L2::256B" // For an opcode's pattern.

_Noreturn static inline void trap_global(Warp *warp, const Instruction *in, u32 lane, u64 address,
                                         u32 bytes)
{
    const Allocation *allocation = allocation_of(address);
    if (!allocation->bytes)
        trap(warp, in, lane, CU_ILLEGAL_ADDRESS,
             "out-of-range access of %u bytes at 0x%lx, which is in no allocation", bytes, address);
    bool is_misaligned = memory_locate(address, bytes).host;
    trap(warp, in, lane, is_misaligned ? CU_MISALIGNED_ADDRESS : CU_ILLEGAL_ADDRESS,
         "%s access of %u bytes at 0x%lx, byte %ld of an allocation of %lu",
         is_misaligned ? "misaligned" : "out-of-range", bytes, address,
         (i64)offset_in(allocation, address), allocation->bytes);
}

INLINE Location locate_global(Warp *warp, const Instruction *in, u32 lane, u64 address, u32 bytes)
{
    Location location = memory_locate(address, bytes);
    if (__builtin_expect(!location.host || address & (bytes - 1), 0))
        trap_global(warp, in, lane, address, bytes);
    return location;
}

INLINE void require_awaited(Warp *warp, const Instruction *in, u32 lanes)
{
    if (lanes & ~warp->awaited_lanes)
        trap(warp, in, first_lane(lanes & ~warp->awaited_lanes), CU_LAUNCH_FAILED,
             "a global write before griddepcontrol.wait, while earlier kernels may still run");
}

INLINE void note_global_write(const Warp *warp, u64 address, u32 bytes)
{
    u32 *writers = memory_writer(address);
    for (u32 i = 0; i < (bytes + 3) / 4; i++)
        writers[i] = warp->block->launch_number;
}

// The lanes whose global read may come before earlier kernels have finished. The assembler is
// free to move a .nc load above griddepcontrol.wait.
INLINE u32 early_readers(const Warp *warp, const Instruction *in, u32 lanes)
{
    bool may_move = in->is.flags & HAS_NC && warp->block->launch->starts_early;
    return may_move ? lanes : lanes & ~warp->awaited_lanes;
}

INLINE void check_early_read(Warp *warp, const Instruction *in, u32 lane, u64 address, u32 bytes)
{
    const Block *block = warp->block;
    const u32 *writers = memory_writer(address);
    bool is_unfinished = false;
    for (u32 i = 0; i < (bytes + 3) / 4; i++)
        is_unfinished |= writers[i] >= block->first_unfinished;
    if (is_unfinished)
        trap(warp, in, lane, CU_LAUNCH_FAILED,
             "a read before griddepcontrol.wait, or with .nc, of what a kernel that may still be "
             "running writes");
}

// The space that an instruction's lanes address. A generic address goes by the first lane's.
static inline Space find_addresses(Warp *warp, const Instruction *in, u32 lanes,
                                   u64 addresses[LANES])
{
    Operand base = in->sources[0];
    require_set(warp, in, base, lanes);
    EACH_LANE (lane)
        addresses[lane] = base.is_wide ? ((const u64 *)values(warp, base))[lane] + (u64)in->offset
                                       : words(warp, base)[lane] + (u32)in->offset;
    if (in->is.space != SPACE_GENERIC)
        return in->is.space;
    if (addresses[first_lane(lanes)] - SHARED_WINDOW > UINT32_MAX)
        return SPACE_GLOBAL;
    EACH_LANE (lane)
        addresses[lane] -= SHARED_WINDOW;
    return SPACE_SHARED;
}
