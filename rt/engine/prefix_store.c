#include "rt/base/os.h"
#include "rt/engine/prefix_tree.h"

#define MAX_PAGE_TOKENS 256
#define MIN_CONTEXT_PAGES 64
#define MAX_SNAPSHOT_FRAMES 64
#define EXPECTED_SNAPSHOTS 4 // From one request.
#define FIRST_EXPECTED_TOKENS 4096

void prefix_tree_expect(PrefixStore *store, u32 tokens)
{
    frames_expect(&store->frames, (u32)ceil_div(tokens, store->page_tokens) +
                                      EXPECTED_SNAPSHOTS * snapshot_frames(store));
}

PrefixStore *prefix_store_open(Arena *arena, Backend *backend, const Passes *passes, u64 bytes,
                               Error *err)
{
    const Layout *layout = &passes->layout;
    PrefixStore *store = NEW(arena, PrefixStore, 1);
    store->backend = backend;
    store->snapshot_slots = MAX_SNAPSHOTS;
    store->fixed = (u8 *)layout->fixed.start; // NOLINT(performance-no-int-to-ptr): a GPU's.
    store->fixed_bytes = layout->fixed.used;
    store->page_tokens = (u32)MIN(ceil_div(layout->context, MIN_CONTEXT_PAGES), MAX_PAGE_TOKENS);
    store->stripes = passes->stripes;
    for (u32 i = 0; i < store->stripes.count; i++)
        store->page_tokens = (u32)round_up(store->page_tokens, store->stripes.at[i].entry_tokens);
    store->bands = stripes_band(arena, store->stripes, store->page_tokens, &store->band_count);
    store->context = layout->context;
    store->unshared_tokens = passes_unshared_tokens(passes);

    u64 page_bytes = 0;
    for (u32 i = 0; i < store->stripes.count; i++)
        page_bytes += stripe_bytes(&store->stripes.at[i], store->page_tokens);
    u64 frame_bytes = MAX(page_bytes, ceil_div(store->fixed_bytes, MAX_SNAPSHOT_FRAMES));
    if (!frames_open(&store->frames, arena, backend, frame_bytes, bytes, err))
        return NULL;
    prefix_tree_expect(store, FIRST_EXPECTED_TOKENS);

    u32 context_pages = (u32)ceil_div(layout->context, store->page_tokens);
    store->resident = NEW(arena, Page *, context_pages);
    store->wanted = NEW(arena, Page *, context_pages);
    store->page_capacity = store->frames.count + context_pages + 1;
    store->pages = os_map(store->page_capacity * sizeof(Page), err);
    store->page_token_pool = os_map(sizeof(u32) * store->page_capacity * store->page_tokens, err);
    return store->pages && store->page_token_pool ? store : NULL;
}

static void transfer_page(const PrefixStore *store, const Page *page, bool is_up)
{
    u8 *host = frames_start(&store->frames, page->frame);
    for (const Band *band = store->bands; band < store->bands + store->band_count; band++) {
        u64 begin = stripe_offset(band->first, page_start(store, page));
        u64 end = stripe_offset(band->first, page_start(store, page) + page->count);
        StridedTransfer transfer = {band->first->start + begin,
                                    host + band->page_offset,
                                    end - begin,
                                    band->pitch,
                                    band->page_pitch,
                                    band->count,
                                    is_up};
        if (end > begin)
            store->backend->transfer_strided(store->backend, transfer);
    }
}

static void transfer_snapshot(const PrefixStore *store, const Snapshot *snapshot, bool is_up)
{
    Backend *backend = store->backend;
    u32 frame = snapshot->frame;
    for (u64 done = 0; done < store->fixed_bytes; done += store->frames.frame_bytes) {
        u8 *host = frames_start(&store->frames, frame);
        u64 bytes = MIN(store->frames.frame_bytes, store->fixed_bytes - done);
        if (is_up)
            backend->upload(backend, store->fixed + done, host, bytes);
        else
            backend->download(backend, host, store->fixed + done, bytes);
        frame = store->frames.next[frame];
    }
}

