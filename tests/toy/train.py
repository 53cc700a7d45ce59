"""Trains the toy against the clock: python3 -m tests.toy.train --out DIR --seconds 150

Needs PyTorch, and a fast GPU to learn every task in that time. Writes the checkpoint to DIR/model,
and the unrounded weights to DIR/float.pt.
"""

import argparse
import itertools
import multiprocessing
import os
import time
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer

from tests.toy.chats import Chats
from tests.toy.evaluate import Packed, choose_budget
from tests.toy.export import export
from tests.toy.optimiser import Optimiser
from tests.toy.text import pack, train_tokenizer
from tests.toy.weights import Weights

FINISHING_SECONDS = 8  # Kept for scoring and export.
WARM_UP_STEPS = 60
REPORT_SECONDS = 5
# As parts of the training time.
LONG_TEXTS_FROM, DECAY_FROM, QUANTISED_FROM = 0.25, 0.4, 0.7
HELD_OUT_BATCHES = 24


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seconds", type=float, required=True, help="for all but the imports")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--rows", type=int, default=8, help="in a batch")
    parser.add_argument("--length", type=int, default=1536, help="of a row; a multiple of 64")
    parser.add_argument("--start-from", type=Path, help="the float.pt of an earlier run")
    return parser.parse_args()


def make_batches(
    queue: Any, seed: int, tokenizer: Tokenizer, shape: tuple[int, int], long_texts_from: float
) -> None:
    chats = Chats(seed, held_out=False)
    long_texts = chats.long_text_sentences
    stream = (chats.chat(chats.any_task()) for _ in itertools.count())
    while True:
        # Short texts teach recall in far fewer tokens.
        chats.long_text_sentences = long_texts if time.monotonic() > long_texts_from else (5, 30)
        queue.put(pack(tokenizer, stream, *shape)[0])


def make_held_out(queue: Any, tokenizer: Tokenizer, shape: tuple[int, int]) -> None:
    chats = Chats(seed=0, held_out=True)
    stream = map(chats.chat, itertools.cycle(chats.tasks))
    queue.put([pack(tokenizer, stream, *shape) for _ in range(HELD_OUT_BATCHES)])


def train(weights: Weights, batches: Any, device: str, deadline: float) -> None:
    optimiser = Optimiser(weights, torch.from_numpy(batches.get()).to(device))
    start = reported = time.monotonic()
    print(f"training for {deadline - start:.0f} s", flush=True)
    for step in itertools.count(1):
        now = time.monotonic()
        if now >= deadline:
            return
        done = (now - start) / (deadline - start)
        rate = min(step / WARM_UP_STEPS, 1, (1 - done) / (1 - DECAY_FROM))
        optimiser.step(torch.from_numpy(batches.get()), rate, done >= QUANTISED_FROM)
        if now - reported >= REPORT_SECONDS:
            reported = now
            loss, draft, balance, indexer = optimiser.mean_losses.tolist()
            print(
                f"{done:4.0%} step {step}: loss {loss:.4f}, MTP {draft:.4f},",
                f"balance {balance:.2f}, indexer {indexer:.2f}, {batches.qsize()} batches ready",
                flush=True,
            )


def main() -> None:
    arguments = parse_arguments()
    start, seconds = time.monotonic(), arguments.seconds - FINISHING_SECONDS
    device, shape = arguments.device, (arguments.rows, arguments.length)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Its threads would not survive the fork.
    earlier = torch.load(arguments.start_from) if arguments.start_from else None
    tokenizer = Tokenizer.from_str(earlier["tokenizer"]) if earlier else train_tokenizer()

    # Forked before CUDA starts, which a child could not inherit.
    context = multiprocessing.get_context("fork")
    batches, held_out = context.Queue(32), context.Queue()
    context.Process(target=make_held_out, args=(held_out, tokenizer, shape), daemon=True).start()
    for seed in range(1, 1 + min(10, max(1, len(os.sched_getaffinity(0)) - 2))):
        task = (batches, seed, tokenizer, shape, start + LONG_TEXTS_FROM * seconds)
        context.Process(target=make_batches, args=task, daemon=True).start()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_float32_matmul_precision("high")
    torch.backends.cuda.enable_cudnn_sdp(False)  # It takes seconds to prepare each shape.
    weights = Weights(device)
    if earlier:
        weights.load(earlier["weights"])
    train(weights, batches, device, start + seconds)
    arguments.out.mkdir(parents=True, exist_ok=True)
    saved = {"weights": weights.floats(), "tokenizer": tokenizer.to_str()}
    torch.save(saved, arguments.out / "float.pt")

    tests: list[Packed] = [
        (torch.from_numpy(batch).to(device), places) for batch, places in held_out.get()
    ]
    budget = choose_budget(weights, tests)
    print(f"the indexer's budget is {budget}", flush=True)
    calibration = [torch.from_numpy(batches.get()).to(device) for _ in range(4)]
    export(arguments.out / "model", weights, tokenizer, budget, calibration)


if __name__ == "__main__":
    main()
