"""Converts a ModelOpt or plain checkpoint to each variety of FTW that FreeToken writes."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tests.oracle.checkpoint import write_json
from tests.oracle.layout import text_config
from tests.oracle.stored import (
    Stored,
    Tensors,
    copy_side_files,
    from_floats,
    read_tensors,
    write_tensors,
)

ALIGN = 4096
INDEX = "freetoken_weight.json"
TORCH_NAMES = {
    "BF16": "bfloat16",
    "F16": "float16",
    "F32": "float32",
    "F8_E4M3": "float8_e4m3fn",
    "U8": "uint8",
    "I64": "int64",
}
SHIFTED_NORMS = re.compile(r"(_layernorm|\.[qk]_norm|model\.norm)\.weight$")
FUSIONS = {
    "qkv_proj": ("q_proj", "k_proj", "v_proj"),
    "in_proj": ("in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a"),
    "in_proj_qkvz": ("in_proj_qkv", "in_proj_z"),
    "in_proj_ba": ("in_proj_b", "in_proj_a"),
    "gate_up_proj": ("gate_proj", "up_proj"),
    "input_mix_weight_down_block_inject": ("input_mix_weight_down", "block_inject_weight"),
}


@dataclass(frozen=True)
class Variety:
    shard_limit: int = 8 << 30
    global_dtype: str = "F16"
    flat_banks: bool = False
    alphas: bool = False
    table_files: bool = True
    split_deltanet: bool = False  # Even where it is not quantised.
    scale_padding: int = 0  # Columns after those of a block FP8 bank's scales.


def join_rows(parts: list[Stored]) -> Stored:
    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
    return Stored(parts[0].dtype, shape, b"".join(part.data for part in parts))


def stack(items: list[Stored]) -> Stored:
    return join_rows([Stored(item.dtype, (1, *item.shape), item.data) for item in items])


def largest(scalars: list[Stored]) -> Stored:
    return from_floats(np.array(max(scalar.floats().max() for scalar in scalars)), "F32")


def respell(tensors: Tensors, variety: Variety) -> Tensors:
    """FreeToken's names, with each matrix's scalar repeated for every row."""
    out = {}
    for name, tensor in tensors.items():
        module, _, part = name.replace("model.language_model.", "model.").rpartition(".")
        if part in ("weight_scale", "weight_scale_2") and tensor.dtype in ("F32", "BF16"):
            rows = tensors[name.removesuffix(part) + "weight"].shape[0]
            is_global = part == "weight_scale_2"
            values = np.broadcast_to(tensor.floats().ravel(), (rows,))
            tensor = from_floats(values, variety.global_dtype if is_global else "F32")
            part = "weight_global" if is_global else part
        elif part == "weight_scale" and tensor.dtype == "U8":
            part = "weight_scale_inv"
        out[f"{module}.{part}"] = tensor
    return out


def fuse(tensors: Tensors, variety: Variety) -> None:
    for fused, members in FUSIONS.items():
        for name in [name for name in tensors if name.endswith(f".{members[0]}.weight")]:
            stem = name.removesuffix(f"{members[0]}.weight")
            is_split = variety.split_deltanet or tensors[name].dtype != "BF16"
            if (fused == "in_proj" and is_split) or f"{stem}{members[1]}.weight" not in tensors:
                continue
            for part in ("weight", "weight_scale", "weight_scale_inv", "weight_global"):
                if f"{stem}{members[0]}.{part}" in tensors:
                    parts = [tensors.pop(f"{stem}{member}.{part}") for member in members]
                    tensors[f"{stem}{fused}.{part}"] = join_rows(parts)
            if f"{stem}{members[0]}.input_scale" in tensors:
                parts = [tensors.pop(f"{stem}{member}.input_scale") for member in members]
                tensors[f"{stem}{fused}.input_scale"] = largest(parts)
            if fused.endswith("inject"):
                weight = tensors[f"{stem}{fused}.weight"]
                zeros = np.zeros((-weight.shape[0] % 16, weight.shape[1]))
                tensors[f"{stem}{fused}.weight"] = join_rows([weight, from_floats(zeros, "BF16")])


def take_layer_banks(tensors: Tensors, prefix: str, experts: int, variety: Variety) -> Tensors:
    if f"{prefix}gate_up_proj" in tensors:
        return {bank: tensors.pop(f"{prefix}{bank}_proj") for bank in ("gate_up", "down")}
    is_nvfp4 = tensors[f"{prefix}0.down_proj.weight"].dtype == "U8"
    nvfp4 = {"weight": "_packed", "weight_scale": "_scale", "weight_global": "_global"}
    endings = nvfp4 if is_nvfp4 else {"weight": "", "weight_scale_inv": "_scale"}
    banks = {
        bank + ending: stack(
            [tensors.pop(f"{prefix}{e}.{bank}_proj.{part}") for e in range(experts)]
        )
        for bank in ("gate_up", "down")
        for part, ending in (endings | ({"input_scale": "_alpha"} if is_nvfp4 else {})).items()
    }
    for name in () if is_nvfp4 else ("gate_up_scale", "down_scale"):
        padded = np.pad(banks[name].floats(), [(0, 0), (0, 0), (0, variety.scale_padding)])
        banks[name] = from_floats(padded, "BF16")
    return banks


def take_banks(tensors: Tensors, text: dict[str, Any], variety: Variety) -> Tensors:
    layers = [
        take_layer_banks(
            tensors, f"model.layers.{layer}.mlp.experts.", text["num_experts"], variety
        )
        for layer in range(text["num_hidden_layers"])
    ]
    banks = {}
    for name in layers[0]:
        if name.endswith("_alpha") and not variety.alphas:
            continue
        if name.endswith("_alpha") or variety.flat_banks:
            banks[name] = join_rows([layer[name] for layer in layers])
        else:  # Layers come in any order.
            banks |= {f"{name}#L{i:05}": layers[i][name] for i in reversed(range(len(layers)))}
    return banks


def write_stream(folder: Path, kinds: dict[str, Tensors], limit: int) -> dict[str, Any]:
    stream = bytearray()
    cuts = [0]
    entries = []
    for kind, tensors in kinds.items():
        for name, tensor in tensors.items():
            padded = tensor.data + bytes(-len(tensor.data) % ALIGN)
            if len(padded) <= limit < len(stream) - cuts[-1] + len(padded):
                cuts.append(len(stream))
            place = {"global_off": len(stream), "nbytes": len(tensor.data)}
            form = {"dtype": TORCH_NAMES[tensor.dtype], "shape": tensor.shape}
            entries.append({"name": name, "kind": kind, **form, **place})
            stream += padded
            while len(stream) - cuts[-1] > limit:
                cuts.append(cuts[-1] + limit)
    shards = []
    for number, (begin, end) in enumerate(zip(cuts, [*cuts[1:], len(stream)], strict=True)):
        file = f"freetoken-{number:05}.ftw"
        (folder / file).write_bytes(stream[begin:end])
        shards.append({"file": file, "global_off": begin, "nbytes": end - begin})
    return {"shard_limit": limit, "total_bytes": len(stream), "shards": shards, "tensors": entries}


def write_ftw(source: Path, folder: Path, variety: Variety) -> Path:
    copy_side_files(source, folder)
    config = json.loads((source / "config.json").read_text())
    text = text_config(config)
    tensors = {name: t for name, t in read_tensors(source).items() if not name.startswith("mtp.")}

    table = [name for name in tensors if ".ngram_embedding." in name]
    halves = [{name: tensors.pop(name) for name in table[first::2]} for first in (0, 1)]
    for number, half in enumerate(halves if table and variety.table_files else []):
        write_tensors(folder / f"ple-table-{number:05}.safetensors", half)

    tensors = respell(tensors, variety)
    for name in tensors if config["model_type"].startswith("qwen3_5") else ():
        if SHIFTED_NORMS.search(name):
            tensors[name] = from_floats(tensors[name].floats() + 1, "BF16")
    fuse(tensors, variety)
    banks = take_banks(tensors, text, variety)
    kinds = {name.partition("#")[0] for name in banks}
    layout = "nvfp4" if "down_packed" in kinds else "fp8_block" if "down_scale" in kinds else "bf16"
    index = {
        "format": "freetoken_weight",
        "version": 1,
        "align": ALIGN,
        "quant_format": layout,
        "expert_bank_num_layers": text["num_hidden_layers"],
        "source_model_path": str(source),
        **write_stream(folder, {"weight": tensors, "experts_bank": banks}, variety.shard_limit),
    }
    write_json(folder / INDEX, index)
    return folder


def round_as_ftw(tensors: Tensors, shifts_norms: bool, variety: Variety) -> Tensors:
    """The same checkpoint, with only values that the conversion keeps exactly."""
    rounded = dict(tensors)
    for name, tensor in tensors.items():
        if name.endswith(".weight_scale_2") and ".ngram_embedding." not in name:
            narrow = from_floats(tensor.floats(), variety.global_dtype)
            rounded[name] = from_floats(narrow.floats(), "F32")
        elif shifts_norms and SHIFTED_NORMS.search(name):
            shifted = from_floats(tensor.floats() + 1, "BF16")
            rounded[name] = from_floats(shifted.floats() - 1, "F32")
    return rounded
