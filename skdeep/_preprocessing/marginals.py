"""Restore the values of columns that binary units read as probabilities.

Training replaces such a value by the mean of a few Bernoulli trials. A sampled state is
mapped back through the posterior of the value given that mean, under the column's
training distribution. Samples therefore have the column's own values.
"""

from math import ceil
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax, xlogy

from skdeep._preprocessing.arrays import take_spaced_rows
from skdeep._typing import Matrix

_STRATUM_COUNT = 32
_MIN_ROW_COUNT, _MAX_ROW_COUNT, _MAX_ENTRY_COUNT = 64, 20_000, 400_000  # of the sample
_MAXIMUM_WEIGHT = 0.1  # in rows; it serves a column whose sample has only zeros
_MIN_PROBABILITY = 1e-6


class Marginals(NamedTuple):
    """A discrete approximation of each column's distribution, as (points, columns)."""

    values: np.ndarray
    weights: np.ndarray
    columns: np.ndarray  # their indices in the table


def _summarize_strata(columns: sparse.csc_array) -> tuple[np.ndarray, np.ndarray]:
    """Split each column's stored values into strata by rank; return values and counts.

    A stratum's value is the one nearest to its mean. Its median would understate the
    mean of a skewed column.
    """
    column_count = columns.shape[1]
    indices = np.repeat(np.arange(column_count), np.diff(columns.indptr))
    is_observed = ~np.isnan(columns.data)
    data, indices = columns.data[is_observed], indices[is_observed]
    data = data[np.lexsort([data, indices])]
    sizes = np.bincount(indices, minlength=column_count)
    # Equal values share their mid-rank, so that a frequent value has its exact count.
    is_new = (np.diff(data, prepend=np.nan) != 0) | (np.diff(indices, prepend=-1) != 0)
    edges = np.append(np.flatnonzero(is_new), len(data))
    ranks = np.repeat((edges[:-1] + edges[1:] - 1) // 2, np.diff(edges))
    ranks -= (sizes.cumsum() - sizes)[indices]
    keys = ranks * _STRATUM_COUNT // sizes[indices] * column_count + indices
    counts = np.bincount(keys, minlength=_STRATUM_COUNT * column_count)
    errors = np.abs(data - np.bincount(keys, data / counts[keys])[keys])
    values, min_errors = np.zeros(len(counts)), np.full(len(counts), np.inf)
    np.minimum.at(min_errors, keys, errors)
    is_nearest = errors == min_errors[keys]
    values[keys[is_nearest]] = data[is_nearest]
    return values.reshape(-1, column_count), counts.reshape(-1, column_count)


def fit_marginals(X: Matrix, maxima: np.ndarray, indices: np.ndarray) -> Marginals:
    """Return for each indexed column zero, a value per stratum, and the maximum."""
    if isinstance(X, np.ndarray):
        row_count = max(_MAX_ENTRY_COUNT // X.shape[1], _MIN_ROW_COUNT)
        X = take_spaced_rows(X, min(row_count, _MAX_ROW_COUNT))
    else:
        X = X[:: ceil(X.shape[0] / _MAX_ROW_COUNT)]
    maxima = maxima[indices]
    columns = sparse.csc_array(X[:, indices], dtype=float, copy=True)
    columns.eliminate_zeros()
    values, counts = _summarize_strata(columns)
    zero_counts = X.shape[0] - np.diff(columns.indptr)
    weights = np.vstack([zero_counts, counts, np.full(len(maxima), _MAXIMUM_WEIGHT)])
    return Marginals(
        np.vstack([np.zeros_like(maxima), values, maxima]),
        (weights / weights.sum(axis=0)).astype(np.float32),
        indices,
    )


def compute_value_posteriors(
    weights: np.ndarray, probabilities: np.ndarray, trial_count: int
) -> np.ndarray:
    """Return p(point | successes), as (points, successes, columns)."""
    probabilities = probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)[:, None]
    successes = np.arange(trial_count + 1)[:, None]
    logits = xlogy(successes, probabilities)
    logits += xlogy(trial_count - successes, 1 - probabilities)
    with np.errstate(divide="ignore"):
        return softmax(logits + np.log(weights)[:, None], axis=0)


def sample_values(
    marginals: Marginals,
    probabilities: np.ndarray,
    states: np.ndarray,
    trial_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a value for each state. ``probabilities`` encodes ``marginals.values``."""
    posterior = compute_value_posteriors(marginals.weights, probabilities, trial_count)
    columns, uniforms = np.arange(states.shape[1]), rng.random(states.shape)
    keys = (states * trial_count).round().astype(np.intp) * states.shape[1] + columns
    points = np.zeros(states.shape, np.intp)
    for cumulative in posterior.cumsum(axis=0)[:-1]:
        points += cumulative.take(keys) <= uniforms
    return marginals.values[points, columns]


def compute_tail_factors(
    marginals: Marginals, probabilities: np.ndarray, unclipped: np.ndarray
) -> np.ndarray:
    """Return the factor on each unit's mean that restores the mass lost by clipping."""
    mean = (marginals.weights * unclipped).sum(axis=0)
    clipped_mean = (marginals.weights * probabilities).sum(axis=0)
    ones = np.ones_like(mean)
    return np.divide(mean, clipped_mean, out=ones, where=clipped_mean > 0).clip(1)
