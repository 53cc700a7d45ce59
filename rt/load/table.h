// rt/load/table.h: n-gram tables, whose rows are looked up in host memory or in their files.
#pragma once
#include "io/row_reader.h"
#include "rt/op/weight.h"

typedef struct {
    u32 file;
    u64 offset;
} FilePlace;

typedef struct {
    FilePlace codes;
    FilePlace scales;
} ShardPlace;

// Row r is row r % shard_rows of shard r / shard_rows.
typedef struct {
    Weight *shards;     // They share a format and a gain.
    ShardPlace *places; // Of the codes and scales whose address is NULL once the model is loaded.
    u32 shard_count;
    u32 shard_rows;
} Table;

// Copies rows as they are stored. Those left in `files` arrive by row_reader_finish.
void table_gather(const Table *table, RowReader *files, const u64 *rows, u32 count, u8 *codes,
                  u8 *scales);
// For gathered scales that came from files, and so were not checked at start-up.
MUST_USE bool table_check_scales(const Table *table, const u8 *scales, u64 rows, Error *err);
