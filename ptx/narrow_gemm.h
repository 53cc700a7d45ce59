// ptx/narrow_gemm.h: y = W x for weights and activations of one narrow $FORMAT, dense or grouped
// over experts. Bound by mma. The includer gives the mma, the ENTRY and the STAGE_COLS of 32 bytes.
//
// A block takes 128 rows (blockIdx.y) of a tile of up to 128 tokens (blockIdx.z and x). Codes and
// scales pass through NARROW_STAGES buffers, and are the mma's operands as they are: tokens are A,
// and rows B. A warp owns 32 rows, and skips the groups of 16 tokens that the tile lacks. Experts'
// rows are shuffled on their way in, so that a lane ends with neighbours and writes 16 bytes.
// With g = lane / 4 and t = lane % 4, c<m><n>_0..3 are the sums of tokens 16 m + g and 16 m + 8 + g
// with the warp's rows 8 n + 2 t and the next.
#include "ptx/narrow.h"

#define IS_SWIGLU    ($OUTPUT == NARROW_SWIGLU)
#define IS_DENSE     ($OUTPUT == NARROW_DENSE)
#define IS_BLOCK_FP8 ($FORMAT == FORMAT_BLOCK_FP8)
#define SCALES_ROWS  ($FORMAT != FORMAT_FP8)
#define SCALES_BOTH  (SCALES_ROWS && !IS_BLOCK_FP8)
#define WORD_SHIFT   (6 + (STAGE_COLS == 32)) // A word of scales serves 64 or 128 columns.
#define TOKEN_CODES  (2 * NARROW_PLANE_BYTES)
#define ROW_SCALES   (4 * NARROW_PLANE_BYTES)
#define TOKEN_SCALES (ROW_SCALES + 4 * NARROW_THREADS)
#define LOOKAHEAD    (STAGE_COLS * (NARROW_STAGES - 1))
#define LANE_ROWS    (8 >> IS_SWIGLU) // Of the output.
#define VALUE_BYTES  ($OUTPUT == NARROW_DOWN ? 2 : 4)

// Points `to` at the matrix row behind row `local` of the tile, which is 32 warp + 8 n + 2 t + i.
// With SwiGLU, n of 0 and 1 are gate, and 2 and 3 up. Past the end, the last row repeats.
#define FIND_ROW(to, start, local, row_bytes) {                \
    .reg .u32 row_, part_;                                     \
    and.b32      row_, local, 1;                               \
    bfe.u32      part_, local, 3, 2 - IS_SWIGLU;                 \
    mad.lo.u32   row_, part_, 2, row_;                         \
    bfe.u32      part_, local, 1, 2;                           \
    mad.lo.u32   row_, part_, LANE_ROWS, row_;                 \
    shr.u32      part_, local, 5;                              \
    mad.lo.u32   row_, part_, 4 * LANE_ROWS, row_;             \
    SKIP_UNLESS(IS_DENSE, placed_)                             \
    mov.u32      row_, local;                                  \
placed_:                                                       \
    add.u32      row_, row_, first_row;                        \
    min.u32      row_, row_, last_row;                         \
    bfe.u32      part_, local, 4, IS_SWIGLU;                     \
    mad.lo.u32   row_, part_, rows, row_;                      \
    mad.wide.u32 to, row_, row_bytes, start; }
#define FIND_TOKEN(to, exists, start, local, row_bytes) {      \
    .reg .u32 place_;                                          \
    setp.lt.u32  exists, local, tile_tokens;                   \
    add.u32      place_, local, first_place;                   \
    mad.wide.u32 to, place_, row_bytes, start; }

