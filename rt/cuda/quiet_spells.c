#include "rt/cuda/quiet_spells.h"

#define POST_NS 5000 // The host sees a post about this long after the GPU began it.
// Layers differ, and a pause of the process must not count.
#define FALL_DIVISOR 4
#define RISE_DIVISOR 32

void quiet_spells_learn(QuietSpells *spells, bool had_misses, u64 gap_ns)
{
    u64 *estimate = had_misses ? &spells->after_sum_ns : &spells->after_post_ns;
    if (*estimate == 0 || gap_ns < *estimate / 2)
        *estimate = gap_ns;
    else if (gap_ns < *estimate)
        *estimate -= (*estimate - gap_ns) / FALL_DIVISOR;
    else
        *estimate += MIN(gap_ns - *estimate, *estimate) / RISE_DIVISOR;
}

Spell quiet_spells_next(const QuietSpells *spells, bool has_misses)
{
    u64 dense_ns = spells->after_sum_ns;
    u64 whole_ns = has_misses ? dense_ns : MAX(spells->after_post_ns, dense_ns);
    return (Spell){MIN(whole_ns - dense_ns, dense_ns), dense_ns - MIN(POST_NS, dense_ns / 2)};
}
