"""A layer that combines several unit types."""

from collections.abc import Callable, Iterator, Sequence
from math import prod

import numpy as np

from skdeep._backends import Array, Backend, UnitGroups
from skdeep.units._base import Evidence, PerUnit, Units
from skdeep.units._discrete import GroupedUnits

type Block = tuple[Units, int]  # a unit type, and a number of its units


class MixedUnits(Units):
    """Blocks of units of different types, which are independent given the field.

    ``order`` lists the index in the layer of each unit of the concatenated blocks.
    """

    name = "mixed"

    def __init__(self, blocks: Sequence[Block], order: np.ndarray) -> None:
        self.blocks = list(blocks)
        types, sizes = zip(*blocks, strict=True)
        self._block_indices = np.split(order, np.cumsum(sizes)[:-1])
        self._inverse_order = np.argsort(order)

        def combine(attribute: str) -> PerUnit:
            values = [getattr(units, attribute) for units in types]
            per_unit = np.repeat(values, sizes)[self._inverse_order]
            return per_unit if len(set(values)) > 1 else values[0]

        self.low, self.high, self.midpoint = map(combine, ("low", "high", "midpoint"))
        self.tanh_step_factor = min(units.tanh_step_factor for units in types)
        self.max_noise_rate = min(units.max_noise_rate for units in types)

    def _split(self, backend: Backend, values: Array) -> Iterator[tuple[Units, Array]]:
        for (units, _), indices in zip(self.blocks, self._block_indices, strict=True):
            yield units, backend.take_columns(values, indices)

    def _merge(self, backend: Backend, parts: Sequence[Array]) -> Array:
        concatenated = backend.xp.concat(parts, axis=-1)
        return backend.take_columns(concatenated, self._inverse_order)

    def _call_blocks(self, method: str, backend: Backend, values: Array) -> list:
        """Return the result of each block's ``method`` on its columns of ``values``."""
        blocks = self._split(backend, values)
        return [getattr(units, method)(backend, part) for units, part in blocks]

    def _map_blocks(self, method: str, backend: Backend, values: Array) -> Array:
        return self._merge(backend, self._call_blocks(method, backend, values))

    def _sum_blocks(self, method: str, backend: Backend, values: Array) -> Array:
        zeros = backend.sum_rows(values[:, :0])
        return sum(self._call_blocks(method, backend, values), zeros)

    def mean(self, backend: Backend, field: Array) -> Array:
        return self._map_blocks("mean", backend, field)

    def field(self, backend: Backend, mean: Array) -> Array:
        return self._map_blocks("field", backend, mean)

    def variance(self, backend: Backend, mean: Array) -> Array:
        return self._map_blocks("variance", backend, mean)

    def variance_slope(self, backend: Backend, mean: Array) -> Array:
        return self._map_blocks("variance_slope", backend, mean)

    def multiply_covariance(
        self, backend: Backend, field: Array, mean: Array, vectors: Array
    ) -> Array:
        splits = (self._split(backend, values) for values in (field, mean, vectors))
        parts = [
            units.multiply_covariance(backend, field_part, mean_part, part)
            for (units, field_part), (_, mean_part), (_, part) in zip(
                *splits, strict=True
            )
        ]
        return self._merge(backend, parts)

    def sample(self, backend: Backend, mean: Array) -> Array:
        return self._map_blocks("sample", backend, mean)

    def sample_from_field(self, backend: Backend, field: Array) -> list[Array]:
        pairs = self._call_blocks("sample_from_field", backend, field)
        return [self._merge(backend, parts) for parts in zip(*pairs, strict=True)]

    def smooth_mean(self, backend: Backend, mean: Array) -> Array:
        return self._map_blocks("smooth_mean", backend, mean)

    def sample_data(self, backend: Backend, rows: Array) -> Array:
        return self._map_blocks("sample_data", backend, rows)

    def log_normalizer(self, backend: Backend, field: Array) -> Array:
        return self._sum_blocks("log_normalizer", backend, field)

    def log_base(self, backend: Backend, state: Array) -> Array:
        return self._sum_blocks("log_base", backend, state)

    def entropy(self, backend: Backend, mean: Array) -> Array:
        return self._sum_blocks("entropy", backend, mean)

    def compute_zero_log_probabilities(self, backend: Backend, size: int) -> Array:
        parts = [
            units.compute_zero_log_probabilities(backend, block_size)
            for units, block_size in self.blocks
        ]
        return self._merge(backend, parts)

    def count_states(self, size: int) -> int:
        return count_joint_states(self.blocks)

    def list_states(self, indices: np.ndarray, size: int) -> np.ndarray:
        states = np.hstack(list_joint_states(self.blocks, indices))
        return states[:, self._inverse_order]

    def noise_model(self, backend: Backend, noisy: Array, rate: float) -> Evidence:
        updates: list[Callable[[Array], Array]] = []
        variance_ratios = []
        for units, part in self._split(backend, noisy):
            update, variance_ratio = units.noise_model(backend, part, rate)
            updates.append(update)
            variance_ratios.append(backend.zeros(part.shape[1]) + variance_ratio)

        def compute_posterior(prior: Array) -> Array:
            pairs = zip(updates, self._split(backend, prior), strict=True)
            return self._merge(backend, [update(part) for update, (_, part) in pairs])

        return compute_posterior, self._merge(backend, variance_ratios)


class MixedGroupedUnits(GroupedUnits, MixedUnits):
    """Blocks of groups, which the group operations process in a single call."""

    def __init__(
        self, blocks: Sequence[Block], order: np.ndarray, groups: UnitGroups
    ) -> None:
        super().__init__(blocks, order)
        self.groups = groups


def count_joint_states(blocks: Sequence[Block]) -> int:
    return prod(units.count_states(size) for units, size in blocks)


def list_joint_states(blocks: Sequence[Block], indices: np.ndarray) -> list[np.ndarray]:
    """Return each block's states at ``indices`` into the list of all joint states."""
    counts = [units.count_states(size) for units, size in blocks]
    digits = np.unravel_index(indices, counts, order="F")
    return [
        units.list_states(block_indices, size)
        for (units, size), block_indices in zip(blocks, digits, strict=True)
    ]
