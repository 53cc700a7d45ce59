"""Fails every driver call and every read in turn: python -m tests.faults [SCENARIO...]"""

import argparse
import collections
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.e2e.nibble_server import ROOT
from tests.faults.scenarios import SCENARIOS
from tests.faults.sweep import NOT_REACHED, Call, Sweep

Trial = tuple[str, Call, str]  # With its scenario and its manner.
MOST_TRIES = 20  # For a call that only some runs make.


def list_trials(sweeps: dict[str, Sweep]) -> list[Trial]:
    """Every manner at the first call from each stack, and then the second calls, and so on."""
    ranked = []
    seen: collections.Counter[str] = collections.Counter()
    for name, sweep in sweeps.items():
        for call in sweep.calls:
            manners = call.manners()[: 1 if seen[call.stack] else None]
            rank = call.earlier + (seen[call.stack] > 0)
            ranked += [(rank, (name, call, manner)) for manner in manners]
            seen[call.stack] += 1
    firsts = sum(rank == 0 for rank, _ in ranked)
    print(f"{seen.total()} calls from {len(seen)} stacks: {firsts} + {len(ranked) - firsts} trials")
    return [trial for _, trial in sorted(ranked, key=lambda pair: pair[0])]


def uncalled(sweeps: dict[str, Sweep]) -> list[str]:
    known = set(re.findall(r"X\((cu\w+)", (ROOT / "rt/cuda/driver.h").read_text()))
    return sorted(known - {call.name for sweep in sweeps.values() for call in sweep.calls})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=", ".join(SCENARIOS))
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    counts: collections.Counter[str] = collections.Counter()

    def attempt(trial: Trial) -> str:
        name, call, manner = trial
        try:
            outcomes = (sweeps[name].inject(call, manner) for _ in range(MOST_TRIES))
            outcome = next((found for found in outcomes if found != NOT_REACHED), NOT_REACHED)
        except AssertionError as error:
            print(f"FAILED {name}: {error}", flush=True)
            return "FAILED"
        if outcome == NOT_REACHED:
            print(f"{outcome} in {name}: {call}", flush=True)
        return f"{call.kind()}: {outcome}"

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        sweeps = {name: Sweep(name, Path(folder) / name) for name in options.scenarios or SCENARIOS}
        print("no scenario fails", ", ".join(uncalled(sweeps)), flush=True)
        for outcome in pool.map(attempt, list_trials(sweeps)):
            counts[outcome] += 1
            if counts.total() % 250 == 0:
                print(f"{counts.total()} so far: {dict(counts)}", flush=True)
    print(*(f"{counts[outcome]:6}  {outcome}" for outcome in sorted(counts)), sep="\n")
    sys.exit(counts["FAILED"] > 0)


if __name__ == "__main__":
    main()
