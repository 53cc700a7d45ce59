// rt/engine/blueprint.h: all that is decided about an engine before any weight is read. Opening an
// engine and inspecting a checkpoint both start here, so they cannot disagree.
#pragma once
#include "rt/engine/activations.h"
#include "rt/engine/image_encoder.h"
#include "rt/engine/memory_plan.h"

typedef struct {
    Loader *loader;
    Model *model; // Set once the checkpoint is accepted, whether or not it then fits.
    LoadSizes weights;
    Backend *backend;
    MemoryPlan plan; // Its misses still lack their executor.
    Workers *workers;
    u64 device_wait_ns;
    MoeStrategy strategy; // The one that will run; MOE_AUTO on the CPU, or without experts.
    ActivationsChoice activations;
    ImageNeeds images; // If the model has its tower.
    bool drafts;
} Blueprint;

MUST_USE bool blueprint_read_config(Arena scratch, const char *folder, ModelConfig *config,
                                    Error *err);
MUST_USE bool blueprint_make(Arena *keep, Arena scratch, const EngineOptions *options,
                             Blueprint *out, Error *err);
EngineInfo blueprint_describe(const Blueprint *blueprint);
