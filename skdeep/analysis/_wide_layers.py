"""Read a layer in column blocks, and reduce its width without changing its kernels."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from skdeep._typing import Matrix
from skdeep.analysis._eigensolvers.dense import QR_BLOCK_SIZE

_MIN_BLOCK_WIDTH = 1024


def get_max_width(n_rows: int) -> int:
    """Return the width of a column block, above which a layer is reduced."""
    return max(2 * n_rows, _MIN_BLOCK_WIDTH)


def iter_column_blocks(
    layer: Matrix, indices: NDArray | None = None
) -> Iterator[NDArray]:
    """Yield dense float64 copies of the rows at ``indices`` (default: all rows)."""
    width = get_max_width(layer.shape[0] if indices is None else len(indices))
    for start in range(0, layer.shape[1], width):
        block = layer[:, start : start + width]
        block = block if indices is None else block[indices]
        block = block if isinstance(block, np.ndarray) else block.toarray()
        yield block.astype(np.float64, order="C")


def standardize_columns(block: NDArray) -> NDArray:
    """Return the columns that vary, with mean 0 and variance 1."""
    block = block[:, np.any(block != block[0], axis=0)]
    block -= block[0].copy()
    block /= np.abs(block).max(axis=0)  # prevents overflow in the variance
    block -= block.mean(axis=0)
    block /= block.std(axis=0)
    return block


def compute_row_ids(rows: NDArray) -> NDArray:
    """Return each row's index among the sorted distinct rows."""
    # Adding zero converts -0.0 to 0.0, so that equal rows have equal bytes.
    rows = np.add(rows, 0.0, order="C")
    records = rows.view(np.dtype((np.void, rows.shape[1] * rows.itemsize))).ravel()
    return np.unique(records, return_inverse=True)[1]


def reduce_width(layer: Matrix, *, center: bool) -> NDArray:
    """Return a dense matrix with the same kernels and at most get_max_width columns.

    A wide layer X is replaced by R^T, where X^T = Q R. Unlike a square root of X X^T,
    this preserves the distances between nearly equal rows.
    """
    if layer.shape[1] <= get_max_width(layer.shape[0]):
        return next(iter_column_blocks(layer))
    row_ids = np.zeros(layer.shape[0], int)
    for block in iter_column_blocks(layer):
        row_ids = compute_row_ids(np.column_stack([row_ids, block]))
        if row_ids.max() + 1 == len(row_ids):
            break
    # Factoring each distinct row once keeps duplicates exactly equal.
    distinct = np.unique(row_ids, return_index=True)[1]
    factor = np.zeros((len(distinct),) * 2, order="F")
    size = min(QR_BLOCK_SIZE, len(factor))
    for block in iter_column_blocks(layer, distinct):
        if center:
            block -= block[0].copy()
        factor = lapack.dtpqrt(0, size, factor, block.T, overwrite_a=1, overwrite_b=1)[
            0
        ]
    return factor.T[row_ids]
