// rt/op/host.h: what the backends that compute in host memory have in common.
#pragma once
#include "rt/op/backend.h"

// The tokens of a sequence that an op is run for.
typedef struct {
    u32 first;
    u32 count;
} Span;

// A table with memory, transfers and finish filled in. Nothing is queued: a run works at once.
Backend host_backend(const char *name);

static inline f32 *rows_at(Rows rows, u32 token)
{
    return rows.at + (u64)token * rows.stride;
}

static inline f32 *ring_at(Ring ring, u32 width, u32 index)
{
    return ring.at + (u64)(index % ring.rows) * width;
}

// `token` counts from the run's first, and is negative for an earlier one.
static inline const f32 *rotary_at(Rotary rotary, i64 token)
{
    return rotary.at + token * 2 * rotary.pairs;
}

static inline f32 sigmoid(f32 x)
{
    return 1 / (1 + expf(-x));
}

static inline f32 silu(f32 x)
{
    return x * sigmoid(x);
}
