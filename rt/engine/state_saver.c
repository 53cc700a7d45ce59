#include "rt/engine/state_saver.h"

#include "io/queue.h"
#include "rt/base/os.h"
#include "rt/engine/generate.h"
#include "rt/engine/prefix_records.h"

#define STEP_BYTES (2 * MIB)
#define NUMBER_FILES_BYTES 256 // For the digest and the secret.
// Files' dates keep their ranks, for restoring the best first and removing the worst first.
#define RANK_NS 1000

typedef enum {
    STAGE_RENEW, // The writer finds out which files are missing.
    STAGE_GATHER,
    STAGE_WRITE,
} Stage;

struct StateSaver {
    StateFolder *folder;
    Queue *for_writer;
    _Atomic bool is_writer_busy; // Then all below is the writer's.
    Stage stage;
    Record *records; // The hot set's comes first.
    bool *is_missing;
    u32 count;
    u32 current;
    u32 piece;          // Of the current record,
    u64 gathered_bytes; // and of its payload.
    u64 date_ns;
    u32 written;
    u64 written_bytes;
    bool has_failed;
    Error err;

    bool must_choose; // The engine's thread's own.
};

static u64 date_of(const StateSaver *saver, u32 rank)
{
    return saver->date_ns - (u64)(rank + 1) * RANK_NS;
}

static bool renew(StateSaver *saver)
{
    StateFolder *folder = saver->folder;
    saver->date_ns = private_folder_now_ns();
    state_folder_renew(folder, (StateKey){0, STATE_SECRET_NAME}, saver->date_ns);
    state_folder_renew(folder, (StateKey){0, folder->weights_name}, saver->date_ns);
    u64 missing_bytes = 0;
    for (u32 i = 0; i < saver->count; i++) {
        const StateHeader *header = &saver->records[i].header;
        StateKey key = {folder->identity, header->name};
        saver->is_missing[i] =
            !state_folder_renew(folder, key, date_of(saver, i)) || header->kind == STATE_HOT_SET;
        missing_bytes += saver->is_missing[i] ? state_file_bytes(header) : 0;
    }
    return state_folder_make_room(folder, missing_bytes, &saver->err);
}

static bool write_current(StateSaver *saver)
{
    StateHeader header = saver->records[saver->current].header;
    header.identity = saver->folder->identity;
    if (!state_folder_write(saver->folder, header, date_of(saver, saver->current), &saver->err))
        return false;
    saver->is_missing[saver->current] = false;
    saver->written++;
    saver->written_bytes += state_file_bytes(&header);
    return true;
}

static void *run_writer(void *argument)
{
    StateSaver *saver = argument;
    for (;;) {
        queue_pop(saver->for_writer);
        saver->has_failed = !(saver->stage == STAGE_RENEW ? renew : write_current)(saver);
        saver->is_writer_busy = false;
    }
    return NULL;
}

StateSaver *state_saver_open(Arena *arena, const Engine *engine, StateFolder *folder, Error *err)
{
    StateSaver *saver = NEW(arena, StateSaver, 1);
    u32 capacity = 1 + prefix_records_most(engine->prefix_cache.store);
    saver->folder = folder;
    saver->for_writer = queue_new(arena, 1);
    saver->is_missing = NEW(arena, bool, capacity);
    saver->records = os_map(capacity * sizeof(Record), err);
    Thread thread;
    return saver->records && os_thread_start(&thread, run_writer, saver, err) ? saver : NULL;
}

static Saving hand_over(StateSaver *saver, Stage stage)
{
    saver->stage = stage;
    saver->is_writer_busy = true;
    queue_push(saver->for_writer, saver);
    return SAVING_WAITS;
}

// Leaves it in the buffer. False if no expert has been counted.
static bool gather_hot_set(const Engine *engine)
{
    f32 *uses = (f32 *)(engine->saver->folder->buffer + sizeof(StateHeader));
    engine_read_hot_set(engine, uses);
    for (u32 i = 0; i < engine->info.expert_count; i++)
        if (uses[i] > 0)
            return true;
    return false;
}

