// ptx/expert_post.h: what expert_up leaves in host memory, so that the CPU can run missing experts.
#pragma once
#include "ptx/vector.h"

// One word holds id + 1 and the weight, so it needs no fence and no flag.
#define PICK_POST(pair, id, weight, exists) {          \
    .reg .u64 to_, word_;                              \
    .reg .u32 count_;                                  \
    add.u32      count_, id, 1;                        \
    mov.b64      word_, {count_, weight};              \
    mad.wide.u32 to_, pair, 8, posted_picks;           \
    @exists st.relaxed.sys.global.u64 [to_], word_; }

// The block writes each token's normed input, and then sets `posted`. It has staged them.
#define INPUT_POST {                                   \
    .reg .pred follows_;                               \
    EACH_TOKEN(TOKEN_POST, 0)                          \
    bar.sync 0; /* The release then covers the whole block's writes. */ \
    setp.ne.u32 follows_, thread, 0;                   \
    @!follows_ st.release.sys.global.u64 [posted], 1; }
#define TOKEN_POST(unused) {                           \
    .reg .u64 vector_, host_vector_;                   \
    .reg .f32 scale_;                                  \
    mad.wide.u32 vector_, input_token, x_stride, x;    \
    mad.wide.u32 host_vector_, token, 4 * $COLS, host_x; \
    INPUT_SCALE(scale_, token, epsilon)                \
    EACH_BLOCK_UNIT(UNIT_POST, 0) }
#define UNIT_POST(unused) {                            \
    .reg .u64  to_;                                    \
    .reg .f32  norm_<8>;                               \
    .reg .pred exists_;                                \
    UNIT_LOAD(value, vector_, 0, $COLS)                \
    SKIP_UNLESS($INPUT == VECTOR_NORM, normed_)        \
    UNIT_LOAD(norm_, norm, 0, $COLS)                   \
    REP8(VALUE_FINISH, 0)                              \
normed_:                                               \
    setp.lt.u32  exists_, unit, $COLS / 8;             \
    mad.wide.u32 to_, unit, 32, host_vector_;          \
    @exists_ st.global.v4.f32 [to_], {value0, value1, value2, value3}; \
    @exists_ st.global.v4.f32 [to_ + 16], {value4, value5, value6, value7}; }
#define VALUE_FINISH(i, unused)                        \
    mul.f32 value##i, value##i, scale_;                \
    mul.f32 value##i, value##i, norm_##i;
