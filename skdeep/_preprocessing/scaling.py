"""Fit the affine map between a column and a single unit, robustly to outliers."""

from typing import NamedTuple

import numpy as np

from skdeep._preprocessing.outliers import estimate_inlier_range, take_sample
from skdeep._preprocessing.statistics import (
    ColumnStatistics,
    merge_statistics,
    summarize_columns,
)
from skdeep._typing import Matrix

_BOUND_TOLERANCE = 1e-6
_MAX_STANDARDIZED_SPAN = 10
_LOW_MAGNITUDE = 0.5  # if most columns stay below it, they are not probabilities
_MIN_QUARTILE_COUNT = 8
_ROUNDING_ULPS = 8  # a span this small is rounding error, not variation
# The ratio of the maximum to the upper quartile at which tails begin to count as heavy,
# and at which they do so fully.
_LIGHT_TAIL_RATIO, _HEAVY_TAIL_RATIO = 3, 5
# A chunk may extend a range by this many spans, or further if this fraction of all rows
# so far lies beyond that.
_BOUNDED_GROWTH, _UNBOUNDED_GROWTH, _MIN_GROWTH_FRACTION = 0.25, 1.0, 0.02
# A value within this many spans of the inliers is extrapolation, and is not clipped.
_EXTRAPOLATION_SPANS = 2
# Variances and samples of larger values would overflow.
_MAX_MAGNITUDES = frozendict(float32=1e35, float64=1e150)


class Scaling(NamedTuple):
    """For each column, x = offset + scale * unit."""

    offset: np.ndarray
    scale: np.ndarray
    statistics: ColumnStatistics  # of the inliers, including any earlier chunks
    has_clipped_tails: bool
    # Four rows: a value outside the first two is an outlier, and is clipped to the last
    # two. None if training saw no outlier in a column of unbounded units.
    outlier_bounds: np.ndarray | None


def _has_low_magnitude(ranges: ColumnStatistics) -> bool:
    maxima = ranges.high[(ranges.low >= 0) & (ranges.high > 0) & (ranges.high <= 1)]
    return len(maxima) > 0 and bool(np.median(maxima) < _LOW_MAGNITUDE)


