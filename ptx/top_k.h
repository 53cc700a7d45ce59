// ptx/top_k.h: one warp picks the largest of $EXPERTS router logits, best first. A lane holds every
// 32nd logit as an unsigned key of the same order, or 0 when it has none. A key's last five bits
// give way to its place in the lane, so logits that differ only in those tie, and the lower id wins.
// NaN sorts above or below all numbers, so an id is always in range.
#pragma once

#define TOP_K_REGISTERS .reg .b32 key0_<4>, key1_<4>, key2_<4>, key3_<4>, \
                                  key4_<4>, key5_<4>, key6_<4>, key7_<4>;

// Applies M(key, i, place, ...) to the keys that $EXPERTS needs, in groups of four.
#define EACH_KEY(M, ...) REP8(KEY_GROUP, M, __VA_ARGS__)
#define KEY_GROUP(group, M, ...) {                     \
    SKIP_UNLESS(128 * group < $EXPERTS, unused_)       \
    M(key##group##_0, 0, (4 * group), __VA_ARGS__)     \
    M(key##group##_1, 1, (4 * group + 1), __VA_ARGS__) \
    M(key##group##_2, 2, (4 * group + 2), __VA_ARGS__) \
    M(key##group##_3, 3, (4 * group + 3), __VA_ARGS__) \
unused_: }

// `at` is the lane's first. The logits come past L1, which may hold an earlier layer's.
#define LOGIT_LOAD(logit, exists, place, at, lane)             \
    setp.lt.s32 exists, lane, $EXPERTS - 32 * place;           \
    mov.b32     logit, 0;                                      \
    @exists ld.global.cg.b32 logit, [at + 128 * place];
#define KEY_LOAD(key, i, place, at, lane) {                    \
    .reg .pred exists_;                                        \
    .reg .b32  flip_;                                          \
    LOGIT_LOAD(key, exists_, place, at, lane)                  \
    add.f32     key, key, 0.0; /* -0 ties with 0. */           \
    shr.s32     flip_, key, 31;                                \
    or.b32      flip_, flip_, 0x80000000;                      \
    xor.b32     key, key, flip_;                               \
    max.u32     key, key, 32;                                  \
    or.b32      key, key, 31;                                  \
    sub.u32     key, key, place;                               \
    selp.u32    key, key, 0, exists_; }

// The lane's largest key below `bound`, or 0; a bound of 0 is none. Less the bound, exactly those
// keys wrap round to the top.
#define KEY_BELOW(result, bound) {                             \
    .reg .u32 most_<4>, less_;                                 \
    neg.s32 less_, bound;                                      \
    REP4(MOST_BEGIN, 0)                                        \
    EACH_KEY(KEY_CONSIDER, 0)                                  \
    max.u32 most_0, most_0, most_1;                            \
    max.u32 most_2, most_2, most_3;                            \
    max.u32 most_0, most_0, most_2;                            \
    add.u32 result, most_0, bound; }
#define MOST_BEGIN(i, unused) mov.u32 most_##i, less_;
#define KEY_CONSIDER(key, i, place, unused) {                  \
    .reg .u32 wrapped_;                                        \
    add.u32 wrapped_, key, less_;                              \
    max.u32 most_##i, most_##i, wrapped_; }

// Lane r <= `last_rank` gets the id of rank r, and as `chosen` the one to use: `replayed` is NULL,
// or has those.
#define ROUTE_CHOOSE(chosen, id, logits, replayed, lane, last_rank) {  \
    TOP_K_REGISTERS                                                    \
    .reg .u64  at_;                                                    \
    .reg .u32  rank_, mine_, next_, best_, holders_, key_, lower_;     \
    .reg .pred replays_, wins_, takes_, more_;                         \
    setp.le.u32  replays_, lane, last_rank;                            \
    setp.ne.and.u64 replays_, replayed, 0, replays_;                   \
    mad.wide.u32 at_, lane, 4, replayed;                               \
    mov.u32      chosen, 0;                                            \
    @replays_ ld.global.cg.u32 chosen, [at_];                          \
    mad.wide.u32 at_, lane, 4, logits;                                 \
    EACH_KEY(KEY_LOAD, at_, lane)                                      \
    KEY_BELOW(mine_, 0)                                                \
    shl.b32      lower_, 0xFFFFFFFF, lane;                             \
    not.b32      lower_, lower_;                                       \
    mov.u32      rank_, 0;                                             \
    mov.u32      id, 1;                                                \
    mov.u32      key_, 31;                                             \
next_rank_:                                                            \
    .pragma "nounroll";                                                \
    redux.sync.max.u32 best_, mine_, -1;                               \
    KEY_BELOW(next_, mine_)                                            \
    setp.eq.u32  wins_, mine_, best_;                                  \
    vote.sync.ballot.b32 holders_, wins_, -1;                          \
    setp.eq.u32  takes_, rank_, lane;                                  \
    selp.u32     id, holders_, id, takes_;                             \
    selp.u32     key_, best_, key_, takes_;                            \
    and.b32      holders_, holders_, lower_;                           \
    setp.eq.and.u32 wins_, holders_, 0, wins_;                         \
    selp.u32     mine_, next_, mine_, wins_;                           \
    setp.lt.u32  more_, rank_, last_rank;                              \
    add.u32      rank_, rank_, 1;                                      \
    @more_ bra   next_rank_;                                           \
    brev.b32     id, id;                                               \
    clz.b32      id, id;                                               \
    not.b32      key_, key_;                                           \
    and.b32      key_, key_, 31;                                       \
    mad.lo.u32   id, key_, 32, id;                                     \
    selp.u32     chosen, chosen, id, replays_; }

#define LOGIT_EXP_SUM(key, i, place, at, lane, top, sum) { \
    .reg .f32  term_;                                      \
    .reg .pred exists_;                                    \
    LOGIT_LOAD(term_, exists_, place, at, lane)            \
    sub.f32 term_, term_, top;                             \
    EXP(term_, term_)                                      \
    @exists_ add.f32 sum, sum, term_; }

// Once every rank has its id, gives it its weight.
#define ROUTE_WEIGH(weight, id, logits, lane) {                        \
    .reg .u64  at_;                                                    \
    .reg .f32  top_, total_;                                           \
    .reg .pred has_rank_;                                              \
    mad.wide.u32 at_, id, 4, logits;                                   \
    ld.global.cg.f32  weight, [at_];                                   \
    shfl.sync.idx.b32 top_, weight, 0, 31, -1;                         \
    sub.f32      weight, weight, top_;                                 \
    EXP(weight, weight)                                                \
    setp.lt.u32  has_rank_, lane, $RENORMALISE * $CHOSEN;              \
    selp.f32     total_, weight, 0.0, has_rank_;                       \
    SKIP_UNLESS(!$RENORMALISE, summed_)                                \
    mad.wide.u32 at_, lane, 4, logits;                                 \
    EACH_KEY(LOGIT_EXP_SUM, at_, lane, top_, total_)                   \
summed_:                                                               \
    WARP_SUM(total_)                                                   \
    div.approx.f32 weight, weight, total_; }
