"""Measure time and memory of fit and transform on a million memory-mapped rows."""

from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks import datasets
from benchmarks.command import build_parser, print_header, print_row
from benchmarks.measurement import measure_time_and_memory
from skdeep import DBN, BernoulliRBM

MODELS = {
    "rbm": BernoulliRBM(128, n_iter=1, random_state=0),
    "dbn": DBN((128, 64), n_iter=1, random_state=0),
}


def _create_memmap(options: Namespace, path: Path, n_rows: int) -> np.ndarray:
    """Write ``n_rows`` of repeated MNIST digits to ``path``, and map it read-only."""
    digits = datasets.load_mnist(options.data)[0]
    with path.open("wb") as file:
        for start in range(0, n_rows, len(digits)):
            digits[: n_rows - start].tofile(file)
    X = np.memmap(path, np.uint8, "r", shape=(n_rows, digits.shape[1]))
    X.max()  # makes all pages resident, so any later RSS increase is an allocation
    return X


def _measure_model(model: Any, X: np.ndarray) -> None:
    model.fit_transform(X[:1000])  # compiles the kernels
    for method in ("fit", "transform"):
        for n_rows in (len(X) // 4, len(X)):
            result, seconds, megabytes, _ = measure_time_and_memory(
                getattr(model, method), X[:n_rows]
            )
            output_megabytes = getattr(result, "nbytes", 0) / 1e6
            del result
            print_row(
                f"{type(model).__name__}.{method}",
                f"{n_rows:,}",
                f"{seconds:.1f}",
                f"{1e6 * seconds / n_rows:.1f}",
                f"{output_megabytes:.0f}",
                f"{megabytes - output_megabytes:.0f}",
            )


def main() -> None:
    """Run the parts selected by ``--only``."""
    options = build_parser(__doc__, MODELS).parse_args()
    print_header(
        "One epoch of a 784-128 RBM and a 784-128-64 DBN on uint8 rows. Other MB is "
        "the memory beyond input and output, measured on Linux.",
        *("Method", "Rows", "Seconds", "Microseconds per row", "Output MB", "Other MB"),
    )
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        n_rows = 20_000 if options.quick else 1_000_000
        X = _create_memmap(options, Path(directory, "digits"), n_rows)
        for name in options.only:
            _measure_model(MODELS[name], X)


if __name__ == "__main__":
    main()
