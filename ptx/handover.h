// ptx/handover.h: where a decode step takes the CPU's share of the experts back.
#pragma once

#define MERGE_THREADS 512
#define MERGE_CHANGES 32 // Pairs of a table entry's address, or 0, and its new value.
#define EXPERT_MERGE_ARGS(X)                                                      \
    X(ptr, y) X(ptr, stream_gains) X(ptr, host_sum) X(ptr, changes) X(ptr, tickets) \
    X(u32, y_stride) X(u32, gains_stride)
