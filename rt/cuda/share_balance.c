#include "rt/cuda/share_balance.h"

// A further token meets weights that have been read already.
#define FURTHER_TOKEN_COST 0.25f
#define STEP 1.04f
// A cost at which the CPU gets nothing would never be corrected.
#define MOST_CORRECTION 4

ShareBalance share_balance_begin(const MissRates *rates, u32 threads)
{
    f32 cost = (f32)(rates->first_ns + 3 * rates->next_ns) / (f32)(4 * rates->copy_ns);
    return (ShareBalance){threads, cost, cost};
}

u32 share_balance_count(const ShareBalance *balance, const u32 light[1 + LIGHT_EXPERT_TOKENS],
                        u32 misses)
{
    u32 count = 0;
    f32 total = 0;
    for (u32 tokens = 1; tokens <= LIGHT_EXPERT_TOKENS; tokens++) {
        f32 cost = balance->cost * (1 + FURTHER_TOKEN_COST * (f32)(tokens - 1));
        for (u32 i = 0; i < light[tokens]; i++, count++) {
            total += cost;
            // One thread runs all of an expert.
            if (MAX(total, cost * (f32)balance->threads) > (f32)(misses - count - 1))
                return count;
        }
    }
    return count;
}

void share_balance_adjust(ShareBalance *balance, bool was_early)
{
    balance->cost = was_early ? MAX(balance->cost / STEP, balance->measured_cost / MOST_CORRECTION)
                              : MIN(balance->cost * STEP, balance->measured_cost * MOST_CORRECTION);
}
