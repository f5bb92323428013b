"""Validate the targets, infer their type and encode them."""

import warnings
from collections.abc import Sequence
from math import gcd
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.preprocessing import scale
from sklearn.utils import check_array

from skdeep._typing import Matrix
from skdeep.analysis._arrays import to_matrix
from skdeep.analysis._kernels import weight_rows
from skdeep.analysis._wide_layers import iter_column_blocks, standardize_columns

# Up to this many distinct integers are class labels whenever they repeat.
_MAX_SMALL_CLASS_COUNT = 20
# The fraction of their range that contiguous and sparse integer labels occupy.
_MIN_CONTIGUOUS_DENSITY, _MAX_SPARSE_DENSITY = 0.8, 0.3
_MAX_SPARSE_CLASS_COUNT, _MIN_ROWS_PER_SPARSE_CLASS = 100, 4
# Limits on the histogram of many classes: its largest bin and lag-1 autocorrelation.
_MAX_CLASS_FREQUENCY, _MAX_AUTOCORRELATION = 0.25, 0.7
# A unit's squared correlation with unordered labels, times the row count, is at most
# about chi-squared, and exceeds this with probability 4e-8.
_MIN_TREND_STATISTIC = 30


def validate_targets(y: Any, n_rows: int) -> NDArray:
    """Return y as a dense matrix with one column per output."""
    y = to_matrix(y)
    y = y.toarray() if issparse(y) else y
    if len(y) != n_rows:
        raise ValueError(f"y has {len(y)} rows for {n_rows} samples.")
    if y.dtype == object:
        if any(value is None for value in y.flat):
            raise ValueError("Input y contains None.")
        check_array(y, dtype=None, input_name="y")
        y = np.array(y.tolist())
    return check_array(y, dtype=None, input_name="y")


def infer_target_type(y: Any, validated: NDArray) -> str:
    """Return "classes" or "continuous", from y's dtype and its validated values."""
    if _has_categorical_dtype(y) or validated.dtype.kind not in "biuf":
        return "classes"
    if validated.shape[1] > 1 or np.any(validated % 1):
        return "continuous"
    values, counts = np.unique(validated.astype(float), return_counts=True)
    if _are_class_labels(values, counts):
        return "classes"
    # A small sample of many classes, some of them absent, is ambiguous.
    starts_near_zero = -1 <= values[0] <= np.ptp(values) / 100
    if (
        starts_near_zero
        and len(values) > _MAX_SMALL_CLASS_COUNT
        and counts.mean() >= 1.2
    ):
        _warn_of_ambiguous_targets(values)
    return "continuous"


def revise_target_type(y: Any, values: NDArray, layers: Sequence[Matrix]) -> str:
    """Return "continuous" if many integers that resemble labels are a quantity.

    Percentages and the labels of 101 classes can have the same histogram, but only a
    quantity has a linear trend in the layers. ``values`` are the scored rows of y.
    """
    if _has_categorical_dtype(y) or values.dtype.kind not in "iuf":
        return "classes"
    labels = np.unique(values)
    if len(labels) <= _MAX_SMALL_CLASS_COUNT or len(labels) == len(values):
        return "classes"
    if not any(_has_linear_trend(layer, values[:, 0]) for layer in layers):
        return "classes"
    _warn_of_ambiguous_targets(labels)
    return "continuous"


def _has_linear_trend(layer: Matrix, y: NDArray) -> bool:
    """Whether a significant line explains most of the variance of the class means."""
    indicators = encode_targets(y[:, None], "classes")
    n_rows, n_classes = indicators.shape
    indicators /= np.sqrt(indicators.sum(axis=0))
    trend = scale(y.astype(float)) / np.sqrt(n_rows)
    linear = between = max_statistic = 0.0
    for block in map(standardize_columns, iter_column_blocks(layer)):
        # Each column's sum of squares is n_rows, of which chance explains `noise` for
        # each degree of freedom (the lack-of-fit analysis of variance).
        by_class = np.sum((indicators.T @ block) ** 2, axis=0)
        by_trend, noise = (
            (trend @ block) ** 2,
            (n_rows - by_class) / (n_rows - n_classes),
        )
        linear += np.sum(by_trend - noise)
        between += np.sum(by_class - (n_classes - 1) * noise)
        max_statistic = by_trend.max(initial=max_statistic)
    return max_statistic > _MIN_TREND_STATISTIC and linear > between / 2


def _warn_of_ambiguous_targets(values: NDArray) -> None:
    warnings.warn(
        f"y contains {len(values)} distinct integers from {values[0]:g}, which are "
        "treated as continuous but could be class labels. Set target_type.",
        UserWarning,
        skip_file_prefixes=(str(Path(__file__).parent),),
    )


def _are_class_labels(values: NDArray, counts: NDArray) -> bool:
    """Whether distinct integer ``values`` with these ``counts`` are class labels."""
    n_distinct, has_repeats = len(values), counts.mean() >= 1.5
    if n_distinct <= _MAX_SMALL_CLASS_COUNT:
        return has_repeats or n_distinct <= 2
    if _has_dominant_mode(counts):
        return False
    # Continuous values are often rounded to a common multiple.
    step = max(gcd(*map(int, np.diff(values))), 1)
    density = n_distinct / (np.ptp(values) / step + 1)
    if density >= _MIN_CONTIGUOUS_DENSITY:
        # Class labels start near 0, unlike ages and years.
        return has_repeats and abs(values[0]) <= 1 and step == 1
    return (
        density < _MAX_SPARSE_DENSITY
        and n_distinct <= _MAX_SPARSE_CLASS_COUNT
        and counts.mean() >= _MIN_ROWS_PER_SPARSE_CLASS
    )


def _has_dominant_mode(counts: NDArray) -> bool:
    """Whether a histogram has a smooth peak or one dominant bin."""
    centered = counts - counts.mean()
    autocovariance = centered[1:] @ centered[:-1]
    is_smooth = autocovariance > _MAX_AUTOCORRELATION * centered @ centered
    has_peak = is_smooth and counts.max() > 2 * counts.mean()
    return has_peak or counts.max() > _MAX_CLASS_FREQUENCY * counts.sum()


def _has_categorical_dtype(y: object) -> bool:
    table = nw.from_native(y, allow_series=True, eager_only=True, pass_through=True)
    if isinstance(table, nw.DataFrame) and table.shape[1] == 1:
        table = table[:, 0]
    if isinstance(table, nw.Series):
        return table.dtype in (nw.Categorical, nw.Enum)
    return str(getattr(y, "dtype", "")) == "category"


def encode_targets(y: NDArray, target_type: str) -> NDArray:
    """Return y as a float64 matrix, with class labels one-hot encoded."""
    if target_type == "continuous":
        return check_array(y, dtype=np.float64, input_name="y")
    indicators = [column[:, None] == np.unique(column) for column in y.T]
    return np.hstack(indicators, dtype=np.float64)


def normalize_targets(
    targets: NDArray, weights: NDArray | None, *, center: bool
) -> NDArray:
    """Rescale the targets and drop zero columns, which preserves relative errors."""
    targets = weight_rows(targets, weights, center=center)
    return targets[:, np.union1d(np.flatnonzero(targets.any(axis=0)), [0])]
