"""Estimate the partition function by annealed importance sampling (Neal 2001).

The chains start from a mixture, with a component at each mode that mean field has found
and one at the base rates. At inverse temperature beta, a state s and a component k have

    p(k, s) ~ weight(k) * q(s | k) ** (1 - beta) * p*(s) ** beta,

which is the mixture at 0 and the machine at 1. A chain that starts within a mode
measures it even if no chain from the base rates would enter it. Where modes overlap,
resampling k prevents them from being counted twice.

No product is quantized: the chains would measure the rounded weights, and the error
that they all share would not show in the standard error.
"""

from collections.abc import Sequence
from copy import replace
from itertools import pairwise
from math import log, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from skdeep._mcmc.mode_jumping import Mixture
from skdeep._mcmc.mode_search import OddStates, find_modes
from skdeep._mcmc.tempering import compute_betas
from skdeep._model.boltzmann_machine import EVEN, ODD, BoltzmannMachine, States
from skdeep._model.enumeration import compute_exact_log_z, plan_enumeration

_SEGMENT_COUNT = 25
_PILOT_FRACTION = 0.1  # the pilot run's steps, relative to the main run's
_UNIFORM_FRACTION = 0.15  # of the steps, which are divided equally among the segments
# Values of `prior_weight` in `reweight_proposal`.
_FORWARD_PRIOR_WEIGHT, _REVERSE_PRIOR_WEIGHT = 0.4, 0.02
_CHAIN_COUNT = 100
_STEP_COST = 50_000  # of all chains, in the units of `EnumerationPlan.cost`


class AISResult(NamedTuple):
    """Weighted chains at the end of a forward run."""

    mixture: Mixture
    components: np.ndarray  # each chain's initial component
    log_weights: np.ndarray
    states: States

    @property
    def log_z(self) -> float:
        """The estimate of Z is unbiased, so that of log Z is biased downward."""
        return float(logsumexp(self.log_weights)) - log(len(self.log_weights))

    @property
    def standard_error(self) -> float:
        """Of `log_z`, by the delta method."""
        weights = softmax(self.log_weights)
        return float(weights.std(ddof=1)) * sqrt(len(weights))

    @property
    def effective_sample_size(self) -> float:
        return float(1 / np.sum(softmax(self.log_weights) ** 2))

    def resample(self, count: int) -> States:
        """Return unweighted samples in random order, by systematic resampling."""
        backend = self.mixture.machine.backend
        uniforms = backend.to_numpy(backend.uniform(count))
        quantiles = (np.argsort(uniforms) + uniforms[0]) / count
        indices = np.searchsorted(np.cumsum(softmax(self.log_weights))[:-1], quantiles)
        return [state[backend.as_indices(indices)] for state in self.states]

    def reweight_proposal(self, prior_weight: float) -> Mixture:
        """Return the mixture, reweighted toward the mass found from each component."""
        backend, log_prior = self.mixture.machine.backend, self.mixture.log_weights
        mass = np.bincount(self.components, softmax(self.log_weights), len(log_prior))
        prior = softmax(backend.to_numpy(log_prior))
        weights = prior_weight * prior + (1 - prior_weight) * mass
        return replace(self.mixture, log_weights=backend.asarray(np.log(weights)))


def _lay_out_weights(machine: BoltzmannMachine, parity: int) -> BoltzmannMachine:
    """Return the machine in the best memory layout for the fields of one parity."""
    weights = list(machine.weights)
    weights[parity::2] = [machine.backend.transpose(w).T for w in weights[parity::2]]
    return replace(machine, weights=weights)


def _anneal(mixture: Mixture, states: States, betas: Sequence[float]) -> np.ndarray:
    """Move ``states`` through ``betas``, and return their log importance weights."""
    machine, backend = mixture.machine, mixture.machine.backend
    layers, fields = range(len(machine)), machine.compute_fields(states, ODD)
    total = backend.sum_rows(states[0][:, :0])
    layouts = [_lay_out_weights(machine, parity) for parity in (EVEN, ODD)]
    for previous, beta in pairwise(betas):
        for layer in layers:
            field = fields.get(layer, machine.biases[layer][None])
            total += (beta - previous) * backend.dot_rows(states[layer], field)
        with backend.allow_reordering():
            densities = mixture.compute_log_densities(states, layers)
        total -= backend.log_sum_exp((1 - previous) * densities + mixture.log_weights)
        logits = (1 - beta) * densities + mixture.log_weights
        total += backend.log_sum_exp(logits)
        components = backend.categorical(logits)
        for parity in (EVEN, ODD):
            with backend.allow_reordering():
                fields = layouts[parity].compute_fields(states, parity)
            tempered = {
                layer: backend.interpolate_rows(
                    field, beta, mixture.fields[layer], components
                )
                for layer, field in fields.items()
            }
            machine.resample_layers(states, tempered)
    return backend.to_numpy(total)


