// rt/cuda/share_balance.h: how many of a prefill layer's missing experts the CPU runs, so that it
// ends with the bus. The two slow each other, by an amount that only trying shows.
#pragma once
#include "rt/cuda/miss_rates.h"
#include "rt/op/prefill_executor.h"

typedef struct {
    u32 threads;
    // The time of all threads together for an expert with one token, in copies of one.
    f32 measured_cost; // At start-up.
    f32 cost;
} ShareBalance;

ShareBalance share_balance_begin(const MissRates *rates, u32 threads);
// Of `misses` experts, light[n] have n tokens. Those with the fewest go first.
u32 share_balance_count(const ShareBalance *balance, const u32 light[1 + LIGHT_EXPERT_TOKENS],
                        u32 misses);
// After a layer, in which the CPU ended before the bus or else after it.
void share_balance_adjust(ShareBalance *balance, bool was_early);
