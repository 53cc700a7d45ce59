// ptx/quads.h: four neighbouring values, q##0 to q##3, to and from global memory.
#pragma once

// A view of some columns may be aligned to 4 bytes only; `wide` says that `at` is aligned to 16.
#define IS_WIDE(wide, at) {    \
    .reg .b64 low_;            \
    and.b64     low_, at, 15;  \
    setp.eq.u64 wide, low_, 0; }
#define LOAD_QUAD(q, at, wide)                              \
    @wide ld.global.v4.f32 {q##0, q##1, q##2, q##3}, [at];  \
    REP4(LOAD_NARROW, q, at, wide)
#define STORE_QUAD(q, at, wide)                             \
    @wide st.global.v4.f32 [at], {q##0, q##1, q##2, q##3};  \
    REP4(STORE_NARROW, q, at, wide)
#define LOAD_NARROW(i, q, at, wide)  @!wide ld.global.f32 q##i, [at + 4 * i];
#define STORE_NARROW(i, q, at, wide) @!wide st.global.f32 [at + 4 * i], q##i;

#define LOAD_BF16_QUAD(q, at) {                \
    .reg .b32 pair_<2>;                        \
    ld.global.v2.b32 {pair_0, pair_1}, [at];   \
    BF16X2_TO_F32(q##0, q##1, pair_0)          \
    BF16X2_TO_F32(q##2, q##3, pair_1) }
#define STORE_BF16_QUAD(q, at) {               \
    .reg .b32 pair_<2>;                        \
    BF16X2_FROM_F32(pair_0, q##0, q##1)        \
    BF16X2_FROM_F32(pair_1, q##2, q##3)        \
    st.global.v2.b32 [at], {pair_0, pair_1}; }

// For REP4.
#define QUAD_SCALE(i, q, by)      mul.f32    q##i, q##i, by;
#define QUAD_MUL(i, q, by)        mul.f32    q##i, q##i, by##i;
#define QUAD_DOT(i, sum, a, b)    fma.rn.f32 sum, a##i, b##i, sum;
#define QUAD_ADD_SCALED(i, q, a, by) fma.rn.f32 q##i, a##i, by, q##i;
#define QUAD_SILU(i, q)           SILU(q##i, q##i)
#define QUAD_SIGMOID(i, q)        SIGMOID(q##i, q##i)