// What is evicted for a page or a snapshot is worth less than it, and so is none of its ancestors.
static bool copy_to_host(PrefixStore *store, Page *page)
{
    if (page->frame == NO_FRAME) {
        if (page->value == 0 || !prefix_tree_make_room(store, 1, page->value))
            return false;
        page->frame = frames_take(&store->frames, 1);
        transfer_page(store, page, false);
    }
    return true;
}

static void park(PrefixStore *store, Page *page)
{
    if (copy_to_host(store, page))
        store->resident[page->index] = NULL;
    else
        prefix_tree_drop_page(store, page);
}

// NULL if all else is worth more.
static Snapshot *save(PrefixStore *store, Snapshot snapshot)
{
    prefix_tree_appraise_snapshot(store, &snapshot);
    u32 frames = snapshot_frames(store);
    if (!prefix_tree_make_room(store, frames, snapshot.value))
        return NULL;
    Snapshot *slot = prefix_tree_cheapest_snapshot(store, true);
    if (!slot || (slot->page && slot->value == F32_INFINITY)) // It is about to be resumed.
        return NULL;
    prefix_tree_drop_snapshot(store, slot);
    *slot = snapshot;
    slot->frame = frames > 0 ? frames_take(&store->frames, frames) : NO_FRAME;
    transfer_snapshot(store, slot, false);
    return slot;
}

// Sets each page's `matched`, and returns the page where the longest match ends.
static Page *match_pages(PrefixStore *store, const u32 *tokens, u32 count)
{
    EACH_PAGE (page, store)
        page->matched = 0;
    Page *parent = NULL;
    for (u32 start = 0;; start += store->page_tokens) {
        Page *best = NULL;
        EACH_PAGE (page, store) {
            if (page->count == 0 || page->parent != parent)
                continue;
            page->matched = common_start(page, tokens + start, count - start);
            if (page->matched > (best ? best->matched : 0) ||
                (best && page->matched == best->matched && is_resident(store, page)))
                best = page;
        }
        if (!best || best->matched < store->page_tokens)
            return best ? best : parent;
        parent = best;
    }
}

static bool is_matched(const PrefixStore *store, const Snapshot *snapshot)
{
    const Page *page = snapshot->page;
    return page && snapshot->position <= page_start(store, page) + page->matched;
}

PrefixMatch prefix_store_find(PrefixStore *store, const u32 *tokens, u32 count, u32 limit)
{
    store->clock++;
    store->prompt_tokens = count;
    Page *last = match_pages(store, tokens, count);
    PrefixMatch match = {.matched = last ? page_start(store, last) + last->matched : 0};
    if (store->fixed_bytes == 0)
        match.resumed = MIN(match.matched, limit);

    store->found = NULL;
    EACH_SNAPSHOT (snapshot, store) {
        if (is_matched(store, snapshot) && snapshot->position <= limit &&
            snapshot->position > match.resumed) {
            store->found = snapshot;
            last = snapshot->page;
            match.resumed = snapshot->position;
            match.is_live = snapshot == store->snapshots;
            match.kind = snapshot->kind;
        }
    }
    const Page *live = store->snapshots->page;
    while (live && live->matched == 0)
        live = live->parent;
    match.shares_live = live ? page_start(store, live) + live->matched : 0;

    store->resumed = match.resumed;
    for (Page *page = last; page; page = page->parent)
        store->wanted[page->index] = page;
    return match;
}

void prefix_store_renew(PrefixStore *store, u32 position)
{
    EACH_SNAPSHOT (snapshot, store) {
        if (snapshot->position == position && is_matched(store, snapshot))
            snapshot->used_at = store->clock;
    }
}

static void resume_fixed_state(PrefixStore *store, bool saves_live_state)
{
    Snapshot *live = store->snapshots;
    Snapshot *found = store->found;
    if (found)
        found->value = F32_INFINITY;
    if (live->page && saves_live_state)
        save(store, *live);
    live->page = NULL;
    if (found && found != live) {
        transfer_snapshot(store, found, true);
        prefix_tree_appraise_snapshot(store, found);
    }
}

