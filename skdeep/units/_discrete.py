"""Unit types that encode a column as a group: categorical, ordinal and numeric."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cache, cached_property
from math import prod, sqrt
from typing import Self, override

import numpy as np

from skdeep._backends import Array, Backend, UnitGroups
from skdeep.units._base import Evidence, Ramps, Units
from skdeep.units._distributions import MIN_PROBABILITY

_SMOOTHING_WEIGHT = 5e-4  # of the uniform distribution, for levels that no row has
# Step sizes of iterative scaling. The first makes atoms exact. The others are near the
# reciprocals of its Jacobian's eigenvalues, which are in [1/3, 1] for flat ramps and
# smaller for steep ones.
_SCALING_STEP_SIZES = (1.0, 4.0, 1.2, 2.4, 1.0, 1.6)


class GroupedUnits(Units):
    """Units whose distribution is computed by the backend's group operations."""

    groups: UnitGroups

    @cached_property
    def has_ramps(self) -> bool:
        return bool(self.groups.is_ramp.any())

    def _get_groups(self, values: Array) -> UnitGroups:
        return self.groups

    def mean(self, backend: Backend, field: Array) -> Array:
        return backend.compute_group_means(field, self._get_groups(field))

    def variance(self, backend: Backend, mean: Array) -> Array:
        """For a ramp this is an upper bound, the variance of a bit."""
        return mean * (1 - mean)

    def sample(self, backend: Backend, mean: Array) -> Array:
        """Draw states with this mean. A ramp is always at one of its ends."""
        groups = self._get_groups(mean)
        uniforms = backend.sample_uniform(len(mean), len(groups.is_ordered))
        return backend.sample_groups(mean, uniforms, groups)

    @override
    def sample_from_field(self, backend: Backend, field: Array) -> list[Array]:
        if not self.has_ramps:
            return Units.sample_from_field(self, backend, field)
        uniforms = backend.sample_uniform(len(field), len(self.groups.is_ordered))
        return backend.sample_ramp_groups(field, uniforms, self.groups)

    def log_normalizer(self, backend: Backend, field: Array) -> Array:
        return backend.compute_group_log_normalizer(field, self._get_groups(field))

    @override
    def multiply_covariance(
        self, backend: Backend, field: Array, mean: Array, vectors: Array
    ) -> Array:
        """Use a finite difference of the means, to half of the dtype's precision."""
        xp, epsilon = backend.xp, float(backend.xp.finfo(backend.dtype).eps)
        magnitudes = xp.max(xp.abs(vectors), axis=1, keepdims=True) + epsilon**2
        steps = 8 * sqrt(epsilon) / magnitudes
        return (self.mean(backend, field + steps * vectors) - mean) / steps


class ColumnGroups(GroupedUnits):
    """Each group encodes one column. A level is a category, an atom or a ramp."""

    low, high, max_noise_rate = 0.0, 1.0, 1.0
    is_ordered: bool

    def __init__(self, ramps: Sequence[Ramps] = ()) -> None:
        self.groups = groups = UnitGroups.from_ramps(
            ramps, [self.is_ordered] * len(ramps)
        )
        self.widths, starts = np.diff(groups.edges), groups.edges[:-1]
        self.level_counts = np.add.reduceat(
            groups.is_ramp | groups.has_atom, starts, dtype=int
        )
        self.level_counts += self.is_ordered & ~groups.is_ramp[starts]
        # Each unit's index within its group.
        self._positions = np.arange(groups.edges[-1]) - self._repeat_per_unit(starts)

    @abstractmethod
    def _encode_level(self, level: np.ndarray) -> np.ndarray:
        """Return each unit's state, given its column's level."""

    @abstractmethod
    def _compute_density_terms(
        self, backend: Backend, mean: Array, state: Array
    ) -> Array:
        """Return terms that sum in each group to p(``state``), given its ``mean``."""

    @override
    def with_columns(self, ramps: Sequence[Ramps]) -> Self:
        units = type(self)(ramps)
        units.name = self.name
        return units

    def _repeat_per_unit(self, per_group: np.ndarray) -> np.ndarray:
        return np.repeat(per_group, self.widths, axis=-1)

    def _sum_groups(self, backend: Backend, values: Array) -> Array:
        """Return for each unit the sum of ``values`` over its group."""
        xp, edges = backend.xp, self.groups.edges
        sums = xp.cumulative_sum(
            values, axis=-1, dtype=xp.float64, include_initial=True
        )
        starts, stops = map(self._repeat_per_unit, (edges[:-1], edges[1:]))
        return backend.cast(
            sums[:, backend.as_indices(stops)] - sums[:, backend.as_indices(starts)]
        )

    @override
    def compute_zero_log_probabilities(self, backend: Backend, size: int) -> Array:
        per_group = -np.log(self.level_counts) / self.widths
        return backend.asarray(self._repeat_per_unit(per_group))

    @override
    def smooth_mean(self, backend: Backend, mean: Array) -> Array:
        uniform = self.mean(backend, backend.zeros(1, len(mean)))[0]
        return mean + _SMOOTHING_WEIGHT * (uniform - mean)

    @override
    def count_states(self, size: int) -> int:
        return 0 if self.has_ramps else prod(self.level_counts.tolist())

    @override
    def list_states(self, indices: np.ndarray, size: int) -> np.ndarray:
        digits = np.unravel_index(indices, self.level_counts.tolist(), order="F")
        return self._encode_level(self._repeat_per_unit(np.transpose(digits)))

    @override
    def noise_model(self, backend: Backend, noisy: Array, rate: float) -> Evidence:
        """With probability ``rate``, a state was replaced by a uniformly random one."""
        noise_densities = backend.asarray(
            self._repeat_per_unit(rate / self.level_counts)
        )

        def compute_posterior(prior: Array) -> Array:
            terms = self._compute_density_terms(backend, prior, noisy)
            densities = self._sum_groups(backend, terms)
            clean = (1 - rate) * backend.xp.clip(densities, MIN_PROBABILITY, None)
            return prior + (noisy - prior) * (clean / (clean + noise_densities))

        return compute_posterior, 1.0


