"""Fit the levels and the quantile function of a numeric column.

No fitted value belongs to fewer than `MIN_ROW_COUNT` rows: a rarer one might identify
its row, so it enters only through means.
"""

from copy import replace
from heapq import heappop, heappush

import numpy as np
from scipy.special import xlogy

from skdeep._preprocessing.column_codes import OrderedCode
from skdeep._preprocessing.outliers import find_inlier_range

MIN_ROW_COUNT = 5
MAX_RATING_COUNT = 11  # a grid of this many points keeps a level for every value
_MIN_LEVEL_COUNT, _MAX_LEVEL_COUNT, _UNIT_BUDGET = 3, 32, 4096
_TAIL_EMPHASIS = 0.5  # from 0 for levels of equal mass, to 1 for arcsine spacing
# In standard deviations: from the mean to a heavy tail, and the width of its levels.
_TAIL_DISTANCE, _TAIL_STEP = 3.0, 1 / 3
_MIN_TAIL_ROW_COUNT = 50  # further levels would overfit fewer rows
_MAX_DECIMALS = 8
_MAX_QUANTILE_COUNT = 2000
# In nats for each row on the smaller side. A ramp follows any more gradual change.
_MIN_BREAK_GAIN = np.log(2)
_MAX_BREAK_COUNT, _CANDIDATE_COUNT = 16, 128


def count_levels(row_count: int, column_count: int) -> int:
    """Return the quantile levels of one column, within a budget for the whole layer."""
    count = min(row_count**0.3, _UNIT_BUDGET / column_count, _MAX_LEVEL_COUNT)
    return max(round(count), _MIN_LEVEL_COUNT)


def _detect_grid(values: np.ndarray) -> tuple[float, float, int] | None:
    """Return the coarsest decimal grid of sorted values, up to rounding error."""
    magnitude = np.abs(values).max()
    with np.errstate(over="ignore"):
        is_float32 = (values.astype(np.float32) == values).all()
    errors = 2.0**-23 * np.abs(values) if is_float32 else 2.0**-49 * magnitude
    for decimals in range(_MAX_DECIMALS + 1):
        if magnitude * 10.0**decimals >= 2**53:
            break
        scaled = values * 10.0**decimals
        integers = scaled.round()
        if (
            np.abs(scaled - integers) <= np.minimum(errors * 10.0**decimals, 0.1)
        ).all():
            # Two distinct values are no evidence of a coarser step.
            differences = np.unique(np.diff(integers)).astype(np.int64)
            step = (
                np.gcd.reduce(differences)
                if np.ptp(integers) > differences.max(initial=0)
                else 1
            )
            return (
                float(integers[0] % step) / 10**decimals,
                float(step) / 10**decimals,
                decimals,
            )
    return None


