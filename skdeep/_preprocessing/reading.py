"""Convert a table's cells to floats, with NaN for missing values."""

import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import repeat
from numbers import Number
from typing import Any

import narwhals as nw
import numpy as np

from skdeep._preprocessing.cells import (
    Cells,
    ColumnCells,
    is_missing,
    list_columns,
    list_items,
)
from skdeep._preprocessing.dtypes import get_arrow_array
from skdeep._preprocessing.schema import TEMPORAL_DTYPES, UNKNOWN_CATEGORY, Column

# A column that is mostly unknown is an error from this many entries on. Fewer may be a
# query about a new category.
_MIN_UNKNOWN_COUNT = 10


def read_cells(table: Cells, columns: Sequence[Column] | None) -> np.ndarray:
    """Return the table as floats. Without ``columns``, every cell must be a number."""
    values = np.empty(table.shape, order="F")
    for index, (name, cells) in enumerate(list_columns(table)):
        column = columns[index] if columns else Column(name, "")
        try:
            values[:, index] = _read_column(column, cells)
        except ValueError as error:
            label = column.name if isinstance(table, np.ndarray) else name
            raise ValueError(f"Column {label!r} {error}") from None
    return values


def _read_column(column: Column, cells: ColumnCells) -> np.ndarray:
    if column.categories is not None:
        return _read_categories(column.categories, list_items(cells))
    try:
        if column.is_number:
            return _read_numbers(cells)
        return _read_seconds(cells, np.dtype(TEMPORAL_DTYPES[column.kind]))
    except (TypeError, ValueError, OverflowError) as error:
        expected = "number" if column.is_number else column.kind
        raise ValueError(f"must hold {expected}s: {error}.") from None


def _read_numbers(cells: ColumnCells) -> np.ndarray:
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind in "Mm":
            raise TypeError(f"its dtype is {cells.dtype}")
    elif cells.dtype == nw.Float64:
        return cells.to_numpy()
    # The libraries round decimals differently, so those are converted by Python.
    elif cells.dtype.is_float() or cells.dtype.is_integer() or cells.dtype.is_boolean():
        if (array := get_arrow_array(cells)) is not None:
            return array.cast("float64", safe=False).to_numpy()  # allows rounding
        return cells.cast(nw.Float64).to_numpy()
    items = list_items(cells)
    return np.array([np.nan if is_missing(item) else float(item) for item in items])


def _read_seconds(cells: ColumnCells, dtype: np.dtype) -> np.ndarray:
    """Return durations in seconds, and dates in seconds since 1970 in UTC."""
    times = cells
    if isinstance(cells, nw.Series) and cells.dtype.is_temporal():
        if getattr(cells.dtype, "time_zone", None):
            cells = cells.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        times = cells.to_numpy()
    if not (isinstance(times, np.ndarray) and times.dtype.kind == dtype.kind):
        times = np.array(list(map(_to_naive_utc, list_items(cells))), dtype)
    return times.astype(dtype).view("m8[us]") / np.timedelta64(1, "s")


def _to_naive_utc(item: Any) -> Any:
    if is_missing(item):
        return None
    if isinstance(item, Number) and not isinstance(item, np.timedelta64):
        raise TypeError(f"found the number {item!r}")
    if isinstance(item, datetime) and item.tzinfo:
        return item.astimezone(UTC).replace(tzinfo=None)
    return item


def _read_categories(categories: list, items: list) -> np.ndarray:
    indices = {category: float(index) for index, category in enumerate(categories)}
    try:
        values = np.fromiter(map(indices.get, items, repeat(np.nan)), float, len(items))
    except TypeError as error:
        raise ValueError(f"must hold categories: {error}.") from None
    unmatched = np.flatnonzero(np.isnan(values)).tolist()
    if unknown := [index for index in unmatched if not is_missing(items[index])]:
        values[unknown] = UNKNOWN_CATEGORY
        example = items[unknown[0]]
        _check_category_type(categories, example)
        observed_count = len(items) - len(unmatched) + len(unknown)
        _check_unknown_count(categories, example, len(unknown), observed_count)
    return values


def normalize_label(label: object) -> str:
    """Return a key that ignores a label's case, whitespace and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())


def _check_category_type(categories: list, unknown: object) -> None:
    """Reject a string among categories that are not strings, and the reverse."""
    is_string = isinstance(unknown, str)
    if {isinstance(category, str) for category in categories} == {not is_string}:
        trained, found = ("numbers", "string") if is_string else ("strings", "value")
        raise ValueError(
            f"held {trained} such as {categories[0]!r} in training, but now has the "
            f"{found} {unknown!r}. Convert it to the type that it had in training."
        )


def _check_unknown_count(
    categories: list, example: object, unknown_count: int, observed_count: int
) -> None:
    """Reject a column that is mostly unknown, which indicates a different coding."""
    if unknown_count < _MIN_UNKNOWN_COUNT or 2 * unknown_count <= observed_count:
        return
    cause = "Check that it is the right column, with the same coding as in training."
    for category in categories:
        if normalize_label(category) == normalize_label(example):
            cause = (
                f"It differs from {category!r} only in case, spaces or Unicode form."
            )
    raise ValueError(
        f"has categories that training did not see in {unknown_count:,} of "
        f"{observed_count:,} entries, such as {example!r}. {cause}"
    )
