"""Describe the columns of a training table, and reject those that cannot be modeled."""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from numbers import Integral, Number
from typing import Any

import narwhals as nw
import numpy as np

from skdeep._preprocessing.alphabet import share_alphabet
from skdeep._preprocessing.cells import (
    Cells,
    ColumnCells,
    is_missing,
    list_columns,
    list_items,
)
from skdeep._preprocessing.dtypes import get_declared_categories, serialize_dtype
from skdeep._preprocessing.schema import MAX_CATEGORY_COUNT, Column, Kind

_MAX_UNCHECKED_COUNT = 25  # so few categories are never identifiers or mistyped numbers
_MIN_NUMERIC_FRACTION = 0.8
_NUMBER_FORMATTING = str.maketrans("", "", ", %$€£\N{NO-BREAK SPACE}")
_CATEGORICAL_DTYPES = (nw.Categorical, nw.Enum)
_UNTYPED_DTYPES = (nw.Object, nw.Unknown)
# A float of seconds cannot resolve the nanoseconds of a current date.
_TIME_UNIT_DECIMALS = frozendict(s=0, ms=3, us=6, ns=6)
_OBJECT_KINDS: tuple[tuple[Any, Kind], ...] = (
    (datetime | np.datetime64, "datetime"),
    (date, "date"),
    (timedelta | np.timedelta64, "duration"),
    (Decimal, "decimal"),
    (bool | np.bool_, "category"),
    (Integral, "integer"),
    (Number | np.bool_, "float"),
)


def describe_columns(
    table: Cells, types: Mapping[int, str], is_incremental: bool
) -> list[Column]:
    """Return the columns. ``types`` holds any requested unit types, by column index.

    One error lists all the columns that cannot be modeled.
    """
    columns, problems = [], []
    for index, (name, cells) in enumerate(list_columns(table)):
        column, unit_type = Column(name, serialize_dtype(cells)), types.get(index)
        try:
            described = _describe_by_dtype(column, cells, unit_type)
            columns.append(
                described
                or _describe_by_items(column, cells, unit_type, is_incremental)
            )
        except ValueError as error:
            problems.append(f"Column {name!r} {error}")
    if problems:
        raise ValueError("\n".join(problems))
    allows_alignment = set(types.values()) <= {"categorical"}
    return share_alphabet(columns) if allows_alignment else columns


def _describe_by_dtype(
    column: Column, cells: ColumnCells, unit_type: str | None
) -> Column | None:
    """Return None if the description depends on the column's items."""
    if isinstance(cells, np.ndarray):
        return None
    if column.dtype.startswith("Sparse[") and "object" not in column.dtype:
        return column._replace(kind="float" if "float" in column.dtype else "integer")
    match dtype := cells.dtype:
        case nw.Decimal():
            return column._replace(kind="decimal", decimals=dtype.scale)
        case nw.Date():
            return column._replace(kind="date")
        case nw.Datetime() | nw.Duration():
            return column._replace(
                kind="datetime" if dtype == nw.Datetime else "duration",
                decimals=_TIME_UNIT_DECIMALS[dtype.time_unit],
                has_time_zone=bool(getattr(dtype, "time_zone", None)),
            )
    if dtype.is_float():
        return column
    if dtype.is_integer() or dtype == nw.Boolean:
        if unit_type == "categorical":  # floats cannot distinguish all int64 values
            return None
        return column._replace(kind="integer" if dtype.is_integer() else "boolean")
    if dtype in (nw.String, *_CATEGORICAL_DTYPES, *_UNTYPED_DTYPES):
        return None
    raise ValueError(
        f"has the dtype {dtype}, which no unit type can encode. Drop it, or convert it "
        "to numbers."
    )


