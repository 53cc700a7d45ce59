#include "rt/load/table.h"

#include "rt/load/job.h"

static void fetch(RowReader *files, const u8 *in_memory, FilePlace place, u64 row, u64 row_bytes,
                  u8 *into)
{
    u64 offset = row * row_bytes;
    if (in_memory)
        memcpy(into, in_memory + offset, row_bytes);
    else if (row_bytes > 0)
        row_reader_add(files, (RowRead){place.file, (u32)row_bytes, place.offset + offset, into});
}

void table_gather(const Table *table, RowReader *files, const u64 *rows, u32 count, u8 *codes,
                  u8 *scales)
{
    u64 code_bytes = weight_row_code_bytes(table->shards->format, table->shards->cols);
    u64 scale_bytes = weight_row_scale_bytes(table->shards->format, table->shards->cols);
    // Each row misses the caches and the TLB. Asking for all of them first overlaps the waits.
    for (u32 i = 0; !files && i < count; i++) {
        const Weight *shard = &table->shards[rows[i] / table->shard_rows];
        __builtin_prefetch(shard->codes + rows[i] % table->shard_rows * code_bytes);
    }
    for (u32 i = 0; i < count; i++) {
        const Weight *shard = &table->shards[rows[i] / table->shard_rows];
        const ShardPlace *place = &table->places[rows[i] / table->shard_rows];
        u64 row = rows[i] % table->shard_rows;
        fetch(files, shard->codes, place->codes, row, code_bytes, codes + i * code_bytes);
        fetch(files, shard->scales, place->scales, row, scale_bytes, scales + i * scale_bytes);
    }
}

bool table_check_scales(const Table *table, const u8 *scales, u64 rows, Error *err)
{
    u32 format = table->shards->format;
    if (format != FORMAT_NVFP4 && format != FORMAT_MXFP8)
        return true;
    u64 bytes = rows * weight_row_scale_bytes(format, table->shards->cols);
    u8 largest = largest_scale_byte(format);
    for (u64 i = 0; i < bytes; i++) {
        if (scales[i] > largest)
            return fail(err, ERR_CHECKPOINT,
                        "the n-gram table holds the invalid scale byte 0x%02X; download the "
                        "checkpoint again",
                        scales[i]);
    }
    return true;
}
