// ptx/shared_sum.h: the second half of a reduction through shared memory.
#pragma once

// Adds `count` shared f32 values, `stride` values apart, from index `first` of `array`.
#define SHARED_SUM(sum, array, first, stride, count) { \
    .reg .u32  at_, i_;                                \
    .reg .f32  value_;                                 \
    .reg .pred more_;                                  \
    mov.u32       at_, array;                          \
    mad.lo.u32    at_, first, 4, at_;                  \
    mov.f32       sum, 0.0;                            \
    mov.u32       i_, 0;                               \
next_:                                                 \
    ld.shared.f32 value_, [at_];                       \
    add.f32       sum, sum, value_;                    \
    add.u32       at_, at_, 4 * (stride);              \
    add.u32       i_, i_, 1;                           \
    setp.lt.u32   more_, i_, count;                    \
    @more_ bra    next_; }