// Either may be NULL. `arriving` goes to a place that is empty by now, or is there already. It
// becomes resident only afterwards, so that `leaving` cannot take the frame that is being read.
static void exchange(PrefixStore *store, Page *arriving, Page *leaving)
{
    Backend *backend = store->backend;
    bool uploads = arriving && !is_resident(store, arriving);
    bool overlaps = uploads && leaving && leaving->frame == NO_FRAME;
    if (overlaps)
        backend->download_aside(backend, true);
    if (uploads)
        transfer_page(store, arriving, true);
    if (leaving)
        park(store, leaving);
    backend->download_aside(backend, false);
    backend->rejoin(backend);
    if (!arriving)
        return;
    store->resident[arriving->index] = arriving;
    if (page_start(store, arriving) + arriving->count > store->resumed)
        park(store, arriving); // Its last tokens are about to be overwritten.
}

// Pinning holds up the driver, so none is done for pages that have their frames.
static void expect_parking(PrefixStore *store, u32 tokens)
{
    for (u32 index = 0, full_pages = tokens / store->page_tokens; index < full_pages; index++)
        if (store->resident[index] && store->resident[index]->frame != NO_FRAME)
            tokens -= store->page_tokens;
    prefix_tree_expect(store, tokens);
}

void prefix_store_resume(PrefixStore *store, u32 reach, bool saves_live_state)
{
    u32 wanted_count = (u32)ceil_div(store->resumed, store->page_tokens);
    store->backend->rejoin(store->backend);
    prefix_store_renew(store, store->resumed);
    if (!saves_live_state)
        store->snapshots->page = NULL;
    prefix_tree_appraise(store);
    if (wanted_count > 0)
        prefix_tree_raise_value(store->wanted[wanted_count - 1], F32_INFINITY);
    resume_fixed_state(store, saves_live_state);

    store->backend->fit_context(store->backend, wanted_count * store->page_tokens, false);
    Page *arriving = NULL; // Each goes up while the next place is emptied.
    for (u32 index = 0; index < ceil_div(store->context, store->page_tokens); index++) {
        u32 start = index * store->page_tokens;
        if (start >= reach &&
            MIN(start + store->page_tokens, store->context) <= store->unshared_tokens)
            continue;
        Page *wanted = index < wanted_count ? store->wanted[index] : NULL;
        exchange(store, arriving, store->resident[index] != wanted ? store->resident[index] : NULL);
        arriving = wanted;
    }
    exchange(store, arriving, NULL);
    // Only now that parking has taken its frames. These get ready while the prompt runs.
    expect_parking(store, store->prompt_tokens);
}

Page *prefix_tree_unused_page(PrefixStore *store)
{
    EACH_PAGE (page, store) {
        if (page->count == 0)
            return page;
    }
    ASSERT(store->page_count < store->page_capacity);
    Page *page = &store->pages[store->page_count];
    page->tokens = store->page_token_pool + (u64)store->page_count++ * store->page_tokens;
    return page;
}

// The backend holds these tokens of page `index`. They replace the longest page that they extend.
static Page *record_page(PrefixStore *store, Page *parent, u32 index, const u32 *tokens, u32 count)
{
    Page *best = NULL;
    EACH_PAGE (page, store) {
        if (page->count > (best ? best->count : 0) && page->parent == parent &&
            common_start(page, tokens, count) == page->count)
            best = page;
    }
    Page *page = best ? best : prefix_tree_unused_page(store);
    frames_free(&store->frames, &page->frame);
    *page = (Page){parent, page->tokens, count, index, .used_at = store->clock};
    memcpy(page->tokens, tokens, count * sizeof *tokens);

    Page *shorter = store->resident[index];
    if (shorter && shorter != page) {
        EACH_SNAPSHOT (snapshot, store) {
            if (snapshot->page == shorter)
                snapshot->page = page;
        }
        prefix_tree_forget_page(store, shorter);
    }
    store->resident[index] = page;
    return page;
}

