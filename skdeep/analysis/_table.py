"""Encode a table with categorical columns or missing values as a numeric layer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skdeep._preprocessing.arrays import has_missing_values
from skdeep._preprocessing.cells import as_cells
from skdeep._preprocessing.reading import read_cells
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._preprocessing.validation import has_non_numeric_columns, to_cells
from skdeep._typing import Matrix
from skdeep.analysis._arrays import to_matrix


def to_table(X: Any) -> Any:
    """Return a data frame unchanged, strings as an array, and otherwise None."""
    cells = as_cells(X)
    return X if hasattr(cells, "to_native") else cells


def fill_masked_with_nan(X: Any) -> Any:
    return X.astype(float).filled(np.nan) if np.ma.is_masked(X) else X


def compute_moments(X: Any, encoder: TableEncoder, allow_nan: bool) -> NDArray | None:
    """Return the column means and standard deviations, if encoding may need them."""
    values = _to_numeric(X, encoder)
    if not isinstance(values, np.ndarray):
        return None
    if has_non_numeric_columns(encoder) or has_missing_values(values):
        observed = np.ma.masked_invalid(values)
        is_variable = (observed.max(axis=0) > observed.min(axis=0)).filled(False)
        scales = np.where(is_variable, observed.std(axis=0).filled(1), 1)
        return np.array([observed.mean(axis=0).filled(0), scales])
    if not allow_nan:
        return None
    return np.array([values.mean(axis=0, dtype=float), np.ones(values.shape[1])])


def encode_table(X: Any, encoder: TableEncoder, moments: NDArray | None) -> Matrix:
    """Return a numeric matrix with mean imputation and one-hot encoded categories.

    Beside categories or dates, the numeric columns are standardized, so that their
    units do not determine the relative weights of the columns.
    """
    values = imputed = _to_numeric(X, encoder)
    if moments is None or not isinstance(values, np.ndarray):
        return values
    means, scales = moments
    if has_missing_values(values):
        imputed = np.where(np.isnan(values), means, values)
    if not has_non_numeric_columns(encoder):
        return imputed
    standardized = (imputed - means) / scales
    columns = [
        standardized[:, index]
        if column.categories is None
        else values[:, [index]] == np.arange(len(column.categories))
        for index, column in enumerate(encoder.columns or [])
    ]
    return np.column_stack(columns).astype(float)


def _to_numeric(X: Any, encoder: TableEncoder) -> Matrix:
    cells = to_cells(X, encoder) if has_non_numeric_columns(encoder) else as_cells(X)
    return to_matrix(X) if cells is None else read_cells(cells, encoder.columns)
