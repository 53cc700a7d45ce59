// rt/cuda/kernels.h: the embedded PTX, specialised by shape and compiled once for each.
#pragma once
#include "rt/base/str.h"
#include "rt/cuda/device.h"

// A kernel as the preprocessor left it, with its $NAMEs.
MUST_USE bool kernel_source(Arena *arena, const char *name, u32 arch, Str *out, Error *err);
// Writes a launch's text to stdout, the first time. The backend can run nothing afterwards.
void kernel_print(Cuda *cuda, const Launch *launch);

// Compiles in PASS_COMPILE; in later passes the kernel must be there. NULL on failure.
CuFunction kernel_function(Cuda *cuda, const Launch *launch);
