// ptx/flash.h: the parts that the attention kernels share. A warp holds 16 rows of queries and
// walks over tiles of 32 keys with a running softmax. In mma fragments, a lane has rows lane / 4
// (the upper, 0) and lane / 4 + 8 (the lower, 1), and two neighbouring columns of every 8. A slab
// is 16 elements of a head, and a chunk is four slabs.
#pragma once
#include "ptx/attention.h"
#include "ptx/divide.h"
#include "ptx/kv_pack.h"

#define QUERY_GROUP     ($HEADS / $KV_HEADS)
#define QUERY_BYTES     (4 * $DIM * (1 + $GATED)) // From one head of `projected` to the next.
#define CACHE_ROW_BYTES ($KV_HEADS * RECORD_BYTES)
#define PADDED_DIM      ATTENTION_PADDED($DIM)
#define PITCH           ATTENTION_PITCH($DIM)
#define TILE_KEYS       ATTENTION_TILE_KEYS
#define TILE_BYTES      (TILE_KEYS * PITCH)
#define STAGE_BYTES     (2 * TILE_BYTES)
#define OPEN_GATE       200.0 // Its sigmoid is 1.

// How many keys the token at `position` sees, and whether they are selected. $BUDGET is 0 where
// attention is always dense.
#define COUNT_VISIBLE(visible, sparse, position) {                   \
    .reg .u32 tail_;                                                 \
    add.u32     visible, position, 1;                                \
    setp.ne.u32 sparse, $BUDGET, 0;                                  \
    setp.ge.and.u32 sparse, visible, ($BUDGET + 1) * $BLOCK, sparse; \
    REMAINDER(tail_, visible, $BLOCK)                                \
    @sparse add.u32 visible, tail_, $BUDGET * $BLOCK; }

// Eight neighbouring threads start copying a token's key and value into a row of a stage, or zeros
// unless `wanted`. `key_pieces`, `value_pieces` and `to + offset` point at the thread's first
// `piece`. Packed rows need EXPAND_ROWS once they have arrived.
#define COPY_ROW(to, offset, position, wanted) {                   \
    .reg .u64 key_, value_;                                        \
    .reg .u32 position_, row_;                                     \
    selp.u32     position_, position, 0, wanted;                   \
    mad.wide.u32 key_, position_, CACHE_ROW_BYTES, key_pieces;     \
    mad.wide.u32 value_, position_, CACHE_ROW_BYTES, value_pieces; \
    SKIP_UNLESS(IS_PACKED, plain_)                                 \
    add.u32      row_, to, offset;                                 \
    COPY_PACKED(row_, key_, wanted)                                \
    add.u32      row_, row_, TILE_BYTES;                           \
    COPY_PACKED(row_, value_, wanted)                              \
    bra          copied_;                                          \
plain_:                                                            \
    REP4(COPY_CHUNK, to + offset, wanted)                          \
copied_: }
#define COPY_CHUNK(c, to, wanted) {                                                        \
    .reg .u32  bytes_;                                                                     \
    .reg .pred inside_;                                                                    \
    SKIP_UNLESS(64 * c < $DIM, done_)                                                      \
    setp.lt.and.s32 inside_, piece, $DIM / 8 - 8 * c, wanted;                              \
    selp.u32        bytes_, 16, 0, inside_;                                                \
    cp.async.cg.shared.global [to + 128 * c], [key_ + 128 * c], 16, bytes_;                \
    cp.async.cg.shared.global [to + TILE_BYTES + 128 * c], [value_ + 128 * c], 16, bytes_; \
done_: }

