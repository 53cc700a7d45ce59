"""The committed results of transformers for the tiny models."""

import json
from dataclasses import dataclass
from pathlib import Path

from tests.oracle.scores import Errors, Trace

FOLDER = Path(__file__).parent / "expected"


@dataclass(frozen=True)
class Expected:
    checksum: str  # Of the checkpoint.
    trace: Trace
    bf16_errors: Errors
    fault_errors: dict[str, Errors]


def rounded(values: dict[str, float] | dict[int, float]) -> dict[str, float]:
    return {str(key): round(value, 4) for key, value in values.items()}


def save(name: str, expected: Expected, made_by: str) -> None:
    """One line of summary, then one line for each position."""
    summary = {
        "made_by": made_by,
        "checksum": expected.checksum,
        "bf16_errors": rounded(expected.bf16_errors),
        "fault_errors": {fault: rounded(errors) for fault, errors in expected.fault_errors.items()},
        "prompt_length": expected.trace.prompt_length,
        "tokens": expected.trace.tokens,
    }
    lines = [summary, *map(rounded, expected.trace.rows)]
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def load(name: str) -> Expected:
    summary, *lines = map(json.loads, (FOLDER / f"{name}.jsonl").read_text().splitlines())
    rows = [{int(token): value for token, value in line.items()} for line in lines]
    trace = Trace(summary["tokens"], summary["prompt_length"], rows)
    return Expected(summary["checksum"], trace, summary["bf16_errors"], summary["fault_errors"])
