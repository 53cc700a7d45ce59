// rt/op/rig_ops.h: a `build` function for each op, and the shape that it takes.
// Copies of the op (see rig_copies) come first, each with weights or state of its own, so the rig
// checks the result of the original, and a run never reads the same weights twice.
#pragma once
#include "rt/op/rig.h"

typedef struct {
    u32 cols;
    InputKind in;
    OutputKind out;
    struct {
        u32 format;
        u32 rows;
        bool has_narrow_input;
    } parts[LINEAR_MAX_PARTS]; // They end at the first with no rows.
    bool is_tall;              // See rig_tall_weight. For one part and OUTPUT_STORE.
} LinearShape;

typedef struct {
    u32 format;
    u32 count;
    u32 chosen;
    u32 hidden;
    u32 width;
    OutputKind out;
    u32 shared_format;
    u32 shared_width; // 0 for no shared expert.
    bool renormalise;
    InputKind in;
    bool is_in_place; // With OUTPUT_ADD: the input is the output's rows.
    bool has_tied_logits;
    const u32 *replayed; // Host memory: `chosen` ids, for runs of one token.
    bool is_narrow;
    f32 input_scale; // For narrow input, of the first expert. The others' are larger.
    bool are_alike;  // See rig_alike_experts, which has input scales of its own.
} ExpertsShape;

typedef struct {
    u32 down_format;
    u32 up_format;
    u32 streams;
    u32 width;
    u32 rank;
    bool has_inject;
} HyperReadShape;

typedef struct {
    u32 format;
    u32 rows_per_token;
    u32 cols;
} DequantizeShape;

typedef struct {
    u32 width;
    u32 copies;
} RepeatShape;

typedef struct {
    u32 width;
} PeaksShape;

typedef struct {
    u32 width;
} NormShape;

typedef struct {
    u32 width;
    SampleRules rules;
    u32 ahead;
    bool appends;
    const f32 *logits; // For every token; NULL for random ones.
    // If not 0, a mask allows a random one of every so many ids, from `first_allowed` on.
    u32 allowed_spacing;
    u32 first_allowed;
} SampleShape;

typedef struct {
    u32 format;
    u32 cols;
    u32 heads;
    u32 heads_per_size; // 0 where a token's row is its id.
    u32 ahead;
} LookUpShape;

typedef struct {
    u32 key_heads;
    u32 value_heads;
    u32 key_dim;
    u32 value_dim;
    u32 taps;
    bool sigmoid_gate;
} DeltaNetShape;

typedef struct {
    u32 heads;
    u32 head_dim;
    u32 pairs;
    u32 budget;
    u32 block_tokens;
    bool has_equal_keys; // The old ones.
} IndexerShape;

typedef struct {
    u32 heads;
    u32 kv_heads;
    u32 head_dim;
    u32 pairs;
    bool is_plain; // No gate and no norms.
    u32 budget;    // 0 for dense attention.
    u32 block_tokens;
    u32 kv_format;
    u32 indexer_heads; // With 0, blocks are selected at random.
    u32 indexer_dim;
} AttentionShape;

typedef struct {
    u32 streams;
    u32 width;
    u32 taps;
    u32 dilation;
    u32 ring_rows;
} NgramShape;

typedef struct {
    u32 kind;
    u32 width;
    u32 zeros;
} BiasShape;

typedef struct {
    u32 heads;
    u32 head_dim;
} PatchAttentionShape;

typedef union {
    BiasShape bias;
    PatchAttentionShape patch_attention;
    LinearShape linear;
    ExpertsShape experts;
    HyperReadShape hyper_read;
    DequantizeShape dequantize;
    RepeatShape repeat;
    PeaksShape peaks;
    NormShape rms_norm;
    SampleShape sample;
    LookUpShape look_up;
    DeltaNetShape deltanet;
    IndexerShape indexer;
    AttentionShape attention;
    NgramShape ngram;
} OpShape;

// Each takes the member of OpShape that has its name.
typedef void RigBuilder(Rig *rig, const void *shape);
RigBuilder rig_build_linear, rig_build_experts, rig_build_hyper_read;
RigBuilder rig_build_dequantize, rig_build_repeat, rig_build_peaks, rig_build_rms_norm;
RigBuilder rig_build_sample, rig_build_look_up;
RigBuilder rig_build_deltanet, rig_build_indexer, rig_build_attention, rig_build_ngram;
RigBuilder rig_build_bias, rig_build_patch_attention;
