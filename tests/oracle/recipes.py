"""The shapes and formats of the published models, and tiny relatives of them."""

from tests.oracle.checkpoint import SPECIAL_TOKENS, Recipe
from tests.oracle.formats import Format
from tests.oracle.layout import Config, Storage

CLASSES = {
    "qwen4_exp": "Qwen4Exp",
    "qwen3_5_moe": "Qwen3_5Moe",
    "qwen3_5": "Qwen3_5",
    "qwen3_moe": "Qwen3Moe",
    "qwen3": "Qwen3",
    "llama": "Llama",
}

COMMON: Config = {
    "dtype": "bfloat16",
    "hidden_act": "silu",
    "max_position_embeddings": 262144,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
}
ROPE: Config = {
    "rope_type": "default",
    "rope_theta": 10000000,
    "partial_rotary_factor": 0.25,
    "mrope_interleaved": True,
    "mrope_section": [11, 11, 10],
}
HYBRID: Config = {
    "vocab_size": 248320,
    "head_dim": 256,
    "num_key_value_heads": 2,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "rope_parameters": ROPE,
}
QWEN_35B: Config = HYBRID | {
    "num_hidden_layers": 40,
    "hidden_size": 2048,
    "num_attention_heads": 16,
    "linear_num_value_heads": 32,
    "num_experts": 256,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
}
FLASH_NEXT: Config = HYBRID | {
    "num_hidden_layers": 48,
    "hidden_size": 2560,
    "num_attention_heads": 24,
    "linear_num_value_heads": 48,
    "output_gate_type": "sigmoid",
    "num_experts": 512,
    "num_experts_per_tok": 10,
    "moe_intermediate_size": 640,
    "shared_expert_intermediate_size": 640,
    "hc_count": 4,
    "hc_lowrank": 320,
    "indexer_n_heads": 4,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 128,
    "indexer_compress_ratio": 4,
    "indexer_budget": 2048,
    "ple_layer_ids": [2],
    "ple_embed_dim": 2560,
    "ple_conv_kernel_size": 4,
    "ngram_size": 3,
    "heads_per_ngram": 8,
    "ngram_vocab_size_base": 20000000,
    "make_ngram_vocab_size_divisible_by": 128,
    "split_ngram_parts": 128,
}

# The format mixes of nvidia's checkpoints.
NVIDIA_35B = Storage(
    experts=Format.NVFP4, mixers=Format.FP8, feed_forward=Format.NVFP4, head=Format.NVFP4
)
NVIDIA_FLASH_NEXT = Storage(experts=Format.NVFP4, table=Format.FP8)
NVIDIA_FP4_LOCAL = Storage(
    experts=Format.NVFP4, mixers=Format.MXFP8, feed_forward=Format.MXFP8, table=Format.NVFP4
)


def make_config(model_type: str, shapes: Config, text_only: bool = False) -> Config:
    text = COMMON | shapes | {"eos_token_id": shapes["vocab_size"] - len(SPECIAL_TOKENS)}
    causal = {"architectures": [f"{CLASSES[model_type]}ForCausalLM"]}
    if "linear_num_key_heads" not in text:
        return text | causal | {"model_type": model_type}
    text["model_type"] = f"{model_type}_text"
    period = ["linear_attention"] * 3 + ["full_attention"]
    text.setdefault("layer_types", period * (text["num_hidden_layers"] // 4))
    if text_only:
        return text | causal
    return {
        "architectures": [f"{CLASSES[model_type]}ForConditionalGeneration"],
        "model_type": model_type,
        "tie_word_embeddings": text["tie_word_embeddings"],
        "text_config": text,
    }


TINY: Config = {"vocab_size": 384, "hidden_size": 256, "num_hidden_layers": 4}
TINY_EXPERTS: Config = {"num_experts": 16, "num_experts_per_tok": 4, "moe_intermediate_size": 128}
TINY_HYBRID: Config = (
    HYBRID
    | TINY
    | {
        "num_attention_heads": 4,
        "head_dim": 64,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "rope_parameters": ROPE | {"rope_theta": 10000, "mrope_section": [3, 3, 2]},
    }
)
TINY_MIXTURE: Config = TINY_HYBRID | TINY_EXPERTS | {"shared_expert_intermediate_size": 128}
TINY_FLASH_NEXT: Config = (
    FLASH_NEXT
    | TINY_MIXTURE
    | {
        "hc_lowrank": 32,
        "indexer_head_dim": 64,
        "indexer_budget": 32,
        "ple_embed_dim": 256,
        "ngram_vocab_size_base": 100,
        "split_ngram_parts": 16,  # shard_10 sorts before shard_2.
    }
)
REAL_HEAD_SIZES: Config = {
    "head_dim": 256,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "indexer_head_dim": 128,
    "rope_parameters": ROPE,
}
TINY_QWEN3: Config = TINY | {
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "intermediate_size": 384,
    "rope_theta": 1000000,
}
YARN: Config = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
LLAMA3_ROPE: Config = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}

TINY_MODELS = {
    "flash-next-nvfp4": Recipe(
        make_config("qwen4_exp", TINY_FLASH_NEXT | REAL_HEAD_SIZES), NVIDIA_FLASH_NEXT
    ),
    "flash-next-mxfp8": Recipe(
        make_config(
            "qwen4_exp",
            TINY_FLASH_NEXT
            | {
                "ple_layer_ids": [1, 3],
                "ple_embed_dim": 384,
                "heads_per_ngram": 4,
                "linear_num_value_heads": 6,
                "norm_topk_prob": False,
                "max_position_embeddings": 128,
                "rope_parameters": TINY_HYBRID["rope_parameters"] | YARN,
            },
        ),
        NVIDIA_FP4_LOCAL,
    ),
    "flash-next-bf16": Recipe(
        make_config(
            "qwen4_exp",
            TINY_FLASH_NEXT
            | {
                "layer_types": ["linear_attention"] * 2 + ["full_attention"] * 2,
                "indexer_budget": 48,
            },
            text_only=True,
        ),
        Storage(),
    ),
    "qwen3.5-moe": Recipe(
        make_config("qwen3_5_moe", TINY_MIXTURE | {"mtp_num_hidden_layers": 1}), NVIDIA_35B
    ),
    "qwen3.5-tied": Recipe(
        make_config(
            "qwen3_5", TINY_HYBRID | {"intermediate_size": 384, "tie_word_embeddings": True}
        ),
        Storage(),
    ),
    "qwen3": Recipe(
        make_config("qwen3", TINY_QWEN3),
        Storage(mixers=Format.NVFP4, feed_forward=Format.NVFP4),
    ),
    "qwen3-moe": Recipe(
        make_config("qwen3_moe", TINY_QWEN3 | TINY_EXPERTS | {"mlp_only_layers": [1]}),
        Storage(experts=Format.NVFP4, feed_forward=Format.FP8),
    ),
    "llama": Recipe(
        make_config(
            "llama",
            TINY
            | {
                "vocab_size": 379,
                "hidden_size": 192,
                "num_attention_heads": 3,
                "num_key_value_heads": 1,
                "intermediate_size": 352,
                "rms_norm_eps": 1e-5,
                "rope_theta": 10000,
                "rope_scaling": LLAMA3_ROPE,
            },
        ),
        Storage(),
    ),
}
