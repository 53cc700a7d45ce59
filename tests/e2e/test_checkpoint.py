"""`nibble checkpoint`, and the folders that it writes."""

import ctypes
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from random import Random

import pytest
from nibble_server import NIBBLE, ROOT, TIMEOUT_S, run_nibble
from packing import edit_json, log_probabilities, pack, refusal

from tests.oracle.checkpoint import Recipe, write_checkpoint
from tests.oracle.formats import Format
from tests.oracle.layout import Storage
from tests.oracle.recipes import make_config
from tests.oracle.stored import Stored, compress_scales, read_tensors, save_variant, write_tensors

INDEX = "model.safetensors.index.json"
SMALL_SHARDS = ("--shard-gib", 0.002)
# Packed by the first release from FROZEN_RECIPE. Never write it again: users have such folders.
FROZEN = ROOT / "tests/e2e/packed-v1"
FROZEN_SHAPES = {
    "vocab_size": 260,
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "intermediate_size": 32,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "rope_theta": 10000,
}
FROZEN_RECIPE = Recipe(
    make_config("qwen3_moe", FROZEN_SHAPES), Storage(experts=Format.NVFP4, head=Format.NVFP4)
)


@pytest.fixture
def source(checkpoint):
    return checkpoint("qwen3.5-moe")


