"""Published checkpoints' ways of storing a model. Sizes are known before any value is made."""

from dataclasses import replace

import numpy as np

from tests.oracle import formats, recipes
from tests.oracle.checkpoint import Recipe
from tests.oracle.formats import Array, Format, Module, Tensor
from tests.oracle.layout import Config, Storage

EXCEPTION_SPACING = 199  # Real matrices have one exception in 100 to 450 scales.
SLAB_ROWS = 16


def encode_csf(scales: Array, places: Array) -> list[Array]:
    """Each row spans under 16 values. Only its exception holds the value at one of `places`."""
    rows = len(scales)
    bases = scales.min(axis=1, keepdims=True)
    offsets = (scales - bases).ravel()
    offsets[places] = 0
    nibbles = offsets[0::2] | offsets[1::2] << 4
    slabs = np.hstack([bases.reshape(-1, SLAB_ROWS), nibbles.reshape(rows // SLAB_ROWS, -1)])
    return [slabs, scales.ravel()[places].astype(np.uint32) << 24 | places]


def with_csf_scales(matrix: Module) -> Module:
    """Leaves out the input scale."""
    codes, scales, gain, _ = matrix.tensors
    rows, cols = scales.shape
    count = -(-rows * cols // EXCEPTION_SPACING)
    slabs = (rows // SLAB_ROWS, SLAB_ROWS * (1 + cols // 2))
    streams = [
        Tensor(f"{scales.name}.nvfp4_csf_fixed", "U8", slabs),
        Tensor(f"{scales.name}.nvfp4_csf_exceptions", "U32", (count,)),
    ]

    def make() -> list[Array]:
        values = matrix.make()
        places = np.arange(0, rows * cols, EXCEPTION_SPACING, dtype=np.uint32)
        return [values[0], *encode_csf(values[1].reshape(rows, cols), places), values[2]]

    return Module([codes, *streams, gain], make)


def as_fp4_local(modules: list[Module]) -> list[Module]:
    """The trunk's experts get compressed scales, and their input scales go to the last shard."""
    result, input_scales = [], []
    for module in modules:
        name = module.tensors[-1].name
        if ".mlp.experts." in name and name.endswith(".input_scale"):
            result.append(with_csf_scales(module))
            input_scales.append(formats.constant(name, "F32", formats.INPUT_SCALE))
        else:
            result.append(module)
    return result + input_scales


def fp4_local(config: Config, shard_bytes: int) -> Recipe:
    return Recipe(config, recipes.NVIDIA_FP4_LOCAL, shard_bytes, as_fp4_local, "tensors")


def with_packed_names(matrix: Module) -> Module:
    codes, scales, _, _ = matrix.tensors
    name = codes.name.removesuffix(".weight")
    gains = [Tensor(f"{name}.{kind}_global_scale", "F32", (1,)) for kind in ("weight", "input")]

    def make() -> list[Array]:
        values = matrix.make()
        return [*values[:2], *(1 / gain.reshape(1) for gain in values[2:])]

    return Module([replace(codes, name=f"{name}.weight_packed"), scales, *gains], make)


def as_compressed_tensors(modules: list[Module]) -> list[Module]:
    """From NVFP4 throughout, to compressed-tensors with DeltaNet layers in BF16."""
    result = []
    for module in modules:
        codes = module.tensors[0]
        if codes.dtype != "U8":
            result.append(module)
        elif ".linear_attn." in codes.name:
            rows, cols = codes.shape[0], 2 * codes.shape[1]
            result.append(formats.random_bf16(codes.name, (rows, cols), cols**-0.5))
        else:
            result.append(with_packed_names(module))
    return result


def compressed_tensors(config: Config, shard_bytes: int) -> Recipe:
    method = {"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized"}
    storage = Storage(experts=Format.NVFP4, mixers=Format.NVFP4, feed_forward=Format.NVFP4)
    config = config | {"quantization_config": method}
    return Recipe(config, storage, shard_bytes, as_compressed_tensors)


SHARD_BYTES = 5 * 10**9
CONFIG_35B = recipes.make_config("qwen3_5_moe", recipes.QWEN_35B | {"mtp_num_hidden_layers": 1})
CONFIG_FLASH_NEXT = recipes.make_config("qwen4_exp", recipes.FLASH_NEXT)
FULL_SIZE = {
    "35b": Recipe(CONFIG_35B, recipes.NVIDIA_35B, 2 << 30),
    "35b-compressed-tensors": compressed_tensors(CONFIG_35B, SHARD_BYTES),
    "flash-next-nvfp4": Recipe(CONFIG_FLASH_NEXT, recipes.NVIDIA_FLASH_NEXT, SHARD_BYTES),
    "fp4-local": fp4_local(CONFIG_FLASH_NEXT, SHARD_BYTES),
}
