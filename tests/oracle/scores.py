"""Log-probabilities along a token sequence, and how far two sets of them may lie apart."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tests.oracle.formats import Stream

# Token id to log-probability, for the likeliest tokens at a position and the one that came.
Row = dict[int, float]
# Distances between two runs, in nats, by the name of the statistic.
Errors = dict[str, float]

LISTED = 20  # Tokens that a run under test lists at each position.
COMPARED = 4  # The reference's likeliest tokens that are looked up among those.

# A tolerance is this many times the error of transformers in BF16 against itself in f32. We round
# less than it does; the margin is for chance, since rounding flips choices of experts and blocks.
BF16_MARGIN = 1.5


@dataclass(frozen=True)
class Trace:
    """A prompt and its greedy continuation. Row i is the prediction of token i + 1."""

    tokens: list[int]
    prompt_length: int
    rows: list[Row]


def random_prompt(name: str, length: int, vocabulary: int, end_of_text: int) -> list[int]:
    """End-of-text tokens, alone and in a pair, restart the n-gram hash."""
    stream = Stream(name)
    prompt = [stream.below(vocabulary) for _ in range(length)]
    for position in (*range(7, length, 19), 8):
        prompt[position] = end_of_text
    return prompt


def row_error(expected: Row, actual: Row) -> float:
    # A token that is not listed is at most as likely as the last one that is.
    bound = sorted(actual.values(), reverse=True)[LISTED - 1]
    return statistics.fmean(
        abs(actual.get(token, min(bound, value)) - value) for token, value in expected.items()
    )


def measure(expected: Trace, rows: list[Row]) -> Errors:
    """Medians see a small fault that is everywhere, the mean and the worst a large, rare one."""
    errors = [row_error(*pair) for pair in zip(expected.rows, rows, strict=True)]
    late, decode = expected.prompt_length * 3 // 4, expected.prompt_length
    return {
        "early": statistics.median(errors[:late]),
        "late": statistics.median(errors[late:decode]),
        "decode": statistics.median(errors[decode:]),
        "mean": statistics.fmean(errors),
        "worst": max(errors),
    }


def tolerance(bf16_errors: Errors) -> Errors:
    return {name: BF16_MARGIN * error for name, error in bf16_errors.items()}


def excesses(errors: Errors, bf16_errors: Errors) -> list[str]:
    return [
        f"{name} error {errors[name]:.4f} is over {limit:.4f}"
        for name, limit in tolerance(bf16_errors).items()
        if not errors[name] <= limit
    ]


def describe(errors: Errors, bf16_errors: Errors) -> str:
    """Each error over its tolerance."""
    limits = tolerance(bf16_errors)
    return "  ".join(f"{name} {error:.4f}/{limits[name]:.4f}" for name, error in errors.items())


def served_rows(complete: Callable[[dict[str, Any]], Any], expected: Trace) -> list[Row]:
    """A server's rows along the expected tokens; `complete` posts to /v1/completions.

    Where a near-tie sends the server another way, that row still counts, and a new request goes
    on from the expected token.
    """
    rows: list[Row] = []
    while len(rows) < len(expected.rows):
        echo = not rows
        given = expected.prompt_length if echo else len(rows) + 1
        request = {
            "prompt": expected.tokens[:given],
            "max_tokens": len(expected.tokens) - given,
            "echo": echo,
            "temperature": 0,
            "logprobs": LISTED,
            "ignore_eos": True,
            "return_tokens_as_token_ids": True,
        }
        reply = complete(request)["choices"][0]["logprobs"]
        steps = list(
            zip(reply["tokens"], reply["token_logprobs"], reply["top_logprobs"], strict=True)
        )
        steps = steps[1:] if echo else steps
        assert len(rows) + len(steps) == len(expected.rows), "the server stopped early"
        for token, logprob, likeliest in steps:
            row = {token_id(name): value for name, value in {**likeliest, token: logprob}.items()}
            rows.append(row)
            if len(rows) >= given:
                assert logprob == max(row.values()), "a greedy token is not the likeliest"
            if token_id(token) != expected.tokens[len(rows)]:
                break
    return rows


def token_id(name: str) -> int:
    return int(name.removeprefix("token_id:"))
