"""What `bench` reports besides speed: bandwidth, bytes, warm prompts and timelines."""

import json
import subprocess
import sys

import pytest
from nibble_server import ROOT, run_nibble

LAYERS, CHOSEN = 4, 4
STEPS = 3
DECODE = ("decode", "--depth", 4, "--tokens", STEPS, "--repeat", 1)


def bench(model, *words, device="cpu"):
    flags = ("--model", model, "--max-seq-len-override", 64, "--threads", 1, "--json")
    result = run_nibble("bench", *words, *flags, device=device)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_bandwidth_needs_no_model(device):
    result = run_nibble("bench", "bw", "--threads", 1, "--json", device=device)
    rates = json.loads(result.stdout)
    assert rates["ram_read_gb_s"] > 0 and rates["threads"] == 1
    for key in ("vram_read_gb_s", "upload_gb_s", "download_gb_s"):
        assert rates[key] is None if device == "cpu" else rates[key] > 0


def test_flags_without_effect_are_named_in_one_line(vision_checkpoint):
    model = ("--model", vision_checkpoint("qwen3.5-dense"), "--image-max-tokens", 4, "--repeat", 1)
    for part, flags, idle in [
        ("bw", ("--vram", "8G", "--depth", 4), "--depth, --vram"),
        ("image", (*model, "--tokens", 4, "--prompt-tokens", 4), "--tokens, --prompt-tokens"),
        ("prefill", (*model, "--prompt-tokens", 4, "--depth", 4), "--depth"),
        ("decode", (*model, *DECODE[1:]), None),
    ]:
        result = run_nibble("bench", part, *flags, "--threads", 1, device="cpu")
        warnings = [line for line in result.stderr.splitlines() if "no use" in line]
        assert result.returncode == 0, result.stderr
        assert warnings == [f"nibble: `nibble bench {part}` has no use for {idle}"] * bool(idle)


def test_a_token_costs_the_bytes_that_the_config_implies(checkpoint, device):
    model = checkpoint("qwen3.5-moe")
    config = json.loads((model / "config.json").read_text())["text_config"]
    figures = bench(model, *DECODE, device=device)
    traffic = figures["traffic"]
    weights = 3 * config["hidden_size"] * config["moe_intermediate_size"]
    assert traffic["expert_bytes"] == LAYERS * CHOSEN * weights * 9 // 16  # NVFP4

    recurrent = config["layer_types"].count("linear_attention")
    matrix = config["linear_key_head_dim"] * config["linear_value_head_dim"]
    state = 2 * 4 * recurrent * config["linear_num_value_heads"] * matrix
    token = 2 * 2 * (LAYERS - recurrent) * config["num_key_value_heads"] * config["head_dim"]
    assert traffic["state_bytes"] == state + (4 + STEPS // 2) * token

    rate = traffic["ram_read_gb_s" if device == "cpu" else "vram_read_gb_s"]
    share = figures["decode"]["tokens_per_second"] * traffic["bytes_per_token"] / (rate * 1e9)
    assert traffic["share_of_limit"] == pytest.approx(share, rel=0.1)  # Of rounded figures.


def spans_of(events):
    """By track, checked for what the format demands: the spans of a thread nest."""
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = {name: [] for name in names.values()}
    for event in events:
        if event["ph"] == "X":
            start, length = round(1000 * event["ts"]), round(1000 * event["dur"])
            assert start >= 0 and length >= 0
            tracks[names[event["tid"]]].append((start, start + length, event["name"]))
    for spans in tracks.values():
        ends = []
        for start, end, _ in sorted(spans, key=lambda span: (span[0], -span[1])):
            ends = [outer for outer in ends if outer > start]
            assert all(end <= outer for outer in ends)
            ends.append(end)
    return tracks


@pytest.mark.parametrize("strategy", ["fused", "offload", "cpu"])
def test_the_timeline_has_every_step_op_and_miss(checkpoint, tmp_path, device, strategy):
    if device == "cpu" and strategy != "fused":
        pytest.skip("the CPU has no strategies")
    path = tmp_path / "timeline.json"
    path.write_text("an older and much longer file " * 10_000)
    flags = ("--trace", path, "--moe-strategy", strategy)
    flags += ("--moe-cache-size", 0) if strategy == "offload" else ()
    figures = bench(checkpoint("qwen3.5-moe"), *DECODE, *flags, device=device)
    events = json.loads(path.read_text())["traceEvents"]
    tracks = spans_of(events)

    def count(track, name):
        return sum(span[2] == name for span in tracks[track])

    runs = 2  # With the warm-up.
    assert (count("host", "prompt"), count("host", "token")) == (runs, runs * STEPS)
    assert count("ops", "experts") == runs * (1 + STEPS) * LAYERS
    misses = 0 if strategy == "fused" else runs * STEPS * LAYERS * CHOSEN
    assert sum(event["args"]["n"] for event in events if event["ph"] == "C") == misses
    assert count("copies between ops", "expert") == (misses if strategy == "offload" else 0)
    assert count("experts on the CPU", "missing experts") * CHOSEN == misses * (strategy == "cpu")
    assert (figures["traffic"]["cpu_experts_gb_s"] is not None) == (strategy == "cpu")
    # The card's clock has been set to the host's.
    assert min(tracks["ops"])[0] < max(span[1] for span in tracks["host"])


def test_new_tokens_are_timed_on_a_cached_context(checkpoint, tmp_path):
    path = tmp_path / "timeline.json"
    words = ("prefill", "--cached-tokens", 30, "--prompt-tokens", 8, "--repeat", 2)
    prefill = bench(checkpoint("qwen3.5-moe"), *words, "--trace", path)["prefill"]
    assert (prefill["cached_tokens"], prefill["tokens"]) == (30, 8)
    assert prefill["first_token_s"] > 0

    flags = ("--model", checkpoint("qwen3.5-moe"), "--max-seq-len-override", 54)
    result = run_nibble("bench", *words, *flags, device="cpu")
    assert result.returncode == 2 and "--max-seq-len-override of 55" in result.stderr


def test_the_socket_script_reports_decode_and_first_tokens():
    sizes = ["--depth", "8", "--tokens", "12", "--runs", "1", "--first-token", "40+8"]
    command = [sys.executable, "-m", "bench.socket_speed", "tests/toy/model", *sizes, "--"]
    command += ["--device", "cpu", "--threads", "1", "--max-seq-len-override", "128"]
    figures = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert 0 < figures["socket"]["median_ms"] <= figures["socket"]["p99_ms"]
    assert figures["first_token"][0]["last_cached_tokens"] == 48
