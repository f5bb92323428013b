"""Validate rows and read them as numbers, without copying a numeric array."""

from typing import TypeGuard

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import validate_data

from skdeep._preprocessing.arrays import get_float_dtype, is_in_unit_interval, to_dense
from skdeep._preprocessing.cells import Cells, as_cells, as_frame, list_columns
from skdeep._preprocessing.reading import read_cells
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._typing import Matrix, MatrixLike

_MAX_LISTED_COUNT = 10  # of column names in an error message


def check_rows(
    estimator: BaseEstimator,
    X: MatrixLike,
    encoder: TableEncoder,
    *,
    reset: bool = False,
) -> Matrix:
    """Return X as numbers, with NaN for missing values. ``reset`` records its names."""
    needs_cells = has_non_numeric_columns(encoder)
    is_named = reset or needs_cells or hasattr(estimator, "feature_names_in_")
    width = getattr(estimator, "n_features_in_", None)
    if not is_named and _is_clean_array(X) and width in (None, X.shape[1]):
        return X
    cells = to_cells(X, encoder) if needs_cells else as_cells(X)
    check_column_names(cells, encoder)
    if cells is not None and 0 in cells.shape:  # scikit-learn's error, for any dtypes
        check_array(np.empty(cells.shape), estimator=estimator)
    if cells is not None and (needs_cells or not _is_numeric_block(cells)):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        values = read_cells(cells, encoder.columns)
        assert_all_finite(values, allow_nan=True, input_name="X")
        return values
    if isinstance(X, np.ma.MaskedArray) and X.dtype.kind in "biuf":
        X = np.ma.filled(X.astype(get_float_dtype(X)), np.nan)
    values = validate_data(
        estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan"
    )
    if values.dtype.kind not in "biuf":
        raise ValueError(f"X must hold numbers, but its dtype is {values.dtype}.")
    return values


def has_non_numeric_columns(encoder: TableEncoder) -> bool:
    return not all(column.is_number for column in encoder.columns or [])


def to_cells(X: MatrixLike, encoder: TableEncoder) -> Cells | None:
    """Return the cells of any input that ``encoder`` must read column by column."""
    cells = as_cells(X)
    if cells is None and encoder.columns and np.ndim(X) == 2:
        return as_cells(np.ma.array(to_dense(X) if sparse.issparse(X) else X, object))
    return cells


def mask_column(X: MatrixLike, encoder: TableEncoder, index: int) -> MatrixLike:
    """Return X with a column of missing values at ``index``, replaced or inserted.

    A sparse matrix gets zeros. X of any other width is left for `check_rows` to reject.
    """
    if (frame := as_frame(X)) is not None and encoder.library in (None, "numpy"):
        X, frame = frame.to_numpy(), None  # the model identifies columns by index
    shape, width = np.shape(X) if frame is None else frame.shape, encoder.column_count
    if shape[1:] not in ((width,), (width - 1,)):
        return X
    stop = index + (shape[1] == width)
    if frame is not None:
        columns = list_columns(frame)
        name = frame.columns[index] if stop > index else encoder.column_names[index]
        columns[index:stop] = [(name, np.full(shape[0], np.nan))]
        return nw.from_dict(dict(columns), backend=frame.implementation).to_native()
    if sparse.issparse(X):
        rows, zeros = sparse.csr_array(X), sparse.csr_array((shape[0], 1))
        return sparse.hstack([rows[:, :index], zeros, rows[:, stop:]], "csr")
    cells = to_cells(X, encoder)
    if not isinstance(cells, np.ndarray):
        cells = np.ma.array(X, float).filled(np.nan)
    missing = np.full(
        (shape[0], 1), "" if cells.dtype.kind in "UST" else None, cells.dtype
    )
    return np.hstack([cells[:, :index], missing, cells[:, stop:]])


def check_column_names(cells: Cells | None, encoder: TableEncoder) -> None:
    """Compare the names that scikit-learn ignores, because they are not strings."""
    if cells is None or isinstance(cells, np.ndarray):
        return
    names, expected = cells.columns, encoder.column_names
    if encoder.library in (None, "numpy") or names == expected:
        return
    if all(isinstance(name, str) for name in names + expected):
        return
    # Default names mean that the columns are positional, unless they are reordered.
    is_positional = list(range(len(expected))) in (names, expected)
    is_reordered = set(names) == set(expected)
    if len(names) == len(expected) and (is_reordered or not is_positional):
        raise ValueError(
            f"The feature names {names[:_MAX_LISTED_COUNT]} must be those of fit, in "
            f"the same order: {expected[:_MAX_LISTED_COUNT]}."
        )


def _is_clean_array(X: MatrixLike) -> TypeGuard[np.ndarray]:
    """Recognize the usual input, whose full validation costs as much as inference."""
    if type(X) is not np.ndarray or X.ndim != 2 or not X.size:
        return False
    if X.dtype not in (np.float32, np.float64):
        return X.dtype.kind in "biu"
    return is_in_unit_interval(X) or (X.size < 100_000 and bool(np.isfinite(X).all()))


def _is_numeric_block(cells: Cells) -> bool:
    """Whether scikit-learn can convert a frame as a whole, in its own precision."""
    if isinstance(cells, np.ndarray):
        return False
    if not cells.implementation.is_pandas():
        return all(dtype.is_float() for dtype in cells.schema.values())
    dtypes = set(cells.to_native().dtypes)
    subtypes = (getattr(dtype, "subtype", dtype) for dtype in dtypes)  # of sparse ones
    return all(isinstance(each, np.dtype) and each.kind in "biuf" for each in subtypes)
