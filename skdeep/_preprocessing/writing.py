"""Convert rows of floats back to the container and dtypes of a table."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np
lazy import pandas as pd

from skdeep._preprocessing.cells import (
    Cells,
    ColumnCells,
    as_frame,
    get_library,
    list_columns,
    list_items,
)
from skdeep._preprocessing.dtypes import (
    cast_array,
    create_series,
    get_declared_categories,
    serialize_dtype,
)
from skdeep._preprocessing.schema import TEMPORAL_DTYPES, Column

type UserTable = Any  # an array or a data frame, as in training

_SECONDS_PER_DAY = 86_400
# The maximum of a wide integer dtype is rounded up to one of these floats.
_INTEGER_OVERFLOWS = frozenset(2.0**bits for bits in (63, 64, 127, 128))


def make_valid(values: np.ndarray, columns: Sequence[Column] | None) -> np.ndarray:
    """Clip generated rows to each column's bounds and round them, in place."""
    for column, entries in zip(columns or [], values.T, strict=False):
        entries.clip(*column.bounds, out=entries)
        if column.kind == "date":
            entries[:] = (entries / _SECONDS_PER_DAY).round() * _SECONDS_PER_DAY
        elif column.kind != "float":
            entries.round(column.decimals, out=entries)
    return values


def write_table(
    values: np.ndarray, library: str, columns: Sequence[Column], like: object = None
) -> UserTable:
    """Return valid rows as a table of ``library``, with any index of ``like``."""
    arrays = [
        _write_column(entries, column, library)
        for column, entries in zip(columns, values.T, strict=True)
    ]
    if library == "numpy":
        return cast_array(np.column_stack(arrays), columns[0].dtype)
    return _create_frame(arrays, library, columns, like)


def merge_table(
    values: np.ndarray,
    is_generated: np.ndarray,
    source: Cells,
    library: str,
    columns: Sequence[Column],
    like: object,
) -> UserTable:
    """Return `write_table` where ``is_generated``, and elsewhere ``source``.

    Its cells do not pass through floats, so large integers, nanoseconds and unknown
    categories are preserved. It may lack the last columns.
    """
    arrays = [
        _merge_column(values[:, i], is_generated[:, i], cells, columns[i], library)
        for i, (_, cells) in enumerate(list_columns(source))
    ]
    for index in range(len(arrays), len(columns)):
        arrays.append(_write_column(values[:, index], columns[index], library))
    if library != "numpy":
        return _create_frame(arrays, library, columns, like)
    items = np.column_stack(arrays)
    with suppress(TypeError, ValueError, OverflowError):
        array = cast_array(items, columns[0].dtype)
        if _are_equal(array[:, : source.shape[1]], items, is_generated):
            return array
    return items


def _create_frame(
    arrays: list, library: str, columns: Sequence[Column], like: object
) -> UserTable:
    series = {column.name: array for column, array in zip(columns, arrays, strict=True)}
    if library != "pandas":
        return nw.from_dict(series, backend=library).to_native()  # type: ignore[arg-type]
    frame = pd.DataFrame(series)
    source = as_frame(like)
    if source is not None and get_library(source) == library:
        frame.index = source.to_native().index
    return frame


def _write_column(values: np.ndarray, column: Column, library: str) -> Any:
    items = to_items(values, column)
    if library == "numpy":
        return items.astype(object)
    return create_series(items, column, library)


