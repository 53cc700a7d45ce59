// rt/engine/w4a4.h: which layers of NVFP4 experts prefill on four-bit activations.
#pragma once
#include "rt/engine/engine.h"
#include "rt/model/model.h"

typedef struct {
    u32 nvfp4_layers;
    u32 layers;          // Of those, in W4A4.
    u32 unscaled_layers; // Of those, with input scales that are computed from the activations.
    bool is_emulated;
    const char *why_not; // For the NVFP4 layers that stay in W4A16.
} W4a4Choice;

// Marks the model's layers. It reads nothing, and may be repeated for another backend.
W4a4Choice w4a4_choose(Model *model, const Loader *loader, Activations asked,
                       const Backend *backend);
// Once the choice stands: has the loader read the marked layers' input scales.
MUST_USE bool w4a4_want_scales(Arena *keep, const Model *model, Loader *loader, Error *err);

typedef struct {
    char at[256];
} W4a4Text;

// For people, as in "W4A16: ..." with the reason.
W4a4Text w4a4_describe(const W4a4Choice *choice);
