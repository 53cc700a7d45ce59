// Instructions that exchange values between a warp's lanes. Each lane names its group in the last
// source; lanes that have exited do not count.
#include "tests/sim/machine.h"

typedef enum {
    SHUFFLE_UP,
    SHUFFLE_DOWN,
    SHUFFLE_BUTTERFLY,
    SHUFFLE_INDEX
} Shuffle;

INLINE void shuffle(Warp *warp, const Instruction *in, u32 lanes, Shuffle mode)
{
    const u32 *from = words(warp, in->sources[0]);
    const u32 *bs = words(warp, in->sources[1]);
    const u32 *cs = words(warp, in->sources[2]);
    const u32 *members = words(warp, in->sources[3]);
    u32 offered = set_lanes(warp, in->sources[0]) & lanes;
    u32 sources[LANES];
    u32 in_range = 0;
    u32 set = 0;
    EACH_LANE (lane) {
        u32 b = bs[lane] & 31;
        u32 segment = cs[lane] >> 8 & 31;
        i32 bound = (i32)((lane & segment) | (cs[lane] & 31 & ~segment));
        i32 source = (i32)(mode == SHUFFLE_UP          ? lane - b
                           : mode == SHUFFLE_DOWN      ? lane + b
                           : mode == SHUFFLE_BUTTERFLY ? lane ^ b
                                                       : (lane & segment) | (b & ~segment));
        u32 is_in_range = mode == SHUFFLE_UP ? source >= bound : source <= bound;
        sources[lane] = is_in_range ? (u32)source : lane;
        in_range |= is_in_range << lane;
        set |= ((offered & members[lane]) >> sources[lane] & 1) << lane;
    }
    u32 out[LANES];
    EACH_LANE (lane)
        out[lane] = from[sources[lane]];

    u32 steered = set_lanes(warp, in->sources[1]) & set_lanes(warp, in->sources[2]);
    write_lanes(warp, in->results[0], lanes, out, 4);
    mark_result(warp, in, in->results[0], lanes, set & steered);
    if (in->result_count == 2) {
        write_predicate(warp, in->results[1], lanes, in_range);
        mark_result(warp, in, in->results[1], lanes, steered);
    }
}

#define SHUFFLE_HANDLER(name, mode)                                \
    static void name(Warp *warp, const Instruction *in, u32 lanes) \
    {                                                              \
        shuffle(warp, in, lanes, mode);                            \
    }

SHUFFLE_HANDLER(shfl_up, SHUFFLE_UP)
SHUFFLE_HANDLER(shfl_down, SHUFFLE_DOWN)
SHUFFLE_HANDLER(shfl_bfly, SHUFFLE_BUTTERFLY)
SHUFFLE_HANDLER(shfl_idx, SHUFFLE_INDEX)

// The lanes whose whole group has a set first source.
static u32 lanes_with_set_group(const Warp *warp, const Instruction *in, u32 lanes)
{
    const u32 *members = words(warp, in->sources[1]);
    u32 unset = lanes & ~set_lanes(warp, in->sources[0]);
    u32 set = 0;
    EACH_LANE (lane)
        set |= (u32) !(members[lane] & unset) << lane;
    return set;
}

#define VOTE_HANDLER(name, condition)                               \
    static void name(Warp *warp, const Instruction *in, u32 lanes)  \
    {                                                               \
        u32 truth = 0;                                              \
        EACH_LANE (lane) {                                          \
            u32 group = words(warp, in->sources[1])[lane] & lanes;  \
            u32 yes = read_predicate(warp, in->sources[0]) & group; \
            truth |= (u32)(condition) << lane;                      \
        }                                                           \
        u32 set = lanes_with_set_group(warp, in, lanes);            \
        write_predicate(warp, in->results[0], lanes, truth);        \
        mark_result(warp, in, in->results[0], lanes, set);          \
    }

VOTE_HANDLER(vote_all, yes == group)
VOTE_HANDLER(vote_any, yes != 0)
VOTE_HANDLER(vote_uni, yes == group || yes == 0)

static void write_group_results(Warp *warp, const Instruction *in, u32 lanes, const u32 *out)
{
    u32 set = lanes_with_set_group(warp, in, lanes);
    write_lanes(warp, in->results[0], lanes, out, 4);
    for (u32 i = 0; i < in->result_count; i++)
        mark_result(warp, in, in->results[i], lanes, set);
}

static void vote_ballot(Warp *warp, const Instruction *in, u32 lanes)
{
    u32 out[LANES];
    EACH_LANE (lane)
        out[lane] =
            read_predicate(warp, in->sources[0]) & words(warp, in->sources[1])[lane] & lanes;
    write_group_results(warp, in, lanes, out);
}

