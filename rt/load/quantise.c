#include "rt/load/quantise.h"

#include "ptx/formats.h"

// Only what published checkpoints quantise too. Routers, gates, the indexer, in_proj_a and
// in_proj_b, hyper-connections and PLE projections are small, and errors in them change choices.
static const Str dense_modules[] = {
    S(".self_attn.q_proj"),        S(".self_attn.k_proj"),        S(".self_attn.v_proj"),
    S(".self_attn.o_proj"),        S(".linear_attn.in_proj_qkv"), S(".linear_attn.in_proj_z"),
    S(".linear_attn.out_proj"),    S(".mlp.gate_proj"),           S(".mlp.up_proj"),
    S(".mlp.down_proj"),           S(".shared_expert.gate_proj"), S(".shared_expert.up_proj"),
    S(".shared_expert.down_proj"),
};

static bool is_asked_for(Quantising asked, Str module)
{
    // In backend memory, the embeddings are a tied output layer.
    if (str_equal(module, S("lm_head")) || str_equal(module, S("embed_tokens")))
        return asked.head_fp8;
    for (u32 i = 0; i < COUNT_OF(dense_modules); i++) {
        if (str_ends_with(module, dense_modules[i]))
            return asked.dense_fp8;
    }
    return false;
}

// Of the FP8 formats, MXFP8 needs no pass over the whole matrix, and every kernel is exact in it.
u32 quantised_dense_format(Quantising asked, Str module, u32 stored)
{
    return CODE_FORMAT(stored) == FORMAT_BF16 && is_asked_for(asked, module) ? FORMAT_MXFP8
                                                                             : stored;
}

u32 quantised_expert_format(Quantising asked, u32 stored)
{
    return asked.experts_nvfp4 ? FORMAT_NVFP4 : stored;
}
