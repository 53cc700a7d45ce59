"""Writes the assembly for the KernelText array that rt/cuda/kernels.c searches.

Usage: embed.py TEXT... OUTPUT, where each TEXT is a preprocessed kernel, sm_<arch>/<name>.ptx.

Macros repeat their statements, and targets share most of theirs, so each distinct statement is
stored once. A text is a list of their offsets, which ends with 0.
"""

import re
import sys
from pathlib import Path


def main() -> None:
    *paths, output = map(Path, sys.argv[1:])
    statements = bytearray(1)
    offsets: dict[bytes, int] = {}
    labels: dict[str, str] = {}
    rows = []
    for path in paths:
        text = re.findall(rb"[^;]+;?|;", path.read_bytes())
        for statement in text:
            if statement not in offsets:
                offsets[statement] = len(statements)
                statements += statement + b"\0"
        numbers = "".join(f"{offsets[statement]}," for statement in text)
        label = labels.setdefault(f".long {numbers}0", f".L{len(labels)}")
        name = labels.setdefault(f'.asciz "{path.stem}"', f".L{len(labels)}")
        rows.append(f".quad {name}, {path.parent.name.removeprefix('sm_')}, {label}")

    pool = output.with_suffix(".bin")
    pool.write_bytes(statements)
    lines = [
        ".globl kernel_texts, kernel_statements",
        ".section .data.rel.ro",
        ".balign 8",
        "kernel_texts:",
        *rows,
        ".quad 0, 0, 0",
        ".section .rodata",
        f'kernel_statements: .incbin "{pool}"',
        *(f".balign 4\n{label}: {data}" for data, label in labels.items()),
        '.section .note.GNU-stack, "", @progbits',
    ]
    output.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
