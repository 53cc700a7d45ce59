#!/usr/bin/env python3
"""Writes build/targets.ninja, the list of what `ninja` builds.

./configure.py        only that; names any missing package
./configure.py demo   installs what is missing, builds, and answers a prompt with the toy model
./configure.py test   installs what is missing, builds, and runs every test
./configure.py lint   installs what is missing, and runs the formatters and linters

`ninja install` then installs under $DESTDIR and the prefix, and `ninja dist` makes the packages.
"""

import argparse
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BUILD = Path("build")
PTX_ARCHS = (80, 89, 90, 120)
COMPILER = os.environ.get("CC", "cc")
CLANG = os.environ.get("CLANG", "clang")
VENV = Path(".venv")
REQUIREMENTS = Path("tests/requirements.txt")
SIMULATOR_FLAGS = (
    "-O3 -march=x86-64-v3 -fwrapv -ffp-contract=off -fno-trapping-math -fvisibility=hidden"
)
FAULTY_CALLS = ("dlsym", "read", "pread", "io_uring_queue_init", "io_uring_submit")
CORES = len(os.sched_getaffinity(0))
# Each builds the program again under build/<name>/, with this compiler and these flags.
SANITIZERS = {
    "asan": (
        CLANG,
        "-O1 -gline-tables-only -fsanitize=address,undefined,fuzzer-no-link"
        " -fno-sanitize-recover=all -fno-sanitize-coverage=trace-cmp -DWITH_ASAN"
        " -fsanitize-ignorelist=tests/fuzz/excused.txt",
    ),
    "tsan": (COMPILER, "-O1 -fsanitize=thread"),
}
FUZZ = Path("tests/fuzz")
NOT_FUZZED = re.compile(r"rt/(cpu/|cuda/|engine/|op/(rig|reference))")  # It only slows the build.

# Each with the Debian or Ubuntu package that has it.
STATIC_LIBRARIES = {
    "uring": "liburing-dev",
    "yajl_s": "libyajl-dev",
    "http_parser": "libhttp-parser-dev",
    "utf8proc": "libutf8proc-dev",
    "pcre2-8": "libpcre2-dev",
}
HEADER_LIBRARIES = {"xxhash": "libxxhash-dev", "stb": "libstb-dev"}
ARCHIVES = " ".join(f"-l:lib{name}.a" for name in STATIC_LIBRARIES)
LIBRARIES = f"{ARCHIVES} -lm"


def sources(*folders: str) -> list[Path]:
    return sorted(path for folder in folders for path in Path(folder).rglob("*.c"))


def is_hosted(source: Path) -> bool:
    """Only the OS layer, the library adapters and the tests see system headers."""
    return source.parts[0] in ("io", "tests") or source.stem.endswith("_adapter")


def kernel_text(kernel: Path, arch: int) -> Path:
    return BUILD / "ptx" / f"sm_{arch}" / kernel.name


class Targets:
    def __init__(self, compiler: str, folder: Path = BUILD, flags: str = "") -> None:
        include = subprocess.check_output([compiler, "-print-file-name=include"], text=True)
        self.folder = folder
        self.lines = [
            f"cc = {compiler}",
            f"sanitize = {flags}",
            "hosted = -D_GNU_SOURCE",
            "freestanding = -ffreestanding -fbuiltin -nostdinc -D_MM_MALLOC_H_INCLUDED"
            f" -isystem {include.strip()}",
        ]

    def write(self) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / "targets.ninja"
        path.write_text("\n".join(self.lines) + "\n")
        return path

    def add(self, output: object, rule: str, inputs: list[Path], **variables: object) -> None:
        self.lines.append(f"build {output}: {rule} {' '.join(map(str, inputs))}")
        self.lines += [f"  {name} = {value}" for name, value in variables.items()]

    def objects(self, files: list[Path]) -> list[Path]:
        return [self.folder / "obj" / source.with_suffix(".o") for source in files]

    def compile(self, files: list[Path], flags: str = "") -> list[Path]:
        objects = self.objects(files)
        for source, output in zip(files, objects, strict=True):
            environment = "$hosted" if is_hosted(source) else "$freestanding"
            if source.stem == "image_adapter":  # A damaged JPEG overflows stb_image's sums.
                environment += " -fwrapv"
            self.add(output, "cc", [source], environment=f"{environment} {flags}".strip())
        return objects

    def embed_kernels(self) -> Path:
        kernels = sorted(Path("ptx").glob("*.ptx"))
        texts = []
        for kernel in kernels:
            for arch in PTX_ARCHS:
                texts.append(kernel_text(kernel, arch))
                self.add(texts[-1], "ptx", [kernel], arch=arch)
        table = BUILD / "kernel_texts.S"
        self.add(table, "embed", [Path("ptx/embed.py"), *texts])
        self.add(table.with_suffix(".o"), "cc", [table])
        return table.with_suffix(".o")

    def add_fuzzers(self, parsers: list[Path]) -> None:
        library = self.folder / "parsers.a"
        self.add(library, "archive", self.objects(parsers))
        shared = self.compile(sorted(FUZZ.glob("*.c")))
        # A target's own definitions stand in for files, sockets and the engine, which is left out.
        linking = "-fsanitize=fuzzer -Wl,--allow-multiple-definition"
        fuzzers = []
        for target in self.compile(sources(f"{FUZZ}/targets")):
            fuzzers.append(self.folder / f"fuzz-{target.stem}")
            inputs = [target, *shared, library]
            self.add(fuzzers[-1], "link", inputs, libraries=f"{linking} {LIBRARIES}")
        self.add("fuzzers", "phony", fuzzers)

    def add_packages(self, api: list[Path], commands: list[Path], core: Path, prefix: str) -> None:
        # From an archive the library takes only the start-up that it shares with the commands.
        self.add(BUILD / "commands.a", "archive", commands)
        self.add(BUILD / "nibble.o", "seal", [*api, BUILD / "commands.a", core], libraries=ARCHIVES)
        self.add(BUILD / "libnibble.a", "archive", [BUILD / "nibble.o"])
        shipped = [BUILD / "nibble", BUILD / "libnibble.a"]
        self.add("install", "package", shipped, arguments=f"install {prefix}")
        self.add("dist", "package", shipped, arguments=f"dist {BUILD / 'dist'}")


