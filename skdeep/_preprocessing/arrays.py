"""Operations on a matrix that may be dense, sparse or memory-mapped."""

from collections.abc import Iterator

import numpy as np

from skdeep._typing import Matrix

_BLOCK_ENTRIES, _MIN_BLOCK_HEIGHT = 2**19, 64


def to_dense(X: Matrix) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.toarray()


def has_missing_values(X: Matrix) -> bool:
    values = X if isinstance(X, np.ndarray) else X.data
    return values.dtype.kind == "f" and bool(np.isnan(values.min(initial=0)))


def is_in_unit_interval(values: np.ndarray) -> bool:
    """Test floats in one pass: as unsigned integers, negatives and NaN exceed 1."""
    unsigned = f"u{values.itemsize}"
    return values.view(unsigned).max(initial=0) <= values.dtype.type(1).view(unsigned)


def get_float_dtype(X: Matrix) -> np.dtype:
    """Return float32 for float32 input and otherwise float64, as scikit-learn does."""
    return np.dtype(np.float32 if X.dtype == np.float32 else np.float64)


def get_block_height(width: int) -> int:
    """Return the number of rows of ``width`` entries to process at a time."""
    return max(_BLOCK_ENTRIES // width, _MIN_BLOCK_HEIGHT)


def iter_blocks(row_count: int, width: int, min_height: int = 0) -> Iterator[slice]:
    height = max(get_block_height(width), min_height)
    for start in range(0, row_count, height):
        yield slice(start, min(start + height, row_count))


def take_spaced_rows(X: Matrix, max_count: int) -> np.ndarray:
    """Return a dense row from each of at most ``max_count`` equal ranges of rows.

    A fixed stride could miss one of several interleaved groups entirely.
    """
    if X.shape[0] <= max_count:
        return to_dense(X)
    positions = np.arange(max_count) + np.random.default_rng(0).random(max_count)
    return to_dense(X[(positions * X.shape[0] / max_count).astype(int)])
