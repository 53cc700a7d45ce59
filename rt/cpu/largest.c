#include "rt/cpu/largest.h"

static bool is_worse(Ranked a, Ranked b)
{
    return a.value < b.value || (a.value == b.value && a.index > b.index);
}

// The heap keeps its worst entry at the root. Puts `entry` at or below `at`.
static void sift_down(Ranked *heap, u32 count, u32 at, Ranked entry)
{
    for (u32 child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && is_worse(heap[child + 1], heap[child]))
            child++;
        if (!is_worse(heap[child], entry))
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

bool find_largest(const VectorKernels *kernels, Ranked *out, u32 wanted, const f32 *values,
                  u32 count)
{
    ASSERT(wanted > 0 && wanted <= count);
    for (u32 i = wanted; i-- > 0;) {
        if (__builtin_isnan(values[i]))
            return false;
        sift_down(out, wanted, i, (Ranked){i, values[i]});
    }
    for (u32 i = wanted; (i = kernels->find_above(values, i, count, out[0].value)) < count; i++) {
        if (__builtin_isnan(values[i]))
            return false;
        sift_down(out, wanted, 0, (Ranked){i, values[i]});
    }
    for (u32 last = wanted - 1; last > 0; last--) {
        Ranked worst = out[0];
        sift_down(out, last, 0, out[last]);
        out[last] = worst;
    }
    return true;
}
