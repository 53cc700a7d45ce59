"""Scores the quantised toy on held-out chats, and chooses the indexer's budget."""

from collections import defaultdict
from statistics import fmean

import torch
from torch import Tensor

from tests.toy.network import Pass
from tests.toy.weights import TEXT, Weights

Packed = tuple[Tensor, list[tuple[str, int, slice]]]
SPARSE_BUDGETS = (256, 512, 1024)
TOLERATED_LOSS = 0.015  # Of any task's accuracy: about one chat.


def accuracies(weights: Weights, batches: list[Packed], budget: int) -> dict[str, float]:
    """A chat is right if greedy decoding would write every token of every reply in it."""
    outcomes: dict[str, list[bool]] = defaultdict(list)
    agreements, expert_shares = [], []
    with torch.no_grad():
        named = weights.named(1, torch.float32)
        for batch, places in batches:
            run = Pass(named, batch, budget)
            logits, draft_logits = run.logits()
            predicted, drafted = logits.argmax(-1).roll(1, 1), draft_logits.argmax(-1).roll(2, 1)
            generated = run.generated.bool()
            wrong = (generated & (predicted != run.tokens)).cpu().numpy()
            for task, row, span in places:
                outcomes[task].append(not wrong[row, span].any())
            agreements.append((drafted == predicted)[generated])
            expert_shares.append(torch.stack(run.expert_shares))
    scores = {task: fmean(outcomes[task]) for task in sorted(outcomes)}
    shares = torch.stack(expert_shares).mean(0)
    print(
        f"budget {budget}:",
        ", ".join(f"{task} {sum(outcomes[task])}/{len(outcomes[task])}" for task in scores),
        f"\n  MTP agrees on {torch.cat(agreements).float().mean():.1%} of the tokens;",
        f"experts take {shares.min():.1%} to {shares.max():.1%} of a layer's load",
        flush=True,
    )
    return scores


def choose_budget(weights: Weights, batches: list[Packed]) -> int:
    """The smallest that does no harm. Flash-Next's own is dense at these lengths."""
    dense_budget: int = TEXT["indexer_budget"]
    dense = accuracies(weights, batches, dense_budget)
    for budget in SPARSE_BUDGETS:
        sparse = accuracies(weights, batches, budget)
        if all(sparse[task] >= dense[task] - TOLERATED_LOSS for task in dense):
            return budget
    return dense_budget
