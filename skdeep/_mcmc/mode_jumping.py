"""A mixture of independent units, and the mode-jumping move that proposes from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import log
from operator import add
from typing import Self

import numpy as np

from skdeep._backends import Array
from skdeep._model.boltzmann_machine import EVEN, ODD, BoltzmannMachine, States


@dataclass
class Mixture:
    """In each component, a machine's units are independent and have fixed fields."""

    machine: BoltzmannMachine
    fields: list[Array]  # (components, units) for each layer
    log_weights: Array  # (components,)

    @classmethod
    def with_uniform_weights(
        cls, machine: BoltzmannMachine, fields: list[Array]
    ) -> Self:
        count = len(fields[ODD])
        return cls(machine, fields, machine.backend.zeros(count) - log(count))

    def __len__(self) -> int:
        return len(self.log_weights)

    @cached_property
    def _linear_terms(self) -> dict[int, tuple[Array, Array]]:
        """For each layer, the slopes and intercepts of log q in its states."""
        backend, units = self.machine.backend, self.machine.units
        return {
            layer: (
                backend.transpose(field),
                -backend.cast(units[layer].log_normalizer(backend, field)),
            )
            for layer, field in enumerate(self.fields)
            if len(field)
        }

    def compute_log_densities(
        self, states: States, layers: Sequence[int], offset: Array | None = None
    ) -> Array:
        """Return log q(``layers`` | component) + ``offset``, without base measure."""
        terms = [self._linear_terms[layer] for layer in layers]
        intercepts = [intercept for _, intercept in terms]
        total = reduce(add, intercepts if offset is None else [offset, *intercepts])
        for layer, (slopes, _) in zip(layers, terms, strict=True):
            total = self.machine.backend.affine(states[layer], slopes, total)
        return total

    def select_components(self, quantiles: Array) -> Array:
        """Apply the inverse distribution function of the component weights."""
        xp = self.machine.backend.xp
        return xp.searchsorted(xp.exp(self.log_weights[:-1]).cumsum(0), quantiles)

    def sample_components(self, count: int) -> Array:
        """Draw component indices by systematic sampling."""
        backend = self.machine.backend
        positions = backend.asarray(np.arange(count)) + backend.uniform(1)
        return self.select_components(positions / count)

    def sample_states(self, components: Array, layers: Sequence[int]) -> States:
        states = self.machine.create_empty_states()
        fields = {layer: self.fields[layer][components] for layer in layers}
        self.machine.resample_layers(states, fields)
        return states


def _compute_local_log_densities(machine: BoltzmannMachine, states: States) -> Array:
    """Return log p(odd layers | even layers), without the base measure."""
    backend = machine.backend
    terms = (
        backend.dot_rows(field, states[layer])
        - machine.units[layer].log_normalizer(backend, field)
        for layer, field in machine.compute_fields(states, ODD).items()
    )
    return reduce(add, terms)


def jump_modes(
    mixture: Mixture,
    states: States,
    local_weight: float = 0.0,
    local_count: int = 0,
    *,
    prefers_exact: bool = False,
) -> None:
    """Apply a Metropolis-Hastings independence move to the odd layers of ``states``.

    The even layers are summed out of the acceptance ratio, so they must be resampled
    next. The move leaves the machine's distribution invariant.

    A chain far from every component has a proposal density near zero, and never moves.
    For the first ``local_count`` chains, that density therefore includes a component of
    weight ``local_weight``: the chain's own conditional distribution given the even
    layers. Their move is exact only if the components are such conditionals of the
    machine's samples, as when it fits the training rows. With ``prefers_exact``, the
    local component is included only if every chain rejects the move without it.
    """
    machine, backend = mixture.machine, mixture.machine.backend
    xp, layers, count = backend.xp, machine.get_layers(ODD), len(states[ODD])
    components = mixture.select_components(backend.uniform(count))
    proposed = mixture.sample_states(components, layers)
    stacked = machine.create_empty_states()  # the current states, then the proposed
    for layer in layers:
        stacked[layer] = xp.concat([states[layer], proposed[layer]])
    with backend.allow_reordering():  # quantization would bias the modes' weights
        logits = mixture.compute_log_densities(stacked, layers, mixture.log_weights)
        even_fields = machine.compute_fields(stacked, EVEN)
    # The base measure of the odd layers cancels between p and q.
    log_proposal = backend.log_sum_exp(logits)
    log_ratios = -log_proposal
    for layer, field in even_fields.items():
        log_ratios += machine.units[layer].log_normalizer(backend, field)
    for layer in layers:
        log_ratios += backend.dot_rows(stacked[layer], machine.biases[layer][None])
    # A chain accepts the move if its margin is positive.
    margins = log_ratios[count:] - log_ratios[:count]
    margins -= xp.log1p(-backend.uniform(count))
    needs_local = ~(margins > 0).any() if prefers_exact else True
    # Branching on the flag would synchronize with a device.
    if local_count and (backend.device is not None or needs_local):
        local_states = [layer[:local_count] for layer in states]
        local = _compute_local_log_densities(machine, local_states) + log(local_weight)
        current = log_proposal[:local_count]
        gains = xp.logaddexp(current, local) - current
        margins[:local_count] += gains * needs_local if prefers_exact else gains
    is_accepted = margins[:, None] > 0
    for layer in layers:
        states[layer] = xp.where(is_accepted, proposed[layer], states[layer])
