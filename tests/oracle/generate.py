"""Rewrites tests/oracle/expected/ with transformers: python -m tests.oracle.generate [MODEL...]"""

import sys
import tempfile
from pathlib import Path

import torch
import transformers

from tests.oracle import expected, reference, scores
from tests.oracle.checkpoint import checksum, write_checkpoint
from tests.oracle.dialects import DIALECTS
from tests.oracle.faults import FAULTS
from tests.oracle.recipes import TINY_MODELS

PROMPT_TOKENS = 86  # Past the indexer's budget, and not a whole number of its blocks.
NEW_TOKENS = 9  # Prefill gives the first.
PROMPTS = 6
RECIPES = TINY_MODELS | DIALECTS


def narrowest_lead(trace: scores.Trace) -> float:
    ranked = [sorted(row.values()) for row in trace.rows[trace.prompt_length - 1 :]]
    return min(values[-1] - values[-2] for values in ranked)


def generate(name: str, folder: Path) -> expected.Expected:
    write_checkpoint(folder, RECIPES[name])
    source = reference.read_source(folder)
    model = reference.build_model(source)
    vocabulary, end = source.config["vocab_size"], source.config["eos_token_id"]
    prompts = [
        scores.random_prompt(f"{name} {index}", PROMPT_TOKENS, vocabulary, end)
        for index in range(PROMPTS)
    ]
    traces = [reference.greedy_trace(model, prompt, NEW_TOKENS) for prompt in prompts]

    # One short prompt may or may not meet a flipped choice, so BF16 is judged on several.
    reference.round_to_bf16(model)
    runs = [scores.measure(trace, reference.forced_rows(model, trace.tokens)) for trace in traces]
    bf16_errors = {statistic: max(run[statistic] for run in runs) for statistic in runs[0]}

    trace = max(traces, key=narrowest_lead)
    fault_errors = {
        fault.__name__: scores.measure(trace, rows)
        for fault in FAULTS
        if name in TINY_MODELS and (rows := fault(source, trace.tokens))
    }
    return expected.Expected(checksum(folder), trace, bf16_errors, fault_errors)


def main() -> None:
    made_by = f"transformers {transformers.__version__}, torch {torch.__version__}"
    for name in sys.argv[1:] or RECIPES:
        with tempfile.TemporaryDirectory() as folder:
            result = generate(name, Path(folder))
        expected.save(name, result, made_by)
        print(name)
        for label, errors in {"BF16": result.bf16_errors, **result.fault_errors}.items():
            caught = "caught" if scores.excesses(errors, result.bf16_errors) else ""
            print(f"  {label:30}", *(f"{error:8.4f}" for error in errors.values()), caught)


if __name__ == "__main__":
    main()
