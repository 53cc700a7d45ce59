"""`nibble chat`, through a pseudo-terminal and through pipes."""

import contextlib
import fcntl
import json
import os
import pty
import select
import signal
import subprocess
import termios
from pathlib import Path

import pytest
from mock_server import mock_server
from nibble_server import NIBBLE, ROOT, TIMEOUT_S, run_nibble, serve
from scripted_model import HELLO

READY = b"\x1b[?2004h"  # The editor turns on bracketed paste once it reads keys.
UP, DOWN, RIGHT, LEFT, HOME, DELETE = (f"\x1b[{end}" for end in ("A", "B", "C", "D", "H", "3~"))


class Terminal:
    def __init__(self, screen, process):
        self.screen = screen
        self.process = process
        self.unread = b""

    def until(self, wanted):
        while wanted not in self.unread:
            assert select.select([self.screen], [], [], TIMEOUT_S)[0], self.unread
            self.unread += os.read(self.screen, 65536)
        shown, self.unread = self.unread.split(wanted, 1)
        return shown.decode()

    def type(self, keys):
        os.write(self.screen, keys.encode())

    def say(self, keys):
        """What is shown until the next prompt."""
        self.type(keys)
        return self.until(READY)


@contextlib.contextmanager
def chat(*flags):
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        [NIBBLE, "chat", *map(str, flags)],
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        env={**os.environ, "NO_COLOR": ""},
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),  # noqa: PLW1509
    )
    os.close(terminal)
    try:
        session = Terminal(screen, process)
        session.until(READY)
        yield session
    finally:
        process.kill()
        process.wait()
        os.close(screen)


def own_server(terminal):
    pid = terminal.process.pid
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


def socket_of(pid):
    held = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # A connection that has just closed.
            held.add(os.readlink(link))
    rows = (row.split() for row in Path("/proc/net/unix").read_text().splitlines())
    return next(Path(row[7]) for row in rows if len(row) > 7 and f"socket:[{row[6]}]" in held)


def event(**delta):
    return f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n"


def test_a_conversation_on_a_terminal(scripted_server):
    with chat("--socket", scripted_server.socket_path) as terminal:
        shown = terminal.say("[hello]\r")
        assert HELLO in shown and "answer 7 at" in shown and "tokens/s" in shown
        shown = terminal.say("[think]<think>\x1b\r\r")
        assert "\x1b[2mTwo\x1b[0m" in shown and "\r\nFour it is." in shown
        shown = terminal.say("[escape]\r")
        assert "\ufffd[2Jred\ufffd" in shown and "\x1b[2J" not in shown
        assert "prompt is too long" in terminal.say("\x1b[200~" + "a" * 2100 + "\x1b[201~\r")
        assert HELLO in terminal.say("[hello]\r")
        assert "/clear" in terminal.say("/help\r")
        assert "none of those in /help" in terminal.say("/nonsense\r")
        terminal.type("\x04")
        assert terminal.process.wait(TIMEOUT_S) == 0
        assert termios.tcgetattr(terminal.screen)[3] & termios.ECHO


def test_keys_edit_the_line():
    edits = [
        (f"wö🌍ld{LEFT}{LEFT}\x7fr{HOME}{DELETE}W\x05!", "Wörld!"),
        ("one two  \x17three", "one three"),
        (f"abcd{LEFT}{LEFT}\x0b{LEFT}\x15{RIGHT}x", "bx"),
        (UP * 9 + DOWN + "?", "one three?"),
        (f"unsent{UP}{DOWN}{DOWN}", "unsent"),
        ("\x1b[200~a\r\n\tb\rc\x1b[201~", "a\n\tb\nc"),
        ("long " * 40 + "\x01so ", "so " + "long " * 40),
    ]
    with mock_server([event(content="ok")]) as server, chat("--server", server.url) as terminal:
        terminal.say("dropped\x03")
        for keys, _ in edits:
            terminal.say(keys + "\r")
    assert [body["messages"][-1]["content"] for body in server.bodies] == [t for _, t in edits]


def test_ctrl_c_hangs_up_and_keeps_what_was_said():
    with (
        mock_server([event(content="So far")], hangs=True) as server,
        chat("--server", server.url) as terminal,
    ):
        for _ in range(2):
            terminal.type("Go\r")
            terminal.until(b"So far")
            assert "[stopped]" in terminal.say("\x03")
            assert server.hang_ups.acquire(timeout=TIMEOUT_S)
    assert [message["content"] for message in server.bodies[1]["messages"]] == [
        "Go",
        "So far",
        "Go",
    ]


def test_history_and_flags_reach_the_server():
    flags = ["--system", 'Be "brief".', "--temperature", 0.5, "--seed", 7, "--max-tokens", 9]
    with mock_server([event(reasoning_content="Hm"), ": wait\n\n", event(content="Yes")]) as server:
        lines = "A\r\n\nB\n/clear\n/think off\nC"
        result = run_nibble("chat", "--server", server.url + "/v1/", *flags, stdin=lines)
    assert (result.returncode, result.stdout) == (0, "Yes\n" * 3)
    first, second, third = server.bodies
    assert (first["temperature"], first["seed"], first["max_tokens"]) == (0.5, 7, 9)
    system = {"role": "system", "content": 'Be "brief".'}
    assert second["messages"] == [
        system,
        {"role": "user", "content": "A"},
        {"role": "assistant", "content": "Yes", "reasoning_content": "Hm"},
        {"role": "user", "content": "B"},
    ]
    assert third["messages"] == [system, {"role": "user", "content": "C"}]
    assert "thinking" not in second and third["thinking"] == {"type": "disabled"}


