// ptx/kv_record.h: how the cache holds one head's key or value, for both C and PTX.
//
// With 16 bits an element, a record is bf16 values. With 8 or 4 it is packed: a row of FORMAT_FP8
// or FORMAT_NVFP4, padded with zeros to whole groups, and then that row's gain as an f32. The gain
// is a power of two taken from the head's largest element, so no head is out of range, and what a
// record stands for is exact in bf16. A record's size is a multiple of eight elements' codes.
#pragma once
#include "ptx/formats.h"

#define KV_COLS(dim) (((dim) + NVFP4_GROUP - 1) / NVFP4_GROUP * NVFP4_GROUP)
#define KV_SCALES_AT(bits, dim) (KV_COLS(dim) * (bits) / 8)
#define KV_GAIN_AT(bits, dim) (KV_SCALES_AT(bits, dim) + ((bits) == 4) * (((dim) + 63) / 64 * 4))
#define KV_RECORD_BYTES(bits, dim) \
    (((bits) == 16) * 2 * (dim) + ((bits) != 16) * (KV_GAIN_AT(bits, dim) + (bits)))

// The gain is the largest element's power of two, divided by 2 to this. The largest e4m3, a code or
// a group's scale, then lies between 128 and 342.
#define KV_GAIN_SHIFT(bits) (7 + 3 * ((bits) == 4))
// As bits of an f32. A head below 2^-80 counts as that large, so that no product is subnormal.
#define KV_LEAST_POWER 0x17800000
#define KV_POWER_MASK 0x7F800000
