// tests/sim/shared.h: the running block's shared memory, and who touched each byte of it since
// the last barrier.
#pragma once
#include "tests/sim/machine.h"

#define SHARED_SPACE_BYTES (DYNAMIC_SHARED_START + 228 * 1024)
#define SEVERAL_WARPS 0xFF
#define ALL_WARPS 0xFFFFFFFFu

typedef struct {
    u8 data[SHARED_SPACE_BYTES];
    // The padding keeps the four records of one byte out of the same cache set.
    u8 is_set[SHARED_SPACE_BYTES + 1088]; // 0xFF or 0.
    u8 writer[SHARED_SPACE_BYTES + 1088]; // 0, a warp's index plus one, or SEVERAL_WARPS.
    u8 reader[SHARED_SPACE_BYTES + 1088];
    u32 static_bytes;
    u32 dynamic_bytes;
} SharedMemory;

extern SharedMemory shared;

void shared_start_block(const KernelLaunch *launch);
// These warps (a bit for each) have met, so nothing that they did can race any more.
void shared_synchronize(u32 warps);

_Noreturn void shared_trap_address(Warp *warp, const Instruction *in, u32 lane, u64 address,
                                   u32 bytes);
void shared_note_mixed_read(Warp *warp, const Instruction *in, u32 lane, u32 address, u32 bytes);
void shared_note_mixed_write(Warp *warp, const Instruction *in, u32 lane, u32 address, u32 bytes,
                             const u8 *data);

INLINE u32 shared_check(Warp *warp, const Instruction *in, u32 lane, u64 address, u32 bytes)
{
    bool is_dynamic = address >= DYNAMIC_SHARED_START;
    u64 offset = address - (is_dynamic ? DYNAMIC_SHARED_START : SHARED_START);
    u64 limit = is_dynamic ? shared.dynamic_bytes : shared.static_bytes;
    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): no access is empty.
    if (__builtin_expect(offset >= limit || offset + bytes > limit || address % bytes, 0))
        shared_trap_address(warp, in, lane, address, bytes);
    return (u32)address;
}

// Up to eight records at once.
INLINE u64 shared_records(const u8 *records, u32 bytes)
{
    u64 value = 0;
    memcpy(&value, records, bytes);
    return value;
}

INLINE u64 repeat_byte(u8 value, u32 bytes)
{
    return 0x0101010101010101u * value >> (64 - 8 * bytes);
}

INLINE bool shared_is_set(u32 address, u32 bytes)
{
    u32 step = MIN(bytes, 8);
    bool is_set = true;
    for (u32 at = address; at < address + bytes; at += step)
        is_set &= shared_records(&shared.is_set[at], step) == repeat_byte(0xFF, step);
    return is_set;
}

// Traps if the read races with another warp's write.
INLINE void shared_note_read(Warp *warp, const Instruction *in, u32 lane, u32 address, u32 bytes)
{
    u32 step = MIN(bytes, 8);
    u64 own = repeat_byte((u8)(warp->index + 1), step);
    for (u32 i = 0; i < bytes; i += step) {
        u32 at = address + i;
        u64 writers = shared_records(&shared.writer[at], step);
        u64 readers = shared_records(&shared.reader[at], step);
        if ((writers && writers != own) || readers != repeat_byte((u8)readers, step)) {
            shared_note_mixed_read(warp, in, lane, at, step);
            continue;
        }
        readers = !readers || readers == own ? own : UINT64_MAX;
        memcpy(&shared.reader[at], &readers, step);
    }
}

// Traps if the write races with another warp's access.
INLINE void shared_note_write(Warp *warp, const Instruction *in, u32 lane, u32 address, u32 bytes,
                              const u8 *data)
{
    u32 step = MIN(bytes, 8);
    u64 own = repeat_byte((u8)(warp->index + 1), step);
    for (u32 i = 0; i < bytes; i += step) {
        u32 at = address + i;
        u64 writers = shared_records(&shared.writer[at], step);
        u64 readers = shared_records(&shared.reader[at], step);
        if ((writers && writers != own) || (readers && readers != own))
            shared_note_mixed_write(warp, in, lane, at, step, data + i);
        else
            memcpy(&shared.writer[at], &own, step);
    }
}
