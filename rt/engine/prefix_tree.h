// rt/engine/prefix_tree.h: the inside of a PrefixStore, for the files that make it up.
#pragma once
#include "rt/engine/prefix_frames.h"
#include "rt/engine/prefix_store.h"

// A page in use is resident in the backend, or has a frame, or both. Only full ones have children.
typedef struct Page Page;
struct Page {
    Page *parent;
    u32 *tokens;
    u32 count; // 0 when not in use.
    u32 index; // In its sequence.
    u32 frame;
    u32 matched; // Of its tokens, by the current request.
    u64 used_at;
    u64 name;     // Of its file, once prefix_records_choose has chosen it; otherwise 0.
    f32 value;    // Of the best thing that needs it.
    bool is_held; // By a snapshot, and so keeps its frame.
};

typedef struct Snapshot {
    Page *page; // That of its last token; NULL when not in use.
    u32 position;
    u32 frame;
    SnapshotKind kind;
    u64 used_at;
    f32 value;
    bool is_held;
} Snapshot;

struct PrefixStore {
    Backend *backend;
    u8 *fixed;
    u64 fixed_bytes;
    Stripes stripes;
    Band *bands;
    u32 band_count;
    u32 page_tokens;
    u32 context;
    u32 unshared_tokens; // Past these, the expert cache wants what a request does not.

    Frames frames;

    Page *pages;
    u32 page_count; // Those from here on have never been used.
    u32 page_capacity;
    u32 *page_token_pool;
    Page **resident; // By index; NULL where the backend holds nothing known.
    Page **wanted;   // By index: the pages of the `resumed` tokens.
    // The first is the backend's own fixed state, and has no frames.
    Snapshot snapshots[1 + MAX_SNAPSHOTS];
    u32 snapshot_slots; // Of the others.

    u64 clock; // In requests.
    u32 prompt_tokens;
    u32 resumed;
    Snapshot *found;
};

#define EACH_PAGE(page, store) \
    for (Page *page = (store)->pages; page < (store)->pages + (store)->page_count; page++)
#define EACH_SNAPSHOT(snapshot, store)            \
    for (Snapshot *snapshot = (store)->snapshots; \
         snapshot < (store)->snapshots + COUNT_OF((store)->snapshots); snapshot++)

static inline u32 page_start(const PrefixStore *store, const Page *page)
{
    return page->index * store->page_tokens;
}

static inline bool is_resident(const PrefixStore *store, const Page *page)
{
    return store->resident[page->index] == page;
}

static inline u32 snapshot_frames(const PrefixStore *store)
{
    return (u32)ceil_div(store->fixed_bytes, store->frames.frame_bytes);
}

static inline u32 common_start(const Page *page, const u32 *tokens, u32 count)
{
    u32 same = 0;
    while (same < MIN(page->count, count) && page->tokens[same] == tokens[same])
        same++;
    return same;
}

// Gets frames ready for the pages of so many tokens, and for a request's snapshots.
void prefix_tree_expect(PrefixStore *store, u32 tokens);
Page *prefix_tree_unused_page(PrefixStore *store);

// prefix_eviction.c

// Sets the value of every page and snapshot.
void prefix_tree_appraise(PrefixStore *store);
void prefix_tree_appraise_snapshot(const PrefixStore *store, Snapshot *snapshot);
// Of the page and its ancestors.
void prefix_tree_raise_value(Page *page, f32 value);
// An unused one if `may_be_unused` and there is one; NULL if there is none at all.
Snapshot *prefix_tree_cheapest_snapshot(PrefixStore *store, bool may_be_unused);
// False unless so many frames can be had for what is worth less than `value`.
bool prefix_tree_make_room(PrefixStore *store, u32 frames, f32 value);
void prefix_tree_drop_snapshot(PrefixStore *store, Snapshot *snapshot);
// The first takes all that follows the page with it.
void prefix_tree_drop_page(PrefixStore *store, Page *first);
void prefix_tree_forget_page(PrefixStore *store, Page *page);
