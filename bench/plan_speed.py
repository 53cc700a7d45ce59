"""Plans full-size models for each size of card, and times it: python -m bench.plan_speed FOLDER

The models are sparse files with real headers, which are written to FOLDER once. Prints the table
of docs/memory.md, and the most processor time and memory that one `nibble inspect` took.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from tests.oracle.checkpoint import write_checkpoint
from tests.oracle.exports import FULL_SIZE

NIBBLE = Path(__file__).resolve().parents[1] / "build/nibble"
CARDS_GIB = (8, 12, 16, 24, 32)
# A child starts with its parent's peak memory, so a fresh, small parent does the measuring.
MEASURE = """
import os, subprocess, sys
usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)[2]
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
"""


def inspect(folder: Path, *flags: str) -> tuple[dict[str, Any], float, int]:
    """The report, the seconds in user and system mode, and the peak resident bytes."""
    command = [sys.executable, "-c", MEASURE, str(NIBBLE), "inspect", str(folder), "--json", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    if not result.stdout.startswith("{"):
        sys.exit(result.stderr)
    report, usage = result.stdout.splitlines()
    return json.loads(report), float(usage.split()[0]), int(usage.split()[1])


def cell(report: dict[str, Any]) -> str:
    if plan := report["plan"]:
        return f"{plan['context'] // 1024}k, {plan['cache_share']:.0%}"
    _, has_advice, flags = report["problem"].partition("it fits with ")
    return f"with `{flags}`" if has_advice else "no"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    cards = " | ".join(f"{size} GB" for size in CARDS_GIB)
    print(f"| Model | RAM, table on disk / in RAM | {cards} | Seconds | MB |")
    print("|---" * (len(CARDS_GIB) + 4) + "|")
    for name, recipe in FULL_SIZE.items():
        folder = root / name
        if not (folder / "model.safetensors.index.json").exists():
            write_checkpoint(folder, recipe, is_sparse=True)
        runs = [inspect(folder, "--vram", f"{size}G", "--ram", "1T") for size in CARDS_GIB]
        on_disk = inspect(folder, "--vram", "32G", "--ram", "1T", "--ple-backend", "disk")
        ram = dict.fromkeys(
            f"{(plan['host_bytes'] - plan['prefix_cache_bytes']) / 2**30:.1f}"
            for plan in (on_disk[0]["plan"], runs[-1][0]["plan"])
        )
        cells = " | ".join(cell(report) for report, _, _ in runs)
        seconds, peak = max(run[1] for run in runs), max(run[2] for run in runs)
        print(f"| {name} | {' / '.join(ram)} GiB | {cells} | {seconds:.2f} | {peak / 1e6:.0f} |")


if __name__ == "__main__":
    main()
