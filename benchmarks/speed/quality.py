"""Time a default fit until it reaches each baseline's best log-likelihood."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

from sklearn.callback import FitCallback

from benchmarks import datasets
from benchmarks.command import print_header, print_row
from benchmarks.measurement import measure_time
from benchmarks.speed import baselines
from benchmarks.speed.comparison import LEARNERGY, SCIKIT_LEARN, TORCH, SummaryEntry
from skdeep import BernoulliRBM

_HIDDEN_UNIT_COUNT = 150
_BATCH_SIZE = 50
_LEARNING_RATES = (0.02, 0.1)
_TOLERANCE = 0.01

type Trial = tuple[float, float]  # seconds, and the held-out log-likelihood


class _EpochLimit(FitCallback):
    def __init__(self, n_epochs: int) -> None:
        self.remaining_epochs = n_epochs

    def on_fit_task_end(self, estimator: Any, context: Any) -> bool:
        self.remaining_epochs -= context.task_name == "epoch"
        return self.remaining_epochs <= 0


def _find_time_to_score(target_score: float, trials: list[Trial]) -> float:
    return min(
        (seconds for seconds, score in trials if score >= target_score), default=0.0
    )


def measure_time_to_likelihood(options: Namespace) -> Iterator[SummaryEntry]:
    """Train for doubling epoch counts, with two learning rates per baseline."""
    X, _, X_test, _ = datasets.load_binary_mnist(options.data, options.rows // 2, 1000)
    epoch_counts = [1] if options.quick else [2**power for power in range(6)]
    model = BernoulliRBM(_HIDDEN_UNIT_COUNT, device=options.device, random_state=0)
    model.set_callbacks(_EpochLimit(1)).fit(X)  # compiles the kernels

    def run_trial(fit: Any) -> Trial:
        run = measure_time(fit)
        return run.seconds, run.result.score(X_test)

    skdeep_trials = [
        run_trial(partial(model.set_callbacks(_EpochLimit(count)).fit, X))
        for count in epoch_counts
    ]
    print_header(
        f"{_HIDDEN_UNIT_COUNT} units on {len(X):,} binary digits, for up to "
        f"{epoch_counts[-1]} epochs. The baselines use batch size {_BATCH_SIZE} and "
        f"learning rates {_LEARNING_RATES}. skdeep uses its defaults, including "
        "validation, and is stopped by a callback. Times are the shortest to come "
        f"within {_TOLERANCE:.0%} of the baseline's best log-likelihood.",
        *("Baseline", "Baseline best", "Baseline seconds"),
        *("skdeep seconds", "skdeep best"),
    )
    trainers = baselines.build_trainers(X, X, options.device)
    for baseline in (SCIKIT_LEARN, TORCH, LEARNERGY):
        trials = [
            run_trial(
                partial(trainers[baseline], _HIDDEN_UNIT_COUNT, _BATCH_SIZE, *params)
            )
            for params in product(epoch_counts, _LEARNING_RATES)
        ]
        best, skdeep_best = (
            max(score for _, score in results) for results in (trials, skdeep_trials)
        )
        baseline_seconds, skdeep_seconds = (
            _find_time_to_score((1 + _TOLERANCE) * best, results)
            for results in (trials, skdeep_trials)
        )
        times = f"{baseline_seconds:.2f}", f"{skdeep_seconds:.2f}"
        print_row(baseline, f"{best:.1f}", *times, f"{skdeep_best:.1f}")
        yield SummaryEntry(
            "Time to the baseline's best likelihood",
            baseline,
            skdeep_seconds and baseline_seconds / skdeep_seconds,
            is_charted=False,
        )
