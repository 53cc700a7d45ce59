#include "rt/cuda/share_balance.h"

#include <criterion/criterion.h>

static const MissRates equal = {.first_ns = 50000, .next_ns = 50000, .copy_ns = 50000};

Test(share_balance, the_cpu_takes_the_lightest_until_it_would_end_after_the_bus)
{
    ShareBalance balance = share_balance_begin(&equal, 4);
    cr_expect_eq(share_balance_count(&balance, (u32[1 + LIGHT_EXPERT_TOKENS]){0, 100}, 100), 50);
    cr_expect_eq(share_balance_count(&balance, (u32[1 + LIGHT_EXPERT_TOKENS]){0, 10}, 100), 10);
    // Five tokens cost twice as much as one: 20 + 2 * 20 against 60 copies.
    u32 mixed[1 + LIGHT_EXPERT_TOKENS] = {[1] = 20, [5] = 80};
    cr_expect_eq(share_balance_count(&balance, mixed, 100), 40);
}

Test(share_balance, a_few_misses_are_fetched_before_one_thread_could_run_one)
{
    ShareBalance balance = share_balance_begin(&equal, 16);
    cr_expect_eq(share_balance_count(&balance, (u32[1 + LIGHT_EXPERT_TOKENS]){0, 10}, 10), 0);
}

Test(share_balance, follows_the_cpu_when_it_slows_and_when_it_recovers)
{
    ShareBalance balance = share_balance_begin(&equal, 4);
    const u32 light[1 + LIGHT_EXPERT_TOKENS] = {0, 120};
    static const u32 slownesses[] = {3, 1000, 1};
    static const u32 wanted[] = {30, 24, 60}; // The second is the least that it is left.
    for (u32 i = 0; i < COUNT_OF(wanted); i++) {
        u32 count = 0;
        for (u32 layer = 0; layer < 48; layer++) {
            count = share_balance_count(&balance, light, 120);
            share_balance_adjust(&balance, count * slownesses[i] < 120 - count);
        }
        cr_expect(count + 2 >= wanted[i] && count <= wanted[i] + 2, "%u: %u", i, count);
    }
}
