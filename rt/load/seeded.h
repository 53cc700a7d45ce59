// rt/load/seeded.h: made-up weights for benchmarks, at the speed of memory. A matrix's rows have a
// norm near 1, so activations neither die nor explode however deep the model is.
#pragma once
#include "rt/base/str.h"
#include "rt/op/weight.h"

// Each 16 bits are (random & mask) + base.
typedef struct {
    u16 mask;
    u16 base;
} Noise;

typedef struct {
    Noise codes;
    Noise scales;
    f32 gain;
} SeededMatrix;

typedef struct {
    f32 low;
    f32 high;
} Interval;

SeededMatrix seeded_matrix(u32 format, u32 cols);
// Where a vector's values lie once its offset is added.
Interval seeded_interval(Str tensor);

void seeded_fill_bytes(u8 *out, u64 bytes, Noise noise, u64 seed);
void seeded_fill_floats(f32 *out, u64 count, Interval interval, u64 seed);
