"""Marginalize hidden layers or missing values by importance sampling.

The variational bound is the mean of the log-weights. The log of the mean weight is
also a lower bound in expectation, and converges to the likelihood with more samples.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import log

from skdeep._backends import Array, Backend
from skdeep._model.boltzmann_machine import ODD, BoltzmannMachine, States
from skdeep._model.imputation import impute_by_mean_field
from skdeep._model.mean_field import run_mean_field


def _compute_log_mean_weight(
    backend: Backend, sample_log_weight: Callable[[], Array], sample_count: int
) -> Array:
    total = sample_log_weight()
    for _ in range(sample_count - 1):
        total = backend.xp.logaddexp(total, sample_log_weight())
    return total - log(sample_count)


def _propose(
    machine: BoltzmannMachine, layer: int, field: Array
) -> tuple[Array, Array]:
    """Return a sample of ``layer`` at ``field``, and its log-probability."""
    units, backend = machine.units[layer], machine.backend
    _, states = units.sample_from_field(backend, backend.copy(field))
    return states, units.log_probability(backend, field, states)


def _sample_undirected_log_weight(machine: BoltzmannMachine, means: States) -> Array:
    """Sample the even hidden layers from mean field, and sum out the odd ones."""
    states, total = list(means), 0.0
    for layer in range(2, len(machine), 2):
        field = machine.units[layer].field(machine.backend, means[layer])
        states[layer], log_proposal = _propose(machine, layer, field)
        total = total - log_proposal
    fields = machine.compute_fields(states, ODD)
    return machine.compute_log_marginal(states, fields) + total


def _sample_directed_log_weight(
    stack: Sequence[BoltzmannMachine], below: Array
) -> Array:
    """Sample each layer given the one below, up to the top RBM."""
    *directed, top = stack
    total = 0.0
    for rbm in directed:
        above, log_proposal = _propose(rbm, 1, rbm.compute_field(1, below, None))
        field = rbm.compute_field(0, None, above)
        log_likelihood = rbm.units[0].log_probability(rbm.backend, field, below)
        total, below = total + log_likelihood - log_proposal, above
    return _sample_undirected_log_weight(top, [below, below]) + total


def marginalize_hidden(
    stack: Sequence[BoltzmannMachine], visible: Array, sample_count: int
) -> Array:
    """Return an estimate of log p(row) + log Z whose exponential is unbiased."""
    bottom = stack[0]
    sample = partial(_sample_directed_log_weight, stack, visible)
    if len(bottom) > 2:
        means = run_mean_field(bottom, visible)
        sample = partial(_sample_undirected_log_weight, bottom, means)
    return _compute_log_mean_weight(bottom.backend, sample, sample_count)


def marginalize_missing(
    machine: BoltzmannMachine,
    visible: Array,
    compute_log_joint: Callable[[Array], Array],
    sample_count: int,
) -> Array:
    """Return ``compute_log_joint`` of each row, with its missing values summed out."""
    backend, xp, units = machine.backend, machine.backend.xp, machine.units[0]
    is_incomplete = xp.any(xp.isnan(visible), axis=1)
    if not xp.any(is_incomplete):
        return compute_log_joint(visible)
    result = backend.sum_rows(visible[:, :0])
    if not xp.all(is_incomplete):
        result[~is_incomplete] = compute_log_joint(visible[~is_incomplete])
    rows = visible[is_incomplete]
    is_missing, means = xp.isnan(rows), impute_by_mean_field(machine, rows)
    field = xp.where(is_missing, units.field(backend, means), 0.0)
    # Observed entries have a zero state and field below. Their terms are subtracted.
    zero_terms = units.compute_zero_log_probabilities(backend, machine.sizes[0])
    observed_terms = backend.dot_rows(backend.cast(~is_missing), zero_terms[None])

    def sample_log_weight() -> Array:
        _, samples = units.sample_from_field(backend, backend.copy(field))
        samples = xp.where(is_missing, samples, 0.0)
        log_proposal = units.log_probability(backend, field, samples) - observed_terms
        return compute_log_joint(xp.where(is_missing, samples, rows)) - log_proposal

    result[is_incomplete] = _compute_log_mean_weight(
        backend, sample_log_weight, sample_count
    )
    return result


def subtract_log_jacobian(
    backend: Backend, log_density: Array, visible: Array, log_scales: Array
) -> Array:
    """Convert a log-density of visible units to one of the observed input columns."""
    is_observed = backend.cast(~backend.xp.isnan(visible))
    return log_density - backend.dot_rows(is_observed, log_scales[None])
