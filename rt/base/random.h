// rt/base/random.h: a small seeded generator (SplitMix64). Not for secrets.
#pragma once
#include "rt/base/base.h"

#define RANDOM_STEP 0x9E3779B97F4A7C15

typedef struct {
    u64 state; // The seed, at first.
} Random;

static inline u64 random_next(Random *random)
{
    u64 bits = random->state += RANDOM_STEP;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

// What random_next gives after `counter` earlier calls.
static inline u64 random_at(u64 seed, u64 counter)
{
    return random_next(&(Random){seed + counter * RANDOM_STEP});
}

// Uniform in [0, 1).
static inline f64 random_unit(Random *random)
{
    return (f64)(random_next(random) >> 11) * 0x1p-53;
}

// Uniform in [low, high).
static inline f32 random_between(Random *random, f32 low, f32 high)
{
    return low + (high - low) * (f32)(random_next(random) >> 40) * 0x1p-24f;
}
