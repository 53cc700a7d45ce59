// rt/cuda/quiet_spells.h: when a copy is harmless during a hybrid step. One under way slows the
// CPU's reading, and each of the GPU's reads of host memory waits behind it: those that start a
// graph, post a choice and take the CPU's sum. Only a layer's dense work is free of all that.
#pragma once
#include "rt/base/base.h"

// Running low estimates of the time until the next post; 0 until there is one.
typedef struct {
    u64 after_sum_ns;  // From the CPU's sum.
    u64 after_post_ns; // From a post without a miss, so with the experts and a graph's start.
} QuietSpells;

typedef struct {
    u64 delay_ns;
    u64 length_ns;
} Spell;

void quiet_spells_learn(QuietSpells *spells, bool had_misses, u64 gap_ns);
Spell quiet_spells_next(const QuietSpells *spells, bool has_misses);
