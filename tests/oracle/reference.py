"""Runs transformers on the dequantised weights of a checkpoint. Needs PyTorch."""

import copy
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from safetensors.torch import load_file
from transformers.initialization import no_init_weights

from tests.oracle.layout import Config, text_config
from tests.oracle.scores import COMPARED, LISTED, Row, Trace

Model = Any

torch.set_grad_enabled(False)
torch.backends.cudnn.allow_tf32 = False
transformers.logging.set_verbosity_error()

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6]


@dataclass
class Source:
    """A checkpoint as stored, under the names of a text-only model."""

    config: Config
    tensors: dict[str, torch.Tensor]
    device: str

    def __post_init__(self) -> None:
        pairs = [[E2M1[byte & 15], E2M1[byte >> 4]] for byte in range(256)]
        self.code_pairs = torch.tensor(pairs, device=self.device)

    def nvfp4(self, module: str, codes: torch.Tensor) -> torch.Tensor:
        scales = self.tensors[f"{module}.weight_scale"].float().unsqueeze(-1)
        return (self.code_pairs[codes.int()].view(len(codes), -1, 16) * scales).flatten(1)

    def matrix(self, module: str) -> torch.Tensor:
        if (packed := self.tensors.get(f"{module}.weight_packed")) is not None:
            return self.nvfp4(module, packed) / self.tensors[f"{module}.weight_global_scale"]
        weight = self.tensors[f"{module}.weight"]
        owner = re.sub(r"\.shard_\d+$", "", module)  # A table's shards share its gain.
        if weight.dtype == torch.uint8:
            return self.nvfp4(module, weight) * self.tensors[f"{owner}.weight_scale_2"]
        if weight.dtype != torch.float8_e4m3fn:
            return weight
        scales = self.tensors.get(f"{owner}.weight_scale_inv")
        scales = self.tensors[f"{owner}.weight_scale"] if scales is None else scales
        if scales.dtype != torch.uint8:
            if scales.dim() > 1 and len(scales) != len(weight):
                blocks = scales.flatten(1).repeat_interleave(128, 0).repeat_interleave(128, 1)
                scales = blocks[: weight.shape[0], : weight.shape[1]]
            return weight.float() * scales.float()
        groups = weight.float().view(len(weight), -1, 32)
        return (groups * torch.exp2(scales.float() - 127).unsqueeze(-1)).flatten(1)

    def fill(self, name: str, parameter: torch.Tensor) -> None:
        module, _, leaf = name.rpartition(".")
        if module.endswith("ngram_embedding"):
            for index, part in enumerate(parameter.chunk(self.config["split_ngram_parts"])):
                part.copy_(self.matrix(f"{module}.shard_{index}"))
        elif leaf == "weight":
            parameter.copy_(self.matrix(module))
        elif name in self.tensors:
            parameter.copy_(self.tensors[name])
        else:  # transformers stacks the experts, and joins gate and up.
            projections = leaf.split("_")[:-1]
            for index, expert in enumerate(parameter):
                for projection, part in zip(
                    projections, expert.chunk(len(projections)), strict=True
                ):
                    part.copy_(self.matrix(f"{module}.{index}.{projection}_proj"))


def text_only_name(name: str) -> str:
    bare = re.sub(r"^(model\.language_model\.|(language_model\.)?(model\.)?)", "", name)
    return bare if bare.startswith(("lm_head.", "mtp.")) else f"model.{bare}"


def read_source(folder: Path, device: str = "cpu") -> Source:
    config = text_config(json.loads((folder / "config.json").read_text()))
    config.pop("quantization_config", None)
    tensors = {
        text_only_name(name): tensor
        for shard in folder.glob("*.safetensors")
        for name, tensor in load_file(shard, device=device).items()
    }
    return Source(config, tensors, device)


def build_model(source: Source) -> Model:
    config = transformers.AutoConfig.for_model(**copy.deepcopy(source.config))
    with torch.device(source.device), no_init_weights():
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
        )
    model.tie_weights()
    for name, parameter in model.named_parameters():
        source.fill(name, parameter)
    for name, buffer in model.named_buffers():
        if name in source.tensors:
            assert torch.equal(buffer, source.tensors[name]), f"transformers derives another {name}"
    return model.eval()


def round_to_bf16(model: Model) -> None:
    """As loading in BF16 would: rotary frequencies are buffers, and stay in f32."""
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16()


def stable_topk(scores: torch.Tensor, count: int, dim: int) -> Any:
    """The indexer leaves exact ties to chance. Here, as in nibble, the lower block wins."""
    ranked = scores.sort(dim=dim, descending=True, stable=True)
    return torch.return_types.topk([part.narrow(dim, 0, count) for part in ranked])


def forward(model: Model, tokens: list[int], cache: Any = None) -> tuple[torch.Tensor, Any]:
    """The log-probabilities after each token, and the cache that goes on from them."""
    with mock.patch.object(torch.Tensor, "topk", stable_topk):
        ids = torch.tensor([tokens], device=model.device)
        output = model(input_ids=ids, past_key_values=cache, use_cache=True)
    return output.logits[0].float().log_softmax(-1), output.past_key_values


def to_rows(logprobs: torch.Tensor, following: list[int], listed: int) -> list[Row]:
    came = torch.tensor(following, device=logprobs.device).unsqueeze(1)
    ids = torch.cat([logprobs.topk(listed).indices, came], dim=1)
    pairs = zip(ids.tolist(), logprobs.gather(1, ids).tolist(), strict=True)
    return [dict(zip(*pair, strict=True)) for pair in pairs]


def greedy_trace(model: Model, prompt: list[int], new_tokens: int) -> Trace:
    tokens, fresh, cache, steps = list(prompt), prompt, None, []
    for _ in range(new_tokens):
        logprobs, cache = forward(model, fresh, cache)
        steps.append(logprobs)
        fresh = [int(logprobs[-1].argmax())]
        tokens += fresh
    return Trace(tokens, len(prompt), to_rows(torch.cat(steps), tokens[1:], COMPARED))


def forced_rows(model: Model, tokens: list[int]) -> list[Row]:
    """The model's rows along given tokens, as a server would list them."""
    return to_rows(forward(model, tokens[:-1])[0], tokens[1:], LISTED)
