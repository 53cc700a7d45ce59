// Loads, stores, atomics and fences.
#include "tests/sim/access.h"
#include "tests/sim/floats.h"
#include "tests/sim/shared.h"

#define MAX_ACCESS_BYTES 32

INLINE u64 read_bytes(const u8 *from, u32 bytes)
{
    u64 value = 0;
    memcpy(&value, from, bytes);
    return value;
}

INLINE void load_lane(Warp *warp, const Instruction *in, u32 lane, Location from, u32 size,
                      u32 count, bool is_plain)
{
    for (u32 i = 0; i < count; i++) {
        u64 value = read_bytes(from.host + (u64)i * size, size) ^ from.inversion;
        if (is_plain)
            words(warp, in->results[i])[lane] = (u32)value;
        else
            write_lane(warp, in->results[i], lane, extend(value, in->is.type));
    }
}

// `is_plain`: 32-bit elements go to 32-bit registers.
INLINE void load(Warp *warp, const Instruction *in, u32 lanes, u32 size, u32 count, bool is_plain)
{
    u64 addresses[LANES];
    Space space = find_addresses(warp, in, lanes, addresses);
    u32 unset[MAX_RESULTS] = {0};
    u32 bytes = size * count;
    if (space == SPACE_GLOBAL) {
        EACH_LANE_OF (lane, lanes)
            load_lane(warp, in, lane, locate_global(warp, in, lane, addresses[lane], bytes), size,
                      count, is_plain);
        EACH_LANE_OF (lane, early_readers(warp, in, lanes))
            check_early_read(warp, in, lane, addresses[lane], bytes);
    } else {
        EACH_LANE_OF (lane, lanes) {
            u32 address = shared_check(warp, in, lane, addresses[lane], bytes);
            if (!(in->is.flags & HAS_ORDERING))
                shared_note_read(warp, in, lane, address, bytes);
            if (!shared_is_set(address, bytes))
                for (u32 i = 0; i < count; i++)
                    unset[i] |= (u32)!shared_is_set(address + i * size, size) << lane;
            load_lane(warp, in, lane, (Location){&shared.data[address]}, size, count, is_plain);
        }
    }
    for (u32 i = 0; i < count; i++)
        mark_result(warp, in, in->results[i], lanes, ~unset[i]);
}

INLINE void store(Warp *warp, const Instruction *in, u32 lanes, u32 size, u32 count, bool is_plain)
{
    u64 addresses[LANES];
    Space space = find_addresses(warp, in, lanes, addresses);
    const Operand *elements = &in->sources[1];
    u32 bytes = size * count;
    if (space == SPACE_GLOBAL) {
        // No kernel reads what another writes to mapped host memory, which is kept uninverted.
        if (lanes && allocation_of(addresses[first_lane(lanes)])->inversion)
            require_awaited(warp, in, lanes);
        for (u32 i = 0; i < count; i++)
            require_set(warp, in, elements[i], lanes);
    }
    EACH_LANE_OF (lane, lanes) {
        Location to = {0};
        if (space == SPACE_GLOBAL) {
            to = locate_global(warp, in, lane, addresses[lane], bytes);
            note_global_write(warp, addresses[lane], bytes);
            warp->stored_at[lane] = addresses[lane];
            warp->stored_bytes[lane] = (u8)bytes;
        }
        u8 data[2 * MAX_ACCESS_BYTES];
        for (u32 i = 0; i < count; i++) {
            u64 value =
                is_plain ? words(warp, elements[i])[lane] : read_lane(warp, elements[i], lane);
            value ^= to.inversion;
            memcpy(data + (u64)i * size, &value, size);
        }
        if (space != SPACE_GLOBAL) {
            u32 address = shared_check(warp, in, lane, addresses[lane], bytes);
            if (!(in->is.flags & HAS_ORDERING))
                shared_note_write(warp, in, lane, address, bytes, data);
            for (u32 i = 0; i < count; i++)
                memset(&shared.is_set[address + i * size],
                       -(int)(set_lanes(warp, elements[i]) >> lane & 1), size);
            to.host = &shared.data[address];
        }
        memcpy(to.host, data, bytes);
    }
}

