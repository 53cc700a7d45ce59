"""HTTP framing, queueing and cancellation, through raw sockets of both kinds."""

import contextlib
import http.client
import json

import pytest
from scripted_model import HELLO

HELLO_BODY = b'{"prompt": "[hello]"}'
HEALTH = b"GET /health HTTP/1.1\r\n\r\n"
ENDLESS = {"prompt": ["a"] * 2048}  # Four million tokens.
MAX_REQUESTS = 64
MAX_CONNECTIONS = 512
MAX_BODY_BYTES = 32 << 20


def post(body, path="/v1/completions", version="1.1", headers=""):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {path} HTTP/{version}\r\n{headers}cOnTeNt-LeNgTh: {len(body)}\r\n\r\n"
    return head.encode() + body


class Client:
    """Reads one response after another from a connection, with the standard library's parser."""

    def __init__(self, server, request=b""):
        self.socket = server.connect()
        self.file = self.socket.makefile("rb")
        self.socket.sendall(request)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()
        self.socket.close()

    def makefile(self, _mode):
        return self

    def __getattr__(self, name):
        return getattr(self.file, name)

    def close(self):
        """A finished response calls this; the connection goes on."""

    def flush(self):
        pass

    def response(self, method=None):
        response = http.client.HTTPResponse(self, method=method)
        response.begin()
        return response

    def answer(self, status=200):
        response = self.response()
        assert response.status == status
        return json.loads(response.read())

    def text(self):
        return self.answer()["choices"][0]["text"]


@pytest.fixture
def server(either_socket):
    return either_socket


def await_first_event(stream):
    """Keep-alives come before it on a slow machine."""
    assert next(line for line in stream if line.strip() and line[:1] != b":").startswith(b"data: ")


@contextlib.contextmanager
def engine_kept_busy(server):
    with Client(server, post({**ENDLESS, "stream": True})) as client:
        await_first_event(client.response())
        yield


def streamed_text(body):
    *events, done, _ = body.split(b"\n\n")
    assert done == b"data: [DONE]"
    data = [event[6:] for event in events if not event.startswith(b":")]
    return "".join(json.loads(event)["choices"][0]["text"] for event in data)


def test_pipelined_requests_are_answered_in_order_on_one_connection(server):
    requests = [
        post(HELLO_BODY, "/v1/completions?beta=true"),
        post(HELLO_BODY, "/nowhere"),
        post({"prompt": "[hello]", "stream": True}),
        b"GET /v1/completions HTTP/1.1\r\n\r\n",
        post(b"{"),
        b"HEAD /health HTTP/1.1\r\n\r\n",
        b"GET /health HTTP/1.1\r\nX-Empty:\r\nConnection: close\r\n\r\n",
    ]
    with Client(server, b"".join(requests)) as client:
        assert client.text() == HELLO
        assert "/nowhere" in client.answer(404)["error"]["message"]
        stream = client.response()
        assert stream.headers["Content-Type"] == "text/event-stream"
        assert streamed_text(stream.read()) == HELLO
        wrong_method = client.response()
        assert (wrong_method.status, wrong_method.headers["Allow"]) == (405, "POST")
        assert "takes POST" in json.loads(wrong_method.read())["error"]["message"]
        client.answer(400)
        assert client.response("HEAD").status == 200
        assert client.answer()["status"] == "ok"
        assert client.read() == b""


def test_a_chunked_body_may_arrive_a_byte_at_a_time(server):
    request = b"POST /v1/completions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    request += b"a;note=1\r\n%s\r\nB\r\n%s\r\n" % (HELLO_BODY[:10], HELLO_BODY[10:])
    with Client(server) as client, Client(server) as other:
        for byte in request + b"0\r\nX-Trailer: 1\r\n\r\n":
            client.socket.sendall(bytes([byte]))
            other.socket.sendall(HEALTH)  # By its answer, the server has read the byte.
            other.answer()
        assert client.text() == HELLO


def test_expect_gets_100_before_the_body(server):
    request = post(HELLO_BODY, headers="Expect: 100-Continue\r\n")
    with Client(server, request.removesuffix(HELLO_BODY)) as client:
        assert client.readline() + client.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.socket.sendall(HELLO_BODY)
        assert client.text() == HELLO


def test_an_offer_to_upgrade_is_ignored(server):
    request = post(HELLO_BODY, headers="Connection: Upgrade\r\nUpgrade: h2c\r\n")
    with Client(server, request * 2) as client:
        assert (client.text(), client.text()) == (HELLO, HELLO)


