"""One tiny model as each exporter would store it. recipes.py has ModelOpt's other formats."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from tests.oracle import formats
from tests.oracle.checkpoint import Recipe
from tests.oracle.formats import E4M3, Array, Module, constant
from tests.oracle.layout import Config, Storage
from tests.oracle.recipes import TINY_MIXTURE, make_config

# Stores a module's matrix.
Store = Callable[[str, Array], list[Module]]

PREFIX = "model.language_model."
BLOCK = 128
# No side is whole blocks, and an expert's matrices have unequal numbers of scales.
SHAPES: Config = TINY_MIXTURE | {
    "hidden_size": 288,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 160,
    "shared_expert_intermediate_size": 96,
}
PROJECTIONS = ("_proj", "in_proj_qkv", "in_proj_z", "lm_head")


def plain(dtype: str, name: str, values: Array) -> Module:
    if dtype == "BF16":
        return constant(name, dtype, formats.to_bf16(values))
    return constant(name, dtype, values.astype({"F16": np.float16, "F32": np.float32}[dtype]))


def bf16(name: str, weights: Array) -> list[Module]:
    return [plain("BF16", f"{name}.weight", weights)]


def round_to_fp8(weights: Array, block: tuple[int, int]) -> tuple[Array, Array, Array]:
    """The codes, the scales (which BF16 holds), and the values that they stand for."""
    rows, cols = weights.shape
    largest = np.maximum.reduceat(np.abs(weights), range(0, rows, block[0]), axis=0)
    largest = np.maximum.reduceat(largest, range(0, cols, block[1]), axis=1)
    # Random blocks have much the same largest value, which would hide a wrong index.
    headroom = 1 + np.arange(largest.size).reshape(largest.shape) % 5
    scales = formats.from_bf16(formats.to_bf16(largest * headroom / 448))
    each = scales.repeat(block[0], axis=0).repeat(block[1], axis=1)[:rows, :cols]
    codes = formats.nearest_code(weights / each, E4M3, 0x80)
    return codes, scales, np.copysign(E4M3[codes & 0x7F] * each, weights).astype(np.float32)


def fp8(name: str, codes: Array, suffix: str, dtype: str, scales: Array) -> list[Module]:
    return [constant(f"{name}.weight", "F8_E4M3", codes), plain(dtype, f"{name}.{suffix}", scales)]


def qwen_block_fp8(name: str, weights: Array) -> list[Module]:
    codes, scales, _ = round_to_fp8(weights, (BLOCK, BLOCK))
    return fp8(name, codes, "weight_scale_inv", "BF16", scales)


def modelopt_block_fp8(name: str, weights: Array) -> list[Module]:
    codes, scales, _ = round_to_fp8(weights, (BLOCK, BLOCK))
    return fp8(name, codes, "weight_scale", "F32", scales[:, None, :, None] * np.float32(1.01))


def compressed_fp8(name: str, weights: Array) -> list[Module]:
    """Per tensor in layer 0, per block in layer 1, and per channel elsewhere."""
    rows, cols = weights.shape
    block = (rows, cols) if ".layers.0." in name else (1, cols)
    codes, scales, _ = round_to_fp8(weights, (BLOCK, BLOCK) if ".layers.1." in name else block)
    return fp8(name, codes, "weight_scale", "BF16", scales.ravel() if scales.size == 1 else scales)


def compressed_nvfp4(name: str, weights: Array) -> list[Module]:
    if ".linear_attn." in name or name == "lm_head":
        return bf16(name, weights)
    codes, scales, gain, input_gain = formats.quantised_nvfp4(name, weights).make()
    return [
        constant(f"{name}.weight_packed", "U8", codes.reshape(len(weights), -1)),
        constant(f"{name}.weight_scale", "F8_E4M3", scales.reshape(len(weights), -1)),
        plain("F32", f"{name}.weight_global_scale", 1 / gain.reshape(1)),
        plain("F32", f"{name}.input_global_scale", 1 / input_gain.reshape(1)),
    ]


def unstacked(name: str, values: Array) -> Iterator[tuple[str, Array]]:
    experts, _, leaf = name.rpartition(".")
    if not experts.endswith(".experts"):
        yield name, values
        return
    projections = leaf.split("_")[:-1]
    for index, expert in enumerate(values):
        for projection, part in zip(projections, np.split(expert, len(projections)), strict=True):
            yield f"{experts}.{index}.{projection}_proj.weight", part


def rewrite(store: Store | None, dtype: str, prefix: str, modules: list[Module]) -> list[Module]:
    """Without a `store`, experts stay stacked. All that it is not given becomes `dtype`."""
    result = []
    for module in modules:
        (tensor,), (codes,) = module.tensors, module.make()
        name = tensor.name.replace(PREFIX, prefix)
        if name.startswith("lm_head") and prefix.startswith("language_model."):
            name = f"language_model.{name}"
        # The factor fills the bits that BF16 lacks.
        whole = formats.from_bf16(codes).reshape(tensor.shape) * np.float32(1.0123)
        for part, values in unstacked(name, whole) if store else [(name, whole)]:
            owner = part.removesuffix(".weight")
            if store and owner.endswith(PROJECTIONS):
                result += store(owner, values)
            else:
                result.append(plain(dtype, part, values))
    return result


def recipe(
    store: Store | None, method: Config | None = None, dtype: str = "BF16", prefix: str = PREFIX
) -> Recipe:
    config = make_config("qwen3_5_moe", SHAPES)
    config |= {"quantization_config": method} if method else {}
    return Recipe(config, Storage(), rewrite=partial(rewrite, store, dtype, prefix))


COMPRESSED: Config = {"quant_method": "compressed-tensors"}
DIALECTS = {
    "qwen-block-fp8": recipe(
        qwen_block_fp8, {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]}
    ),
    "modelopt-block-fp8": recipe(
        modelopt_block_fp8, {"quant_method": "modelopt", "quant_algo": "FP8_PB_WO"}
    ),
    "compressed-fp8": recipe(
        compressed_fp8, COMPRESSED | {"format": "float-quantized"}, prefix="language_model.model."
    ),
    "compressed-nvfp4": recipe(compressed_nvfp4, COMPRESSED | {"format": "nvfp4-pack-quantized"}),
    "f16-stacked": recipe(None, dtype="F16", prefix="model."),
    "f32-single": recipe(
        lambda name, weights: [plain("F32", f"{name}.weight", weights)], dtype="F32", prefix=""
    ),
}