def _trim_heavy_tails(
    sample: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Return lower maxima, to the extent that the table as a whole has heavy tails."""
    excess = np.sort(np.where(sample > low, sample - low, np.nan), axis=0)
    count, span = np.sum(excess == excess, axis=0), high - low
    ranks = np.array([count // 2, 3 * count // 4])
    medians, quartiles = np.fmin(excess[ranks, np.arange(len(low))], span)
    if not (is_measurable := (count >= _MIN_QUARTILE_COUNT) & (span > 0)).any():
        return high
    ratio = np.median(span[is_measurable] / quartiles[is_measurable])
    if ratio <= _LIGHT_TAIL_RATIO:
        return high
    weight = min(
        (ratio - _LIGHT_TAIL_RATIO) / (_HEAVY_TAIL_RATIO - _LIGHT_TAIL_RATIO), 1
    )
    return low + span ** (1 - weight) * medians**weight


def _find_robust_ranges(
    X: Matrix, ranges: ColumnStatistics, is_bounded: np.ndarray
) -> tuple[ColumnStatistics, bool]:
    """Exclude outliers, rounding error and heavy tails, and report any such tails."""
    if (
        ranges.is_in_unit_interval
        and is_bounded.all()
        and not _has_low_magnitude(ranges)
    ):
        return ranges, False
    sample, dtype = take_sample(X), "float32" if X.dtype == np.float32 else "float64"
    low, high = estimate_inlier_range(sample, ranges.low, ranges.high)
    if (magnitude := np.abs([low, high]).max()) > _MAX_MAGNITUDES[dtype]:
        raise ValueError(
            f"X has values of magnitude {magnitude:.3g}, above the limit of "
            f"{_MAX_MAGNITUDES[dtype]:g} for {dtype}. Rescale it."
        )
    high = np.where(
        high - low <= _ROUNDING_ULPS * np.finfo(dtype).eps * np.abs(high), low, high
    )
    trimmed = high.copy()
    trimmed[is_bounded] = _trim_heavy_tails(
        sample[:, is_bounded], low[is_bounded], high[is_bounded]
    )
    return ranges._replace(low=low, high=trimmed), bool(np.any(trimmed < high))


def _limit_growth(
    earlier: ColumnStatistics,
    X: Matrix,
    chunk: ColumnStatistics,
    is_bounded: np.ndarray,
) -> ColumnStatistics:
    """Return a chunk's ranges without isolated values far beyond the earlier ranges."""
    low, high = earlier.low.astype(float), earlier.high.astype(float)
    varies = high > low
    if not (varies.any() and ((chunk.low < low) | (chunk.high > high)).any()):
        return chunk
    growth = np.where(is_bounded, _BOUNDED_GROWTH, _UNBOUNDED_GROWTH) * (high - low)
    # A pixel that has been constant so far may reach the typical range of the others.
    floor = np.fmin(low - growth, np.where(is_bounded, np.median(low[varies]), np.inf))
    ceiling = np.fmax(
        high + growth, np.where(is_bounded, np.median(high[varies]), -np.inf)
    )
    sample = take_sample(X)
    outside_count = (
        np.mean((sample < floor) | (sample > ceiling), axis=0) * chunk.row_count
    )
    is_accepted = outside_count >= _MIN_GROWTH_FRACTION * (
        earlier.row_count + chunk.row_count
    )
    is_accepted |= ~varies & (
        ~is_bounded | (chunk.high <= ceiling) & (chunk.low >= floor)
    )
    floor, ceiling = (
        np.where(is_accepted, -np.inf, floor),
        np.where(is_accepted, np.inf, ceiling),
    )
    return chunk._replace(
        low=chunk.low.clip(floor, ceiling), high=chunk.high.clip(floor, ceiling)
    )


def map_range(
    low: np.ndarray, high: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the offset and scale that map each range onto its unit's ``bounds``."""
    with np.errstate(invalid="ignore"):  # the result for an unbounded unit is not used
        scale = np.where(high > low, (high - low) / (bounds[1] - bounds[0]), 1.0)
        return low - bounds[0] * scale, scale


def _compute_affine_map(
    statistics: ColumnStatistics, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Standardize for infinite ``bounds``. Otherwise map a range that exceeds them."""
    low, high = statistics.low, statistics.high
    is_mapped = (low < bounds[0] - _BOUND_TOLERANCE) | (
        high > bounds[1] + _BOUND_TOLERANCE
    )
    is_mapped |= _has_low_magnitude(statistics) & (high > 0) & (bounds[0] == 0)
    offset, scale = np.where(is_mapped, map_range(low, high, bounds), [[0.0], [1.0]])
    if statistics.moments is None:
        return offset, scale
    (count, mean, scatter), span = statistics.moments, high - low
    # The lower bound keeps a rare value from becoming huge.
    deviation = np.fmax(
        np.sqrt(scatter / np.maximum(count, 1)), span / _MAX_STANDARDIZED_SPAN
    )
    default = np.median(deviation[span > 0]) if (span > 0).any() else 1.0
    is_unbounded = np.isinf(bounds[0])
    scale = np.where(is_unbounded, np.where(span > 0, deviation, default), scale)
    return np.where(is_unbounded, mean, offset), scale


def fit_scaling(
    X: Matrix,
    ranges: ColumnStatistics,
    bounds: np.ndarray,
    earlier: ColumnStatistics | None = None,
) -> Scaling:
    """Fit the columns of ``X`` to units whose low and high ``bounds`` are two rows."""
    is_bounded = np.isfinite(bounds[0])
    inliers, has_clipped_tails = _find_robust_ranges(X, ranges, is_bounded)
    inliers = _limit_growth(earlier, X, inliers, is_bounded) if earlier else inliers
    outlier_bounds = None
    if not is_bounded.all():
        is_cut = (
            np.array([inliers.low > ranges.low, inliers.high < ranges.high])
            & ~is_bounded
        )
        if not earlier:  # a column that became constant lost only rounding error
            is_cut &= inliers.low < inliers.high
        if is_cut.any():
            clip = np.where(is_cut, [inliers.low, inliers.high], [[-np.inf], [np.inf]])
            margin = _EXTRAPOLATION_SPANS * (inliers.high - inliers.low)
            outlier_bounds = np.vstack([clip[0] - margin, clip[1] + margin, clip])
        inliers = summarize_columns(X, within=inliers)
    statistics = merge_statistics(earlier, inliers) if earlier else inliers
    offset, scale = _compute_affine_map(statistics, bounds)
    return Scaling(offset, scale, statistics, has_clipped_tails, outlier_bounds)
