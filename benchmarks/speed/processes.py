"""Time tasks that start processes: startup, and a grid search with two workers."""

import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from statistics import median
from tempfile import TemporaryDirectory

from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.command import print_header, print_row
from benchmarks.measurement import measure_time
from benchmarks.speed.comparison import SummaryEntry
from skdeep import BernoulliRBM

_FIT_SETUP = """
import numpy, skdeep
X = numpy.random.default_rng(0).random((200, 784)) < 0.15
"""
_FIT = "skdeep.BernoulliRBM(n_iter=1).fit(X)"


def _time_in_subprocess(statement: str, setup: str = "", **environment: str) -> float:
    code = f"import timeit; print(timeit.timeit({statement!r}, {setup!r}, number=1))"
    command = [sys.executable, "-c", code]
    return float(subprocess.check_output(command, env=os.environ | environment))


def time_startup(options: Namespace) -> Iterator[SummaryEntry]:
    """Time the import, and the first fit with a cold and a warm kernel cache."""
    print_header("Start-up, each in a new process.", "Task", "Seconds")
    statements = ["import skdeep", "import sklearn.neural_network"]
    repetitions = [
        list(map(_time_in_subprocess, statements)) for _ in range(options.runs)
    ]
    skdeep_seconds, baseline_seconds = map(median, zip(*repetitions, strict=True))
    for statement, seconds in zip(
        statements, (skdeep_seconds, baseline_seconds), strict=True
    ):
        print_row(f"`{statement}`", f"{seconds:.2f}")
    yield SummaryEntry(
        "Import, extra time",
        "scikit-learn",
        skdeep_seconds - baseline_seconds,
        " s",
        False,
    )
    with TemporaryDirectory() as cache_directory:
        for task in ("First-ever fit", "First fit of a later process"):
            seconds = _time_in_subprocess(
                _FIT, _FIT_SETUP, NUMBA_CACHE_DIR=cache_directory
            )
            print_row(task, f"{seconds:.2f}")
            yield SummaryEntry(task, "", seconds, " s", False)


def time_grid_search(options: Namespace) -> Iterator[SummaryEntry]:
    """Search a grid of RBMs on one thread, and with two workers."""
    X, _, _, _ = datasets.load_binary_mnist(options.data, options.rows)
    model = BernoulliRBM(n_iter=3 * options.epochs, random_state=0)
    grid = {"learning_rate": [0.01, 0.02, 0.05, 0.1]}

    def time_search(n_jobs: int) -> float:
        # Unlike `score`, the pseudo-likelihood is cheap relative to a fit. A lambda is
        # pickled by value, so the workers do not import this module.
        search = GridSearchCV(
            model,
            grid,
            scoring=lambda fitted, rows: fitted.score_samples(rows).mean(),
            cv=2,
            n_jobs=n_jobs,
            refit=False,
            error_score="raise",
        )
        return measure_time(search.fit, X).seconds

    model.fit(X[:200]).score_samples(X[:200])
    print_header(
        f"GridSearchCV: 8 fits of an RBM on {len(X) // 2:,} rows.", "Task", "Seconds"
    )
    with threadpool_limits(1):
        print_row("n_jobs=1, one thread", f"{(serial_seconds := time_search(1)):.2f}")
    for worker_state in ("starting", "running"):
        task = f"GridSearchCV(n_jobs=2), workers {worker_state}"
        print_row(task, f"{(parallel_seconds := time_search(2)):.2f}")
        yield SummaryEntry(
            task, "n_jobs=1", serial_seconds / parallel_seconds, is_charted=False
        )
