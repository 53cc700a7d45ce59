"""Mistakes that an implementation could make, made on purpose in transformers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
from transformers.models.qwen4_exp import modeling_qwen4_exp as flash_next

from tests.oracle.reference import Source, build_model, forced_rows
from tests.oracle.scores import Row

# The rows of the faulty model along some tokens, or None if the model lacks the part.
Fault = Callable[[Source, list[int]], list[Row] | None]


def with_config(source: Source, tokens: list[int], **changes: object) -> list[Row]:
    return forced_rows(build_model(replace(source, config=source.config | changes)), tokens)


def with_tensors(
    source: Source, tokens: list[int], changes: dict[str, torch.Tensor]
) -> list[Row] | None:
    if not changes:
        return None
    return forced_rows(build_model(replace(source, tensors=source.tensors | changes)), tokens)


def tiled_deltanet_heads(source: Source, tokens: list[int]) -> list[Row] | None:
    if "linear_num_key_heads" not in source.config:
        return None

    def tile(heads: torch.Tensor, times: int, dim: int) -> torch.Tensor:
        return torch.cat([heads] * times, dim)

    with mock.patch.object(torch.Tensor, "repeat_interleave", tile):
        return with_config(source, tokens)


def silu_deltanet_gate(source: Source, tokens: list[int]) -> list[Row] | None:
    if "output_gate_type" not in source.config:
        return None
    return with_config(source, tokens, output_gate_type="silu")


def without_indexer() -> Any:
    return mock.patch.object(flash_next.Qwen4ExpTextQSAIndexer, "forward", return_value=0)


def dense_attention(source: Source, tokens: list[int]) -> list[Row] | None:
    if "indexer_budget" not in source.config:
        return None
    with without_indexer():
        return with_config(source, tokens)


def no_hash_reset_at_end_of_text(source: Source, tokens: list[int]) -> list[Row] | None:
    if "ple_layer_ids" not in source.config:
        return None

    def shift(_: object, history: torch.Tensor, distance: int) -> torch.Tensor:
        return history.roll(distance, 1)

    with mock.patch.object(flash_next.Qwen4ExpTextNGramEmbedding, "_shift_right_ignore_eos", shift):
        return with_config(source, tokens)


def swapped_nibbles(source: Source, tokens: list[int]) -> list[Row] | None:
    swapped = {
        name: codes << 4 | codes >> 4
        for name, codes in source.tensors.items()
        if name.endswith("down_proj.weight") and codes.dtype == torch.uint8
    }
    return with_tensors(source, tokens, swapped)


def up_with_the_gain_of_gate(source: Source, tokens: list[int]) -> list[Row] | None:
    gains = {
        name.replace("gate_proj", "up_proj"): gain
        for name, gain in source.tensors.items()
        if name.endswith("gate_proj.weight_scale_2")
    }
    return with_tensors(source, tokens, gains)


def one_expert_too_few(source: Source, tokens: list[int]) -> list[Row] | None:
    if "num_experts" not in source.config:
        return None
    return with_config(source, tokens, num_experts_per_tok=source.config["num_experts_per_tok"] - 1)


def renormalised_router(source: Source, tokens: list[int]) -> list[Row] | None:
    if source.config.get("norm_topk_prob", source.config["model_type"] != "qwen3_moe"):
        return None
    return with_config(source, tokens, norm_topk_prob=True)


def no_rope(source: Source, tokens: list[int]) -> list[Row] | None:
    model = build_model(source)
    model.model.rotary_emb.inv_freq.zero_()
    return forced_rows(model, tokens)


def unscaled_rope(source: Source, tokens: list[int]) -> list[Row] | None:
    for key in ("rope_parameters", "rope_scaling"):
        if "factor" in source.config.get(key, {}):
            return with_config(
                source, tokens, **{key: source.config[key] | {"rope_type": "default"}}
            )
    return None


FAULTS: list[Fault] = [
    tiled_deltanet_heads,
    silu_deltanet_gate,
    dense_attention,
    no_hash_reset_at_end_of_text,
    swapped_nibbles,
    up_with_the_gain_of_gate,
    one_expert_too_few,
    renormalised_router,
    no_rope,
    unscaled_rope,
]
