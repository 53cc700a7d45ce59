#include "rt/engine/state_folder.h"

#include "io/file.h"
#include "rt/base/os.h"

#define DRAFT_NAME "nibble-state.part" // Only the holder of the lock has one.
#define PREFIX "nibble-"
#define HEX_DIGITS 16
#define SCRATCH_BYTES (128 * MIB) // Lists half a million files.

typedef struct {
    char at[48];
} FileName;

static FileName name_of(StateKey key)
{
    FileName name;
    snprintf(name.at, sizeof name.at, PREFIX "%016lx-%016lx.state", key.identity, key.name);
    return name;
}

static u64 read_hex(const char *digits)
{
    u64 value = 0;
    for (u32 i = 0; i < HEX_DIGITS; i++)
        value = value << 4 | ((digits[i] <= '9' ? digits[i] - '0' : digits[i] - 'a' + 10) & 15);
    return value;
}

static bool read_name(Str name, StateKey *out)
{
    if (name.length != strlen(name_of((StateKey){0}).at))
        return false;
    const char *digits = name.at + strlen(PREFIX);
    *out = (StateKey){read_hex(digits), read_hex(digits + HEX_DIGITS + 1)};
    return strcmp(name.at, name_of(*out).at) == 0;
}

StateFolder *state_folder_open(Arena *arena, const char *path, u64 budget_bytes, Error *err)
{
    StateFolder *folder = NEW(arena, StateFolder, 1);
    folder->path = path;
    folder->budget_bytes = budget_bytes;
    folder->scratch = arena_reserve(SCRATCH_BYTES);
    folder->buffer_bytes = sizeof(StateHeader) + 2 * sizeof(u64);
    folder->buffer = (u8 *)NEW(arena, u64, folder->buffer_bytes / sizeof(u64));
    Error cause;
    if (private_folder_open(path, &folder->files, &cause))
        return folder;
    error_set(err, ERR_USAGE, "--state-dir %s: %s; name a folder that this user can write", path,
              cause.message);
    return NULL;
}

bool state_folder_map_buffer(StateFolder *folder, u64 payload_bytes, Error *err)
{
    folder->buffer_bytes = state_file_bytes(
        &(StateHeader){.key_count = STATE_MAX_KEYS, .payload_bytes = payload_bytes});
    return (folder->buffer = os_map(folder->buffer_bytes, err));
}

static StateKey *find_rejected(StateFolder *folder, StateKey key)
{
    for (u32 i = 0; i < folder->rejected_count; i++)
        if (folder->rejected[i].identity == key.identity && folder->rejected[i].name == key.name)
            return &folder->rejected[i];
    return NULL;
}

void state_folder_reject(StateFolder *folder, StateKey key, const char *cause)
{
    if (find_rejected(folder, key))
        return;
    log_line("nibble: ignoring %s/%s: %s", folder->path, name_of(key).at, cause);
    if (folder->rejected_count < STATE_MAX_REJECTED)
        folder->rejected[folder->rejected_count++] = key;
}

static bool check_key(const StateHeader *header, StateKey key, Error *err)
{
    return (header->identity == key.identity && header->name == key.name) ||
           fail(err, ERR_INPUT, "it was written under another name");
}

// Another server may have removed it since it was listed.
static bool is_there(const StateFolder *folder, StateKey key)
{
    Arena scratch = folder->scratch;
    return file_exists(str_format(&scratch, "%s/%s", folder->path, name_of(key).at).at);
}

static bool read_entry(const StateFolder *folder, StateKey key, StateEntry *out, Error *err)
{
    char start[sizeof(StateHeader)];
    PrivateFile file;
    if (!private_folder_read(folder->files, name_of(key).at, start, sizeof start, &file, err))
        return false;
    out->date_ns = file.date_ns;
    return state_file_peek((Str){start, MIN(sizeof start, file.bytes)}, file.bytes, &out->header,
                           err) &&
           check_key(&out->header, key, err);
}

static int compare_entries(const void *a, const void *b)
{
    const StateEntry *left = a;
    const StateEntry *right = b;
    return (left->date_ns < right->date_ns) - (left->date_ns > right->date_ns);
}

StateEntry *state_folder_survey(StateFolder *folder, Arena *arena, u32 *count, Error *err)
{
    FolderListing listing;
    if (!file_list_folder(arena, folder->path, &listing, err))
        return NULL;
    StateEntry *entries = TRY_NEW(arena, StateEntry, listing.count, err);
    if (!entries)
        return NULL;
    u32 foreign = 0;
    u32 others = 0;
    *count = 0;
    for (u32 i = 0; i < listing.count; i++) {
        StateKey key;
        Error cause;
        if (!read_name(listing.names[i], &key))
            others += !str_equal(listing.names[i], S(DRAFT_NAME));
        else if (key.identity != folder->identity)
            foreign += key.identity != 0;
        else if (read_entry(folder, key, &entries[*count], &cause))
            ++*count;
        else if (is_there(folder, key))
            state_folder_reject(folder, key, cause.message);
    }
    if (foreign > 0)
        log_line("nibble: ignoring %u files in %s: they are for other weights or options", foreign,
                 folder->path);
    if (others > 0)
        log_line("nibble: ignoring %u files in %s: they are not state files", others, folder->path);
    qsort(entries, *count, sizeof *entries, compare_entries);
    return entries;
}

