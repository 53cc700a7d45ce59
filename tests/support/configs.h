// tests/support/configs.h: config.json texts. Tests write them with ' for ", which needs no
// escapes.
#pragma once
#include "fmt/config.h"

// Flash-Next in miniature, with every kind of layer. It turns sparse after 11 tokens.
#define TINY_FLASH_NEXT                                                                            \
    "{'model_type': 'qwen4_exp_text', 'vocab_size': 301, 'hidden_size': 48,"                       \
    "'num_hidden_layers': 4, 'full_attention_interval': 2, 'num_attention_heads': 4,"              \
    "'head_dim': 32, 'partial_rotary_factor': 0.5, 'linear_num_key_heads': 1,"                     \
    "'linear_num_value_heads': 2, 'linear_key_head_dim': 16, 'linear_value_head_dim': 16,"         \
    "'num_experts': 8, 'num_experts_per_tok': 2, 'moe_intermediate_size': 32,"                     \
    "'shared_expert_intermediate_size': 32, 'hc_lowrank': 16, 'indexer_n_heads': 8,"               \
    "'indexer_head_dim': 16, 'indexer_budget': 8, 'indexer_compress_ratio': 4,"                    \
    "'ple_layer_ids': [1, 3], 'heads_per_ngram': 2, 'ngram_vocab_size_base': 97, 'eos_token_id': " \
    "7}"

Str config_text(Arena *arena, const char *quoted);
// Fails the test unless the text is accepted.
const ModelConfig *config_from(Arena *arena, const char *quoted);