def test_http_1_0_gets_no_chunks_and_a_closed_connection(server):
    with Client(server, post({"prompt": "[hello]", "stream": True}, version="1.0")) as client:
        head, body = client.read().split(b"\r\n\r\n")
    assert b"chunked" not in head and streamed_text(body) == HELLO


def test_a_body_may_fill_the_limit(server):
    with Client(server, post(HELLO_BODY.ljust(MAX_BODY_BYTES))) as client:
        assert client.text() == HELLO


def oversized_chunk():
    head = b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    return head + b"%x\r\n" % (2 * MAX_BODY_BYTES) + bytes(MAX_BODY_BYTES + 100000)


@pytest.mark.parametrize(
    ("make_request", "status"),
    [
        (lambda: b"hello there\r\n\r\n", 400),
        (lambda: post(HELLO_BODY, headers="Content-Length: 1\r\n"), 400),
        (lambda: post(HELLO_BODY, headers=f"Cookie: {'a' * 40000}\r\n"), 431),
        (lambda: post(bytes(MAX_BODY_BYTES + 1)), 413),
        (oversized_chunk, 413),
    ],
)
def test_bad_framing_gets_an_error_and_a_closed_connection(server, make_request, status):
    with Client(server, make_request()) as client:
        assert client.answer(status)["error"]["message"]
        assert client.read() == b""
    server.get("/health")


def test_requests_wait_their_turn_and_a_closed_connection_gives_it_up(server):
    with contextlib.ExitStack() as later:
        with engine_kept_busy(server), Client(server, post(ENDLESS)):
            # The text thread takes requests in order, so the second endless one is queued by now.
            assert server.post("/tokenize", {"content": "a"}) == {"tokens": [97]}
            server.post("/v1/completions", {"prompt": ""}, expect=400)
            waiting = later.enter_context(Client(server, post(HELLO_BODY)))
        assert waiting.text() == HELLO


def test_closing_cancels_an_answer_that_is_not_streamed(server):
    with Client(server, post(ENDLESS)):
        server.post("/tokenize", {"content": "a"})
    assert server.post("/v1/completions", HELLO_BODY)["choices"][0]["text"] == HELLO


def test_a_waiting_stream_hears_comments(scripted_server):
    request = post({"prompt": "[hello]", "stream": True})
    with contextlib.ExitStack() as later:
        with engine_kept_busy(scripted_server):
            response = later.enter_context(Client(scripted_server, request)).response()
            assert response.readline() + response.readline() == b": keep-alive\n\n"
        assert streamed_text(response.read()) == HELLO


def test_a_client_that_does_not_read_holds_up_nobody(server):
    # About 12 MB, more than sockets buffer.
    request = {"prompt": ["a"] * 100, "max_tokens": 100, "model": "m" * 1024, "stream": True}
    with Client(server, post(request)) as slow:
        response = slow.response()
        assert server.post("/v1/completions", HELLO_BODY)["choices"][0]["text"] == HELLO
        assert streamed_text(response.read()) == "z" * 10000


def test_a_full_queue_is_a_503_until_there_is_room(server):
    with engine_kept_busy(server):
        with contextlib.ExitStack() as clients:
            for _ in range(MAX_REQUESTS - 1):
                request = post({"prompt": "a", "stream": True})
                assert clients.enter_context(Client(server, request)).response().status == 200
            refused = clients.enter_context(Client(server, post(HELLO_BODY))).response()
            assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
            assert server.get("/health", expect=503)["status"] == "overloaded"
        server.wait_until_healthy()


def test_idle_connections_make_way_for_new_ones(server):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(server)) for _ in range(MAX_CONNECTIONS + 1)]
        server.get("/health")
        assert clients[0].read() == b""
        clients[-1].socket.sendall(HEALTH)
        assert clients[-1].answer()["status"] == "ok"


def test_an_unknown_route_gets_advice_that_fits(scripted_server):
    def advice(path):
        return scripted_server.post(path, {}, expect=404)["error"]["message"]

    assert "there is /v1/chat/completions; OpenAI clients" in advice("/chat/completions")
    assert "there is /v1/messages; OpenAI clients" in advice("/v1/v1/messages")
    assert "base URL" not in advice("/v1/embeddings")
    assert advice("/v1/embeddings").endswith(", /v1/admin/prepare-stop")
