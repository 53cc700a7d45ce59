// Defaults are those of transformers' configuration classes.
#include <criterion/criterion.h>
#include <string.h>

#include "io/file.h"
#include "tests/support/configs.h"
#include "tests/support/folder.h"

static Arena arena;

static void set_up(void)
{
    arena = arena_reserve(64 * MIB);
}

TestSuite(config, .init = set_up);

static const ModelConfig *published(const char *name)
{
    const char *path = str_format(&arena, "../shared/data/configs/%s/config.json", name).at;
    if (!file_exists(path))
        cr_skip_test("no %s", path);
    ModelConfig *config = NEW(&arena, ModelConfig, 1);
    Str text;
    Error err = {0};
    bool is_read =
        file_read_all(&arena, path, &text, &err) && config_parse(arena, text, config, &err);
    cr_assert(is_read, "%s: %s", name, err.message);
    return config;
}

Test(config, reads_the_published_configs)
{
    static const struct {
        const char *name;
        const char *architecture;
        u32 hidden;
        u32 layers;
        u32 experts;
        u32 rotary_pairs;
        bool is_tied;
    } models[] = {
        {"Qwen3.8-Flash-Next", "qwen4_exp", 2560, 48, 512, 32, false},
        {"nvidia-Qwen3.8-Flash-Next-NVFP4", "qwen4_exp", 2560, 48, 512, 32, false},
        {"RadixArk-Qwen3.8-Flash-Next-NVFP4", "qwen4_exp", 2560, 48, 512, 32, false},
        {"nvidia-Qwen3.6-35B-A3B-NVFP4", "qwen3_5_moe", 2048, 40, 256, 32, false},
        {"nvidia-Qwen3.5-122B-A10B-NVFP4", "qwen3_5_moe", 3072, 48, 256, 32, false},
        {"Qwen3.5-27B", "qwen3_5", 5120, 64, 0, 32, false},
        {"Qwen3.5-0.8B", "qwen3_5", 1024, 24, 0, 32, true},
        {"Qwen3-30B-A3B", "qwen3_moe", 2048, 48, 128, 64, false},
        {"Qwen3-0.6B", "qwen3", 1024, 28, 0, 64, true},
    };
    for (u32 i = 0; i < COUNT_OF(models); i++) {
        const ModelConfig *config = published(models[i].name);
        cr_expect_str_eq(config->architecture, models[i].architecture);
        cr_expect(config->hidden == models[i].hidden && config->layer_count == models[i].layers &&
                      config->experts.count == models[i].experts &&
                      config->rope.pairs == models[i].rotary_pairs &&
                      config->tied_embeddings == models[i].is_tied,
                  "%s", models[i].name);
    }

    const ModelConfig *flash = published("Qwen3.8-Flash-Next");
    cr_expect(flash->layers[1].has_ngram && !flash->layers[2].has_ngram);
    cr_expect(flash->layers[3].is_attention && !flash->layers[4].is_attention);
    cr_expect(flash->experts.renormalise && flash->deltanet.sigmoid_gate);
    cr_expect(flash->indexer.budget_blocks == 512 && flash->ngram.head_dim == 160);
}

Test(config, fills_in_what_is_absent)
{
    const ModelConfig *llama =
        config_from(&arena, "{'architectures': ['LlamaForCausalLM'], 'hidden_size': 576.0,"
                            "'num_attention_heads': 9, 'head_dim': null, 'rope_scaling': null}");
    cr_expect(llama->attention.head_dim == 64 && llama->attention.kv_heads == 9);
    cr_expect(llama->rope.theta == 10000 && llama->context == 2048);

    const ModelConfig *moe =
        config_from(&arena, "{'model_type': 'qwen3_moe', 'num_local_experts': "
                            "9, 'decoder_sparse_step': 2, 'mlp_only_layers': [3]}");
    cr_expect(moe->experts.count == 9 && !moe->experts.renormalise);
    cr_expect(!moe->layers[0].has_experts && moe->layers[1].has_experts);
    cr_expect(!moe->layers[3].has_experts && moe->layers[5].has_experts);

    cr_expect_eq(config_from(&arena, "{'model_type': 'qwen3_5_text'}")->rope.pairs, 32);
    cr_expect_eq(config_from(&arena, "{'model_type': 'qwen4_exp'}")->rope.pairs, 128);
}

