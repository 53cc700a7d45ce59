// rt/engine/passes.h: the plans that the engine runs.
#pragma once
#include "rt/model/model.h"

typedef enum {
    PASS_DECODE,       // One token, to its logits.
    PASS_PREFILL,      // A chunk, to its residual.
    PASS_LAST_LOGITS,  // One row of that residual.
    PASS_BATCH_LOGITS, // Several, for the log-probabilities of a prompt.
    PASS_COUNT,
} PassKind;

// With n-gram tables on disk, the plan of PASS_DECODE stops short of their rows, so that it can run
// while they are read. This one goes on from there.
#define PLAN_AFTER_ROWS PASS_COUNT

#define BATCH_LOGITS_ROWS 32

typedef struct {
    Layout layout;
    Pass passes[PASS_COUNT];
    Plan plans[PLAN_AFTER_ROWS + 1];
    Workload workload; // With no cache slots.
} Passes;

Passes *passes_build(Arena *arena, const Model *model, Layout layout, u32 prefill_tokens);
// Of the buffer that any pass's logits are downloaded to.
u64 passes_logits_bytes(const Passes *passes);