def _find_isolated_extremes(values: np.ndarray) -> slice:
    """Return the sorted values without any few that are far from all the others.

    A mean over such values would reveal them, and samples would spread toward them.
    """
    count = min(MIN_ROW_COUNT - 1, len(values) // 5)
    span = values[-1 - count] - values[count]
    is_low_isolated = np.diff(values[: count + 1]) > 2 * span
    is_high_isolated = np.diff(values[len(values) - 1 - count :])[::-1] > 2 * span
    start, removed = (
        np.flatnonzero(np.append(True, mask))[-1]
        for mask in (is_low_isolated, is_high_isolated)
    )
    return slice(start, len(values) - removed)


def _find_quantile_starts(counts: np.ndarray, level_count: int) -> np.ndarray:
    """Return the indices of the distinct values at which levels of similar mass start.

    A value that would fill a level gets its own, and the others share the remainder.
    """
    largest = np.sort(counts)[::-1][: level_count - 1]
    remaining_levels = np.arange(level_count, 0, -1)[: len(largest) + 1]
    capacity = max(
        ((counts.sum() - np.cumsum([0, *largest])) / remaining_levels).min(), 1
    )
    mass = np.minimum(counts, capacity)
    quantiles = (np.cumsum(mass) - mass / 2) / mass.sum()
    quantiles += _TAIL_EMPHASIS * (np.arccos(1 - 2 * quantiles) / np.pi - quantiles)
    is_full = counts >= max(capacity, MIN_ROW_COUNT)
    is_new = np.diff(np.floor(level_count * quantiles)) > 0
    return 1 + np.flatnonzero(is_new | is_full[1:] | is_full[:-1])


def _find_tail_starts(
    distinct: np.ndarray, inliers: np.ndarray, starts: np.ndarray, max_count: int
) -> np.ndarray:
    """Return further starts that divide each heavy tail into levels of equal width.

    Quantiles leave such a tail in one wide ramp. The few rows at its far end then have
    nearly the same state, and the model cannot learn what distinguishes them.
    """
    mean, deviation = inliers.mean(), inliers.std()
    distances = deviation * (_TAIL_DISTANCE + _TAIL_STEP * np.arange(max_count))
    signs = np.array([[-1], [1]])
    row_counts = (signs * (inliers - mean) > distances[0]).sum(axis=1)
    cuts = (mean + signs * distances)[row_counts >= _MIN_TAIL_ROW_COUNT].ravel()
    spacings = np.abs(cuts[:, None] - distinct[starts]).min(axis=1, initial=np.inf)
    return np.searchsorted(distinct, cuts[spacings > _TAIL_STEP * deviation / 2])


def _find_category_breaks(ranks: np.ndarray, covariates: np.ndarray) -> list[int]:
    """Return the distinct values at which the distribution of other columns changes.

    ``ranks`` holds each row's index among the distinct values, and ``covariates`` its
    levels in categorical columns. This is a decision tree, grown best first under the
    Bayesian information criterion. It isolates a rare or narrow group, around which
    the marginal quantiles would place no cut.
    """
    candidates = [np.sort(ranks)[:: len(ranks) // _CANDIDATE_COUNT + 1]]
    for column in covariates.T:
        first, last = (
            np.full(column.max() + 1, ranks.max()),
            np.zeros(column.max() + 1, int),
        )
        np.minimum.at(first, column, ranks)
        np.maximum.at(last, column, ranks + 1)
        candidates += [first, last]
    starts = np.unique(np.concatenate(candidates))
    sizes = covariates.max(axis=0) + 1
    offsets, bins = np.cumsum(sizes) - sizes, np.searchsorted(starts, ranks, "right")
    keys = (bins[:, None] * sizes.sum() + offsets + covariates).ravel()
    table = np.bincount(keys, minlength=(len(starts) + 1) * sizes.sum())
    below = table.reshape(-1, sizes.sum()).cumsum(axis=0)  # the rows under each start

    def compute_log_likelihoods(counts: np.ndarray) -> np.ndarray:
        totals = np.add.reduceat(counts, offsets, axis=-1)
        return np.add.reduceat(xlogy(counts, counts), offsets, axis=-1) - xlogy(
            totals, totals
        )

    queue: list[tuple[float, int, int, int]] = []

    def enqueue_best_split(low: int, high: int) -> None:
        whole, left = below[high] - below[low], below[low + 1 : high] - below[low]
        row_count, left_counts = (
            whole[: sizes[0]].sum(),
            left[:, : sizes[0]].sum(axis=1),
        )
        gains = compute_log_likelihoods(left) + compute_log_likelihoods(whole - left)
        penalties = (
            (np.add.reduceat(whole > 0, offsets, dtype=int) + 1) * np.log(row_count) / 2
        )
        smaller_counts = np.minimum(left_counts, row_count - left_counts)
        gains = (gains - compute_log_likelihoods(whole) - penalties).max(axis=1)
        gains *= (smaller_counts >= MIN_ROW_COUNT) & (
            gains > _MIN_BREAK_GAIN * smaller_counts
        )
        if gains.any():
            heappush(queue, (-gains.max(), low, low + 1 + int(gains.argmax()), high))

    enqueue_best_split(0, len(starts))
    breaks: list[int] = []
    while queue and len(breaks) < _MAX_BREAK_COUNT:
        _, low, split, high = heappop(queue)
        breaks.append(starts[split])
        enqueue_best_split(low, split)
        enqueue_best_split(split, high)
    return breaks


def _add_starts(
    required: list[int], candidates: np.ndarray, edges: np.ndarray
) -> list[int]:
    """Add to the sorted starts each candidate that leaves enough rows on both sides."""
    min_count, starts = min(MIN_ROW_COUNT, max(edges[-1] // 4, 1)), list(required)
    for start in candidates:
        index = int(np.searchsorted(starts, start))
        before, after = edges[starts[max(index - 1, 0)]], edges[starts[index]]
        if min(edges[start] - before, after - edges[start]) >= min_count:
            starts.insert(index, int(start))
    return starts


def _fit_quantiles(
    rows: np.ndarray, window: int, low: float | None, high: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the quantile function of a level's sorted ``rows``, within any given ends.

    A value on ``window`` rows or more is reproduced exactly. Elsewhere the function
    passes through means of ``window`` adjacent rows.
    """
    distinct, firsts, counts = np.unique(rows, return_index=True, return_counts=True)
    if len(distinct) == 1:
        return np.array([0.0, 1.0]), distinct[[0, 0]]
    edges = np.linspace(0, len(rows), max(len(rows) // window, 1) + 1).astype(int)
    means = rows[0] + np.add.reduceat(rows - rows[0], edges[:-1]) / np.diff(edges)
    is_frequent = counts >= window
    is_smooth = ~np.logical_or.reduceat(np.repeat(is_frequent, counts), edges[:-1])
    # An open end lies halfway between the outer mean and the extreme row at most.
    steps = np.diff(means)[[0, -1]] / 4 if len(means) > 1 else np.full(2, np.inf)
    steps = np.minimum(steps, [(means[0] - rows[0]) / 2, (rows[-1] - means[-1]) / 2])
    if low is None:
        low = rows[0] if is_frequent[0] else means[0] - steps[0]
    if high is None:
        high = rows[-1] if is_frequent[-1] else means[-1] + steps[1]
    frequent, starts = distinct[is_frequent], firsts[is_frequent]
    middles = (edges[:-1] + edges[1:])[is_smooth] / 2
    ranks = np.concatenate(
        [[0], starts, starts + counts[is_frequent], middles, [len(rows)]]
    )
    values = np.concatenate([[low], frequent, frequent, means[is_smooth], [high]])
    order = np.lexsort([ranks, values])
    return np.maximum.accumulate(ranks[order]) / len(rows), values[order]


def fit_ordered_code(
    column: np.ndarray,
    covariates: np.ndarray,
    step: int,
    level_count: int,
    allows_ramps: bool,
) -> OrderedCode:
    """Fit a column with NaN for missing values.

    ``covariates`` holds the levels of other columns in every ``step``-th row.
    """
    values = np.sort(column[column == column])
    values = values[_find_isolated_extremes(values)]
    if grid := _detect_grid(values):
        values = values.round(grid[2])
    distinct, edges = np.unique(values, return_index=True)
    counts, edges = np.diff(edges, append=len(values)), np.append(edges, len(values))
    starts = breaks = list(range(len(distinct) + 1))
    if not (grid and np.ptp(values) < MAX_RATING_COUNT * grid[1]):
        candidates, breaks = np.arange(1, len(distinct)), [0, len(distinct)]
        if len(distinct) > 1.5 * level_count:
            low, high = (end[0] for end in find_inlier_range(values[:, None]))
            borders = np.searchsorted(distinct, [low, np.nextafter(high, np.inf)])
            sample = column[::step]
            if (
                covariates.size
                and (is_used := (sample >= values[0]) & (sample <= values[-1])).any()
            ):
                ranks = np.searchsorted(
                    distinct[:-1] + np.diff(distinct) / 2, sample[is_used]
                )
                borders = np.append(
                    borders, _find_category_breaks(ranks, covariates[is_used])
                )
            breaks = _add_starts(breaks, borders.astype(int), edges)
            candidates = _find_quantile_starts(counts, level_count)
            inliers = values[(values >= low) & (values <= high)]
            tails = _find_tail_starts(distinct, inliers, candidates, level_count)
            candidates = np.append(candidates, tails)
        starts = _add_starts(breaks, candidates, edges)
    return _build_code(
        values, edges[starts], np.isin(starts, breaks), grid, allows_ramps
    )


def _build_code(
    values: np.ndarray,
    edges: np.ndarray,
    is_break: np.ndarray,
    grid: tuple[float, float, int] | None,
    allows_ramps: bool,
) -> OrderedCode:
    """Return the code whose levels are the sorted ``values`` between ``edges``.

    The density can be discontinuous at an edge that ``is_break``, or borders an atom.
    """
    levels = np.split(values, edges[1:-1])
    cuts = values[edges[1:-1]] - (values[edges[1:-1]] - values[edges[1:-1] - 1]) / 2
    cuts = np.maximum(cuts, np.nextafter(values[edges[1:-1] - 1], np.inf))
    is_spread = np.array([level[0] < level[-1] for level in levels])
    is_break[1:-1] |= ~(is_spread[:-1] & is_spread[1:])
    window = max(MIN_ROW_COUNT, len(values) // _MAX_QUANTILE_COUNT)
    is_ramp, positions, quantiles = [], [], []
    for index, level in enumerate(levels):
        low = None if is_break[index] else cuts[index - 1]
        high = None if is_break[index + 1] else cuts[index]
        fractions, level_values = _fit_quantiles(level, window, low, high)
        positions.append(index + fractions)
        quantiles.append(level_values)
        is_ramp += [False] * bool(index and (is_break[index] or not allows_ramps))
        is_ramp += [True] * bool(is_spread[index] and allows_ramps)
    row_counts = np.diff(edges)
    means = np.array([level[0] + (level - level[0]).mean() for level in levels])
    if not is_ramp:  # a group needs a unit, so a single atom gets a placeholder level
        is_ramp, cuts, row_counts = [False], np.array([np.inf]), row_counts.repeat(2)
        positions, quantiles = [positions[0], positions[0] + 1], quantiles * 2
        means = means.repeat(2)
    table = np.concatenate(positions), np.concatenate(quantiles)
    return OrderedCode(cuts, np.array(is_ramp), *table, means, row_counts, grid)


def create_rank_code(level_count: int) -> OrderedCode:
    """Return the code of ordered categories, whose values are their indices."""
    values = np.arange(level_count, dtype=float)
    code = _build_code(
        values, np.arange(level_count + 1), np.ones(level_count + 1, bool), None, False
    )
    return replace(code, row_counts=None)
