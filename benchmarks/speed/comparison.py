"""Time competing implementations, print their rows, and summarize the speedups."""

from argparse import Namespace
from collections.abc import Callable, Mapping
from functools import cache, partial
from operator import matmul
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.command import print_header, print_row
from benchmarks.measurement import Measurement, measure_interleaved, measure_repeatedly

SKDEEP, FASTEST = "skdeep", "fastest baseline"
TORCH, BFLOAT16 = "torch loop float32", "torch loop bfloat16"
SCIKIT_LEARN, LEARNERGY = "scikit-learn float32", "learnergy"


class SummaryEntry(NamedTuple):
    """A row of the summary: a speedup or a time in seconds."""

    task: str
    baseline: str
    value: float
    unit: str = "x"
    is_charted: bool = True


@cache
def measure_sgemm_rate() -> float:
    """Return the CPU's float32 GEMM flop rate, the higher of NumPy's and torch's."""
    square = np.ones((1500, 1500), np.float32)
    times = [
        measure_repeatedly(partial(matmul, matrix, matrix), 0.2).seconds
        for matrix in (square, torch.from_numpy(square))
    ]
    return 2 * len(square) ** 3 / min(times)


def print_comparison_header(caption: str, quality_column: str = "Quality") -> None:
    """Print the table header for `print_comparison`."""
    cost_columns = "Seconds", "Runs", "Time ratio", "Peak MB", "Fraction of sgemm"
    print_header(caption, "Task", "Implementation", *cost_columns, quality_column)


def print_comparison(
    task: str,
    runs: Mapping[str, Measurement],
    flops: float | None = None,
    format_quality: Callable[[Any], str] = lambda result: "",
) -> dict[str, float]:
    """Print one row per implementation; return each baseline's time over skdeep's."""
    ratios = {name: run.seconds / runs[SKDEEP].seconds for name, run in runs.items()}
    for name, run in runs.items():
        print_row(
            task,
            name,
            f"{run.seconds:.3g}",
            run.run_count or "extrapolated",
            f"{ratios[name]:.2f}x",
            "" if np.isnan(run.megabytes) else f"{run.megabytes:.0f}",
            f"{flops / run.seconds / measure_sgemm_rate():.0%}" if flops else "",
            format_quality(run.result) if run.run_count else "",
        )
    del ratios[SKDEEP]
    return ratios


def extrapolate_time(run: Measurement, factor: float) -> Measurement:
    """Estimate the full running time from a run on ``1 / factor`` of the rows."""
    return Measurement(None, factor * run.seconds, run_count=0)


def run_comparison(
    options: Namespace,
    task: str,
    implementations: Mapping[str, Callable[[], Any]],
    **columns: Any,
) -> dict[str, float]:
    """Time and print the implementations, after a warm-up call to compile skdeep."""
    implementations[SKDEEP]()
    return print_comparison(
        task, measure_interleaved(implementations, options.runs), **columns
    )


def summarize_fastest(task: str, ratios: dict[str, float]) -> SummaryEntry:
    """Return the speedup over the fastest baseline."""
    baseline = min(ratios, key=ratios.__getitem__)
    return SummaryEntry(
        task, baseline if baseline == SCIKIT_LEARN else FASTEST, ratios[baseline]
    )
