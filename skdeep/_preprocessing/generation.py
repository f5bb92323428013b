"""Fit what generated rows need besides the model: marginals, missingness and rules."""

from collections.abc import Collection

import numpy as np

from skdeep._preprocessing.arrays import has_missing_values, take_spaced_rows, to_dense
from skdeep._preprocessing.column_codes import OrderedCode
from skdeep._preprocessing.duplicates import find_distinct_rows
from skdeep._preprocessing.marginals import fit_marginals
from skdeep._preprocessing.missingness import fit_missingness
from skdeep._preprocessing.outliers import take_sample
from skdeep._preprocessing.rules import MAX_WINDOW, Rule, find_rules
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._preprocessing.type_inference import is_image_like
from skdeep._typing import Matrix
from skdeep.units._registry import BERNOULLI

_MAX_MISSINGNESS_ROW_COUNT, _MISSINGNESS_ENTRIES = 20_000, 2**21


def set_marginals(
    encoder: TableEncoder, X: Matrix, maxima: np.ndarray, requested: Collection[int]
) -> None:
    """Record the values of the columns that "auto" reads as probabilities."""
    is_used = np.equal(encoder.types or [], "bernoulli")
    is_used[[*requested, *encoder.category_indices]] = False
    if not is_used.any():
        return
    entries = take_sample(X, 1000)[:, is_used] if isinstance(X, np.ndarray) else X.data
    if ((entries != 0) & (entries != 1) & (entries == entries)).any():
        encoder.marginals = fit_marginals(X, maxima, np.flatnonzero(is_used))


def is_table_like(encoder: TableEncoder, X: Matrix, expects_table: bool) -> bool:
    """Whether to search for relations between single columns, which pixels lack."""
    if encoder.units is not BERNOULLI:
        return True
    if not isinstance(X, np.ndarray):
        return False
    is_candidate = expects_table or encoder.columns is not None
    is_candidate |= encoder.marginals is not None and X.shape[1] <= MAX_WINDOW
    return is_candidate and not is_image_like(take_sample(X, 1000))


def set_missingness(encoder: TableEncoder, X: Matrix, is_table: bool) -> None:
    if has_missing_values(X):
        count = min(_MISSINGNESS_ENTRIES // X.shape[1] + 1, _MAX_MISSINGNESS_ROW_COUNT)
        levels = encoder.locate_levels(take_spaced_rows(X, count)).levels
        encoder.missingness = fit_missingness(levels, has_parents=is_table)


def fit_rules(encoder: TableEncoder, X: Matrix) -> list[Rule]:
    fractional = set(encoder.marginals.columns.tolist() if encoder.marginals else [])
    level_counts, is_point, is_number = [], [], []
    for index, code in enumerate(encoder.codes):
        unit_type = (encoder.types or [])[index]
        is_bit = unit_type == "bernoulli" and index not in fractional
        level_counts.append(code.level_count if code else 2 * is_bit)
        if isinstance(code, OrderedCode):
            is_point.append(np.equal(*code.level_bounds))
        else:
            is_point.append(np.ones(level_counts[-1], bool))
        is_number.append(
            index not in encoder.category_indices and unit_type != "categorical"
        )
    # Duplicates of a row are no further evidence.
    distinct = np.sort(find_distinct_rows(X, None, None).indices)
    rows = encoder.locate_levels(
        to_dense(X if len(distinct) == X.shape[0] else X[distinct])
    )
    return find_rules(rows, level_counts, is_point, is_number)
