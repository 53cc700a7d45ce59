"""One model in every dialect against transformers, and quantising at load against the oracle's."""

from functools import partial

import numpy as np
import pytest
from nibble_server import serve
from test_models import DEVICES, GPUS, served_excesses

from tests.oracle import dialects, expected, formats, scores
from tests.oracle.checkpoint import checksum, write_checkpoint
from tests.oracle.dialects import DIALECTS

CASES = [(name, "cpu") for name in DIALECTS]
CASES += [(name, device) for name in ("modelopt-block-fp8", "f16-stacked") for device in GPUS]

# A source, and the values that it holds for given ones.
SOURCES = {
    "bf16": (dialects.recipe(None), lambda values: formats.from_bf16(formats.to_bf16(values))),
    "f32": (dialects.recipe(None, dtype="F32"), lambda values: values),
    "block": (
        DIALECTS["qwen-block-fp8"],
        lambda values: dialects.round_to_fp8(values, (128, 128))[2],
    ),
}
FLAGS = {
    "dense": ("--dense", "fp8"),
    "head": ("--lm-head", "fp8"),
    "experts": ("--experts", "nvfp4"),
}
VARIABLES = {"FREETOKEN_FP8_DENSE": "1", "FREETOKEN_FP8_LMHEAD": "1"}


@pytest.mark.parametrize(("name", "device"), CASES)
def test_each_dialect_agrees_with_transformers(name, device, tmp_path):
    write_checkpoint(tmp_path, DIALECTS[name])
    assert checksum(tmp_path) == expected.load(name).checksum, (
        "the checkpoint changed; run python -m tests.oracle.generate"
    )
    assert not served_excesses(name, tmp_path, "--moe-cache-size", 5, device=device)


def store_quantised(source, kinds, name, weights):
    kind = "head" if name == "lm_head" else "experts" if ".experts." in name else "dense"
    held = SOURCES[source][1](weights)
    if kind == "experts" and kind in kinds:
        return [formats.quantised_nvfp4(name, held)]
    if source == "block":  # That small already.
        return dialects.qwen_block_fp8(name, weights)
    if kind in kinds:
        return [formats.quantised_mxfp8(name, held)]
    return [dialects.plain(source.upper(), f"{name}.weight", weights)]


def served_logprobs(folder, recipe, *flags, device, env=None):
    write_checkpoint(folder, recipe)
    request = {
        "prompt": scores.random_prompt("quantising", 12, 384, 381),
        "max_tokens": 3,
        "echo": True,
        "temperature": 0,
        "logprobs": 5,
    }
    with serve(folder, "--max-seq-len-override", 32, *flags, device=device, env=env) as server:
        logprobs = server.post("/v1/completions", request)["choices"][0]["logprobs"]
    assert np.isfinite(logprobs["token_logprobs"][1:]).all()
    return logprobs


@pytest.mark.parametrize(
    ("source", "kinds", "flags", "env", "device"),
    [
        *(("bf16", [kind], flags, None, "cpu") for kind, flags in FLAGS.items()),
        ("bf16", ["dense", "head"], (), VARIABLES, "cpu"),
        ("bf16", ["head"], ("--dense", "stored"), VARIABLES, "cpu"),
        ("block", list(FLAGS), sum(FLAGS.values(), ()), None, "cpu"),
        ("f32", list(FLAGS), sum(FLAGS.values(), ()), None, DEVICES[-1]),
    ],
)
def test_quantising_at_load_equals_a_quantised_checkpoint(
    source, kinds, flags, env, device, tmp_path
):
    rest = "F32" if source == "f32" else "BF16"
    quantised = dialects.recipe(partial(store_quantised, source, kinds), dtype=rest)
    at_load = served_logprobs(tmp_path / "a", SOURCES[source][0], *flags, device=device, env=env)
    assert at_load == served_logprobs(tmp_path / "b", quantised, device=device)
