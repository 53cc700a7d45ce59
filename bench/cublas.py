"""Times cuBLAS BF16 on the matrices of a kernel benchmark, and draws the comparison.

    nibble bench kernels --json > kernels.json
    python -m bench.cublas kernels.json --chart kernels.png

Needs PyTorch with CUDA, and matplotlib for the chart. It times as nibble does: with events, after
a sweep that empties L2, and with weights of its own for each product of a run.
"""

import argparse
import json
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

SWEEP_CACHES = 24


@dataclass(frozen=True)
class Product:
    rows: int
    cols: int
    tokens: int


@dataclass(frozen=True)
class Comparison:
    weights: str
    product: Product
    nibble_us: float
    cublas_us: float

    @property
    def ratio(self) -> float:
        return self.cublas_us / self.nibble_us

    @property
    def label(self) -> str:
        return f"{self.weights} {self.product.rows}x{self.product.cols}"


def time_cublas(product: Product, copies: int, runs: int) -> float:
    """The median microseconds of one product. A graph keeps Python's time out of it."""
    options = {"dtype": torch.bfloat16, "device": "cuda"}
    x = torch.randn(product.tokens, product.cols, **options)
    y = torch.empty(product.tokens, product.rows, **options)
    weights = [torch.randn(product.rows, product.cols, **options) for _ in range(copies)]
    l2_bytes = torch.cuda.get_device_properties(x.device).L2_cache_size
    swept = torch.zeros(SWEEP_CACHES * l2_bytes // 4, device=x.device)

    torch.mm(x, weights[0].T, out=y)  # cuBLAS cannot start up during a capture.
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for weight in weights:
            torch.mm(x, weight.T, out=y)
    graph.replay()

    times: list[float] = []
    for _ in range(runs):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        swept.sum()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1e3 * start.elapsed_time(end) / copies)
    return statistics.median(times)


def draw(comparisons: list[Comparison], device: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.5 + 0.3 * len(comparisons)), layout="constrained")
    axes = figure.subplots()
    labels = [f"{each.label}, {each.product.tokens}" for each in comparisons]
    bars = axes.barh(labels, [each.ratio for each in comparisons])
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set(title=device, xlabel="nibble's speed over cuBLAS BF16's", ylabel="weights, tokens")
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("report", type=Path, help="from `nibble bench kernels --json`")
    parser.add_argument("--chart", type=Path, help="an image to write, such as kernels.png")
    options = parser.parse_args()
    try:
        report = json.loads(options.report.read_bytes())
        cases = [case for case in report["cases"] if "rows" in case and "median_us" in case["ours"]]
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"{options.report} is no report of `nibble bench kernels --json`: {error}")
    if not cases:
        sys.exit(f"{options.report} has no timed matrix; make it with --filter linear")
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU; install a CUDA build of it")

    print(f"nibble on {report['device']}; cuBLAS on {torch.cuda.get_device_name()}")
    print(f"{'weights':20}{'tokens':>7}{'nibble us':>11}{'cuBLAS us':>11}{'speed ratio':>13}")
    comparisons = []
    for case in cases:
        product = Product(case["rows"], case["cols"], case["tokens"])
        cublas_us = time_cublas(product, case["ops_per_run"], report["runs"])
        each = Comparison(case["weights"], product, case["ours"]["median_us"], cublas_us)
        comparisons.append(each)
        print(
            f"{each.label:20}{product.tokens:7}{each.nibble_us:11.1f}{cublas_us:11.1f}"
            f"{each.ratio:13.2f}",
            flush=True,
        )
    if options.chart:
        draw(comparisons, report["device"], options.chart)


if __name__ == "__main__":
    main()
