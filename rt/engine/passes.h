// rt/engine/passes.h: the plans that the engine runs.
#pragma once
#include "rt/engine/stripes.h"
#include "rt/model/model.h"

typedef enum {
    PASS_DECODE,       // One token, to its logits.
    PASS_PREFILL,      // A chunk, to its residual.
    PASS_LAST_LOGITS,  // One row of that residual.
    PASS_BATCH_LOGITS, // Several, for the log-probabilities of a prompt.
    PASS_COUNT,
} PassKind;

typedef struct {
    Pass pass;
    u32 plan;
    // With n-gram tables on disk, that plan stops short of their rows, so that it can run while
    // they are read. This one goes on from there. Otherwise 0.
    u32 plan_after_rows;
    u32 chained_plan; // With Layout.chains.
    u32 masked_plan;  // Likewise; see model_masked_picks.
} DecodePass;

// The MTP layer's passes. Their work is the prefill pass's spare work.
typedef struct {
    Rows states;     // What the next two read: the model's residual for some tokens.
    DecodePass fill; // Adds to the layer's cache.
    DecodePass catch_ups[DECODE_MAX_TOKENS - 1]; // The same, for exactly 1, 2 or 3 tokens.
    f32 *last_state;                             // Fixed state, which the first step reads.
    DecodePass steps[DECODE_MAX_TOKENS - 1];     // One for each draft.
} MtpPasses;

#define BATCH_LOGITS_ROWS 32

// With a partial cache, every prefill pass brings most experts over the bus. A long prompt
// therefore takes a pass of 2, 4, 8 or 16 chunks, whose buffers borrow the cache's memory.
#define MAX_LONG_PASSES 4

typedef struct {
    Layout layout;
    Stripes stripes;
    Pass passes[PASS_COUNT];
    DecodePass decodes[DECODE_MAX_TOKENS]; // [drafts], up to the layout's most. 0 is PASS_DECODE.
    Pass long_passes[MAX_LONG_PASSES];     // Their plans come last.
    u32 long_count;
    MtpPasses mtp; // If the model has the layer.
    ChainTables chain;
    u64 feed_bytes; // The most that the host prepares for any pass.
    Plan plans[PASS_COUNT + 7 * DECODE_MAX_TOKENS + MAX_LONG_PASSES];
    Workload workload; // With no cache: see memory_plan_passes.
} Passes;

Passes *passes_build(Arena *arena, const Model *model, Layout layout, u32 prefill_tokens);
// Adds the next longer pass, in workload.cache_memory.
void passes_add_long(Arena *arena, const Model *model, Passes *passes);
// The longest sequence that takes no slot from the expert cache.
u32 passes_unshared_tokens(const Passes *passes);
// Of the buffer that any pass's logits are downloaded to.
u64 passes_logits_bytes(const Passes *passes);