def _initialize_chains(mixture: Mixture, chain_count: int) -> tuple[np.ndarray, States]:
    components = mixture.sample_components(chain_count)
    states = mixture.sample_states(components, range(len(mixture.machine)))
    return mixture.machine.backend.to_numpy(components), states


def run_pilot(
    mixture: Mixture, chain_count: int, step_count: int
) -> tuple[Mixture, list[float]]:
    """Return a reweighted mixture, and the segment weights for `compute_betas`.

    A short run shows which components hold the mass, and in which segments the variance
    of the log-weights arises. That variance is inversely proportional to a segment's
    steps, so its sum is minimal for steps in proportion to the standard deviations.
    """
    length = int(_PILOT_FRACTION * step_count / _SEGMENT_COUNT)
    if length < 2:
        return mixture, [1.0]
    components, states = _initialize_chains(mixture, chain_count)
    betas = compute_betas(_SEGMENT_COUNT * length)
    increments = [
        _anneal(mixture, states, betas[start : start + length + 1])
        for start in range(0, _SEGMENT_COUNT * length, length)
    ]
    result = AISResult(mixture, components, np.sum(increments, axis=0), states)
    # More steps do not reduce the variance between components, so it is excluded.
    counts = np.bincount(components)[components]
    deviations = [
        np.std(increment - np.bincount(components, increment)[components] / counts)
        for increment in increments
    ]
    # The pilot's chains lag behind equilibrium, so a longer run meets the same
    # transition up to one segment earlier.
    weights = np.maximum(deviations, [*deviations[1:], 0]) + 1e-9
    weights = (1 - _UNIFORM_FRACTION) * weights + _UNIFORM_FRACTION * weights.mean()
    return result.reweight_proposal(_FORWARD_PRIOR_WEIGHT), weights.tolist()


def run_forward_ais(
    mixture: Mixture,
    chain_count: int,
    step_count: int,
    segment_weights: Sequence[float] = (1.0,),
) -> AISResult:
    """Anneal exact samples of the mixture to the machine."""
    components, states = _initialize_chains(mixture, chain_count)
    log_weights = _anneal(mixture, states, compute_betas(step_count, segment_weights))
    return AISResult(mixture, components, log_weights, states)


def run_reverse_ais(
    mixture: Mixture,
    states: States,
    step_count: int,
    segment_weights: Sequence[float] = (1.0,),
) -> np.ndarray:
    """Anneal ``states`` to the mixture, and return each one's estimate of -log Z."""
    return _anneal(mixture, states, compute_betas(step_count, segment_weights)[::-1])


def estimate_reverse_log_z(
    forward: AISResult, step_count: int, segment_weights: Sequence[float]
) -> float:
    """Estimate log Z by reverse AIS from the machine's samples (Burda et al. 2015).

    From exact samples the estimate of 1 / Z is unbiased, so log Z is biased upward.
    """
    mixture = forward.reweight_proposal(_REVERSE_PRIOR_WEIGHT)
    states = forward.resample(len(forward.components))
    for _ in range(step_count // 10):
        mixture.machine.run_sweep(states)
    log_weights = run_reverse_ais(mixture, states, step_count, segment_weights)
    return log(len(log_weights)) - float(logsumexp(log_weights))


def estimate_log_z(
    machine: BoltzmannMachine,
    step_count: int,
    *initial_states: OddStates,
    means: States | None = None,
) -> tuple[float, float]:
    """Return log Z and its standard error, by forward AIS or, if cheaper, exactly.

    ``initial_states`` and ``means`` are passed to `find_modes`.
    """
    if plan_enumeration(machine).cost <= _STEP_COST * step_count:
        return compute_exact_log_z(machine), 0.0
    modes = find_modes(machine, *initial_states, means=means)
    result = run_forward_ais(modes.mixture, _CHAIN_COUNT, step_count)
    return max(result.log_z, modes.lower_bound), result.standard_error
