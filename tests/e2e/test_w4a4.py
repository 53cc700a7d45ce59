"""--quant-backend moe.nvfp4: when W4A4 runs, and which input scales it takes."""

import json
import re
from statistics import fmean

import numpy as np
import pytest
from nibble_server import run_nibble, serve
from packing import edit_json, log_probabilities, pack

from tests.oracle.ftw import Variety, round_as_ftw, write_ftw
from tests.oracle.stored import from_floats, read_tensors, save_variant

W4A4 = ("--quant-backend", "moe.nvfp4=w4a4")
W4A16 = ("--quant-backend", "moe.nvfp4=w4a16")
SM_120 = {"NIBBLE_SIM_ARCH": "sm_120", "NIBBLE_SIM_REPORT_MMA": "1"}
COMPUTED = "input scales computed from the activations"
MODEL = "flash-next-nvfp4"
GROUPS = {"a": {"input_activations": {"num_bits": 4, "dynamic": "local"}}}
MIXED = {
    f"model.language_model.layers.{layer}.mlp.experts": {"quant_algo": algorithm}
    for layer, algorithm in enumerate(["W4A16_NVFP4", "NVFP4", "W4A16_NVFP4", "W4A16_NVFP4"])
}


def serve_a_prompt(folder, *flags, env=SM_120):
    """How often the simulated card ran the block-scaled mma for one request, and the log."""
    with serve(folder, "--max-seq-len-override", 16, *flags, device="sim", env=env) as server:
        start_up = server.log()  # Its self-check runs the instruction too.
        server.post("/v1/completions", {"prompt": [5, 42, 79], "max_tokens": 2, "ignore_eos": True})
        counts = re.findall(r"ran (\d+) block-scaled mma", server.log()[len(start_up) :])
    return sum(map(int, counts)), start_up


def is_input_scale(name):
    return ".mlp.experts." in name and name.endswith(".input_scale")


def with_scales(source, folder, scale_of):
    """`scale_of` takes an expert's number and projection, and gives None to leave a scale out."""
    tensors = read_tensors(source)
    for name in [*filter(is_input_scale, tensors)]:
        expert, projection = re.search(r"experts\.(\d+)\.(\w+)_proj", name).groups()
        tensors[name] = from_floats(np.array(scale_of(int(expert), projection) or 0.0), "F32")
        if scale_of(int(expert), projection) is None:
            del tensors[name]
    return save_variant(source, folder, tensors)


def varied(expert, projection):
    return 0.004 * (1 + expert / 7) * {"gate": 1, "up": 0.5 + expert % 2, "down": 0.3}[projection]


def inspected(folder, *flags, target="sm_120"):
    words = ("inspect", folder, "--vram", "32G", "--ptx-target", target, *flags)
    plan = json.loads(run_nibble(*words, "--json").stdout)["plan"]
    assert ("w4a4_gemm" in plan["prefill_kernels"]) == (plan["w4a4_layers"] > 0)
    assert "w4a4_gemm" not in plan["decode_kernels"]
    return plan["w4a4_layers"], run_nibble(*words).stdout


@pytest.mark.parametrize("form", ["packed", "packed with the flag", "FTW"])
def test_the_block_scaled_instruction_runs_however_the_model_was_converted(
    form, checkpoint, tmp_path
):
    if form == "FTW":
        folder = write_ftw(checkpoint(MODEL), tmp_path / "ftw", Variety(alphas=True))
    else:
        folder = pack(checkpoint(MODEL), tmp_path / "packed", *W4A4 * ("flag" in form))
    count, log = serve_a_prompt(folder, *W4A4)
    assert count > 0 and "W4A4: 4 of 4 layers, with the checkpoint's input scales" in log
    assert "costs accuracy" in log and "--quant-backend moe=w4a16,linear=w4a16 turns it off" in log


def test_a_card_that_fails_the_self_check_gets_w4a16_and_a_warning(checkpoint):
    count, log = serve_a_prompt(checkpoint(MODEL), env=SM_120 | {"NIBBLE_SIM_FAULTY_MMA": "1"})
    assert count == 0 and "multiply FP4 wrongly" in log and "W4A4" not in log


def test_auto_needs_sm_120_and_a_calibrated_checkpoint(checkpoint, tmp_path):
    source = checkpoint(MODEL)
    assert inspected(source)[0] == 4
    unscaled = with_scales(source, tmp_path / "unscaled", lambda *_: None)
    for (layers, text), reason in [
        (inspected(source, target="sm_90"), "only sm_120"),
        (inspected(source, *W4A16), "as asked"),
        (inspected(source, "--quant-backend", "linear=marlin,moe.nvfp4=triton"), "as asked"),
        (inspected(unscaled), "not calibrated"),
    ]:
        assert layers == 0 and "prefill in W4A16" in text and reason in text
    assert "W4A4 (emulated)" in inspected(source, *W4A4, target="sm_89")[1]


