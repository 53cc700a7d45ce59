// rt/op/kv_cache.h: the records in which attention keeps a head's key or value, on the host. Their
// format is FORMAT_BF16, FORMAT_FP8 or FORMAT_NVFP4, and ptx/kv_record.h lays them out.
#pragma once
#include "ptx/kv_record.h"
#include "rt/op/weight.h"

const char *kv_format_name(u32 format); // As --kv-cache-dtype takes it.
u32 kv_bits(u32 format);
u32 kv_record_bytes(u32 format, u32 dim);
void kv_write(u8 *record, u32 format, const f32 *head, u32 dim);
// The record as a matrix of one row, with at most KV_COLS(dim) columns. Those past `dim` are zero.
Weight kv_as_weight(const u8 *record, u32 format, u32 dim);