class Categorical(ColumnGroups):
    """A one-hot code, or Potts variable: one unit for each level."""

    is_ordered = False

    def _encode_level(self, level: np.ndarray) -> np.ndarray:
        return level == self._positions

    def _compute_density_terms(
        self, backend: Backend, mean: Array, state: Array
    ) -> Array:
        return mean * state

    def field(self, backend: Backend, mean: Array) -> Array:
        return backend.xp.log(backend.xp.clip(mean, MIN_PROBABILITY, None))


@cache
def _get_single_group(width: int) -> UnitGroups:
    return UnitGroups.from_ramps([[False] * width], [False])


class Softmax(Categorical):
    """One categorical variable that spans a whole layer: the class label."""

    can_encode_columns = False

    @override
    def _get_groups(self, values: Array) -> UnitGroups:
        return _get_single_group(values.shape[1])

    @override
    def count_states(self, size: int) -> int:
        return 0

    @override
    def compute_output_gradient(
        self, backend: Backend, mean: Array, targets: Array
    ) -> Array:
        # The sum of a row's targets is its weight, which is zero if it is unlabeled.
        return mean * backend.xp.sum(targets, axis=1, keepdims=True) - targets

    @override
    def compute_output_loss(
        self, backend: Backend, field: Array, targets: Array, scale: Array | float
    ) -> Array:
        """Return the cross-entropy, which is zero for an unlabeled row."""
        log_probability = self.log_probability(backend, field, targets)
        return -log_probability * backend.xp.sum(targets, axis=1)


class Ordinal(ColumnGroups):
    """An ordered group: a thermometer code or, with ramps, a log-linear spline density.

    A unit's field is the change in log-density from one integer coordinate to the next.
    The weight penalty therefore smooths across levels, and each row also informs the
    levels near its own.
    """

    is_ordered = True

    def _encode_level(self, level: np.ndarray) -> np.ndarray:
        return level > self._positions

    def _compute_knot_masses(
        self, backend: Backend, mean: Array
    ) -> tuple[Array, Array]:
        """Return for each unit i the masses at the coordinates i and i + 1.

        A point within a ramp divides its mass linearly between the two ends.
        """
        xp, positions = backend.xp, self._positions
        is_first = backend.as_indices(positions == 0)
        is_last = backend.as_indices(
            positions + 1 == self._repeat_per_unit(self.widths)
        )
        lower = xp.where(is_first, 1.0, xp.roll(mean, 1, axis=-1)) - mean
        return lower, mean - xp.where(is_last, 0.0, xp.roll(mean, -1, axis=-1))

    def _compute_density_terms(
        self, backend: Backend, mean: Array, state: Array
    ) -> Array:
        """Within a ramp, this interpolates between the densities at its ends."""
        lower, upper = self._compute_knot_masses(backend, mean)
        lower_weights, upper_weights = self._compute_knot_masses(backend, state)
        # A knot's mass is spread over half of each adjacent ramp, or is an atom.
        is_ramp, is_first = self.groups.is_ramp, self._positions == 0
        is_inner = is_ramp & np.roll(is_ramp & ~is_first, -1)
        lower_factors = backend.asarray(is_first * (1 + is_ramp))
        upper_factors = backend.asarray(2 - (self.groups.has_atom | is_inner))
        return (
            lower * lower_weights * lower_factors
            + upper * upper_weights * upper_factors
        )

    def _compute_log_mass_ratios(self, backend: Backend, mean: Array) -> Array:
        masses = self._compute_knot_masses(backend, mean)
        lower, upper = (backend.xp.clip(mass, MIN_PROBABILITY, None) for mass in masses)
        return backend.xp.log(upper / lower)

    def field(self, backend: Backend, mean: Array) -> Array:
        """With ramps there is no closed form, and iterative scaling approximates it."""
        expected = self._compute_log_mass_ratios(backend, mean)
        if not self.has_ramps:
            return expected
        rows = expected.reshape(-1, mean.shape[-1])
        field = backend.zeros(1, mean.shape[-1])
        for step_size in _SCALING_STEP_SIZES:
            current = self._compute_log_mass_ratios(backend, self.mean(backend, field))
            field = field + step_size * (rows - current)
        return field.reshape(mean.shape)
