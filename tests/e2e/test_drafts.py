"""Drafts, and sampling on the device, change when tokens come and never which."""

import json
import shutil

import numpy as np
import pytest
from nibble_server import ROOT, run_nibble, serve
from test_sharing import latest_record, rival

from tests.oracle.checkpoint import checksum
from tests.oracle.dialects import round_to_fp8
from tests.oracle.formats import E2M1, E4M3
from tests.oracle.stored import Stored, from_floats, read_tensors, save_variant, write_tensors
from tests.toy.chats import Chats

TOY = ROOT / "tests/toy/model"
SMALL = ("--max-seq-len-override", 512, "--threads", 1)
STEADY = (*SMALL, "--reproducible-seeds")
OFF = (*SMALL, "--speculative-algorithm", "off")
NEAR_TIE = 0.02  # In log-probability. Runs of other lengths sum in another order.
SUM = [{"role": "user", "content": "What is 47 + 85?"}]
WILD = {"temperature": 1.8, "top_k": 20, "top_p": 0.98, "seed": 5}


@pytest.fixture(scope="module")
def plain():
    with serve(TOY, *OFF) as server:
        yield server


@pytest.fixture(scope="module")
def drafting():
    with serve(TOY, *STEADY) as server:
        yield server


def chat(server, messages=SUM, **fields):
    request = {"messages": messages, "temperature": 0, "max_tokens": 48} | fields
    return server.post("/v1/chat/completions", request)


def outcome(answer):
    choice = answer["choices"][0]
    return choice["message"], choice["finish_reason"], answer["usage"]["completion_tokens"]


def counts(answer):
    return answer["timings"]["draft_n"], answer["timings"]["draft_n_accepted"]


def test_greedy_answers_differ_only_at_near_ties(plain, drafting):
    chats = Chats(seed=11, held_out=True)
    drafted = accepted = 0
    for task in chats.tasks:
        question = next(m for m in chats.chat(task).messages if m["role"] == "user")
        truth, got = (chat(s, [question], logprobs=True, top_logprobs=2) for s in (plain, drafting))
        assert counts(truth) == (0, 0)
        drafted, accepted = drafted + counts(got)[0], accepted + counts(got)[1]
        rows = [answer["choices"][0]["logprobs"]["content"] for answer in (truth, got)]
        for expected, row in zip(*rows, strict=False):
            if row["token"] != expected["token"]:
                first, second = expected["top_logprobs"]
                assert first["logprob"] - second["logprob"] < NEAR_TIE
                break
        else:
            assert outcome(got) == outcome(truth)
    assert drafted > accepted > drafted / 2


@pytest.mark.parametrize(
    "fields",
    [
        WILD,
        WILD | {"presence_penalty": 1.5, "min_p": 0.01},
        WILD | {"top_k": 0, "frequency_penalty": 0.5},
        WILD | {"logit_bias": {"17": 3}},
        WILD | {"response_format": {"type": "json_object"}},
    ],
)
def test_a_seed_gives_the_same_answer_with_drafts_and_without(plain, drafting, fields):
    # Log-probabilities keep the sampling on the host.
    truth = chat(plain, **fields, logprobs=True)
    got = chat(drafting, **fields)
    assert outcome(got) == outcome(truth) == outcome(chat(plain, **fields))
    assert counts(got)[1] > 0


def test_an_answer_can_end_anywhere_in_a_run_and_be_continued(plain, drafting):
    prompt = "<|im_start|>user\nWhat is 47 + 85?<|im_end|>\n<|im_start|>assistant\n<think>\n"

    def complete(server, prompt, **fields):
        request = {"prompt": prompt, "temperature": 0, "max_tokens": 16} | fields
        answer = server.post("/v1/completions", request)
        choice = answer["choices"][0]
        return (choice["text"], choice["finish_reason"]), answer

    (text, _), whole = complete(drafting, prompt)
    assert counts(whole)[1] >= 8
    for count in range(1, 7):
        assert (
            complete(drafting, prompt, max_tokens=count)[0]
            == complete(plain, prompt, max_tokens=count)[0]
        )
    for start in range(4, len(text) - 2, 2):
        stop = text[start : start + 2]
        cut, stopped = complete(drafting, prompt, stop=stop)
        assert cut == (text[: text.index(stop)], "stop")
        longer = prompt + cut[0] + stop + " so"
        got, answer = complete(drafting, longer, max_tokens=4)
        assert got == complete(plain, longer, max_tokens=4)[0]
        assert answer["timings"]["cache_n"] >= stopped["usage"]["prompt_tokens"] - 8


def test_drafts_stop_at_the_end_of_the_context(plain):
    prompt_tokens = chat(plain)["usage"]["prompt_tokens"]
    for room in (6, 7, 8):
        flags = ("--max-seq-len-override", prompt_tokens + room, "--reproducible-seeds")
        with serve(TOY, *flags, "--threads", 1) as server:
            assert outcome(chat(server)) == outcome(chat(plain, max_tokens=room))


