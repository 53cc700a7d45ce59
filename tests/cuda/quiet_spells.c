#include "rt/cuda/quiet_spells.h"

#include <criterion/criterion.h>

#define US 1000ul

static QuietSpells learnt(u64 after_sum_ns, u64 after_post_ns)
{
    QuietSpells spells = {0};
    quiet_spells_learn(&spells, true, after_sum_ns);
    quiet_spells_learn(&spells, false, after_post_ns);
    return spells;
}

Test(quiet_spells, a_spell_ends_just_before_the_next_post)
{
    QuietSpells spells = learnt(45 * US, 65 * US);
    Spell after_sum = quiet_spells_next(&spells, true);
    cr_expect_eq(after_sum.delay_ns, 0);
    cr_expect_eq(after_sum.length_ns, 40 * US);
    Spell after_post = quiet_spells_next(&spells, false);
    cr_expect_eq(after_post.delay_ns, 20 * US);
    cr_expect_eq(after_post.length_ns, 40 * US);
}

Test(quiet_spells, a_pause_of_the_process_barely_counts)
{
    QuietSpells spells = learnt(45 * US, 65 * US);
    quiet_spells_learn(&spells, true, 3000000 * US);
    cr_expect_lt(quiet_spells_next(&spells, true).length_ns, 42 * US);

    // As the first gap it makes no long wait, and the second replaces it.
    spells = learnt(45 * US, 3000000 * US);
    cr_expect_leq(quiet_spells_next(&spells, false).delay_ns, 45 * US);
    quiet_spells_learn(&spells, false, 65 * US);
    cr_expect_eq(quiet_spells_next(&spells, false).delay_ns, 20 * US);
}

Test(quiet_spells, they_follow_a_growing_context)
{
    QuietSpells spells = learnt(45 * US, 65 * US);
    for (u32 layer = 0; layer < 200; layer++)
        quiet_spells_learn(&spells, true, 90 * US);
    u64 length_ns = quiet_spells_next(&spells, true).length_ns;
    cr_expect(length_ns > 84 * US && length_ns <= 85 * US);
}
