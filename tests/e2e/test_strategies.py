"""Where decoding runs the experts. test_models.py compares each strategy with transformers."""

import json
import struct

import pytest
from nibble_server import ROOT, run_nibble, serve
from test_http import ENDLESS, Client, post

TOY = ROOT / "tests/toy/model"  # 4 layers choose 4 of 16 experts each.
SMALL = ("--max-seq-len-override", 128)
HYBRID = ("--moe-cache-size", 24, "--moe-hybrid-max-fetch", 1, "--threads", 2)
QUESTION = {
    "messages": [{"role": "user", "content": "What is 12 + 30?"}],
    "temperature": 0,
    "chat_template_kwargs": {"enable_thinking": False},
}


def bench(*flags):
    sizes = ("--depth", 1, "--tokens", 4, "--repeat", 1)
    return run_nibble("bench", "decode", "--model", TOY, *SMALL, *sizes, *flags, device="sim")


def figures(*flags):
    result = bench("--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("flags", "strategy", "on_cpu", "fetched"),
    [
        ("", "fused", 0, 0),
        ("--moe-strategy hybrid", "fused", 0, 0),
        ("--moe-strategy cpu", "cpu", 16, 0),
        ("--moe-backend offload --moe-cache-size 0", "offload", 0, 16),
        ("--moe-cache-size 0 --moe-hybrid-max-fetch 1", "hybrid", 12, 4),
    ],
)
def test_bench_says_where_misses_ran(flags, strategy, on_cpu, fetched):
    report = figures(*flags.split())
    decode = report["decode"]
    assert report["moe_strategy"] == strategy
    assert (decode["cpu_misses_per_token"], decode["fetches_per_token"]) == (on_cpu, fetched)


@pytest.mark.parametrize("strategy", ["cpu", "offload"])
def test_verifying_reads_an_expert_once_for_all_its_tokens(tmp_path, strategy):
    # Any three tokens in a row choose six different experts in each layer.
    trace = tmp_path / "trace"
    trace.write_bytes(struct.pack("<4H", 0, 1, 2, 3) * 4 + struct.pack("<4H", 5, 4, 3, 2) * 4)
    flags = ("--routing-trace", trace, "--moe-cache-size", 0, "--moe-strategy", strategy)
    verify = figures(*flags, "--verify-tokens", 3, "--tokens", 2)["verify"]
    assert (verify["tokens"], verify["misses_per_step"]) == (3, 4 * 6)


def test_experts_that_the_cpu_ran_become_hits(tmp_path):
    # The prompt's token takes one set of experts, and all later ones another, of the cache's size.
    trace = tmp_path / "trace"
    trace.write_bytes(struct.pack("<4H", 0, 1, 2, 3) * 4 + struct.pack("<4H", 9, 8, 7, 6) * 4 * 63)
    flags = ("--routing-trace", trace, "--moe-cache-size", 16, "--moe-hybrid-max-fetch", 0)
    result = bench(*flags, "--json", "--tokens", 24)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["decode"]["hit_rate"] == 1


def test_fused_is_refused_when_the_cache_is_short():
    result = bench("--moe-strategy", "fused", "--moe-cache-size", 63)
    assert result.returncode == 1 and "all 64 experts" in result.stderr
    assert "use --moe-strategy hybrid" in result.stderr


def log_probabilities(*flags, env=None):
    body = {"prompt": "The", "max_tokens": 12, "temperature": 0, "logprobs": 5, "ignore_eos": True}
    with serve(TOY, *SMALL, *flags, device="sim", env=env) as server:
        return server.post("/v1/completions", body)["choices"][0]["logprobs"]


@pytest.mark.parametrize("env", [{}, {"NIBBLE_SIM_WATCHDOG": "1"}])
def test_where_an_expert_runs_barely_moves_the_log_probabilities(env):
    # Both sides keep about 16 bits of an activation, but a key or value that then rounds to
    # another bf16 moves by 2^-8 of itself, and logits differ by a few nats.
    fused, hybrid = log_probabilities(), log_probabilities(*HYBRID, env=env)
    assert hybrid["tokens"] == fused["tokens"]
    assert hybrid["token_logprobs"] == pytest.approx(fused["token_logprobs"], abs=4 * 2**-8)


@pytest.mark.parametrize(
    ("flags", "tokens", "on_cpu", "fetched"),
    [
        ("--moe-hybrid-max-fetch 0", 40, 10, 3),
        ("--moe-hybrid-max-fetch 0", 32, 0, 11),
        ("--moe-hybrid-max-fetch 1", 40, 0, 13),
        ("--moe-strategy offload", 40, 0, 13),
        ("--moe-strategy cpu", 40, 0, 13),
    ],
)
def test_hybrid_gives_the_cpu_a_prefills_experts_that_have_few_tokens(
    tmp_path, flags, tokens, on_cpu, fetched
):
    # Every token takes experts 0 to 2, and each four in a row another of their own.
    trace, timeline = tmp_path / "trace", tmp_path / "timeline"
    trace.write_bytes(b"".join(struct.pack("<4H", 0, 1, 2, 3 + i // 4) * 4 for i in range(40)))
    sizes = ("--prompt-tokens", tokens, "--repeat", 1, "--cache-type", "naive")
    files = ("--model", TOY, "--routing-trace", trace, "--trace", timeline)
    flags = (*SMALL, "--moe-cache-size", 0, "--threads", 2, *flags.split())
    result = run_nibble("bench", "prefill", *files, *sizes, *flags, device="sim")
    assert result.returncode == 0, result.stderr
    events = json.loads(timeline.read_text())["traceEvents"]
    layers = 2 * 4  # With the warm-up's.
    assert sum(e["args"]["n"] for e in events if e["name"] == "missing experts") == layers * on_cpu
    assert sum(e["name"] == "expert" for e in events) == layers * fetched


def test_a_cancelled_answer_leaves_the_next_one_right():
    with serve(TOY, *SMALL, *HYBRID, device="sim") as server:
        with Client(server, post({**ENDLESS, "ignore_eos": True, "stream": True})) as client:
            stream = client.response()
            for _ in range(6):
                assert stream.readline()
        reply = server.post("/v1/chat/completions", QUESTION)
    assert "42" in reply["choices"][0]["message"]["content"]


@pytest.mark.parametrize("launch", [2, 4, 6, 7])  # A step is five, after one for the prompt.
def test_a_gpu_lost_within_a_step_ends_the_request_and_the_server(launch):
    env = {"NIBBLE_SIM_FAILING_GRAPH": str(launch)}
    with serve(TOY, *SMALL, *HYBRID, device="sim", env=env) as server:
        body = {"prompt": "a", "ignore_eos": True, "max_tokens": 8}
        assert "CUDA error 719" in server.post("/v1/completions", body, 500)["error"]["message"]
        assert server.process.wait(30) == 1
