"""Precondition the gradient along the principal directions of each layer.

The curvature of the likelihood in the weights grows with the variances of the two
layers that they connect. One direction of large variance then limits the learning rate
for all, and above that limit the units saturate together. Scaling the centered states
by a power of ``damping`` / variance along the leading principal directions removes the
limit, and leaves the stationary points unchanged.
"""

from skdeep._backends import Array, Backend
from skdeep._model.boltzmann_machine import BoltzmannMachine
from skdeep._training.config import GradientConfig
from skdeep._training.state import LikelihoodState

DIRECTION_COUNT = 13
# An exponent of one in both layers inverts the curvature of independent layers. Bounded
# layers that agree on a cluster have far less, and would learn the clusters very
# slowly. They get this exponent, and their top layer is not preconditioned.
BOUNDED_EXPONENT = 0.65
# The weight of earlier batches in `partial_fit`, where the latest may hold one class.
INCREMENTAL_MEMORY = 0.8
_SAMPLE_SIZE = 250  # rows for each refresh
# A hidden layer acquires its input's principal directions within a few updates, and
# then changes ever more slowly, so the interval between refreshes grows to this limit.
_MAX_REFRESH_INTERVAL = 128


def refine_directions(
    backend: Backend,
    directions: Array,
    centered: Array,
    iteration_count: int,
    prior_variances: Array | float = 0.0,
) -> tuple[Array, Array]:
    """Return principal directions and their variances, by orthogonal iteration.

    ``prior_variances``, a column, is added to the rows' variance along ``directions``.
    """
    for _ in range(iteration_count):
        projections = backend.affine(directions, centered.T) / len(centered)
        # The small shift keeps the directions distinct where the states are constant.
        shift = (prior_variances + 0.01) * directions
        directions = backend.affine(projections, centered, shift)
        variances = backend.orthonormalize(directions)
    return directions, variances


def compute_low_rank_factor(
    backend: Backend,
    directions: Array,
    variances: Array,
    limit: float,
    exponent: float = 1.0,
) -> Array:
    """Return D such that I - D'D scales by min(1, limit / variance) ** exponent."""
    xp = backend.xp
    factors = (limit / xp.clip(variances, limit, None)) ** exponent
    return xp.sqrt(xp.clip(1 - factors, 0, None))[:, None] * directions


class LowRankPreconditioner:
    """Maintains ``state.preconditioners``, one low-rank factor for each layer."""

    def __init__(
        self, machine: BoltzmannMachine, config: GradientConfig, state: LikelihoodState
    ) -> None:
        self.backend, self.limit, self.state = machine.backend, config.damping, state
        self.units, self.exponent = machine.units, 1.0
        if all(units.is_bounded for units in machine.units):
            self.units, self.exponent = machine.units[:-1], BOUNDED_EXPONENT
        self.memory = INCREMENTAL_MEMORY if config.is_incremental else 0.0
        self.recent_batches: list[list[Array]] = []
        if self.limit is None or not state.preconditioners:
            state.preconditioners = [self.backend.zeros(0, n) for n in machine.sizes]
            state.directions, state.variances = [], []
        # A model saved by an earlier release has a factor for the top layer too.
        for layer in range(len(self.units), len(machine)):
            state.preconditioners[layer] = state.preconditioners[layer][:0]

    def update_statistics(self, layers: list[Array]) -> None:
        """Record a batch's states, and refresh the factors if it is time to."""
        if self.limit is None:
            return
        count = self.state.update_count
        interval = min(2 ** max(count.bit_length() - 3, 0), _MAX_REFRESH_INTERVAL)
        remaining_count = -count % interval
        if remaining_count * len(layers[0]) < _SAMPLE_SIZE:
            preconditioned = layers[: len(self.units)]
            self.recent_batches.append([rows[:_SAMPLE_SIZE] for rows in preconditioned])
        if not remaining_count:
            self._refresh_factors(self.limit)
            self.recent_batches.clear()

    def _refresh_factors(self, limit: float) -> None:
        backend, state = self.backend, self.state
        layers = zip(*self.recent_batches, strict=True)
        samples = [backend.xp.concat(batches) for batches in layers]
        iteration_count = 1 if state.directions else 4
        if not state.directions:
            sizes = (states.shape[1] for states in samples)
            state.directions = [
                backend.normal(min(DIRECTION_COUNT, n), n) for n in sizes
            ]
        spectra = []
        for layer, states in enumerate(samples):
            centered = states - backend.xp.mean(states, axis=0)
            prior: Array | float = 0.0
            if self.memory and state.variances:
                centered = (states - state.means[layer]) * (1 - self.memory) ** 0.5
                prior = self.memory * state.variances[layer][:, None]
            directions = state.directions[layer]
            spectra.append(
                refine_directions(backend, directions, centered, iteration_count, prior)
            )
        state.directions, state.variances = map(list, zip(*spectra, strict=True))
        for layer, units in enumerate(self.units):
            state.preconditioners[layer] = compute_low_rank_factor(
                backend, *spectra[layer], limit / units.trial_count, self.exponent
            )
