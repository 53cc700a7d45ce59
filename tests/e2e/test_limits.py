"""The limits of docs/limits.md, apart from those on framing and queueing, in test_http.py."""

import contextlib
import shutil

import pytest
from nibble_server import capped, is_sanitized, serve
from scripted_model import HELLO
from test_api import CHAT, complete, user
from test_http import ENDLESS, HEALTH, MAX_CONNECTIONS, Client, post
from test_toy import MODEL

COUNT = "/v1/messages/count_tokens"
MOST_COUNTED = 1 << 20
needs_cap = pytest.mark.skipif(is_sanitized(), reason="a sanitizer cannot start under `ulimit -v`")


def message(server, path, body, status):
    return server.post(path, body, status)["error"]["message"]


def test_json_may_nest_256_deep(scripted_server):
    def nested(depth):
        return b'{"prompt": "[hello]", "x": %s%s}' % (b"[" * (depth - 1), b"]" * (depth - 1))

    scripted_server.post("/v1/completions", nested(256))
    assert "256" in message(scripted_server, "/v1/completions", nested(257), 400)


def test_a_schema_may_be_deep_but_not_endlessly(scripted_server):
    def request(schema):
        form = {"type": "json_schema", "json_schema": {"schema": schema}}
        return {"prompt": "a", "max_tokens": 1, "response_format": form}

    def nested(depth):
        return {"type": "array", "items": nested(depth - 1)} if depth else {"type": "null"}

    scripted_server.post("/v1/completions", request(nested(50)))
    assert "256" in message(scripted_server, "/v1/completions", request(nested(300)), 400)
    chain = {str(i): {"$ref": f"#/$defs/{i + 1}"} for i in range(20000)} | {"20000": {}}
    scripted_server.post("/v1/completions", request({"$ref": "#/$defs/0", "$defs": chain}), 400)


def test_counting_gives_up_on_a_huge_text(scripted_server):
    """Each letter is a token, and each of these words a piece."""
    fits, huge = "a " * (MOST_COUNTED // 2), "a " * (MOST_COUNTED * 4)
    assert len(scripted_server.post("/tokenize", {"content": fits})["tokens"]) == MOST_COUNTED
    assert scripted_server.post(COUNT, {"messages": user(fits[:200000])})["input_tokens"] > 200000
    for path, body in ("/tokenize", {"content": huge}), (COUNT, {"messages": user(huge)}):
        words = message(scripted_server, path, body, 400).split("at least ")[1].split()
        assert MOST_COUNTED < int(words[0]) < MOST_COUNTED + 10


@pytest.mark.parametrize(
    ("path", "fields", "name"),
    [
        ("/v1/completions", {"prompt": ["a"] * 2049}, "prompt"),
        (CHAT, {"stop": ["a"] * 65}, "stop"),
        (CHAT, {"stop": "a" * 1025}, "stop"),
        (CHAT, {"stop_token_ids": [1] * 1025}, "stop_token_ids"),
        (CHAT, {"model": "m" * 1025}, "model"),
    ],
)
def test_long_fields_are_refused_by_name(scripted_server, path, fields, name):
    assert message(scripted_server, path, {"messages": user("Hi")} | fields, 400).startswith(name)


def test_a_turn_has_at_most_256_calls(scripted_server):
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [*user("Hi"), {"role": "assistant", "tool_calls": [call] * 257}]
    assert "256" in message(scripted_server, "/apply-template", {"messages": messages}, 400)


def looping(body):
    return "{% for a in range(99999) %}{% for b in range(99999) %}" + body + "{% endfor %}" * 2


@pytest.mark.parametrize(
    ("template", "status", "cause"),
    [
        (looping(""), 400, "too many steps"),
        (looping("a" * 10000), 413, "outgrew the memory"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", 400, "1000 levels"),
    ],
    ids=["steps", "output", "depth"],
)
def test_a_runaway_template_is_stopped(scripted, tmp_path, template, status, cause):
    folder = shutil.copytree(scripted, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(template)
    with serve(folder, launcher=capped(4)) as server:  # Its limits are quicker to reach.
        assert cause in message(server, CHAT, {"messages": user("Hi")}, status)
        assert complete(server, "[hello]")["text"] == HELLO


@needs_cap
def test_a_limit_on_address_space_lowers_the_others(scripted):
    with serve(scripted, "--time-slice", 0, launcher=capped(4)) as server:
        assert "8 requests, with bodies of up to 4 MiB" in server.log()
        assert "4 MiB" in message(server, "/tokenize", bytes((4 << 20) + 1), 413)
        wordy = {**ENDLESS, "logprobs": 20}
        assert "32 MiB" in message(server, "/v1/completions", wordy, 413)
        with contextlib.ExitStack() as stack:
            for _ in range(8):
                stack.enter_context(Client(server, post({**ENDLESS, "stream": True}))).response()
            assert "at most 8" in message(server, "/v1/completions", ENDLESS, 503)


@needs_cap
def test_the_toy_answers_within_4_gib_of_address_space():
    with serve(MODEL, launcher=capped(4)) as server:
        reply = server.post(CHAT, {"messages": user("What is 12 + 30?"), "temperature": 0})
    assert "42" in reply["choices"][0]["message"]["content"]


@pytest.fixture(scope="module")
def impatient(scripted):
    with serve(scripted, "--client-timeout", 0.5) as server:
        yield server


@pytest.mark.parametrize("sent", [10, -5], ids=["head", "body"])
def test_a_client_that_stops_sending_gets_408(impatient, sent):
    with Client(impatient, post({"prompt": "[hello]"})[:sent]) as client:
        assert "too slowly" in client.answer(408)["error"]["message"]


def test_a_trickle_gets_408(impatient):
    start = len(impatient.log())
    with Client(impatient, post(bytes(1 << 20))[:100]) as client:

        def trickles_until_refused():
            client.socket.sendall(b" ")
            return "/v1/completions 408" in impatient.log()[start:]

        impatient.wait_until(trickles_until_refused)
        client.answer(408)


def test_a_client_that_stops_reading_is_dropped_and_frees_the_engine(impatient):
    with Client(impatient, post({**ENDLESS, "stream": True})):
        impatient.wait_until(lambda: impatient.get("/v1/stats")["requests"]["cancelled"] == 1)


def test_with_every_connection_busy_the_next_gets_503(scripted):
    with serve(scripted) as server, contextlib.ExitStack() as stack:
        for _ in range(MAX_CONNECTIONS):
            # The answer to the first request shows that the start of the second has been read.
            stack.enter_context(Client(server, HEALTH + b"GET /hea")).answer()
        with server.connect() as refused:
            assert refused.recv(100).startswith(b"HTTP/1.1 503")
