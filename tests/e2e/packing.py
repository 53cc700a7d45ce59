"""What the tests of packed and FTW folders share."""

import json

from nibble_server import run_nibble, serve


def log_probabilities(folder, *flags, device="cpu", env=None):
    """Of a prompt and of its greedy continuation."""
    request = {
        "prompt": [(37 * index + 5) % 250 for index in range(24)],
        "max_tokens": 3,
        "echo": True,
        "temperature": 0,
        "logprobs": 5,
        "ignore_eos": True,
        "return_tokens_as_token_ids": True,
    }
    flags = ("--max-seq-len-override", 64, "--threads", 1, *flags)
    with serve(folder, *flags, device=device, env=env) as server:
        answer = server.post("/v1/completions", request)["choices"][0]["logprobs"]
    assert len(set(answer["token_logprobs"])) == 27
    return answer


def pack(source, out, *flags, env=None):
    result = run_nibble("checkpoint", "--model", source, "--out", out, *flags, env=env)
    assert result.returncode == 0, result.stderr
    return out


def refusal(folder):
    """Why the folder cannot be run."""
    result = run_nibble("run", "--model", folder, "--max-tokens", 1, "hi", device="cpu")
    assert result.returncode == 1, result.stderr
    return result.stderr


def edit_json(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))
