"""Rules that hold in every training row, and that generated rows must therefore obey.

A Boltzmann machine gives every combination of values some probability, so it cannot
represent an impossible one. A rule is a predicate on a few columns. It is adopted only
if independent columns would have violated it many times.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from skdeep._preprocessing.arrays import take_spaced_rows

# The negative log-probability that independent columns would have obeyed a rule.
_MIN_EVIDENCE = 15
# Columns are compared only within a window of this many positions, which keeps the time
# linear in their number. It is narrower if the table has many entries.
_MIN_WINDOW, MAX_WINDOW, _PAIR_BUDGET = 32, 128, 2**27
_MAX_ONE_HOT_WIDTH = 2048
_SCREENING_ROW_COUNT = 500


class Rows(NamedTuple):
    """Rows as numbers and as levels, with NaN and -1 where a value is missing."""

    values: np.ndarray
    levels: np.ndarray


class SupportRule(NamedTuple):
    """Two columns take only the allowed pairs of levels."""

    columns: list[int]  # in a rule on a pair, the second is resampled first
    is_allowed: np.ndarray

    def find_violations(self, rows: Rows) -> np.ndarray:
        first, second = (rows.levels[:, column] for column in self.columns)
        return (first >= 0) & (second >= 0) & ~self.is_allowed[first, second]


class OrderRule(NamedTuple):
    """The second column is never below the first, nor equal to it if ``is_strict``."""

    columns: list[int]
    is_strict: bool

    def find_violations(self, rows: Rows) -> np.ndarray:
        low, high = (rows.values[:, column] for column in self.columns)
        return high <= low if self.is_strict else high < low


class OneHotRule(NamedTuple):
    """Exactly one of several binary columns is 1."""

    columns: list[int]  # by increasing frequency

    def find_violations(self, rows: Rows) -> np.ndarray:
        levels = rows.levels[:, self.columns]
        count = (levels == 1).sum(axis=1)
        return (count > 1) | ((count == 0) & (levels >= 0).all(axis=1))

    def select_most_probable(self, predicted: np.ndarray, observed: np.ndarray) -> None:
        """Set the missing entries of ``predicted`` so that each row has a single 1."""
        scores, known = predicted[:, self.columns], observed[:, self.columns]
        scores = np.where(np.isnan(known), scores, np.where(known > 0, np.inf, -np.inf))
        predicted[:, self.columns] = scores.argmax(axis=1)[:, None] == range(
            len(self.columns)
        )


type Rule = SupportRule | OrderRule | OneHotRule


def count_level_pairs(
    first: np.ndarray, second: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """Return the contingency table of two columns, with missing values at index 0."""
    keys = (first.astype(np.intp) + 1) * (shape[1] + 1) + second + 1
    counts = np.bincount(keys, minlength=(shape[0] + 1) * (shape[1] + 1))
    return counts.reshape(shape[0] + 1, shape[1] + 1)


def _find_structural_zero_rows(counts: np.ndarray) -> np.ndarray:
    """Return the rows of a contingency table whose zeros are structural.

    Each pair that was seen only once suggests one more that was not seen (Good 1953),
    and raises the evidence that is required.
    """
    totals, is_seen = counts.sum(axis=1), counts > 0
    seen_mass = np.einsum("ij,j", is_seen, counts.sum(axis=0)) / max(counts.sum(), 1)
    evidence = (totals - is_seen.sum(axis=1)) * -np.log(seen_mass.clip(1e-12))
    singleton_counts = (counts == 1).sum(axis=1)
    # If one column determines the other, the frequent levels are evidence for all.
    if (is_seen.sum(axis=1) <= 1).all() and evidence.sum() >= _MIN_EVIDENCE:
        return totals > 0
    return evidence >= _MIN_EVIDENCE * (1 + singleton_counts)


def _iter_support_rules(
    rows: Rows,
    window: int,
    level_counts: Sequence[int],
    is_point: Sequence[np.ndarray],
) -> Iterator[SupportRule]:
    """Only a level that ``is_point``, a single value, can restrict another column."""
    columns = np.flatnonzero(level_counts).tolist()
    pairs = ((a, b) for i, a in enumerate(columns) for b in columns[i + 1 : i + window])
    for pair in pairs:
        # Resampling the numeric column, or that with fewer categories, changes least.
        first, second = sorted(
            pair, key=lambda c: (not is_point[c].all(), -level_counts[c])
        )
        if not (is_point[first].any() or is_point[second].any()):
            continue
        shape = level_counts[first], level_counts[second]
        counts = count_level_pairs(
            rows.levels[:, first], rows.levels[:, second], shape
        )[1:, 1:]
        if counts.all():
            continue
        is_structural = (_find_structural_zero_rows(counts) & is_point[first])[:, None]
        is_structural = is_structural | (
            _find_structural_zero_rows(counts.T) & is_point[second]
        )
        is_forbidden = (
            is_structural
            & (counts == 0)
            & counts.any(axis=0)
            & counts.any(axis=1)[:, None]
        )
        if is_forbidden.any():
            yield SupportRule([first, second], ~is_forbidden)


def _iter_order_rules(
    rows: Rows, window: int, columns: list[int]
) -> Iterator[OrderRule]:
    sample = take_spaced_rows(rows.values, _SCREENING_ROW_COUNT)[:, columns]
    for index, low in enumerate(columns):
        nearby = slice(max(index - window + 1, 0), index + window)
        # Nearly all pairs fail on the sample, or have ranges that do not overlap.
        is_candidate = ~(sample[:, nearby] < sample[:, [index]]).any(axis=0)
        is_candidate &= np.fmin.reduce(sample[:, nearby]) <= np.fmax.reduce(
            sample[:, index]
        )
        for high in np.array(columns[nearby])[is_candidate].tolist():
            pair = rows.values[:, [low, high]]
            lows, highs = pair[(pair == pair).all(axis=1)].T
            if high == low or not len(lows) or (highs < lows).any():
                continue
            is_strict = bool((highs > lows).all())
            violation_counts = np.searchsorted(
                np.sort(highs), lows, "right" if is_strict else "left"
            )
            if violation_counts.sum() / len(lows) >= _MIN_EVIDENCE:
                yield OrderRule([low, high], is_strict)


def _iter_one_hot_rules(rows: Rows, columns: list[int]) -> Iterator[OneHotRule]:
    """Grow a group from each column, by the later columns that are never 1 with it."""
    levels = rows.levels[:, columns]
    is_set = np.packbits(levels == 1, axis=0).T
    is_missing = np.packbits(levels < 0, axis=0).T
    is_free, all_rows = is_set.any(axis=1), np.packbits(np.ones(len(levels), bool))
    frequencies = (levels == 1).mean(axis=0)
    # Dummy columns are usually adjacent. If not, the frequent ones are the least likely
    # to be disjoint from a group at random.
    for order in (np.arange(len(columns)), np.argsort(-frequencies, kind="stable")):
        for rank, first in enumerate(order):
            if not is_free[first]:
                continue
            group, covered, unknown = [first], is_set[first], is_missing[first]
            candidates = order[rank + 1 :][is_free[order[rank + 1 :]]]
            while len(
                candidates := candidates[~(is_set[candidates] & covered).any(axis=1)]
            ):
                group.append(candidates[0])
                covered, unknown = (
                    covered | is_set[group[-1]],
                    unknown | is_missing[group[-1]],
                )
            is_cover = ((covered | unknown) == all_rows).all()
            expected_empty = len(levels) * np.prod(1 - frequencies[group])
            if (
                is_cover
                and expected_empty * np.mean(np.unpackbits(covered))
                >= _MIN_EVIDENCE / 2
            ):
                is_free[group] = False
                group.sort(key=frequencies.__getitem__)
                yield OneHotRule([columns[index] for index in group])


def find_rules(
    rows: Rows,
    level_counts: Sequence[int],
    is_point: Sequence[np.ndarray],
    is_number: Sequence[bool],
) -> list[Rule]:
    """Return the rules of a training table. A level count may be 0."""
    is_bit = [
        bool(count == 2 and points.all())
        for count, points in zip(level_counts, is_point, strict=True)
    ]
    rules: list[Rule] = []
    if 1 < sum(is_bit) <= _MAX_ONE_HOT_WIDTH:  # a group may exceed the window
        rules += _iter_one_hot_rules(rows, np.flatnonzero(is_bit).tolist())
    groups = {
        column: index for index, rule in enumerate(rules) for column in rule.columns
    }
    window = get_window(*rows.values.shape)
    for rule in _iter_support_rules(rows, window, level_counts, is_point):
        first, second = rule.columns
        if groups.get(first, -1) != groups.get(second):
            rules.append(rule)
    numeric = np.flatnonzero(np.greater(is_number, is_bit)).tolist()
    return rules + list(_iter_order_rules(rows, window, numeric))


def get_window(row_count: int, width: int) -> int:
    window = _PAIR_BUDGET // (max(row_count, 10_000) * width)
    return min(max(window, _MIN_WINDOW), MAX_WINDOW)


def select_resampled(
    rules: Sequence[Rule], rows: Rows, is_free: np.ndarray, is_exhaustive: bool
) -> np.ndarray:
    """Return the mask of the free entries to resample, because they violate a rule.

    Of a pair, it is one entry unless the resampling ``is_exhaustive``.
    """
    mask = np.zeros(is_free.shape, bool)
    for rule in rules:
        if len(indices := np.flatnonzero(rule.find_violations(rows))):
            selected = is_free[np.ix_(indices, rule.columns)]
            if isinstance(
                rule, OneHotRule
            ):  # the rarest 1 stays, or it would be undersampled
                is_set = rows.levels[np.ix_(indices, rule.columns)] == 1
                selected &= is_exhaustive | ~is_set | (is_set.cumsum(axis=1) > 1)
            elif not is_exhaustive:
                selected[:, 0] &= ~selected[:, 1]
            mask[np.ix_(indices, rule.columns)] |= selected
    return mask


def find_allowed_levels(rules: Sequence[Rule], rows: Rows) -> dict[int, np.ndarray]:
    """Return, by column, the levels that each row's observed entries allow."""
    allowed: dict[int, np.ndarray] = {}
    for rule in rules:
        if isinstance(rule, SupportRule):
            tables = rule.is_allowed, rule.is_allowed.T
            for (known, column), table in zip(
                (rule.columns, rule.columns[::-1]), tables, strict=True
            ):
                levels = rows.levels[:, known]
                allowed[column] = allowed.get(column, True) & (
                    table[levels] | (levels < 0)[:, None]
                )
    # Observed entries that never occurred together may exclude every level.
    return {
        column: mask | ~mask.any(axis=1, keepdims=True)
        for column, mask in allowed.items()
    }
