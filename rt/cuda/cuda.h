// rt/cuda/cuda.h: the backend for NVIDIA GPUs, through the Driver API alone.
#pragma once
#include "rt/op/backend.h"

typedef struct {
    u32 device;         // Index among the visible cards.
    const char *target; // An older card's PTX to run, such as "sm_80"; NULL for the card's own.
} CudaOptions;

// NULL, with the reason in one line, when there is no usable GPU.
MUST_USE Backend *cuda_open(Arena *arena, CudaOptions options, Error *err);
