"""Compare imputation errors with gradient boosting and scikit-learn's imputers."""

from argparse import Namespace
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.preprocessing import StandardScaler

from benchmarks.command import get_fit_params, print_header, print_row
from benchmarks.measurement import measure_repeatedly
from benchmarks.tables import data
from skdeep import RBM, BoltzmannImputer

type ImputeFunction = Callable[[pd.DataFrame], pd.DataFrame]

_MAX_ITERATIVE_TRAINING_ROWS = 10_000  # bounds IterativeImputer's running time
_MAX_TEST_ROWS = 2000  # KNNImputer would take minutes on more
_DRAW_COUNT = 19


def mask_cells(rows: pd.DataFrame, fraction: float, seed: int) -> pd.DataFrame:
    return rows.mask(np.random.default_rng(seed).random(rows.shape) < fraction)


def compute_errors(
    imputed: pd.DataFrame, masked: pd.DataFrame, expected: pd.DataFrame
) -> tuple[float, float]:
    """Return the masked cells' standardized RMSE and categorical error rate."""
    is_masked = masked.isna() & expected.notna()
    text_columns = data.get_text_columns(expected)
    numbers = expected.drop(columns=text_columns)
    residuals = (imputed[numbers.columns] - numbers) / numbers.std()
    squared_errors = residuals.to_numpy(float)[is_masked[numbers.columns]] ** 2
    is_mismatch = imputed[text_columns].astype(object) != expected[text_columns]
    is_error = is_mismatch.to_numpy()[is_masked[text_columns]]
    return np.sqrt(squared_errors.mean()), is_error.mean()


def _print_errors(name: str, errors: list[tuple[float, float]]) -> None:
    """Print one row per metric, with one column per imputer."""
    metrics = ("Standardized RMSE, numeric", "Error rate, categorical")
    for metric, values in zip(metrics, zip(*errors, strict=True), strict=True):
        print_row(name, metric, *(f"{value:.3f}" for value in values))


def fit_boltzmann_imputer(train: pd.DataFrame, **params: Any) -> BoltzmannImputer:
    model = RBM(objective="multi_prediction", **params)  # the default
    return BoltzmannImputer(model).set_output(transform="pandas").fit(train)


def fit_tree_imputer(train: pd.DataFrame) -> ImputeFunction:
    """Fit one boosted model per column, on the other columns with missing values."""
    encoded, models = data.cast_to_categorical(train, train), {}
    for name in train:
        observed = encoded[encoded[name].notna()]
        model = HistGradientBoostingRegressor(**data.BOOSTING_PARAMS)
        if name in data.get_text_columns(train):
            model = HistGradientBoostingClassifier(**data.BOOSTING_PARAMS)
            observed = observed[observed.groupby(name)[name].transform("size") >= 10]
        models[name] = model.fit(observed.drop(columns=name), observed[name])

    def impute(rows: pd.DataFrame) -> pd.DataFrame:
        encoded, imputed = data.cast_to_categorical(rows, train), rows.copy()
        for name, model in models.items():
            if (is_missing := rows[name].isna()).any():
                imputed.loc[is_missing, name] = model.predict(
                    encoded[is_missing].drop(columns=name)
                )
        return imputed

    return impute


def fit_numeric_imputer(imputer: Any, train: pd.DataFrame) -> ImputeFunction:
    """Fit an imputer to standardized numeric and one-hot categorical columns.

    `IterativeImputer` would predict each indicator from the others of its column, which
    are missing with it. The most frequent category is therefore dropped.
    """
    drop_count = int(isinstance(imputer, IterativeImputer))
    text_columns = data.get_text_columns(train)
    numbers = train.columns.drop(text_columns)
    categories = {
        name: train[name].value_counts().index.to_numpy() for name in text_columns
    }
    scaler = StandardScaler().fit(train[numbers])

    def encode(rows: pd.DataFrame) -> np.ndarray:
        parts = [scaler.transform(rows[numbers])]
        for name, values in categories.items():
            one_hot = rows[[name]].to_numpy(object) == values[drop_count:]
            parts.append(np.where(rows[[name]].isna(), np.nan, one_hot))
        return np.hstack(parts)

    imputer.fit(encode(train))

    def impute(rows: pd.DataFrame) -> pd.DataFrame:
        widths = (len(values) - drop_count for values in categories.values())
        edges = np.cumsum([len(numbers), *widths])[:-1]
        scaled, *groups = np.split(imputer.transform(encode(rows)), edges, axis=1)
        imputed = rows.copy()
        imputed[numbers] = scaler.inverse_transform(scaled)
        for (name, values), group in zip(categories.items(), groups, strict=True):
            probabilities = np.hstack(
                [1 - group.sum(axis=1, keepdims=True)] * drop_count + [group]
            )
            imputed[name] = values[probabilities.argmax(axis=1)]
        return imputed

    return impute