def test_a_parked_answer_goes_on_drafting(plain):
    fields = WILD | {"presence_penalty": 1}
    with serve(TOY, *STEADY, "--time-slice", 1e-9) as server, rival(server):
        got = chat(server, **fields)
        assert latest_record(server)["parks"] > 4
    assert outcome(got) == outcome(chat(plain, **fields))
    assert counts(got)[1] > counts(got)[0] / 3


def test_a_nan_in_a_step_that_the_device_samples_is_an_error(checkpoint, device, tmp_path):
    source, name = checkpoint("qwen3"), "model.embed_tokens.weight"
    tensors = read_tensors(source)
    rows, cols = tensors[name].shape
    data = tensors[name].data[: 2 * 2 * cols] + b"\xc0\x7f" * (rows - 2) * cols
    tensors[name] = Stored("BF16", (rows, cols), data)  # NaN, but for the prompt's two rows.
    request = {"prompt": [0, 1], "temperature": 0, "max_tokens": 4, "ignore_eos": True}
    with serve(save_variant(source, tmp_path / "model", tensors), *OFF, device=device) as server:
        assert "NaN" in server.post("/v1/completions", request, 500)["error"]["message"]
        server.post("/v1/completions", request | {"max_tokens": 1})


def test_copied_text_is_drafted_without_the_mtp_layer(plain):
    with serve(TOY, *STEADY, "--speculative-algorithm", "lookup") as server:
        got = chat(server)
    assert outcome(got) == outcome(chat(plain))
    assert counts(got)[1] >= 3


@pytest.mark.parametrize(
    "flags",
    [OFF, STEADY, (*STEADY, "--moe-cache-size", 20), (*STEADY, "--ple-backend", "disk")],
    ids=["ahead", "chained", "hybrid", "disk"],
)
def test_the_gpu_gives_the_hosts_answer(plain, device, flags):
    if device == "cpu":
        pytest.skip("the other tests run there")
    fields = WILD | {"temperature": 1.2, "presence_penalty": 1, "max_tokens": 8}
    messages = [{"role": "user", "content": "3 + 4?"}]
    wide = ("--quant-backend", "moe=a16,linear=a16")
    with serve(TOY, *flags, *wide, device=device) as server:
        got = chat(server, messages, **fields)
        assert outcome(got) == outcome(chat(plain, messages, **fields, logprobs=True))
        assert (counts(got)[1] > 0) == (flags != OFF)
        if flags == OFF:  # The step that was queued past a stop leaves a state that can be used.
            quick = {"chat_template_kwargs": {"enable_thinking": False}}
            first = chat(server, messages, **quick)
            assert first["choices"][0]["finish_reason"] == "stop"
            messages += [first["choices"][0]["message"], {"role": "user", "content": "2 + 6?"}]
            second = chat(server, messages, **quick)
            assert outcome(second) == outcome(chat(plain, messages, **quick))
            assert second["timings"]["cache_n"] > 0


def test_qwen3_5_drafts_what_the_oracle_does(checkpoint, device):
    """Only two ids may be written, so whether a draft is accepted tells which it was."""
    expected = json.loads((ROOT / "tests/oracle/expected/mtp-qwen3.5.json").read_text())
    folder = checkpoint("qwen3.5-moe")
    assert checksum(folder) == expected["checksum"], "run python -m tests.oracle.mtp"
    wide = ("--quant-backend", "moe=a16,linear=a16")
    with serve(folder, *STEADY, *wide, device=device) as server:
        for case in expected["cases"][:: 6 if device == "sim" else 1]:
            request = {"prompt": case["prompt"], "temperature": 0, "max_tokens": 4}
            request["logit_bias"] = dict.fromkeys(case["pair"], 100)
            drafted, accepted = counts(server.post("/v1/completions", request))
            # After a wrong first draft there is room for one more.
            assert (accepted if drafted == 2 else 0) == case["accepted"], case


