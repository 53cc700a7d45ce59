// What the pages and snapshots of a PrefixStore are worth, and which go when room is short.
#include "rt/engine/prefix_tree.h"

void prefix_tree_drop_snapshot(PrefixStore *store, Snapshot *snapshot)
{
    frames_free(&store->frames, &snapshot->frame);
    snapshot->page = NULL;
}

void prefix_tree_forget_page(PrefixStore *store, Page *page)
{
    if (is_resident(store, page))
        store->resident[page->index] = NULL;
    frames_free(&store->frames, &page->frame);
    page->count = 0;
}

void prefix_tree_drop_page(PrefixStore *store, Page *first)
{
    prefix_tree_forget_page(store, first);
    for (bool has_orphans = true; has_orphans;) {
        has_orphans = false;
        EACH_PAGE (page, store) {
            if (page->count > 0 && page->parent && page->parent->count == 0) {
                prefix_tree_forget_page(store, page);
                has_orphans = true;
            }
        }
    }
    EACH_SNAPSHOT (snapshot, store) {
        if (snapshot->page && snapshot->page->count == 0)
            prefix_tree_drop_snapshot(store, snapshot);
    }
}

// The tokens that it saves computing, which count for less with each request that does not use it.
static f32 value_of(const PrefixStore *store, u32 tokens, u64 used_at)
{
    f32 age = (f32)(store->clock - used_at + 1);
    return (f32)tokens / (age * age);
}

void prefix_tree_raise_value(Page *page, f32 value)
{
    for (; page && page->value < value; page = page->parent)
        page->value = value;
}

void prefix_tree_appraise_snapshot(const PrefixStore *store, Snapshot *snapshot)
{
    static const f32 worth[] = {[SNAPSHOT_CHUNK] = 0.1f,
                                [SNAPSHOT_FORK] = 0.4f,
                                [SNAPSHOT_SYSTEM] = 0.6f,
                                [SNAPSHOT_END] = 0.8f,
                                [SNAPSHOT_TURN] = 1};
    snapshot->value =
        worth[snapshot->kind] * value_of(store, snapshot->position, snapshot->used_at);
    if (snapshot->is_held) {
        snapshot->value = F32_INFINITY;
        for (Page *page = snapshot->page; page; page = page->parent)
            page->is_held = true;
    }
    prefix_tree_raise_value(snapshot->page, snapshot->value);
}

// Where there is fixed state, a page is good only for the snapshots that follow it.
void prefix_tree_appraise(PrefixStore *store)
{
    EACH_PAGE (page, store) {
        page->value = 0;
        page->is_held = false;
    }
    EACH_PAGE (page, store) {
        if (page->count > 0 && store->fixed_bytes == 0)
            prefix_tree_raise_value(
                page, value_of(store, page_start(store, page) + page->count, page->used_at));
    }
    EACH_SNAPSHOT (snapshot, store) {
        if (snapshot->page)
            prefix_tree_appraise_snapshot(store, snapshot);
    }
}

Snapshot *prefix_tree_cheapest_snapshot(PrefixStore *store, bool may_be_unused)
{
    Snapshot *cheapest = NULL;
    for (Snapshot *other = store->snapshots + 1; other <= store->snapshots + store->snapshot_slots;
         other++) {
        if (other->is_held)
            continue;
        if (!other->page && may_be_unused)
            return other;
        if (other->page && (!cheapest || other->value < cheapest->value))
            cheapest = other;
    }
    return cheapest;
}

// Frees some frames, if their content is worth less than `value`.
static bool evict(PrefixStore *store, f32 value)
{
    Page *cheapest = NULL;
    EACH_PAGE (page, store) {
        if (page->frame == NO_FRAME || page->is_held)
            continue;
        if (is_resident(store, page)) {
            frames_free(&store->frames, &page->frame);
            return true;
        }
        if (!cheapest || page->value < cheapest->value ||
            (page->value == cheapest->value && page->index > cheapest->index))
            cheapest = page;
    }
    Snapshot *snapshot = prefix_tree_cheapest_snapshot(store, false);
    if (snapshot && snapshot->value < value && (!cheapest || snapshot->value <= cheapest->value))
        prefix_tree_drop_snapshot(store, snapshot);
    else if (cheapest && cheapest->value < value)
        prefix_tree_drop_page(store, cheapest);
    else
        return false;
    return true;
}

bool prefix_tree_make_room(PrefixStore *store, u32 frames, f32 value)
{
    while (store->frames.free_count < frames)
        if (frames > store->frames.count || !evict(store, value))
            return false;
    return true;
}
