"""Find a machine's modes by mean field from many initial states."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from skdeep._backends import Array
from skdeep._mcmc.mode_jumping import Mixture
from skdeep._mcmc.tempering import AnnealingPath
from skdeep._model.boltzmann_machine import (
    EVEN,
    ODD,
    BoltzmannMachine,
    States,
    get_neighbors,
)

type OddStates = list[Array]  # some rows of each odd layer; they determine the others

_MAX_CHECK_COUNT, _SWEEPS_PER_CHECK = 10, 3
_TOLERANCE = 1e-3  # on a row's squared change between two convergence checks
# The initial states of each kind number the budget over the number of weights.
_STATE_BUDGET, _MIN_STATE_COUNT, _MAX_STATE_COUNT = 2**24, 64, 512
_MIN_MODE_COUNT, _MAX_MODE_COUNT = 24, 256
_NEGLIGIBLE_MASS = 1e-4  # relative to the best mode, by the mean-field estimate
_MIN_MODE_DISTANCE = 1.0  # squared, between the means of distinct modes
_BOUND_ERROR = 10  # nats by which mean field may underestimate a mode's mass
_BASE_WEIGHT = 0.3  # of the base-rate component


class Modes(NamedTuple):
    mixture: Mixture  # the base-rate model, followed by a component for each mode
    lower_bound: float  # on log Z


def compute_all_fields(machine: BoltzmannMachine, odd: OddStates) -> list[Array]:
    """Return every layer's field in one unclamped mean-field sweep from ``odd``."""
    means, fields = machine.create_empty_states(), machine.create_empty_states()
    means[ODD::2] = odd
    for parity in (EVEN, ODD):
        for layer, field in machine.compute_fields(means, parity).items():
            fields[layer] = field
            means[layer] = machine.compute_mean(layer, machine.backend.copy(field))
    return fields


def _run_unclamped_mean_field(machine: BoltzmannMachine, odd: OddStates) -> None:
    """Update ``odd`` in place until each row has converged."""
    backend, means = machine.backend, machine.create_empty_states()
    active = backend.as_indices(np.arange(len(odd[0])))
    for _ in range(_MAX_CHECK_COUNT):
        means[ODD::2] = previous = [layer[active] for layer in odd]
        for parity in (EVEN, ODD) * _SWEEPS_PER_CHECK:
            for layer in machine.get_layers(parity):
                neighbors = get_neighbors(means, layer)
                means[layer] = machine.compute_conditional(layer, *neighbors)[0]
        for all_rows, updated in zip(odd, means[ODD::2], strict=True):
            all_rows[active] = updated
        changes = [old - new for old, new in zip(previous, means[ODD::2], strict=True)]
        distances = sum(backend.dot_rows(change, change) for change in changes)
        active = active[distances > _TOLERANCE]
        if not len(active):
            break


def _compute_means(machine: BoltzmannMachine, fields: list[Array]) -> States:
    copies = map(machine.backend.copy, fields)
    return [machine.compute_mean(layer, field) for layer, field in enumerate(copies)]


def compute_log_z_bounds(machine: BoltzmannMachine, fields: list[Array]) -> np.ndarray:
    """Return a lower bound on log Z for each row of arbitrary ``fields``.

    It is E[log p*(s) - log q(s)] under the independent units q with those fields.
    """
    backend, means = machine.backend, _compute_means(machine, fields)
    terms = []
    for layer, (field, below) in enumerate(zip(fields, [None, *means], strict=False)):
        excess = machine.compute_field(layer, below, None) - field
        log_normalizer = machine.units[layer].log_normalizer(backend, field)
        terms.append(backend.sum_rows(means[layer] * excess) + log_normalizer)
    return np.sum([backend.to_numpy(term) for term in terms], axis=0)


def _sample_random_states(machine: BoltzmannMachine, count: int) -> States:
    """Return independent states, with activities from nearly 0 to nearly 1."""
    backend, states = machine.backend, machine.create_empty_states()
    logits = backend.asarray(np.linspace(-4, 4, count)[:, None])
    fields = (logits + backend.zeros(size) for size in machine.sizes)
    machine.resample_layers(states, dict(enumerate(fields)))
    return states


