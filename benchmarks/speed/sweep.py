"""Search for inputs on which a BernoulliRBM method is slower than scikit-learn's."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import neural_network

from benchmarks.command import print_header, print_row
from benchmarks.measurement import measure_repeatedly
from benchmarks.speed.comparison import SCIKIT_LEARN, SummaryEntry
from skdeep import BernoulliRBM

METHODS = ["fit", "partial_fit", "transform", "score_samples", "gibbs"]
_INPUT_FORMATS: dict[str, Callable[[np.ndarray], Any]] = {
    "float32": lambda X: X.astype(np.float32),
    "float64": lambda X: X.astype(np.float64),
    "bool": lambda X: X,
    "uint8": lambda X: X.astype(np.uint8),
    "grayscale": lambda X: np.where(X, np.float32(0.9), np.float32(0.1)),
    "Fortran": lambda X: np.asfortranarray(X, np.float32),
    "sparse": lambda X: sparse.csr_array(X, dtype=np.float32),
    "DataFrame": lambda X: pd.DataFrame(X.astype(np.float64)),
}


class Case(NamedTuple):
    """A random binary input with density 0.2, and the hyperparameters of the RBM."""

    n_rows: int = 2000
    n_features: int = 333
    n_units: int = 129
    batch_size: int = 32
    input_format: str = "float32"

    def __str__(self) -> str:
        return "{:,} x {} {input_format}, {}/{}".format(
            *self[:4], input_format=self.input_format
        )


_NARROW_CASE = Case(n_features=15, n_units=16)
CASES = [
    *(Case(input_format=input_format) for input_format in _INPUT_FORMATS),
    _NARROW_CASE,
    Case(n_units=16),
    Case(n_rows=500, n_units=5000, batch_size=100),
    Case(n_rows=500, n_features=5001, batch_size=100),
    Case(n_rows=500, batch_size=1),
    Case(batch_size=1000),
    Case(n_rows=10, batch_size=10),
    Case(n_rows=20_000),
]


def _time_methods(
    case: Case, device: str, duration: float, methods: list[str] = METHODS
) -> Iterator[list[float]]:
    """Yield skdeep's and scikit-learn's time in seconds for each method."""
    bits = np.random.default_rng(0).random(case[:2]) < 0.2
    X = _INPUT_FORMATS[case.input_format](bits)
    params: dict[str, Any] = {
        "batch_size": case.batch_size,
        "n_iter": 1,
        "random_state": 0,
    }
    model = BernoulliRBM(case.n_units, device=device, **params).fit(X)
    baseline = neural_network.BernoulliRBM(case.n_units, **params)
    for method in methods:
        # scikit-learn's partial_fit makes one update regardless of the row count.
        rows = X[: case.batch_size] if method == "partial_fit" else X
        calls = [partial(getattr(rbm, method), rows) for rbm in (model, baseline)]
        calls[0]()  # warm-up, which includes compilation
        yield [measure_repeatedly(call, duration).seconds for call in calls]


def time_small_calls(options: Namespace) -> Iterator[SummaryEntry]:
    """Time one epoch of `fit` and one batch of `partial_fit`, on small models."""
    methods, duration = ["fit", "partial_fit"], 0.002 if options.quick else 0.3
    for case in (Case(), _NARROW_CASE):
        times = _time_methods(case, options.device, duration, methods)
        for method, (seconds, baseline) in zip(methods, times, strict=True):
            task = f"{method}, {case.n_features} columns"
            yield SummaryEntry(task, SCIKIT_LEARN, baseline / seconds, is_charted=False)


def sweep(options: Namespace) -> Iterator[SummaryEntry]:
    """Time five methods on each case, and list the lowest ratios first."""
    cases = [case._replace(n_rows=50) for case in CASES[:9]] if options.quick else CASES
    print_header(
        "scikit-learn's time over skdeep's, for one epoch or one call; partial_fit is "
        "given one batch. score_samples is exact in skdeep, and flips one random bit "
        "in scikit-learn.",
        "Rows x columns, units/batch",
        *METHODS,
    )
    results: list[tuple[float, str, str, float, float]] = []
    for case in cases:
        times = list(
            _time_methods(case, options.device, 0.002 if options.quick else 0.06)
        )
        print_row(case, *(f"{baseline / seconds:.2f}x" for seconds, baseline in times))
        for method, (skdeep_time, sklearn_time) in zip(METHODS, times, strict=True):
            results.append(
                (
                    sklearn_time / skdeep_time,
                    method,
                    str(case),
                    skdeep_time,
                    sklearn_time,
                )
            )
    results.sort()
    print_header(
        "Lowest ratios first.",
        "Method",
        "Case",
        "skdeep ms",
        "scikit-learn ms",
        "Ratio",
    )
    for ratio, method, name, skdeep_time, sklearn_time in results[:20]:
        print_row(
            method,
            name,
            f"{1e3 * skdeep_time:.3g}",
            f"{1e3 * sklearn_time:.3g}",
            f"{ratio:.2f}x",
        )
    for method in METHODS:
        ratio, _, name, _, _ = next(result for result in results if result[1] == method)
        label = f"Worst {method}: {name}"
        yield SummaryEntry(label, "scikit-learn", ratio, is_charted=False)
