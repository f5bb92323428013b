"""Model where values are missing, so that samples can have the same pattern.

Whether a value is missing depends on the one other column that predicts it best: on
that column's level or, if it comes earlier, on whether it is missing too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from skdeep._preprocessing.rules import count_level_pairs, get_window


class MissingnessFactor(NamedTuple):
    column: int
    parent: int | None
    # The probability of a missing value if the parent is missing, and at each level.
    probabilities: np.ndarray


def _fit_factor(levels: np.ndarray, column: int, parents: range) -> MissingnessFactor:
    """Select the parent by the Bayesian information criterion."""
    missing_levels = levels[:, column].clip(max=0)  # -1 or 0
    rate, best_gain = np.mean(missing_levels < 0), 0.0
    best = MissingnessFactor(column, None, np.array([rate]))
    for parent in (parent for parent in parents if parent != column):
        shape = int(levels[:, parent].max(initial=0)) + 1, 1
        counts = count_level_pairs(levels[:, parent], missing_levels, shape)
        counts[0] *= parent < column
        if not (totals := counts.sum(axis=1)).any():
            continue
        gain = xlogy(counts, counts / totals.clip(1)[:, None]).sum()
        gain -= xlogy(counts.sum(axis=0), counts.sum(axis=0) / totals.sum()).sum()
        gain -= np.count_nonzero(totals) * np.log(totals.sum()) / 2
        if gain > best_gain:
            rates = np.where(totals > 0, counts[:, 0] / totals.clip(1), rate)
            best, best_gain = MissingnessFactor(column, parent, rates), gain
    return best


def fit_missingness(levels: np.ndarray, has_parents: bool) -> list[MissingnessFactor]:
    """Return a factor for each column of ``levels`` that has a -1."""
    window, width = has_parents * get_window(*levels.shape) // 2, levels.shape[1]
    return [
        _fit_factor(levels, c, range(max(c - window, 0), min(c + window, width)))
        for c in np.flatnonzero((levels < 0).any(axis=0)).tolist()
    ]


def sample_missingness(
    factors: Sequence[MissingnessFactor], levels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the mask of the entries to remove from complete rows with ``levels``."""
    mask = np.zeros(levels.shape, bool)
    for column, parent, probabilities in factors:
        indices = np.zeros(len(levels), int)
        if parent is not None:
            indices = np.where(mask[:, parent], 0, levels[:, parent] + 1)
        mask[:, column] = rng.random(len(levels)) < probabilities.take(
            indices, mode="clip"
        )
    return mask
