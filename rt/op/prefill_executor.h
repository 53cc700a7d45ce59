// rt/op/prefill_executor.h: host threads that run those of a prefill's missing experts which have
// few tokens, with the roundings of the GPU's kernels.
#pragma once
#include "rt/op/op.h"

// Past this, multiplying an expert takes longer than reading it.
#define LIGHT_EXPERT_TOKENS 8

typedef struct {
    u32 id;
    u32 first_row; // Of the batch.
    u32 rows;      // At most LIGHT_EXPERT_TOKENS.
} LightExpert;

// For each row, results[row] = its expert of the input of tokens[row]. All is in host memory.
typedef struct {
    const ExpertLayer *layer;
    const LightExpert *experts; // They are taken in this order, each by one thread.
    u32 count;
    Input in;
    bool is_narrow;
    const u32 *tokens;
    bf16 *results;
} PrefillBatch;

typedef struct PrefillExecutor PrefillExecutor;

struct PrefillExecutor {
    u32 threads;
    // One batch at a time. What it points to must stay as it is until `finish`.
    void (*start)(PrefillExecutor *executor, const PrefillBatch *batch);
    // Helps, and returns when the batch is done.
    void (*finish)(PrefillExecutor *executor);
};
