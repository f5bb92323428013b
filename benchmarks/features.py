"""Compare the default RBM with scikit-learn's on likelihood and feature quality."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ParameterGrid, train_test_split
from sklearn.preprocessing import FunctionTransformer

from benchmarks import datasets
from benchmarks.command import get_fit_params, print_header, print_row, run_benchmark
from benchmarks.measurement import measure_time
from benchmarks.weights import convert_sklearn_rbm
from skdeep import BernoulliRBM
from skdeep.likelihood import log_likelihood

type Grid = dict[str, list[Any]]

_VALIDATION_FRACTION = 0.2
_MODEL_COLUMNS = "skdeep", "scikit-learn", "scikit-learn, tuned"
_COST_COLUMNS = "Tuned rate / batch / epochs", "skdeep fit seconds", "Search seconds"


def _build_grid(rates: list[float], batch_sizes: list[int], epochs: list[int]) -> Grid:
    return {"learning_rate": rates, "batch_size": batch_sizes, "n_iter": epochs}


def _tune_baseline(
    options: Namespace,
    n_units: int,
    grid: Grid,
    X: np.ndarray,
    score_candidate: Callable[[Any, np.ndarray, np.ndarray], float],
) -> neural_network.BernoulliRBM:
    """Tune scikit-learn's RBM on a validation split of X, and refit it on all of X.

    ``score_candidate`` receives a model, training indices and validation indices.
    """
    training, validation = train_test_split(
        np.arange(len(X)), test_size=_VALIDATION_FRACTION, random_state=0
    )

    def fit_candidate(
        point: dict[str, Any], rows: np.ndarray
    ) -> neural_network.BernoulliRBM:
        params = point | get_fit_params(options, "n_iter")
        return neural_network.BernoulliRBM(n_units, **params).fit(rows)

    points = list(ParameterGrid(grid))[: 2 if options.quick else None]
    scores = [
        score_candidate(fit_candidate(point, X[training]), training, validation)
        for point in points
    ]
    return fit_candidate(points[np.nanargmax(scores)], X)


def _fit_models(
    options: Namespace,
    n_units: int,
    grid: Grid,
    X: np.ndarray,
    score_candidate: Callable,
) -> tuple[list[Any], list[str]]:
    """Return the models of `_MODEL_COLUMNS` and the cells of `_COST_COLUMNS`."""
    params = get_fit_params(options, "n_iter")
    skdeep_run = measure_time(BernoulliRBM(n_units, **params).fit, X)
    baseline = neural_network.BernoulliRBM(n_units, **params).fit(X)
    tuned_run = measure_time(_tune_baseline, options, n_units, grid, X, score_candidate)
    best_params = " / ".join(str(getattr(tuned_run.result, name)) for name in grid)
    seconds = [f"{run.seconds:.0f}" for run in (skdeep_run, tuned_run)]
    return [skdeep_run.result, baseline, tuned_run.result], [best_params, *seconds]


def _iter_binary_datasets(options: Namespace) -> Iterator[tuple[str, Any, Any, Grid]]:
    X, _, X_test, _ = datasets.load_binary_mnist(
        options.data, 500 if options.quick else None
    )
    yield "MNIST > 127", X, X_test, _build_grid([0.002, 0.01, 0.05], [20, 100], [2, 6])
    grid = _build_grid([0.003, 0.01, 0.03], [10, 50], [100, 500])
    X, _, X_test, _ = datasets.load_small_digits()
    yield "8x8 digits > 0.5", X > 0.5, X_test > 0.5, grid
    X, X_test = train_test_split(load_breast_cancer().data, random_state=0)
    medians = np.median(X, axis=0)
    yield "breast cancer > median", medians < X, medians < X_test, grid


def _compute_exact_likelihood(model: Any, X: np.ndarray) -> float:
    model = model if isinstance(model, BernoulliRBM) else convert_sklearn_rbm(model)
    return log_likelihood(model, X, method="exact").mean()


def compare_likelihoods(options: Namespace) -> None:
    """Print exact test log-likelihoods of RBMs with 16 hidden units."""
    print_header(
        "Exact test log-likelihood with 16 hidden units. Tuned is the best of 12 "
        f"settings on {_VALIDATION_FRACTION:.0%} of the training rows, then refitted.",
        *("Data", *_MODEL_COLUMNS, *_COST_COLUMNS),
    )

    def score_candidate(
        X: np.ndarray, model: Any, _: np.ndarray, validation: np.ndarray
    ) -> float:
        return _compute_exact_likelihood(model, X[validation])

    for name, X, X_test, grid in _iter_binary_datasets(options):
        models, costs = _fit_models(options, 16, grid, X, partial(score_candidate, X))
        scores = (_compute_exact_likelihood(model, X_test) for model in models)
        print_row(name, *(f"{score:.2f}" for score in scores), *costs)


def _compute_probe_accuracy(model: Any, *data: np.ndarray) -> float:
    X, y, X_test, y_test = data
    classifier = LogisticRegression().fit(model.transform(X), y)
    return classifier.score(model.transform(X_test), y_test)


def compare_probe_errors(options: Namespace) -> None:
    """Print the test error of a default logistic regression on 256 features."""
    n_rows = 300 if options.quick else 5000
    print_header(
        "Test error of a default logistic regression on 256 features. Tuned is the "
        f"best of 12 settings by its error on {_VALIDATION_FRACTION:.0%} of the "
        "training rows, then refitted. skdeep's fit is unsupervised.",
        *("Data", *_MODEL_COLUMNS, "Pixels", *_COST_COLUMNS),
    )

    def score_candidate(
        data: Any, model: Any, training: np.ndarray, validation: np.ndarray
    ) -> float:
        X, y, _, _ = data
        return _compute_probe_accuracy(
            model, X[training], y[training], X[validation], y[validation]
        )

    for name, data, epochs in [
        (
            f"{n_rows} of MNIST > 127",
            datasets.load_binary_mnist(options.data, n_rows),
            [10, 30],
        ),
        ("8x8 digits", datasets.load_small_digits(), [20, 80]),
    ]:
        grid = _build_grid([0.01, 0.03, 0.1], [20, 100], epochs)
        models, costs = _fit_models(
            options, 256, grid, data[0], partial(score_candidate, data)
        )
        scores = (
            _compute_probe_accuracy(model, *data)
            for model in [*models, FunctionTransformer()]
        )
        print_row(name, *(f"{1 - score:.1%}" for score in scores), *costs)


if __name__ == "__main__":
    run_benchmark(
        __doc__, {"likelihood": compare_likelihoods, "probe": compare_probe_errors}
    )
