// ptx/handover.h: the two kernels at which a decode step meets the CPU's share of the experts.
#pragma once

#define POST_COPY_WARPS 16
#define POST_THREADS 544 // Those, and one warp that routes.
#define EXPERT_POST_ARGS(X)                                                                \
    X(ptr, posted) X(ptr, ids) X(ptr, weights) X(ptr, squares) X(ptr, host_x)              \
    X(ptr, host_slots) X(ptr, slots) X(ptr, kept_x) X(ptr, logits) X(ptr, replayed) X(ptr, x) \
    X(ptr, norm)

#define MERGE_THREADS 128
#define EXPERT_MERGE_ARGS(X) X(ptr, y) X(ptr, stream_gains) X(ptr, host_sum)
