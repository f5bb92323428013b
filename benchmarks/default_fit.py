"""Measure default fits: their time, and the error of a linear model on the features."""

import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from benchmarks import datasets
from benchmarks.command import get_fit_params, print_header, print_row, run_benchmark
from benchmarks.measurement import measure_interleaved
from benchmarks.paper import experiment
from skdeep import DBM, DBN, BernoulliRBM, DBMFeedForward, LayerwiseKernelAnalyzer

type Split = tuple[np.ndarray, ...]  # X, y, X_test, y_test

_SEEDS = 0, 1, 2
_TEST_ROW_COUNT = 2500
_GAMMA_FACTORS = 0.1, 0.3, 1.0, 3.0  # times scikit-learn's "scale" heuristic


def load_digits_split(directory: datasets.DataDirectory) -> Split:
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(
        X / 16, y, train_size=1078, random_state=0, stratify=y
    )
    return X, y, X_test, y_test


def load_mnist_split(row_count: int, directory: datasets.DataDirectory) -> Split:
    X, y, X_test, y_test = datasets.load_mnist(directory)
    test = slice(_TEST_ROW_COUNT)
    return X[:row_count] / 255, y[:row_count], X_test[test] / 255, y_test[test]


def load_characters_split(row_count: int, directory: datasets.DataDirectory) -> Split:
    X, y = datasets.load_characters(directory)
    test = slice(-_TEST_ROW_COUNT, None)
    return X[:row_count] > 127, y[:row_count], X[test] > 127, y[test]


def load_spoken_words_split(directory: datasets.DataDirectory) -> Split:
    X, y = experiment.load_dataset(directory, "spoken words", 3000)
    return X[:2000], y[:2000], X[2000:], y[2000:]


_LOADERS: dict[str, Callable[[datasets.DataDirectory], Split]] = {
    "8 x 8 digits, 1078 rows": load_digits_split,
    "MNIST, 1000 rows": partial(load_mnist_split, 1000),
    "MNIST, 4000 rows": partial(load_mnist_split, 4000),
    "Characters, 1000 rows": partial(load_characters_split, 1000),
    "Characters, 4000 rows": partial(load_characters_split, 4000),
    "Silhouettes, 4100 rows": partial(datasets.load_silhouettes, n_rows=4100),
    "Objects, 1080 rows": datasets.load_objects,
    "Spoken words, 2000 rows": load_spoken_words_split,
}


def compute_error(transform: Callable[[np.ndarray], Any], split: Split) -> float:
    """Return the test error of a default logistic regression, in percent."""
    X, y, X_test, y_test = split
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = LogisticRegression().fit(transform(X), y)
    return 100 * (1 - model.score(transform(X_test), y_test))


def _fit_nystroem(X: np.ndarray, y: np.ndarray) -> Nystroem:
    """Choose the kernel width on a quarter of the training rows."""
    X_train, X_valid, y_train, y_valid = train_test_split(X, y, random_state=0)

    def compute_validation_error(model: Nystroem) -> float:
        split = X_train, y_train, X_valid, y_valid
        return compute_error(model.fit(X_train).transform, split)

    candidates = (
        Nystroem(gamma=factor / X.var(axis=0).sum(), n_components=256, random_state=0)
        for factor in _GAMMA_FACTORS
    )
    return min(candidates, key=compute_validation_error).fit(X)


def _fit_models(X: np.ndarray, seed: int, options: Namespace) -> list[Any]:
    """Return an RBM, a DBN, a DBM and its feed-forward copy."""
    params = get_fit_params(options, "n_iter") | {"random_state": seed}
    dbn, dbm = DBN(**params).fit(X), DBM(**params).fit(X)
    # The first layer of a DBN equals the default RBM of the same seed.
    return [dbn.rbms_[0], dbn, dbm, DBMFeedForward.from_dbm(dbm)]


def iter_time_ratios(
    options: Namespace, *classes: type
) -> Iterator[tuple[str, float, np.ndarray]]:
    """Yield an input's name, scikit-learn's seconds, and each class's highest ratio."""
    inputs = {
        "8 x 8 digits, 1078 x 64": load_digits_split(options.data)[0],
        "MNIST, 1500 x 784": load_mnist_split(1500, options.data)[0],
        "Patches of photographs, 1500 x 784": datasets.load_photo_patches(1500, 1)[0],
    }
    for name, rows in inputs.items():
        X, ratios, seconds = rows.astype(np.float32), [], []
        DBM(n_iter=1).fit(X)  # compiles the kernels
        for seed in _SEEDS:
            params = get_fit_params(options, "n_iter") | {"random_state": seed}
            fits = {
                str(cls): partial(cls(**params).fit, X)
                for cls in (neural_network.BernoulliRBM, *classes)
            }
            baseline_seconds, *skdeep_seconds = (
                run.seconds for run in measure_interleaved(fits, 3, 1.0).values()
            )
            ratios.append(np.array(skdeep_seconds) / baseline_seconds)
            seconds.append(baseline_seconds)
        yield name, float(np.median(seconds)), np.max(ratios, axis=0)


def measure_fit_time(options: Namespace) -> None:
    """Print the time of each default fit, as a multiple of scikit-learn's."""
    print_header(
        "The highest ratio over the seeds.",
        *("Data", "scikit-learn, seconds", "RBM", "DBN", "DBM"),
    )
    for name, seconds, ratios in iter_time_ratios(options, BernoulliRBM, DBN, DBM):
        print_row(name, f"{seconds:.2f}", *(f"{ratio:.1f}x" for ratio in ratios))


def measure_features(options: Namespace) -> None:
    """Print the error of a logistic regression on each model's default output."""
    print_header(
        "Test error in percent; for skdeep, the highest over the seeds.",
        *("Data", "Input", "Nystroem", "RBM", "DBN", "DBM", "DBMFeedForward"),
    )
    for name, load in _LOADERS.items():
        X, y, X_test, y_test = load(options.data)
        X, X_test = X.astype(np.float32), X_test.astype(np.float32)
        split = X, y, X_test, y_test
        errors = [
            [
                compute_error(model.transform, split)
                for model in _fit_models(X, seed, options)
            ]
            for seed in _SEEDS
        ]
        baselines = np.asarray, _fit_nystroem(X, y).transform
        baseline_errors = [compute_error(transform, split) for transform in baselines]
        all_errors = *baseline_errors, *np.max(errors, 0)
        print_row(name, *(f"{error:.1f}" for error in all_errors))


def measure_areas(options: Namespace) -> None:
    """Print each layer's prediction area for the feed-forward DBM and the DBN."""
    print_header(
        "Prediction area on 1000 of the 2500 training rows.",
        *("Data", "Seed", "Input", "DBM, layer 1", "DBM, layer 2"),
        *("DBN, layer 1", "DBN, layer 2"),
    )
    for name in experiment.DATASET_NAMES:
        X, y = experiment.load_dataset(options.data, name, 2500)
        for seed in _SEEDS:
            _, dbn, _, dbm = _fit_models(X, seed, options)
            layers = dbm.transform_layers(X[:1000]) + dbn.transform_layers(X[:1000])
            analyzer = LayerwiseKernelAnalyzer.from_layers(layers, y[:1000], X=X[:1000])
            print_row(name, seed, *(f"{area:.4f}" for area in analyzer.prediction_auc_))


if __name__ == "__main__":
    parts = {
        "time": measure_fit_time,
        "features": measure_features,
        "areas": measure_areas,
    }
    run_benchmark(__doc__, parts)