// Compiles an access once for each frequent shape.
#define BY_SHAPE(access, first_element)                        \
    do {                                                       \
        u32 size = in->is.type->bits / 8;                      \
        u32 count = in->is.vector;                             \
        bool is_plain = size == 4 && !(first_element).is_wide; \
        if (is_plain && count == 1)                            \
            access(warp, in, lanes, 4, 1, true);               \
        else if (is_plain && count == 2)                       \
            access(warp, in, lanes, 4, 2, true);               \
        else if (is_plain && count == 4)                       \
            access(warp, in, lanes, 4, 4, true);               \
        else if (size == 1 && count == 1)                      \
            access(warp, in, lanes, 1, 1, false);              \
        else if (size == 2 && count == 1)                      \
            access(warp, in, lanes, 2, 1, false);              \
        else                                                   \
            access(warp, in, lanes, size, count, false);       \
    } while (0)

static void ld(Warp *warp, const Instruction *in, u32 lanes)
{
    BY_SHAPE(load, in->results[0]);
}

static void st(Warp *warp, const Instruction *in, u32 lanes)
{
    BY_SHAPE(store, in->sources[1]);
}

static void ld_param(Warp *warp, const Instruction *in, u32 lanes)
{
    const KernelLaunch *launch = warp->block->launch;
    u32 size = in->is.type->bits / 8;
    u32 bytes = size * in->is.vector;
    u32 leader = first_lane(lanes);
    u64 offset = (u32)(read_lane(warp, in->sources[0], leader) + (u64)in->offset);
    if (offset + bytes > launch->kernel->parameter_bytes || offset % bytes)
        trap(warp, in, leader, CU_ILLEGAL_ADDRESS,
             "out-of-range or misaligned parameter at byte %lu", offset);
    for (u32 i = 0; i < in->result_count; i++) {
        u64 value =
            extend(read_bytes(launch->parameters + offset + (u64)i * size, size), in->is.type);
        u64 pair = in->results[i].is_wide ? value : value << 32 | (u32)value;
        u64 out[LANES];
        EACH_LANE (lane)
            out[lane] = pair;
        if (in->results[i].is_wide)
            write_lanes(warp, in->results[i], lanes, out, 8);
        else
            write_lanes(warp, in->results[i], lanes, out, 4);
    }
}

typedef u64 Update(u64 old, u64 b, u64 c, const Type *type);

// Atomics race with plain writes of other warps, but not with each other.
static void update(Warp *warp, const Instruction *in, u32 lanes, Update *new_value)
{
    u64 addresses[LANES];
    Space space = find_addresses(warp, in, lanes, addresses);
    const Type *type = in->is.type;
    u32 bytes = type->bits / 8;
    if (space == SPACE_GLOBAL)
        require_awaited(warp, in, lanes);
    EACH_LANE_OF (lane, lanes) {
        Location at;
        if (space == SPACE_GLOBAL) {
            at = locate_global(warp, in, lane, addresses[lane], bytes);
            note_global_write(warp, addresses[lane], bytes);
        } else {
            u32 address = shared_check(warp, in, lane, addresses[lane], bytes);
            shared_note_read(warp, in, lane, address, bytes);
            if (!shared_is_set(address, bytes))
                trap(warp, in, lane, CU_LAUNCH_FAILED,
                     "an atomic on shared memory that was never written");
            at = (Location){&shared.data[address]};
        }
        u64 old = extend(read_bytes(at.host, bytes) ^ at.inversion, type);
        u64 b = extend(read_lane(warp, in->sources[1], lane), type);
        u64 value = new_value(old, b, read_lane(warp, in->sources[2], lane), type) ^ at.inversion;
        memcpy(at.host, &value, bytes);
        if (in->result_count)
            write_lane(warp, in->results[0], lane, old);
    }
}

