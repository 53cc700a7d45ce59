"""Runs build/nibble for a test, and talks to it with the standard library alone."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NIBBLE = Path(os.environ.get("NIBBLE_BINARY", ROOT / "build/nibble"))
TIMEOUT_S = 300


def device_flags(device):
    """`device` is "cpu", "sim" (the GPU simulator) or "gpu" (the real driver)."""
    return ["--device", {"cpu": "cpu", "sim": "cuda", "gpu": "cuda"}[device]]


def device_environment(device, extra=None):
    simulator = {"LD_LIBRARY_PATH": str(ROOT / "build/sim")} if device == "sim" else {}
    return {**os.environ, **simulator, **(extra or {})}


def is_sanitized():
    return re.search(rb"__[at]san_init", NIBBLE.read_bytes()) is not None


def capped(gib):
    """A launcher that limits address space, but not for a sanitizer, which reserves terabytes."""
    return () if is_sanitized() else ("sh", "-c", f'ulimit -v {gib << 20}; exec "$@"', "sh")


def run_nibble(*arguments, device=None, env=None, stdin=""):
    """Runs one command to its end."""
    flags = device_flags(device) if device else []
    return subprocess.run(
        [NIBBLE, *map(str, arguments), *flags],
        env=device_environment(device, env),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
        check=False,
    )


class Server:
    def __init__(self, process, socket_path, log_path, port=None):
        self.process = process
        self.port = port
        self.socket_path = socket_path
        self.log_path = log_path

    def log(self):
        return self.log_path.read_text()

    def over_tcp(self):
        """The same server, started with --port 0, reached through the port that it logged."""
        port = re.search(r"listening on http://127\.0\.0\.1:(\d+)", self.log())[1]
        return Server(self.process, self.socket_path, self.log_path, int(port))

    def connect(self):
        if self.port:
            return socket.create_connection(("127.0.0.1", self.port), TIMEOUT_S)
        client = socket.socket(socket.AF_UNIX)
        client.settimeout(TIMEOUT_S)
        try:
            client.connect(str(self.socket_path))
        except OSError:
            client.close()
            raise
        return client

    def http(self):
        """A connection that closes at the end of a `with`."""
        connection = http.client.HTTPConnection("localhost")
        connection.sock = self.connect()
        return contextlib.closing(connection)

    def ask(self, method, path, body=None, headers=None):
        """The response, with its bytes in `body`. Ours is bytes, or a value to send as JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        with self.http() as connection:
            connection.request(method, path, body, headers or {"Content-Type": "application/json"})
            response = connection.getresponse()
            response.body = response.read()
            return response

    def request(self, method, path, body=None):
        """The status and the body's bytes."""
        response = self.ask(method, path, body)
        return response.status, response.body

    def get(self, path, expect=200):
        """The parsed answer, which must have the status `expect`."""
        return json.loads(self._expect(expect, "GET", path, None))

    def post(self, path, body, expect=200):
        """The parsed answer, which must have the status `expect`."""
        return json.loads(self._expect(expect, "POST", path, body))

    def stream(self, path, body):
        """The parsed events of a streamed answer, which must end in [DONE]."""
        answer = self._expect(200, "POST", path, {**body, "stream": True})
        events = [line[6:] for line in answer.split(b"\n") if line.startswith(b"data: ")]
        assert events[-1] == b"[DONE]", events[-1]
        return [json.loads(event) for event in events[:-1]]

    def named_events(self, path, body):
        """The parsed events of a stream in which each has an `event:` line with its type."""
        answer = self._expect(200, "POST", path, {**body, "stream": True}).decode()
        found = [
            re.fullmatch(r"event: (.+)\ndata: (.+)", text) for text in answer.split("\n\n")[:-1]
        ]
        events = [json.loads(match[2]) for match in found]
        assert [match[1] for match in found] == [event["type"] for event in events]
        return events

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_S
        while time.monotonic() < deadline:
            assert self.process.poll() is None, f"the server exited:\n{self.log()}"
            with contextlib.suppress(OSError, http.client.HTTPException):
                if condition():
                    return
            time.sleep(0.02)
        raise TimeoutError(f"waited in vain; the server's log:\n{self.log()}")

    def wait_until_healthy(self):
        self.wait_until(lambda: self.request("GET", "/health")[0] == 200)

    def stop(self):
        """The exit status."""
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()

    def _expect(self, expect, method, path, body):
        try:
            status, answer = self.request(method, path, body)
        except (OSError, http.client.HTTPException) as error:
            raise AssertionError(f"no answer; the server's log:\n{self.log()}") from error
        assert status == expect, (status, answer)
        return answer


@contextlib.contextmanager
def serve(
    model,
    *flags,
    device="cpu",
    env=None,
    socket_path=None,
    wait=True,
    launcher=(),
    fds=(),
    program=NIBBLE,
):
    """Yields a healthy Server on a Unix socket of its own, and stops it afterwards."""
    with tempfile.TemporaryDirectory(prefix="nibble-") as folder:
        socket_path = socket_path or Path(folder) / "socket"
        log_path = Path(folder) / "log"
        command = [*launcher, program, "serve", "--model", model, "--socket", socket_path]
        with log_path.open("w") as log:
            process = subprocess.Popen(
                [str(word) for word in (*command, *device_flags(device), *flags)],
                env=device_environment(device, env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=fds,
            )
        server = Server(process, socket_path, log_path)
        try:
            if wait:
                server.wait_until_healthy()
            yield server
        finally:
            server.stop()