def to_items(values: np.ndarray, column: Column) -> np.ndarray:
    """Return valid values as items of the column's kind, with None for NaN."""
    if column.kind == "float":
        return values
    if (is_missing := np.isnan(values)).any():
        items = np.full(len(values), None)
        items[~is_missing] = to_items(values[~is_missing], column)
        return items
    if column.categories is not None:
        return np.fromiter(column.categories, object)[values.astype(int)]
    if column.kind == "boolean":
        return values.astype(bool)
    if column.kind == "integer":
        if np.abs(values).max(initial=0) < min(_INTEGER_OVERFLOWS):
            return values.astype(np.int64)
        integers = [int(x) - (x in _INTEGER_OVERFLOWS) for x in values.tolist()]
        return np.array(integers, object)
    if column.kind == "decimal":
        texts = (f"{Decimal(repr(x)):.{column.decimals}f}" for x in values.tolist())
        return np.fromiter(map(Decimal, texts), object)
    microseconds = (values * 1e6).round().astype(np.int64)
    times = microseconds.view(TEMPORAL_DTYPES[column.kind])
    items = (times.astype("M8[D]") if column.kind == "date" else times).astype(object)
    if column.has_time_zone:
        items[:] = [item.replace(tzinfo=UTC) for item in items]
    return items


def _merge_column(
    values: np.ndarray,
    is_generated: np.ndarray,
    cells: ColumnCells,
    column: Column,
    library: str,
) -> Any:
    """Return the cells with their generated entries replaced, in the training dtype.

    If that dtype would change an observed cell, the dtype is inferred instead.
    """
    is_native = get_library(cells) == library
    has_training_dtype = is_native and serialize_dtype(cells) == column.dtype
    if isinstance(cells, nw.Series) and has_training_dtype:
        if not is_generated.any():
            return nw.maybe_reset_index(cells).to_native()
        if cells.dtype.is_float():  # ``values`` holds the observed cells exactly
            if library == "pandas" and column.dtype == "float64":
                return values.astype(float)  # a series would take longer than inference
            return _write_column(values, column, library)
        if column.categories is None:
            replacements = _write_column(values[is_generated], column, library)
            return _replace_cells(cells, is_generated, replacements)
    items = np.fromiter(list_items(cells), object, len(cells))
    if library != "numpy":
        is_generated = is_generated | _find_convertible(items, values, column)
    items[is_generated] = to_items(values[is_generated], column)
    if library == "numpy":
        return items
    if column.categories is not None:
        declared = get_declared_categories(cells)[0] if is_native else None
        column = _extend_categories(column, declared, items)
    with suppress(TypeError, ValueError, OverflowError):
        series = create_series(items, column, library)
        written = nw.from_native(series, series_only=True).to_list()
        if _are_equal(np.fromiter(written, object), items, is_generated):
            return series
    untyped = column._replace(dtype="", declared_categories=None)
    return create_series(items, untyped, library)


def _find_convertible(items: np.ndarray, values: np.ndarray, column: Column) -> Any:
    """Return the mask of the items that denote a value of the dtype by another type."""
    if column.kind == "boolean":
        return np.isin(values, (0, 1))
    if column.kind in TEMPORAL_DTYPES:
        types = str, date, np.datetime64, np.timedelta64
        return np.array([type(item) in types for item in items], bool)
    return False


def _are_equal(
    written: np.ndarray, items: np.ndarray, is_generated: np.ndarray
) -> bool:
    """Whether the observed entries of ``items`` are unchanged in ``written``."""
    is_observed = np.nonzero(~is_generated)
    return list_items(written[is_observed]) == items[is_observed].tolist()


def _replace_cells(cells: nw.Series, mask: np.ndarray, replacements: Any) -> Any:
    """Gather from a concatenation, which every dtype supports, unlike assignment."""
    parts = cells, nw.from_native(replacements, series_only=True)
    stacked = nw.concat([part.alias("cells").to_frame() for part in parts])["cells"]
    indices = np.arange(len(cells))
    indices[mask] = np.arange(len(cells), len(stacked))
    return nw.maybe_reset_index(stacked[indices]).to_native()


def _extend_categories(
    column: Column, declared: list | None, items: np.ndarray
) -> Column:
    """Return the column with a dtype that also lists any unknown categories."""
    known = declared or column.declared_categories or column.categories or []
    categories = [item for item in dict.fromkeys([*known, *items]) if item is not None]
    if column.declared_categories is None:
        return column._replace(categories=categories)
    return column._replace(declared_categories=categories)