def configure_sanitizer(name: str, core: list[Path], program: list[Path], kernels: Path) -> Path:
    compiler, flags = SANITIZERS[name]
    targets = Targets(compiler, BUILD / name, flags)
    library = targets.folder / "core.a"
    targets.add(library, "archive", [*targets.compile(core), kernels])
    commands = targets.compile(program)
    targets.add(targets.folder / "nibble", "link", [*commands, library], libraries=LIBRARIES)
    if "fuzzer" in flags:
        targets.add_fuzzers([source for source in core if not NOT_FUZZED.match(str(source))])
    return targets.write()


def configure(prefix: str) -> None:
    targets = Targets(COMPILER)

    program = sources("rt/cli", "bench")
    api = sources("rt/api")
    core = [source for source in sources("rt", "io", "fmt") if source not in program + api]
    simulator = sources("tests/sim")
    injector = sources("tests/faults")
    apart = simulator + injector + sources(str(FUZZ))
    tests = [source for source in sources("tests") if source not in apart]

    library = BUILD / "core.a"
    kernels = targets.embed_kernels()
    targets.add(library, "archive", [*targets.compile(core), kernels])
    commands = targets.compile(program)
    targets.add("build/nibble", "link", [*commands, library], libraries=LIBRARIES)
    targets.add_packages(targets.compile(api), commands, library, prefix)
    targets.add(
        "build/sim/libcuda.so.1",
        "link",
        targets.compile(simulator, SIMULATOR_FLAGS),
        libraries="-shared -Wl,-Bsymbolic -lm",
    )
    targets.add(
        "build/nibble-tests",
        "link",
        [*targets.compile(tests), library],
        libraries=f"{LIBRARIES} -lcriterion",
    )
    targets.add(
        "build/nibble-faulty",
        "link",
        [*commands, *targets.compile(injector), library],
        libraries=" ".join([LIBRARIES, *(f"-Wl,--wrap={name}" for name in FAULTY_CALLS)]),
    )
    needed = ("nibble-tests", "nibble-faulty", "libnibble.a", "sim/libcuda.so.1")
    targets.add("tests", "phony", [BUILD / name for name in needed])
    targets.lines.append("default build/nibble build/sim/libcuda.so.1")
    for name, (compiler, _) in SANITIZERS.items():
        if shutil.which(compiler):
            targets.lines.append(f"subninja {configure_sanitizer(name, core, program, kernels)}")
    targets.write()


def run(*command: object, **environment: str) -> None:
    words = [str(word) for word in command]
    print("+", textwrap.shorten(shlex.join(words), 200), flush=True)
    if subprocess.run(words, env=os.environ | environment, check=False).returncode != 0:
        sys.exit(f"configure.py: {words[0]} failed")


def has_library(file: str, compiler: str = COMPILER) -> bool:
    if not shutil.which(compiler):
        return False
    found = subprocess.check_output([compiler, f"-print-file-name={file}"], text=True)
    return Path(found.strip()).is_absolute()


