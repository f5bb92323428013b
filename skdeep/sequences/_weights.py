"""Weight sequences by the inverse of their number of close homologs."""

from collections.abc import Callable
from functools import cache
from itertools import repeat
from math import floor

import numpy as np
from joblib import Parallel, delayed
lazy import numba

from skdeep._backends.threads import get_blas_thread_count
from skdeep._preprocessing.cells import as_cells, is_missing, list_columns, list_items
from skdeep._typing import MatrixLike
from skdeep._validation import real

_TILE_SIZE = 1024  # sequences that are compared at once; their letters fit in the cache
_CHUNK_SIZE = 32  # sites between the checks for an early exit; at most 255


def compute_sequence_weights(X: MatrixLike, *, min_identity: float = 0.8) -> np.ndarray:
    """Return for each sequence the inverse of its number of neighbors, itself included.

    Pass the result as ``sample_weight``, so that a cluster of near-duplicates counts as
    one sequence (Morcos et al. 2011). Its sum is the effective number of sequences. The
    time is quadratic in the number of distinct sequences, and the memory linear.

    Parameters
    ----------
    X : {array-like, data frame} of shape (n_sequences, n_sites)
        Letters or integer codes. A gap counts as a letter, and so does a missing value.
    min_identity : float, default=0.8
        Two sequences are neighbors if at least this fraction of their sites is equal.

    Returns
    -------
    ndarray of shape (n_sequences,)

    Examples
    --------
    >>> from skdeep.sequences import compute_sequence_weights
    >>> X = [list("ACGUA"), list("ACGUU"), list("GGCUA")]
    >>> compute_sequence_weights(X).tolist()
    [0.5, 0.5, 1.0]
    """
    real(0, 1, "[]").check("min_identity", min_identity)
    codes, inverse, counts = np.unique(
        _encode_letters(X), axis=0, return_inverse=True, return_counts=True
    )
    # Rounding keeps a threshold such as (1 - 0.8) * 10 from falling below 2.
    max_distance = floor(round((1 - min_identity) * codes.shape[1], 9))
    parallel = Parallel(get_blas_thread_count(), "threading", return_as="generator")
    partial_counts = parallel(
        delayed(_compile_kernel())(codes, counts, start, max_distance)
        for start in range(0, len(codes), _TILE_SIZE)
    )
    return 1 / sum(partial_counts, counts)[inverse]


def _encode_letters(X: MatrixLike) -> np.ndarray:
    """Return small integers that are equal, within a site, where the letters are."""
    table = np.asarray(X) if (cells := as_cells(X)) is None else cells
    if len(table.shape) != 2 or 0 in table.shape:
        raise ValueError(
            f"X must have the shape (n_sequences, n_sites), got {table.shape}."
        )
    columns = []
    for _, column in list_columns(table):
        items = list_items(column)
        observed = (item for item in set(items) if not is_missing(item))
        indices = {item: index for index, item in enumerate(observed, 1)}
        dtype = np.min_scalar_type(len(indices))
        columns.append(np.fromiter(map(indices.get, items, repeat(0)), dtype))
    return np.column_stack(columns)


@cache
def _compile_kernel() -> Callable[..., np.ndarray]:
    return numba.njit(_count_tile_neighbors, nogil=True)


def _count_tile_neighbors(
    codes: np.ndarray, counts: np.ndarray, start: int, max_distance: int
) -> np.ndarray:
    """Return each row's neighbor count over the pairs whose earlier row is in a tile.

    The rows are sorted, so most have no neighbor in the tile, which then exits early.
    """
    tile = codes[start : start + _TILE_SIZE].T.copy()
    site_count, size = tile.shape
    distances, mismatches = np.empty(size, np.int32), np.empty(size, np.uint8)
    neighbor_counts = np.zeros_like(counts)
    for row in range(start + 1, len(codes)):
        distances[:] = 0
        for first in range(0, site_count, _CHUNK_SIZE):
            mismatches[:] = 0  # bytes, so that a vector instruction adds the most
            for site in range(first, min(first + _CHUNK_SIZE, site_count)):
                letter, others = codes[row, site], tile[site]
                for index in range(size):
                    mismatches[index] += others[index] != letter
            candidate_count = 0
            for index in range(size):
                distances[index] += mismatches[index]
                candidate_count += distances[index] <= max_distance
            if not candidate_count:
                break
        else:
            for index in range(min(size, row - start)):
                if distances[index] <= max_distance:
                    neighbor_counts[row] += counts[start + index]
                    neighbor_counts[start + index] += counts[row]
    return neighbor_counts
