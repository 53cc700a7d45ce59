"""FreeToken's FTW folders are served as they are."""

import json
import os
from functools import partial

import numpy as np
import pytest
from nibble_server import run_nibble, serve
from packing import edit_json, log_probabilities, pack, refusal

from tests.oracle import expected, scores
from tests.oracle.formats import E4M3_RMS, PEAKED_E4M3
from tests.oracle.ftw import INDEX, Variety, round_as_ftw, write_ftw
from tests.oracle.stored import Stored, from_floats, read_tensors, save_variant

SMALL_SHARDS = 25 * 4096  # Cuts banks, experts and dense matrices anywhere.
CASES = [
    ("qwen3.5-moe", Variety()),
    ("qwen3.5-moe", Variety(SMALL_SHARDS, "F32", flat_banks=True, alphas=True)),
    ("flash-next-nvfp4", Variety(SMALL_SHARDS, alphas=True)),
    ("flash-next-nvfp4", Variety(flat_banks=True, table_files=False, split_deltanet=True)),
    ("flash-next-mxfp8", Variety(global_dtype="F32")),
    ("flash-next-bf16", Variety(SMALL_SHARDS)),
]


@pytest.fixture
def ftw(checkpoint, tmp_path):
    return write_ftw(checkpoint("flash-next-nvfp4"), tmp_path / "ftw", Variety(4 << 20))


def entry(index, name):
    return next(entry for entry in index["tensors"] if entry["name"] == name)


@pytest.mark.parametrize(("name", "variety"), CASES)
def test_ftw_and_its_packed_form_equal_a_source_that_is_rounded_alike(
    name, variety, checkpoint, tmp_path
):
    source = checkpoint(name)
    rounded = round_as_ftw(read_tensors(source), name == "qwen3.5-moe", variety)
    wanted = log_probabilities(save_variant(source, tmp_path / "rounded", rounded))
    folder = write_ftw(source, tmp_path / "ftw", variety)
    assert log_probabilities(folder) == wanted
    assert log_probabilities(pack(folder, tmp_path / "packed")) == wanted
    assert not list((tmp_path / "packed").glob("freetoken*"))


@pytest.mark.parametrize("name", ["qwen3.5-moe", "flash-next-nvfp4"])
def test_ftw_agrees_with_transformers(name, device, checkpoint, tmp_path):
    folder = write_ftw(checkpoint(name), tmp_path / "ftw", Variety(SMALL_SHARDS))
    reference = expected.load(name)
    with serve(folder, "--max-seq-len-override", 128, device=device) as server:
        rows = scores.served_rows(partial(server.post, "/v1/completions"), reference.trace)
    assert not scores.excesses(scores.measure(reference.trace, rows), reference.bf16_errors)


