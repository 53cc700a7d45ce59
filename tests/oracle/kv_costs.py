"""Measures what each --kv-cache-dtype does to a pretrained model and to the toy's long recall.

python -m tests.oracle.kv_costs FOLDER
"""

import argparse
from pathlib import Path

from tests.e2e.nibble_server import ROOT, serve
from tests.oracle.options import make_parser, parse_options
from tests.oracle.real_model import cost_windows, describe_cost, perplexity, served_logprobs
from tests.toy.chats import Chats

TYPES = ("bf16", "fp8", "nvfp4")


def recalled(dtype: str, options: argparse.Namespace) -> int:
    """Of the held-out chats that hide a key in a long text, how many get the right answer."""
    chats, right = Chats(seed=1, held_out=True), 0
    flags = ("--max-seq-len-override", 4096, "--kv-cache-dtype", dtype, *options.flags)
    with serve(ROOT / "tests/toy/model", *flags, device=options.device) as server:
        for _ in range(options.chats):
            *messages, truth = chats.chat("long_recall").messages
            request = {
                "messages": messages,
                "temperature": 0,
                "max_tokens": 64,
                "chat_template_kwargs": {"enable_thinking": "reasoning_content" in truth},
            }
            reply = server.post("/v1/chat/completions", request)["choices"][0]["message"]
            right += reply["content"] == truth["content"]
    return right


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--text-tokens", type=int, default=1024)
    parser.add_argument("--chats", type=int, default=100)
    options = parse_options(parser)

    windows = cost_windows(options)
    base: list[float] = []
    for dtype in TYPES:
        logprobs = served_logprobs(options.folder, windows, f"--kv-cache-dtype {dtype}", options)
        base = base or logprobs
        print(
            f"{dtype:6} perplexity {perplexity(logprobs):.3f} over {len(logprobs)} tokens,",
            f"{describe_cost(base, logprobs)}; recall {recalled(dtype, options)}/{options.chats}",
            flush=True,
        )


if __name__ == "__main__":
    main()
