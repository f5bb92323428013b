"""Replace the placeholder of ``missing_values`` by a missing value."""

from numbers import Real

import narwhals as nw
import numpy as np
from scipy import sparse

from skdeep._preprocessing.arrays import get_float_dtype
from skdeep._preprocessing.cells import as_cells, is_missing
from skdeep._preprocessing.ratings import read_nonzero_entries
from skdeep._typing import MatrixLike
from skdeep._validation import Constraint

PLACEHOLDER = Constraint(
    lambda value: is_missing(value) or isinstance(value, Real | str),
    "a number, a string, NaN or None",
)


def _find_matches(items: list, placeholder: object) -> list[bool]:
    """A boolean never matches, although False equals 0."""
    return [
        not (is_missing(item) or isinstance(item, bool)) and item == placeholder
        for item in items
    ]


def mask_placeholder(X: MatrixLike, placeholder: object) -> MatrixLike:
    """Return ``X`` or a copy, in which cells that equal ``placeholder`` are missing."""
    if is_missing(placeholder):
        return X
    if sparse.issparse(X):
        if placeholder == 0:
            return read_nonzero_entries(X)
        entries = sparse.csr_array(X, dtype=get_float_dtype(X), copy=True)
        entries.sum_duplicates()
        entries.data[entries.data == placeholder] = np.nan
        return entries
    if (cells := as_cells(X)) is None:
        return np.ma.masked_where(np.asarray(X) == placeholder, X)
    if isinstance(cells, np.ndarray):
        mask = np.reshape(
            _find_matches(cells.ravel().tolist(), placeholder), cells.shape
        )
        return np.ma.array(cells, mask=mask) if mask.any() else X
    masked = []
    for column in cells.iter_columns():
        if column.dtype.is_float():  # compared in its own precision
            mask = column.to_numpy() == placeholder
        else:
            mask = np.array(_find_matches(column.to_list(), placeholder), bool)
        if mask.any():
            is_kept = nw.new_series("is_kept", ~mask, backend=cells.implementation)
            masked.append(nw.when(is_kept).then(column).alias(column.name))
    return cells.with_columns(masked).to_native() if masked else X
