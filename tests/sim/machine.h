// tests/sim/machine.h: a running block, and what an instruction's handler may do to it.
#pragma once
#include <immintrin.h>
#include <setjmp.h>

#include "tests/sim/program.h"

#define MAX_WARPS 32
#define BARRIERS 16
#define INLINE static inline __attribute__((always_inline))

#define EACH_LANE(lane) for (u32 lane = 0; lane < LANES; lane++)
#define EACH_LANE_OF(lane, lanes) \
    for (u32 left_ = (lanes), lane; left_ && (lane = first_lane(left_), true); left_ &= left_ - 1)

INLINE u32 first_lane(u32 lanes)
{
    return (u32)__builtin_ctz(lanes);
}

typedef struct {
    Kernel *kernel;
    u32 grid[3];
    u32 block[3];
    u32 dynamic_shared_bytes;
    bool starts_early; // Launched with programmatic stream serialization.
    u8 *parameters;
} KernelLaunch;

// Runs every block. A trap is printed, and its error returned.
CuResult launch_run(const KernelLaunch *launch);
// Every kernel so far has finished, even for a next one that starts early.
void launch_note_idle(void);

typedef struct {
    _Alignas(32) u32 words[LANES];
} Row;

// Lanes that are at the same instruction.
typedef struct {
    u32 pc;
    u32 lanes;
    bool is_waiting; // For other lanes of its warp.
} Path;

// Where an unset value was first read.
typedef struct {
    const Instruction *in; // NULL if the register itself was never written.
    u32 row;               // ROW_TRUE if it came from shared memory or from an absent lane.
} Origin;

// One lane's cp.async.
typedef struct {
    u8 data[16];
    u32 address;
    u32 group;
    u8 bytes;
    u8 lane;
} AsyncCopy;

typedef struct {
    u32 arrived; // A bit for each warp.
    u32 waiting;
    u32 threads; // 0 for the whole block.
    const Instruction *in;
    u32 voters; // For bar.red.
    u32 votes;
} Barrier;

typedef struct Block Block;

struct Warp {
    Row *rows;
    u32 *set_lanes;  // [row]
    Origin *origins; // [row]
    bool has_origins;
    Block *block;
    u32 index;
    u32 live_lanes;
    u32 awaited_lanes;    // Those that may write global memory.
    u64 stored_at[LANES]; // Each lane's latest global store, which a fence can hand on.
    u8 stored_bytes[LANES];

    Path running;
    Path parked[LANES];
    u32 parked_count;
    bool is_suspended; // Until its next turn.
    u32 backward_branches;
    const Instruction *barrier; // The last that it waited at.

    LIST(AsyncCopy) copies;
    u32 committed_groups[LANES];
};

struct Block {
    const KernelLaunch *launch;
    u32 launch_number;
    u32 first_unfinished; // Launches from this one on may still run before griddepcontrol.wait.
    u32 id[3];
    u32 warp_count;
    u32 live_warps;          // A bit for each.
    bool has_awaited;        // In any block so far.
    bool has_released_early; // Likewise: some thread ran launch_dependents before its wait.
    bool has_released;       // In this block.
    Barrier barriers[BARRIERS];
    Warp warps[MAX_WARPS];
    CuResult trap;
    jmp_buf on_trap;
};

// Runs until the warp ends, reaches a barrier or has had a fair turn.
void warp_run(Warp *warp);
// Sends some of the running lanes to `pc`.
void warp_branch(Warp *warp, u32 lanes, u32 pc);
void warp_exit(Warp *warp, u32 lanes);

// Completes the barrier if every warp that it waits for has arrived.
void barrier_try_release(Block *block, Barrier *barrier);

PRINTF_LIKE(5, 6)
_Noreturn void trap(Warp *warp, const Instruction *in, u32 lane, CuResult error, const char *format,
                    ...);
_Noreturn void trap_unset(Warp *warp, const Instruction *in, Operand source, u32 lanes);
void require_whole_warp(Warp *warp, const Instruction *in, u32 lanes);
Handler nothing; // For an instruction that has no effect here.
void note_origin(Warp *warp, const Instruction *in, Operand result, u32 unset_lanes);

INLINE void *values(const Warp *warp, Operand operand)
{
    return &warp->rows[operand.row];
}

INLINE u32 *words(const Warp *warp, Operand operand)
{
    return warp->rows[operand.row].words;
}

INLINE u32 set_lanes(const Warp *warp, Operand operand)
{
    return warp->set_lanes[operand.row];
}

