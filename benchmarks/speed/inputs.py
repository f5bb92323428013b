"""Load the inputs on which training is timed."""

from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np

from benchmarks import datasets
from benchmarks.tables.data import load_table
from skdeep import RBM

KINDS = ["binary", "inverted", "gray", "table"]
_TEST_ROW_COUNT = 500


class TrainingInput(NamedTuple):
    """The training input of skdeep and of the baselines, and binary test rows."""

    description: str
    skdeep_input: Any
    baseline_input: np.ndarray
    X_test: np.ndarray


def load_input(options: Namespace, kind: str) -> TrainingInput:
    """Return one of the `KINDS`."""
    if kind == "table":
        rows, test_rows = load_table(Namespace(**vars(options), split=0), "adult")
        rows = rows.dropna()[: options.rows]
        test_rows = test_rows.dropna()[:_TEST_ROW_COUNT]
        encode = RBM(1, n_iter=0).fit(rows).scale_input
        encoded = encode(rows).astype(np.float32), np.nan_to_num(encode(test_rows))
        return TrainingInput(
            "the adult data frame, binary-encoded for the baselines", rows, *encoded
        )
    if kind == "gray":
        X, X_test = datasets.load_photo_patches(options.rows, _TEST_ROW_COUNT)
        encoded = np.random.default_rng(0).random(X_test.shape) < X_test
        return TrainingInput("patches of grayscale photographs", X, X, encoded)
    X, _, X_test, _ = datasets.load_binary_mnist(
        options.data, options.rows, _TEST_ROW_COUNT
    )
    if kind == "inverted":
        return TrainingInput("MNIST <= 127", 1 - X, 1 - X, 1 - X_test)
    return TrainingInput("MNIST > 127", X, X, X_test)
