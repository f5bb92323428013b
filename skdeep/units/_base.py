"""The interface of a unit type."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from math import inf
from typing import Self

import numpy as np

from skdeep._backends import Array, Backend

type PerUnit = float | np.ndarray  # one value for the layer, or one for each unit
type Ramps = Sequence[bool]  # whether each unit of a column is a ramp; see `UnitGroups`
# A function from prior to posterior means, and the ratio of each unit's posterior
# variance to the variance that its posterior mean implies.
type Evidence = tuple[Callable[[Array], Array], float | Array]


class Units(ABC):
    """A layer as an exponential family: p(s) = base(s) exp(field s) / Z(field).

    The field is a unit's pre-activation, or natural parameter. Arrays have a row for
    each sample and a column for each unit. A subclass implements the five abstract
    methods with the operations of ``backend``, and sets any of the attributes below.

    Attributes
    ----------
    low, high : float, default=-inf and inf
        The bounds of a state. Input columns are mapped into finite bounds. Unbounded
        units read standardized columns, and learn a noise scale for each.
    levels : tuple of float, default=()
        All states of a unit, if they are few. Exact likelihoods enumerate them.
    """

    low: PerUnit = -inf
    high: PerUnit = inf
    levels: tuple[float, ...] = ()
    name: str  # set by `register_units`
    # Of a layer that was built for a table: each column's type name and units.
    columns: Sequence[tuple[str, Ramps]] = ()
    can_encode_columns = True  # whether `visible_units` accepts the type
    is_binary = False  # whether sparsity penalties and dropout apply
    # For center="tanh": the offset of a unit, and the factor on its step size.
    midpoint: PerUnit = 0.0
    tanh_step_factor = 1
    max_noise_rate = inf
    trial_count = 1  # a state is the mean of this many independent draws

    @abstractmethod
    def mean(self, backend: Backend, field: Array) -> Array:
        """Return the expected state. ``field`` may be overwritten."""

    @abstractmethod
    def field(self, backend: Backend, mean: Array) -> Array:
        """Return a field at which the expected state is ``mean``."""

    @abstractmethod
    def variance(self, backend: Backend, mean: Array) -> Array:
        """Return each unit's variance at ``mean``, as a new array."""

    @abstractmethod
    def sample(self, backend: Backend, mean: Array) -> Array:
        """Draw states whose expected value is ``mean``."""

    @abstractmethod
    def log_normalizer(self, backend: Backend, field: Array) -> Array:
        """Return each row's log Z, in float64."""

    # Distribution

    @cached_property
    def is_bounded(self) -> bool:
        """Whether every unit has a finite upper bound."""
        return bool(np.all(np.isfinite(self.high)))

    def with_columns(self, ramps: Sequence[Ramps]) -> Self:
        """Return this type for columns that have the given units."""
        return self

    def sample_from_field(self, backend: Backend, field: Array) -> list[Array]:
        """Return the mean and a sample. ``field`` may be overwritten."""
        mean = self.mean(backend, field)
        return [mean, self.sample(backend, mean)]

    def compute_conditional(
        self, backend: Backend, states: Array, weights: Array, bias: Array, sample: bool
    ) -> list[Array]:
        """Return the mean at ``bias + states @ weights``, and a sample if requested."""
        field = backend.affine(states, weights, bias)
        if sample:
            return self.sample_from_field(backend, field)
        return [self.mean(backend, field)]

    def log_base(self, backend: Backend, state: Array) -> Array | float:
        """Return each row's log base measure."""
        return 0.0

    def log_probability(self, backend: Backend, field: Array, state: Array) -> Array:
        """Return each row's log p(state), in float64."""
        return (
            backend.sum_rows(field * state)
            + self.log_base(backend, state)
            - self.log_normalizer(backend, field)
        )

    def compute_zero_log_probabilities(self, backend: Backend, size: int) -> Array:
        """Return each unit's term in `log_probability` at a zero state and field."""
        zero = backend.zeros(1, 1)
        log_probability = self.log_probability(backend, zero, zero)
        return backend.zeros(size) + backend.cast(log_probability)

    def entropy(self, backend: Backend, mean: Array) -> Array:
        """Return each row's entropy. A type with a base measure must override it."""
        return -self.log_probability(backend, self.field(backend, mean), mean)

    def count_states(self, size: int) -> int:
        """Return the number of states of ``size`` units; zero if it is infinite."""
        return len(self.levels) ** size

    def list_states(self, indices: np.ndarray, size: int) -> np.ndarray:
        """Return one row for each index into the list of all states."""
        digits = np.unravel_index(indices, [len(self.levels)] * size, order="F")
        return np.take(self.levels, np.transpose(digits))

    # Inference

    def variance_slope(self, backend: Backend, mean: Array) -> Array:
        """Return d variance / d mean. Zero disables the Onsager correction."""
        return backend.zeros(*mean.shape)

    def noise_model(self, backend: Backend, noisy: Array, rate: float) -> Evidence:
        """Return the evidence that ``noisy`` states give about the clean ones."""
        raise ValueError(f"{self.name} units have no noise model: omit noise_rate.")

    # Training

    def smooth_mean(self, backend: Backend, mean: Array) -> Array:
        """Return the mean row, adjusted so that no state has probability zero."""
        return mean

    def sample_data(self, backend: Backend, rows: Array) -> Array:
        """Return states for data rows. A unit of two levels reads a value as a mean."""
        return self.sample(backend, rows) if len(self.levels) == 2 else rows

    def backpropagate(
        self, backend: Backend, gradient: Array, mean: Array, output: Array
    ) -> None:
        """Convert the gradient at ``output``, the mean after dropout, to the field."""
        gradient *= self.variance(backend, mean)

    def multiply_covariance(
        self, backend: Backend, field: Array, mean: Array, vectors: Array
    ) -> Array:
        """Multiply each row by the units' covariance, which is d mean / d field."""
        return vectors * self.variance(backend, mean)

    def compute_output_gradient(
        self, backend: Backend, mean: Array, targets: Array
    ) -> Array:
        """Return the gradient of -log p(targets) with respect to the field."""
        return mean - targets

    def compute_output_loss(
        self, backend: Backend, field: Array, targets: Array, scale: Array | float
    ) -> Array:
        """Return each row's loss for ``history_``, in the targets' own scale."""
        error = (self.mean(backend, field) - targets) * scale
        return compute_mean_squares(backend, error)


def compute_mean_squares(backend: Backend, error: Array) -> Array:
    """Return each row's mean squared error, with NaN counted as zero."""
    xp = backend.xp
    return xp.mean(xp.where(xp.isnan(error), 0.0, error * error), axis=1)
