"""What --device does when the GPU cannot serve a model."""

import contextlib
import ctypes
import json

import pytest
from nibble_server import device_environment, run_nibble

SHORT_BENCH = ("--seeded", "--depth", 4, "--tokens", 2, "--prompt-tokens", 4, "--repeat", 1)


@pytest.fixture
def bench(tmp_path):
    def run(hidden_size, *flags):
        config = {
            "model_type": "llama",
            "vocab_size": 128,
            "hidden_size": hidden_size,
            "intermediate_size": 128,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
        }
        (tmp_path / "config.json").write_text(json.dumps(config))
        arguments = ("bench", "--model", tmp_path, *SHORT_BENCH, *flags)
        return run_nibble(*arguments, env=device_environment("sim"))

    return run


def test_auto_takes_the_cpu_for_a_shape_that_no_kernel_runs(bench):
    result = bench(38)
    assert result.returncode == 0, result.stderr
    assert "running on the CPU: the GPU kernels cannot run this model" in result.stderr


def test_cuda_refuses_that_shape(bench):
    result = bench(38, "--device", "cuda")
    assert result.returncode != 0
    assert "use --device cpu" in result.stderr


def test_auto_refuses_rather_than_leave_a_gpu_that_flags_would_fit(bench):
    result = bench(128, "--vram", "1G", "--max-seq-len-override", 4_000_000)
    assert result.returncode != 0
    assert "it fits with --max-seq-len-override" in result.stderr


def test_without_a_driver_auto_says_why_and_cuda_names_the_way_out(scripted):
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        pytest.skip("a driver is installed")

    def run(device):
        return run_nibble(
            "run", "--model", scripted, "--device", device, "[hello]", env={"LD_LIBRARY_PATH": ""}
        )

    auto, cuda = run("auto"), run("cuda")
    assert auto.returncode == 0 and "running on the CPU: no NVIDIA driver" in auto.stderr
    assert "--device cpu" not in auto.stderr
    assert cuda.returncode == 1 and cuda.stderr.endswith("; use --device cpu\n")
    for kind, status, said in [("bw", 0, "measuring RAM alone"), ("kernels", 1, "needs a GPU")]:
        bench = run_nibble("bench", kind, env={"LD_LIBRARY_PATH": ""})
        assert bench.returncode == status and f"{said}: no NVIDIA driver" in bench.stderr
        assert "--device cpu" not in bench.stderr
