"""Select subsets of an outlier detector's training rows."""

from typing import NamedTuple, Self

import numpy as np
from sklearn.preprocessing import StandardScaler

from skdeep._preprocessing.duplicates import find_distinct_rows
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._preprocessing.validation_split import select_validation_rows

_SAMPLE_SIZE = 100
_VALIDATION_FRACTION = 0.2
_TRIMMED_FRACTION = 0.05


class TrainingRows(NamedTuple):
    """Rows as numbers, sorted by content, so that no subset depends on their order."""

    values: np.ndarray
    weights: np.ndarray
    groups: np.ndarray  # equal for duplicates

    @classmethod
    def from_values(
        cls, values: np.ndarray, weights: np.ndarray | None, encoder: TableEncoder
    ) -> Self:
        groups = find_distinct_rows(values, None, encoder).groups
        weights = np.ones(len(values)) if weights is None else weights
        return cls(values, weights, groups).select_rows(np.argsort(groups))

    def select_rows(self, selection: np.ndarray) -> Self:
        return type(self)(*(array[selection] for array in self))

    def compute_quantile(self, scores: np.ndarray, fraction: float) -> float:
        """Return the highest score with at most ``fraction`` of the weight below it."""
        order = np.argsort(scores)
        below = np.cumsum(self.weights[order]) - self.weights[order]
        index = np.searchsorted(below, fraction * self.weights.sum(), "right") - 1
        return float(scores[order[index]])

    def _find_required(self) -> np.ndarray:
        """Return a mask of a few rows that keep each column observed and variable."""
        is_observed = ~np.isnan(self.values)
        first = is_observed.argmax(axis=0)
        differs = self.values != self.values[first, np.arange(len(first))]
        second = (is_observed & differs).argmax(axis=0)
        return np.isin(self.groups, self.groups[np.append(first, second)])

    def take_sample(self) -> np.ndarray:
        """Return the values of evenly spaced rows."""
        is_sampled = self._find_required()
        is_sampled[:: max(len(is_sampled) // _SAMPLE_SIZE, 1)] = True
        return self.values[is_sampled]

    def find_continuous_columns(self, category_indices: list[int]) -> np.ndarray:
        """Return the mask of the columns that hold neither categories nor bits."""
        is_bit = np.isin(self.values, (0, 1)) | np.isnan(self.values)
        is_continuous = ~is_bit.all(axis=0)
        is_continuous[category_indices] = False
        return is_continuous

    def trim_extremes(self, columns: np.ndarray) -> Self:
        """Return the rows without those farthest from the mean of ``columns``."""
        scaler = StandardScaler().set_output(transform="default")
        scaler.fit(values := self.values[:, columns], sample_weight=self.weights)
        distances = np.nansum(scaler.transform(values) ** 2, axis=1)
        is_kept = distances <= self.compute_quantile(distances, 1 - _TRIMMED_FRACTION)
        return self.select_rows(is_kept | self._find_required())

    def find_validation_rows(self, seed: int) -> np.ndarray:
        """Return a mask of random rows and their duplicates; empty for too few rows."""
        candidates = np.unique(self.groups[~self._find_required()])
        if len(candidates) > 1:
            candidates = select_validation_rows(
                candidates, _VALIDATION_FRACTION, [seed], None, None
            )
        return np.isin(self.groups, candidates)
