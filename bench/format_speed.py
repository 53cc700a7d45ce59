"""What a schema costs in decode speed: python -m bench.format_speed FOLDER [-- FLAGS]

Starts `nibble serve FLAGS` and times answers through its socket, with no format and under schemas
that never let the answer end. FOLDER should hold the model's real tokenizer.json; with the flag
--seeded it needs no weights.
"""

import argparse
import json
import statistics
import time
from typing import Any

from bench.serving import parse_with_flags, post, serving

FIELDS = {
    "id": {"type": "integer", "minimum": 1, "maximum": 99999},
    "title": {"type": "string", "maxLength": 60},
    "kind": {"enum": ["note", "task", "event"]},
    "due": {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]},
    "tags": {"type": "array", "items": {"type": "string", "maxLength": 12}, "maxItems": 3},
}


def endless(item: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": item, "minItems": 100_000}


SCHEMAS = {
    "none": None,
    "long string": endless({"type": "string"}),
    "records": endless({"type": "object", "properties": FIELDS, "required": list(FIELDS)}),
    "pattern": endless({"type": "string", "pattern": "^[A-Za-z ]+$"}),
    "short pattern": endless({"type": "string", "pattern": "^[A-Za-z ]+$", "maxLength": 60}),
}


def tokens_per_second(path: str, schema: object, tokens: int, seed: int) -> float:
    body = {"prompt": "Here is the list:", "max_tokens": tokens, "ignore_eos": True, "seed": seed}
    body |= {"temperature": 1, "top_k": 20, "top_p": 0.95}
    if schema:
        body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
    start = time.perf_counter()
    with post(path, "/v1/completions", body) as response:
        answer = json.load(response)
    seconds = time.perf_counter() - start
    return float((tokens - 1) / (seconds - answer["timings"]["prompt_ms"] / 1000))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder")
    parser.add_argument("--tokens", type=int, default=400)
    parser.add_argument("--runs", type=int, default=3)
    options, flags = parse_with_flags(parser)
    speeds: dict[str, list[float]] = {name: [] for name in SCHEMAS}
    with serving(options.folder, flags) as path:
        tokens_per_second(path, None, options.tokens, 0)
        for run in range(options.runs):
            for name, schema in SCHEMAS.items():
                speeds[name].append(tokens_per_second(path, schema, options.tokens, run))
    free = statistics.median(speeds["none"])
    for name, runs in speeds.items():
        speed = statistics.median(runs)
        print(f"{name:14} {speed:8.1f} tokens/s  {100 * (speed / free - 1):+5.1f}%")


if __name__ == "__main__":
    main()
