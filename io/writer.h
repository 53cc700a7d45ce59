// io/writer.h: fills a folder so that it is either finished or visibly not. Until the last byte is
// on disk the folder holds a locked marker, which lists the files that a later run may remove.
#pragma once
#include "rt/base/str.h"

#define UNFINISHED_NAME "nibble-unfinished"

typedef struct {
    const char *folder;
    const char *source; // A folder that it must stay out of.
    Str names;          // Of the files to come, relative to the folder, each followed by a NUL.
    u64 bytes;          // Of them all.
} WriterPlan;

typedef struct Writer Writer;

// Refuses a folder that holds anything but an unfinished run's files, and a disk without room.
MUST_USE Writer *writer_open(Arena *arena, Arena scratch, WriterPlan plan, Error *err);
// Ends the file before it, if any.
MUST_USE bool writer_start_file(Writer *writer, const char *name, Error *err);
MUST_USE bool writer_append(Writer *writer, const void *bytes, u64 count, Error *err);
// One of these comes last. A failed writer_finish is followed by writer_abandon.
MUST_USE bool writer_finish(Writer *writer, Error *err);
void writer_abandon(Writer *writer);
