"""Starts `nibble serve` for a benchmark, and asks it through its Unix socket."""

import argparse
import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NIBBLE = os.environ.get("NIBBLE_BINARY", str(ROOT / "build/nibble"))


def parse_with_flags(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[str]]:
    """The script's own options, and the flags after "--", which are nibble's."""
    words = sys.argv[1:]
    cut = words.index("--") if "--" in words else len(words)
    return parser.parse_args(words[:cut]), words[cut + 1 :]


@contextlib.contextmanager
def ask(path: str, route: str, body: object = None) -> Iterator[http.client.HTTPResponse]:
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.connect(path)
        connection.request("POST" if body else "GET", route, json.dumps(body) if body else None)
        with connection.getresponse() as response:
            yield response


@contextlib.contextmanager
def post(path: str, route: str, body: object) -> Iterator[http.client.HTTPResponse]:
    """A refusal ends the program."""
    with ask(path, route, body) as response:
        if response.status != http.client.OK:
            sys.exit(json.load(response)["error"]["message"])
        yield response


def is_ready(path: str) -> bool:
    with contextlib.suppress(OSError), ask(path, "/health") as response:
        return response.status == http.client.OK
    return False


@contextlib.contextmanager
def started(model: str, flags: list[str]) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Gives the socket of a server that is ready, and its process."""
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/socket"
        command = [NIBBLE, "serve", "--model", model, "--socket", path, *flags]
        with subprocess.Popen(command) as server:
            try:
                while not is_ready(path):
                    if server.poll() is not None:
                        sys.exit("the server ended")
                    time.sleep(0.01)
                yield path, server
            finally:
                server.terminate()


@contextlib.contextmanager
def serving(model: str, flags: list[str]) -> Iterator[str]:
    with started(model, flags) as (path, _):
        yield path