INLINE void require_set(Warp *warp, const Instruction *in, Operand source, u32 lanes)
{
    if (__builtin_expect(lanes & ~set_lanes(warp, source), 0))
        trap_unset(warp, in, source, lanes & ~set_lanes(warp, source));
}

// Records that `lanes` of a result were written, and which of them hold a real value.
INLINE void mark_result(Warp *warp, const Instruction *in, Operand result, u32 lanes, u32 set)
{
    if (__builtin_expect(lanes & ~set, 0))
        note_origin(warp, in, result, lanes & ~set);
    warp->set_lanes[result.row] = (set_lanes(warp, result) & ~lanes) | (set & lanes);
}

// A value narrower than its row may have anything in its upper bits.
INLINE u64 read_lane(const Warp *warp, Operand source, u32 lane)
{
    return source.is_wide ? ((const u64 *)values(warp, source))[lane] : words(warp, source)[lane];
}

INLINE void write_lane(Warp *warp, Operand result, u32 lane, u64 value)
{
    if (result.is_wide)
        ((u64 *)values(warp, result))[lane] = value;
    else
        words(warp, result)[lane] = (u32)value;
}

INLINE u32 read_predicate(const Warp *warp, Operand source)
{
    return *words(warp, source) ^ -(u32)source.is_negated;
}

INLINE void write_predicate(Warp *warp, Operand result, u32 lanes, u32 truth)
{
    *words(warp, result) = (*words(warp, result) & ~lanes) | (truth & lanes);
}

// Copies `lanes` of 32 values, each of 4 or 8 bytes.
INLINE void write_lanes(Warp *warp, Operand result, u32 lanes, const void *from, u64 value_bytes)
{
    __m256i *to = values(warp, result);
    const __m256i *vectors = from;
    u32 count = (u32)value_bytes;
    if (__builtin_expect(lanes == ALL_LANES, 1)) {
        for (u32 i = 0; i < count; i++)
            to[i] = _mm256_loadu_si256(&vectors[i]);
        return;
    }
    __m256i bits = value_bytes == 4 ? _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128)
                                    : _mm256_setr_epi32(1, 1, 2, 2, 4, 4, 8, 8);
    for (u32 i = 0; i < count; i++, lanes >>= LANES / count) {
        __m256i chosen = _mm256_cmpeq_epi32(_mm256_set1_epi32((int)lanes) & bits, bits);
        to[i] = _mm256_blendv_epi8(to[i], _mm256_loadu_si256(&vectors[i]), chosen);
    }
}

INLINE i64 sign_extend(u64 value, u32 bits)
{
    return (i64)(value << (64 - bits)) >> (64 - bits);
}

// The low bits of `value` as an integer of that type.
INLINE u64 extend(u64 value, const Type *type)
{
    if (type->kind == KIND_SIGNED)
        return (u64)sign_extend(value, type->bits);
    return value & UINT64_MAX >> (64 - type->bits);
}

// How a row stores a value of each C type.
typedef u32 Cell_u16, Cell_i16, Cell_u32, Cell_i32;
typedef u64 Cell_u64, Cell_i64;
typedef f32 Cell_f32;
typedef f64 Cell_f64;

// Defines a handler whose result, in each lane, is an expression of its sources a, b, c and d.
// The expression is evaluated in idle lanes too, so it must be safe for any values.
#define LANEWISE(name, Result, A, B, C, expression)                   \
    static void name(Warp *warp, const Instruction *in, u32 lanes)    \
    {                                                                 \
        const Cell_##A *as = values(warp, in->sources[0]);            \
        const Cell_##B *bs = values(warp, in->sources[1]);            \
        const Cell_##C *cs = values(warp, in->sources[2]);            \
        const u32 *ds = words(warp, in->sources[3]);                  \
        Cell_##Result out[LANES];                                     \
        EACH_LANE (lane) {                                            \
            __attribute__((unused)) A a = (A)as[lane];                \
            __attribute__((unused)) B b = (B)bs[lane];                \
            __attribute__((unused)) C c = (C)cs[lane];                \
            __attribute__((unused)) u32 d = ds[lane];                 \
            out[lane] = (Cell_##Result)(Result)(expression);          \
        }                                                             \
        write_lanes(warp, in->results[0], lanes, out, sizeof out[0]); \
    }

#define WORDWISE(name, expression) LANEWISE(name, u32, u32, u32, u32, expression)
