// rt/engine/prefix_store.h: the state of earlier sequences, in the backend and in host RAM.
//
// Keys and values form a tree of pages, so sequences share their common start. A page takes room
// from others only when its place in the backend is about to be overwritten. Host RAM is cut into
// frames: a page takes one, and a snapshot of the fixed state takes a chain of them.
#pragma once
#include "rt/engine/engine.h"
#include "rt/engine/passes.h"

typedef struct PrefixStore PrefixStore;

// Why a snapshot was taken, from the least worth to the most. State files hold these numbers.
typedef enum {
    SNAPSHOT_CHUNK,
    SNAPSHOT_FORK,
    SNAPSHOT_SYSTEM,
    SNAPSHOT_END,
    SNAPSHOT_TURN,
} SnapshotKind;

typedef struct {
    u32 matched;       // Leading tokens that some stored sequence has too.
    u32 resumed;       // Those whose state can be had.
    u32 shares_live;   // Those that the latest sequence has too.
    bool is_live;      // The backend still holds the fixed state there.
    SnapshotKind kind; // Of that state.
} PrefixMatch;

// Touches `bytes` only as they fill. Transfers are queued, and fail at the backend's next finish.
MUST_USE PrefixStore *prefix_store_open(Arena *arena, Backend *backend, const Passes *passes,
                                        u64 bytes, Error *err);

// A request calls these in order.

// Resumes no later than `limit`, and ages all that is stored.
PrefixMatch prefix_store_find(PrefixStore *store, const u32 *tokens, u32 count, u32 limit);
// Makes the snapshot at this position of those tokens young again, if there is one.
void prefix_store_renew(PrefixStore *store, u32 position);
// Puts what was found into the backend, and parks what lies there before token `reach`.
void prefix_store_resume(PrefixStore *store, u32 reach, bool saves_live_state);
// The backend's state is now that of `count` tokens. Saves it, unless all else is worth more.
void prefix_store_snapshot(PrefixStore *store, const u32 *tokens, u32 count, SnapshotKind kind);
// A GPU has the keys and values of `count` tokens. While it goes on, their full pages are copied to
// frames that are free anyway, so that parking them will cost nothing.
void prefix_store_copy_early(PrefixStore *store, const u32 *tokens, u32 count);
// The backend is left with the keys and values of `count` tokens, and perhaps their fixed state.
void prefix_store_leave(PrefixStore *store, const u32 *tokens, u32 count, bool has_fixed_state);
// Drops all that is not held.
void prefix_store_clear(PrefixStore *store);
// While it is empty.
void prefix_store_limit_snapshots(PrefixStore *store, u32 slots);
CacheUsage prefix_store_usage(const PrefixStore *store);

// Copies the backend's state, which is that of `count` tokens, to the host, where nothing evicts
// it. Returns a ticket, or 0 if it does not fit beside what is held already.
u32 prefix_store_hold(PrefixStore *store, const u32 *tokens, u32 count);
// If it `stays`, it is cached like any other state.
void prefix_store_release(PrefixStore *store, u32 ticket, bool stays);