def _sample_random_odd_states(machine: BoltzmannMachine, count: int) -> list[OddStates]:
    """Return the odd layers' means given random even layers, and random odd layers."""
    means = machine.run_half_sweep(_sample_random_states(machine, count), ODD)
    return [means[ODD::2], _sample_random_states(machine, count)[ODD::2]]


def concatenate_states(machine: BoltzmannMachine, *groups: OddStates) -> OddStates:
    return [machine.backend.xp.concat(layer) for layer in zip(*groups, strict=True)]


def generate_initial_states(machine: BoltzmannMachine) -> OddStates:
    """Return initial states that can find narrow modes far from any data.

    They come from the filters of single hidden units, and from random states.
    """
    backend, unit_count = machine.backend, machine.sizes[1]
    count = _STATE_BUDGET // (machine.sizes[0] * unit_count)
    count = min(max(count, _MIN_STATE_COUNT), _MAX_STATE_COUNT)
    indices = np.linspace(0, unit_count - 1, min(count, unit_count)).astype(int)
    filters = machine.weights[0].T[backend.as_indices(indices)]
    field = backend.xp.concat([gain * filters for gain in (1, 2, 6)])
    states = _sample_random_states(machine, len(field))
    states[0] = machine.compute_mean(0, field + machine.biases[0])
    from_filters = machine.run_half_sweep(states, ODD)[ODD::2]
    random = _sample_random_odd_states(machine, count)
    return concatenate_states(machine, from_filters, *random)


def _select_distinct_modes(
    machine: BoltzmannMachine, fields: list[Array], bounds: np.ndarray
) -> np.ndarray:
    """Return one row index for each mode, in order of decreasing bound."""
    backend = machine.backend
    means = backend.xp.concat(_compute_means(machine, fields), axis=1)
    means -= backend.xp.mean(means, axis=0)
    gram = backend.to_numpy(backend.affine(means, means.T))
    squared_norms = np.diag(gram)
    is_distinct = squared_norms[:, None] + squared_norms - 2 * gram > _MIN_MODE_DISTANCE
    remaining, selected = np.argsort(-bounds, kind="stable"), list[int]()
    threshold = bounds[remaining[0]] + np.log(_NEGLIGIBLE_MASS)
    while len(remaining) and len(selected) < (
        _MAX_MODE_COUNT if bounds[remaining[0]] > threshold else _MIN_MODE_COUNT
    ):
        selected.append(remaining[0])
        remaining = remaining[1:][is_distinct[remaining[0], remaining[1:]]]
    return np.array(selected)


def find_modes(
    machine: BoltzmannMachine, *initial_states: OddStates, means: States | None = None
) -> Modes:
    """Search from annealed chains, from random states and from ``initial_states``.

    States inferred from data lead to the modes of the data, and the others to spurious
    modes. Each layer's ``means``, if given, replace the pilot run for the base rates.
    """
    backend, xp = machine.backend, machine.backend.xp
    if means is None:
        path, annealed = AnnealingPath.from_pilot_run(machine)
    else:
        path = AnnealingPath.from_means(machine, means)
        annealed = path.sample_base(_MIN_STATE_COUNT)
    random = _sample_random_odd_states(machine, _MIN_STATE_COUNT)
    odd = concatenate_states(machine, annealed[ODD::2], *random, *initial_states)
    with backend.allow_quantization():
        _run_unclamped_mean_field(machine, odd)
    fields = compute_all_fields(machine, odd)
    bounds = np.nan_to_num(compute_log_z_bounds(machine, fields), nan=-np.inf)
    selected = _select_distinct_modes(machine, fields, bounds)
    indices, bounds = backend.as_indices(selected), bounds[selected]
    weights = (softmax(bounds) + softmax(bounds / _BOUND_ERROR)) / 2
    weights = np.array([_BASE_WEIGHT, *((1 - _BASE_WEIGHT) * weights + 1e-12)])
    layers = zip(path.base_fields, fields, strict=True)
    fields = [xp.concat([base[None], field[indices]]) for base, field in layers]
    return Modes(Mixture(machine, fields, backend.asarray(np.log(weights))), bounds[0])
