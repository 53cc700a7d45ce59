// ptx/ngram.h: what the n-gram kernels and their lowering agree on.
#pragma once

#define NGRAM_GATE_WARPS 16
#define NGRAM_CONVOLVE_THREADS 128

// `gains` is [token][stream]: the gate, then what turns the value into the convolution's input,
// apart from conv_norm. Strides are in bytes.
#define NGRAM_ARGS(X)                                                                   \
    X(ptr, step) X(ptr, projected) X(ptr, residual) X(ptr, key_norm) X(ptr, query_norm) \
    X(ptr, conv_norm) X(ptr, conv) X(ptr, ring) X(ptr, gains) X(u32, projected_stride)  \
    X(u32, residual_stride) X(u32, ring_rows) X(u32, tokens) X(u32, thread_tokens)      \
    X(f32, epsilon)
