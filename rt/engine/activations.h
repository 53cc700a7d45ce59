// rt/engine/activations.h: which matrices prefill on narrow activations, which are rounded to the
// weights' own format: W4A4 or W8A8.
#pragma once
#include "rt/engine/engine.h"
#include "rt/model/model.h"

// For one kind of matrix. Experts are counted in layers.
typedef struct {
    u32 count;
    u32 narrow;   // Of those.
    u32 unscaled; // Of those, NVFP4 experts whose input scales are computed from the activations.
    bool is_emulated;
    const char *why_not; // For those that stay wide.
} KindChoice;

typedef struct {
    KindChoice of[QUANT_KIND_COUNT];
} ActivationsChoice;

// Marks the model's matrices. It reads nothing, and may be repeated for another backend.
ActivationsChoice activations_choose(Model *model, const Loader *loader, ActivationsAsked asked,
                                     const Backend *backend);
// Once the choice stands: has the loader read the input scales of the marked NVFP4 experts.
MUST_USE bool activations_want_scales(Arena *keep, const Model *model, Loader *loader, Error *err);

typedef struct {
    char at[256];
} ActivationsText;

// For people, as in "W4A16: ..." with the reason.
ActivationsText activations_describe(const ActivationsChoice *choice, QuantKind kind);
// Names each kind that is narrow, or that was asked to be, and what W4A4 costs.
void activations_log(const ActivationsChoice *choice, ActivationsAsked asked);
