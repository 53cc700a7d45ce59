"""Writes the trained toy as a ModelOpt-style checkpoint."""

import re
import shutil
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from tests.oracle import formats
from tests.oracle.checkpoint import write_config, write_json, write_shards
from tests.oracle.formats import Array, Format, Module
from tests.toy.network import Pass
from tests.toy.text import END_OF_TEXT, END_OF_TURN, TEMPLATE_PATH
from tests.toy.weights import CONFIG, TABLE, TEXT, Weights

MOST_BYTES = 4_000_000


class Calibration(Pass):
    """Records the largest input of each matrix. A layer's experts share one, as in ModelOpt."""

    def __init__(self, weights: dict[str, Tensor], batch: Tensor, peaks: dict[str, float]) -> None:
        super().__init__(weights, batch, TEXT["indexer_budget"])
        self.peaks = peaks

    def saw_input(self, name: str, x: Tensor) -> None:
        self.peaks[name] = max(self.peaks.get(name, 0), float(x.abs().max()))


def stored(name: str, values: Array, form: Format, peaks: dict[str, float]) -> Module:
    if form is Format.BF16:
        return formats.constant(name, "BF16", formats.to_bf16(values))
    module = name.removesuffix(".weight")
    rows, cols = values.shape
    tensors = formats.matrix_tensors(module, rows, cols, form)
    if form is Format.FP8:
        gain = formats.scalar(np.abs(values).max() / 448)
        arrays = [formats.nearest_code(values / gain, formats.E4M3, 0x80), gain]
    else:
        arrays = formats.quantised_nvfp4(module, values).make()[:3]
    if name == TABLE:
        gain_name = module.removesuffix("shard_0") + "weight_scale_2"
        return Module([*tensors[:2], formats.Tensor(gain_name, "F32", ())], lambda: arrays)
    peak = peaks[re.sub(r"experts\.\d+", "experts", module)]
    input_scale = formats.scalar(peak / (448 if form is Format.FP8 else 6 * 448))
    return Module(tensors, lambda: [*arrays, input_scale])


def export(
    folder: Path, weights: Weights, tokenizer: Tokenizer, budget: int, batches: list[Tensor]
) -> None:
    """`batches` calibrate the scales of quantised activations."""
    peaks: dict[str, float] = {}
    with torch.no_grad():
        for batch in batches:
            Calibration(weights.named(1, torch.float32), batch, peaks).logits()
    layout = weights.layout
    modules = [
        stored(name, tensor.numpy(), layout.kinds[name].form, peaks)
        for name, tensor in weights.floats().items()
    ]
    config = CONFIG | {"text_config": TEXT | {"indexer_budget": budget}}
    write_config(folder, config, layout.quantised)
    write_shards(folder, modules + layout.modules, MOST_BYTES)
    (folder / "model-00001-of-00001.safetensors").replace(folder / "model.safetensors")
    (folder / "model.safetensors.index.json").unlink()

    sampling = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.95}
    stops = {"eos_token_id": [END_OF_TURN, END_OF_TEXT], "pad_token_id": END_OF_TEXT}
    write_json(folder / "generation_config.json", sampling | stops)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
    }
    write_json(folder / "tokenizer_config.json", settings)
    shutil.copyfile(TEMPLATE_PATH, folder / TEMPLATE_PATH.name)
    size = sum(path.stat().st_size for path in folder.iterdir())
    print(f"wrote {size:,} bytes to {folder}", flush=True)
    assert size <= MOST_BYTES
