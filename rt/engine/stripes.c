#include "rt/engine/stripes.h"

#include "rt/op/kv_cache.h"

#define SLOT_ALIGNMENT 256
// No slot lies so near the start that every chat would evict its expert.
#define UNSHARED_TOKENS 1024
#define UNSHARED_DIVISOR 16
#define DRAFT_TOKENS 8 // A drafter may write so far past the sequence's end.

static void add_stripes(Stripes *stripes, const Plan *plan, u32 lag)
{
    for (const Op *op = plan->ops; op < plan->ops + plan->count; op++) {
        if (op->kind == OP_ATTENTION) {
            const AttentionOp *attention = &op->attention;
            u64 bytes = (u64)attention->kv_heads *
                        kv_record_bytes(attention->kv_format, attention->head_dim);
            stripes->at[stripes->count++] = (Stripe){attention->keys, bytes, 1, lag, STRIPE_KEYS};
            stripes->at[stripes->count++] =
                (Stripe){attention->values, bytes, 1, lag, STRIPE_VALUES};
        } else if (op->kind == OP_INDEXER) {
            const IndexerOp *indexer = &op->indexer;
            stripes->at[stripes->count++] =
                (Stripe){(u8 *)indexer->block_keys, sizeof(bf16) * indexer->head_dim,
                         indexer->out.block_tokens, lag, STRIPE_BLOCK_KEYS};
        }
    }
}

Stripes stripes_find(Arena *arena, const Plan *trunk, const Plan *mtp)
{
    Stripes stripes = {NEW(arena, Stripe, 2 * ((u64)trunk->count + mtp->count))};
    add_stripes(&stripes, trunk, 0);
    add_stripes(&stripes, mtp, 1);
    return stripes;
}

static bool extend_band(Band *band, const Stripe *stripe, u64 page_offset)
{
    const Stripe *first = band->first;
    if (stripe->entry_bytes != first->entry_bytes || stripe->entry_tokens != first->entry_tokens ||
        stripe->lag != first->lag || stripe->start < first->start)
        return false;
    if (band->count == 1) {
        band->pitch = (u64)(stripe->start - first->start);
        band->page_pitch = page_offset - band->page_offset;
    }
    bool is_next = stripe->start == first->start + band->count * band->pitch &&
                   page_offset == band->page_offset + band->count * band->page_pitch;
    band->count += is_next;
    return is_next;
}

Band *stripes_band(Arena *arena, Stripes stripes, u32 page_tokens, u32 *count)
{
    Band *bands = NEW(arena, Band, stripes.count);
    Band *latest[STRIPE_KIND_COUNT] = {0};
    u64 page_offset = 0;
    *count = 0;
    for (const Stripe *stripe = stripes.at; stripe < stripes.at + stripes.count; stripe++) {
        if (!latest[stripe->kind] || !extend_band(latest[stripe->kind], stripe, page_offset)) {
            latest[stripe->kind] = &bands[(*count)++];
            *latest[stripe->kind] = (Band){stripe, 1, .page_offset = page_offset};
        }
        page_offset += stripe_bytes(stripe, page_tokens);
    }
    return bands;
}

// Lays slots from the stripe's end backwards, and returns how many. `out` may be NULL.
static u32 share_stripe(const Stripe *stripe, u32 context, u64 slot_bytes, SharedSlot *out)
{
    u64 unshared_tokens = MIN(UNSHARED_TOKENS, context / UNSHARED_DIVISOR) + DRAFT_TOKENS;
    u64 floor = stripe_bytes(stripe, round_up(unshared_tokens, stripe->entry_tokens));
    u64 stride = round_up(slot_bytes, SLOT_ALIGNMENT);
    u64 offset = stripe_bytes(stripe, context) / SLOT_ALIGNMENT * SLOT_ALIGNMENT;
    u32 count = 0;
    for (; offset >= floor + stride; count++) {
        offset -= stride;
        u32 tokens = (u32)(offset / stripe->entry_bytes * stripe->entry_tokens);
        if (out)
            out[count] = (SharedSlot){stripe->start + offset, tokens - DRAFT_TOKENS};
    }
    return count;
}

static int compare_slots(const void *a, const void *b)
{
    const SharedSlot *left = a;
    const SharedSlot *right = b;
    if (left->most_tokens != right->most_tokens)
        return left->most_tokens > right->most_tokens ? -1 : 1;
    return (left->at > right->at) - (left->at < right->at);
}

SharedSlot *stripes_share(Arena *arena, Stripes stripes, u32 context, u64 slot_bytes, u32 *count)
{
    *count = 0;
    for (u32 i = 0; i < stripes.count; i++)
        *count += share_stripe(&stripes.at[i], context, slot_bytes, NULL);
    SharedSlot *slots = NEW(arena, SharedSlot, *count);
    for (u32 i = 0, done = 0; i < stripes.count; i++)
        done += share_stripe(&stripes.at[i], context, slot_bytes, slots + done);
    qsort(slots, *count, sizeof *slots, compare_slots);
    return slots;
}
