// rt/op/executor.h: host threads that run a decode step's experts for a backend that lacks them.
#pragma once
#include "rt/op/weight.h"

// sum = weights[0] * expert ids[0] of (x * x_scale) + weights[1] * ..., in that order.
typedef struct {
    const ExpertLayer *layer;
    u32 count; // At least 1, and no more than a token chooses.
    const u32 *ids;
    const f32 *weights;
    const f32 *x;
    f32 x_scale;
    f32 *sum;
    // Gets `ticket` once the sum is whole, even if the caller is held up before `finish`.
    _Atomic u32 *done;
    u32 ticket;
} ExpertBatch;

typedef struct ExpertExecutor ExpertExecutor;

struct ExpertExecutor {
    // Says that batches are due, so that the threads do not sleep for the next few milliseconds.
    void (*expect)(ExpertExecutor *executor);
    // One batch at a time. What it points to must stay as it is until `finish`.
    void (*start)(ExpertExecutor *executor, const ExpertBatch *batch);
    // Helps, and returns when the batch is done.
    void (*finish)(ExpertExecutor *executor);
};