def measure_posterior_coverage(
    imputer: BoltzmannImputer, masked: pd.DataFrame, expected: pd.DataFrame
) -> float:
    """Return how often a numeric cell is within the range of 19 draws: ideally 90%.

    A value that equals some draws takes a random rank among them.
    """
    names, rng = expected.select_dtypes("number").columns, np.random.default_rng(0)
    imputer = copy(imputer).set_params(sample_posterior=True)
    draws = np.array(
        [imputer.transform(masked)[names] for _ in range(_DRAW_COUNT)], float
    )
    values = expected[names].to_numpy(float)
    ranks = (draws < values).sum(axis=0) + rng.integers(
        (draws == values).sum(axis=0) + 1
    )
    is_masked = (masked.isna() & expected.notna())[names].to_numpy()
    return np.mean((ranks[is_masked] > 0) & (ranks[is_masked] < _DRAW_COUNT))


def _load_masked(options: Namespace, name: str) -> list[pd.DataFrame]:
    """Return masked training rows, masked test rows, and the test rows."""
    train, test = data.load_table(options, name)
    test = test[:_MAX_TEST_ROWS]
    return [mask_cells(train, 0.2, 0), mask_cells(test, 0.2, 1), test]


def compare_imputers(options: Namespace) -> None:
    """Print each imputer's errors, with 20% of the cells masked at random."""
    print_header(
        "Imputation errors, and the coverage of sample_posterior.",
        *("Table", "Metric", "BoltzmannImputer", "Trees"),
        *("KNNImputer", "IterativeImputer"),
    )
    for name in data.TARGETS:
        train, masked, test = _load_masked(options, name)
        imputer = fit_boltzmann_imputer(train, **get_fit_params(options, "n_iter"))
        functions = [
            imputer.transform,
            fit_tree_imputer(train),
            fit_numeric_imputer(KNNImputer(), train),
            fit_numeric_imputer(
                IterativeImputer(), train[:_MAX_ITERATIVE_TRAINING_ROWS]
            ),
        ]
        _print_errors(
            name, [compute_errors(impute(masked), masked, test) for impute in functions]
        )
        coverage = measure_posterior_coverage(imputer, masked, test)
        print_row(name, "Coverage of 90% intervals", f"{coverage:.1%}", "", "", "")


def compare_transform_speed(options: Namespace) -> None:
    """Print the speedup over `KNNImputer`, which does not depend on the training."""
    print_header(
        "Speed of BoltzmannImputer.transform relative to KNNImputer.",
        *("Table", "Data frame", "Array of its numeric columns"),
    )
    for name in data.TARGETS:
        train, masked, _ = _load_masked(options, name)
        array, masked_array = (
            rows.select_dtypes("number").to_numpy() for rows in (train, masked)
        )
        imputer = fit_boltzmann_imputer(train, n_iter=1)
        calls = [
            partial(imputer.transform, masked),
            partial(fit_numeric_imputer(KNNImputer(), train), masked),
            partial(
                BoltzmannImputer(imputer.estimator).fit(array).transform, masked_array
            ),
            partial(KNNImputer().fit(array).transform, masked_array),
        ]
        times = np.array([measure_repeatedly(call, 0.5).seconds for call in calls])
        print_row(name, *(f"{speedup:.1f}x" for speedup in times[1::2] / times[::2]))


def compare_missing_rates(options: Namespace) -> None:
    """Print the test errors after training with and without missing values."""
    print_header(
        "Imputation errors by training data.",
        *("Table", "Metric", "Complete rows", "30% missing"),
    )
    for name in ("credit", "breast cancer"):
        train, test = data.load_table(options, name)
        masked = mask_cells(test, 0.2, 1)
        params = get_fit_params(options, "n_iter")
        imputers = (
            fit_boltzmann_imputer(mask_cells(train, fraction, 0), **params)
            for fraction in (0, 0.3)
        )
        errors = [
            compute_errors(imputer.transform(masked), masked, test)
            for imputer in imputers
        ]
        _print_errors(name, errors)
