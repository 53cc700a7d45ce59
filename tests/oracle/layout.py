"""The tensors of each architecture under their real names.

Spreads keep activations near 1 and every gate away from saturation, so that each tensor moves
the output.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tests.oracle import formats
from tests.oracle.formats import Format, Module

Config = dict[str, Any]


@dataclass(frozen=True)
class Storage:
    """The format of each kind of matrix. All others are BF16, as in published checkpoints."""

    experts: Format = Format.BF16  # BF16 experts are stacked where the architecture does so.
    mixers: Format = Format.BF16  # Attention and DeltaNet.
    feed_forward: Format = Format.BF16  # The shared expert, or a dense layer.
    head: Format = Format.BF16
    table: Format = Format.BF16


def text_config(config: Config) -> Config:
    text: Config = config.get("text_config", config)
    return text


def primes_from(start: int) -> Iterator[int]:
    for number in itertools.count(start):
        if all(number % divisor for divisor in range(2, math.isqrt(number) + 1)):
            yield number


def hash_multiplier(text: Config, ordinal: int, index: int) -> int:
    z = (1234 + 10007 * ordinal + (index + 2) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return int(2 * ((z ^ z >> 31) % ((2**63 - 1) // text["vocab_size"] // 2)) + 1)


class Layout:
    def __init__(self, config: Config, storage: Storage) -> None:
        self.text = text_config(config)
        self.storage = storage
        self.hidden: int = self.text["hidden_size"]
        self.is_flash_next = config["model_type"].startswith("qwen4_exp")
        self.is_hybrid = "linear_num_key_heads" in self.text
        self.modules: list[Module] = []
        self.quantised: dict[str, Format] = {}
        self.model("model.language_model." if "text_config" in config else "model.")
        if self.text.get("mtp_num_hidden_layers"):
            self.storage = Storage()
            self.draft_layer()

    def matrix(
        self, name: str, rows: int, cols: int, gain: float = 1, form: Format = Format.BF16
    ) -> None:
        self.modules.append(formats.random_matrix(name, rows, cols, gain / math.sqrt(cols), form))
        if form is not Format.BF16:
            before, experts, _ = name.partition(".mlp.experts")
            self.quantised[before + experts] = form

    def plain(self, name: str, shape: formats.Shape, spread: float, mean: float = 0) -> None:
        self.modules.append(formats.random_bf16(name, shape, spread, mean))

    def norm(self, name: str, size: int, multiplier: float = 1) -> None:
        self.plain(f"{name}.weight", (size,), 0.3, multiplier - 1 if self.is_hybrid else multiplier)

    def model(self, prefix: str) -> None:
        vocabulary = self.text["vocab_size"]
        if self.text["tie_word_embeddings"]:
            self.matrix(f"{prefix}embed_tokens", vocabulary, self.hidden, 2)
        else:
            self.plain(f"{prefix}embed_tokens.weight", (vocabulary, self.hidden), 1)
            gain = 4 if self.is_flash_next else 2  # The last mixer halves its input.
            self.matrix("lm_head", vocabulary, self.hidden, gain, self.storage.head)
        for index in range(self.text["num_hidden_layers"]):
            layer = f"{prefix}layers.{index}."
            if index + 1 in self.text.get("ple_layer_ids", []):
                self.ple(f"{layer}ple.", self.text["ple_layer_ids"].index(index + 1))
            is_deltanet = self.is_hybrid and self.text["layer_types"][index] == "linear_attention"
            self.layer(layer, is_deltanet, index in self.text.get("mlp_only_layers", []))
        self.last_norm(prefix)

    def draft_layer(self) -> None:
        self.norm("mtp.pre_fc_norm_embedding", self.hidden)
        self.norm("mtp.pre_fc_norm_hidden", self.hidden * self.text.get("hc_count", 1))
        if self.is_flash_next:
            self.matrix("mtp.fc_embedding", self.hidden, self.hidden)
            self.matrix("mtp.fc_hidden", self.hidden, self.hidden)
        else:
            self.matrix("mtp.fc", self.hidden, 2 * self.hidden)
        self.layer("mtp.layers.0.", is_deltanet=False, is_dense=False)
        self.last_norm("mtp.")

    def last_norm(self, prefix: str) -> None:
        if self.is_flash_next:
            self.hyper_connection(f"{prefix}hyper_connection_mixer.", injects=False)
        else:
            self.norm(f"{prefix}norm", self.hidden)

    def layer(self, prefix: str, is_deltanet: bool, is_dense: bool) -> None:
        if self.is_flash_next:
            self.hyper_connection(f"{prefix}attn_hyper_connection.", injects=True)
            self.hyper_connection(f"{prefix}mlp_hyper_connection.", injects=True)
        else:
            self.norm(f"{prefix}input_layernorm", self.hidden)
            self.norm(f"{prefix}post_attention_layernorm", self.hidden)
        if is_deltanet:
            self.deltanet(f"{prefix}linear_attn.")
        else:
            self.attention(f"{prefix}self_attn.")
        if is_dense or "num_experts" not in self.text:
            width = self.text["intermediate_size"]
            self.feed_forward(f"{prefix}mlp.", width, self.storage.feed_forward)
        else:
            self.mixture(f"{prefix}mlp.")

    def hyper_connection(self, prefix: str, injects: bool) -> None:
        streams, rank = self.text["hc_count"], self.text["hc_lowrank"]
        wide = streams * self.hidden
        self.norm(f"{prefix}hc_norm", wide)
        self.matrix(f"{prefix}input_mix_weight_down", rank, wide, streams)
        self.matrix(f"{prefix}input_mix_weight_up", wide, rank, 1.5)
        if injects:
            self.matrix(f"{prefix}block_inject_weight", streams, wide, streams)

    def deltanet(self, prefix: str) -> None:
        text, form = self.text, self.storage.mixers
        heads, head_size = text["linear_num_value_heads"], text["linear_value_head_dim"]
        values = heads * head_size
        channels = 2 * text["linear_num_key_heads"] * text["linear_key_head_dim"] + values
        self.matrix(f"{prefix}in_proj_qkv", channels, self.hidden, 1, form)
        self.matrix(f"{prefix}in_proj_z", values, self.hidden, 1, form)
        for gate in "ab":  # Only MXFP8 checkpoints quantise these.
            gate_form = form if form is Format.MXFP8 else Format.BF16
            self.matrix(f"{prefix}in_proj_{gate}", heads, self.hidden, 1, gate_form)
        self.matrix(f"{prefix}out_proj", self.hidden, values, 0.7, form)
        self.plain(f"{prefix}conv1d.weight", (channels, 1, text["linear_conv_kernel_dim"]), 0.5)
        self.plain(f"{prefix}norm.weight", (head_size,), 0.3, 1)
        self.plain(f"{prefix}A_log", (heads,), 1.2, -2.5)
        self.plain(f"{prefix}dt_bias", (heads,), 1)

    def attention(self, prefix: str) -> None:
        text, form = self.text, self.storage.mixers
        size = text.get("head_dim", self.hidden // text["num_attention_heads"])
        queries, keys = text["num_attention_heads"] * size, text["num_key_value_heads"] * size
        self.matrix(f"{prefix}q_proj", queries * (1 + self.is_hybrid), self.hidden, 1.5, form)
        self.matrix(f"{prefix}k_proj", keys, self.hidden, 1, form)
        self.matrix(f"{prefix}v_proj", keys, self.hidden, 1, form)
        # One gated layer in four is attention, and a wrong choice of keys must still show.
        gain = 10 if self.is_flash_next else 4 if self.is_hybrid else 1
        self.matrix(f"{prefix}o_proj", self.hidden, queries, gain, form)
        if text["model_type"] != "llama":
            self.norm(f"{prefix}q_norm", size, 2)  # Attention must prefer some keys.
            self.norm(f"{prefix}k_norm", size)
        if self.is_flash_next:
            size = text["indexer_head_dim"]
            rows = (text["indexer_n_heads"] + 1) * size
            self.matrix(f"{prefix}indexer.index_qk_proj", rows, self.hidden, 1, form)
            self.norm(f"{prefix}indexer.q_layernorm", size)
            self.norm(f"{prefix}indexer.k_layernorm", size)

    def feed_forward(self, prefix: str, width: int, form: Format) -> None:
        gain = 2 if self.is_flash_next else 1  # Hyper-connections halve the input.
        self.matrix(f"{prefix}gate_proj", width, self.hidden, gain, form)
        self.matrix(f"{prefix}up_proj", width, self.hidden, gain, form)
        self.matrix(f"{prefix}down_proj", self.hidden, width, 1, form)

    def mixture(self, prefix: str) -> None:
        count, width = self.text["num_experts"], self.text["moe_intermediate_size"]
        self.matrix(f"{prefix}gate", count, self.hidden, 3 if self.is_flash_next else 2)
        if self.storage.experts is Format.BF16 and self.is_hybrid:
            gate_up, down = (count, 2 * width, self.hidden), (count, self.hidden, width)
            self.plain(f"{prefix}experts.gate_up_proj", gate_up, 1.5 / math.sqrt(self.hidden))
            self.plain(f"{prefix}experts.down_proj", down, 1 / math.sqrt(width))
        else:
            for expert in range(count):
                self.feed_forward(f"{prefix}experts.{expert}.", width, self.storage.experts)
        if self.is_hybrid:
            width = self.text["shared_expert_intermediate_size"]
            self.feed_forward(f"{prefix}shared_expert.", width, self.storage.feed_forward)
            self.matrix(f"{prefix}shared_expert_gate", 1, self.hidden)

    def ple(self, prefix: str, ordinal: int) -> None:
        wide, size = self.text["hc_count"] * self.hidden, self.text["ple_embed_dim"]
        self.matrix(f"{prefix}key_proj", wide, size)
        self.matrix(f"{prefix}value_proj", self.hidden, size)
        for norm in ("key", "query", "conv"):
            self.norm(f"{prefix}norm_{norm}", wide)
        self.plain(f"{prefix}conv1d.weight", (wide, 1, self.text["ple_conv_kernel_size"]), 0.4)
        self.ngram_table(f"{prefix}ple_embedding.", ordinal)

    def ngram_table(self, prefix: str, ordinal: int) -> None:
        text = self.text
        heads = (text["ngram_size"] - 1) * text["heads_per_ngram"]
        primes = primes_from(text["ngram_vocab_size_base"])
        sizes = list(itertools.islice(primes, ordinal * heads, (ordinal + 1) * heads))
        integers = {
            "layer_multipliers": [
                hash_multiplier(text, ordinal, index) for index in range(text["ngram_size"])
            ],
            "ngram_heads_vocab_sizes": sizes,
            "ngram_heads_offsets": [0, *itertools.accumulate(sizes[:-1])],
        }
        for name, values in integers.items():
            self.modules.append(formats.constant(prefix + name, "I64", np.array(values, np.int64)))
        multiple, shards = text["make_ngram_vocab_size_divisible_by"], text["split_ngram_parts"]
        rows, cols = -(-sum(sizes) // multiple) * multiple, text["ple_embed_dim"] // heads
        name = f"{prefix}ngram_embedding"
        self.modules += formats.random_table(name, shards, rows // shards, cols, self.storage.table)
        if self.storage.table is not Format.BF16:
            self.quantised[name] = self.storage.table
