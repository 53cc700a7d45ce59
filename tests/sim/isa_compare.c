// Comparisons, predicate logic and selection.
#include "tests/sim/floats.h"

// A predicate for each lane, and the lanes in which it is set.
typedef struct {
    u32 truth;
    u32 set;
} Truth;

INLINE Truth read_truth(const Warp *warp, Operand source)
{
    return (Truth){read_predicate(warp, source), set_lanes(warp, source)};
}

INLINE void write_truth(Warp *warp, const Instruction *in, u32 result, u32 lanes, Truth value)
{
    write_predicate(warp, in->results[result], lanes, value.truth);
    mark_result(warp, in, in->results[result], lanes, value.set);
}

// One side can settle an `and` or an `or`, whatever the other holds.
INLINE Truth combine(Combine how, Truth a, Truth b)
{
    u32 both = a.set & b.set;
    switch (how) {
    case COMBINE_AND:
        return (Truth){a.truth & b.truth, both | (a.set & ~a.truth) | (b.set & ~b.truth)};
    case COMBINE_OR:
        return (Truth){a.truth | b.truth, both | (a.set & a.truth) | (b.set & b.truth)};
    case COMBINE_XOR:
        return (Truth){a.truth ^ b.truth, both};
    default:
        return a;
    }
}

static void finish_setp(Warp *warp, const Instruction *in, u32 lanes, u32 truth)
{
    u32 set = set_lanes(warp, in->sources[0]) & set_lanes(warp, in->sources[1]);
    Truth other = read_truth(warp, in->sources[2]);
    write_truth(warp, in, 0, lanes, combine(in->is.combine, (Truth){truth, set}, other));
    if (in->result_count == 2)
        write_truth(warp, in, 1, lanes, combine(in->is.combine, (Truth){~truth, set}, other));
}

#define SETP_HANDLER(name, Cell, read)                                                  \
    static void name(Warp *warp, const Instruction *in, u32 lanes)                      \
    {                                                                                   \
        const Cell *as = values(warp, in->sources[0]);                                  \
        const Cell *bs = values(warp, in->sources[1]);                                  \
        u32 less = 0, equal = 0, greater = 0;                                           \
        EACH_LANE (lane) {                                                              \
            less |= (u32)(read(as[lane]) < read(bs[lane])) << lane;                     \
            equal |= (u32)(read(as[lane]) == read(bs[lane])) << lane;                   \
            greater |= (u32)(read(as[lane]) > read(bs[lane])) << lane;                  \
        }                                                                               \
        finish_setp(warp, in, lanes, holding(in->is.comparison, less, equal, greater)); \
    }

INLINE u32 holding(u32 comparison, u32 less, u32 equal, u32 greater)
{
    return (comparison & IS_LESS ? less : 0) | (comparison & IS_EQUAL ? equal : 0) |
           (comparison & IS_GREATER ? greater : 0) |
           (comparison & IS_UNORDERED ? ~(less | equal | greater) : 0);
}

SETP_HANDLER(setp_u16, u32, (u16))
SETP_HANDLER(setp_i16, u32, (i16))
SETP_HANDLER(setp_u32, u32, (u32))
SETP_HANDLER(setp_i32, u32, (i32))
SETP_HANDLER(setp_u64, u64, (u64))
SETP_HANDLER(setp_i64, u64, (i64))
SETP_HANDLER(setp_f32, f32, (f32))
SETP_HANDLER(setp_f64, f64, (f64))
SETP_HANDLER(setp_ftz, f32, flush_subnormal)
SETP_HANDLER(setp_f16, u32, widen_f16)
SETP_HANDLER(setp_bf16, u32, widen_bf16)

#define TESTP_HANDLER(name, condition)                             \
    static void name(Warp *warp, const Instruction *in, u32 lanes) \
    {                                                              \
        const f32 *as = values(warp, in->sources[0]);              \
        u32 truth = 0;                                             \
        EACH_LANE (lane)                                           \
            truth |= (u32)(bool)(condition(as[lane])) << lane;     \
        write_predicate(warp, in->results[0], lanes, truth);       \
    }

TESTP_HANDLER(testp_finite, isfinite)
TESTP_HANDLER(testp_infinite, isinf)
TESTP_HANDLER(testp_number, !isnan)
TESTP_HANDLER(testp_nan, isnan)