bool state_folder_read(StateFolder *folder, StateKey key, StateFile *out)
{
    PrivateFile file;
    Error cause;
    if (private_folder_read(folder->files, name_of(key).at, folder->buffer, folder->buffer_bytes,
                            &file, &cause) &&
        state_file_parse((Str){(char *)folder->buffer, MIN(file.bytes, folder->buffer_bytes)}, out,
                         &cause) &&
        check_key(&out->header, key, &cause))
        return true;
    if (is_there(folder, key))
        state_folder_reject(folder, key, cause.message);
    return false;
}

bool state_folder_read_number(StateFolder *folder, StateKind kind, u64 name, u64 *out)
{
    StateFile file;
    if (!state_folder_read(folder, (StateKey){0, name}, &file) || file.header.kind != kind ||
        file.header.payload_bytes != sizeof *out)
        return false;
    memcpy(out, file.payload, sizeof *out);
    return true;
}

bool state_folder_write_number(StateFolder *folder, StateKind kind, u64 name, u64 number,
                               Error *err)
{
    StateHeader header = {.kind = kind, .name = name, .payload_bytes = sizeof number};
    memcpy(folder->buffer + state_file_payload_offset(&header), &number, sizeof number);
    return state_folder_write(folder, header, private_folder_now_ns(), err);
}

bool state_folder_renew(StateFolder *folder, StateKey key, u64 date_ns)
{
    return !find_rejected(folder, key) &&
           private_folder_set_date(folder->files, name_of(key).at, date_ns);
}

// By its owner and its first bytes, whatever release wrote it. A kill can leave a file empty.
static bool is_ours(const StateFolder *folder, const char *name, PrivateFile *out)
{
    char start[sizeof STATE_MAGIC - 1];
    Error ignored;
    return private_folder_read(folder->files, name, start, sizeof start, out, &ignored) &&
           memcmp(start, STATE_MAGIC, MIN(out->bytes, sizeof start)) == 0;
}

typedef struct {
    PrivateFile file;
    const char *name;
} Owned;

static int compare_owned(const void *a, const void *b)
{
    u64 left = ((const Owned *)a)->file.date_ns;
    u64 right = ((const Owned *)b)->file.date_ns;
    return (left > right) - (left < right);
}

// It opens every file, so it is skipped while the last count holds and leaves enough.
static bool make_room_while_locked(StateFolder *folder, u64 wanted_bytes, Error *err)
{
    PrivateFile draft;
    if (is_ours(folder, DRAFT_NAME, &draft))
        private_folder_remove(folder->files, DRAFT_NAME);
    if (private_folder_changed_ns(folder->files) != folder->changed_ns)
        folder->free_bytes = 0;
    if (folder->free_bytes > 0 && wanted_bytes <= folder->free_bytes)
        return true;

    Arena scratch = folder->scratch;
    FolderListing listing;
    Owned *owned;
    if (!file_list_folder(&scratch, folder->path, &listing, err) ||
        !(owned = TRY_NEW(&scratch, Owned, listing.count + 1, err)))
        return false;
    u32 count = 0;
    u64 bytes = 0;
    for (u32 i = 0; i < listing.count; i++) {
        owned[count].name = listing.names[i].at;
        if (read_name(listing.names[i], &(StateKey){0}) &&
            is_ours(folder, owned[count].name, &owned[count].file))
            bytes += owned[count++].file.bytes;
    }
    qsort(owned, count, sizeof *owned, compare_owned);
    for (u32 i = 0; i < count && bytes + wanted_bytes > folder->budget_bytes; i++) {
        private_folder_remove(folder->files, owned[i].name);
        bytes -= owned[i].file.bytes;
    }
    folder->free_bytes = folder->budget_bytes - bytes;
    return true;
}

// The kernel dates a change by a coarse clock. A finer date of ours differs from the next one's.
static void unlock(StateFolder *folder)
{
    private_folder_set_date(folder->files, ".", private_folder_now_ns());
    folder->changed_ns = private_folder_changed_ns(folder->files);
    private_folder_unlock(folder->files);
}

bool state_folder_make_room(StateFolder *folder, u64 bytes, Error *err)
{
    private_folder_lock(folder->files);
    bool ok = make_room_while_locked(folder, bytes, err);
    unlock(folder);
    return ok;
}

bool state_folder_write(StateFolder *folder, StateHeader header, u64 date_ns, Error *err)
{
    StateKey key = {header.identity, header.name};
    FileName name = name_of(key);
    Str file = state_file_seal(folder->buffer, header);
    private_folder_lock(folder->files);
    bool ok = make_room_while_locked(folder, file.length, err) &&
              private_folder_write(folder->files, name.at, DRAFT_NAME, file, err);
    if (ok)
        private_folder_set_date(folder->files, name.at, date_ns);
    folder->free_bytes -= MIN(folder->free_bytes, file.length);
    unlock(folder);

    StateKey *rejected = find_rejected(folder, key);
    if (ok && rejected)
        *rejected = folder->rejected[--folder->rejected_count];
    return ok;
}
