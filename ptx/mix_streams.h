// ptx/mix_streams.h: arguments of the last step of a hyper-connection's read.
#pragma once

// `normed` and `logits` are bf16 [token][stream][width]. `gain_logits` is null in the final mixer.
#define MIX_STREAMS_THREADS 128
#define MIX_STREAMS_ARGS(X)                                                     \
    X(ptr, normed) X(ptr, logits) X(u32, streams) X(u32, width)                 \
    X(ptr, y) X(u32, y_stride)                                                  \
    X(ptr, gain_logits) X(u32, gain_logits_stride) X(ptr, gains) X(u32, gains_stride)
