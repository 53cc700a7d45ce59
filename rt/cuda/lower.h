// rt/cuda/lower.h: how an op becomes kernel launches. An op's function is called in several
// passes: to measure its scratch memory, to compile its kernels, to capture a graph, and to run.
#pragma once
#include "rt/op/op.h"

typedef struct Cuda Cuda;

typedef struct {
    Cuda *cuda;
    const Step *step;
    // Kernels are compiled at start-up for each power of two and for the plan's maximum, so a
    // kernel's shape may depend on `tokens` only through the next power of two. Scratch is
    // measured at the same counts.
    u32 tokens;
    // A decode plan is captured once: its launches must not depend on first_token.
    bool is_decode;
    bool is_rare;    // See Plan.
    u32 first_token; // For choosing grids outside decode plans; never a kernel's shape.
    u32 sm_count;
    u32 max_shared_bytes; // Of one block.
    u32 arch;             // Of the PTX in use: 80, 89, 90 or 120.
    bool has_warpgroup_mma;
    u8 *scratch;
    u64 scratch_used;
    bool follows_transfer; // The next kernel must not start early: what it may read early is
                           // changing.
} Lowering;

// A kernel's X-macro argument list becomes a struct: typedef struct { GEMV_ARGS(FIELD) } GemvArgs;
typedef const void *ptr;
#define FIELD(type, name) _Alignas(8) type name;

// The kernel's text has `$NAME` replaced by the value.
typedef struct {
    const char *name;
    u32 value;
} ShapeValue;

#define LAUNCH_MAX_SHAPE_VALUES 24

typedef struct {
    const char *kernel; // The entry's name, and that of its file in ptx/.
    ShapeValue shape[LAUNCH_MAX_SHAPE_VALUES];
    u32 grid[3]; // A dimension left at 0 is 1.
    u32 block[3];
    u32 shared_bytes; // Dynamic.
    const void *args;
    u32 args_bytes;
} Launch;

#define LAUNCH_ARGS(value) .args = &(value), .args_bytes = sizeof(value)

static inline u32 stride_bytes(Rows rows)
{
    return sizeof(f32) * rows.stride;
}

// For attention's scores, which the kernels raise 2 to.
static inline f32 score_scale(u32 head_dim)
{
    return 1.44269504f / sqrtf((f32)head_dim);
}

void cuda_launch(Lowering *lowering, const Launch *launch);

// Device memory that lasts until the end of this op. Aligned to 256 bytes, not zeroed.
void *cuda_scratch(Lowering *lowering, u64 bytes);

// Refuses the model because no kernel takes this shape. The remedy, --device cpu, is appended.
PRINTF_LIKE(2, 3) void cuda_refuse(Lowering *lowering, const char *format, ...);

// A layer's experts in device memory.
typedef struct {
    // [expert]: its slot, which holds the codes of down, gate and up, then their scales in the
    // same order, without gaps. Stale for an expert that is not in the current wave.
    const u8 *const *slots;
    const f32 *gains;        // [expert][3]: down, gate, up.
    const f32 *input_scales; // [expert][2]: up, down.
} DeviceExperts;

DeviceExperts cuda_device_experts(Lowering *lowering, const ExpertLayer *layer);

// Experts first to first + count - 1: those of them that have tokens are in device memory.
typedef struct {
    u32 first;
    u32 count;
} ExpertWave;

// Brings a prefill's experts to the device a wave at a time; launch the work of each before asking
// for the next. Start with expert_waves_begin, and a zeroed wave.
bool cuda_next_expert_wave(Lowering *lowering, const ExpertLayer *layer, ExpertWave *wave);

// Ops with different kernels for decode and prefill have a function for each.
#define LOWER_BY_CLASS(Type, name)                                 \
    void cuda_##name##_decode(Lowering *lowering, const Type *op); \
    void cuda_##name##_prefill(Lowering *lowering, const Type *op);
LOWER_BY_CLASS(LinearOp, linear)
LOWER_BY_CLASS(ExpertsOp, experts)
LOWER_BY_CLASS(DeltaNetOp, deltanet)
LOWER_BY_CLASS(HyperReadOp, hyper_read)

void cuda_indexer(Lowering *lowering, const IndexerOp *op);
void cuda_attention(Lowering *lowering, const AttentionOp *op);
void cuda_ngram(Lowering *lowering, const NgramOp *op);
void cuda_dequantize(Lowering *lowering, const DequantizeOp *op);
void cuda_repeat(Lowering *lowering, const RepeatOp *op);
void cuda_rms_norm(Lowering *lowering, const NormOp *op);
void cuda_sample(Lowering *lowering, const SampleOp *op);
void cuda_look_up(Lowering *lowering, const LookUpOp *op);
void cuda_peaks(Lowering *lowering, const PeaksOp *op);
void cuda_bias(Lowering *lowering, const BiasOp *op);
void cuda_patch_attention(Lowering *lowering, const PatchAttentionOp *op);
