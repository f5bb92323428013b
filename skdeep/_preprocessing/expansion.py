"""Convert between coded columns and their groups of units."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from skdeep._preprocessing.column_codes import CategoricalCode, ColumnCode, OrderedCode
from skdeep._preprocessing.ramp_decoder import RampDecoder


class Expansion:
    """A code for each column that has a group of units. Any other has one unit."""

    def __init__(self, codes: list[ColumnCode | None]) -> None:
        self.codes = codes
        self.ramps = [code.is_ramp.tolist() if code else [False] for code in codes]
        widths = [len(ramps) for ramps in self.ramps]
        self.starts = np.cumsum([0, *widths[:-1]])  # each column's first unit
        self.sources = np.repeat(np.arange(len(codes)), widths)  # each unit's column
        self.is_single = np.array([code is None for code in codes])[self.sources]
        self.positions = np.arange(len(self.sources)) - self.starts[self.sources]
        is_one_hot = np.array([isinstance(code, CategoricalCode) for code in codes])
        self.is_one_hot = is_one_hot[self.sources]

    def expand_rows(self, rows: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """Return a column for each unit, with NaN in all units of a missing value."""
        coordinates = np.array(rows.T, float, order="C")
        for values, code in zip(coordinates, self.codes, strict=True):
            if code:
                values[:] = code.encode(values)
        units = np.ascontiguousarray(coordinates.T, dtype).take(self.sources, axis=1)
        units -= self.positions.astype(dtype)
        if self.is_one_hot.any():
            units = np.where(self.is_one_hot, 1 - np.abs(units), units)
        bounds = np.where(self.is_single, [[-np.inf], [np.inf]], [[0], [1]])
        return units.clip(*bounds.astype(dtype), out=units)

    @cached_property
    def ramp_decoder(self) -> RampDecoder | None:
        codes = {
            index: code
            for index, code in enumerate(self.codes)
            if isinstance(code, OrderedCode) and code.is_ramp.any()
        }
        return RampDecoder(codes, self.starts) if codes else None

    def _iter_groups(
        self, units: np.ndarray
    ) -> Iterator[tuple[int, ColumnCode, np.ndarray]]:
        """Yield the index, the code and the units of each column that has a code."""
        for index, (code, start) in enumerate(
            zip(self.codes, self.starts, strict=True)
        ):
            if code:
                yield index, code, units[:, start : start + len(self.ramps[index])]

    def sample_columns(
        self, states: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the columns' values for sampled states."""
        columns = np.asfortranarray(states[:, self.starts], float)
        for index, code, group in self._iter_groups(states):
            columns[:, index] = code.sample(group, rng)
        return columns

    def predict_columns(
        self,
        means: np.ndarray,
        field: np.ndarray | None,
        allowed_levels: Mapping[int, np.ndarray],
    ) -> np.ndarray:
        """Return the expected columns. Only those with ramps need the ``field``."""
        columns = np.asfortranarray(means[:, self.starts], float)
        for index, code, group in self._iter_groups(means):
            if not any(self.ramps[index]):
                columns[:, index] = code.predict(group, allowed_levels.get(index))
        if decoder := self.ramp_decoder:
            assert field is not None
            columns[:, decoder.columns] = decoder.predict(field, allowed_levels)
        return columns