def test_think_on_overrules_a_server_that_does_not_think():
    with mock_server([event(content="Yes")]) as server:
        run_nibble("chat", "--server", server.url, stdin="/think on\nA")
    assert server.bodies[0]["thinking"] == {"type": "enabled"}


@pytest.mark.parametrize(
    ("word", "sent"),
    [
        ("high", [(None, "high"), ("disabled", None), ("enabled", "high")]),
        ("off", [("disabled", None), ("disabled", None), ("enabled", None)]),
    ],
)
def test_the_effort_goes_with_each_turn_that_thinks(word, sent):
    lines = "A\n/think off\nB\n/think on\nC"
    with mock_server([event(content="Yes")]) as server:
        run_nibble("chat", "--server", server.url, "--reasoning-effort", word, stdin=lines)
    assert sent == [
        (body.get("thinking", {}).get("type"), body.get("reasoning_effort"))
        for body in server.bodies
    ]


def test_its_own_model_takes_the_effort():
    words = ("chat", ROOT / "tests/toy/model", "--threads", 1, "--max-seq-len-override", 256)
    for effort, thinks in [("none", False), ("low", True)]:
        flags = ("--temperature", 0, "--reasoning-effort", effort)
        result = run_nibble(*words, *flags, device="cpu", stdin="What is 12 + 30?\n")
        assert "42" in result.stdout and ("42" in result.stderr.split("[prompt")[0][-40:]) == thinks


def test_an_error_in_the_stream_is_shown_as_text():
    failure = 'data: {"error": {"message": "lost \\u001b[2J"}}\n\n'
    with mock_server([failure]) as server:
        result = run_nibble("chat", "--server", server.url, stdin="Hi\n")
    assert (result.returncode, result.stderr) == (1, "nibble: lost ?[2J\n")


@pytest.mark.parametrize("ending", ["/exit", "kill"])
def test_its_own_server_outlives_ctrl_c_but_not_the_chat(scripted, ending):
    with chat(scripted, "--device", "cpu", "--threads", 1) as terminal:
        child = os.pidfd_open(own_server(terminal))
        os.killpg(terminal.process.pid, signal.SIGINT)
        assert HELLO in terminal.say("[hello]\r")
        if ending == "kill":
            terminal.process.kill()
        else:
            terminal.type("/exit\r")
        assert select.select([child], [], [], TIMEOUT_S)[0]
        os.close(child)


def test_a_model_that_cannot_load_says_why(tmp_path):
    for folder, cause in [(tmp_path / "absent", "absent"), (tmp_path, "config.json")]:
        result = run_nibble("chat", "--model", folder, device="cpu", stdin="Hi\n")
        assert result.returncode == 1 and cause in result.stderr, result.stderr


def test_a_server_that_no_longer_answers_ends_the_chat_before_it_is_gone(scripted):
    with chat(scripted, "--device", "cpu", "--threads", 1) as terminal:
        # What a failing server leaves for a moment: a process and a file, but no service.
        path = socket_of(own_server(terminal))
        path.with_suffix(".stale").touch()
        path.with_suffix(".stale").replace(path)
        try:
            terminal.type("[hello]\r")
            assert "loaded in" not in terminal.until(b"the model has stopped")
            assert terminal.process.wait(TIMEOUT_S) == 1
        finally:
            path.unlink()


def test_a_signal_that_kills_its_own_server_is_named(scripted):
    with chat(scripted, "--device", "cpu", "--threads", 1) as terminal:
        path = socket_of(own_server(terminal))
        os.kill(own_server(terminal), signal.SIGKILL)
        path.unlink()
        terminal.type("[hello]\r")
        terminal.until(b"signal 9 ended the model")
        assert terminal.process.wait(TIMEOUT_S) == 1


def test_a_key_is_sent_and_a_missing_one_named(scripted):
    with serve(scripted, "--api-key", "secret", "--threads", 1) as server:
        words = ("chat", "--socket", server.socket_path)
        assert "set FREETOKEN_API_KEY" in run_nibble(*words).stderr
        result = run_nibble(*words, env={"FREETOKEN_API_KEY": "secret"}, stdin="[hello]")
        assert result.stdout == HELLO + "\n"


def test_mistakes_are_named(tmp_path):
    absent = tmp_path / "socket"
    for flags, status, message in [
        (["--socket", absent], 1, "start `nibble serve`"),
        (["--socket", absent, "--model", "m"], 2, "or else --server"),
        (["--socket", absent, "--vram", "8G"], 2, "--vram needs --model"),
        (["--socket", absent, "--api-key", "a\nb"], 2, "printable ASCII"),
        (["--server", "https://"], 2, "there is no TLS"),
    ]:
        result = run_nibble("chat", *flags)
        assert result.returncode == status and message in result.stderr