@pytest.mark.parametrize("padding", [0, 3])
def test_block_and_per_channel_fp8_equal_their_source(padding, checkpoint, tmp_path):
    source = checkpoint("flash-next-bf16")
    tensors = read_tensors(source)
    random = np.random.default_rng(1)

    def put_fp8(module, rows, cols, is_per_channel=False):
        codes = random.choice(PEAKED_E4M3, (rows, cols))
        shape = (rows, 1) if is_per_channel else (rows // 128, cols // 128)
        scales = random.uniform(0.5, 1.5, shape) / (E4M3_RMS * cols**0.5)
        tensors[f"{module}.weight"] = Stored("F8_E4M3", (rows, cols), codes.tobytes())
        part = "weight_scale" if is_per_channel else "weight_scale_inv"
        tensors[f"{module}.{part}"] = from_floats(scales, "BF16")

    for name, tensor in list(tensors.items()):
        module = name.rpartition(".")[0]
        if name.endswith("experts.down_proj"):
            experts, hidden, width = tensors.pop(name).shape
            del tensors[f"{module}.gate_up_proj"]
            for expert in range(experts):
                put_fp8(f"{module}.{expert}.gate_proj", width, hidden)
                put_fp8(f"{module}.{expert}.up_proj", width, hidden)
                put_fp8(f"{module}.{expert}.down_proj", hidden, width)
        elif module.endswith((".q_proj", ".k_proj", ".v_proj")):
            put_fp8(module, *tensor.shape)
        elif module.endswith(("in_proj_qkv", "in_proj_z")):
            put_fp8(module, *tensor.shape, is_per_channel=True)

    source = save_variant(source, tmp_path / "source", tensors)
    wanted = log_probabilities(source)
    folder = write_ftw(source, tmp_path / "ftw", Variety(scale_padding=padding))
    assert log_probabilities(folder) == wanted
    assert log_probabilities(pack(folder, tmp_path / "packed")) == wanted


@pytest.mark.parametrize("split", [False, True])
def test_quantising_at_load_takes_either_fused_form_and_a_packed_one(split, checkpoint, tmp_path):
    source = checkpoint("flash-next-bf16")
    variables = {"FREETOKEN_FP8_DENSE": "1", "FREETOKEN_FP8_LMHEAD": "1"}
    wanted = log_probabilities(source, env=variables)
    assert wanted != log_probabilities(source)
    folder = write_ftw(source, tmp_path / "ftw", Variety(split_deltanet=split))
    assert log_probabilities(folder, env=variables) == wanted
    assert log_probabilities(pack(folder, tmp_path / "packed"), env=variables) == wanted


def test_alphas_become_input_scales(checkpoint, tmp_path):
    source = checkpoint("qwen3.5-moe")
    tensors = read_tensors(source)
    expert = "layers.2.mlp.experts.5."
    for projection, value in {"gate": 0.5, "up": 0.25, "down": 3}.items():
        name = f"model.language_model.{expert}{projection}_proj.input_scale"
        tensors[name] = from_floats(np.array(value), "F32")
    source = save_variant(source, tmp_path / "source", tensors)
    folder = write_ftw(source, tmp_path / "ftw", Variety(alphas=True))
    packed = read_tensors(pack(folder, tmp_path / "packed"))
    for projection, value in {"gate": 0.5, "up": 0.5, "down": 3}.items():
        assert packed[f"model.{expert}{projection}_proj.input_scale"].floats() == value


def test_a_missing_table_is_named_with_a_remedy_that_works(ftw, checkpoint):
    wanted = log_probabilities(ftw)
    for path in ftw.glob("ple-table-*"):
        path.unlink()
    edit_json(ftw / INDEX, lambda index: index.update(source_model_path=str(ftw / "gone")))
    assert "table is missing" in refusal(ftw) and "source_model_path" in refusal(ftw)
    source = str(checkpoint("flash-next-nvfp4"))
    edit_json(ftw / INDEX, lambda index: index.update(source_model_path=source))
    assert log_probabilities(ftw) == wanted


def test_a_global_scale_that_varies_within_a_matrix_is_refused(ftw, tmp_path):
    index = json.loads((ftw / INDEX).read_text())
    place = entry(index, "down_global#L00001")["global_off"] + 2 * 255
    shard = [shard for shard in index["shards"] if shard["global_off"] <= place][-1]
    with (ftw / shard["file"]).open("r+b") as file:
        file.seek(place - shard["global_off"])
        file.write(np.float16(1).tobytes())
    cause = "layers.1.mlp.experts.0.down_proj.weight_scale_2 differs from row to row"
    assert cause in refusal(ftw)
    assert cause in run_nibble("checkpoint", "--model", ftw, "--out", tmp_path / "out").stderr
    assert not (tmp_path / "out").exists()


def test_damaged_and_foreign_indexes_are_refused_by_cause(ftw):
    fused, bank = "model.layers.3.self_attn.qkv_proj.weight", "down_packed#L00002"
    cases = [
        ("moe.nvfp4=triton", lambda index: index.update(quant_format="nvfp4_marlin")),
        ("nvfp4_b12x, which cannot", lambda index: index.update(quant_format="nvfp4_b12x")),
        ("q4_0, which is not supported", lambda index: index.update(quant_format="q4_0")),
        ("FTW version 2", lambda index: index.update(version=2)),
        ("does not start where", lambda index: index["shards"].pop(1)),
        ("ends after the last shard", lambda index: index["shards"].pop()),
        ("outside the model's folder", lambda index: index["shards"][0].update(file="../x")),
        ("ends after the last shard", lambda index: entry(index, bank).update(global_off=2**62)),
        ("overlaps", lambda index: entry(index, bank).update(global_off=0)),
        ("its shape needs", lambda index: entry(index, bank).update(nbytes=1)),
        ("does not fit 4 layers", lambda index: entry(index, bank).update(name="down_packed#L4")),
        ("no known kind", lambda index: entry(index, bank).update(name="down_zeros#L00002")),
        ("has no tensor layers.2", lambda index: index["tensors"].remove(entry(index, bank))),
        ("has 256 rows, not 3072", lambda index: entry(index, fused)["shape"].reverse()),
    ]
    intact = (ftw / INDEX).read_text()
    for cause, change in cases:
        (ftw / INDEX).write_text(intact)
        edit_json(ftw / INDEX, change)
        assert cause in refusal(ftw)

    (ftw / INDEX).write_text(intact)
    os.truncate(ftw / "freetoken-00001.ftw", 4096)
    assert "freetoken-00001.ftw is truncated" in refusal(ftw)
    (ftw / INDEX).unlink()
    assert "was interrupted" in refusal(ftw)


def test_an_index_saved_another_way_loads_the_same(ftw):
    wanted = log_probabilities(ftw)
    index = json.loads((ftw / INDEX).read_text())
    index["shards"].reverse()
    index["tensors"].reverse()
    (ftw / INDEX).write_text(json.dumps(index, indent=4, sort_keys=True), newline="\r\n")
    assert log_probabilities(ftw) == wanted
