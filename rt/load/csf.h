// rt/load/csf.h: the two codecs of losslessly compressed NVFP4 scales, as in nvidia's FP4-Local.
// Both store a base byte for each row, a 4-bit offset for each scale, and exceptions.
#pragma once
#include "rt/load/catalog.h"

#define CSF_MAX_STREAMS 5

typedef struct {
    const u8 *at; // At any alignment.
    u64 bytes;
} Bytes;

typedef struct {
    u32 stream_count;
    Part parts[CSF_MAX_STREAMS];
    Dtype dtypes[CSF_MAX_STREAMS];
    // `cols` counts scales. `check` sees only the headers; `decode` relies on it, and returns
    // false when the streams contradict each other.
    bool (*check)(const Tensor *const *streams, u32 rows, u32 cols, Error *err);
    bool (*decode)(const Bytes *streams, u32 rows, u32 cols, u8 *out);
} CsfCodec;

// The codec of which the module has any stream, or NULL.
const CsfCodec *csf_codec_of(const Module *module);
