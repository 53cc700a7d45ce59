// rt/engine/stripes.h: the arrays that grow with the sequence, and the expert slots that fit in the
// parts of them that it has not reached.
#pragma once
#include "rt/op/backend.h"

typedef enum {
    STRIPE_KEYS,
    STRIPE_VALUES,
    STRIPE_BLOCK_KEYS,
    STRIPE_KIND_COUNT,
} StripeKind;

// `entry_bytes` for every `entry_tokens` tokens.
typedef struct {
    u8 *start;
    u64 entry_bytes;
    u32 entry_tokens;
    u32 lag; // 1 in the MTP layer, where an entry depends on the token after its own.
    StripeKind kind;
} Stripe;

typedef struct {
    Stripe *at;
    u32 count;
} Stripes;

// Those that a plan with all the layers writes, and then the MTP layer's, whose plan may be empty.
Stripes stripes_find(Arena *arena, const Plan *trunk, const Plan *mtp);

static inline u64 stripe_bytes(const Stripe *stripe, u64 tokens)
{
    return tokens / stripe->entry_tokens * stripe->entry_bytes;
}

// Where the part that belongs to the tokens from `index` on begins.
static inline u64 stripe_offset(const Stripe *stripe, u64 index)
{
    return stripe_bytes(stripe, index - MIN(stripe->lag, index));
}

// Stripes that are alike, and evenly spaced both in the backend and in a page, which holds a part
// of each stripe in order. One transfer moves their parts.
typedef struct {
    const Stripe *first;
    u32 count;
    u64 pitch;
    u64 page_offset;
    u64 page_pitch;
} Band;

Band *stripes_band(Arena *arena, Stripes stripes, u32 page_tokens, u32 *count);

// All that there is room for, beginning with those that the sequence reaches last.
SharedSlot *stripes_share(Arena *arena, Stripes stripes, u32 context, u64 slot_bytes, u32 *count);