// Two threads copy a row's codes, so each thread has two rows and two tokens.
#define FIND_CODES(j, _)                                       \
    shr.u32 index, thread, 1;                                  \
    add.u32 index, index, NARROW_THREADS / 2 * j;                \
    FIND_ROW(row_codes##j, codes, index, pitch)                \
    FIND_TOKEN(token_codes##j, has_token##j, x_codes, index, pitch)
#define COPY_CODES(j, _)                                                                       \
    cp.async.cg.shared.global WHOLE_LINE [to + 8 * NARROW_THREADS * j], [row_codes##j], 16;      \
    @has_token##j cp.async.cg.shared.global WHOLE_LINE                                         \
        [to + TOKEN_CODES + 8 * NARROW_THREADS * j], [token_codes##j], 16;                       \
    add.u64 row_codes##j, row_codes##j, 32;                                         \
    add.u64 token_codes##j, token_codes##j, 32;

#define DECLARE_GROUP(m, _) .reg .b32 a##m##_<4>, a##m##_s; REP4(DECLARE_SUMS, m)
#define DECLARE_SUMS(n, m)                                     \
    .reg .f32 c##m##n##_<4>;                                   \
    mov.f32 c##m##n##_0, 0.0;  mov.f32 c##m##n##_1, 0.0;       \
    mov.f32 c##m##n##_2, 0.0;  mov.f32 c##m##n##_3, 0.0;

// In MXFP8, the stage's byte of the word moves to the bottom.
#define LOAD_SCALES(word, at) {                                \
    mov.b32       word, 0;                                     \
    SKIP_UNLESS(SCALES_BOTH, loaded_)                          \
    ld.shared.b32 word, [at];                                  \
    SKIP_UNLESS($FORMAT == FORMAT_MXFP8, loaded_)              \
    shr.b32       word, word, scale_shift;                     \
loaded_: }
#define LOAD_ROW_SCALES(n, _)                                  \
    .reg .b32 b##n##_s;                                        \
    LOAD_SCALES(b##n##_s, from + 4 * 8 * n)                    \
    PREPARE_B(b##n##_)
#define LOAD_TOKENS(m)                                                                  \
    ldmatrix.sync.aligned.m8n8.x4.shared.b16 {a##m##_0, a##m##_1, a##m##_2, a##m##_3},  \
        [a_codes_at + 16 * 16 * m];                                                     \
    LOAD_SCALES(a##m##_s, a_scales_at + 4 * 16 * m)
#if STAGE_COLS == 64
#define MULTIPLY(n, m) MMA_NARROW(c##m##n##_, a##m##_, b##n##_)
#else
// No mma takes block FP8's f32 scales, so they are applied to each stage's own sums.
#define LOAD_BLOCK_SCALES(n, _) \
    ld.shared.v2.f32 {even_scale##n, odd_scale##n}, [from + 4 * 8 * n];
#define MULTIPLY(n, m) {                                       \
    .reg .f32 own_<4>;                                         \
    SKIP_UNLESS(IS_BLOCK_FP8, in_place_)                       \
    mov.f32    own_0, 0.0;  mov.f32 own_1, 0.0;                \
    mov.f32    own_2, 0.0;  mov.f32 own_3, 0.0;                \
    MMA_NARROW(own_, a##m##_, b##n##_)                         \
    fma.rn.f32 c##m##n##_0, own_0, even_scale##n, c##m##n##_0; \
    fma.rn.f32 c##m##n##_1, own_1, odd_scale##n, c##m##n##_1;  \
    fma.rn.f32 c##m##n##_2, own_2, even_scale##n, c##m##n##_2; \
    fma.rn.f32 c##m##n##_3, own_3, odd_scale##n, c##m##n##_3;  \
    bra        added_;                                         \
in_place_:                                                     \
    MMA_NARROW(c##m##n##_, a##m##_, b##n##_)                   \
added_: }
#endif
#define MULTIPLY_GROUP(m) PREPARE_A(a##m##_) REP4(MULTIPLY, m)
// A group is loaded while the one before it is multiplied.
#define MULTIPLY_BEFORE(m, next)                               \
    LOAD_TOKENS(next)                                          \
    MULTIPLY_GROUP(m)                                          \
    setp.le.u32 done, tile_tokens, 16 * next;                  \
    @done bra   multiplied;

#define LOAD_GAINS(m, _) LOAD_GAIN(m, 0) LOAD_GAIN(m, 1)
#define LOAD_GAIN(m, half)                                     \
    .reg .f32 token_gain##m##half;                             \
    setp.gt.s32 inside, tokens_left, 16 * m + 8 * half;        \
    @inside ld.global.f32 token_gain##m##half, [x_gains + 4 * (16 * m + 8 * half)];

#define WRITE_GROUP(m, WRITE) WRITE_TOKEN(m, 0, 0, 1, WRITE) WRITE_TOKEN(m, 1, 2, 3, WRITE)
#define WRITE_TOKEN(m, half, i, j, WRITE)                      \
    setp.le.s32  done, tokens_left, 16 * m + 8 * half;         \
    @done bra    written;                                      \
    mul.f32      alpha, token_gain##m##half, gain;             \
    WRITE(m, half, i, j)                                       \
    mad.wide.u32 y, y_stride, 8 * VALUE_BYTES, y;

#define STORE_PAIRS(m, half, i, j) REP4(STORE_PAIR, m, i, j)
#define STORE_PAIR(n, m, i, j)                                 \
    mul.f32 low, c##m##n##_##i, alpha;                         \
    mul.f32 high, c##m##n##_##j, alpha;                        \
    st.global.v2.f32 [y + 4 * 8 * n], {low, high};

// Each address has one writer, so adding in memory is deterministic.
#define STORE_SINGLES(m, half, i, j) REP4(WRITE_SINGLE_PAIR, st.global.f32, m, i, j)
#define ADD_SINGLES(m, half, i, j)                             \
    mad.wide.u32 at, stream_gains_stride, 4 * (16 * m + 8 * half), stream_gains; \
    mov.f32      low, 1.0;                                     \
    @has_stream_gains ld.global.f32 low, [at];                 \
    mul.f32      alpha, alpha, low;                            \
    REP4(WRITE_SINGLE_PAIR, red.global.add.f32, m, i, j)
#define WRITE_SINGLE_PAIR(n, write, m, i, j)                   \
    WRITE_SINGLE(write, c##m##n##_##i, 8 * n) WRITE_SINGLE(write, c##m##n##_##j, 8 * n + 1)
#define WRITE_SINGLE(write, sum, row)                          \
    setp.gt.s32 inside, rows_left, row;                        \
    mul.f32     low, sum, alpha;                               \
    @inside write [y + 4 * (row)], low;

#define WRITE_BF16(m, half, i, j)                              \
    REP4(ROUND_PAIR, m, i, j)                                  \
    st.global.v4.b32 [y], {out0, out1, out2, out3};
#define ROUND_PAIR(n, m, i, j)                                 \
    mul.f32 low, c##m##n##_##i, alpha;                         \
    mul.f32 high, c##m##n##_##j, alpha;                        \
    BF16X2_FROM_F32(out##n, low, high)

#define WRITE_SWIGLU(m, half, i, j)                            \
    mul.f32 up_alpha, token_gain##m##half, up_gain;            \
    ACTIVATE(out0, c##m##0_##i, c##m##2_##i)                   \
    ACTIVATE(out1, c##m##0_##j, c##m##2_##j)                   \
    ACTIVATE(out2, c##m##1_##i, c##m##3_##i)                   \
    ACTIVATE(out3, c##m##1_##j, c##m##3_##j)                   \
    st.global.v4.b32 [y], {out0, out1, out2, out3};
#define ACTIVATE(out, gate, up)                                \
    mul.f32 low, gate, alpha;                                  \
    mul.f32 high, up, up_alpha;                                \
    SILU(low, low)                                             \
    mul.f32 out, low, high;

.extern .shared .align 128 .b8 buffers[];

KERNEL(ENTRY, NARROW_GEMM_ARGS) .reqntid NARROW_THREADS .minnctapersm 2
{
    NARROW_GEMM_ARGS(LOAD)
    .reg .u32  thread, warp, lane, index, part, pitch, base, to, from, stage;
    .reg .u32  tile, expert, first_place, tile_tokens, first_row, last_row;
    .reg .u32  codes_to, a_codes, a_scales, b_codes, b_scales, a_codes_at, a_scales_at;
    .reg .u32  scale_shift;
    .reg .s32  col, tokens_left, rows_left;
    .reg .b32  b0_<2>, b1_<2>, b2_<2>, b3_<2>, out<4>;
    .reg .u64  at, stream_y, row_codes<2>, token_codes<2>, row_scales, token_scales;
    .reg .f32  up_gain, alpha, up_alpha, low, high, even_scale<4>, odd_scale<4>;
    .reg .pred done, inside, has_rows, has_token<2>, has_scales, has_stream_gains;

    mov.u32          thread, %tid.x;
    shr.u32          warp, thread, 5;
    and.b32          lane, thread, 31;
    mov.u32          first_row, %ctaid.y;
    mul.lo.u32       first_row, first_row, 16 * LANE_ROWS;
    sub.u32          last_row, rows, 1;
    mov.u32          tile, %ctaid.z;
    mov.u32          part, %nctaid.x;
    mov.u32          index, %ctaid.x;
    mad.lo.u32       tile, tile, part, index;
    AWAIT_INPUTS
    SKIP_UNLESS(IS_DENSE, find_expert)
    mul.lo.u32       first_place, tile, NARROW_THREADS;
    setp.ge.u32      done, first_place, tokens;
    @done ret;
    sub.u32          tile_tokens, tokens, first_place;
    min.u32          tile_tokens, tile_tokens, NARROW_THREADS;
    bra              find_addresses;

find_expert:
    mov.u32          y_stride, rows;
    ld.global.u32    index, [first_tile];
    ld.global.u32    part, [end_tile];
    add.u32          tile, tile, index;
    setp.ge.u32      done, tile, part;
    @done ret;
    mad.wide.u32     at, tile, 16, tiles;
    ld.global.v4.u32 {expert, first_place, tile_tokens, index}, [at];
    mad.wide.u32     at, expert, 8, slots;
    ld.global.u64    at, [at];
    add.u64          codes, at, codes;
    add.u64          scales, at, scales;
    mad.wide.u32     at, expert, 12, slot_gains; // Those of down, gate and up.
    ld.global.f32    gain, [at + 4 * IS_SWIGLU];
    ld.global.f32    up_gain, [at + 8];

find_addresses:
    and.b32      part, thread, 1;
    mad.wide.u32 codes, part, 16, codes;
    mad.wide.u32 x_codes, part, 16, x_codes;
    shr.u32      index, thread, 1;
    mul.lo.u32   codes_to, index, 16;
    mad.lo.u32   codes_to, part, NARROW_PLANE_BYTES, codes_to;
    shr.u32      pitch, cols, STAGE_COLS / 64;
    REP2(FIND_CODES, _)
    add.u32      pitch, cols, (1 << WORD_SHIFT) - 1;
    shr.u32      pitch, pitch, WORD_SHIFT;
    mul.lo.u32   pitch, pitch, 4;
    FIND_ROW(row_scales, scales, thread, pitch)
    FIND_TOKEN(token_scales, has_scales, x_scales, thread, pitch)

    // Where the lane reads within a stage. One ldmatrix takes an A, or two Bs.
    shr.u32      part, lane, 4;
    and.b32      index, lane, 15;
    mad.lo.u32   a_codes, index, 16, TOKEN_CODES;
    mad.lo.u32   a_codes, part, NARROW_PLANE_BYTES, a_codes;
    and.b32      index, lane, 7;
    mad.lo.u32   index, part, 8, index;
    mad.lo.u32   index, warp, 32, index;
    bfe.u32      part, lane, 3, 1;
    mul.lo.u32   b_codes, index, 16;
    mad.lo.u32   b_codes, part, NARROW_PLANE_BYTES, b_codes;
    shr.u32      index, lane, 2;
    and.b32      part, lane, 1;
    mad.lo.u32   a_scales, index, 4, TOKEN_SCALES;
    mad.lo.u32   a_scales, part, 4 * 8, a_scales;
    SKIP_UNLESS(IS_BLOCK_FP8, has_scale_row)
    and.b32      index, lane, 3;
    mul.lo.u32   index, index, 2;
has_scale_row:
    mad.lo.u32   b_scales, index, 4, ROW_SCALES;
    mad.lo.u32   b_scales, warp, 4 * 32, b_scales;
    mad.lo.u32   first_row, warp, 4 * LANE_ROWS, first_row;
    setp.lt.u32  has_rows, first_row, rows;

    REP8(DECLARE_GROUP, _)
    mov.u32      base, buffers;
    mov.u32      stage, base;
    mov.s32      col, -LOOKAHEAD; // The first rounds only fill the buffers.
next_stage:
    .pragma "nounroll";
    cp.async.wait_group NARROW_STAGES - 2;
    bar.sync     0; // This stage has arrived, and nobody still reads the one before.
    add.s32      index, col, LOOKAHEAD;
    setp.ge.u32  done, index, cols;
    @done bra    copied;
    add.u32      to, stage, codes_to;
    REP2(COPY_CODES, _)
    SKIP_UNLESS(SCALES_ROWS, copied)
    shr.u32      index, index, WORD_SHIFT;
    mad.lo.u32   to, thread, 4, stage;
    mad.wide.u32 at, index, 4, row_scales;
    cp.async.ca.shared.global [to + ROW_SCALES], [at], 4;
    SKIP_UNLESS(SCALES_BOTH, copied)
    mad.wide.u32 at, index, 4, token_scales;
    @has_scales cp.async.ca.shared.global [to + TOKEN_SCALES], [at], 4;
copied:
    cp.async.commit_group;

    // The buffer that is read now is the next to be filled.
    add.u32      stage, stage, NARROW_STAGE_BYTES;
    add.u32      index, base, NARROW_STAGE_BYTES * NARROW_STAGES;
    setp.eq.u32  done, stage, index;
    selp.u32     stage, base, stage, done;
    setp.lt.or.s32 done, col, 0, !has_rows;
    @done bra    multiplied;

    and.b32      scale_shift, col, 3 * 32;
    shr.u32      scale_shift, scale_shift, 2;
    add.u32      a_codes_at, stage, a_codes;
    add.u32      a_scales_at, stage, a_scales;
    LOAD_TOKENS(0)
    add.u32      from, stage, b_codes;
    ldmatrix.sync.aligned.m8n8.x4.shared.b16 {b0_0, b0_1, b1_0, b1_1}, [from];
    ldmatrix.sync.aligned.m8n8.x4.shared.b16 {b2_0, b2_1, b3_0, b3_1}, [from + 16 * 16];
    add.u32      from, stage, b_scales;
#if STAGE_COLS == 32
    SKIP_UNLESS(IS_BLOCK_FP8, has_block_scales)
    REP4(LOAD_BLOCK_SCALES, _)
has_block_scales:
#endif
    REP4(LOAD_ROW_SCALES, _)
    MULTIPLY_BEFORE(0, 1)
    MULTIPLY_BEFORE(1, 2)
    MULTIPLY_BEFORE(2, 3)
    MULTIPLY_BEFORE(3, 4)
    MULTIPLY_BEFORE(4, 5)
    MULTIPLY_BEFORE(5, 6)
    MULTIPLY_BEFORE(6, 7)
    MULTIPLY_GROUP(7)
multiplied:
    add.s32      col, col, STAGE_COLS;
    setp.lt.s32  inside, col, cols;
    @inside bra  next_stage;

    @!has_rows ret;
    mul.f32      gain, gain, MMA_SHORTFALL;
    mul.f32      up_gain, up_gain, MMA_SHORTFALL;
    shr.u32      index, lane, 2;
    sub.s32      tokens_left, tile_tokens, index;
    add.u32      first_place, first_place, index;
    mad.wide.u32 x_gains, first_place, 4, x_gains;
    REP8(LOAD_GAINS, _)
    and.b32      index, lane, 3;
    sub.s32      rows_left, rows, first_row;
    setp.ge.s32  has_rows, rows_left, 32;
    mad.lo.u32   first_row, index, IS_DENSE ? 2 : LANE_ROWS, first_row;
    cvt.u64.u32  at, first_row;
    mad.wide.u32 at, first_place, y_stride, at;
    mad.lo.u64   y, at, VALUE_BYTES, y;
    SKIP_UNLESS(!IS_DENSE, write_dense)
    SKIP_UNLESS(IS_SWIGLU, write_bf16)
    REP8(WRITE_GROUP, WRITE_SWIGLU)
    ret;
write_bf16:
    REP8(WRITE_GROUP, WRITE_BF16)
    ret;

write_dense:
    sub.s32      rows_left, rows, first_row;
    mov.u64      stream_y, y;
    setp.ne.u64  has_stream_gains, stream_gains, 0;
    mul.wide.u32 at, first_place, stream_gains_stride;
    mad.lo.u64   stream_gains, at, 4, stream_gains;
    setp.ne.u32  inside, adds, 0;
    @inside bra  next_stream;
    mul.wide.u32 at, y_stride, 4;
    or.b64       at, at, y;
    and.b64      at, at, 7;
    setp.eq.and.u64 inside, at, 0, has_rows;
    @!inside bra write_singles;
    REP8(WRITE_GROUP, STORE_PAIRS)
    ret;
write_singles:
    REP8(WRITE_GROUP, STORE_SINGLES)
    ret;
next_stream:
    REP8(WRITE_GROUP, ADD_SINGLES)
written:
    SKIP_UNLESS(IS_DENSE, finished)
    mad.wide.u32 stream_y, stream_width, 4, stream_y;
    mov.u64      y, stream_y;
    add.u64      stream_gains, stream_gains, 4;
    sub.u32      streams, streams, 1;
    setp.ne.u32  inside, streams, 0;
    @inside bra  next_stream;
finished:
    ret;
}
