"""Uniform access to the columns of data frames, and of non-numeric arrays."""

from numbers import Number
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

type Frame = nw.DataFrame[Any]
type Cells = Frame | np.ndarray  # a whole table
type ColumnCells = nw.Series[Any] | np.ndarray


def as_frame(X: Any) -> Frame | None:
    if nw.dependencies.is_polars_lazyframe(X):
        raise ValueError("X is a lazy frame: call its collect() first.")
    if not nw.dependencies.is_into_dataframe(X):
        return None
    return nw.from_native(X, eager_only=True)


def as_cells(X: object) -> Cells | None:
    """Return a data frame or a 2D array that is not purely numeric; otherwise None."""
    if isinstance(X, list | tuple):
        array = np.asarray(X)
        X = np.asarray(X, object) if array.dtype.kind in "US" else array
    if not isinstance(X, np.ndarray):
        return as_frame(X)
    if X.dtype.kind not in "OUSTMm" or not X.size:
        return None
    if X.ndim == 1 and isinstance(X[0], str):
        raise ValueError(
            "X must be a table, but is a list of strings. If they are aligned "
            "sequences, give each letter a column: [list(sequence) for sequence in X]."
        )
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(X.mask, np.array(None), X.data)
    return X if X.ndim == 2 else None


def get_library(table: Cells | ColumnCells) -> str:
    return "numpy" if isinstance(table, np.ndarray) else table.implementation.value


def list_columns(table: Cells) -> list[tuple[Any, ColumnCells]]:
    """Return each column's name and cells. The names of an array are its indices."""
    if isinstance(table, np.ndarray):
        return list(enumerate(table.T))
    return [(series.name, series) for series in table.iter_columns()]


def list_items(cells: ColumnCells) -> list:
    if not isinstance(cells, np.ndarray):
        return cells.to_list()
    # `tolist` would convert nanoseconds to integers.
    return list(cells) if cells.dtype.kind in "Mm" else cells.tolist()


def is_missing(item: object) -> bool:
    if isinstance(item, str | bytes):
        return not item
    is_null = item is None or type(item).__name__ in ("NAType", "NaTType")
    return is_null or (isinstance(item, Number | np.generic) and bool(item != item))


def find_missing_cells(X: Any) -> np.ndarray:
    """Return the mask of the missing entries, whatever the types of the others."""
    if (table := as_cells(X)) is None:
        array = X.toarray() if sparse.issparse(X) else X
        return np.isnan(np.ma.array(array, float).filled(np.nan))
    columns = (list_items(cells) for _, cells in list_columns(table))
    return np.array([list(map(is_missing, items)) for items in columns]).T