def missing_packages(goal: str | None) -> list[str]:
    present: dict[str, object] = {
        "gcc": shutil.which(COMPILER),
        "libc6-dev": has_library("crt1.o"),
        "ninja-build": shutil.which("ninja"),
    }
    present |= {package: has_library(f"lib{name}.a") for name, package in STATIC_LIBRARIES.items()}
    present |= {package: has_library(f"lib{name}.so") for name, package in HEADER_LIBRARIES.items()}
    if goal in ("test", "lint"):
        present["libcriterion-dev"] = has_library("libcriterion.so")
        present["python3-venv"] = importlib.util.find_spec("ensurepip")
    if goal == "test":
        present |= {tool: shutil.which(tool) for tool in ("zsh", "fish", "mandoc")}
        present["nginx"] = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
        present["pkg-config"] = shutil.which("pkg-config")
        present["systemd"] = shutil.which("systemd-analyze")
        present["clang"] = clang = shutil.which(CLANG)
        # Before Debian 12 and Ubuntu 24.04 it has no package of its own, and comes with clang.
        present["libclang-rt-dev"] = not clang or has_library("libclang_rt.fuzzer-x86_64.a", CLANG)
        present["qemu-user"] = shutil.which("qemu-x86_64")
    if goal == "lint":
        present |= {tool: shutil.which(tool) for tool in ("clang-format", "clang-tidy")}
    return [package for package, is_present in present.items() if not is_present]


def require_packages(goal: str | None) -> None:
    """Only a named goal installs anything."""
    missing = missing_packages(goal)
    if not missing:
        return
    as_root = [] if os.geteuid() == 0 else ["sudo"]
    if not goal or not all(shutil.which(tool) for tool in [*as_root, "apt-get"]):
        sys.exit(
            "configure.py: packages are missing. On Debian or Ubuntu, run as root:\n"
            f"  apt-get update && apt-get install {' '.join(missing)}"
        )
    apt_get = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    run(*apt_get, "update")
    run(*apt_get, "install", "--no-install-recommends", *missing)
    # Its package starts a server on port 80, and the tests want only the program.
    if "nginx" in missing and Path("/run/systemd/system").is_dir():
        run(*as_root, "systemctl", "disable", "--now", "nginx")
    if "clang" in missing and shutil.which(CLANG):
        require_packages(goal)


def require_venv() -> None:
    installed = VENV / REQUIREMENTS.name
    if installed.exists() and installed.read_text() == REQUIREMENTS.read_text():
        return
    run(sys.executable, "-m", "venv", VENV)
    # Compiling every module of the SDKs would take longer than the rest of the installation.
    install = (VENV / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile")
    run(*install, "--requirement", REQUIREMENTS)
    shutil.copyfile(REQUIREMENTS, installed)


def demo() -> None:
    run("ninja", "build/nibble")
    run("build/nibble", "run", "--model", "tests/toy/model", "What is 12 + 30?")


def test() -> None:
    require_venv()
    run("ninja", "build/nibble", "build/tsan/nibble", "tests", "fuzzers")
    run("build/nibble-tests", f"--jobs={CORES}", LD_LIBRARY_PATH="build/sim")
    parallel = (f"--numprocesses={min(CORES, 8)}", "--dist=worksteal")
    # Every process must give the tests the same names, and some names print a set.
    run(VENV / "bin/pytest", "--quiet", *parallel, PYTHONHASHSEED="0")


def lint() -> None:
    require_venv()
    run(VENV / "bin/ruff", "format", "--check")
    run(VENV / "bin/ruff", "check")
    folders = ("bench", "fmt", "io", "rt", "tests")
    files = sources(*folders)
    headers = [path for folder in folders for path in Path(folder).rglob("*.h")]
    run("clang-format", "--dry-run", "--Werror", *files, *headers)

    def tidy(source: Path) -> bool:
        environment = "-D_GNU_SOURCE" if is_hosted(source) else "-ffreestanding"
        command = ["clang-tidy", "--quiet", str(source), "--", "-std=gnu11", "-I.", environment]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout or result.stderr, end="", flush=True)
        return result.returncode == 0

    print(f"+ clang-tidy, on {len(files)} files", flush=True)
    with ThreadPoolExecutor(CORES) as pool:
        typed = pool.submit(run, VENV / "bin/mypy")  # It uses only one core.
        if not all(list(pool.map(tidy, files))):
            sys.exit("configure.py: clang-tidy failed")
        typed.result()


def main() -> None:
    goals = {"demo": demo, "test": test, "lint": lint}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("goal", nargs="?", choices=goals)
    parser.add_argument("--prefix", default="/usr/local", help="default: %(default)s")
    arguments = parser.parse_args()
    goal = arguments.goal
    # It is written into systemd units and a pkg-config file, which each quote in their own way.
    if not re.fullmatch(r"/[\w./+-]*", arguments.prefix):
        parser.error("--prefix takes an absolute path of letters, digits and . _ + -")
    os.chdir(ROOT)
    require_packages(goal)
    configure(arguments.prefix)
    if goal:
        goals[goal]()


if __name__ == "__main__":
    main()
