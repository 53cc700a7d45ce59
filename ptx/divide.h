// ptx/divide.h: division by a constant. The assembler expands div and rem in full, whatever the
// divisor: some twenty dependent instructions. These are exact while the quotient is below 2^24 and
// x * divisor is below 2^40.
#pragma once

#define DIVIDE(quotient, x, divisor) {                                     \
    .reg .u64 scaled_;                                                     \
    cvt.u64.u32 scaled_, x;                                                \
    mul.lo.u64  scaled_, scaled_, ((1 << 40) + (divisor) - 1) / (divisor); \
    shr.u64     scaled_, scaled_, 40;                                      \
    cvt.u32.u64 quotient, scaled_; }

#define REMAINDER(remainder, x, divisor) { \
    .reg .u32 whole_;                      \
    DIVIDE(whole_, x, divisor)             \
    mul.lo.u32 whole_, whole_, divisor;    \
    sub.u32    remainder, x, whole_; }
