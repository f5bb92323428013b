"""Read a matrix of ratings at a cost that is proportional to its known entries."""

from collections.abc import Iterator
from copy import replace
from typing import override

import numpy as np
from scipy import sparse
from scipy.special import chdtr

from skdeep._preprocessing.arrays import (
    get_float_dtype,
    has_missing_values,
    iter_blocks,
    to_dense,
)
from skdeep._preprocessing.binning import MAX_RATING_COUNT
from skdeep._preprocessing.dataset import Batch, Dataset
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._typing import Matrix
from skdeep._validation import check_size
from skdeep.units._registry import GAUSSIAN

# Below this width, the missing columns are cheap to infer, and each keeps its own type.
_MIN_COLUMN_COUNT, _MAX_KNOWN_FRACTION = 32, 0.5
# On a common scale, no entry's distance from the median is this many times the 90th
# percentile of that distance, and no column's spread is significantly this much smaller
# than the pooled one.
_MAX_SCALE_RATIO, _SIGNIFICANCE_LEVEL = 5.0, 0.01
_BLOCK_HEIGHT = 64


class KnownEntries(sparse.csr_array):
    """A sparse matrix whose absent entries are missing. A stored zero is a value."""

    def toarray(self) -> np.ndarray:
        check_size(
            self.shape[0] * self.shape[1],
            f"A dense copy of a sparse matrix of shape {self.shape}",
        )
        dense, entries = np.full(self.shape, np.nan, self.dtype), self.tocoo()
        dense[entries.coords] = entries.data
        return dense


def to_known_entries(X: Matrix) -> KnownEntries:
    """Return the entries other than NaN. An absent entry of a sparse matrix is 0."""
    if isinstance(X, KnownEntries):
        return X
    coordinates = np.nonzero((X := to_dense(X)) == X)
    return KnownEntries((X[coordinates], coordinates), X.shape, get_float_dtype(X))


def read_nonzero_entries(X: Matrix) -> KnownEntries:
    """Return a sparse matrix in which each 0 or NaN, stored or not, is missing."""
    entries = KnownEntries(X, dtype=get_float_dtype(X), copy=True)
    entries.sum_duplicates()
    entries.data[np.isnan(entries.data)] = 0
    entries.eliminate_zeros()
    return entries


def count_observed_entries(X: Matrix) -> np.ndarray:
    """Return the number of entries of each column that are not missing."""
    if isinstance(X, np.ndarray):
        blocks = (X[block] for block in iter_blocks(*X.shape))
        return np.sum([(rows == rows).sum(axis=0) for rows in blocks], axis=0)
    if isinstance(X, KnownEntries):
        return np.bincount(X.indices, minlength=X.shape[1])
    return X.shape[0] - np.bincount(X.indices[X.data != X.data], minlength=X.shape[1])


def _compute_moments(X: KnownEntries) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's count, mean and sum of squared deviations."""
    counts = np.bincount(X.indices, minlength=X.shape[1])
    means = np.bincount(X.indices, X.data, X.shape[1]) / counts.clip(1)
    deviations = X.data - means[X.indices]
    return counts, means, np.bincount(X.indices, deviations**2, X.shape[1])


def _has_common_scale(X: KnownEntries) -> bool:
    counts, _, scatters = _compute_moments(X)
    distinct, varies = np.unique(X.data), scatters > 0
    if np.isin(distinct, (0, 1)).all() or not varies.any():
        return False
    if len(distinct) <= MAX_RATING_COUNT:
        return True
    distances = np.abs(X.data - np.median(X.data))
    if distances.max() > _MAX_SCALE_RATIO * np.quantile(distances, 0.9):
        return False
    degrees = counts[varies] - 1
    min_variance = scatters.sum() / degrees.sum() / _MAX_SCALE_RATIO**2
    p_values = np.sort(chdtr(degrees, scatters[varies] / min_variance))
    # This is Simes's test, for one clearly narrow column or many that are likely to be.
    levels = np.linspace(0, _SIGNIFICANCE_LEVEL, len(p_values) + 1)[1:]
    return bool((p_values > levels).all())


def is_rating_matrix(X: Matrix) -> bool:
    """Whether ``X`` is wide and mostly missing, and its columns share one scale."""
    is_incomplete = isinstance(X, KnownEntries) or has_missing_values(X)
    if X.shape[1] < _MIN_COLUMN_COUNT or not is_incomplete:
        return False
    known_fraction = count_observed_entries(X).mean() / X.shape[0]
    return bool(known_fraction < _MAX_KNOWN_FRACTION) and _has_common_scale(
        to_known_entries(X)
    )


def extend_rating_range(encoder: TableEncoder, X: KnownEntries) -> TableEncoder:
    """Return the encoder with bounds, for all columns, that include those of ``X``."""
    values = np.append(X.data, encoder.rating_range or X.data[:1])
    bounds = float(values.min()), float(values.max())
    columns = encoder.columns and [
        column._replace(bounds=bounds) for column in encoder.columns
    ]
    return replace(encoder, rating_range=bounds, columns=columns)


def fit_rating_encoder(reader: TableEncoder, X: KnownEntries) -> TableEncoder:
    """Return Gaussian units of one scale, around the columns' posterior means.

    The prior on those means comes from a one-way analysis of variance. It shrinks a
    column of few ratings toward the overall mean.
    """
    counts, means, scatters = _compute_moments(X)
    overall, used_count = X.data.mean(dtype=float), np.count_nonzero(counts)
    within = scatters.sum() / (X.nnz - used_count)
    between = max(counts @ (means - overall) ** 2 - used_count * within, 0) / X.nnz
    shrinkage = counts * between / (counts * between + within)
    return replace(
        extend_rating_range(reader, X),
        types=["gaussian"] * X.shape[1],
        row_count=X.shape[0],
        units=GAUSSIAN,
        offset=overall + shrinkage * (means - overall),
        scale=np.full(X.shape[1], np.sqrt(within)),
    )


class RatingDataset(Dataset):
    """Yields batches that hold only the columns in which they have a rating."""

    @override
    def cache_rows(self, read_count: float) -> None:
        """Nothing is cached, since the cache is dense."""

    @override
    def read_batch(self, indices: np.ndarray) -> Batch:
        backend, source = self.backend, self._to_source_indices(indices)
        entries = sparse.coo_array(self.X[source])
        # The first column keeps a batch without any rating from being empty.
        columns = np.union1d(entries.col, 0)
        offset, scale = (
            self.encoder.offset[entries.col],
            self.encoder.scale[entries.col],
        )
        values = np.full((len(indices), len(columns)), np.nan, backend.numpy_dtype)
        values[entries.row, columns.searchsorted(entries.col)] = (
            entries.data - offset
        ) / scale
        weights = (
            None if self.weights is None else backend.asarray(self.weights[source])
        )
        return Batch(backend.asarray(values), weights=weights, columns=columns)

    @override
    def iter_batches(self, order: np.ndarray, batch_count: int) -> Iterator[Batch]:
        return map(self.read_batch, np.array_split(order, batch_count))

    @override
    def iter_blocks(self) -> Iterator[Batch]:
        return self.iter_batches(np.arange(len(self)), -(-len(self) // _BLOCK_HEIGHT))
