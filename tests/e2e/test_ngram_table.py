"""The n-gram table in RAM and on disk."""

import json
import os
import shutil
import tempfile

import pytest
from nibble_server import run_nibble, serve
from packing import log_probabilities

ON_DISK = ("--ple-backend", "disk")
REQUEST = {"prompt": [5, 6, 7], "max_tokens": 2, "temperature": 0, "logprobs": 1}


def table_ranges(folder, suffix):
    for path in folder.glob("*.safetensors"):
        data = path.read_bytes()
        start = 8 + int.from_bytes(data[:8], "little")
        for name, entry in json.loads(data[8:start]).items():
            if ".ngram_embedding.shard_" in name and name.endswith(suffix):
                yield path, *(start + offset for offset in entry["data_offsets"])


@pytest.mark.parametrize("name", ["flash-next-bf16", "flash-next-nvfp4", "flash-next-mxfp8"])
def test_each_type_of_table_gives_the_same_answers_from_disk(name, checkpoint):
    folder = checkpoint(name)
    pinned = log_probabilities(folder, "--ple-backend", "pinned")
    assert log_probabilities(folder, *ON_DISK) == pinned


@pytest.mark.parametrize(
    "cache", [(), ("--moe-cache-size", 3, "--moe-strategy", "offload"), ("--moe-strategy", "cpu")]
)
def test_the_gpu_waits_for_rows_from_disk_in_the_middle_of_a_step(cache, checkpoint):
    def answer(table):
        flags = ("--max-seq-len-override", 64, "--threads", 1, "--ple-backend", table, *cache)
        with serve(checkpoint("flash-next-nvfp4"), *flags, device="sim") as server:
            return server.post("/v1/completions", {**REQUEST, "max_tokens": 3})["choices"]

    assert answer("disk") == answer("pinned")


def test_a_ram_disk_gives_the_same_answers(checkpoint):
    folder = checkpoint("flash-next-nvfp4")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as ram:
        assert log_probabilities(shutil.copytree(folder, f"{ram}/model")) == log_probabilities(
            folder
        )


def test_a_failed_read_fails_one_request(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("flash-next-mxfp8"), tmp_path / "model")
    scales = list(table_ranges(folder, ".weight_scale"))
    whole = {path: path.read_bytes() for path, _, _ in scales}
    with serve(folder, *ON_DISK) as server:
        assert "n-gram table on disk" in server.log()
        before = server.post("/v1/completions", REQUEST)["choices"]

        for path, begin, end in scales:
            with path.open("r+b") as file:
                os.pwrite(file.fileno(), b"\x7f" * (end - begin), begin)
        error = server.post("/v1/completions", REQUEST, expect=500)["error"]
        assert "invalid scale byte 0x7F" in error["message"]

        for path in whole:
            os.truncate(path, 8)
        error = server.post("/v1/completions", REQUEST, expect=500)["error"]
        assert ".safetensors has shrunk" in error["message"]

        for path, data in whole.items():
            path.write_bytes(data)
        assert server.post("/v1/completions", REQUEST)["choices"] == before


@pytest.mark.parametrize(("ram", "on_disk"), [("1G", True), ("3G", False)])
def test_auto_takes_ram_only_with_room_to_spare(ram, on_disk, checkpoint):
    flags = ("--json", "--ram", ram)
    result = run_nibble("inspect", checkpoint("flash-next-nvfp4"), *flags, device="cpu")
    assert json.loads(result.stdout)["plan"]["table_on_disk"] == on_disk


def test_seeded_weights_say_that_they_have_no_files(checkpoint):
    flags = ("--seeded", *ON_DISK, "--depth", 2, "--tokens", 1, "--repeat", 1)
    folder = checkpoint("flash-next-nvfp4")
    result = run_nibble("bench", "decode", "--model", folder, *flags, device="cpu")
    assert result.returncode == 0 and "seeded weights have no files" in result.stderr