def plan_of(folder, *flags):
    result = run_nibble("inspect", folder, "--json", "--vram", "24G", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["plan"], result.stderr


def test_the_layer_is_found_wherever_it_is_stored_and_missed_if_it_is_not(tmp_path, drafting):
    tensors = read_tensors(TOY)
    layer = {name: tensors.pop(name) for name in list(tensors) if name.startswith("mtp.")}
    bare = save_variant(TOY, tmp_path / "bare", tensors)
    assert plan_of(bare)[0]["drafting"] == "lookup"
    assert "no MTP layer" in plan_of(bare, "--speculative-algorithm", "mtp")[1]

    beside = shutil.copytree(bare, tmp_path / "beside")
    write_tensors(beside / "model-mtp.safetensors", layer)
    for source in (TOY, beside):
        packed = tmp_path / f"packed-{source.name}"
        assert run_nibble("checkpoint", "--model", source, "--out", packed).returncode == 0
    for folder in (beside, tmp_path / "packed-model", tmp_path / "packed-beside"):
        with serve(folder, *STEADY) as server:
            assert counts(chat(server)) == counts(chat(drafting))

    del layer["mtp.fc_hidden.weight"]
    write_tensors(beside / "model-mtp.safetensors", layer)
    plan, log = plan_of(beside)
    assert plan["drafting"] == "lookup"
    assert "mtp.fc_hidden" in log
    assert plan_of(beside, "--speculative-algorithm", "mtp")[0]["drafting"] == "lookup"


def test_the_layers_experts_join_the_cache_and_never_widen_or_crowd_it(checkpoint):
    folder = checkpoint("qwen3.5-moe")  # Its own are BF16.
    with_layer, without = plan_of(folder)[0], plan_of(folder, "--speculative-algorithm", "off")[0]
    assert (with_layer["drafting"], without["drafting"]) == ("mtp", "off")
    assert with_layer["experts"] == with_layer["cache_slots"] > without["experts"]
    slots = ("--moe-cache-size", 5, "--max-seq-len-override", 64)
    assert (
        plan_of(folder, *slots)[0]["cache_bytes"]
        == plan_of(folder, *slots, *OFF[-2:])[0]["cache_bytes"]
    )
    fused = ("--moe-cache-size", without["experts"], "--moe-strategy", "fused")
    for algorithm in ("auto", "mtp"):
        tight, log = plan_of(folder, *fused, "--speculative-algorithm", algorithm)
        assert tight["drafting"] == "lookup"
        assert "no room" in log


def with_tower(folder, config, head_dim):
    """For seeded weights."""
    tower = {"depth": 1, "hidden_size": 4 * head_dim, "num_heads": 4, "intermediate_size": 64}
    tower |= {
        "num_position_embeddings": 16,
        "out_hidden_size": config["text_config"]["hidden_size"],
    }
    ids = {"vision_start_token_id": 1, "image_token_id": 2, "vision_end_token_id": 3}
    (folder / "config.json").write_text(json.dumps(config | ids | {"vision_config": tower}))
    return folder


def test_a_tower_that_the_gpu_cannot_run_does_not_cost_the_layer(tmp_path):
    config = json.loads((TOY / "config.json").read_text())
    plan, log = plan_of(with_tower(tmp_path, config, 128), "--seeded")
    assert plan["drafting"] == "mtp" and not log
    plan, log = plan_of(with_tower(tmp_path, config, 136), "--seeded")
    assert plan["drafting"] == "mtp"
    assert "images are left out" in log and "head's size of 136" in log and "MTP" not in log


def test_the_cpu_keeps_all_that_a_refusing_gpu_tried_without(tmp_path):
    config = json.loads((TOY / "config.json").read_text())
    config["text_config"]["linear_key_head_dim"] = 24
    plan, log = plan_of(with_tower(tmp_path, config, 32), "--seeded")
    assert plan["drafting"] == "mtp"
    assert "running on the CPU" in log and len(log.splitlines()) == 1


def take_matrix(tensors, module):
    """Removes an NVFP4 module, and gives its values."""
    codes, scales, gain = (
        tensors.pop(f"{module}.weight{part}") for part in ("", "_scale", "_scale_2")
    )
    tensors.pop(f"{module}.input_scale", None)
    pairs = np.frombuffer(codes.data, np.uint8)
    values = np.concatenate([E2M1, -E2M1])[np.stack([pairs & 15, pairs >> 4], -1)].reshape(-1, 16)
    values *= E4M3[np.frombuffer(scales.data, np.uint8)][:, None] * gain.floats()
    return values.reshape(codes.shape[0], -1).astype(np.float32)


@pytest.mark.parametrize("dialect", ["stacked", "block-fp8"])
def test_wider_experts_draft_nearly_as_well(dialect, tmp_path, drafting):
    tensors, experts = read_tensors(TOY), "mtp.layers.0.mlp.experts"
    matrices = {
        part: np.stack([take_matrix(tensors, f"{experts}.{i}.{part}_proj") for i in range(16)])
        for part in ("gate", "up", "down")
    }
    if dialect == "stacked":
        joined = np.concatenate([matrices["gate"], matrices["up"]], 1)
        tensors[f"{experts}.gate_up_proj"] = from_floats(joined, "BF16")
        tensors[f"{experts}.down_proj"] = from_floats(matrices["down"], "BF16")
    else:
        for part, stack in matrices.items():
            for i, matrix in enumerate(stack):
                codes, scales, _ = round_to_fp8(matrix, (128, 128))
                name = f"{experts}.{i}.{part}_proj.weight"
                tensors[name] = Stored("F8_E4M3", codes.shape, codes.astype(np.uint8).tobytes())
                tensors[f"{name}_scale_inv"] = from_floats(scales, "BF16")
    with serve(save_variant(TOY, tmp_path / "model", tensors), *STEADY) as server:
        assert counts(chat(server))[1] >= 0.9 * counts(chat(drafting))[1]