#define PREDICATE_HANDLER(name, how)                                                        \
    static void name(Warp *warp, const Instruction *in, u32 lanes)                          \
    {                                                                                       \
        Truth a = read_truth(warp, in->sources[0]);                                         \
        write_truth(warp, in, 0, lanes, combine(how, a, read_truth(warp, in->sources[1]))); \
    }

PREDICATE_HANDLER(mov_pred, COMBINE_NONE)
PREDICATE_HANDLER(and_pred, COMBINE_AND)
PREDICATE_HANDLER(or_pred, COMBINE_OR)
PREDICATE_HANDLER(xor_pred, COMBINE_XOR) // Also `not`, whose absent second source is true.

#define SELP_HANDLER(name, T)                                                               \
    static void name(Warp *warp, const Instruction *in, u32 lanes)                          \
    {                                                                                       \
        const T *as = values(warp, in->sources[0]);                                         \
        const T *bs = values(warp, in->sources[1]);                                         \
        Truth first = read_truth(warp, in->sources[2]);                                     \
        T out[LANES];                                                                       \
        EACH_LANE (lane)                                                                    \
            out[lane] = bs[lane] ^ ((as[lane] ^ bs[lane]) & -(T)(first.truth >> lane & 1)); \
        write_lanes(warp, in->results[0], lanes, out, sizeof(T));                           \
        u32 set = (set_lanes(warp, in->sources[0]) & first.truth) |                         \
                  (set_lanes(warp, in->sources[1]) & ~first.truth);                         \
        mark_result(warp, in, in->results[0], lanes, set &first.set);                       \
    }

SELP_HANDLER(selp_u32, u32)
SELP_HANDLER(selp_u64, u64)
LANEWISE(slct_i32, u32, u32, u32, i32, c >= 0 ? a : b)
LANEWISE(slct_f32, u32, u32, u32, f32, c >= 0 ? a : b)

#define SETP "setp.eq|ne|lt|le|gt|ge|lo|ls|hi|hs|equ|neu|ltu|leu|gtu|geu|num|nan.?and|or|xor"

const Opcode compare_opcodes[] = {
    {SETP ".u16|b16", "pssq?", setp_u16, TRACKS_UNSET},
    {SETP ".s16", "pssq?", setp_i16, TRACKS_UNSET},
    {SETP ".u32|b32", "pssq?", setp_u32, TRACKS_UNSET},
    {SETP ".s32", "pssq?", setp_i32, TRACKS_UNSET},
    {SETP ".u64|b64", "pssq?", setp_u64, TRACKS_UNSET},
    {SETP ".s64", "pssq?", setp_i64, TRACKS_UNSET},
    {SETP ".f32", "pssq?", setp_f32, TRACKS_UNSET},
    {SETP ".ftz.f32", "pssq?", setp_ftz, TRACKS_UNSET},
    {SETP ".f64", "pssq?", setp_f64, TRACKS_UNSET},
    {SETP ".f16", "pssq?", setp_f16, TRACKS_UNSET},
    {SETP ".bf16", "pssq?", setp_bf16, TRACKS_UNSET, 90},
    {"testp.finite.f32", "ps", testp_finite},
    {"testp.infinite.f32", "ps", testp_infinite},
    {"testp.number.f32", "ps", testp_number},
    {"testp.notanumber.f32", "ps", testp_nan},
    {"mov.pred", "pq", mov_pred, TRACKS_UNSET},
    {"not.pred", "pq", xor_pred, TRACKS_UNSET},
    {"and.pred", "pqq", and_pred, TRACKS_UNSET},
    {"or.pred", "pqq", or_pred, TRACKS_UNSET},
    {"xor.pred", "pqq", xor_pred, TRACKS_UNSET},
    {"selp.b16|u16|s16|b32|u32|s32|f32", "dssq", selp_u32, TRACKS_UNSET},
    {"selp.b64|u64|s64|f64", "dssq", selp_u64, TRACKS_UNSET},
    {"slct.b32|u32|s32|f32.s32", "dsss", slct_i32},
    {"slct.b32|u32|s32|f32.f32", "dsss", slct_f32},
    {0},
};
