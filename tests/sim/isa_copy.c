// Asynchronous copies. Their bytes land as late as the ISA allows.
#include "tests/sim/access.h"
#include "tests/sim/shared.h"

// The destination is unset from now until the wait.
static void cp_async(Warp *warp, const Instruction *in, u32 lanes)
{
    u64 addresses[LANES];
    find_addresses(warp, in, lanes, addresses);
    u32 bytes = *words(warp, in->sources[2]);
    if (bytes != 4 && bytes != 8 && bytes != 16)
        trap(warp, in, first_lane(lanes), CU_LAUNCH_FAILED, "cp.async copies 4, 8 or 16 bytes");
    Operand limit = in->sources[3];
    EACH_LANE_OF (lane, lanes) {
        u32 taken = bytes;
        if (in->source_count > 3 && limit.is_predicate)
            taken = read_predicate(warp, limit) >> lane & 1 ? 0 : bytes;
        else if (in->source_count > 3 && !limit.is_wide)
            taken = words(warp, limit)[lane];
        if (taken > bytes)
            trap(warp, in, lane, CU_LAUNCH_FAILED, "a source size of %u exceeds the copy's %u",
                 taken, bytes);

        AsyncCopy copy = {.address = shared_check(warp, in, lane, addresses[lane], bytes),
                          .group = warp->committed_groups[lane],
                          .bytes = (u8)bytes,
                          .lane = (u8)lane};
        if (taken) {
            u64 source = read_lane(warp, in->sources[1], lane) + (u64)in->second_offset;
            Location from = memory_locate(source, taken);
            if (!from.host || source & (bytes - 1))
                trap_global(warp, in, lane, source, taken);
            if (early_readers(warp, in, 1u << lane))
                check_early_read(warp, in, lane, source, taken);
            if (taken == 16)
                _mm_storeu_si128((__m128i *)copy.data, _mm_loadu_si128((const __m128i *)from.host) ^
                                                           _mm_set1_epi64x((i64)from.inversion));
            else
                memory_copy((Location){copy.data}, from, taken);
        }
        if (bytes == 16) {
            shared_note_write(warp, in, lane, copy.address, 16, copy.data);
            memset(&shared.is_set[copy.address], 0, 16);
        } else {
            shared_note_write(warp, in, lane, copy.address, bytes, copy.data);
            memset(&shared.is_set[copy.address], 0, bytes);
        }
        *APPEND(warp->copies) = copy;
    }
}

static void cp_async_commit(Warp *warp, const Instruction *in, u32 lanes)
{
    (void)in;
    EACH_LANE (lane)
        warp->committed_groups[lane] += lanes >> lane & 1;
}

INLINE void land(Warp *warp, const Instruction *in, const AsyncCopy *copy, u32 bytes)
{
    shared_note_write(warp, in, copy->lane, copy->address, bytes, copy->data);
    memcpy(&shared.data[copy->address], copy->data, bytes);
    memset(&shared.is_set[copy->address], 0xFF, bytes);
}

static void land_all_but(Warp *warp, const Instruction *in, u32 lanes, u32 newest_groups)
{
    u32 kept = 0;
    for (u32 i = 0; i < warp->copies.count; i++) {
        const AsyncCopy *copy = &warp->copies.items[i];
        if (!(lanes >> copy->lane & 1) ||
            copy->group + newest_groups >= warp->committed_groups[copy->lane])
            warp->copies.items[kept++] = *copy;
        else if (copy->bytes == 16)
            land(warp, in, copy, 16);
        else
            land(warp, in, copy, copy->bytes);
    }
    warp->copies.count = kept;
}

static void cp_async_wait_group(Warp *warp, const Instruction *in, u32 lanes)
{
    land_all_but(warp, in, lanes, *words(warp, in->sources[0]));
}

static void cp_async_wait_all(Warp *warp, const Instruction *in, u32 lanes)
{
    cp_async_commit(warp, in, lanes);
    land_all_but(warp, in, lanes, 0);
}

static void prefetch_bulk(Warp *warp, const Instruction *in, u32 lanes)
{
    u64 addresses[LANES];
    find_addresses(warp, in, lanes, addresses);
    EACH_LANE_OF (lane, lanes) {
        u32 bytes = words(warp, in->sources[1])[lane];
        if (bytes &&
            ((addresses[lane] | bytes) % 16 || !memory_locate(addresses[lane], bytes).host))
            trap_global(warp, in, lane, addresses[lane], bytes);
    }
}

const Opcode copy_opcodes[] = {
    {"cp.async.ca|cg.shared|shared::cta.global.*L2::cache_hint|" PREFETCH, "aawz?W?", cp_async,
     NEEDS_SET | TRACKS_UNSET},
    {"cp.async.commit_group", "", cp_async_commit},
    {"cp.async.wait_group", "w", cp_async_wait_group},
    {"cp.async.wait_all", "", cp_async_wait_all},
    {"cp.async.bulk.prefetch.L2.global.?L2::cache_hint", "awW?", prefetch_bulk, NEEDS_SET, 90},
    {0},
};