// Returns the last page.
static Page *record(PrefixStore *store, const u32 *tokens, u32 count)
{
    Page *page = NULL;
    for (u32 start = 0, index = 0; start < count; start += store->page_tokens, index++) {
        Page *known = store->resident[index];
        page = known && known->count == store->page_tokens
                   ? known
                   : record_page(store, page, index, tokens + start,
                                 MIN(store->page_tokens, count - start));
    }
    return page;
}

void prefix_store_snapshot(PrefixStore *store, const u32 *tokens, u32 count, SnapshotKind kind)
{
    store->backend->rejoin(store->backend);
    if (store->fixed_bytes > 0)
        save(store, (Snapshot){record(store, tokens, count), count, NO_FRAME, kind, store->clock});
}

// Whatever may take a frame, or write where these pages lie, must rejoin first.
void prefix_store_copy_early(PrefixStore *store, const u32 *tokens, u32 count)
{
    Backend *backend = store->backend;
    if (backend->is_host)
        return;
    u32 full_pages = count / store->page_tokens;
    record(store, tokens, full_pages * store->page_tokens);
    backend->download_aside(backend, true);
    for (u32 index = 0; index < full_pages; index++) {
        Page *page = store->resident[index];
        if (page->frame == NO_FRAME && frames_ready(&store->frames) > snapshot_frames(store)) {
            page->frame = frames_take(&store->frames, 1);
            transfer_page(store, page, false);
        }
    }
    backend->download_aside(backend, false);
}

void prefix_store_leave(PrefixStore *store, const u32 *tokens, u32 count, bool has_fixed_state)
{
    prefix_store_copy_early(store, tokens, count);
    expect_parking(store, count); // The next request may park the others.
    Page *page = record(store, tokens, count);
    if (has_fixed_state && store->fixed_bytes > 0)
        store->snapshots[0] = (Snapshot){page, count, NO_FRAME, SNAPSHOT_END, store->clock};
}

void prefix_store_clear(PrefixStore *store)
{
    prefix_tree_appraise(store);
    EACH_PAGE (page, store) {
        if (!page->is_held)
            prefix_tree_forget_page(store, page);
    }
    EACH_SNAPSHOT (snapshot, store) {
        if (!snapshot->is_held)
            prefix_tree_drop_snapshot(store, snapshot);
    }
}

void prefix_store_limit_snapshots(PrefixStore *store, u32 slots)
{
    store->snapshot_slots = slots;
}

CacheUsage prefix_store_usage(const PrefixStore *store)
{
    CacheUsage usage = {(store->frames.count - store->frames.free_count) *
                            store->frames.frame_bytes,
                        .snapshot_slots = store->snapshot_slots};
    for (u32 i = 1; i <= store->snapshot_slots; i++)
        usage.snapshots += store->snapshots[i].page != NULL;
    return usage;
}

u32 prefix_store_hold(PrefixStore *store, const u32 *tokens, u32 count)
{
    store->backend->rejoin(store->backend);
    Snapshot snapshot = {record(store, tokens, count), count, .kind = SNAPSHOT_CHUNK,
                         .used_at = store->clock, .is_held = true};
    prefix_tree_appraise(store);
    prefix_tree_appraise_snapshot(store, &snapshot);
    u32 held = 1;
    EACH_SNAPSHOT (other, store)
        held += other->is_held;
    u32 frames = held * snapshot_frames(store);
    EACH_PAGE (page, store)
        frames += page->is_held;

    bool fits = held <= store->snapshot_slots / 2 && frames <= store->frames.count;
    for (Page *page = snapshot.page; fits && page; page = page->parent)
        fits = copy_to_host(store, page);
    Snapshot *slot = fits ? save(store, snapshot) : NULL;
    if (!slot)
        prefix_tree_appraise(store);
    return slot ? (u32)(slot - store->snapshots) : 0;
}

void prefix_store_release(PrefixStore *store, u32 ticket, bool stays)
{
    Snapshot *snapshot = &store->snapshots[ticket];
    snapshot->is_held = false;
    if (!stays || store->fixed_bytes == 0)
        prefix_tree_drop_snapshot(store, snapshot);
    prefix_tree_appraise(store);
}
