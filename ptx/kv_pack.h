// ptx/kv_pack.h: writes and reads the packed records of a cache with $KV_BITS of 8 or 4.
#pragma once
#include "ptx/convert.h"
#include "ptx/kv_record.h"
#include "ptx/weights.h"

#define IS_PACKED    ($KV_BITS != 16)
#define RECORD_BYTES KV_RECORD_BYTES($KV_BITS, $DIM)
#define SCALES_AT    KV_SCALES_AT($KV_BITS, $DIM)
#define GAIN_AT      KV_GAIN_AT($KV_BITS, $DIM)
#define PIECE_BYTES  $KV_BITS // A piece is eight elements.

// Rounds the vector of head.h to what the cache will hold, and, if `stores`, writes its record at
// `record`. All 32 lanes must be here.
#define HEAD_PACK(record, stores) {                                        \
    .reg .b32  gain_, shrink_, bits_;                                      \
    .reg .u64  codes_, scales_;                                            \
    .reg .pred writes_;                                                    \
    mov.b32      gain_, KV_LEAST_POWER;                                    \
    REP8(RAISE_POWER, )                                                    \
    redux.sync.max.u32 gain_, gain_, -1;                                   \
    sub.u32      shrink_, (254 + KV_GAIN_SHIFT($KV_BITS)) << 23, gain_;    \
    mov.b32      bits_, (127 - KV_GAIN_SHIFT($KV_BITS)) << 23;             \
    mul.rn.f32   gain_, gain_, bits_; /* Infinite if an element is NaN. */ \
    setp.eq.and.u32 writes_, lane, 0, stores;                              \
    @writes_ st.global.b32 [record + GAIN_AT], gain_;                      \
    shr.u32      bits_, lane, $KV_BITS == 4;                               \
    mad.wide.u32 codes_, bits_, 1, record;                                 \
    shr.u32      bits_, lane, 4;                                           \
    mad.wide.u32 scales_, bits_, 1, record;                                \
    REP8(PACK_ELEMENT, stores) }
#define RAISE_POWER(i, ...)                \
    and.b32 bits_, head##i, KV_POWER_MASK; \
    max.u32 gain_, gain_, bits_;
#define PACK_ELEMENT(i, stores) {                                     \
    .reg .b32  size_, sign_, code_, scale_;                           \
    .reg .pred inside_;                                               \
    SKIP_UNLESS(32 * i < $DIM, done_)                                 \
    setp.lt.and.s32 inside_, lane, KV_COLS($DIM) - 32 * i, stores;    \
    and.b32    sign_, head##i, 0x80000000;                            \
    abs.f32    size_, head##i;                                        \
    mul.rn.f32 size_, size_, shrink_;                                 \
    SKIP_UNLESS($KV_BITS == 8, nvfp4_)                                \
    ROUND_TO_CODE(code_, size_, 3, -6)                                \
    shr.u32    bits_, sign_, 24;                                      \
    or.b32     code_, code_, bits_;                                   \
    @inside_ st.global.b8 [codes_ + 32 * i], code_;                   \
    bra        rounded_;                                              \
nvfp4_:                                                               \
    mov.b32    scale_, size_;                                         \
    FOLD(max, scale_, 8) FOLD(max, scale_, 4)                         \
    FOLD(max, scale_, 2) FOLD(max, scale_, 1)                         \
    mul.rn.f32 scale_, scale_, ONE_SIXTH;                             \
    ROUND_TO_CODE(code_, scale_, 3, -6)                               \
    and.b32    bits_, lane, 15;                                       \
    setp.eq.and.u32 writes_, bits_, 0, inside_;                       \
    @writes_ st.global.b8 [scales_ + SCALES_AT + 2 * i], code_;       \
    rcp.approx.ftz.f32 bits_, scale_;                                 \
    mul.rn.f32 size_, size_, bits_;                                   \
    min.f32    size_, size_, 6.0; /* Also the NaN of a scale of 0. */ \
    ROUND_TO_CODE(code_, size_, 1, 0)                                 \
    mul.rn.f32 size_, size_, scale_;                                  \
    shr.u32    bits_, sign_, 28;                                      \
    or.b32     code_, code_, bits_;                                   \
    shfl.sync.bfly.b32 bits_, code_, 1, 31, -1;                       \
    mad.lo.u32 code_, bits_, 16, code_;                               \
    and.b32    bits_, lane, 1;                                        \
    setp.eq.and.u32 writes_, bits_, 0, inside_;                       \
    @writes_ st.global.b8 [codes_ + 16 * i], code_;                   \
