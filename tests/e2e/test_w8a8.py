"""--quant-backend for the other kinds: W8A8, and W4A4 in dense matrices."""

import json
import re
from statistics import fmean

import pytest
from nibble_server import run_nibble, serve
from packing import edit_json

from tests.oracle.checkpoint import Recipe, write_checkpoint
from tests.oracle.formats import Format
from tests.oracle.layout import Storage
from tests.oracle.recipes import TINY_MODELS
from tests.oracle.stored import read_tensors, save_variant

COUNTS = ("w8a8_layers", "w8a8_matrices", "w4a4_matrices")
WIDE = "moe=a16,linear=a16"
PROMPT = [(37 * i) % 200 + 5 for i in range(12)]


def write(folder, form):
    """Two layers of four attention matrices each, and experts, all in one format."""
    config = TINY_MODELS["qwen3-moe"].config | {
        "num_hidden_layers": 2,
        "moe_intermediate_size": 128,
        "mlp_only_layers": [],
        "decoder_sparse_step": 1,
    }
    write_checkpoint(folder, Recipe(config, Storage(experts=form, mixers=form)))
    return folder


def counts(folder, *flags, target="sm_120"):
    result = run_nibble(
        "inspect", folder, "--vram", "32G", "--ptx-target", target, *flags, "--json"
    )
    plan = json.loads(result.stdout)["plan"]
    assert ("w8a8_gemm" in plan["prefill_kernels"]) == (plan[COUNTS[0]] + plan[COUNTS[1]] > 0)
    assert "narrow_input" not in plan["decode_kernels"]
    return tuple(plan[name] for name in COUNTS)


def served(folder, kernels, device="sim"):
    """The prompt's log-probabilities, and the kernels that ran a block-scaled mma for it."""
    env = {"NIBBLE_SIM_ARCH": "sm_120", "NIBBLE_SIM_REPORT_MMA": "1"}
    flags = ("--max-seq-len-override", 16, "--quant-backend", kernels)
    with serve(folder, *flags, device=device, env=env) as server:
        start_up = server.log()
        request = {"prompt": PROMPT, "max_tokens": 1, "echo": True, "logprobs": 1}
        scores = server.post("/v1/completions", request)["choices"][0]["logprobs"]
        ran = set(re.findall(r"(\w+) ran \d+ block-scaled", server.log()[len(start_up) :]))
    return scores["token_logprobs"][1 : len(PROMPT)], ran


@pytest.mark.parametrize(
    ("form", "kernels", "kernel"),
    [
        (Format.FP8, "auto", "w8a8_gemm"),
        (Format.MXFP8, "moe.mxfp8=w8a8,linear.mxfp8=w8a8", "w8a8_gemm"),
        (Format.NVFP4, "moe=w4a16,linear=w4a4", "w4a4_gemm"),
    ],
)
def test_sm_120_runs_the_block_scaled_instruction(form, kernels, kernel, tmp_path):
    folder = write(tmp_path, form)
    exact, _ = served(folder, WIDE, device="cpu")
    rounded, ran = served(folder, kernels)
    assert ran == {kernel}
    distance = fmean(abs(a - b) for a, b in zip(rounded, exact, strict=True))
    spread = fmean(abs(value - fmean(exact)) for value in exact)
    # A product is off by a tenth or less, where a wrong scale would leave nothing in common.
    assert 0 < distance < spread / 2


def test_auto_needs_the_instruction(tmp_path):
    fp8, mxfp8, nvfp4 = (write(tmp_path / name, Format(name)) for name in ("FP8", "MXFP8", "NVFP4"))
    assert [counts(fp8), counts(mxfp8), counts(nvfp4)] == [(2, 8, 0), (2, 8, 0), (0, 0, 8)]
    assert counts(fp8, target="sm_89") == (2, 8, 0)
    for folder, target in [(fp8, "sm_80"), (fp8, "sm_90"), (mxfp8, "sm_89"), (nvfp4, "sm_89")]:
        assert counts(folder, target=target) == (0, 0, 0)
    assert counts(fp8, "--quant-backend", "linear.fp8=w8a16") == (2, 0, 0)
    assert counts(fp8, "--quant-backend", WIDE) == (0, 0, 0)
    assert counts(mxfp8, "--quant-backend", "moe=w8a8", target="sm_80") == (2, 0, 0)


@pytest.mark.parametrize(
    ("config", "is_narrow"),
    [
        ({"quant_algo": "FP8"}, True),
        ({"quant_algo": "FP8_PB_WO"}, False),
        ({"quant_method": "fp8", "activation_scheme": "dynamic"}, True),
        ({"config_groups": {"a": {"input_activations": {"num_bits": 8, "dynamic": True}}}}, True),
        ({"config_groups": {"a": {"input_activations": None}}}, False),
    ],
)
def test_auto_reads_each_dialects_config(config, is_narrow, tmp_path):
    folder = write(tmp_path, Format.FP8)
    edit_json(folder / "config.json", lambda whole: whole.update(quantization_config=config))
    assert counts(folder) == (2 * is_narrow, 8 * is_narrow, 0)


def test_dense_w4a4_needs_the_scales_that_calibrating_leaves(tmp_path):
    source = write(tmp_path / "source", Format.NVFP4)
    tensors = read_tensors(source)
    kept = {name: tensors[name] for name in tensors if not name.endswith("q_proj.input_scale")}
    folder = save_variant(source, tmp_path / "uncalibrated", kept)
    assert (counts(source), counts(folder)) == ((0, 0, 8), (0, 0, 6))
    assert counts(folder, "--quant-backend", "linear=w4a4") == (0, 0, 8)
    assert counts(source, "--quant-backend", "moe=w4a16,linear=w4a16") == (0, 0, 0)


def test_matrices_that_are_quantised_at_load_are_narrow_only_if_asked(tmp_path):
    flags = (write(tmp_path, Format.BF16), "--dense", "fp8")
    assert counts(*flags) == (0, 0, 0)
    assert counts(*flags, "--quant-backend", "linear=w8a8") == (0, 8, 0)
