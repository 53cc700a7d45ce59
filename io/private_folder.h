// io/private_folder.h: a folder of files that only this user may read, and that appear whole or not
// at all. Links in it are never followed. Errors give the cause, and leave the path to the caller.
#pragma once
#include "rt/base/str.h"

typedef struct {
    int descriptor;
} PrivateFolder;

typedef struct {
    u64 bytes;
    u64 date_ns; // Since 1970.
} PrivateFile;

// Creates it if need be.
MUST_USE bool private_folder_open(const char *path, PrivateFolder *out, Error *err);
// Keeps other processes from locking it. A lock ends with its process.
void private_folder_lock(PrivateFolder folder);
void private_folder_unlock(PrivateFolder folder);

// Up to `capacity` bytes from the start. Refuses a file that another user could have written.
MUST_USE bool private_folder_read(PrivateFolder folder, const char *name, void *into, u64 capacity,
                                  PrivateFile *out, Error *err);
// By way of a file called `draft`, which must not exist.
MUST_USE bool private_folder_write(PrivateFolder folder, const char *name, const char *draft,
                                   Str bytes, Error *err);
// False if there is no such file.
bool private_folder_set_date(PrivateFolder folder, const char *name, u64 date_ns);
// The folder's own date, which moves when a name comes or goes.
u64 private_folder_changed_ns(PrivateFolder folder);
void private_folder_remove(PrivateFolder folder, const char *name);
u64 private_folder_now_ns(void);
