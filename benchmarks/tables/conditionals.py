"""Evaluate a column's predicted distribution: interval coverage, and log loss."""

from argparse import Namespace

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.command import get_fit_params, print_header, print_row
from benchmarks.tables import data
from benchmarks.tables.imputation import mask_cells
from skdeep import RBM

_MAX_TEST_ROWS, _MAX_MASKED_ROWS = 2000, 200
_STRATUM_COUNT, _TAIL_STRATUM_COUNT = 100, 5  # of the quantiles, for a 90% interval
_MIN_PROBABILITY = 1e-15  # keeps the loss of an excluded or unknown category finite
_MIN_CLASS_SIZE = 10  # boosting's stratified validation split needs several rows


def compute_coverages(quantiles: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return whether each value is in its closed interval, and that with ties divided.

    A value that equals several quantiles has a range of probability integral
    transforms, and counts by the fraction of that range between 0.05 and 0.95.
    """
    start = (quantiles < values[:, None]).sum(axis=1)
    stop = (quantiles <= values[:, None]).sum(axis=1) + 1
    inner = np.clip(
        [start, stop], _TAIL_STRATUM_COUNT, _STRATUM_COUNT - _TAIL_STRATUM_COUNT
    )
    fractions = (inner[1] - inner[0]) / (stop - start)
    return np.array([fractions > 0, fractions])


def measure_coverage(model: RBM, rows: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """Return the mean coverages of the numeric cells of ``test``, given ``rows``."""
    probabilities, coverages = np.arange(1, _STRATUM_COUNT) / _STRATUM_COUNT, []
    for name in test.select_dtypes("number"):
        is_observed = test[name].notna()
        quantiles = model.predict_column_quantiles(
            rows[is_observed], name, probabilities
        )
        values = test[name][is_observed].to_numpy(float)
        coverages.append(compute_coverages(quantiles.to_numpy(float), values))
    return np.hstack(coverages).mean(axis=1)


def compute_log_loss(probabilities: pd.DataFrame, labels: pd.Series) -> float:
    is_label = labels.to_numpy(object)[:, None] == probabilities.columns.to_numpy(
        object
    )
    likelihoods = (probabilities.to_numpy() * is_label).sum(axis=1)
    return -np.log(likelihoods.clip(_MIN_PROBABILITY)).mean()


def predict_by_boosting(
    train: pd.DataFrame, test: pd.DataFrame, name: str, **params: float
) -> pd.DataFrame:
    """Return the probabilities of one boosted classifier, by category.

    A category too rare to train on gets its frequency.
    """
    encoded = data.cast_to_categorical(train, train)
    counts = train[name].value_counts()
    rare = counts[counts < _MIN_CLASS_SIZE] / counts.sum()
    is_used = train[name].notna() & ~train[name].isin(rare.index)
    model = HistGradientBoostingClassifier(**data.BOOSTING_PARAMS, **params)
    model.fit(encoded[is_used].drop(columns=name), train[name][is_used])
    rows = data.cast_to_categorical(test, train).drop(columns=name)
    probabilities = model.predict_proba(rows) * (1 - rare.sum())
    return pd.DataFrame(probabilities, columns=model.classes_).assign(**rare)


def measure_log_losses(
    model: RBM, train: pd.DataFrame, test: pd.DataFrame
) -> pd.DataFrame:
    """Return the log loss of each text column, by method."""
    losses = {}
    for name in data.get_text_columns(train):
        rows = test[test[name].isin(train[name].dropna())]
        predictions = [
            model.predict_column_proba(rows, name),
            predict_by_boosting(train, rows, name),
            predict_by_boosting(train, rows, name, l2_regularization=10, max_depth=4),
        ]
        losses[name] = [compute_log_loss(each, rows[name]) for each in predictions]
    return pd.DataFrame(losses).T


def evaluate_conditionals(options: Namespace) -> None:
    """Print the coverage of 90% intervals, and the log loss beside boosted trees'."""
    print_header(
        "Coverage of 90% intervals, over the numeric cells of the test rows.",
        *("Table", "Closed interval", "Ties divided"),
        *("20% masked, closed interval", "20% masked, ties divided"),
    )
    losses = {}
    for name in data.TARGETS:
        train, test = data.load_table(options, name)
        model = RBM(**get_fit_params(options, "n_iter")).fit(train)
        test, subset = test[:_MAX_TEST_ROWS], test[:_MAX_MASKED_ROWS]
        coverages = [
            *measure_coverage(model, test, test),
            *measure_coverage(model, mask_cells(subset, 0.2, 1), subset),
        ]
        print_row(name, *(f"{coverage:.1%}" for coverage in coverages))
        if name in ("credit", "adult"):
            losses[name] = measure_log_losses(model, train, test)
    print_header(
        "Log loss of each categorical column, given the others.",
        *("Table", "Column", "RBM", "Trees", "Regularized trees"),
    )
    for name, table in losses.items():
        for column, row in [*table.iterrows(), ("Mean", table.mean())]:
            print_row(name, column, *(f"{loss:z.3f}" for loss in row))
