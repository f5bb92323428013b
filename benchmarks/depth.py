"""Measure the benefit of a second and a third hidden layer with default settings."""

from argparse import Namespace
from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.linear_model import RidgeCV

from benchmarks import datasets
from benchmarks.command import get_fit_params, print_header, print_row, run_benchmark
from skdeep import DBM, DBN, BernoulliRBM
from skdeep.likelihood import log_likelihood, log_partition

_DATASET_NAMES = ["nltcs", "plants", "baudio", "pumsb_star", "dna", "mushrooms", "nips"]
_SAMPLED_ROW_COUNT, _DRAW_COUNT = 500, 200


def _fit_model(model: Any, X: np.ndarray, options: Namespace) -> Any:
    return model.set_params(**get_fit_params(options, "n_iter")).fit(X)


def _format_likelihoods(
    model: Any, X: np.ndarray, options: Namespace, use_sampling: bool = False
) -> str:
    """Format the bound at the larger log Z, and optionally the sampled estimate."""
    estimate = log_partition(
        model, n_steps=20 if options.quick else 2000, random_state=0
    )
    params = {"log_z": max(estimate.log_z, estimate.reverse_log_z), "random_state": 0}
    values, subset = log_likelihood(model, X, **params), X[:_SAMPLED_ROW_COUNT]
    if not use_sampling:
        return f"{values.mean():.2f}"
    correction = (
        log_likelihood(model, subset, n_draws=_DRAW_COUNT, **params)
        - values[: len(subset)]
    )
    return f"{values.mean():.2f}, {values.mean() + correction.mean():.2f}"


def _freeze_top_layer(dbm: DBM, X: np.ndarray) -> DBM:
    frozen = deepcopy(dbm)
    frozen.intercepts_[-2] += dbm.coefs_[-1] @ dbm.transform(X).mean(axis=0)
    frozen.coefs_[-1] *= 0
    return frozen


def _format_activation_std(model: Any, X: np.ndarray) -> str:
    layers = model.transform_layers(X)
    return ", ".join(f"{layer.std(axis=0).mean():.2f}" for layer in layers)


def compare_likelihoods(options: Namespace) -> None:
    """Print the test log-likelihood of an RBM, a DBN and a DBM of equal width."""
    print_header(
        "Deep models: the variational bound, then the importance sampling estimate.",
        *("Data", "RBM", "DBN", "DBM"),
        *("DBM, top frozen", "DBN activation std", "DBM activation std"),
    )
    for name in _DATASET_NAMES:
        X, X_test = datasets.load_binary_table(options.data, name)
        dbn, dbm = (_fit_model(model, X, options) for model in (DBN(), DBM()))
        print_row(
            name,
            _format_likelihoods(dbn.rbms_[0], X_test, options),  # equals a default RBM
            *(
                _format_likelihoods(model, X_test, options, True)
                for model in (dbn, dbm)
            ),
            _format_likelihoods(_freeze_top_layer(dbm, X), X_test, options),
            *(_format_activation_std(model, X_test) for model in (dbn, dbm)),
        )


def evaluate_three_layers(options: Namespace) -> None:
    """Print the activation standard deviations and the bound of a DBM 256-128-64."""
    print_header("DBM 256-128-64.", "Data", "Activation std", "Bound", "Top frozen")
    for name, (X, X_test) in {
        "Grayscale objects": datasets.load_objects(options.data)[::2],
        "Silhouettes": datasets.load_silhouettes(options.data, 4000)[::2],
        "nips": datasets.load_binary_table(options.data, "nips"),
        "genomes": datasets.load_genomes(options.data),
    }.items():
        dbm = _fit_model(DBM((256, 128, 64)), X, options)
        bounds = (
            _format_likelihoods(model, X_test, options)
            for model in (dbm, _freeze_top_layer(dbm, X))
        )
        print_row(name, _format_activation_std(dbm, X_test), *bounds)


def compare_inpainting(options: Namespace) -> None:
    """Print the squared error of imputing each image's lower half from its upper."""
    print_header(
        "Squared error.",
        "Data",
        "Column means",
        "Ridge",
        "RBM",
        "DBM, multi-prediction",
    )
    for name, (X, X_test) in {
        "Objects": datasets.load_objects(options.data)[::2],
        "Patches of photographs": datasets.load_photo_patches(4000, 500),
    }.items():
        half = X.shape[1] // 2
        masked = np.where(np.arange(2 * half) < half, X_test, np.nan)
        ridge = RidgeCV(np.logspace(-2, 3, 11)).fit(X[:, :half], X[:, half:])
        predictions = [X[:, half:].mean(axis=0), ridge.predict(X_test[:, :half])]
        for model in (BernoulliRBM(), DBM(objective="multi_prediction")):
            predictions.append(_fit_model(model, X, options).impute(masked)[:, half:])
        errors = (
            np.mean((prediction - X_test[:, half:]) ** 2) for prediction in predictions
        )
        print_row(name, *(f"{error:.4f}" for error in errors))


if __name__ == "__main__":
    parts = {
        "likelihood": compare_likelihoods,
        "three-layers": evaluate_three_layers,
        "filling": compare_inpainting,
    }
    run_benchmark(__doc__, parts)
