// ptx/experts_prefill.h: arguments of the kernels before and after the experts' matrix products.
// A pair is one (token, rank) that the router chose; its place is its index once sorted by expert.
#pragma once

#define SORT_PAIRS_THREADS 1024
#define SORT_PAIRS_ARGS(X)                                                          \
    X(ptr, ids) X(u32, pairs) X(u32, chosen) X(u32, experts) X(u32, tile_tokens)    \
    X(ptr, places)      /* [pair] */                                                \
    X(ptr, tokens)      /* [place] */                                               \
    X(ptr, counts)      /* [expert] */                                              \
    X(ptr, first_tiles) /* [expert + 1] */                                          \
    X(ptr, tiles)       /* [tile]: expert, first place, tokens, padding */

// `results` is bf16 [place][width], and `shared_results` is [token][width], or null.
#define COMBINE_PAIRS_THREADS 128
#define COMBINE_PAIRS_ARGS(X)                                                       \
    X(ptr, results) X(ptr, places) X(ptr, weights) X(u32, chosen) X(u32, width)     \
    X(ptr, shared_results) X(ptr, shared_logit) X(u32, shared_logit_stride)         \
    X(ptr, y) X(u32, y_stride) X(u32, adds)                                         \
    X(u32, streams) X(ptr, stream_gains) X(u32, stream_gains_stride)
