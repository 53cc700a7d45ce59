"""The recorded conversations of real agents, replayed against the prefix cache."""

import json
import struct

import pytest
from nibble_server import serve
from test_agent_prompts import CHAT, TEXT, write_qwen_folder
from test_prefix_cache import TITLE, next_row
from test_restarts import SNAPSHOT, assert_close, files

pytestmark = pytest.mark.skipif(not TEXT.exists(), reason="needs the shared data")
FLAGS = ("--threads", 1, "--max-output-tokens", 2)
GREEDY = {"temperature": 0}  # A sampled answer could end early.
OPENING = 2  # "<think>\n", which a client's copy of the answer may change.


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    layers = ["linear_attention", "full_attention"]
    return write_qwen_folder(tmp_path_factory.mktemp("qwen3.8"), layers)


@pytest.fixture(scope="module")
def cold(folder):
    with serve(folder, *FLAGS, "--prefix-cache-mem", 0) as server:
        yield server


def replay(server, recorded):
    """The prompt's tokens, and how many of them were cached."""
    body = json.loads(recorded["body"]) | GREEDY
    if "max_tokens" in body:
        body["max_tokens"] = 2
    if recorded["path"] == CHAT:
        usage = server.stream(CHAT, body)[-1]["usage"]
        assert usage["completion_tokens"] == 2
        return usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]
    events = server.named_events(recorded["path"], body)
    if events[-1]["type"] == "response.incomplete":
        usage = events[-1]["response"]["usage"]
        return usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]
    assert events[-1]["type"] == "message_stop"
    usage = events[-2]["usage"]
    cached = usage["cache_read_input_tokens"]
    return usage["input_tokens"] + cached, cached


def longest_sequence(state):
    """Two of the dialects show neither ids nor log-probabilities, but state files have the ids."""
    pages, ends = {}, []
    for path in files(state):
        data = path.read_bytes()
        kind, _, name, parent, count = struct.unpack_from("<IQQQI", data, 12)
        pages[name] = parent, list(struct.unpack_from(f"<{count}I", data, 56))
        ends += [name] * (kind == SNAPSHOT)

    def tokens(name):
        return tokens(pages[name][0]) + pages[name][1] if name else []

    return max(map(tokens, ends), key=len)


@pytest.mark.parametrize("client", ["claude-code", "codex", "opencode"])
def test_each_recorded_turn_runs_only_what_is_new(client, folder, cold, tmp_path):
    [path] = (TEXT / "requests").glob(f"{client}-*.jsonl")
    requests = [json.loads(line) for line in path.read_text().splitlines()]
    with serve(folder, *FLAGS, "--state-dir", tmp_path) as server:
        turns = []
        for recorded in requests:
            turns.append(replay(server, recorded))
            server.post(CHAT, TITLE | GREEDY)
    turns = turns[client == "opencode" :]  # Its first request is for a title.
    for (before, _), (_, cached) in zip(turns, turns[1:], strict=False):
        assert cached >= before - OPENING, turns

    # The last state has been through every one of those resumptions.
    tokens = [*longest_sequence(tmp_path), 5]
    with serve(folder, *FLAGS, "--state-dir", tmp_path) as server:
        row, cached = next_row(server, tokens)
    assert cached == len(tokens) - 1 >= turns[-1][0]
    assert_close(row, next_row(cold, tokens)[0])
