#!/usr/bin/env python3
"""Writes build/targets.ninja, the list of what `ninja` builds."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BUILD = Path("build")
PTX_ARCHS = (80, 89, 90, 120)
STATIC_LIBRARIES = ("uring", "yajl_s", "http_parser", "utf8proc", "pcre2-8")
LIBRARIES = " ".join(f"-l:lib{name}.a" for name in STATIC_LIBRARIES) + " -lm"


def sources(*folders: str) -> list[Path]:
    return sorted(path for folder in folders for path in Path(folder).rglob("*.c"))


def is_hosted(source: Path) -> bool:
    """Only the OS layer, the library adapters and the tests see system headers."""
    return source.parts[0] in ("io", "tests") or source.stem.endswith("_adapter")


def write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def kernel_table(kernels: list[Path]) -> str:
    """Assembly for the KernelText array that rt/cuda/kernels.c searches."""
    rows = []
    texts = []
    for kernel in kernels:
        for arch in PTX_ARCHS:
            label = f".L{kernel.stem}_{arch}"
            rows.append(f".quad {label}_name, {arch}, {label}_text")
            texts.append(f'{label}_name: .asciz "{kernel.stem}"')
            texts.append(f'{label}_text: .incbin "{kernel_text(kernel, arch)}"\n.byte 0')
    head = [".section .data.rel.ro", ".balign 8", ".globl kernel_texts", "kernel_texts:"]
    tail = ['.section .note.GNU-stack, "", @progbits', ""]
    return "\n".join([*head, *rows, ".quad 0, 0, 0", ".section .rodata", *texts, *tail])


def kernel_text(kernel: Path, arch: int) -> Path:
    return BUILD / "ptx" / f"sm_{arch}" / kernel.name


class Targets:
    def __init__(self, compiler: str) -> None:
        include = subprocess.check_output([compiler, "-print-file-name=include"], text=True)
        self.lines = [
            f"cc = {compiler}",
            "hosted = -D_GNU_SOURCE",
            "freestanding = -ffreestanding -fbuiltin -nostdinc -D_MM_MALLOC_H_INCLUDED"
            f" -isystem {include.strip()}",
        ]

    def add(self, output: object, rule: str, inputs: list[Path], **variables: object) -> None:
        self.lines.append(f"build {output}: {rule} {' '.join(map(str, inputs))}")
        self.lines += [f"  {name} = {value}" for name, value in variables.items()]

    def compile(self, files: list[Path]) -> list[Path]:
        objects = [BUILD / "obj" / source.with_suffix(".o") for source in files]
        for source, output in zip(files, objects, strict=True):
            environment = "$hosted" if is_hosted(source) else "$freestanding"
            self.add(output, "cc", [source], environment=environment)
        return objects

    def embed_kernels(self) -> Path:
        kernels = sorted(Path("ptx").glob("*.ptx"))
        texts = []
        for kernel in kernels:
            for arch in PTX_ARCHS:
                texts.append(kernel_text(kernel, arch))
                self.add(texts[-1], "ptx", [kernel], arch=arch)
        table = BUILD / "kernel_texts.S"
        write_if_changed(table, kernel_table(kernels))
        self.add(table.with_suffix(".o"), "cc", [table, Path("|"), *texts])
        return table.with_suffix(".o")


def configure() -> None:
    BUILD.mkdir(exist_ok=True)
    targets = Targets(os.environ.get("CC", "cc"))

    program = sources("rt/cli", "bench")
    core = [source for source in sources("rt", "io", "fmt") if source not in program]
    simulator = sources("tests/sim")
    tests = [source for source in sources("tests") if source not in simulator]

    library = BUILD / "libnibble.a"
    targets.add(library, "archive", [*targets.compile(core), targets.embed_kernels()])
    targets.add("build/nibble", "link", [*targets.compile(program), library], libraries=LIBRARIES)
    targets.add(
        "build/sim/libcuda.so.1",
        "link",
        targets.compile(simulator),
        libraries="-shared -Wl,-Bsymbolic -lm",
    )
    targets.add(
        "build/nibble-tests",
        "link",
        [*targets.compile(tests), library],
        libraries=f"{LIBRARIES} -lcriterion",
    )
    targets.add("tests", "phony", [BUILD / "nibble-tests", BUILD / "sim/libcuda.so.1"])
    targets.lines.append("default build/nibble build/sim/libcuda.so.1")
    (BUILD / "targets.ninja").write_text("\n".join(targets.lines) + "\n")


if __name__ == "__main__":
    os.chdir(ROOT)
    configure()
