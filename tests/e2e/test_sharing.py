"""Requests that take turns. The slice is so short that every pass ends one, whatever the clock."""

import contextlib
import shutil

import pytest
from nibble_server import serve
from scripted_model import HELLO
from test_api import CHAT, complete, user
from test_formats import json_format
from test_http import Client, await_first_event, post
from test_images import FIRST, SECOND
from test_images import part as image_part
from test_prefix_cache import make_embedding_nan
from test_toy import MODEL

RESTLESS = ("--time-slice", 1e-9, "--threads", 1)
SMALL = ("--max-seq-len-override", 128, "--max-prefill-length", 8, "--moe-strategy", "offload")
RIVAL = {"prompt": [[9, 8, 7]] * 2048, "ignore_eos": True, "stream": True}
SAMPLED = {
    "prompt": list(range(10, 37)),
    "max_tokens": 10,
    "ignore_eos": True,
    "logprobs": 2,
    "seed": 5,
    "temperature": 1.5,
    "top_p": 0.8,
    "presence_penalty": -2,
    "frequency_penalty": 0.7,
    "repetition_penalty": 1.1,
}


def wait_until_idle(server):
    server.wait_until(lambda: server.get("/v1/stats")["requests"]["active"] == 0)


@contextlib.contextmanager
def rival(server, request=RIVAL):
    """An answer that goes on for longer than any test."""
    with Client(server, post(request)) as client:
        stream = client.response()
        await_first_event(stream)
        yield stream
    wait_until_idle(server)


def latest_record(server):
    return server.get("/v1/requests?limit=1")["entries"][0]


@pytest.mark.parametrize("name", ["flash-next-mxfp8", "qwen3"])
def test_a_parked_answer_has_the_bits_of_an_uninterrupted_one(name, device, checkpoint):
    with serve(checkpoint(name), *RESTLESS, *SMALL, device=device) as server:
        alone = server.post("/v1/completions", SAMPLED)
        assert latest_record(server)["parks"] == 0
        server.post("/v1/cache/rebuild", {})
        with rival(server):
            shared = server.post("/v1/completions", SAMPLED)
            assert latest_record(server)["parks"] > SAMPLED["max_tokens"]  # So in prefill too.
    assert (shared["choices"], shared["usage"]) == (alone["choices"], alone["usage"])


# An answer is parked between passes, and how many tokens a pass drafts depends on the clock.
@pytest.mark.parametrize(("drafts", "least_parks"), [("off", 5), ("auto", 1)])
def test_a_parked_chat_keeps_its_reasoning_budget(drafts, least_parks):
    thinking = {"type": "enabled", "budget_tokens": 4}
    request = {"messages": user("What is 12 + 30?"), "thinking": thinking, "temperature": 0}
    request["max_tokens"] = 30
    flags = ("--max-seq-len-override", 256, "--speculative-algorithm", drafts)
    with serve(MODEL, *RESTLESS, *flags) as server:
        alone = server.post(CHAT, request)
        with rival(server):
            shared = server.post(CHAT, request)
            assert latest_record(server)["parks"] >= least_parks
    assert shared["choices"] == alone["choices"]


def test_parked_choices_keep_their_images_and_their_format(vision_checkpoint):
    words = {"type": "array", "items": {"enum": ["a", "b"]}, "minItems": 99}
    request = {"messages": user([image_part(FIRST), image_part(SECOND)]), "n": 2, "seed": 1}
    request |= {"response_format": json_format(words), "max_tokens": 8, "logprobs": True}
    with serve(vision_checkpoint("qwen3.5-dense"), *RESTLESS, *SMALL) as server:
        alone = server.post(CHAT, request)
        server.post("/v1/cache/rebuild", {})
        with rival(server):
            shared = server.post(CHAT, request)
            assert latest_record(server)["parks"] > 2 * request["max_tokens"]
    assert shared["choices"] == alone["choices"]


def test_many_long_answers_all_go_on_beside_a_short_one(scripted):
    endless = {"prompt": ["a"] * 2048, "stream": True}
    with serve(scripted, *RESTLESS) as server, contextlib.ExitStack() as stack:
        streams = [stack.enter_context(Client(server, post(endless))).response() for _ in range(8)]
        assert complete(server, "[hello]")["text"] == HELLO
        for stream in streams:
            assert stream.read(20000).count(b'"z"') > 50


def test_a_short_request_gets_its_turn_with_the_default_slice(scripted):
    with serve(scripted) as server, rival(server, {"prompt": ["a"] * 2048, "stream": True}):
        assert complete(server, "[hello]")["text"] == HELLO


@pytest.mark.parametrize("memory", ["0", "4K"])
def test_an_answer_whose_state_cannot_be_kept_is_not_parked(memory, checkpoint):
    flags = (*RESTLESS, *SMALL, "--prefix-cache-mem", memory)
    with serve(checkpoint("flash-next-mxfp8"), *flags) as server:
        alone = server.post("/v1/completions", SAMPLED)
        server.post("/v1/cache/rebuild", {})
        with rival(server):  # It gives way between its choices.
            shared = server.post("/v1/completions", SAMPLED)
            assert latest_record(server)["parks"] == 0
    assert shared["choices"] == alone["choices"]


def test_parked_answers_survive_a_cache_with_room_for_few(checkpoint):
    folder = checkpoint("flash-next-mxfp8")
    requests = [SAMPLED | {"prompt": [first, *SAMPLED["prompt"]]} for first in range(1, 7)]
    with serve(folder, *RESTLESS, *SMALL) as server:
        alone = [server.post("/v1/completions", request)["choices"] for request in requests]
        room = server.get("/v1/cache/status")["prefix_cache"]["used_bytes"] // 6
    with serve(folder, *RESTLESS, *SMALL, "--prefix-cache-mem", f"{room // 1024}K") as server:
        with rival(server), contextlib.ExitStack() as stack:
            clients = [stack.enter_context(Client(server, post(request))) for request in requests]
            assert [client.answer()["choices"] for client in clients] == alone
        assert any(entry["parks"] for entry in server.get("/v1/requests")["entries"][:-1])


def test_closed_connections_leave_nothing_held(checkpoint):
    with serve(checkpoint("flash-next-mxfp8"), *RESTLESS, *SMALL) as server:
        with rival(server):
            for _ in range(5):
                with Client(server, post(RIVAL)) as client:
                    client.response().readline()
        assert server.post("/v1/cache/rebuild", {})["prefix_cache"]["used_bytes"] == 0
        assert server.get("/v1/stats")["requests"]["cancelled"] == 6


def test_a_nan_in_another_request_spares_a_parked_one(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("qwen3.5-moe"), tmp_path / "model")
    make_embedding_nan(folder, 200)
    request = SAMPLED | {"max_tokens": 60, "stop_token_ids": [200]}
    with serve(folder, *RESTLESS, *SMALL) as server:
        alone = server.post("/v1/completions", request)
        server.post("/v1/cache/rebuild", {})
        busy = RIVAL | {"stop_token_ids": [200]}
        with rival(server, busy), Client(server, post(request)) as client:
            for _ in range(3):
                server.post("/v1/completions", {"prompt": [10, 11, 200]}, 500)
            assert client.answer()["choices"] == alone["choices"]
