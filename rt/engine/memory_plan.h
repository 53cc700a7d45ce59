// rt/engine/memory_plan.h: sizes the context, the prefill chunk and the expert cache, before any
// weight is read.
#pragma once
#include "rt/engine/engine.h"
#include "rt/engine/passes.h"

typedef struct {
    const EngineOptions *options;
    const Model *model;
    Backend *backend;
    LoadSizes weights;
    u64 available_ram_bytes;
} MemoryRequest;

typedef struct {
    u32 context;
    u32 prefill_tokens;
    u32 cache_slots;
    Layout layout;     // Its regions have their sizes, and made-up addresses.
    u64 backend_bytes; // Weights and cache included.
    u64 host_bytes;    // With backend_bytes in it, if the backend is the host.
} MemoryPlan;

// An ERR_MEMORY gives the numbers, and flags that would fit. Any other error is the backend's
// refusal of the model.
MUST_USE bool memory_plan(Arena scratch, const MemoryRequest *request, MemoryPlan *out, Error *err);

// A size for people, such as "1.5 GiB". Use `.at` within the same expression.
typedef struct {
    char at[24];
} SizeText;

SizeText size_text(u64 bytes);
