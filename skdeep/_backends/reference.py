"""The reference implementation of every backend operation, in array-API code."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum
from math import factorial
from types import ModuleType
from typing import NamedTuple

import numpy as np
import scipy.special
from numpy.typing import ArrayLike, DTypeLike

from skdeep._typing import Matrix

type Array = np.ndarray  # on a backend's device; torch tensors are typed as ndarray

ABSENT = np.zeros((0, 0), np.float32)  # sentinel for omitted states or targets

ADAM_DECAYS = (0.9, 0.999)
ADAM_EPSILON = 1e-8
NORM_EPSILON = 1e-20
MAX_QUANTIZATION_STEP = 2**-6
# Beyond these fields a probability, or its square, is subnormal and slow to multiply.
FIELD_LIMITS = frozendict(float32=40.0, float64=700.0)
# Below this absolute slope, the closed form of the integral of t * exp(slope * t) over
# [0, 1] suffers from cancellation. Its Taylor coefficients follow, highest first.
RAMP_SERIES_LIMIT = 0.25
RAMP_SERIES = tuple(1 / (factorial(n) * (n + 2)) for n in range(6, -1, -1))
# These bounds keep the inverse CDF of a ramp finite in float32.
MIN_RAMP_RATE, MAX_QUANTILE = 1e-6, 1 - 2**-24


class LayerStatistics(NamedTuple):
    """The inputs of a gradient step from one of a weight matrix's two layers."""

    data: Array  # (rows, units), positive-phase states
    model: Array  # (chains, units), negative-phase states
    offsets: Array  # (units,), subtracted from the states
    preconditioner: Array  # D, with orthogonal rows; I - D'D multiplies centered states
    bias: Array  # (units,), updated in place
    bias_rate: float


class UnitGroups(NamedTuple):
    """Contiguous groups of units that each encode one variable.

    An unordered group is a one-hot code. An ordered group of n units encodes a
    coordinate u in [0, n] by the states clip(u - i, 0, 1). Where unit i is a *ramp*, u
    can take any value between i and i + 1. An integer u that borders no ramp is an
    *atom*, a point mass. Without ramps, the group is a thermometer code. At zero field,
    all ramps and atoms of a group are equally probable. The arrays are on the host.
    """

    edges: np.ndarray  # (groups + 1,), the group boundaries
    is_ordered: np.ndarray  # (groups,)
    is_ramp: np.ndarray  # (units,)
    has_atom: np.ndarray  # (units,), whether there is an atom at u = i + 1

    @classmethod
    def from_ramps(
        cls, ramps: Sequence[Sequence[bool]], is_ordered: Sequence[bool]
    ) -> UnitGroups:
        """Return the groups that have, for each unit, one item of ``ramps``."""
        edges = np.cumsum([0, *map(len, ramps)], dtype=np.int64)
        is_ramp = np.concatenate([np.zeros(0, bool), *ramps]).astype(bool)
        precedes_ramp = np.roll(is_ramp, -1)
        precedes_ramp[edges[1:] - 1] = False
        return cls(
            edges, np.array(is_ordered, bool), is_ramp, ~(is_ramp | precedes_ramp)
        )


class _GroupMasses(NamedTuple):
    """Unnormalized masses of groups of one width, as (rows, groups, units or 1)."""

    tails: Array  # of the ramps and atoms from each unit to the end of its group
    later_tails: Array  # the same, from the next unit
    moments: Array  # each unit's expected state, times `total`
    total: Array
    log_scale: Array  # the log of the factor by which all masses were divided


class Arithmetic(IntEnum):
    """The methods that a matrix product may use; each level includes the previous."""

    ROW_INDEPENDENT, REORDERED, QUANTIZED = range(3)


class _ArithmeticScope:
    """A class, since every update enters it and `contextmanager` is much slower."""

    def __init__(self, backend: Backend, arithmetic: Arithmetic) -> None:
        self.backend, self.arithmetic = backend, arithmetic

    def __enter__(self) -> None:
        self.previous, self.backend.arithmetic = (
            self.backend.arithmetic,
            self.arithmetic,
        )

    def __exit__(self, *exception: object) -> None:
        self.backend.arithmetic = self.previous


