"""Runs a scenario with one call failed, and judges what the server does."""

import collections
import contextlib
import dataclasses
import http.client
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tests.e2e.nibble_server import ROOT, Server, run_nibble, serve
from tests.faults.scenarios import SCENARIOS, Body, flags_of, write_model

FAULTY = os.environ.get("NIBBLE_FAULTY_BINARY", ROOT / "build/nibble-faulty")
PATIENCE_S = 60
# The CPU's experts round otherwise than the GPU's; test_strategies.py has the bound.
TOLERANCE = 2**-6
# The first is tried at every call, and the others once for each stack.
READ_MANNERS = {
    "io_uring": ("error", "end", "short", "refused"),
    "pread": ("error", "end", "short", "interrupted"),
    "read": ("error", "end", "short", "interrupted"),
    "read-setting": ("error",),
}
DRIVER_MANNERS = ("refused", "lost")
NOT_REACHED = "not reached"  # Timing decides which thread makes a call, and how often one polls.


@dataclasses.dataclass(frozen=True)
class Call:
    name: str
    site: str
    stack: str
    earlier: int  # Calls from the same stack.

    def kind(self) -> str:
        return self.name if self.name in READ_MANNERS else "driver"

    def manners(self) -> tuple[str, ...]:
        return READ_MANNERS.get(self.name, DRIVER_MANNERS)

    def is_named_in(self, message: str) -> bool:
        if self.name in READ_MANNERS:
            return bool(re.search(r"/\S+.*(Input/output error|shrank|shrunk)", message))
        return bool(re.search(r"cu\w+ failed: .*CUDA error", message))


@dataclasses.dataclass
class Answer:
    text: str = ""
    logprobs: list[float] = dataclasses.field(default_factory=list)
    error: str = ""

    def begins(self, whole: "Answer") -> bool:
        pairs = zip(self.logprobs, whole.logprobs, strict=False)
        return whole.text.startswith(self.text) and all(abs(a - b) <= TOLERANCE for a, b in pairs)


def ask(server: Server, body: Body) -> Answer:
    path = "/v1/chat/completions" if "messages" in body else "/v1/completions"
    status, data = server.request("POST", path, body)
    if status != 200:
        return Answer(error=json.loads(data)["error"]["message"])
    answer = Answer()
    for event in map(json.loads, re.findall(rb"^data: (\{.*)", data, re.M)):
        if "error" in event:
            answer.error = event["error"]["message"]
            break
        choice = event["choices"][0]
        scores = choice.get("logprobs") or {}
        answer.text += choice.get("text") or choice.get("delta", {}).get("content") or ""
        answer.logprobs += scores.get("token_logprobs", [])
        answer.logprobs += [entry["logprob"] for entry in scores.get("content", [])]
    assert answer.error or data.rstrip().endswith(b"[DONE]"), "a stream just ends"
    return answer


def starts(server: Server) -> bool:
    deadline = time.monotonic() + PATIENCE_S
    while server.process.poll() is None:
        with contextlib.suppress(OSError, http.client.HTTPException):
            if server.request("GET", "/health")[0] == 200:
                return True
        assert time.monotonic() < deadline, "start-up hangs"
        time.sleep(0.02)
    return False


class Sweep:
    """Runs the scenario once without a fault, for its calls and its answers."""

    def __init__(self, name: str, folder: Path) -> None:
        self.scenario = SCENARIOS[name]
        self.model = folder / "model"
        self.model.mkdir(parents=True, exist_ok=True)
        write_model(self.scenario.model, self.model)
        self.flags = flags_of(self.scenario, self.model)
        self.saved_state = folder / "state"
        if self.scenario.saved:
            with self.serve({}, self.saved_state) as server:
                assert starts(server) and not ask(server, self.scenario.saved).error, server.log()
        listing = {"NIBBLE_FAULT_LIST": str(folder / "calls")}
        with self.own_state() as state, self.serve(listing, state) as server:
            assert starts(server), server.log()
            self.answers = [ask(server, body) for body in self.scenario.requests]
            assert all(answer.text and not answer.error for answer in self.answers), self.answers
            server.stop()
            plan = run_nibble("inspect", self.model, *self.flags, device=self.scenario.device)
            shown = plan.stdout + server.log()
            assert re.search(self.scenario.shown, shown, re.S), shown
        seen: collections.Counter[str] = collections.Counter()
        self.calls = []
        for call, site, stack in map(str.split, (folder / "calls").read_text().splitlines()):
            self.calls.append(Call(call, site, stack, seen[stack]))
            seen[stack] += 1
        assert self.scenario.makes in {"", *(call.name for call in self.calls)}

    @contextlib.contextmanager
    def own_state(self) -> Iterator[Path | None]:
        """A copy of the saved state, if the scenario has one."""
        if not self.scenario.saved:
            yield None
            return
        with tempfile.TemporaryDirectory() as copy:
            yield Path(shutil.copytree(self.saved_state, copy, dirs_exist_ok=True))

    @contextlib.contextmanager
    def serve(self, env: dict[str, str], state: Path | None) -> Iterator[Server]:
        env = {"NIBBLE_SIM_LAZY": "1"} | self.scenario.env | env
        flags = [*self.flags, "--state-dir", state] if state else self.flags
        launch = {"device": self.scenario.device, "env": env, "wait": False, "program": FAULTY}
        with serve(self.model, *flags, **launch) as server:
            yield server

    def first_error(self, server: Server) -> str:
        for body, right in zip(self.scenario.requests, self.answers, strict=True):
            answer = ask(server, body)
            assert answer.begins(right), f"{answer} is not {right}"
            if answer.error:
                return answer.error
            assert right.begins(answer), f"{answer} is short of {right}"
        return ""

    def has_answered(self, server: Server) -> bool:
        return bool(re.search(r"^POST \S+ 200 ", server.log(), re.M))

    def judge(self, server: Server, call: Call, manner: str) -> str:
        may_fail = manner not in ("short", "interrupted")
        if not starts(server):
            assert may_fail and server.process.returncode == 1, server.process.returncode
            assert call.is_named_in(server.log().splitlines()[-1]), "the cause is not named"
            return "refused to start"
        try:
            error = self.first_error(server)
        except (OSError, http.client.HTTPException):
            error = "it has gone"
        if not error:
            return "answered rightly"
        if call.name not in READ_MANNERS and not call.is_named_in(error):
            assert server.process.wait(PATIENCE_S) == 1, server.process.returncode
            assert self.has_answered(server) and call.is_named_in(server.log()), error
            return "exited between requests"
        assert may_fail and call.is_named_in(error), f"the cause is not named: {error}"
        if call.name not in READ_MANNERS:
            assert server.process.wait(PATIENCE_S) == 1, server.process.returncode
            return "failed the request and exited"
        assert starts(server) and not self.first_error(server), "it does not recover"
        return "failed the request and recovered"

    def inject(self, call: Call, manner: str) -> str:
        """The outcome, if it is an acceptable one."""
        fault = {"NIBBLE_FAULT": f"{call.stack} {call.earlier} {manner}"}
        with self.own_state() as state, self.serve(fault, state) as server:
            try:
                outcome = self.judge(server, call, manner)
                assert server.stop() in (0, 1), f"it ends with {server.process.returncode}"
                if state and outcome != "refused to start":
                    with self.serve({}, state) as successor:
                        assert starts(successor) and not self.first_error(successor)
                return outcome if "injected" in server.log() else NOT_REACHED
            except Exception as error:
                raise AssertionError(f"{call}, {manner}: {error!r}\n{server.log()}") from error
