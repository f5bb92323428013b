"""Compare the default classifiers, regressor and autoencoder with scikit-learn's."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn import datasets as sklearn_datasets
from sklearn.base import is_classifier
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    KFold,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_score,
    train_test_split,
)
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import datasets
from benchmarks.command import get_fit_params, print_header, print_row, run_benchmark
from benchmarks.measurement import measure_time
from skdeep import DBN, DBNAutoencoder, DBNClassifier, DBNRegressor, RBMClassifier


def _build_network(
    options: Namespace, model_class: type, *sizes: Any, **params: Any
) -> Any:
    return model_class(
        *sizes, **get_fit_params(options, "n_iter", "n_finetune_iter") | params
    )


def evaluate_small_mnist(options: Namespace) -> None:
    """Print test errors after training on the first 5000 binarized digits."""
    sizes = (300, 1000) if options.quick else (5000, None)
    X, y, X_test, y_test = datasets.load_binary_mnist(options.data, *sizes)
    network = partial(_build_network, options, DBNClassifier)
    rbm = partial(RBMClassifier, **get_fit_params(options, "n_iter"))
    print_header(
        f"Test error after {len(X)} digits of MNIST > 127.",
        *("Model", "First 1000 test rows", f"All {len(X_test):,}", "Fit seconds"),
    )
    for name, model in {
        "DBN 500-500, fine-tuned (default DBNClassifier)": network(),
        "DBN 500-500, not fine-tuned": network(n_finetune_iter=0),
        "RBM 500, fine-tuned": network((500,)),
        "RBM 500, not fine-tuned": rbm(500, objective="generative"),
        "RBM 256, hybrid (default RBMClassifier)": rbm(),
        "SVC(C=10)": SVC(C=10),
        "MLPClassifier": MLPClassifier(**get_fit_params(options, "max_iter")),
        "LogisticRegression": LogisticRegression(),
    }.items():
        seconds = measure_time(model.fit, X, y).seconds
        is_error = model.predict(X_test) != y_test
        print_row(
            name,
            f"{is_error[:1000].mean():.1%}",
            f"{is_error.mean():.2%}",
            f"{seconds:.1f}",
        )


def evaluate_few_labels(options: Namespace) -> None:
    """Print test accuracies from 100 labels, with and without unlabeled rows."""
    X, y, X_test, y_test = datasets.load_mnist(options.data)
    if options.quick:
        X, y, X_test, y_test = X[:500], y[:500], X_test[:200], y_test[:200]
    dbn = DBN((500, 500), **get_fit_params(options, "n_iter")).fit(X)
    network = partial(_build_network, options, DBNClassifier)
    epochs = 1 if options.quick else 8
    models = {
        "Pretrained, tuned on all rows": network(
            pretrained=dbn, unlabeled=-1, n_finetune_iter=epochs
        ),
        "Pretrained, tuned on labeled rows": network(pretrained=dbn),
        "Random initialization": network(n_iter=0, init_scale=0.05),
        "SVC(C=10)": SVC(C=10),
    }

    def compute_accuracy(model: Any, seed: int) -> float:
        labeled, _ = train_test_split(
            np.arange(len(y)), train_size=100, stratify=y, random_state=seed
        )
        if getattr(model, "unlabeled", None) is None:
            return model.fit(X[labeled], y[labeled]).score(X_test, y_test)
        partial_labels = np.full(len(y), -1)
        partial_labels[labeled] = y[labeled]
        return model.fit(X, partial_labels).score(X_test, y_test)

    print_header(
        f"Test accuracy from 100 labels among {len(X):,} grayscale MNIST digits. One "
        "DBN, pretrained on all rows, is shared by all seeds.",
        *("Seed", *models),
    )
    scores = []
    for seed in range(2 if options.quick else 5):
        scores.append([compute_accuracy(model, seed) for model in models.values()])
        print_row(seed, *(f"{score:.1%}" for score in scores[-1]))
    print_row("Mean", *(f"{score:.1%}" for score in np.mean(scores, axis=0)))
    default_accuracy = compute_accuracy(network(unlabeled=-1), 0)
    print(
        f"\nDBNClassifier(unlabeled=-1) alone, seed 0: {default_accuracy:.1%}.",
        flush=True,
    )


def _iter_tasks(options: Namespace) -> Iterator[tuple[str, type, tuple, Any]]:
    """Yield a name, the estimator class, the unscaled data and a CV splitter."""
    n_folds, n_rows = (2, 300) if options.quick else (3, 5000)
    X, y = (part[:n_rows] for part in datasets.load_characters(options.data))
    single_split = ShuffleSplit(1, test_size=0.4, random_state=0)
    yield "characters > 127", DBNClassifier, (X > 127, y), single_split
    yield "grayscale characters", DBNClassifier, (X, y), single_split
    folds = StratifiedKFold(n_folds, shuffle=True, random_state=0)
    for name, load in {
        "grayscale 8x8 digits": sklearn_datasets.load_digits,
        "iris": sklearn_datasets.load_iris,
        "wine": sklearn_datasets.load_wine,
        "breast cancer": sklearn_datasets.load_breast_cancer,
    }.items():
        yield name, DBNClassifier, load(return_X_y=True), folds
    folds = KFold(n_folds, shuffle=True, random_state=0)
    diabetes = sklearn_datasets.load_diabetes(return_X_y=True, scaled=False)
    yield "diabetes", DBNRegressor, diabetes, folds
    friedman = sklearn_datasets.make_friedman1(1000, noise=1, random_state=0)
    yield "Friedman 1 (synthetic)", DBNRegressor, friedman, folds


def evaluate_other_data(options: Namespace) -> None:
    """Print scores on unscaled data, with a scaler and an MLP as the baseline."""
    print_header(
        "Defaults on unscaled data. The MLP is given a scaler, and up to 2000 epochs "
        "so that it converges.",
        *("Data", "Splits", "Score", "skdeep", "Scaler and MLP"),
    )
    params = {"max_iter": 2000} | get_fit_params(options, "max_iter")
    for name, model_class, (X, y), splits in _iter_tasks(options):
        skdeep_model = _build_network(options, model_class)
        is_classification = is_classifier(skdeep_model)
        mlp = (MLPClassifier if is_classification else MLPRegressor)(**params)
        scores = [
            f"{cross_val_score(model, X, y, cv=splits, error_score='raise').mean():.3f}"
            for model in (skdeep_model, make_pipeline(StandardScaler(), mlp))
        ]
        print_row(
            name,
            splits.get_n_splits(),
            "accuracy" if is_classification else "R²",
            *scores,
        )


def evaluate_autoencoder(options: Namespace) -> None:
    """Print the test errors of the default autoencoder and of PCA."""
    X, _, X_test, _ = datasets.load_mnist(options.data)
    n_rows = 300 if options.quick else 20_000
    X, X_test = (rows[:n_rows] / np.float32(255) for rows in (X, X_test))
    print_header(
        f"Squared error of a test image, after {len(X):,} MNIST digits in [0, 1].",
        *("Code size", "DBNAutoencoder", "PCA", "Ratio", "Fit seconds"),
    )
    for size in (30, 8, 2):
        network = _build_network(options, DBNAutoencoder, n_components=size)
        seconds = measure_time(network.fit, X).seconds
        error, pca_error = (
            np.sum((model.inverse_transform(model.transform(X_test)) - X_test) ** 2)
            / len(X_test)
            for model in (network, PCA(size, random_state=0).fit(X))
        )
        print_row(
            size, *(f"{x:.2f}" for x in (error, pca_error, error / pca_error, seconds))
        )


if __name__ == "__main__":
    parts = {
        "small-mnist": evaluate_small_mnist,
        "other-data": evaluate_other_data,
        "autoencoder": evaluate_autoencoder,
        "few-labels": evaluate_few_labels,
    }
    run_benchmark(__doc__, parts)
