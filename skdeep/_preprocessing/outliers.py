"""Separate a column's inliers from outliers, such as -999 for "unknown"."""

import numpy as np

from skdeep._preprocessing.arrays import take_spaced_rows
from skdeep._typing import Matrix

_MIN_SEPARATION = 5  # an outlier is this many times the inliers' span away from them
_MAX_OUTLIER_FRACTION = 0.1  # of the distinct values, at each end
_MIN_TRIMMED_COUNT, _MAX_RARITY_CHECK_COUNT = 6, 10
_RARE_FRACTION = 0.1  # of the rows
_NEAR_CONSTANT_FRACTION = 0.9
_SAMPLE_ENTRIES, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 200_000, 8, 20_000


def take_sample(X: Matrix, max_count: int = _MAX_SAMPLE_SIZE) -> np.ndarray:
    """Return evenly spaced rows as floats; fewer if the rows are wide."""
    count = min(max_count, max(_SAMPLE_ENTRIES // X.shape[1], _MIN_SAMPLE_SIZE))
    return take_spaced_rows(X, count).astype(float)


def _find_largest_inlier(ordered: np.ndarray) -> np.ndarray:
    """Return each column's largest inlier. ``ordered`` is sorted, with NaN last."""
    steps = np.diff(ordered, axis=0, append=np.nan)
    ranks = np.cumsum(steps > 0, axis=0) - (steps > 0)
    distinct_count, columns = ranks[-1] + 1, np.arange(ordered.shape[1])
    candidate_count = np.maximum(_MAX_OUTLIER_FRACTION * distinct_count, 1).astype(int)
    # The span excludes the candidates at the low end, unless there are too few values.
    first_rank = np.where(distinct_count < _MIN_TRIMMED_COUNT, 0, candidate_count)
    span = ordered - ordered[np.argmax(ranks >= first_rank, axis=0), columns]
    observed_count = np.sum(ordered == ordered, axis=0)
    is_candidate = ranks >= distinct_count - 1 - candidate_count
    # Among few distinct values, a distant one is an outlier only if it is also rare.
    max_fraction = np.where(
        distinct_count < _MAX_RARITY_CHECK_COUNT, _RARE_FRACTION, 0.5
    )
    larger_count = observed_count - np.arange(1, len(ordered) + 1)[:, None]
    is_candidate &= larger_count < max_fraction * observed_count
    is_last = is_candidate & (steps > _MIN_SEPARATION * span) & (span > 0)
    last = np.where(is_last.any(axis=0), is_last.argmax(axis=0), observed_count - 1)
    return ordered[last, columns]


def find_inlier_range(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's smallest and largest inlier."""
    with np.errstate(over="ignore", invalid="ignore"):
        low, high = (
            _find_largest_inlier(np.sort(sign * rows, axis=0)) for sign in (-1.0, 1.0)
        )
    return -low, high


def estimate_inlier_range(
    sample: np.ndarray, minima: np.ndarray, maxima: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a table's `find_inlier_range`, from a sample and the columns' extremes."""
    low, high = find_inlier_range(np.vstack([sample, minima, maxima], dtype=float))
    # The sample says little about a nearly constant column, such as a border pixel, so
    # its extremes are inliers if they are within the typical range of the others.
    extreme_count = np.maximum(
        np.sum(sample == low, axis=0), np.sum(sample == high, axis=0)
    )
    is_near_constant = extreme_count >= _NEAR_CONSTANT_FRACTION * len(sample)
    if (is_variable := ~is_near_constant & (low < high)).any():
        bottom, top = np.median(low[is_variable]), np.median(high[is_variable])
        low = np.where(is_near_constant & (minima >= bottom), minima, low)
        high = np.where(is_near_constant & (maxima <= top), maxima, high)
    return low, high
