// ptx/prelude.h: the target lines and the macros that every kernel shares. The build defines ARCH.
// A macro's own registers end in an underscore, and differ from those of the macros it uses.
#pragma once

#if ARCH == 120
.version 8.8
.target sm_120f
#elif ARCH == 90 && defined WARPGROUP_MMA
.version 8.0
.target sm_90a
#elif ARCH == 90
.version 8.0
.target sm_90
#elif ARCH == 89
.version 8.4
.target sm_89
#else
.version 7.4
.target sm_80
#endif
.address_size 64

// An argument list becomes the parameters, and registers of the same names.
#define ptr u64
#define PARAM(type, name)  , .param .type name##_arg
#define LOAD(type, name)   .reg .type name; ld.param.type name, [name##_arg];
#define REST_(first, ...)  __VA_ARGS__
#define REST(...)          REST_(__VA_ARGS__) // Drops the leading comma.
#define KERNEL(name, ARGS) .visible .entry name(REST(ARGS(PARAM)))

// For indexing registers. A macro cannot expand inside itself, so nested repeats differ in count.
#define REP2(M, ...) M(0, __VA_ARGS__) M(1, __VA_ARGS__)
#define REP4(M, ...) M(0, __VA_ARGS__) M(1, __VA_ARGS__) M(2, __VA_ARGS__) M(3, __VA_ARGS__)
#define REP8(M, ...)                                                        \
    M(0, __VA_ARGS__) M(1, __VA_ARGS__) M(2, __VA_ARGS__) M(3, __VA_ARGS__) \
    M(4, __VA_ARGS__) M(5, __VA_ARGS__) M(6, __VA_ARGS__) M(7, __VA_ARGS__)
#define REP16(M)                                \
    M(0) M(1) M(2)  M(3)  M(4)  M(5)  M(6)  M(7) \
    M(8) M(9) M(10) M(11) M(12) M(13) M(14) M(15)
#define CLEAR(i, name) mov.f32 name##i, 0.0; // For REP4 and the like.

// Branches on a constant expression of $SHAPE values; the assembler drops the dead side.
#define SKIP_UNLESS(condition, label) { \
    .reg .pred skip_;                   \
    setp.eq.u32 skip_, (condition), 0;  \
    @skip_ bra  label; }

// From sm_90 on, a kernel starts while earlier ones still run. It may read at once weights, the
// Step, the rotary table, state left by earlier runs, and what was fenced before its release; it
// must pass AWAIT_INPUTS before it reads anything else or writes to VRAM. Only weights may be read
// with ld.global.nc, and not early: the assembler moves such loads across the wait, either way.
#if ARCH >= 90
#define RELEASE_NEXT_KERNEL griddepcontrol.launch_dependents;
#define AWAIT_INPUTS        griddepcontrol.wait;
#else
#define RELEASE_NEXT_KERNEL
#define AWAIT_INPUTS
#endif

// For a copy of as little as 32 bytes of a row: memory is read more efficiently in whole lines.
#if ARCH >= 89
#define WHOLE_LINE .L2::128B
#else
#define WHOLE_LINE
#endif

// The index in the sequence of a launch's first token, which is `skipped` into the run.
#define FIRST_POSITION(first)    \
    ld.global.u32 first, [step]; \
    add.u32       first, first, skipped;

// Every lane ends with the result over the warp. All 32 lanes must be here.
#define WARP_SUM(v) WARP_FOLD(add, v)
#define WARP_MAX(v) WARP_FOLD(max, v)
#define WARP_FOLD(op, v) FOLD(op, v, 16) FOLD(op, v, 8) FOLD(op, v, 4) FOLD(op, v, 2) FOLD(op, v, 1)
#define FOLD(op, v, distance) {                   \
    .reg .f32 far_;                               \
    shfl.sync.bfly.b32 far_, v, distance, 31, -1; \
    op.f32             v, v, far_; }

// The sum of the integer `value` over this lane and those below it.
#define WARP_SCAN(sum, value) \
    mov.u32 sum, value;       \
    SCAN_STEP(sum, 1) SCAN_STEP(sum, 2) SCAN_STEP(sum, 4) SCAN_STEP(sum, 8) SCAN_STEP(sum, 16)
#define SCAN_STEP(sum, distance) {                         \
    .reg .u32  below_;                                     \
    .reg .pred exists_;                                    \
    shfl.sync.up.b32 below_|exists_, sum, distance, 0, -1; \
    @exists_ add.u32 sum, sum, below_; }

#define LOG2_E 0f3FB8AA3B
#define LN_2 0f3F317218
#define MINUS_INFINITY 0fFF800000

// In these, `y` may be `x`.
#define EXP(y, x) { mul.f32 y, x, LOG2_E; ex2.approx.ftz.f32 y, y; }
#define SIGMOID(y, x) {           \
    neg.f32            y, x;      \
    EXP(y, y)                     \
    add.f32            y, y, 1.0; \
    rcp.approx.ftz.f32 y, y; }
#define SILU(y, x) {       \
    .reg .f32 sigmoid_;    \
    SIGMOID(sigmoid_, x)   \
    mul.f32 y, x, sigmoid_; }

// y = ln(1 + e^x), where `y` is not `x`. Near 1 the logarithm's error is absolute, so small results
// come from the series.
#define SOFTPLUS(y, x) {                         \
    .reg .f32  power_, series_;                  \
    .reg .pred extreme_;                         \
    EXP(power_, x)                               \
    add.f32            y, power_, 1.0;           \
    lg2.approx.ftz.f32 y, y;                     \
    mul.f32            y, y, LN_2;               \
    fma.rn.f32  series_, power_, 0.333333, -0.5; \
    fma.rn.f32  series_, power_, series_, 1.0;   \
    setp.lt.f32 extreme_, x, -4.0;               \
    @extreme_ mul.f32 y, power_, series_;        \
    setp.gt.f32 extreme_, x, 20.0;               \
    @extreme_ mov.f32 y, x; }

// y = 1 / sqrt(squares / count + epsilon), for an integer `count`.
#define INVERSE_RMS(y, squares, count, epsilon) { \
    .reg .f32 count_;                             \
    cvt.rn.f32.u32       count_, count;           \
    div.approx.f32       y, squares, count_;      \
    add.f32              y, y, epsilon;           \
    rsqrt.approx.ftz.f32 y, y; }

// The f32 values of a word's low and high bf16.
#define BF16X2_TO_F32(low, high, word) { \
    shl.b32 low, word, 16;               \
    and.b32 high, word, 0xFFFF0000; }
#define BF16X2_FROM_F32(word, low, high) cvt.rn.bf16x2.f32 word, high, low;

#if ARCH >= 90
#define BF16X2_MUL(product, a, b) mul.rn.bf16x2 product, a, b;
#else
#define BF16X2_MUL(product, a, b) {  \
    .reg .b32 minus_zero_;           \
    mov.b32 minus_zero_, 0x80008000; \
    fma.rn.bf16x2 product, a, b, minus_zero_; }
#endif

// d##0..3 += A B, for a 16 x 16 A and a 16 x 8 B of bf16.
#define MMA_BF16(d, a0, a1, a2, a3, b0, b1)                                          \
    mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {d##0, d##1, d##2, d##3}, \
        {a0, a1, a2, a3}, {b0, b1}, {d##0, d##1, d##2, d##3};