Test(config, yarn_lengthens_the_context)
{
    const ModelConfig *config = config_from(
        &arena, "{'model_type': 'qwen3', 'max_position_embeddings': 40960, 'rope_scaling': "
                "{'type': 'yarn', 'factor': 4, 'original_max_position_embeddings': 32768}}");
    cr_expect_eq(config->context, 131072);
}

Test(config, refuses_by_name_what_it_would_get_wrong)
{
    static const char *const cases[][3] = {
        {"mistral", "'a': 1", "\"mistral\"; use a model of type qwen4_exp, qwen3_5_moe"},
        {"llama", "'attention_bias': true", "attention_bias is false"},
        {"llama", "'mlp_bias': true", "mlp_bias is false"},
        {"llama", "'hidden_act': 'gelu'", "hidden_act \"gelu\""},
        {"llama", "'hidden_act': 3", "hidden_act"},
        {"llama", "'rope_scaling': {'type': 'dynamic'}", "rope type \"dynamic\""},
        {"llama", "'rope_scaling': {'rope_type': 'llama3'}", "factor must be a number"},
        {"llama", "'rope_scaling': 'yarn'", "must be objects"},
        {"llama", "'partial_rotary_factor': 0.5", "partial_rotary_factor"},
        {"llama", "'head_dim': 33", "must be even"},
        {"llama", "'hidden_size': 0", "hidden_size must be a whole number from 1"},
        {"llama", "'hidden_size': '4096'", "hidden_size"},
        {"llama", "'num_attention_heads': 0", "num_attention_heads"},
        {"llama", "'num_hidden_layers': 1e12", "num_hidden_layers"},
        {"llama", "'num_key_value_heads': 5", "multiple of num_key_value_heads (5)"},
        {"llama", "'rms_norm_eps': -1", "rms_norm_eps"},
        {"llama", "'text_config': []", "text_config must be a JSON object"},
        {"llama", "'unfinished'", "line 1"},
        {"qwen3", "'use_sliding_window': true", "use_sliding_window"},
        {"qwen3", "'layer_types': ['full_attention']", "has 1 entries"},
        {"qwen3", "'num_hidden_layers': 1, 'layer_types': ['sliding_attention']", "sliding_"},
        {"qwen3", "'num_hidden_layers': 1, 'layer_types': ['linear_attention']", "linear_"},
        {"qwen3_moe", "'num_experts': 4", "num_experts_per_tok (8) exceeds"},
        {"qwen3_5", "'attn_output_gate': false", "attn_output_gate"},
        {"qwen3_5", "'linear_num_value_heads': 24", "linear_num_value_heads (24)"},
        {"qwen4_exp", "'output_gate_type': 'tanh'", "\"tanh\""},
        {"qwen4_exp", "'indexer_n_heads': 4", "indexer_head_dim"},
        {"qwen4_exp", "'ple_layer_ids': [0], 'eos_token_id': 1", "ple_layer_ids"},
        {"qwen4_exp", "'ple_layer_ids': [1]", "eos_token_id"},
        {"qwen4_exp", "'ple_layer_ids': [1], 'ngram_size': 1", "ngram_size"},
    };
    for (u32 i = 0; i < COUNT_OF(cases); i++) {
        Str quoted = str_format(&arena, "{'model_type': '%s', %s}", cases[i][0], cases[i][1]);
        Str text = config_text(&arena, quoted.at);
        ModelConfig config;
        Error err = {0};
        cr_expect_not(config_parse(arena, text, &config, &err), "%s", quoted.at);
        cr_expect_eq(err.kind, ERR_CHECKPOINT);
        expect_message(err, cases[i][2]);
    }
}
