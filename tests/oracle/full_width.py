"""Checks nibble against transformers on four layers of each large model at its real width.

Kernels are specialised by shape, so the tiny models do not exercise the ones that the large
models run. Needs PyTorch, and an 80 GB GPU: python -m tests.oracle.full_width
"""

import argparse
import gc
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from tests.e2e.nibble_server import serve
from tests.oracle import faults, recipes, reference, scores
from tests.oracle.checkpoint import Recipe, write_checkpoint
from tests.oracle.layout import Config, Storage
from tests.oracle.options import make_parser, parse_options

FLASH_NEXT = recipes.FLASH_NEXT | {"ngram_vocab_size_base": 20000}
MODELS: dict[str, tuple[str, Config, Storage]] = {
    "35b": ("qwen3_5_moe", recipes.QWEN_35B, recipes.NVIDIA_35B),
    "flash-next-bf16": ("qwen4_exp", FLASH_NEXT, recipes.NVIDIA_FLASH_NEXT),
    "flash-next-mxfp8": ("qwen4_exp", FLASH_NEXT, recipes.NVIDIA_FP4_LOCAL),
}
# Keeps every width, and fits a small machine or the simulator.
REDUCED: Config = {"vocab_size": 1024, "num_experts": 16}


@dataclass(frozen=True)
class Judgement:
    trace: scores.Trace
    bf16_errors: scores.Errors
    dense_attention_errors: scores.Errors | None


def make_recipe(name: str, options: argparse.Namespace) -> Recipe:
    model_type, shapes, storage = MODELS[name]
    shapes = shapes | {"num_hidden_layers": 4} | (REDUCED if options.reduced else {})
    if options.reduced and "indexer_budget" in shapes:
        shapes["indexer_budget"] = options.prompt_tokens // 8 * 4
    return Recipe(recipes.make_config(model_type, shapes), storage, shard_bytes=1 << 29)


def run_transformers(folder: Path, options: argparse.Namespace) -> Judgement:
    source = reference.read_source(folder, "cuda" if options.device == "gpu" else "cpu")
    model = reference.build_model(source)
    vocabulary, end = source.config["vocab_size"], source.config["eos_token_id"]
    prompt = scores.random_prompt("full width", options.prompt_tokens, vocabulary, end)
    trace = reference.greedy_trace(model, prompt, options.new_tokens)

    dense_attention_errors = None
    if "indexer_budget" in source.config:
        with faults.without_indexer():
            rows = reference.forced_rows(model, trace.tokens)
        dense_attention_errors = scores.measure(trace, rows)

    reference.round_to_bf16(model)
    bf16_errors = scores.measure(trace, reference.forced_rows(model, trace.tokens))
    return Judgement(trace, bf16_errors, dense_attention_errors)


def report(name: str, run: str, passed: bool, details: str) -> bool:
    print(f"{'pass' if passed else 'FAIL'}  {name:17} {run:26} {details}", flush=True)
    return passed


def check_server(
    name: str, folder: Path, judgement: Judgement, slots: int, options: argparse.Namespace
) -> bool:
    run, started = f"{slots} experts cached", time.monotonic()
    flags = ["--moe-cache-size", slots, "--max-seq-len-override", 2 * len(judgement.trace.tokens)]
    try:
        with serve(folder, *flags, *options.flags, device=options.device) as server:
            rows = scores.served_rows(partial(server.post, "/v1/completions"), judgement.trace)
    except AssertionError as error:  # The other runs may still tell something.
        return report(name, run, False, str(error))
    errors = scores.measure(judgement.trace, rows)
    details = (
        f"{scores.describe(errors, judgement.bf16_errors)}  {time.monotonic() - started:.0f} s"
    )
    return report(name, run, not scores.excesses(errors, judgement.bf16_errors), details)


def check_model(name: str, folder: Path, options: argparse.Namespace) -> bool:
    started = time.monotonic()
    recipe = make_recipe(name, options)
    write_checkpoint(folder, recipe)
    written = time.monotonic()
    judgement = run_transformers(folder, options)
    gc.collect()
    torch.cuda.empty_cache()
    print(f"{name}: written in {written - started:.0f} s,", end=" ")
    print(f"run by transformers in {time.monotonic() - written:.0f} s", flush=True)

    results = []
    if errors := judgement.dense_attention_errors:
        is_caught = bool(scores.excesses(errors, judgement.bf16_errors))
        details = scores.describe(errors, judgement.bf16_errors)
        results.append(report(name, "dense attention must fail", is_caught, details))
    experts = 4 * recipe.config["text_config"]["num_experts"]
    for slots in (experts, experts // 16):
        results.append(check_server(name, folder, judgement, slots, options))
    return all(results)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    # In the last quarter of this prompt, the indexer leaves out 10 to 33 % of the tokens.
    parser.add_argument("--prompt-tokens", type=int, default=3070)
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.add_argument("--reduced", action="store_true", help="16 experts and 1,024 token ids")
    parser.add_argument("--scratch", default="/dev/shm", help="a folder with 10 GB free")
    options = parse_options(parser)

    print("Errors are in nats against transformers in f32, each over its tolerance.")
    results = []
    for name in options.models:
        with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
            results.append(check_model(name, Path(folder), options))
    sys.exit(0 if all(results) else "nibble disagrees with transformers")


if __name__ == "__main__":
    main()
