"""Infer visible units that are missing or noisy."""

from collections.abc import Callable, Iterator
from itertools import islice
from math import ceil

from skdeep._backends import ABSENT, Array, Backend
from skdeep._model.boltzmann_machine import EVEN, ODD, BoltzmannMachine, States
from skdeep._model.mean_field import propagate_up
from skdeep._model.multi_prediction import predict_visible

_MEAN_FIELD_SWEEP_COUNT = 8
_DAMPING_FACTOR = 0.3  # without damping, the corrected equations can oscillate
_CHAIN_LENGTH, _BURN_IN_FRACTION = 32, 0.25
# The default number of Gibbs sweeps is the budget over the number of weights.
_SWEEP_BUDGET, _MIN_SWEEP_COUNT, _MAX_SWEEP_COUNT = 2**23, 128, 1024


def create_clamp(backend: Backend, values: Array) -> Callable[[Array], Array]:
    """Return a function that resets states to ``values``, except where they are NaN."""
    is_free = backend.xp.isnan(values)
    return lambda states: backend.xp.where(is_free, states, values)


def get_initial_visible(machine: BoltzmannMachine) -> Array:
    """Return one row: the training means or, without them, the means at the biases."""
    if machine.visible_means is None:
        return machine.compute_mean(0, machine.backend.copy(machine.biases[0][None]))
    return machine.visible_means[None]


def _compute_posterior_means(
    machine: BoltzmannMachine,
    apply_evidence: Callable[[Array], Array],
    variance_ratio: Array | float,
    initial: Array | None = None,
) -> Array:
    """Return the visible means by mean field with the Onsager correction.

    Naive mean field is overconfident, since a unit's field includes its own effect on
    its neighbors. The correction subtracts it (Thouless, Anderson and Palmer 1977).
    ``apply_evidence`` and ``variance_ratio`` are the parts of an `Evidence`.
    """
    backend = machine.backend
    half_squares = [weights * weights / 2 for weights in machine.weights]
    zero_biases = [backend.zeros(size) for size in machine.sizes]
    onsager_machine = BoltzmannMachine(
        backend, machine.units, half_squares, zero_biases
    )
    initial = get_initial_visible(machine) if initial is None else initial
    means = propagate_up([machine], apply_evidence(initial))

    for parity in (ODD, EVEN) * _MEAN_FIELD_SWEEP_COUNT:
        variances = [ABSENT] * len(means)
        for layer in machine.get_layers(1 - parity):
            variance = machine.units[layer].variance(backend, means[layer])
            variances[layer] = variance if layer else variance * variance_ratio
        onsager_terms = onsager_machine.compute_fields(variances, parity)
        for layer, field in machine.compute_fields(means, parity).items():
            slope = machine.units[layer].variance_slope(backend, means[layer])
            onsager_terms[layer] *= slope
            field += onsager_terms[layer]
            mean = machine.compute_mean(layer, field)
            if not layer:
                mean = apply_evidence(mean)
                mean += _DAMPING_FACTOR * (means[0] - mean)
            means[layer] = mean
    return means[0]


def _fill_incomplete_rows(
    backend: Backend, visible: Array, fill: Callable[[Array], Array]
) -> Array:
    """Return ``fill(visible)``, which must leave complete rows unchanged."""
    if backend.device is not None:  # selecting rows would synchronize with the device
        return fill(visible)
    xp, filled = backend.xp, backend.copy(visible)
    (indices,) = xp.nonzero(xp.any(xp.isnan(visible), axis=1))
    if len(indices):
        filled[indices] = fill(visible[indices])
    return filled


def impute_by_mean_field(
    machine: BoltzmannMachine, visible: Array, initial: Array | None = None
) -> Array:
    """Replace each NaN by its mean given the rest of its row.

    ``initial`` holds each row's initial means, instead of `get_initial_visible`.
    """
    backend = machine.backend

    def fill(rows: Array) -> Array:
        if machine.sweep_count:
            return create_clamp(backend, rows)(predict_visible(machine, rows).mean)
        mask = backend.cast(backend.xp.isnan(rows))
        observed = backend.xp.where(mask > 0, 0.0, rows)
        return _compute_posterior_means(
            machine, lambda mean: observed + mask * mean, mask, initial
        )

    if initial is not None:
        return fill(visible)
    return _fill_incomplete_rows(backend, visible, fill)


def iter_clamped_sweeps(
    machine: BoltzmannMachine, visible: Array, initial: Array
) -> Iterator[tuple[Array, States]]:
    """Yield each sweep's visible means and all states, with observations clamped.

    The chains start from a sample at the ``initial`` means, of one row or of each.
    """
    clamp = create_clamp(machine.backend, visible)
    initial = machine.backend.zeros(len(visible), 1) + initial
    states = [clamp(machine.sample_layer(0, initial)), ABSENT]
    if len(machine) > 2:  # the first half-sweep reads the even hidden layers
        states = propagate_up([machine], states[0])
    while True:
        machine.run_half_sweep(states, ODD)
        means = machine.run_half_sweep(states, EVEN)[0]
        states[0] = clamp(states[0])
        yield means, states


def sample_missing(
    machine: BoltzmannMachine, visible: Array, sweep_count: int
) -> Array:
    """Replace each NaN by a Gibbs sample given the rest of its row."""

    def fill(rows: Array) -> Array:
        sweeps = iter_clamped_sweeps(machine, rows, get_initial_visible(machine))
        return next(islice(sweeps, sweep_count - 1, None))[1][0]

    return _fill_incomplete_rows(machine.backend, visible, fill)


def impute_by_gibbs(
    machine: BoltzmannMachine, visible: Array, initial: Array, sweep_count: int | None
) -> Array:
    """Replace each NaN by its mean over several short Gibbs chains.

    Mean field finds one mode of a row's posterior, whereas the chains find several.
    All rows use the same random numbers, so no result depends on another row.
    """
    if not sweep_count:
        sweep_count = max(_SWEEP_BUDGET // machine.weight_count, _MIN_SWEEP_COUNT)
        sweep_count = min(sweep_count, _MAX_SWEEP_COUNT)
    backend, chain_count = machine.backend, ceil(sweep_count / _CHAIN_LENGTH)
    length = sweep_count // chain_count
    total, burn_in = backend.zeros(*visible.shape), int(_BURN_IN_FRACTION * length)
    backend.seed(0)
    backend.use_common_random_numbers = True
    for _ in range(chain_count):
        sweeps = iter_clamped_sweeps(machine, visible, initial)
        for means, _ in islice(sweeps, burn_in, length):
            total += means
    backend.use_common_random_numbers = False
    return create_clamp(backend, visible)(total / (chain_count * (length - burn_in)))


def denoise_visible(
    machine: BoltzmannMachine, noisy: Array, noise_rate: float
) -> Array:
    """Return the posterior means of the clean input, under the units' noise model."""
    evidence = machine.units[0].noise_model(machine.backend, noisy, noise_rate)
    return _compute_posterior_means(machine, *evidence)