def failure(source, out, **options):
    command = [NIBBLE, "checkpoint", "--model", source, "--out", out]
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode > 0, result.stderr
    return result.stderr


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def file_ranges(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    del header["__metadata__"]
    return {name: [start + at for at in entry["data_offsets"]] for name, entry in header.items()}


def with_hole(source, folder, size):
    """The source, and one more tensor that takes no room on disk."""
    shutil.copytree(source, folder)
    entry = {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}
    header = json.dumps({"hole": entry}).encode()
    (folder / "hole.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(folder / "hole.safetensors", 8 + len(header) + size)
    edit_json(folder / INDEX, lambda index: index["weight_map"].update(hole="hole.safetensors"))
    return folder


@pytest.mark.parametrize("name", ["qwen3.5-moe", "flash-next-mxfp8", "flash-next-bf16"])
def test_packed_and_source_forms_give_identical_answers(name, device, checkpoint, tmp_path):
    packed = pack(checkpoint(name), tmp_path / "packed", *SMALL_SHARDS)
    # Where `hybrid` runs an expert depends on timing, and changes the last bits.
    flags = () if device == "cpu" else ("--moe-cache-size", 3, "--moe-strategy", "offload")
    wanted = log_probabilities(checkpoint(name), *flags, device=device)
    assert log_probabilities(packed, *flags, device=device) == wanted


def test_every_tensor_and_side_file_survives_whatever_the_flags(source, tmp_path):
    tensors = read_tensors(source) | {
        "model.visual.patch_embed.proj.weight": Stored("BF16", (2, 3, 2, 5, 1), bytes(range(120))),
        'odd "name"\n': Stored("U8", (3,), b"abc"),
        "counts": Stored("U16", (1, 1), b"\x12\x34"),
        "empty.weight": Stored("F32", (0, 4), b""),
    }
    assert any(name.startswith("mtp.") for name in tensors)
    assert any(name.endswith("gate_proj.input_scale") for name in tensors)
    source = save_variant(source, tmp_path / "source", tensors)
    (source / "templates").mkdir()
    (source / "templates/tools.jinja").write_bytes(b"{{ tools }}\r\n")
    (source / "linked.json").symlink_to("tokenizer_config.json")
    side_files = contents(source)
    del side_files["model.safetensors"]

    plain = pack(source, tmp_path / "new/plain")
    assert read_tensors(plain) == tensors
    assert side_files.items() <= contents(plain).items()

    flags = ["--dtype=float16", "--gpu=7", "--moe-backend=offload"]
    flags += ["--quant-backend", "moe.nvfp4=w4a4"]
    variables = {"FREETOKEN_FP8_DENSE": "1", "FREETOKEN_FP8_LMHEAD": "1"}
    out = tmp_path / "flagged"
    result = run_nibble("checkpoint", "--model", source, "--out", out, *flags, env=variables)
    assert result.stderr.count("changes nothing") == 6
    assert contents(out) == contents(plain)
    assert contents(pack(plain, tmp_path / "again")) == contents(plain)


def test_a_draft_head_outside_the_index_is_kept_and_other_weights_are_not(source, tmp_path):
    source = shutil.copytree(source, tmp_path / "source")
    for file in ("model-mtp.safetensors", "old.safetensors"):
        write_tensors(source / file, {"extra": Stored("U8", (1,), b"x")})
    packed = contents(pack(source, tmp_path / "packed"))
    assert packed["model-mtp.safetensors"] == (source / "model-mtp.safetensors").read_bytes()
    assert "old.safetensors" not in packed


def test_each_expert_is_one_run_of_bytes_and_tensors_are_aligned(source, tmp_path):
    packed = pack(source, tmp_path / "packed", *SMALL_SHARDS)
    index = json.loads((packed / INDEX).read_text())
    shards = {path.name: file_ranges(path) for path in packed.glob("*.safetensors")}
    assert len(shards) > 2
    assert index["weight_map"] == {name: file for file in shards for name in shards[file]}
    sizes = [end - begin for ranges in shards.values() for begin, end in ranges.values()]
    assert index["metadata"]["total_size"] == sum(sizes)

    experts = 0
    for ranges in shards.values():
        for name, (begin, end) in ranges.items():
            if ".experts." not in name:
                assert begin % min((end - begin) & (begin - end), 4096) == 0, name
            if ".experts." not in name or not name.endswith("down_proj.weight"):
                continue
            experts += 1
            for part in ("weight", "weight_scale"):
                for projection in ("down", "gate", "up"):
                    piece = name.replace("down_proj.weight", f"{projection}_proj.{part}")
                    assert ranges[piece][0] == begin
                    begin = ranges[piece][1]
    assert experts == 4 * 16


def test_compressed_scales_come_out_decoded(source, tmp_path):
    tensors = read_tensors(source)
    compressed = {}
    for name, tensor in tensors.items():
        is_scales = name.endswith(".weight_scale") and tensor.dtype == "F8_E4M3"
        compressed |= compress_scales(name, tensor) if is_scales else {name: tensor}
    assert len(compressed) > len(tensors)
    folder = save_variant(source, tmp_path / "csf", compressed)
    packed = pack(folder, tmp_path / "packed")
    assert read_tensors(packed) == tensors
    assert log_probabilities(folder) == log_probabilities(packed)


def test_checksums_are_xxh3_of_whole_files(source, tmp_path):
    packed = pack(source, tmp_path / "packed", *SMALL_SHARDS)
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.argtypes, xxh3.restype = (ctypes.c_char_p, ctypes.c_size_t), ctypes.c_uint64
    files = contents(packed)
    metadata = json.loads(files.pop(INDEX))["metadata"]["nibble"]
    sums = {name: f"{xxh3(data, len(data)):016x}" for name, data in files.items()}
    assert metadata == {"version": 1, "xxh3_64": sums}


def test_a_flipped_bit_is_found_and_an_edited_config_is_only_noted(source, tmp_path):
    packed = pack(source, tmp_path / "packed", *SMALL_SHARDS)
    edit_json(packed / "config.json", lambda config: config.update(note="mine"))
    verify = ("inspect", "--model", packed, "--verify")
    result = run_nibble(*verify)
    assert result.returncode == 0 and "config.json was changed" in result.stderr

    shard = sorted(packed.glob("*.safetensors"))[-1]
    data = bytearray(shard.read_bytes())
    data[-1] ^= 1
    shard.write_bytes(data)
    result = run_nibble(*verify)
    assert result.returncode == 1 and f"{shard.name} is damaged" in result.stderr
    assert f"{shard.name} is damaged" in failure(packed, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_version_1_folder_still_opens_and_a_newer_one_is_refused(tmp_path):
    write_checkpoint(tmp_path / "source", FROZEN_RECIPE)
    assert log_probabilities(FROZEN) == log_probabilities(tmp_path / "source")
    packed = pack(FROZEN, tmp_path / "packed")  # Verifies the frozen checksums too.
    edit_json(packed / INDEX, lambda index: index["metadata"]["nibble"].update(version=1000))
    assert "format version 1000" in refusal(packed) and "update nibble" in refusal(packed)


def test_nothing_is_overwritten_and_the_source_is_left_alone(source, tmp_path):
    before = contents(source)
    (tmp_path / "link").symlink_to(source)
    for out in (source, source / "a/b", tmp_path / "link/a"):
        assert "inside the source" in failure(source, out)
    failure(source, tmp_path / "new/../link/a")
    assert contents(source) == before and not (source / "a").exists()

    (tmp_path / "empty").mkdir()
    packed = pack(source, tmp_path / "empty")
    before = contents(packed)
    assert "nothing is overwritten" in failure(source, packed)
    assert contents(packed) == before


def test_a_model_that_cannot_be_served_is_refused_before_writing(source, tmp_path):
    tensors = read_tensors(source)
    del tensors["lm_head.weight_scale_2"]
    source = save_variant(source, tmp_path / "source", tensors)
    assert "no tensor lm_head.weight_scale_2" in failure(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_disk_that_is_too_small_or_fills_up_leaves_nothing(source, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    out = tmp_path / "out"
    assert "make room" in failure(source, out, preexec_fn=limit_files)
    assert not out.exists()
    huge = with_hole(source, tmp_path / "huge", shutil.disk_usage(tmp_path).free + (64 << 30))
    assert "GB free" in failure(huge, out, preexec_fn=limit_files)
    assert not out.exists()
    shutil.rmtree(huge)
    pack(source, out)


def test_a_killed_run_is_visibly_unfinished_and_a_rerun_works(source, tmp_path):
    large = with_hole(source, tmp_path / "large", 1 << 30)
    out = tmp_path / "out"
    with subprocess.Popen([NIBBLE, "checkpoint", "--model", large, "--out", out]) as process:
        try:
            deadline = time.monotonic() + TIMEOUT_S
            while not list(out.glob("*.safetensors")):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.002)
            process.send_signal(signal.SIGSTOP)
            assert "another run is writing" in failure(source, out)
        finally:
            process.kill()
    assert "is unfinished" in refusal(out) and not (out / INDEX).exists()

    (out / "notes.txt").write_text("mine")
    assert "already holds notes.txt" in failure(source, out)
    (out / "notes.txt").unlink()
    wanted = contents(pack(source, tmp_path / "clean", *SMALL_SHARDS))
    assert contents(pack(source, out, *SMALL_SHARDS)) == wanted


def test_memory_does_not_grow_with_a_tensor(source, tmp_path):
    large = with_hole(source, tmp_path / "large", 768 << 20)
    command = [NIBBLE, "checkpoint", "--model", large, "--out", tmp_path / "out"]
    # A child's peak starts from its parent's, so the parent must be a small one.
    launcher = (
        "import resource, subprocess, sys; subprocess.check_call(sys.argv[1:]);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak_kib = int(subprocess.check_output([sys.executable, "-c", launcher, *command]))
    shutil.rmtree(tmp_path / "out")
    assert peak_kib << 10 < 512 << 20  # Twice the two windows of 128 MiB.


def test_a_tensor_larger_than_the_window_is_copied_whole(source, tmp_path):
    size = (130 << 20) + 3
    tensors = read_tensors(source) | {"large": Stored("U8", (size,), Random(1).randbytes(size))}
    packed = pack(save_variant(source, tmp_path / "source", tensors), tmp_path / "packed")
    is_same = read_tensors(packed) == tensors  # Too much for pytest to explain.
    shutil.rmtree(tmp_path)
    assert is_same
