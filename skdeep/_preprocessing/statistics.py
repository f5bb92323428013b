"""Compute the range and moments of each column, in blocks of rows."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skdeep._preprocessing.arrays import to_dense
from skdeep._typing import Matrix

_BLOCK_ENTRIES = 2**17


class ColumnStatistics(NamedTuple):
    """Statistics of the observed entries."""

    low: np.ndarray
    high: np.ndarray
    row_count: int = 0
    # Three rows: the count, the mean, and the sum of squared deviations.
    moments: np.ndarray | None = None

    @property
    def is_in_unit_interval(self) -> bool:
        return not ((self.low < 0) | (self.high > 1)).any()


def _summarize_block(block: Matrix, with_moments: bool) -> ColumnStatistics:
    if not (isinstance(block, np.ndarray) or with_moments):
        columns = block.tocsc()
        extremes = columns.nanmin(axis=0), columns.nanmax(axis=0)
        low, high = (row.toarray().ravel().astype(float) for row in extremes)
        return ColumnStatistics(low, high, block.shape[0])
    block, moments = to_dense(block), None
    if with_moments:
        count = np.sum(block == block, axis=0)
        mean = np.nansum(block, axis=0, dtype=np.float64) / np.maximum(count, 1)
        moments = np.array([count, mean, np.nansum((block - mean) ** 2, axis=0)])
    low, high = (extreme.reduce(block).astype(float) for extreme in (np.fmin, np.fmax))
    return ColumnStatistics(low, high, len(block), moments)


def merge_statistics(
    first: ColumnStatistics, second: ColumnStatistics
) -> ColumnStatistics:
    """Return the statistics of two sets of rows together (Chan et al. 1979)."""
    low = np.fmin(first.low, second.low, dtype=np.float64)
    high = np.fmax(first.high, second.high, dtype=np.float64)
    moments = None
    if first.moments is not None and second.moments is not None:
        (count, mean, scatter), (new_count, new_mean, new_scatter) = (
            first.moments,
            second.moments,
        )
        weight, difference = (
            new_count / np.maximum(count + new_count, 1),
            new_mean - mean,
        )
        scatter = scatter + new_scatter + difference**2 * count * weight
        moments = np.array([count + new_count, mean + weight * difference, scatter])
    return ColumnStatistics(low, high, first.row_count + second.row_count, moments)


def summarize_columns(
    X: Matrix, within: ColumnStatistics | None = None
) -> ColumnStatistics:
    """Return the ranges or, after clipping to those ``within``, also the moments."""
    # A column-major block needs some height to read whole cache lines.
    height = max(_BLOCK_ENTRIES // X.shape[1], 64)
    if sparse.issparse(X) and not within:
        height = 1 + _BLOCK_ENTRIES * X.shape[0] // (X.size + 1)
    blocks = (X[start : start + height] for start in range(0, X.shape[0], height))
    if within:
        blocks = (to_dense(block).clip(within.low, within.high) for block in blocks)
    return reduce(merge_statistics, (_summarize_block(b, bool(within)) for b in blocks))
