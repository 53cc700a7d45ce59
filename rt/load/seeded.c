#include "rt/load/seeded.h"

#include "rt/base/minifloat.h"
#include "rt/base/random.h"

// Root mean squares of the noises below.
#define E2M1_RMS 2.926f           // Every code.
#define NVFP4_SCALE_RMS 93.8f     // 64 to 120.
#define E4M3_RMS 0.845f           // 1/8 to 15/8.
#define MXFP8_SCALE_RMS 0.01235f  // 2^-7 or 2^-6.
#define BLOCK_SCALE_RMS 1.5275f   // 1 to 2.
#define BF16_RMS_OVER_LEAST 6.83f // Four octaves; within 3%, by where in one they start.

SeededMatrix seeded_matrix(u32 format, u32 cols)
{
    f32 wanted_rms = 1 / sqrtf((f32)cols);
    Noise e4m3 = {0x9F9F, 0x2020};
    switch (format) {
    case FORMAT_BF16:
        return (SeededMatrix){.codes = {0x81FF, bf16_from_f32(wanted_rms / BF16_RMS_OVER_LEAST)},
                              .gain = 1};
    case FORMAT_FP8:
        return (SeededMatrix){.codes = e4m3, .gain = wanted_rms / E4M3_RMS};
    case FORMAT_MXFP8:
        return (SeededMatrix){e4m3, {0x0101, 0x7878}, wanted_rms / E4M3_RMS / MXFP8_SCALE_RMS};
    case FORMAT_BLOCK_FP8:
        return (SeededMatrix){e4m3, {0x007F, 0x3F80}, wanted_rms / E4M3_RMS / BLOCK_SCALE_RMS};
    default:
        return (SeededMatrix){
            {0xFFFF, 0}, {0x0707, 0x6868}, wanted_rms / E2M1_RMS / NVFP4_SCALE_RMS};
    }
}

Interval seeded_interval(Str tensor)
{
    if (str_ends_with(tensor, S("A_log")))
        return (Interval){0, 2.7f};
    if (str_ends_with(tensor, S("dt_bias")))
        return (Interval){-6, -2};
    if (str_ends_with(tensor, S("bias")))
        return (Interval){-0.1f, 0.1f};
    if (str_ends_with(tensor, S("conv1d.weight")))
        return (Interval){-0.87f, 0.87f}; // Four taps of norm 1.
    return (Interval){0.9f, 1.1f};
}

// Neighbouring seeds must not give shifted copies of one sequence.
static Random random_from(u64 seed)
{
    return (Random){random_next(&(Random){seed})};
}

void seeded_fill_bytes(u8 *out, u64 bytes, Noise noise, u64 seed)
{
    const u64 each_u16 = 0x0001000100010001;
    u64 mask = noise.mask * each_u16;
    u64 base = noise.base * each_u16;
    Random random = random_from(seed);
    u64 at = 0;
    for (; at + sizeof(u64) <= bytes; at += sizeof(u64)) {
        u64 word = (random_next(&random) & mask) + base;
        memcpy(out + at, &word, sizeof word);
    }
    u64 last = (random_next(&random) & mask) + base;
    memcpy(out + at, &last, bytes - at);
}

void seeded_fill_floats(f32 *out, u64 count, Interval interval, u64 seed)
{
    Random random = random_from(seed);
    for (u64 i = 0; i < count; i++)
        out[i] = interval.low + (f32)random_unit(&random) * (interval.high - interval.low);
}
