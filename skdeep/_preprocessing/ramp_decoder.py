"""Compute the expected values of all the columns that have ramps, in one pass."""

from collections.abc import Mapping

import numpy as np

from skdeep._preprocessing.column_codes import (
    MAX_ASINH_SLOPE,
    MIN_LEVEL_MASS,
    OrderedCode,
)


class RampDecoder:
    """Holds the levels of several codes, concatenated.

    In a ramp the value is not linear in the state, so its mean requires the slope of
    the log-density, which is the unit's field.
    """

    def __init__(
        self, codes: Mapping[int, OrderedCode], first_units: np.ndarray
    ) -> None:
        """``codes`` and ``first_units`` are indexed by column."""
        self.columns = list(codes)
        counts = [code.level_count for code in codes.values()]
        self._first_levels = np.cumsum(counts) - counts
        self._level_columns = np.repeat(np.arange(len(codes)), counts)
        starts, is_ramp = np.hstack([code.level_coordinates for code in codes.values()])
        self._starts = starts + first_units[self.columns][self._level_columns]
        self._stops = self._starts + is_ramp
        self._bounds = np.hstack([code.level_bounds for code in codes.values()])
        self._mean_table = np.vstack([code.mean_table for code in codes.values()])

    def _interpolate_means(self, slopes: np.ndarray) -> np.ndarray:
        level_count, size = self._mean_table.shape
        positions = (
            (np.arcsinh(slopes) / MAX_ASINH_SLOPE + 1).clip(0, 2) * (size - 1) / 2
        )
        indices = np.fmin(positions, size - 2).astype(int)  # also if it is NaN
        flat_indices = indices + size * np.arange(level_count)
        lower, upper = (self._mean_table.take(flat_indices + step) for step in (0, 1))
        return lower + (positions - indices) * (upper - lower)

    def predict(
        self, field: np.ndarray, allowed_levels: Mapping[int, np.ndarray]
    ) -> np.ndarray:
        """Return each column's expected value, given that its level is allowed."""

        def reduce_columns(function: np.ufunc, values: np.ndarray) -> np.ndarray:
            return function.reduceat(values, self._first_levels, axis=1)

        # The sum over earlier columns is a constant for each column, and cancels.
        logits = np.cumulative_sum(field, axis=1, dtype=float, include_initial=True)
        lower, upper = logits.take(self._starts, 1), logits.take(self._stops, 1)
        slopes, peaks = upper - lower, np.maximum(lower, upper)
        peaks -= reduce_columns(np.maximum, peaks).take(self._level_columns, 1)
        rates = np.abs(slopes) + 1e-30
        masses = np.maximum(np.exp(peaks) * -np.expm1(-rates) / rates, MIN_LEVEL_MASS)
        is_allowed = np.ones(
            (len(field) if allowed_levels else 1, len(self._starts)), bool
        )
        for column, start in zip(self.columns, self._first_levels, strict=True):
            if (mask := allowed_levels.get(column)) is not None:
                is_allowed[:, start : start + mask.shape[1]] = mask
        masses *= is_allowed
        masses /= reduce_columns(np.add, masses).take(self._level_columns, 1)
        return reduce_columns(np.add, masses * self._interpolate_means(slopes)).clip(
            reduce_columns(np.minimum, np.where(is_allowed, self._bounds[0], np.inf)),
            reduce_columns(np.maximum, np.where(is_allowed, self._bounds[1], -np.inf)),
        )
