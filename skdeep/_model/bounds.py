"""Unnormalized log-likelihoods, their variational bounds, and pseudo-likelihood."""

from collections.abc import Callable, Sequence

import numpy as np

from skdeep._backends import ABSENT, Array, Backend
from skdeep._model.boltzmann_machine import ODD, BoltzmannMachine
from skdeep._model.imputation import impute_by_mean_field
from skdeep._model.mean_field import propagate_up, run_mean_field
from skdeep.units._registry import BERNOULLI

_MAX_ENUMERATED_UNIT_COUNT = 8
_SAMPLE_COUNT = 32


def _compute_expectation(
    backend: Backend, function: Callable[[Array], Array], means: Array, gradient: Array
) -> Array:
    """Return the expectation of ``function`` over independent bits with ``means``.

    Its ``gradient`` at the means is a control variate. The samples are stratified, and
    shifted by a hash of the row, so that the errors of different rows are independent.
    """
    unit_count, total = means.shape[1], backend.sum_rows(means[:, :0])
    if unit_count > _MAX_ENUMERATED_UNIT_COUNT:
        strata = backend.xp.argsort(backend.uniform(_SAMPLE_COUNT, unit_count), axis=0)
        hashes = backend.affine(means, backend.normal(unit_count, unit_count))
        shifts = hashes + backend.uniform(unit_count)
        for stratum in backend.cast(strata) / _SAMPLE_COUNT:
            states = backend.cast((shifts + stratum) % 1 < means)
            total += function(states) - backend.dot_rows(states - means, gradient)
        return total / _SAMPLE_COUNT
    field = BERNOULLI.field(backend, means)
    states = BERNOULLI.list_states(np.arange(2**unit_count), unit_count)
    for state in backend.asarray(states)[:, None]:
        probability = backend.xp.exp(BERNOULLI.log_probability(backend, field, state))
        total += probability * function(state)
    return total


def compute_undirected_bound(machine: BoltzmannMachine, visible: Array) -> Array:
    """Sum out the odd layers, and bound the even hidden layers by mean field."""
    states = (
        [visible, ABSENT] if len(machine) == 2 else run_mean_field(machine, visible)
    )
    even = zip(machine.units[2::2], states[2::2], strict=True)
    entropy = sum(units.entropy(machine.backend, means) for units, means in even)
    fields = machine.compute_fields(states, ODD)
    return machine.compute_log_marginal(states, fields) + entropy


def _compute_directed_terms(
    machine: BoltzmannMachine, below: Array, above: Array, top: BoltzmannMachine | None
) -> Array:
    """Return E[log p(below | h) - log q(h)], plus E[log p*(h)] under any ``top`` RBM.

    The two log-probabilities are negatively correlated, so they use the same samples.
    """
    backend = machine.backend

    def compute_log_joint(states: Array) -> Array:
        field = machine.compute_field(0, None, states)
        value = machine.units[0].log_probability(backend, field, below)
        return value + compute_undirected_bound(top, states) if top else value

    error = below - machine.compute_conditional(0, None, above)[0]
    gradient = backend.affine(error, machine.weights[0])
    if top:
        gradient += top.compute_field(0, None, propagate_up([top], above)[1])
    entropy = machine.units[1].entropy(backend, above)
    return _compute_expectation(backend, compute_log_joint, above, gradient) + entropy


def compute_variational_bound(
    stack: Sequence[BoltzmannMachine], visible: Array
) -> Array:
    """Return a lower bound on log p(row) + log Z, which is exact for an RBM.

    A DBM's bound is that of Salakhutdinov and Hinton (2009), and a DBN's that of
    Hinton, Osindero and Teh (2006).
    """
    *directed, top = stack
    if not directed:
        return compute_undirected_bound(top, visible)
    means = propagate_up(directed, visible)
    total = _compute_directed_terms(directed[-1], means[-2], means[-1], top)
    for machine, below, above in zip(directed[:-1], means, means[1:], strict=False):
        total += _compute_directed_terms(machine, below, above, None)
    return total


def compute_log_pseudo_likelihood(machine: BoltzmannMachine, visible: Array) -> Array:
    """Return the sum over an RBM's visible bits of log p(bit | the other bits).

    A missing value is replaced by its mean, and has no term of its own.
    """
    backend, xp = machine.backend, machine.backend.xp
    if xp.any(is_missing := xp.isnan(visible)):
        visible = impute_by_mean_field(machine, visible)
    field = machine.compute_field(1, visible, None)
    log_ratios = backend.compute_flip_log_ratios(
        visible, field, machine.weights[0], machine.biases[0]
    )
    return -backend.softplus_sum(xp.where(is_missing, -np.inf, log_ratios))
