// fmt/safetensors.h: where each tensor lies in a shard. Reads no weights.
#pragma once
#include "fmt/json.h"

#define SAFETENSORS_LENGTH_BYTES 8
#define SHAPE_KEPT_DIMS 3

typedef enum {
    DTYPE_BF16,
    DTYPE_F16,
    DTYPE_F32,
    DTYPE_U8,
    DTYPE_F8_E4M3,
    DTYPE_F8_E8M0,
    DTYPE_U16,
    DTYPE_U32,
    DTYPE_I32,
    DTYPE_I64,
    DTYPE_BOOL,
    DTYPE_I8,
    DTYPE_I16,
    DTYPE_U64,
    DTYPE_F64,
    DTYPE_C64,
    DTYPE_F4,
    DTYPE_F6_E2M3,
    DTYPE_F6_E3M2,
    DTYPE_F8_E5M2,
    DTYPE_F8_E4M3FNUZ,
    DTYPE_F8_E5M2FNUZ,
    DTYPE_COUNT,
} Dtype;

const char *dtype_name(Dtype dtype);
u32 dtype_bits(Dtype dtype);

typedef struct {
    Dtype dtype;
    u32 rank;
    u64 dims[SHAPE_KEPT_DIMS]; // The first ones.
    u64 elements;
    u64 offset; // From the start of the file; rarely sector-aligned.
    u64 bytes;
} TensorInfo;

typedef struct {
    Str name;
    TensorInfo info;
    const Json *shape; // Every dimension.
} ShardTensor;

typedef struct {
    ShardTensor *tensors; // In file order. A repeated name is left to the caller.
    u32 count;
} ShardHeader;

// Fills in the rank, dimensions and sizes of a tensor whose dtype is set.
MUST_USE bool safetensors_parse_shape(const Json *shape, TensorInfo *info, Error *err);

// Where the data starts, from a file's first SAFETENSORS_LENGTH_BYTES bytes or all that it has.
MUST_USE bool safetensors_data_offset(Str start, u64 file_bytes, u64 *offset, Error *err);

// `start` is the file up to its data. Refuses what the reference reader refuses.
MUST_USE bool safetensors_parse(Arena *keep, Arena scratch, Str start, u64 file_bytes,
                                ShardHeader *out, Error *err);