#define LOAD_MATRICES(r, at) \
    ldmatrix.sync.aligned.m8n8.x4.shared.b16 {r##0, r##1, r##2, r##3}, [at];
#define CLEAR_FRAGMENT(r) \
    mov.f32 r##0, 0.0; mov.f32 r##1, 0.0; mov.f32 r##2, 0.0; mov.f32 r##3, 0.0;

// score<j>_ is the fragment of keys 8 j to 8 j + 7; share<k>_ is the A operand of keys 16 k
// onwards. A total is this lane's part of its row's sum until SUM_TOTALS.
#define SOFTMAX_REGISTERS                                     \
    .reg .f32 score0_<4>, score1_<4>, score2_<4>, score3_<4>; \
    .reg .b32 share0_<4>, share1_<4>;                         \
    .reg .f32 top<2>, total<2>, fade<2>;                      \
    mov.f32 top0, MINUS_INFINITY;                             \
    mov.f32 top1, MINUS_INFINITY;                             \
    mov.f32 total0, 0.0;                                      \
    mov.f32 total1, 0.0;

// Adds slab i of a warp's queries, query<i>_, times the tile's keys at `key_at`.
#define SCORE_SLAB(i, ...)                                     \
    SCORE_KEYS(query##i##_, score0_, score1_, key_at + 32 * i) \
    SCORE_KEYS(query##i##_, score2_, score3_, key_at + 16 * PITCH + 32 * i)
#define SCORE_KEYS(q, first, second, at) {            \
    .reg .b32 k_<4>;                                  \
    LOAD_MATRICES(k_, at)                             \
    MMA_BF16(first, q##0, q##1, q##2, q##3, k_0, k_1) \
    MMA_BF16(second, q##0, q##1, q##2, q##3, k_2, k_3) }

// Hides all but the first `upper` and `lower` keys of the tile from the two rows. Both are signed.
#define MASK_SCORES(upper, lower) { \
    .reg .s32  room0_, room1_;      \
    .reg .pred seen_;               \
    sub.s32 room0_, upper, column;  \
    sub.s32 room1_, lower, column;  \
    REP4(MASK_FRAGMENT, ) }
#define MASK_FRAGMENT(j, ...)                   \
    MASK_SCORE(score##j##_0, room0_, 8 * j)     \
    MASK_SCORE(score##j##_1, room0_, 8 * j + 1) \
    MASK_SCORE(score##j##_2, room1_, 8 * j)     \
    MASK_SCORE(score##j##_3, room1_, 8 * j + 1)
#define MASK_SCORE(score, room, key) \
    setp.gt.s32 seen_, room, key;    \
    selp.f32    score, score, MINUS_INFINITY, seen_;

// Scores become shares; earlier sums must then be multiplied by their row's fade. A row must see
// a key in its first tile.
#define SOFTMAX_STEP                       \
    SOFTMAX_ROW(0, 0, 1)                   \
    SOFTMAX_ROW(1, 2, 3)                   \
    PACK_SHARES(share0_, score0_, score1_) \
    PACK_SHARES(share1_, score2_, score3_)
#define SOFTMAX_ROW(r, a, b) {                      \
    .reg .f32 old_;                                 \
    mov.f32 old_, top##r;                           \
    REP4(RAISE_TOP, top##r, a, b)                   \
    FOLD(max, top##r, 1)                            \
    FOLD(max, top##r, 2)                            \
    sub.f32            fade##r, old_, top##r;       \
    ex2.approx.ftz.f32 fade##r, fade##r;            \
    mul.f32            total##r, total##r, fade##r; \
    REP4(EXPONENTIATE, r, a)                        \
    REP4(EXPONENTIATE, r, b) }
#define RAISE_TOP(j, top, a, b)       \
    max.f32 top, top, score##j##_##a; \
    max.f32 top, top, score##j##_##b;
#define EXPONENTIATE(j, r, a)                                  \
    sub.f32            score##j##_##a, score##j##_##a, top##r; \
    ex2.approx.ftz.f32 score##j##_##a, score##j##_##a;         \
    add.f32            total##r, total##r, score##j##_##a;
#define PACK_SHARES(share, first, second)           \
    BF16X2_FROM_F32(share##0, first##0, first##1)   \
    BF16X2_FROM_F32(share##1, first##2, first##3)   \
    BF16X2_FROM_F32(share##2, second##0, second##1) \
    BF16X2_FROM_F32(share##3, second##2, second##3)
#define SUM_TOTALS \
    FOLD(add, total0, 1) FOLD(add, total0, 2) FOLD(add, total1, 1) FOLD(add, total1, 2)

// The output of the warp's slab i is the fragments left<i>_ and right<i>_. The kernel defines
// EACH_SLAB(M, ...), and SLAB_SPACING: the elements from one of its slabs to the next.
#define SLAB_REGISTERS(i, ...) .reg .f32 left##i##_<4>, right##i##_<4>;
#define CLEAR_SLAB(i, ...)     CLEAR_FRAGMENT(left##i##_) CLEAR_FRAGMENT(right##i##_)
#define FADE_SLAB(i, ...)      FADE_FRAGMENT(left##i##_) FADE_FRAGMENT(right##i##_)
#define FADE_FRAGMENT(r)                                  \
    mul.f32 r##0, r##0, fade0; mul.f32 r##1, r##1, fade0; \
    mul.f32 r##2, r##2, fade1; mul.f32 r##3, r##3, fade1;

// Adds 16 values, weighed by `share`. `at` is row lane % 16 of them, at element 8 * (lane / 16).
#define ADD_VALUES(i, share, at) {                                         \
    .reg .b32 v_<4>;                                                       \
    ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {v_0, v_1, v_2, v_3},   \
        [at + 2 * SLAB_SPACING * i];                                       \
    MMA_BF16(left##i##_, share##0, share##1, share##2, share##3, v_0, v_1) \
    MMA_BF16(right##i##_, share##0, share##1, share##2, share##3, v_2, v_3) }

// For the kernels in which a warp has whole heads of 16 queries, and all walk over the same tiles.
#define QUERY_REGISTERS(i, ...) .reg .b32 query##i##_<4>;

// Where the lane points ldmatrix, in the stage at `base`. `row` is lane % 8. Either may be key_lane.
#define AIM_AT_TILE(base, row)                    \
    shr.u32    index, lane, 4;                    \
    mad.lo.u32 value_lane, index, 16, base;       \
    mad.lo.u32 index, index, 8, row;              \
    mad.lo.u32 key_lane, index, PITCH, base;      \
    and.b32    index, lane, 8;                    \
    mad.lo.u32 key_lane, index, 2, key_lane;      \
    and.b32    index, lane, 15;                   \
    mad.lo.u32 value_lane, index, PITCH, value_lane;

#define SCORE_TILE                                                                                  \
    CLEAR_FRAGMENT(score0_) CLEAR_FRAGMENT(score1_) CLEAR_FRAGMENT(score2_) CLEAR_FRAGMENT(score3_) \
    EACH_SLAB(SCORE_SLAB, )

// After the first few tiles, a row's largest score rarely changes, and nothing need fade.
#define ADD_TILE                                           \
    SOFTMAX_STEP                                           \
    setp.eq.f32        inside, fade0, 1.0;                 \
    setp.eq.and.f32    inside, fade1, 1.0, inside;         \
    vote.sync.all.pred inside, inside, -1;                 \
    @inside bra        faded;                              \
    EACH_SLAB(FADE_SLAB, )                                 \
faded:                                                     \
    EACH_SLAB(ADD_VALUES, share0_, value_at + TILE_BYTES)  \
    EACH_SLAB(ADD_VALUES, share1_, value_at + TILE_BYTES + 16 * PITCH)

// Writes row r (whose fragment elements are a and b), if `wanted`: finished, or as a split's part.
// `element` is the lane's first in slab 0. All gates are read before anything is written, because
// the assembler moves no load past a store.
#define WRITE_ROW(r, a, b, token, head, element, wanted) {     \
    .reg .u64  at_, gate_at_, part_at_;                        \
    .reg .u32  row_, index_, room_;                            \
    .reg .pred inside_, has_gate_;                             \
    sub.s32      room_, $DIM, element;                         \
    selp.s32     room_, room_, 0, wanted;                      \
    SKIP_UNLESS($SPLIT, finish_)                               \
    mad.lo.u32   row_, token, $HEADS, head;                    \
    mad.lo.u32   index_, row_, splits, split;                  \
    mad.wide.u32 at_, index_, 8, totals;                       \
    setp.eq.and.u32 inside_, element, 0, wanted;               \
    @inside_ st.global.v2.f32 [at_], {top##r, total##r};       \
    shr.u32      index_, element, 3;                           \
    mad.lo.u32   index_, row_, $DIM / 8, index_;               \
    mad.lo.u32   index_, index_, splits, split;                \
    mad.wide.u32 at_, index_, 32, sums;                        \
    mad.wide.u32 at_, column, 4, at_;                          \
    EACH_SLAB(WRITE_PART, a, b)                                \
    bra          written_;                                     \
finish_:                                                       \
    mad.wide.u32 gate_at_, token, projected_stride, projected; \
    mad.wide.u32 gate_at_, head, QUERY_BYTES, gate_at_;        \
    mad.wide.u32 gate_at_, element, 4, gate_at_;               \
    mad.wide.u32 at_, token, out_stride, out;                  \
    mad.wide.u32 at_, head, 4 * $DIM, at_;                     \
    mad.wide.u32 at_, element, 4, at_;                         \
    setp.ne.u32  has_gate_, $GATED, 0;                         \
    ALL_SLABS(GATE_REGISTERS, )                                \
    EACH_SLAB(LOAD_GATES, )                                    \
    EACH_SLAB(WRITE_GATED, total##r, a, b)                     \
written_: }

#define WRITE_PART(i, a, b)                                    \
    WRITE_PAIR(SLAB_SPACING * i, left##i##_##a, left##i##_##b) \
    WRITE_PAIR(SLAB_SPACING * i + 8, right##i##_##a, right##i##_##b)
#define WRITE_PAIR(offset, x, y)                      \
    setp.gt.s32  inside_, room_, offset;              \
    mad.wide.u32 part_at_, splits, 4 * (offset), at_; \
    @inside_ st.global.v2.f32 [part_at_], {x, y};

#define GATE_REGISTERS(i, ...) .reg .f32 gate##i##_<4>;
#define LOAD_GATES(i, ...)                                     \
    LOAD_GATE_PAIR(SLAB_SPACING * i, gate##i##_0, gate##i##_1) \
    LOAD_GATE_PAIR(SLAB_SPACING * i + 8, gate##i##_2, gate##i##_3)
#define LOAD_GATE_PAIR(offset, x, y)                            \
    setp.gt.and.s32 inside_, room_, offset, has_gate_;          \
    mov.f32 x, OPEN_GATE;                                       \
    mov.f32 y, OPEN_GATE;                                       \
    @inside_ ld.global.f32 x, [gate_at_ + 4 * ($DIM + offset)]; \
    @inside_ ld.global.f32 y, [gate_at_ + 4 * ($DIM + offset + 1)];
#define WRITE_GATED(i, total, a, b)                                     \
    setp.gt.s32 inside_, room_, SLAB_SPACING * i;                       \
    WRITE_ONE(SLAB_SPACING * i, left##i##_##a, gate##i##_0, total)      \
    WRITE_ONE(SLAB_SPACING * i + 1, left##i##_##b, gate##i##_1, total)  \
    setp.gt.s32 inside_, room_, SLAB_SPACING * i + 8;                   \
    WRITE_ONE(SLAB_SPACING * i + 8, right##i##_##a, gate##i##_2, total) \
    WRITE_ONE(SLAB_SPACING * i + 9, right##i##_##b, gate##i##_3, total)
#define WRITE_ONE(offset, sum, gate, total) \
    APPLY_GATE(sum, gate, total)            \
    @inside_ st.global.f32 [at_ + 4 * (offset)], sum;

// sum = sigmoid(gate) * sum / total. Overwrites `gate`.
#define APPLY_GATE(sum, gate, total)             \
    mul.f32            gate, gate, MINUS_LOG2_E; \
    ex2.approx.ftz.f32 gate, gate;               \
    fma.rn.f32         gate, gate, total, total; \
    rcp.approx.ftz.f32 gate, gate;               \
    mul.f32            sum, sum, gate;
#define MINUS_LOG2_E 0fBFB8AA3B

// Sets `source`, `norm`, `turns` and `factor` for HEAD_FACTORS and HEAD_APPLY. A token's vectors
// are numbered as they lie in `projected`: queries, keys, values. For a key or value, `to` is where
// the lane's first element goes in the cache, or where a packed record starts.
#define VECTOR_REGISTERS                 \
    .reg .u64  source, norm, angles, to; \
    .reg .f32  factor;                   \
    .reg .pred is_query, turns;
#define LOCATE_VECTOR(vector, token, position) {             \
    .reg .u32 index_;                                        \
    setp.lt.u32  is_query, vector, $HEADS;                   \
    setp.lt.u32  turns, vector, $HEADS + $KV_HEADS;          \
    selp.u64     norm, key_norm, 0, turns;                   \
    selp.u64     norm, query_norm, norm, is_query;           \
    selp.f32     factor, scale, 1.0, is_query;               \
    mad.wide.u32 angles, token, 8 * $PAIRS, rotary;          \
    min.u32      index_, vector, $HEADS;                     \
    mad.lo.u32   index_, index_, $GATED, vector;             \
    mad.wide.u32 source, token, projected_stride, projected; \
    mad.wide.u32 source, index_, 4 * $DIM, source;           \
    selp.u32     index_, $HEADS, $HEADS + $KV_HEADS, turns;  \
    sub.u32      index_, vector, index_;                     \
    mul.lo.u32   index_, index_, RECORD_BYTES / 2;           \
    mad.lo.u32   index_, lane, 1 - IS_PACKED, index_;        \
    selp.u64     to, keys, values, turns;                    \
    mad.wide.u32 to, position, CACHE_ROW_BYTES, to;          \
    mad.wide.u32 to, index_, 2, to; }
