"""The cost of a long request's text: python -m bench.text_speed FOLDER [-- FLAGS]

An agent's conversation is made from this repository's files, and grows by a turn for each run.
`count_tokens` parses, renders and tokenizes it as any request is, and the server's CPU time over
all threads is compared with that of `tokenizers` on the same text. With the flag --seeded, FOLDER
needs a tokenizer and a template but no weights. Prints one JSON object.
"""

import argparse
import json
import os
import socket
import statistics
import struct
import sys
import time
from collections.abc import Iterator
from typing import Any

from tokenizers import Tokenizer

from bench.serving import ROOT, parse_with_flags, post, serving

RESULT_CHARACTERS = 4000
READ = {"name": "read", "input_schema": {"type": "object", "properties": {"path": {}}}}


def turns() -> Iterator[list[dict[str, Any]]]:
    paths = [*ROOT.glob("docs/*.md"), *ROOT.glob("tests/e2e/*.py"), *ROOT.glob("rt/*/*.c")]
    for number, path in enumerate(sorted(paths, key=lambda path: path.name)):
        use = {"type": "tool_use", "id": str(number), "name": "read", "input": {"path": path.name}}
        text = path.read_text()[:RESULT_CHARACTERS]
        result = {"type": "tool_result", "tool_use_id": str(number), "content": text}
        yield [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]


def listener_pid(path: str) -> int:
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)
        credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("3i", credentials)[0])


def count(path: str, messages: list[dict[str, Any]]) -> tuple[int, float]:
    """The tokens, and the server's CPU time in milliseconds."""
    clock = ~listener_pid(path) << 3 | 2  # As clock_getcpuclockid makes it.
    start = time.clock_gettime(clock)
    with post(path, "/v1/messages/count_tokens", {"messages": messages, "tools": [READ]}) as answer:
        tokens = json.load(answer)["input_tokens"]
    return tokens, 1000 * (time.clock_gettime(clock) - start)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder")
    parser.add_argument("--tokens", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=9)
    options, flags = parse_with_flags(parser)

    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenizer = Tokenizer.from_file(f"{options.folder}/tokenizer.json")
    messages = [{"role": "user", "content": "Read the project."}]
    source = turns()
    texts, tokens, theirs_ms = [], 0, 0.0
    while tokens < options.tokens:
        turn = next(source, None) or sys.exit("the repository has less text; lower --tokens")
        messages += turn
        texts.append(turn[1]["content"][0]["content"])
        start = time.process_time()
        tokens += len(tokenizer.encode_batch_fast(texts[-1:])[0])
        theirs_ms += 1000 * (time.process_time() - start)

    with serving(options.folder, flags) as path:
        counted, cold_ms = count(path, messages)
        later_ms = []
        for _, turn in zip(range(options.runs), source, strict=False):
            messages += turn
            later_ms.append(count(path, messages)[1])
    figures = {
        "tokens": counted,
        "first_request_ms": cold_ms,
        "new_tail_ms": statistics.median(later_ms),
        "tokenizers_ms": theirs_ms,  # For the tool results alone.
    }
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