rounded_:                                                             \
    or.b32     size_, size_, sign_;                                   \
    mul.rn.f32 head##i, size_, gain_;                                 \
done_: }
#define ONE_SIXTH 0f3E2AAAAB

// A thread's packed pieces land where their bf16 values belong, 128 bytes apart: the codes, then
// any word of group scales, and after the first piece the gain. The same thread expands them, so
// it need only wait for its own copies. `from` points at the thread's first `piece` of a record.
#define COPY_PACKED(to, from, wanted) {                                      \
    .reg .u64  codes_, record_;                                              \
    .reg .u32  bytes_, slot_;                                                \
    .reg .s32  left_;                                                        \
    .reg .pred inside_;                                                      \
    mov.u32      slot_, to;                                                  \
    mad.wide.s32 record_, piece, -PIECE_BYTES, from;                         \
    selp.u32     bytes_, 4, 0, wanted;                                       \
    cp.async.ca.shared.global [slot_ + 8], [record_ + GAIN_AT], 4, bytes_;   \
    mov.u64      codes_, from;                                               \
    mov.s32      left_, $DIM / 8;                                            \
next_piece_: /* The assembler unrolls it. */                                 \
    setp.lt.and.s32 inside_, piece, left_, wanted;                           \
    selp.u32     bytes_, PIECE_BYTES, 0, inside_;                            \
    cp.async.ca.shared.global [slot_], [codes_], PIECE_BYTES, bytes_;        \
    SKIP_UNLESS($KV_BITS == 4, unscaled_)                                    \
    selp.u32     bytes_, 4, 0, inside_;                                      \
    cp.async.ca.shared.global [slot_ + 4], [record_ + SCALES_AT], 4, bytes_; \
unscaled_:                                                                   \
    add.u32      slot_, slot_, 128;                                          \
    add.u64      codes_, codes_, 8 * PIECE_BYTES;                            \
    add.u64      record_, record_, 4;                                        \
    sub.s32      left_, left_, 8;                                            \
    setp.gt.s32  inside_, left_, 0;                                          \
    @inside_ bra next_piece_; }

// Expands what the thread has copied to `rows` rows of a stage, `spacing` bytes apart.
#define EXPAND_ROWS(first, stage, rows, spacing) { \
    .reg .u32  at_, row_;                          \
    .reg .b32  gain_, selector_;                   \
    .reg .pred more_;                              \
    SKIP_UNLESS(IS_PACKED, expanded_)              \
    add.u32       at_, first, stage;               \
    shr.u32       selector_, piece, 1;             \
    add.u32       selector_, selector_, 0x4440;    \
    mov.u32       row_, 0;                         \
next_row_:                                         \
    .pragma "nounroll";                            \
    ld.shared.b32 gain_, [at_ + 8];                \
    SKIP_UNLESS($KV_BITS == 4, gained_)            \
    mul.f32       gain_, gain_, NVFP4_SHORTFALL;   \
gained_:                                           \
    prmt.b32      gain_, gain_, 0, 0x3232;         \
    REP4(EXPAND_PIECE, )                           \
    add.u32       at_, at_, spacing;               \
    add.u32       row_, row_, 1;                   \
    setp.lt.u32   more_, row_, rows;               \
    @more_ bra    next_row_;                       \
expanded_: }
#define EXPAND_PIECE(c, ...) {                                          \
    .reg .b32 word_<2>, pair_<4>, factor_;                              \
    SKIP_UNLESS(64 * c < $DIM, done_)                                   \
    ld.shared.v2.b32 {word_0, word_1}, [at_ + 128 * c];                 \
    SKIP_UNLESS($KV_BITS == 8, nvfp4_)                                  \
    mov.b32  factor_, FP8_FACTOR;                                       \
    FP8_TO_BF16(pair_0, pair_1, word_0, factor_)                        \
    FP8_TO_BF16(pair_2, pair_3, word_1, factor_)                        \
    bra      decoded_;                                                  \
nvfp4_:                                                                 \
    prmt.b32 word_1, word_1, 0, selector_;                              \
    NVFP4_FACTOR(factor_, word_1, 0)                                    \
    NVFP4_TO_BF16_IN_ORDER(pair_, word_0, factor_)                      \
decoded_:                                                               \
    BF16X2_MUL(pair_0, pair_0, gain_) BF16X2_MUL(pair_1, pair_1, gain_) \
    BF16X2_MUL(pair_2, pair_2, gain_) BF16X2_MUL(pair_3, pair_3, gain_) \
    st.shared.v4.b32 [at_ + 128 * c], {pair_0, pair_1, pair_2, pair_3}; \
done_: }
