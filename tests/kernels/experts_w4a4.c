// W4A4 experts on the CPU, in the portable kernels and in those of sm_120.
#include <criterion/criterion.h>
#include <stdlib.h>

#include "rt/base/os.h"
#include "rt/cuda/cuda.h"
#include "tests/support/rig.h"

// A GPU rounds each expert's result to bf16. Four-bit activations differ from exact ones by about
// 2^-3, and one code that is rounded the other way mostly shows too.
#define GPU_TOLERANCE 0x1p-8f
#define CPU_TOLERANCE 0x1p-16f // Sums of a few hundred f32, in another order.

typedef struct {
    const char *name;
    u32 runs[2]; // The first is the longer.
    u32 experts;
    u32 chosen;
    u32 hidden;
    u32 width;
    bool has_norm;
    f32 input_scale; // Of the first expert. Values reach about 1, which 0.0004 just holds.
    u32 cache_slots;
} Shape;

static const Shape shapes[] = {
    {"calibrated", {21, 2}, 5, 2, 576, 192, false, 0.0011f, 5},
    {"clipped", {5}, 3, 2, 64, 128, true, 0.00003f, 3},
    {"subnormal and zero scales", {5}, 3, 3, 128, 64, false, 9.1f, 3},
    {"computed scales", {9}, 4, 2, 192, 64, false, 0, 4},
    {"computed scales after a norm", {9}, 4, 2, 640, 64, true, 0, 4},
    {"several tiles", {150}, 2, 2, 64, 64, false, 0.0013f, 2},
    {"waves", {30, 3}, 24, 3, 64, 64, false, 0.0007f, 5},
};

static void build(Rig *rig, const void *untyped)
{
    const Shape *shape = untyped;
    ExpertsOp op = {.chosen = shape->chosen, .renormalise = true, .is_w4a4 = true};
    op.layer = rig_experts(rig, FORMAT_NVFP4, shape->experts, shape->hidden, shape->width);
    for (u32 i = 0; i < shape->experts; i++) {
        Expert *expert = (Expert *)&op.layer->experts[i];
        expert->up_input_scale = shape->input_scale * (1 + 0.37f * (f32)i);
        expert->down_input_scale = shape->input_scale * (1.3f + 0.21f * (f32)i);
    }
    op.logits = rig_input(rig, shape->experts);
    op.in.x = rig_input(rig, shape->hidden);
    if (shape->has_norm)
        op.in = (Input){INPUT_NORM, op.in.x, rig_values(rig, shape->hidden, 0.2f, 1), 1e-6f};
    op.out.y = rig_output(rig, shape->hidden);
    rig_add_op(rig, (Op){.kind = OP_EXPERTS, .experts = op});
}

static void check(RigDevice device, const char *target)
{
    for (const Shape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++)
        rig_check(&(RigCase){
            .name = shape->name,
            .device = device,
            .target = target,
            .max_tokens = shape->runs[0],
            .runs = {shape->runs[0], shape->runs[1]},
            .cache_slots = shape->cache_slots,
            .tolerance = device == RIG_CUDA ? GPU_TOLERANCE : CPU_TOLERANCE,
            .build = build,
            .shape = shape,
        });
}

Test(experts_w4a4, the_cpu_matches_the_reference)
{
    check(RIG_CPU, NULL);
}

Test(experts_w4a4, the_portable_kernels_match_the_reference)
{
    check(RIG_CUDA, "sm_80");
}

Test(experts_w4a4, the_block_scaled_kernels_match_the_reference)
{
    setenv("NIBBLE_SIM_ARCH", "sm_120", 1); // Each test has its own process.
    Arena arena = arena_reserve(GIB);
    Error err = {0};
    Backend *backend = cuda_open(&arena, (CudaOptions){.target = "sm_120"}, &err);
    if (!backend && err.kind == ERR_USAGE)
        cr_skip_test("this card is not sm_120");
    cr_assert(backend && backend->has_fp4_mma, "the start-up check failed %s", err.message);
    check(RIG_CUDA, "sm_120");
}
