"""Describe `TableEncoder.encode`, from numeric columns to visible units, as a graph."""

from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from skdeep._preprocessing.column_codes import CategoricalCode, ColumnCode
from skdeep._preprocessing.expansion import Expansion
from skdeep._preprocessing.schema import Column
from skdeep._preprocessing.table_encoder import MAX_UNIT_MAGNITUDE, TableEncoder
from skdeep.export._graph import REJECT, Value

_MISSING_VALUE_MESSAGE = (
    "X has a missing value or an unknown category. The estimator imputes those by mean "
    "field, which is not exported. Impute X first, for example with its impute method."
)


class _Piecewise(NamedTuple):
    """From each knot to the next, ``value + slope * (x - knot)``.

    The first piece extends to minus infinity.
    """

    knots: np.ndarray
    values: np.ndarray
    slopes: np.ndarray


_IDENTITY = _Piecewise(np.zeros(1), np.zeros(1), np.ones(1))


def has_string_categories(column: Column) -> bool:
    """Whether a column holds strings; raise a ValueError if no tensor can hold it."""
    categories = column.categories
    if categories is None and column.is_number:
        return False
    if categories and all(isinstance(each, str) for each in categories):
        return True
    if categories and all(isinstance(c, Real) and float(c) == c for c in categories):
        return False
    kind = (
        "categories that are neither all strings nor all exact floats"
        if categories
        else f"{column.kind}s"
    )
    raise ValueError(
        f"Column {column.name!r} holds {kind}, which cannot be exported. Convert the "
        "column to numbers, and refit the model."
    )


def encode_columns(encoder: TableEncoder, X: Value) -> Value:
    """Return the visible units. A column of strings holds its categories' indices."""
    bounds = encoder.outlier_bounds
    is_coded = encoder.expansion or encoder.category_indices or bounds is not None
    # A large offset needs the digits of float64, and a cut must be compared exactly.
    X = X.cast(np.float64 if is_coded or not encoder.is_identity else X.graph.dtype)
    X = _apply_piecewise(X, [*map(_tabulate_categories, encoder.columns or [])])
    X = _apply_piecewise(X, [*map(_tabulate_code, encoder.codes)])
    if encoder.expansion:
        X = X.take_columns(encoder.expansion.sources)
    is_missing = X.apply("IsNaN")
    if encoder.expansion:
        X = _expand_coordinates(encoder.expansion, X)
    if bounds is not None:
        is_outlier = X.apply("Less", bounds[0]).apply(
            "Or", X.apply("Greater", bounds[1])
        )
        X = is_outlier.select(X.clip(bounds[2], bounds[3]), X)
    if not encoder.is_identity:
        X = (X - encoder.offset) / encoder.scale
    low, high = (
        np.clip(each, -MAX_UNIT_MAGNITUDE, MAX_UNIT_MAGNITUDE)
        for each in (encoder.units.low, encoder.units.high)
    )
    units = X.clip(low, high).cast(X.graph.dtype)
    if encoder.fill_values is None:
        return units.apply(REJECT, is_missing, message=_MISSING_VALUE_MESSAGE)
    return is_missing.select(encoder.fill_values, units)


def _expand_coordinates(expansion: Expansion, coordinates: Value) -> Value:
    """Convert each unit's copy of its column's coordinate to that unit's state."""
    units = coordinates - expansion.positions
    units = units.graph.add_constant(expansion.is_one_hot, bool).select(
        -units.apply("Abs") + 1, units
    )
    low, high = np.where(expansion.is_single, [[-np.inf], [np.inf]], [[0], [1]])
    return units.clip(low, high)


def _tabulate_lookup(keys: np.ndarray, tolerances: np.ndarray | float) -> _Piecewise:
    """Map each key to its index, and any other number to NaN."""
    order = np.argsort(keys)
    lows, highs = (keys - tolerances)[order], (keys + tolerances)[order]
    knots = np.column_stack([lows, np.nextafter(highs, np.inf)])
    values = np.column_stack([order, np.full(len(keys), np.nan)])
    return _Piecewise(
        np.append(0, knots), np.append(np.nan, values), np.zeros(knots.size + 1)
    )


def _tabulate_categories(column: Column) -> _Piecewise:
    if has_string_categories(column) or column.categories is None:
        return _IDENTITY
    return _tabulate_lookup(np.array(column.categories, float), 0)


def _tabulate_code(code: ColumnCode | None) -> _Piecewise:
    if code is None:
        return _IDENTITY
    if isinstance(code, CategoricalCode):
        return _tabulate_lookup(code.values, code.tolerances)
    knots, values = code.encoding_table
    slopes = np.zeros(len(knots) + 1)
    # No float lies between the two knots of a jump, whose slope could overflow.
    is_wide = np.nextafter(knots[:-1], np.inf) < knots[1:]
    np.divide(np.diff(values), np.diff(knots), out=slopes[1:-1], where=is_wide)
    return _Piecewise(np.append(0, knots), np.append(values[0], values), slopes)


def _apply_piecewise(X: Value, functions: Sequence[_Piecewise]) -> Value:
    """Apply each function to its column, by one binary search over all columns."""
    if all(function is _IDENTITY for function in functions):
        return X
    graph, sizes = X.graph, np.array([len(each.knots) for each in functions])
    knots, values, slopes = (
        graph.add_constant(np.concatenate(arrays), np.float64)
        for arrays in zip(*functions, strict=True)
    )
    first_indices, last_indices = np.cumsum(sizes) - sizes, np.cumsum(sizes) - 1
    indices = graph.add_constant(first_indices[None], np.int64)
    for bit in reversed(range(int(sizes.max()).bit_length())):
        candidates = (indices + 2**bit).apply("Min", last_indices)
        is_below = X.apply("Less", knots.apply("Gather", candidates, axis=0))
        indices = is_below.select(indices, candidates)
    knot, value, slope = (
        each.apply("Gather", indices, axis=0) for each in (knots, values, slopes)
    )
    return (X - knot) * slope + value
