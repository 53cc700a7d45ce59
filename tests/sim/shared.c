#include "tests/sim/shared.h"

_Alignas(64) SharedMemory shared;

static void clear(u8 *records)
{
    memset(records + SHARED_START, 0, shared.static_bytes);
    memset(records + DYNAMIC_SHARED_START, 0, shared.dynamic_bytes);
}

void shared_start_block(const KernelLaunch *launch)
{
    shared.static_bytes = launch->kernel->static_shared_bytes;
    shared.dynamic_bytes = launch->dynamic_shared_bytes;
    clear(shared.is_set);
    clear(shared.writer);
    clear(shared.reader);
}

static void forget_warps(u8 *records, u32 bytes, u32 warps)
{
    for (u32 i = 0; i < bytes; i++) {
        bool has_met = records[i] == SEVERAL_WARPS || warps >> ((records[i] - 1) & 31) & 1;
        records[i] = has_met ? 0 : records[i];
    }
}

void shared_synchronize(u32 warps)
{
    if (warps == ALL_WARPS) {
        clear(shared.writer);
        clear(shared.reader);
        return;
    }
    forget_warps(shared.writer + SHARED_START, shared.static_bytes, warps);
    forget_warps(shared.reader + SHARED_START, shared.static_bytes, warps);
    forget_warps(shared.writer + DYNAMIC_SHARED_START, shared.dynamic_bytes, warps);
    forget_warps(shared.reader + DYNAMIC_SHARED_START, shared.dynamic_bytes, warps);
}

static const char *describe(u64 address)
{
    static char text[96];
    bool is_dynamic = address >= DYNAMIC_SHARED_START - 4096;
    snprintf(text, sizeof text, "byte %ld of the %u bytes of %s shared memory",
             (i64)address - (is_dynamic ? DYNAMIC_SHARED_START : SHARED_START),
             is_dynamic ? shared.dynamic_bytes : shared.static_bytes,
             is_dynamic ? "dynamic" : "static");
    return text;
}

void shared_trap_address(Warp *warp, const Instruction *in, u32 lane, u64 address, u32 bytes)
{
    bool is_misaligned = address % bytes;
    trap(warp, in, lane, is_misaligned ? CU_MISALIGNED_ADDRESS : CU_ILLEGAL_ADDRESS,
         "%s access of %u bytes at %s", is_misaligned ? "misaligned" : "out-of-range", bytes,
         describe(address));
}

_Noreturn static void trap_race(Warp *warp, const Instruction *in, u32 lane, u32 address, u8 other,
                                const char *deed)
{
    char who[32] = "another warp";
    if (other != SEVERAL_WARPS)
        snprintf(who, sizeof who, "warp %u", other - 1);
    trap(warp, in, lane, CU_LAUNCH_FAILED, "race on %s: %s %s it, and no barrier came between",
         describe(address), who, deed);
}

void shared_note_mixed_read(Warp *warp, const Instruction *in, u32 lane, u32 address, u32 bytes)
{
    u8 own = (u8)(warp->index + 1);
    for (u32 at = address; at < address + bytes; at++) {
        u8 writer = shared.writer[at];
        if (writer && writer != own && writer != SEVERAL_WARPS)
            trap_race(warp, in, lane, at, writer, "wrote");
        shared.reader[at] = !shared.reader[at] || shared.reader[at] == own ? own : SEVERAL_WARPS;
    }
}

void shared_note_mixed_write(Warp *warp, const Instruction *in, u32 lane, u32 address, u32 bytes,
                             const u8 *data)
{
    u8 own = (u8)(warp->index + 1);
    for (u32 at = address; at < address + bytes; at++) {
        u8 writer = shared.writer[at];
        u8 reader = shared.reader[at];
        if (writer && writer != own) {
            // Warps may all write one value, such as a flag, and so may all write unset ones.
            if (shared.is_set[at] && shared.data[at] != data[at - address])
                trap_race(warp, in, lane, at, writer, "wrote");
            shared.writer[at] = SEVERAL_WARPS;
        } else if (reader && reader != own) {
            trap_race(warp, in, lane, at, reader, "read");
        } else {
            shared.writer[at] = own;
        }
    }
}
