// rt/cuda/experts_decode.h
#pragma once
#include "rt/cuda/lower.h"

// Where the host wants a run's routing and inputs, in mapped memory.
typedef struct {
    void *picks; // [token][rank]: 32 bits of id + 1, and then the weight's.
    f32 *inputs;
    void *has_inputs; // A 64-bit flag.
} Post;

// The run's experts, read from the slots that this table names. `post` may be NULL.
void cuda_run_experts(Lowering *lowering, const ExpertsOp *op, DeviceExperts experts,
                      const Post *post);
