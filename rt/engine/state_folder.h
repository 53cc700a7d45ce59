// rt/engine/state_folder.h: the files of --state-dir, and their budget. Other processes may share
// the folder. One thread at a time.
#pragma once
#include "fmt/state_file.h"
#include "io/private_folder.h"

#define STATE_MAX_REJECTED 1024

typedef struct {
    u64 identity;
    u64 name;
} StateKey;

typedef struct {
    const char *path;
    PrivateFolder files;
    u64 budget_bytes;
    u64 free_bytes; // Of the budget, for as long as the folder's date is `changed_ns`.
    u64 changed_ns;
    u64 identity;
    u64 image_secret;
    u64 weights_name; // Of the file that has the checkpoint's digest.
    u8 *buffer;       // For any one file.
    u64 buffer_bytes;
    Arena scratch;
    StateKey rejected[STATE_MAX_REJECTED]; // Damaged, and so to be written again.
    u32 rejected_count;
} StateFolder;

// Files that are no model's have identity 0. This is the name of one.
#define STATE_SECRET_NAME 0
#define STATE_HOT_SET_NAME 0

MUST_USE StateFolder *state_folder_open(Arena *arena, const char *path, u64 budget_bytes,
                                        Error *err);
MUST_USE bool state_folder_map_buffer(StateFolder *folder, u64 payload_bytes, Error *err);

typedef struct {
    StateHeader header;
    u64 date_ns;
} StateEntry;

// The headers of the folder's identity, newest first. Logs what it ignores.
MUST_USE StateEntry *state_folder_survey(StateFolder *folder, Arena *arena, u32 *count, Error *err);
// Into the buffer. A file that is there, and is no good, is logged.
bool state_folder_read(StateFolder *folder, StateKey key, StateFile *out);
void state_folder_reject(StateFolder *folder, StateKey key, const char *cause);

// Files of one number, with identity 0.
bool state_folder_read_number(StateFolder *folder, StateKind kind, u64 name, u64 *out);
MUST_USE bool state_folder_write_number(StateFolder *folder, StateKind kind, u64 name, u64 number,
                                        Error *err);

// Dates a file. False if it needs writing.
bool state_folder_renew(StateFolder *folder, StateKey key, u64 date_ns);
// Removes the oldest state files until `bytes` more fit the budget.
MUST_USE bool state_folder_make_room(StateFolder *folder, u64 bytes, Error *err);
// Makes room, and writes the keys and payload that the buffer holds.
MUST_USE bool state_folder_write(StateFolder *folder, StateHeader header, u64 date_ns, Error *err);
