"""Validate ``sample_weight``."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import (
    _safe_indexing,
    check_array,
    check_consistent_length,
    indexable,
)

from skdeep._typing import MatrixLike

# Integer weights up to this sum are expanded into duplicate rows, so that bins and
# scales are exactly those of repeated rows, as scikit-learn's checks require.
_MAX_EXPANDED_ROW_COUNT = 1000


def check_sample_weight(sample_weight: ArrayLike, X: MatrixLike) -> np.ndarray:
    """Return one finite, nonnegative weight for each row; at least one is positive."""
    if isinstance(sample_weight, Real):
        sample_weight = np.full(np.shape(X)[:1], sample_weight)
    weights = check_array(
        sample_weight,
        ensure_2d=False,
        dtype=float,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must be 1D, got the shape {weights.shape}.")
    check_consistent_length(X, weights)
    if not weights.any():
        raise ValueError("sample_weight must have at least one weight above zero.")
    return weights


def apply_sample_weight(
    X: MatrixLike, y: ArrayLike | None, sample_weight: ArrayLike | None
) -> tuple[MatrixLike, ArrayLike | None, np.ndarray | None]:
    """Return the rows of positive weight, and their weights unless all are equal."""
    if sample_weight is None:
        return X, y, None
    (X,) = indexable(X)
    weights = check_sample_weight(sample_weight, X)
    are_integers = (weights == weights.round()).all()
    expands = are_integers and weights.sum() <= _MAX_EXPANDED_ROW_COUNT
    all_indices = np.arange(len(weights))
    indices = np.repeat(all_indices, weights.astype(int) if expands else weights > 0)
    if not np.array_equal(indices, all_indices):
        X, y = indexable(X, y)
        X = _safe_indexing(X, indices)
        y = None if y is None else _safe_indexing(y, indices)
    weights = weights[indices]
    return X, y, None if expands or not np.ptp(weights) else weights / weights.mean()