static u32 equal_lanes(const Warp *warp, const Instruction *in, u32 lanes, u32 lane)
{
    u32 equal = 0;
    EACH_LANE (other)
        equal |=
            (u32)(read_lane(warp, in->sources[0], other) == read_lane(warp, in->sources[0], lane))
            << other;
    return equal & words(warp, in->sources[1])[lane] & lanes;
}

static void match_any(Warp *warp, const Instruction *in, u32 lanes)
{
    u32 out[LANES];
    EACH_LANE (lane)
        out[lane] = equal_lanes(warp, in, lanes, lane);
    write_group_results(warp, in, lanes, out);
}

static void match_all(Warp *warp, const Instruction *in, u32 lanes)
{
    u32 out[LANES];
    u32 truth = 0;
    EACH_LANE (lane) {
        u32 group = words(warp, in->sources[1])[lane] & lanes;
        bool all_equal = equal_lanes(warp, in, lanes, lane) == group;
        out[lane] = all_equal ? group : 0;
        truth |= (u32)all_equal << lane;
    }
    if (in->result_count == 2)
        write_predicate(warp, in->results[1], lanes, truth);
    write_group_results(warp, in, lanes, out);
}

#define REDUX_HANDLER(name, T, expression)                                     \
    static void name(Warp *warp, const Instruction *in, u32 lanes)             \
    {                                                                          \
        const T *from = values(warp, in->sources[0]);                          \
        u32 out[LANES] = {0};                                                  \
        for (u32 left = lanes; left;) {                                        \
            u32 group = words(warp, in->sources[1])[first_lane(left)] & lanes; \
            T a = from[first_lane(group)];                                     \
            EACH_LANE_OF (lane, group & (group - 1)) {                         \
                T b = from[lane];                                              \
                a = (expression);                                              \
            }                                                                  \
            EACH_LANE_OF (lane, group)                                         \
                out[lane] = (u32)a;                                            \
            left &= ~group;                                                    \
        }                                                                      \
        write_group_results(warp, in, lanes, out);                             \
    }

REDUX_HANDLER(redux_add, u32, a + b)
REDUX_HANDLER(redux_min_u32, u32, MIN(a, b))
REDUX_HANDLER(redux_max_u32, u32, MAX(a, b))
REDUX_HANDLER(redux_min_i32, i32, MIN(a, b))
REDUX_HANDLER(redux_max_i32, i32, MAX(a, b))
REDUX_HANDLER(redux_and, u32, (a & b))
REDUX_HANDLER(redux_or, u32, a | b)
REDUX_HANDLER(redux_xor, u32, a ^ b)

WORDWISE(activemask, lanes)

#define COLLECTIVE (JOINS_MASK | TRACKS_UNSET)

const Opcode collective_opcodes[] = {
    {"shfl.sync.up.b32", "dssss", shfl_up, COLLECTIVE},
    {"shfl.sync.down.b32", "dssss", shfl_down, COLLECTIVE},
    {"shfl.sync.bfly.b32", "dssss", shfl_bfly, COLLECTIVE},
    {"shfl.sync.idx.b32", "dssss", shfl_idx, COLLECTIVE},
    {"vote.sync.all.pred", "pqw", vote_all, COLLECTIVE},
    {"vote.sync.any.pred", "pqw", vote_any, COLLECTIVE},
    {"vote.sync.uni.pred", "pqw", vote_uni, COLLECTIVE},
    {"vote.sync.ballot.b32", "rqw", vote_ballot, COLLECTIVE},
    {"match.any.sync.b32|b64", "rsw", match_any, COLLECTIVE},
    {"match.all.sync.b32|b64", "rsw", match_all, COLLECTIVE},
    {"redux.sync.add.u32|s32", "dsw", redux_add, COLLECTIVE},
    {"redux.sync.min.u32", "dsw", redux_min_u32, COLLECTIVE},
    {"redux.sync.max.u32", "dsw", redux_max_u32, COLLECTIVE},
    {"redux.sync.min.s32", "dsw", redux_min_i32, COLLECTIVE},
    {"redux.sync.max.s32", "dsw", redux_max_i32, COLLECTIVE},
    {"redux.sync.and.b32", "dsw", redux_and, COLLECTIVE},
    {"redux.sync.or.b32", "dsw", redux_or, COLLECTIVE},
    {"redux.sync.xor.b32", "dsw", redux_xor, COLLECTIVE},
    {"activemask.b32", "r", activemask},
    {0},
};
