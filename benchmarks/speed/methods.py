"""Time every public method of every model, on a small and a large batch."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import skdeep
from benchmarks.command import print_header, print_row
from benchmarks.measurement import measure_repeatedly
from benchmarks.speed import inputs
from benchmarks.speed.comparison import SummaryEntry

_TRAINING_METHODS = ["score", "partial_fit", "fit"]  # these also take y
_INFERENCE_METHODS = [
    *("transform", "predict_proba", "predict", "reconstruct", "denoise", "gibbs"),
    *("score_samples", "free_energy"),
]


def _iter_models(options: Namespace) -> Iterator[tuple[str, Any, Any]]:
    images, frame = (
        inputs.load_input(options, kind).skdeep_input for kind in ("gray", "table")
    )
    params = {"n_iter": 1, "device": options.device, "random_state": 0}
    layers, finetune_params = (200, 100), {"n_finetune_iter": 1} | params
    yield "BernoulliRBM", skdeep.BernoulliRBM(200, **params), images
    yield "GaussianRBM", skdeep.GaussianRBM(200, **params), images
    yield "RBM, table", skdeep.RBM(200, **params), frame
    yield "RBM, table, relu", skdeep.RBM(200, hidden_units="relu", **params), frame
    yield "DBN", skdeep.DBN(layers, **params), images
    yield "DBM", skdeep.DBM(layers, n_pretrain_iter=1, **params), images
    yield (
        "DBMFeedForward",
        skdeep.DBMFeedForward(layers, n_pretrain_iter=1, **params),
        images,
    )
    yield "RBMClassifier", skdeep.RBMClassifier(200, **params), images
    yield "DBNClassifier", skdeep.DBNClassifier(layers, **finetune_params), images
    yield "DBNRegressor", skdeep.DBNRegressor(layers, **finetune_params), images
    yield "DBNAutoencoder", skdeep.DBNAutoencoder(layers, **finetune_params), images


def _iter_calls(model: Any, X: Any, y: np.ndarray) -> Iterator[tuple[str, Any]]:
    is_missing = np.random.default_rng(0).random(X.shape) < 0.2
    X_missing = (
        X.mask(is_missing)
        if isinstance(X, pd.DataFrame)
        else np.where(is_missing, np.nan, X)
    )
    arguments: dict[str, tuple] = dict.fromkeys(_INFERENCE_METHODS, (X,))
    arguments |= {"impute": (X_missing,), "sample": (len(X),)}
    if hasattr(model, "inverse_transform"):
        arguments["inverse_transform"] = (model.transform(X),)
    arguments |= dict.fromkeys(_TRAINING_METHODS, (X, y))
    for name, args in arguments.items():
        if hasattr(model, name):
            yield name, partial(getattr(model, name), *args)


def time_methods(options: Namespace) -> Iterator[SummaryEntry]:
    """Print the timings; without a baseline, there are no summary entries."""
    sizes = 10, options.rows // 5
    print_header(
        "Milliseconds per call, with 200 units, or 200 and 100. A fit is one epoch.",
        *("Model", "Method", *(f"{size:,} rows" for size in sizes)),
    )
    for name, model, X in _iter_models(options):
        y, times = np.arange(sizes[-1]) % 3, {}
        for size in sizes:
            model.fit(X[: sizes[-1]], y[: len(X)])
            for method, call in _iter_calls(model, X[:size], y[: min(size, len(X))]):
                run = measure_repeatedly(call, 0.02)
                times.setdefault(method, []).append(run.seconds)
        for method, seconds in times.items():
            print_row(name, method, *(f"{1e3 * duration:.3g}" for duration in seconds))
    yield from ()
