// rt/cli/inspection.h: what `nibble inspect` found, and its two printed forms.
#pragma once
#include "rt/cuda/cuda.h"
#include "rt/engine/blueprint.h"
#include "rt/model/census.h"

typedef struct {
    Blueprint blueprint;
    Census census;
    const char *problem; // NULL if the model fits; only then are the plan and the kernels valid.
    KernelNames decode_kernels; // None on the CPU.
    KernelNames prefill_kernels;
} Inspection;

void inspection_write_text(Text *out, const Inspection *inspection);
void inspection_write_json(Text *out, const Inspection *inspection);
