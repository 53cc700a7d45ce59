"""Times loading a checkpoint: python -m bench.load_speed FOLDER [read] [serve] [-- FLAGS]

read   a plain direct read of its weight files, on all cores
serve  `nibble serve FLAGS` from its start to the first token, and its peak RAM beside the plan's

Both run if neither is named. With --decode N, serve also times N further tokens, which compares
--ple-backend disk with pinned. The files leave the page cache before each measurement.
"""

import argparse
import json
import mmap
import os
import random
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench.serving import NIBBLE, parse_with_flags, post, started

READ_BYTES = 4 << 20
READ_THREADS = 32
PROMPT = [9, 77, 11, 187, 33, 250, 4, 128]


def weight_files(folder: Path) -> list[Path]:
    return sorted([*folder.rglob("*.safetensors"), *folder.rglob("*.ftw")])


def evict(files: list[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            os.fdatasync(file)  # Dirty pages would stay, and be written during the measurement.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def open_direct(path: Path) -> int:
    try:
        return os.open(path, os.O_RDONLY | os.O_DIRECT)
    except OSError:  # A RAM disk, before Linux 6.6.
        return os.open(path, os.O_RDONLY)


def time_read(files: list[Path]) -> float:
    start = time.monotonic()
    descriptors = [open_direct(path) for path in files]
    pieces = [
        (descriptor, offset)
        for descriptor in descriptors
        for offset in range(0, os.fstat(descriptor).st_size, READ_BYTES)
    ]

    def read_share(thread: int) -> int:
        with mmap.mmap(-1, READ_BYTES) as buffer:
            return sum(os.preadv(file, [buffer], at) for file, at in pieces[thread::READ_THREADS])

    with ThreadPoolExecutor(READ_THREADS) as pool:
        total = sum(pool.map(read_share, range(READ_THREADS)))
    seconds = time.monotonic() - start
    assert total == sum(path.stat().st_size for path in files)
    for descriptor in descriptors:
        os.close(descriptor)
    return seconds


def complete(path: str, prompt: list[int], tokens: int) -> None:
    request = {"prompt": prompt, "max_tokens": tokens, "ignore_eos": True}
    with post(path, "/v1/completions", request) as response:
        response.read()


def peak_bytes(process: subprocess.Popen[bytes]) -> int:
    """Ends the process. Some sandboxes have no VmHWM, but all have wait4."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    process.terminate()
    usage = os.wait4(process.pid, 0)[2]
    found = re.search(r"VmHWM:\s+(\d+)", status)
    return 1024 * (int(found[1]) if found else usage.ru_maxrss)


def time_serve(folder: Path, flags: list[str], decode: int) -> tuple[float, int]:
    """Seconds to the first token, and the peak resident bytes. The server's log has its speeds."""
    start = time.monotonic()
    with started(str(folder), flags) as (path, process):
        complete(path, PROMPT, 1)
        seconds = time.monotonic() - start
        if decode:
            complete(path, random.Random(0).choices(range(256), k=8), decode)
        return seconds, peak_bytes(process)


def inspect(folder: Path, flags: list[str]) -> dict[str, Any]:
    command = [NIBBLE, "inspect", str(folder), "--json", *flags]
    plan: dict[str, Any] = json.loads(subprocess.check_output(command))["plan"]
    return plan


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="read|serve")
    parser.add_argument("--decode", type=int, default=0, metavar="N")
    options, flags = parse_with_flags(parser)
    parts = options.parts or ["read", "serve"]
    if set(parts) - {"read", "serve"}:
        parser.error("the measurements are read and serve")

    files = weight_files(options.folder)
    gigabytes = sum(path.stat().st_size for path in files) / 1e9
    read_s = None
    if "read" in parts:
        evict(files)
        read_s = time_read(files)
        print(f"direct read  {read_s:.2f} s for {gigabytes:.2f} GB: {gigabytes / read_s:.2f} GB/s")
    if "serve" in parts:
        evict(files)
        seconds, peak = time_serve(options.folder, flags, options.decode)
        target = f"; 1.15 reads and 1 s make {1.15 * read_s + 1:.2f} s" if read_s else ""
        print(f"first token  {seconds:.2f} s: {gigabytes / seconds:.2f} GB/s{target}")
        planned = inspect(options.folder, [*flags, "--prefix-cache-mem", "0"])["host_bytes"]
        excess = f"{peak / planned - 1:+.2%}"
        print(f"peak RAM     {peak / 1e9:.3f} GB, {excess} beside the plan's {planned / 1e9:.3f}")


if __name__ == "__main__":
    main()
