"""Choose a unit type for each column."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto

import numpy as np

from skdeep._preprocessing.binning import MAX_RATING_COUNT, MIN_ROW_COUNT
from skdeep._preprocessing.outliers import estimate_inlier_range, take_sample
from skdeep._preprocessing.schema import Column
from skdeep._preprocessing.statistics import ColumnStatistics
from skdeep._typing import Matrix
from skdeep.units._discrete import ColumnGroups
from skdeep.units._registry import UNITS

type UnitSpec = str | Mapping[str | int, str]  # a value of ``visible_units``

_SAMPLE_SIZE = 1000
_MAX_SPARSE_DENSITY = 0.1
_MAX_DENSIFIED_WIDTH = 2000  # a wider sparse matrix stays sparse, as binary units
# In an image, adjacent columns differ by at most this fraction of what random pairs do,
# and that difference is significant at this many standard errors.
_MAX_NEIGHBOR_RATIO, _MIN_Z_SCORE = 0.9, 3


class Purpose(Enum):
    """What a model does with its input, which decides the automatic types."""

    TABLE = auto()  # models the distribution of each column
    FEATURES = auto()  # likewise, but reads [0, 1] and sparse counts as probabilities
    PREDICTION = auto()  # only conditions on the columns, and must extrapolate


def find_column_indices(keys: Iterable, names: Sequence, parameter: str) -> list[int]:
    """Return the indices of columns that are given by name or by index."""
    indices = {index: index for index in range(len(names))}
    indices |= {name: index for index, name in enumerate(names)}
    if unknown := [key for key in keys if key not in indices]:
        raise ValueError(
            f"{parameter} names {unknown[0]!r}, which is not a column of X."
        )
    return [indices[key] for key in keys]


def resolve_unit_spec(spec: UnitSpec, names: Sequence) -> dict[int, str]:
    """Return the types that ``visible_units`` requests, by column index."""
    if isinstance(spec, str):
        return {} if spec == "auto" else dict.fromkeys(range(len(names)), spec)
    pairs = zip(
        find_column_indices(spec, names, "visible_units"), spec.values(), strict=True
    )
    return {index: name for index, name in pairs if name != "auto"}


def is_grouped(unit_type: str) -> bool:
    """Whether the type encodes a column by several units."""
    return isinstance(UNITS.get(unit_type), ColumnGroups)


def _is_saturated(rows: np.ndarray) -> bool:
    """Whether about half of the entries are extremes, and almost no column has few."""
    if len(rows) < 5:  # in so few rows, a third value shows only across columns
        rows = rows.reshape(-1, 1) if len(np.unique(rows[rows == rows])) > 2 else rows
    extreme_count, observed_count = _count_extremes(rows)
    if not (has_inner_values := extreme_count < observed_count).any():
        return True
    # Even a continuous column has one row at each of its extremes.
    fractions = (extreme_count[has_inner_values] - 2) / (
        observed_count[has_inner_values] - 2
    )
    return bool(fractions.mean() > 0.45 and np.mean(fractions < 0.1) < 0.05)


def _count_extremes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_extreme = (rows == np.fmin.reduce(rows)) | (rows == np.fmax.reduce(rows))
    return is_extreme.sum(axis=0), np.sum(rows == rows, axis=0)


def _has_common_scale(rows: np.ndarray) -> bool:
    lows, highs, observed = (
        np.fmin.reduce(rows),
        np.fmax.reduce(rows),
        rows[rows == rows],
    )
    low, high = lows.min(), highs.max()
    if low >= 0 and high <= 1:
        return True
    are_bytes = low >= 0 and high <= 255 and (observed == observed.round()).all()
    has_common_bound = np.mean((lows == low) | (highs == high)) > 0.5
    fills_range = np.median(highs - lows) > (high - low) / 2 or len(rows) < 5
    return bool(fills_range and (are_bytes or has_common_bound))


def _has_spatial_structure(rows: np.ndarray) -> bool:
    """Whether adjacent columns are more alike than random pairs, as pixels are.

    The columns of a table have no meaningful order, whatever their number.
    """
    rows = np.where(rows == rows, rows, np.nanmean(rows, axis=0)) / (
        np.nanmax(np.abs(rows)) or 1
    )
    if len(rows) >= 5:
        rows = (rows - rows.mean(axis=0))[:, np.ptp(rows, axis=0) > 0]
        rows /= rows.std(axis=0)
    if (width := rows.shape[1]) < 3:
        return False
    # For each column: the squared distance to the next, less that to a random column.
    squares, means = (rows**2).mean(axis=0), rows.mean(axis=1, keepdims=True)
    random = squares + squares.mean() - 2 * (rows * means).mean(axis=0)
    random = (random[1:] + random[:-1]) / 2 * width / (width - 1)
    reductions = random - (np.diff(rows, axis=1) ** 2).mean(axis=0)
    standard_error = reductions.std() / np.sqrt(width - 2)
    threshold = max(
        (1 - _MAX_NEIGHBOR_RATIO) * random.mean(), _MIN_Z_SCORE * standard_error
    )
    return bool(reductions.mean() > threshold)


def is_image_like(rows: np.ndarray) -> bool:
    rows = rows[:, ~np.isnan(rows).all(axis=0)]
    # Cumulative columns are alike too, but pixels are not sorted.
    with np.errstate(over="ignore"):
        steps = np.diff(rows, axis=1)
    if not ((steps > 0).any() and (steps < 0).any()):
        return False
    return _has_common_scale(rows) and _has_spatial_structure(rows)


def _are_intensities(rows: np.ndarray) -> bool:
    """Whether most columns span exactly the same range, as rescaled ones do."""
    lows, highs = np.fmin.reduce(rows), np.fmax.reduce(rows)
    count = np.sum((lows == lows.min()) & (highs == highs.max()))
    has_many_values = len(np.unique(rows[rows == rows])) > MAX_RATING_COUNT
    return bool(count > max(len(lows) / 2, 1) and has_many_values)


def _is_bag_of_items(rows: np.ndarray) -> bool:
    """Whether each row has a few positive entries among zeros, as word counts do."""
    is_positive = rows > 0
    is_sparse = is_positive.mean() <= _MAX_SPARSE_DENSITY and not (rows < 0).any()
    return bool(is_sparse and is_positive.any(axis=1).mean() >= 1 - _MAX_SPARSE_DENSITY)


def _infer_numeric_types(
    sample: np.ndarray, ranges: ColumnStatistics, purpose: Purpose, is_incremental: bool
) -> np.ndarray:
    low, high = ranges.low, ranges.high
    if not ranges.is_in_unit_interval:
        low, high = estimate_inlier_range(sample, low, high)
    rows = sample.clip(low, high)
    rows[0] = np.where(np.isnan(rows).all(axis=0), low, rows[0])
    observed = rows[rows == rows]
    all_binary = np.full(rows.shape[1], "bernoulli", object)
    is_bit = ((rows == 0) | (rows == 1) | (rows != rows)).all(axis=0)
    if purpose is not Purpose.PREDICTION:  # which alone may clip an outlier to a bit
        is_bit &= np.isin(ranges.low, (0, 1)) & np.isin(ranges.high, (0, 1))
    if is_bit.all():
        return all_binary
    is_fractional = (low.min() >= 0 and high.max() <= 1) or _are_intensities(rows)
    is_image = is_image_like(rows)
    if purpose is not Purpose.TABLE and _is_bag_of_items(sample):
        return all_binary
    if purpose is Purpose.PREDICTION:
        if (is_image or is_fractional) and _is_saturated(rows):
            return all_binary
    else:
        is_rating = (
            2 < len(np.unique(observed)) <= MAX_RATING_COUNT and not is_incremental
        )
        if (is_image and not is_rating) or (
            is_fractional and purpose is Purpose.FEATURES
        ):
            return all_binary
    if is_incremental:  # the first chunk may not show a column's levels or range
        return np.full_like(all_binary, "gaussian")
    if purpose is not Purpose.PREDICTION:
        return np.where(is_bit, all_binary, "numeric")
    # An outlier on several rows has a meaning, so it gets a level and is not clipped.
    outlier_counts = np.sum((sample < low) | (sample > high), axis=0)
    types = np.where(is_bit & (low < high), all_binary, "gaussian")
    return np.where(
        (outlier_counts >= MIN_ROW_COUNT) & (types == "gaussian"), "numeric", types
    )


def _choose_category_type(column: Column, requested: str | None) -> str:
    categories = column.categories or []
    if requested is None:
        ordered_type = "ordinal" if column.is_ordered else "categorical"
        return "bernoulli" if len(categories) == 2 else ordered_type
    if not (
        is_grouped(requested) or (requested == "bernoulli" and len(categories) <= 2)
    ):
        raise ValueError(
            f"Column {column.name!r} holds strings or other categories, such as "
            f"{categories[0]!r}, which {requested} units cannot encode. Use RBM, or "
            "another model with visible_units='auto'."
        )
    return requested


def infer_types(
    X: Matrix,
    ranges: ColumnStatistics,
    columns: Sequence[Column],
    requested: Mapping[int, str],
    purpose: Purpose,
    is_incremental: bool,
) -> list[str]:
    """Return the type of each column: the ``requested`` one, or an automatic one."""
    types = np.array(
        [requested.get(index, "auto") for index in range(X.shape[1])], object
    )
    for index, column in enumerate(columns):
        if column.categories is not None:
            types[index] = _choose_category_type(column, requested.get(index))
    if not isinstance(X, np.ndarray) and X.shape[1] > _MAX_DENSIFIED_WIDTH:
        types[types == "auto"] = "bernoulli"
    if (is_unresolved := types == "auto").any():
        unresolved_ranges = ColumnStatistics(
            ranges.low[is_unresolved], ranges.high[is_unresolved]
        )
        sample = take_sample(X, _SAMPLE_SIZE)[:, is_unresolved]
        types[is_unresolved] = _infer_numeric_types(
            sample, unresolved_ranges, purpose, is_incremental
        )
    return types.tolist()
