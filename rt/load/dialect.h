// rt/load/dialect.h: how a module's matrix is stored, decided from its tensors alone.
#pragma once
#include "rt/load/csf.h"
#include "rt/load/recode.h"

#define SUPPORTED_FORMATS "use a BF16, FP8, MXFP8 or NVFP4 export of the model"

typedef struct {
    u32 format;          // The one that holds it without quantising.
    const Tensor *codes; // NULL for seeded weights.
    u64 first_code_byte; // In `codes`, for one matrix of a stack.
    const CsfCodec *csf; // Or NULL, when plain scales or none are in scales[0].
    const Tensor *scales[CSF_MAX_STREAMS];
    const Tensor *gain; // Or NULL.
    bool gain_divides;
    ScaleGrid grid; // Of e4m3 codes: how scales[0], or else the gain, covers them.
} StoredMatrix;

// Of a tensor of floats.
u32 dialect_plain_format(const Tensor *codes);
bool dialect_has_matrix(const Module *module);
MUST_USE bool dialect_stored_rows(Catalog *catalog, const Module *module, u64 *rows, Error *err);
// Checks every dtype and shape.
MUST_USE bool dialect_resolve(Catalog *catalog, const Module *module, u32 rows, u32 cols,
                              StoredMatrix *out, Error *err);