def _describe_by_items(
    column: Column, cells: ColumnCells, unit_type: str | None, is_incremental: bool
) -> Column:
    counts = _count_observed_items(column, cells)
    is_explicit = unit_type in ("categorical", "ordinal", "bernoulli")
    if isinstance(cells, np.ndarray):
        is_string = cells.dtype.kind in "UST"
    else:
        is_explicit |= cells.dtype in _CATEGORICAL_DTYPES
        is_string = column.dtype != "object" and cells.dtype not in _UNTYPED_DTYPES
    # A string or categorical dtype always means categories. Objects may be numbers.
    if not is_string and unit_type != "categorical":
        kind = _infer_object_kind(counts, is_explicit)
        if kind != "category":
            return _describe_objects(column._replace(kind=kind), counts)
    declared, is_ordered = get_declared_categories(cells)
    # Later chunks may contain a category that the first chunk only declares.
    candidates = declared or sort_categories(counts)
    categories = [item for item in candidates if is_incremental or item in counts]
    _check_categories(categories, counts.total(), is_explicit)
    return column._replace(
        kind="category",
        categories=categories,
        declared_categories=declared,
        is_ordered=is_ordered,
    )


def _count_observed_items(column: Column, cells: ColumnCells) -> Counter:
    try:
        counts = Counter(list_items(cells))
    except TypeError as error:
        raise TypeError(
            f"Column {column.name!r} cannot be read: each argument must be a string or "
            f"a real number ({error})."
        ) from None
    return Counter({item: n for item, n in counts.items() if not is_missing(item)})


def _describe_objects(column: Column, items: Collection) -> Column:
    """Infer the resolution and the time zone, which an object dtype does not state."""
    if column.kind == "decimal":
        exponents = (item.as_tuple().exponent for item in items if item.is_finite())
        return column._replace(decimals=-min([0, *exponents]))
    if column.kind in ("datetime", "duration"):
        return column._replace(
            decimals=_TIME_UNIT_DECIMALS["us"],
            has_time_zone=any(getattr(item, "tzinfo", None) for item in items),
        )
    return column


def sort_categories(items: Collection) -> list:
    are_numbers = all(isinstance(item, Number) for item in items)
    return sorted(items) if are_numbers else sorted(items, key=str)


def _infer_object_kind(items: Collection, is_explicit: bool) -> Kind:
    if not items:
        return "float"
    for types, kind in _OBJECT_KINDS:
        if all(isinstance(item, types) for item in items):
            return kind
    strings = [item for item in items if isinstance(item, str)]
    try:
        np.array(list(items), float)
    except TypeError, ValueError:
        return "category"
    # Strings are codes if parsing loses information: "007", or "1.1" beside "1.10".
    has_leading_zero = any(s.isdigit() and len(s) > 1 and s[0] == "0" for s in strings)
    has_collision = len(set(map(float, strings))) < len(strings)
    return "category" if is_explicit or has_leading_zero or has_collision else "float"


def _is_formatted_number(item: object) -> bool:
    with suppress(ValueError):
        return bool(np.isfinite(float(str(item).translate(_NUMBER_FORMATTING))))
    return False


def _check_categories(categories: list, observed_count: int, is_explicit: bool) -> None:
    """Reject categories that are free text, identifiers, or numbers stored as text."""
    count = len(categories)
    if count <= _MAX_UNCHECKED_COUNT:
        return
    sample = categories[:MAX_CATEGORY_COUNT]
    non_numeric = [item for item in sample if not _is_formatted_number(item)]
    is_numeric = len(non_numeric) <= (1 - _MIN_NUMERIC_FRACTION) * len(sample)
    if is_numeric and not is_explicit:
        raise ValueError(
            f"holds numbers as text, such as {(non_numeric or categories)[0]!r}. "
            "Convert it to numbers, with NaN for missing values; check for decimal "
            "commas. If they are codes, give the column a categorical dtype."
        )
    if count > MAX_CATEGORY_COUNT or (2 * count > observed_count and not is_explicit):
        raise ValueError(
            f"has {count:,} different values in {observed_count:,} rows, like an "
            "identifier or free text. Drop it, group its values into at most "
            f"{MAX_CATEGORY_COUNT} categories, or convert it to numbers or dates."
        )