static Saving choose(Engine *engine)
{
    StateSaver *saver = engine->saver;
    saver->must_choose = false;
    saver->count = saver->current = saver->written = 0;
    saver->written_bytes = 0;

    u64 room_bytes = saver->folder->budget_bytes;
    room_bytes -= MIN(room_bytes, NUMBER_FILES_BYTES);
    StateHeader hot_set = {.kind = STATE_HOT_SET,
                           .name = STATE_HOT_SET_NAME,
                           .payload_bytes = sizeof(f32) * engine->info.expert_count};
    // The old one stays until the new one is whole.
    if (2 * state_file_bytes(&hot_set) <= room_bytes && gather_hot_set(engine)) {
        saver->records[saver->count++] = (Record){hot_set};
        room_bytes -= 2 * state_file_bytes(&hot_set);
    }
    PrefixStore *store = engine->prefix_cache.store;
    if (store)
        saver->count += prefix_records_choose(store, room_bytes, saver->records + saver->count);
    return hand_over(saver, STAGE_RENEW);
}

static bool gather(Engine *engine, Saving *out, Error *err)
{
    StateSaver *saver = engine->saver;
    Backend *backend = engine->stepper.backend;
    const Record *record = &saver->records[saver->current];
    u8 *payload = saver->folder->buffer + state_file_payload_offset(&record->header);
    if (!backend->finish(backend, err)) // Frames may still be filling.
        return false;
    bool is_whole = false;
    for (u64 end = saver->gathered_bytes + STEP_BYTES; saver->gathered_bytes < end;) {
        RecordPiece piece;
        is_whole =
            !prefix_records_piece(engine->prefix_cache.store, record, saver->piece++, &piece);
        if (is_whole)
            break;
        if (piece.is_in_backend && piece.bytes > 0)
            backend->download(backend, payload + saver->gathered_bytes, piece.at, piece.bytes);
        else if (!piece.is_in_backend)
            memcpy(payload + saver->gathered_bytes, piece.at, piece.bytes);
        saver->gathered_bytes += piece.bytes;
    }
    if (!backend->finish(backend, err))
        return false;
    if (is_whole)
        memcpy(saver->folder->buffer + sizeof(StateHeader), record->keys,
               sizeof(u32) * record->header.key_count);
    *out = is_whole ? hand_over(saver, STAGE_WRITE) : SAVING_GOES_ON;
    return true;
}

static Saving start_next_file(StateSaver *saver)
{
    while (saver->current < saver->count && !saver->is_missing[saver->current])
        saver->current++;
    if (saver->current < saver->count && !saver->has_failed) {
        if (saver->records[saver->current].header.kind == STATE_HOT_SET)
            return hand_over(saver, STAGE_WRITE);
        saver->stage = STAGE_GATHER;
        saver->piece = 0;
        saver->gathered_bytes = 0;
        return SAVING_GOES_ON;
    }

    StateFolder *folder = saver->folder;
    if (saver->has_failed)
        log_line("nibble: cannot save state in %s: %s; serving goes on", folder->path,
                 saver->err.message);
    else if (saver->written > 0)
        log_line("nibble: saved %u files (%s) in %s", saver->written,
                 size_text(saver->written_bytes).at, folder->path);
    os_discard(folder->buffer, folder->buffer_bytes);
    return SAVING_DONE;
}

bool engine_begin_saving(Engine *engine)
{
    if (engine->saver)
        engine->saver->must_choose = true;
    return engine->saver;
}

bool engine_continue_saving(Engine *engine, Saving *out, Error *err)
{
    StateSaver *saver = engine->saver;
    if (saver->is_writer_busy)
        *out = SAVING_WAITS;
    else if (saver->must_choose)
        *out = choose(engine);
    else if (saver->stage == STAGE_GATHER)
        return gather(engine, out, err);
    else
        *out = start_next_file(saver);
    return true;
}