class Backend:
    """Array operations for one dtype and device, with a random number generator.

    Each public estimator call creates its own backend, so threads share no state.
    """

    xp: ModuleType = np
    special: ModuleType = scipy.special
    device: object = None
    # If True, all rows use the same draws, so no result depends on the row's index.
    use_common_random_numbers = False
    arithmetic = Arithmetic.ROW_INDEPENDENT  # outside the two scopes below
    _rng_attributes: tuple[str, ...] = ("_generator",)  # assigned by `seed`

    def __init__(self, dtype: DTypeLike = np.float32) -> None:
        self.numpy_dtype = np.dtype(dtype)
        # `dtype.name` is too slow for a constructor that runs on every call.
        self.dtype = getattr(self.xp, self.numpy_dtype.type.__name__)
        self._phase_weights: dict[tuple[int, int], Array] = {}

    def allow_quantization(self, is_allowed: bool = True) -> AbstractContextManager:
        """Allow integer arithmetic in large products of bits or probabilities.

        A weight is rounded to a multiple of at most `MAX_QUANTIZATION_STEP`, and a
        probability to a multiple of 1/127; blocks with larger weights stay floats. The
        error may depend on the other rows. A gradient's upper states must be in [0, 1].
        """
        arithmetic = Arithmetic.QUANTIZED if is_allowed else Arithmetic.ROW_INDEPENDENT
        return _ArithmeticScope(self, arithmetic)

    def allow_reordering(self, is_allowed: bool = True) -> AbstractContextManager:
        """Allow a product of bits to add floats in any order, but not to quantize.

        A row's rounding error may then depend on the other rows.
        """
        arithmetic = Arithmetic.REORDERED if is_allowed else Arithmetic.ROW_INDEPENDENT
        return _ArithmeticScope(self, arithmetic)

    # Allocation and transfer

    def asarray(self, values: ArrayLike) -> Array:
        """Return a row-major device array, which may share memory with ``values``."""
        return np.ascontiguousarray(values, dtype=self.numpy_dtype)

    def copy_to_device(self, values: ArrayLike) -> Array:
        """Return a device copy that is safe to update in place."""
        return self.asarray(np.array(values, self.numpy_dtype, order="C"))

    def as_operand(self, rows: Matrix) -> Array:
        """Convert dense or sparse ``rows`` to a left operand of `affine`."""
        return self.asarray(rows) if isinstance(rows, np.ndarray) else rows

    def rescale(
        self,
        table: np.ndarray,
        indices: np.ndarray | slice,
        offset: np.ndarray,
        scale: np.ndarray,
        bounds: tuple[float, float],
    ) -> Array:
        """Return ``(table[indices] - offset) / scale``, clipped, on the device.

        ``offset`` and ``scale`` are float64, because a large offset needs its digits.
        """
        with np.errstate(over="ignore"):  # an overflow is clipped to `bounds`
            return self.asarray(((table[indices] - offset) / scale).clip(*bounds))

    def as_indices(self, indices: np.ndarray) -> Array:
        return self.xp.asarray(indices, device=self.device)

    def to_numpy(self, values: Array) -> np.ndarray:
        return np.asarray(values)

    def copy_to_host(self, values: Array) -> np.ndarray:
        return self.to_numpy(values).copy()

    def copy(self, values: Array) -> Array:
        return self.xp.asarray(values, copy=True)

    def take_columns(self, values: Array, indices: np.ndarray) -> Array:
        return self.xp.take(values, self.as_indices(indices), axis=-1)

    def transpose(self, values: Array) -> Array:
        """Return the transpose, in the best memory layout for repeated products."""
        return values.T

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, dtype=self.dtype, device=self.device)

    def cast(self, values: Array) -> Array:
        return values.astype(self.dtype)

    # Random numbers

    def seed(self, *seed: int) -> None:
        self._generator = np.random.default_rng(seed)

    @contextmanager
    def fork_rng(self, *seed: int) -> Iterator[None]:
        """Use a generator seeded with ``seed``, and restore the current one on exit."""
        previous = dict(vars(self))
        self.seed(*seed)
        try:
            yield
        finally:
            vars(self).update({name: previous[name] for name in self._rng_attributes})

    def uniform(self, *shape: int) -> Array:
        return self._generator.random(shape, dtype=self.dtype)

    def normal(self, *shape: int) -> Array:
        return self._generator.standard_normal(shape, dtype=self.dtype)

    def sample_uniform(self, *shape: int) -> Array:
        """Return `uniform` samples; only one row under common random numbers."""
        shape = (1, shape[-1]) if self.use_common_random_numbers else shape
        return self.uniform(*shape)

    def sample_normal(self, *shape: int) -> Array:
        """Return `normal` samples; only one row under common random numbers."""
        shape = (1, shape[-1]) if self.use_common_random_numbers else shape
        return self.normal(*shape)

    def bernoulli(self, probabilities: Array) -> Array:
        return self.cast(self.sample_uniform(*probabilities.shape) < probabilities)

    def sample_binomial(self, probabilities: Array, trial_count: int) -> Array:
        """Return the mean of ``trial_count`` Bernoulli samples for each entry."""
        total = self.bernoulli(probabilities)
        for _ in range(trial_count - 1):
            total += self.bernoulli(probabilities)
        return total / trial_count

    def categorical(self, logits: Array) -> Array:
        """Sample a column index for each row of ``logits``."""
        xp = self.xp
        shifted = logits - xp.max(logits, axis=1, keepdims=True)
        # The lower bound prevents subnormal probabilities.
        cdf = xp.cumulative_sum(xp.exp(xp.clip(shifted, -60, 0)), axis=1)
        return xp.sum(cdf[:, :-1] < self.uniform(len(cdf), 1) * cdf[:, -1:], axis=1)

    # Arithmetic

    def affine(self, left: Array, right: Array, bias: Array | None = None) -> Array:
        """Return ``left @ right + bias``, where ``bias`` is a row or a matrix."""
        return left @ right if bias is None else left @ right + bias

    def add_product(self, total: Array, left: Array, right: Array) -> None:
        total += left @ right

    def logistic(self, field: Array) -> Array:
        """Return 1 / (1 + exp(-field)). ``field`` may be overwritten."""
        limit = FIELD_LIMITS[self.numpy_dtype.name]
        return 1 / (1 + self.xp.exp(-self.xp.clip(field, -limit, limit)))

    def compute_logits(self, probabilities: Array, margin: float) -> Array:
        """Invert `logistic`, for probabilities clipped to [margin, 1 - margin]."""
        clipped = probabilities.clip(margin, 1 - margin)
        return self.xp.log(clipped / (1 - clipped))

    def compute_activations(
        self, left: Array, right: Array, bias: Array, should_sample: bool
    ) -> list[Array]:
        """Return `logistic` of `affine`, then Bernoulli samples if requested."""
        means = self.logistic(self.affine(left, right, bias))
        return [means, self.bernoulli(means)] if should_sample else [means]

    def sum_rows(self, values: Array) -> Array:
        """Return each row's sum, accumulated in float64."""
        return self.xp.sum(values, axis=-1, dtype=self.xp.float64)

    def dot_rows(self, left: Array, right: Array) -> Array:
        """Return row-wise dot products in float64; ``right`` may be a single row."""
        return self.sum_rows(left * right)

    def log_sum_exp(self, values: Array) -> Array:
        """Return each row's log-sum-exp, in float64."""
        xp, maxima = self.xp, self.xp.max(values, axis=1)
        return maxima + xp.log(self.sum_rows(xp.exp(values - maxima[:, None])))

    def interpolate_rows(
        self, values: Array, weight: float, table: Array, indices: Array
    ) -> Array:
        result = table[indices]
        result *= 1 - weight
        result += weight * values
        return result

    def softplus_sum(self, field: Array) -> Array:
        """Return each row's sum of log(1 + exp(field)), in float64."""
        xp = self.xp
        return self.sum_rows(xp.clip(field, 0, None) + xp.log1p(xp.exp(-xp.abs(field))))

    def compute_flip_log_ratios(
        self, visible: Array, field: Array, weights: Array, bias: Array
    ) -> Array:
        """Return an RBM's log p(flipped row) / p(row), given its hidden ``field``.

        Entry (row, i) is for the flip of visible unit i from v to 1 - v.
        """
        deltas = 1 - 2 * visible
        flipped = [
            self.softplus_sum(field + deltas[:, i : i + 1] * weights[i])
            for i in range(weights.shape[0])
        ]
        log_ratios = self.xp.stack(flipped, axis=1) - self.softplus_sum(field)[:, None]
        return log_ratios + deltas * bias

    # Unit groups

    def _batch_groups(self, groups: UnitGroups) -> Iterator[tuple[Array, Array, bool]]:
        """Yield group indices, unit indices and ``is_ordered``, by width and code."""
        keys = 2 * np.diff(groups.edges) + groups.is_ordered
        for key in np.unique(keys):
            indices = np.flatnonzero(keys == key)
            units = groups.edges[indices, None] + np.arange(key // 2)
            yield indices, self.as_indices(units), bool(key % 2)

    def _integrate_ramps(
        self, slopes: Array, lower: Array, upper: Array
    ) -> tuple[Array, Array]:
        """Return the masses and first moments of ramps, given the odds at both ends."""
        xp = self.xp
        is_flat = xp.abs(slopes) < RAMP_SERIES_LIMIT
        flat_slopes, divisors = (
            xp.where(is_flat, slopes, 0),
            xp.where(is_flat, 1, slopes),
        )
        series = xp.zeros_like(slopes)
        for coefficient in RAMP_SERIES:
            series = series * flat_slopes + coefficient
        masses = xp.where(
            is_flat, upper - flat_slopes * lower * series, (upper - lower) / divisors
        )
        moments = xp.where(is_flat, lower * series, (upper - masses) / divisors)
        # Clipped odds do not match the slope, which can make a moment negative.
        return masses, xp.clip(moments, 0, None)

    def _compute_masses(
        self, field: Array, groups: UnitGroups, units: Array, is_ordered: bool
    ) -> _GroupMasses:
        """Return the masses of one batch from `_batch_groups`."""
        xp, limit = self.xp, FIELD_LIMITS[self.numpy_dtype.name]
        logits = slopes = field[:, units]
        if is_ordered:
            logits = xp.cumulative_sum(slopes, axis=-1, include_initial=True)
        maxima = xp.max(logits, axis=-1, keepdims=True)
        masses = moments = odds = xp.exp(xp.clip(logits - maxima, -limit, None))
        if is_ordered:
            is_ramp = self.as_indices(groups.is_ramp)[units]
            masses = moments = odds[..., 1:] * self.asarray(groups.has_atom)[units]
            if groups.is_ramp.any():
                integrals = self._integrate_ramps(slopes, odds[..., :-1], odds[..., 1:])
                masses = xp.where(is_ramp, integrals[0], masses)
                moments = xp.where(is_ramp, integrals[1], moments)
        sums = xp.cumulative_sum(
            xp.flip(masses, axis=-1), axis=-1, include_initial=True
        )
        sums = xp.flip(sums, axis=-1)
        tails, later_tails, total = sums[..., :-1], sums[..., 1:], sums[..., :1]
        if is_ordered:
            moments = moments + later_tails
            # An atom at the coordinate 0 has no unit.
            total = total + xp.where(is_ramp[:, :1], 0, odds[..., :1])
        return _GroupMasses(tails, later_tails, moments, total, maxima)

    def compute_group_means(self, field: Array, groups: UnitGroups) -> Array:
        """Return each unit's expected state."""
        means = self.zeros(*field.shape)
        for _, units, is_ordered in self._batch_groups(groups):
            masses = self._compute_masses(field, groups, units, is_ordered)
            means[:, units] = masses.moments / masses.total
        return means

    def compute_group_log_normalizer(self, field: Array, groups: UnitGroups) -> Array:
        """Return each row's log-normalizer, summed over the groups in float64."""
        result = self.sum_rows(field[:, :0])
        for _, units, is_ordered in self._batch_groups(groups):
            masses = self._compute_masses(field, groups, units, is_ordered)
            terms = masses.log_scale + self.xp.log(masses.total)
            result += self.sum_rows(terms[..., 0])
        return result

    def _sample_within_ramps(self, slopes: Array, survivals: Array) -> Array:
        """Return the states that ramps exceed with the probabilities ``survivals``.

        A ramp's density decays exponentially with the distance from its denser end.
        """
        xp = self.xp
        rates = xp.clip(xp.abs(slopes), MIN_RAMP_RATE, None)
        quantiles = xp.where(slopes > 0, survivals, 1 - survivals)
        decays = xp.clip(quantiles * xp.expm1(-rates), -MAX_QUANTILE, 0)
        distances = xp.clip(-xp.log1p(decays) / rates, 0, 1)
        return xp.where(slopes > 0, 1 - distances, distances)

    def sample_ramp_groups(
        self, field: Array, uniforms: Array, groups: UnitGroups
    ) -> list[Array]:
        """Return the means, and samples by the inverse survival function.

        ``uniforms`` has one column for each group. Unlike `sample_groups`, this needs
        the field, which is the slope of the log-density within a ramp.
        """
        xp, means, states = self.xp, self.zeros(*field.shape), self.zeros(*field.shape)
        for indices, units, is_ordered in self._batch_groups(groups):
            masses = self._compute_masses(field, groups, units, is_ordered)
            means[:, units] = masses.moments / masses.total
            targets = uniforms[:, self.as_indices(indices), None] * masses.total
            last = xp.sum(masses.tails > targets, axis=-1, keepdims=True) - 1
            positions = units - units[:, :1]
            if not is_ordered:
                states[:, units] = self.cast(positions == xp.clip(last, 0, None))
                continue
            widths = masses.tails - masses.later_tails
            is_within = (positions == last) & self.as_indices(groups.is_ramp)[units]
            is_within &= widths > 0
            survivals = (targets - masses.later_tails) / xp.where(is_within, widths, 1)
            within = self._sample_within_ramps(field[:, units], survivals)
            states[:, units] = xp.where(is_within, within, self.cast(positions <= last))
        return [means, states]

    def sample_groups(self, means: Array, uniforms: Array, groups: UnitGroups) -> Array:
        """Sample by inverse CDF; ``uniforms`` has one column for each group."""
        xp, states = self.xp, self.zeros(*means.shape)
        for indices, units, is_ordered in self._batch_groups(groups):
            quantiles = uniforms[:, self.as_indices(indices), None]
            if is_ordered:
                states[:, units] = self.cast(quantiles < means[:, units])
                continue
            cdf = xp.cumulative_sum(means[:, units], axis=-1)[..., :-1]
            level = xp.sum(cdf <= quantiles, axis=-1, keepdims=True)
            states[:, units] = self.cast(level == units - units[:, :1])
        return states

    # In-place updates

    def update_above_tolerance(
        self, values: Array, targets: Array, tolerance: float
    ) -> Array:
        """Assign the ``targets`` that differ from ``values`` by over ``tolerance``.

        Return the changes. ``targets`` may be overwritten.
        """
        changes = targets - values
        changes *= self.xp.abs(changes) > tolerance
        values += changes
        return changes

    def orthonormalize(self, rows: Array) -> Array:
        """Apply Gram-Schmidt to ``rows``, and return the norms of the residuals."""
        norms = self.zeros(len(rows))
        for i, row in enumerate(rows):
            for _ in range(2 if i else 0):  # one pass leaves float32 errors of up to 1
                row -= (rows[:i] @ row) @ rows[:i]
            norms[i] = self.xp.sqrt(row @ row)
            row /= norms[i] + NORM_EPSILON
        return norms

    def update_moving_average(
        self, means: Array, rows: Array, rate: float, row_weights: Array | None = None
    ) -> None:
        """Add to ``means`` ``rate`` times the mean weighted deviation of ``rows``."""
        weights = 1 if row_weights is None else row_weights[:, None]
        means += rate * self.xp.mean(weights * (rows - means), axis=0)

    def _get_state_weights(
        self, layer: LayerStatistics, row_weights: Array | None
    ) -> Array:
        """Return the signed gradient weight of each data row, then of each chain."""
        counts = row_count, chain_count = len(layer.data), len(layer.model)
        if counts not in self._phase_weights:
            values = np.repeat([1 / row_count, -1 / chain_count], counts)
            self._phase_weights[counts] = self.asarray(values)
        state_weights = self._phase_weights[counts]
        if row_weights is not None:
            state_weights = self.copy(state_weights)
            state_weights[:row_count] *= row_weights
        return state_weights

    def _center_states(self, layer: LayerStatistics) -> Array:
        """Return the centered and preconditioned states of both phases."""
        states = self.xp.concat([layer.data, layer.model]) - layer.offsets
        return states - (states @ layer.preconditioner.T) @ layer.preconditioner

    def add_centered_gradient(
        self,
        weights: Array,
        below: LayerStatistics,
        above: LayerStatistics,
        rate: float,
        row_weights: Array | None = None,
    ) -> None:
        """Update ``weights`` and both biases along the centered likelihood gradient.

        The parameters stay uncentered: the biases compensate for the weight update at
        the offsets (Melchior, Fischer and Wiskott 2016).
        """
        signed = self._get_state_weights(below, row_weights)
        lower, upper = self._center_states(below), self._center_states(above)
        step = lower.T @ (rate * signed[:, None] * upper)
        weights += step
        below.bias[...] += below.bias_rate * (signed @ lower) - step @ above.offsets
        above.bias[...] += above.bias_rate * (signed @ upper) - below.offsets @ step

    def add_adam_step(
        self, values: Array, gradient: Array, moments: Array, rate: float, decay: float
    ) -> None:
        """Multiply ``values`` by ``decay``, and take an Adam step (Kingma and Ba 2015).

        ``moments`` stacks the moving averages of ``gradient`` and of its square.
        """
        first, second = moments[0], moments[1]
        first += (1 - ADAM_DECAYS[0]) * (gradient - first)
        second += (1 - ADAM_DECAYS[1]) * (gradient * gradient - second)
        values *= decay
        values -= rate * first / (self.xp.sqrt(second) + ADAM_EPSILON)
