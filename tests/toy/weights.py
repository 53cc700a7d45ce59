"""The toy's shapes, and its trainable weights under their names in a checkpoint."""

import math
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor

from tests.oracle import recipes
from tests.oracle.formats import Format, Shape
from tests.oracle.layout import Config, Layout, Storage, text_config
from tests.toy.text import BLOCK, END_OF_TEXT, VOCABULARY

CONFIG = recipes.make_config(
    "qwen4_exp",
    recipes.TINY_FLASH_NEXT
    | {
        "vocab_size": VOCABULARY,
        "hidden_size": 128,
        "layer_types": ["linear_attention", "full_attention"] * 2,
        "mtp_num_hidden_layers": 1,
        "moe_intermediate_size": 64,
        "max_position_embeddings": 32768,
        "rope_parameters": recipes.ROPE | {"mrope_section": [3, 3, 2]},
        "indexer_compress_ratio": BLOCK,
        "indexer_budget": 2048,
        "ple_layer_ids": [1],
        "ple_embed_dim": 128,
        "heads_per_ngram": 2,
        "ngram_vocab_size_base": 1000,
        "split_ngram_parts": 1,
    },
)
TEXT: Config = text_config(CONFIG)
TEXT["eos_token_id"] = END_OF_TEXT
STORAGE = Storage(
    experts=Format.NVFP4,
    mixers=Format.FP8,
    feed_forward=Format.NVFP4,
    head=Format.FP8,
    table=Format.NVFP4,
)
PREFIX = "model.language_model."
NGRAMS = f"{PREFIX}layers.0.ple.ple_embedding."
TABLE = f"{NGRAMS}ngram_embedding.shard_0.weight"


@dataclass(frozen=True)
class Kind:
    shape: Shape
    form: Format
    is_hidden_matrix: bool


class ToyLayout(Layout):
    """Lists the tensors in place of drawing them. The MTP layer is quantised like the others."""

    def __init__(self) -> None:
        self.kinds: dict[str, Kind] = {}
        super().__init__(CONFIG, STORAGE)
        stored = {tensor.name: tensor for module in self.modules for tensor in module.tensors}
        rows, code_bytes = stored[TABLE].shape
        self.kinds[TABLE] = Kind((rows, 2 * code_bytes), STORAGE.table, False)
        self.modules = [module for module in self.modules if module.tensors[0].dtype == "I64"]

    def draft_layer(self) -> None:
        self.storage = STORAGE
        super().draft_layer()

    def matrix(
        self, name: str, rows: int, cols: int, gain: float = 1, form: Format = Format.BF16
    ) -> None:
        super().matrix(name, rows, cols, gain, form)
        self.kinds[f"{name}.weight"] = Kind((rows, cols), form, rows >= 16 and name != "lm_head")

    def plain(self, name: str, shape: Shape, spread: float, mean: float = 0) -> None:
        self.kinds[name] = Kind(shape, Format.BF16, False)


def initial(name: str, shape: Shape) -> Tensor:
    if name.endswith("A_log"):
        return torch.linspace(-4, 0, shape[0])  # From a long memory to a short one.
    if len(shape) == 1:
        return torch.full(shape, float(name.endswith("linear_attn.norm.weight")))
    if "conv1d" in name:
        return torch.randn(shape) * (0.05 if ".ple." in name else 0.4)
    if "embed_tokens" in name or name == TABLE:
        return torch.randn(shape) * 0.3
    writes = any(part in name for part in ("down_proj", "o_proj", "out_proj", "value_proj"))
    return torch.randn(shape) * (0.3 if writes else 1) / math.sqrt(shape[1])


def to_e4m3(values: Tensor) -> Tensor:
    return values.clamp(-448, 448).to(torch.float8_e4m3fn).float()


def rounded(stack: Tensor, form: Format) -> Tensor:
    """The values that a checkpoint would hold for each tensor of the stack."""
    if form is Format.BF16:
        return stack.bfloat16().float()
    peak = stack.abs().amax((1, 2), keepdim=True)
    if form is Format.FP8:
        return to_e4m3(stack / (peak / 448)) * (peak / 448)
    gain = peak / (6 * 448)
    groups = stack.view(len(stack), -1, 16) / gain
    scales = to_e4m3(groups.abs().amax(-1, keepdim=True) / 6)
    values = (groups / scales.clamp(min=2**-9)).clamp(-6, 6)
    spacing = torch.where(values.abs() < 2, 0.5, torch.where(values.abs() < 4, 1.0, 2.0))
    return ((values / spacing).round() * spacing * scales * gain).view_as(stack)


class Weights:
    """Tensors of one kind share a stack, so that rounding or updating them takes few kernels."""

    def __init__(self, device: str) -> None:
        self.layout = ToyLayout()
        self.names: dict[Kind, list[str]] = defaultdict(list)
        for name, kind in self.layout.kinds.items():
            self.names[kind].append(name)
        self.stacks = {
            kind: torch.stack([initial(n, kind.shape) for n in names]).to(device).requires_grad_()
            for kind, names in self.names.items()
        }
        self.integers = {
            module.tensors[0].name: torch.from_numpy(module.make()[0]).to(device)
            for module in self.layout.modules
        }

    def named(self, quantised: Tensor | float, dtype: torch.dtype) -> dict[str, Tensor]:
        """Rounded as in the checkpoint if `quantised` is 1; gradients pass straight through."""
        tensors = dict(self.integers)
        for kind, stack in self.stacks.items():
            if kind.form is not Format.BF16 or dtype != torch.bfloat16:
                exact = stack.detach()
                stack = stack + quantised * (rounded(exact, kind.form) - exact)
            # Gradients of looked-up rows are summed one by one, which needs all the bits.
            is_table = self.names[kind][0].endswith((TABLE, "embed_tokens.weight"))
            stack = stack if is_table else stack.to(dtype)
            tensors.update(zip(self.names[kind], stack.unbind(), strict=True))
        return tensors

    def floats(self) -> dict[str, Tensor]:
        return {
            name: tensor.detach().cpu().clone()
            for kind, stack in self.stacks.items()
            for name, tensor in zip(self.names[kind], stack, strict=True)
        }

    def load(self, floats: dict[str, Tensor]) -> None:
        for kind, stack in self.stacks.items():
            stack.detach().copy_(torch.stack([floats[name] for name in self.names[kind]]))
