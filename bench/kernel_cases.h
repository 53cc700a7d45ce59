// bench/kernel_cases.h: the sizes of a model's ops, and how each op is put on the rig.
#pragma once
#include "bench/kernels.h"

#define CONV_TAPS 4
#define INDEXER_HEADS 4
#define INDEXER_BLOCK_TOKENS 4
#define NGRAM_ROWS 16

// A model lacks the ops whose sizes are 0.
struct ModelShape {
    const char *name;
    u32 hidden;
    u32 vocabulary;
    u32 experts;
    u32 chosen;
    u32 expert_width;
    u32 shared_format;
    u32 key_heads; // Of DeltaNet, as are the next two.
    u32 value_heads;
    u32 delta_dim;
    u32 heads;
    u32 kv_heads;
    u32 head_dim;
    u32 indexer_dim;
    u32 budget; // In blocks.
    u32 streams;
    u32 rank;
    u32 depth; // Tokens before a decode step.
    u32 chunk; // Tokens of a prefill, and before it.
};

// Each takes a KernelCase.
typedef void BuildOp(Rig *rig, const void *test);
BuildOp build_linear, build_experts, build_hyper_read, build_deltanet, build_attention;
BuildOp build_indexer, build_ngram, build_dequantize, build_repeat, build_peaks;
