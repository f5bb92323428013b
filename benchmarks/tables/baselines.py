"""Baseline table synthesizers: a Gaussian copula and sequential trees."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.tables import data

_EM_ITERATIONS = 30
_MIN_PROBABILITY = 1e-12  # keeps normal quantiles finite
_MIN_SAMPLES_LEAF = 5  # synthpop's default


def _compute_ranks(column: pd.Series, is_categorical: bool) -> np.ndarray:
    """Return dense ranks, by value or by category frequency; NaN if missing."""
    if is_categorical:
        ranks = column.value_counts().rank(method="first")
        return ranks.reindex(pd.Index(column)).to_numpy(float)
    return column.rank(method="dense").to_numpy(float)


def _compute_latent_bounds(ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's interval of normal scores; a missing cell is unbounded."""
    is_missing = np.isnan(ranks)
    sorted_ranks = np.sort(ranks[~is_missing])
    lower, upper = (
        ndtri(np.searchsorted(sorted_ranks, ranks, side) / len(sorted_ranks))
        for side in ("left", "right")
    )
    return np.where(is_missing, -np.inf, lower), upper


def _estimate_correlation(
    ranks: list[np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Estimate the latent correlation by stochastic EM on interval-censored scores.

    Breaking ties at random instead would bias the correlations of discrete and
    zero-inflated columns toward zero.
    """
    bounds = [_compute_latent_bounds(column_ranks) for column_ranks in ranks]
    scores = np.zeros((len(ranks), len(ranks[0])))
    correlation = np.eye(len(ranks))
    for _ in range(_EM_ITERATIONS):
        precision = np.linalg.inv(correlation)
        for index, (lower, upper) in enumerate(bounds):
            variance = 1 / precision[index, index]
            mean = scores[index] - variance * (precision[index] @ scores)
            scale = np.sqrt(variance)
            quantiles = rng.uniform(
                ndtr((lower - mean) / scale), ndtr((upper - mean) / scale)
            ).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
            scores[index] = np.clip(mean + scale * ndtri(quantiles), lower, upper)
        correlation = np.corrcoef(scores)
    return correlation


class GaussianCopula:
    """Empirical marginals joined by a multivariate normal distribution.

    Categories are ordered by frequency. The missing-value indicator of a column is an
    additional variable of the copula.
    """

    def __init__(self, random_state: int = 0) -> None:
        self._rng = np.random.default_rng(random_state)

    def fit(self, train: pd.DataFrame) -> Self:
        text_columns = data.get_text_columns(train)
        ranks = [_compute_ranks(train[name], name in text_columns) for name in train]
        self._sorted_values = {
            name: train[name].iloc[np.argsort(column_ranks)].dropna()
            for name, column_ranks in zip(train, ranks, strict=True)
        }
        is_missing = train.isna().loc[:, train.isna().any()]
        self._missing_rates = is_missing.mean()
        indicators = [is_missing[name].to_numpy(float) for name in is_missing]
        self._correlation = _estimate_correlation(ranks + indicators, self._rng)
        return self

    def sample(self, row_count: int) -> pd.DataFrame:
        mean = np.zeros(len(self._correlation))
        scores = self._rng.multivariate_normal(mean, self._correlation, row_count)
        quantiles, columns = iter(ndtr(scores).T), {}
        for name, values in self._sorted_values.items():
            indices = (next(quantiles) * len(values)).astype(int)
            sampled = values.iloc[np.minimum(indices, len(values) - 1)]
            columns[name] = sampled.reset_index(drop=True)
        for name, missing_rate in self._missing_rates.items():
            columns[name] = columns[name].mask(next(quantiles) > 1 - missing_rate)
        return pd.DataFrame(columns)


class _DonorTree:
    """A CART model that samples a donor, a training row in the same leaf."""

    def __init__(
        self, X: np.ndarray, y: np.ndarray, row_indices: np.ndarray, seed: int
    ) -> None:
        """Fit to ``row_indices``: a regressor if ``y`` is float, else a classifier."""
        is_numeric = y.dtype.kind == "f"
        tree_class = DecisionTreeRegressor if is_numeric else DecisionTreeClassifier
        self._tree = tree_class(min_samples_leaf=_MIN_SAMPLES_LEAF, random_state=seed)
        leaves = self._tree.fit(X[row_indices], y[row_indices]).apply(X[row_indices])
        order = np.argsort(leaves)
        self._leaves, self._row_indices = leaves[order], row_indices[order]

    def sample_donors(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        leaves = self._tree.apply(X)
        starts = np.searchsorted(self._leaves, leaves, "left")
        stops = np.searchsorted(self._leaves, leaves, "right")
        return self._row_indices[rng.integers(starts, stops)]


class SequentialTrees:
    """One CART model per column on the earlier columns, as in R's synthpop.

    A missing category is a category of its own. For a numeric column with missing
    values, a second tree samples the missing-value indicator.
    """

    def __init__(self, random_state: int = 0) -> None:
        self._seed = random_state
        self._rng = np.random.default_rng(random_state)

    def fit(self, train: pd.DataFrame) -> Self:
        self._train = train
        self._features: dict[Any, np.ndarray] = {}
        self._value_trees: dict[Any, _DonorTree] = {}
        self._missing_trees: dict[Any, _DonorTree] = {}
        text_columns, all_rows = data.get_text_columns(train), np.arange(len(train))
        # With a constant predictor, the first column's tree samples its marginal.
        X = np.zeros((len(train), 1), np.float32)
        for name, column in train.items():
            if name in text_columns:
                y, categories = pd.factorize(column, use_na_sentinel=False)
                features = y[:, None] == np.arange(len(categories))
            else:
                y = column.to_numpy(float)
                features = y[:, None]
            is_missing = np.isnan(y)
            self._value_trees[name] = _DonorTree(
                X, y, all_rows[~is_missing], self._seed
            )
            if is_missing.any():
                self._missing_trees[name] = _DonorTree(
                    X, is_missing, all_rows, self._seed
                )
            self._features[name] = features.astype(np.float32)
            X = np.hstack([X, self._features[name]])
        return self

    def sample(self, row_count: int) -> pd.DataFrame:
        X, columns = np.zeros((row_count, 1), np.float32), {}
        for name, column in self._train.items():
            donors = self._value_trees[name].sample_donors(X, self._rng)
            if name in self._missing_trees:
                missing_donors = self._missing_trees[name].sample_donors(X, self._rng)
                is_missing = column.isna().to_numpy()[missing_donors]
                donors = np.where(is_missing, missing_donors, donors)
            columns[name] = column.iloc[donors].reset_index(drop=True)
            X = np.hstack([X, self._features[name][donors]])
        return pd.DataFrame(columns)
