"""Speed through the socket, against `bench`: python -m bench.socket_speed FOLDER [-- FLAGS]

FLAGS go to both `nibble bench decode` and `nibble serve`, and neither drafts. Prompts are random
ids, and requests name no sampling. Prints one JSON object. With the flag --seeded, FOLDER needs a
tokenizer but no weights.
"""

import argparse
import itertools
import json
import math
import random
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from typing import Any

from bench.serving import NIBBLE, parse_with_flags, post, serving

PLAIN_IDS = 128  # Every tokenizer has these.


@dataclass(frozen=True)
class Stream:
    arrivals: list[float]  # Of each piece of text, in seconds after the request.
    seconds: float
    usage: dict[str, Any]


def random_prompt(tokens: int) -> list[int]:
    return random.choices(range(PLAIN_IDS), k=tokens)


def stream(path: str, prompt: list[int], tokens: int) -> Stream:
    body = {"prompt": prompt, "max_tokens": tokens, "ignore_eos": True, "stream": True}
    body |= {"stream_options": {"include_usage": True}}
    start = time.perf_counter()
    with post(path, "/v1/completions", body) as response:
        lines = [(time.perf_counter() - start, line) for line in response]
    events = [(at, json.loads(line[6:])) for at, line in lines if line.startswith(b"data: {")]
    seconds, last = events[-1]
    if "error" in last:
        sys.exit(last["error"]["message"])
    arrivals = [at for at, event in events if any(choice["text"] for choice in event["choices"])]
    return Stream(arrivals, seconds, last["usage"])


def decode_figures(path: str, depth: int, tokens: int, runs: int) -> dict[str, float]:
    _warm_up, *timed = (stream(path, random_prompt(depth), 1 + tokens) for _ in range(1 + runs))
    gaps = sorted(b - a for run in timed for a, b in itertools.pairwise(run.arrivals))
    if not gaps:
        sys.exit("the answers had too little text to time; raise --tokens")
    seconds = sum(run.seconds - run.arrivals[0] for run in timed if run.arrivals)
    return {
        "tokens_per_second": runs * tokens / seconds,
        "median_ms": 1000 * statistics.median(gaps),
        "p99_ms": 1000 * gaps[math.ceil(0.99 * len(gaps)) - 1],
        # Below 1 if tokens end inside a character; their gaps then count as one.
        "pieces_per_token": len(gaps) / (runs * tokens),
    }


def first_token_figures(path: str, cached: int, new: int, runs: int) -> dict[str, float]:
    """With `cached`, each run adds to the prompt of the one before, as an agent does."""
    prompt = random_prompt(cached)
    if cached:
        stream(path, prompt, 1)
    timed = []
    for _ in range(1 + runs):
        prompt = (prompt if cached else []) + random_prompt(new)
        timed.append(stream(path, prompt, 1))
    usage = timed[-1].usage
    return {
        "new_tokens": new,
        "last_cached_tokens": usage["prompt_tokens_details"]["cached_tokens"],
        "first_run_s": timed[0].seconds,
        "median_s": statistics.median(run.seconds for run in timed[1:]),
    }


def repeat_figures(path: str, tokens: int, runs: int) -> dict[str, float]:
    """The first token of a cached prompt: at once, and after another has overwritten its state."""
    prompt = random_prompt(tokens)
    stream(path, prompt, 1)
    figures: dict[str, float] = {"tokens": tokens}
    for name, other in (("at_once_s", 0), ("after_short_s", 200), ("after_long_s", tokens)):
        seconds = []
        for _ in range(runs):
            if other:
                stream(path, random_prompt(other), 1)
            again = stream(path, prompt, 1)
            if again.usage["prompt_tokens_details"]["cached_tokens"] != tokens - 1:
                sys.exit("the prompt did not stay cached; raise --prefix-cache-mem")
            seconds.append(again.seconds)
        figures[name] = statistics.median(seconds)
    return figures


def prompt_sizes(text: str) -> tuple[int, int]:
    cached, _, new = text.rpartition("+")
    return int(cached or 0), int(new)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder")
    parser.add_argument("--depth", type=int, default=2048)
    parser.add_argument("--tokens", type=int, default=256, help="0 leaves decoding out")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--first-token", type=prompt_sizes, action="append", default=[], metavar="[CACHED+]NEW"
    )
    parser.add_argument("--repeated", type=int, metavar="TOKENS", help="of a cached prompt")
    options, flags = parse_with_flags(parser)
    flags += ["--speculative-algorithm", "off"]

    random.seed(0)
    figures: dict[str, Any] = {}
    if options.tokens:
        sizes = f"--depth {options.depth} --tokens {options.tokens} --repeat {options.runs}"
        command = [NIBBLE, "bench", "decode", "--json", "--model", options.folder, *sizes.split()]
        bench = subprocess.run([*command, *flags], stdout=subprocess.PIPE, check=False)
        if bench.returncode:
            sys.exit(bench.returncode)
        figures["bench"] = json.loads(bench.stdout)["decode"]
    with serving(options.folder, flags) as path:
        if options.tokens:
            socket = decode_figures(path, options.depth, options.tokens, options.runs)
            speed = socket["tokens_per_second"] / figures["bench"]["tokens_per_second"]
            figures |= {"socket": socket, "share_of_bench": speed}
        figures["first_token"] = [
            first_token_figures(path, cached, new, options.runs)
            for cached, new in options.first_token
        ]
        if options.repeated:
            figures["repeated"] = repeat_figures(path, options.repeated, options.runs)
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
