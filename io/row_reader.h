// io/row_reader.h: many small reads from scattered places, all in flight at once. They go through
// the page cache, so whatever RAM is spare keeps the frequent ones. For one thread.
#pragma once
#include "rt/base/base.h"

typedef struct RowReader RowReader;

typedef struct {
    u32 file; // Index among the paths.
    u32 bytes;
    u64 offset;
    u8 *into;
} RowRead;

// Copies the paths, and keeps the files open for as long as the process lasts. A NULL path is
// never read.
MUST_USE RowReader *row_reader_open(Arena *arena, const char *const *paths, u32 count, Error *err);
// The bytes arrive by the next row_reader_finish.
void row_reader_add(RowReader *reader, RowRead read);
// Optional: sets the disk to work on what was added, and returns without waiting.
void row_reader_start(RowReader *reader);
// Reports the first read that failed since the last call. The reader stays usable.
MUST_USE bool row_reader_finish(RowReader *reader, Error *err);