@pytest.mark.parametrize(
    ("config", "layers"),
    [
        ({"quant_algo": "NVFP4"}, 4),
        ({"quant_algo": "MIXED_PRECISION", "quantized_layers": MIXED, "config_groups": GROUPS}, 1),
        ({"quant_algo": "NVFP4", "with_input_scale": False}, 0),
        ({"quant_algo": "NVFP4", "config_groups": {"a": {"weights": {"num_bits": 4}}}}, 0),
        ({"config_groups": GROUPS}, 4),
        ({"config_groups": {"a": {"input_activations": None}}}, 0),
    ],
)
def test_auto_reads_each_dialects_config(config, layers, checkpoint, tmp_path):
    folder = with_scales(checkpoint(MODEL), tmp_path / "model", varied)
    edit_json(folder / "config.json", lambda whole: whole.update(quantization_config=config))
    assert inspected(folder)[0] == layers


def test_every_source_gives_the_same_input_scales(checkpoint, tmp_path):
    def exact(expert, projection):  # So that reciprocals lose nothing.
        return 2.0 ** -(expert % 9 + {"gate": 7, "up": 6 + 2 * (expert % 2), "down": 9}[projection])

    source = with_scales(checkpoint(MODEL), tmp_path / "source", exact)
    wanted = log_probabilities(source, *W4A4)
    assert wanted != log_probabilities(checkpoint(MODEL), *W4A4)
    assert log_probabilities(pack(source, tmp_path / "packed"), *W4A4) == wanted

    tensors = read_tensors(source)
    variety = Variety(alphas=True)
    rounded = save_variant(source, tmp_path / "rounded", round_as_ftw(tensors, False, variety))
    ftw = write_ftw(source, tmp_path / "ftw", variety)
    assert log_probabilities(ftw, *W4A4) == log_probabilities(rounded, *W4A4)

    tensors = read_tensors(source)
    for name in [*filter(is_input_scale, tensors)]:
        inverse = from_floats(1 / tensors.pop(name).floats().reshape(1), "F32")
        tensors[name.replace("input_scale", "input_global_scale")] = inverse
    assert log_probabilities(save_variant(source, tmp_path / "inverse", tensors), *W4A4) == wanted


def test_a_missing_or_bad_scale_is_the_layers_largest(checkpoint, tmp_path):
    bad = dict(enumerate([None, 0, float("nan"), float("inf"), -1]))
    damaged = with_scales(
        checkpoint(MODEL), tmp_path / "damaged", lambda e, part: bad.get(e, varied(e, part))
    )
    mended = with_scales(
        checkpoint(MODEL), tmp_path / "mended", lambda e, part: varied(15 if e in bad else e, part)
    )
    assert log_probabilities(damaged, *W4A4) == log_probabilities(mended, *W4A4)


def test_without_scales_they_are_computed_and_the_log_says_so(checkpoint, tmp_path):
    folder = write_ftw(checkpoint(MODEL), tmp_path / "ftw", Variety(alphas=False))
    count, log = serve_a_prompt(folder, *W4A4)
    assert count > 0 and COMPUTED in log

    def distance(flags):
        rows = log_probabilities(folder, *flags)["token_logprobs"][1:24]
        return fmean(abs(a - b) for a, b in zip(rows, exact, strict=True))

    exact = log_probabilities(folder, *W4A16)["token_logprobs"][1:24]
    spread = fmean(abs(value - fmean(exact)) for value in exact)
    # A product is off by about a tenth, where a wrong scale would leave nothing in common.
    assert 0 < distance(W4A4) < spread / 2


def test_input_scales_are_read_only_for_w4a4(checkpoint, tmp_path):
    tensors = read_tensors(checkpoint(MODEL))
    tensors[next(filter(is_input_scale, tensors))] = from_floats(np.ones(3), "F32")
    folder = save_variant(checkpoint(MODEL), tmp_path / "model", tensors)
    assert run_nibble("inspect", folder, device="cpu").returncode == 0
    refused = run_nibble("inspect", folder, *W4A4, device="cpu")
    assert refused.returncode == 1 and "moe.nvfp4=w4a16" in refused.stderr


@pytest.mark.parametrize("value", ["moe.nvfp4=w4a8", "moe.nvfp4", "nvfp4=w4a4", ""])
def test_an_unknown_choice_is_refused_with_the_known_ones(value, tmp_path):
    result = run_nibble("inspect", tmp_path, "--quant-backend", value)
    assert result.returncode == 2 and "moe.nvfp4=auto|w4a16|w4a4" in result.stderr