#define ATOMIC_HANDLER(name, expression)                             \
    static u64 name##_value(u64 old, u64 b, u64 c, const Type *type) \
    {                                                                \
        (void)old, (void)c, (void)type;                              \
        return expression;                                           \
    }                                                                \
    static void name(Warp *warp, const Instruction *in, u32 lanes)   \
    {                                                                \
        update(warp, in, lanes, name##_value);                       \
    }

static bool is_below(u64 a, u64 b, const Type *type)
{
    return type->kind == KIND_SIGNED ? (i64)a < (i64)b : a < b;
}

ATOMIC_HANDLER(atom_add, old + b)
ATOMIC_HANDLER(atom_add_f32, f32_bits(f32_from_bits((u32)old) + f32_from_bits((u32)b)))
ATOMIC_HANDLER(atom_min, is_below(b, old, type) ? b : old)
ATOMIC_HANDLER(atom_max, is_below(old, b, type) ? b : old)
ATOMIC_HANDLER(atom_inc, old >= b ? 0 : old + 1)
ATOMIC_HANDLER(atom_dec, old == 0 || old > b ? b : old - 1)
ATOMIC_HANDLER(atom_and, (old & b))
ATOMIC_HANDLER(atom_or, old | b)
ATOMIC_HANDLER(atom_xor, old ^ b)
ATOMIC_HANDLER(atom_exch, b)
ATOMIC_HANDLER(atom_cas, old == b ? c : old)

// The next kernel cannot start before this block lets it, so it sees what is fenced by then.
static void fence_for_gpu(Warp *warp, const Instruction *in, u32 lanes)
{
    (void)in;
    if (warp->block->has_released)
        return;
    EACH_LANE_OF (lane, lanes)
        for (u32 word = 0; word < warp->stored_bytes[lane] / 4u; word++)
            memory_writer(warp->stored_at[lane])[word] = 0;
}

LANEWISE(create_policy, u64, u32, u32, u32, 0)

#define SPACES ".?global|shared|shared::cta"
#define SCOPES ".?cta|gpu|sys"
#define EVICTION                                                                           \
    "L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate|" \
    "L2::evict_normal|L2::evict_first|L2::evict_last|L2::cache_hint"
#define TYPES ".b8|u8|s8|b16|u16|s16|b32|u32|s32|f32|b64|u64|s64|f64"
#define LD \
    "ld" SPACES SCOPES ".?weak|volatile|relaxed|acquire.*nc|ca|cg|cs|lu|cv|" EVICTION "|" PREFETCH
#define ST "st" SPACES SCOPES ".?weak|volatile|relaxed|release.*wb|cg|cs|wt|" EVICTION
#define ATOMIC SPACES SCOPES ".?relaxed|acquire|release|acq_rel."
// clang-format off
#define ATOM_AND_RED(operation, handler)                  \
    {"atom" ATOMIC operation, "das", handler, NEEDS_SET}, \
    {"red" ATOMIC operation, "as", handler, NEEDS_SET}
// clang-format on

const Opcode memory_opcodes[] = {
    {"ld.param.?v2|v4" TYPES, "xva", ld_param, NEEDS_SET},
    {LD ".?v2|v4" TYPES, "xvaW?", ld, TRACKS_UNSET},
    {ST ".?v2|v4" TYPES, "ayvW?", st, TRACKS_UNSET},
    {LD ".v8.b32|u32|s32|f32", "xvaW?", ld, TRACKS_UNSET, 120},
    {ST ".v8.b32|u32|s32|f32", "ayvW?", st, TRACKS_UNSET, 120},
    ATOM_AND_RED("add.u32|s32|u64", atom_add),
    ATOM_AND_RED("add.f32", atom_add_f32),
    ATOM_AND_RED("min.u32|s32|u64|s64", atom_min),
    ATOM_AND_RED("max.u32|s32|u64|s64", atom_max),
    ATOM_AND_RED("inc.u32", atom_inc),
    ATOM_AND_RED("dec.u32", atom_dec),
    ATOM_AND_RED("and.b32|b64", atom_and),
    ATOM_AND_RED("or.b32|b64", atom_or),
    ATOM_AND_RED("xor.b32|b64", atom_xor),
    {"atom" ATOMIC "exch.b32|b64", "das", atom_exch, NEEDS_SET},
    {"atom" ATOMIC "cas.b32|b64", "dass", atom_cas, NEEDS_SET},
    // Hints and fences: memory here has no cache, and one order.
    {"prefetch.?global.L1|L2|L2::evict_last|L2::evict_normal", "a", nothing, NEEDS_SET},
    {"createpolicy.fractional.*" EVICTION "|L2::evict_unchanged.b64", "dw?", create_policy},
    {"fence.?sc|acq_rel|release.gpu|sys", "", fence_for_gpu},
    {"fence.?sc|acq_rel|acquire|release.cta|gpu|sys", "", nothing},
    {"fence.proxy.async.?shared::cta", "", nothing, 0, 90},
    {"membar.cta|gl|sys", "", nothing},
    {0},
};
