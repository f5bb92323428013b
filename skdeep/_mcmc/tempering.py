"""The geometric path from independent units to a machine, and parallel tempering."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from skdeep._backends import Array
from skdeep._model.boltzmann_machine import (
    EVEN,
    ODD,
    BoltzmannMachine,
    Clamps,
    States,
    TemperFunction,
)

_PILOT_STEP_COUNT = 100


def compute_betas(
    step_count: int, segment_weights: Sequence[float] = (1.0,)
) -> list[float]:
    """Return inverse temperatures from 0 to 1, denser near 1, where modes separate.

    Equal segments of that schedule get steps in proportion to ``segment_weights``.
    """
    edges = np.cumsum([0, *segment_weights])
    positions = np.linspace(0, edges[-1], step_count + 1)
    remaining = np.interp(positions, edges, np.linspace(1, 0, len(edges)))
    return (1 - remaining**1.5).tolist()


@dataclass
class AnnealingPath:
    """Interpolates between independent units at beta = 0 and the machine at 1."""

    machine: BoltzmannMachine
    base_fields: list[Array]  # of the independent units

    @classmethod
    def from_means(cls, machine: BoltzmannMachine, means: list[Array]) -> Self:
        """Return the path from the base-rate model, whose units have ``means``."""
        layers = zip(machine.units, means, strict=True)
        return cls(machine, [units.field(machine.backend, m) for units, m in layers])

    @classmethod
    def from_pilot_run(cls, machine: BoltzmannMachine) -> tuple[Self, States]:
        """Estimate the base rates by a short run; return the path and the final states.

        The run starts from uniform bits, since the machine's biases favor one mode.
        """
        backend = machine.backend
        uniform = cls(machine, [backend.zeros(size) for size in machine.sizes])
        # Noise in the rates biases the path to one mode, so use more chains if cheap.
        chain_count = 64 + 6000 // (6 + sum(machine.sizes))
        states = uniform.anneal(chain_count, _PILOT_STEP_COUNT)
        means = machine.run_sweep(states)
        means[::2] = machine.run_half_sweep(states, EVEN)[::2]
        base_rates = [backend.xp.mean(mean, axis=0) for mean in means]
        return cls.from_means(machine, base_rates), states

    def create_temper_function(self, beta: Array | float) -> TemperFunction:
        """Return the map to the fields at ``beta``, a scalar or a column vector."""

        def temper(layer: int, field: Array) -> Array:
            tempered = beta * field
            tempered += (1 - beta) * self.base_fields[layer]
            return tempered

        return temper

    def sample_base(self, row_count: int) -> States:
        """Draw exact samples at beta = 0."""
        states = self.machine.create_empty_states()
        zeros = self.machine.backend.zeros(row_count, 1)
        fields = dict(enumerate(zeros + field for field in self.base_fields))
        self.machine.resample_layers(states, fields)
        return states

    def anneal(
        self, row_count: int, step_count: int, clamps: Clamps | None = None
    ) -> States:
        """Run chains from beta = 0 to 1, without importance weights."""
        states = self.sample_base(row_count)
        for beta in compute_betas(step_count)[1:]:
            self.machine.run_sweep(states, self.create_temper_function(beta), clamps)
        return states


class ParallelTempering:
    """Chains at several temperatures, which swap states (Desjardins et al. 2010).

    The states hold ``chain_count`` rows for each temperature, those of beta = 1 first.
    """

    def __init__(
        self, path: AnnealingPath, chain_count: int, temperature_count: int
    ) -> None:
        backend = path.machine.backend
        self.path, self.chain_count = path, chain_count
        betas = compute_betas(temperature_count)[:0:-1]
        self.betas = backend.asarray(np.repeat(betas, chain_count))
        self.indices = backend.as_indices(np.arange(chain_count * temperature_count))
        level = np.repeat(np.arange(temperature_count), chain_count)
        self.pairings = []  # each chain's swap partner, for even and for odd pairs
        for shift in (0, 1):
            partner = np.clip(((level + shift) ^ 1) - shift, 0, temperature_count - 1)
            indices = np.arange(len(level)) + (partner - level) * chain_count
            self.pairings.append(backend.as_indices(indices))

    def run_sweep(self, states: States, clamps: Clamps | None = None) -> States:
        """Sweep all chains and propose swaps; return the means at beta = 1."""
        machine, base_fields = self.path.machine, self.path.base_fields
        backend, xp = machine.backend, machine.backend.xp
        temper = self.path.create_temper_function(self.betas[:, None])
        machine.run_half_sweep(states, EVEN, temper, clamps)
        fields = machine.compute_fields(states, ODD)
        means = machine.resample_layers(states, fields, temper, clamps)
        # The derivative of a state's log-probability with respect to beta.
        slope, *other_terms = (
            backend.sum_rows(
                state * (fields.get(layer, machine.biases[layer]) - base_fields[layer])
            )
            for layer, state in enumerate(states)
        )
        slope = sum(other_terms, slope)
        order = self.indices
        for partners in self.pairings:
            log_ratio = (self.betas - self.betas[partners]) * (slope[partners] - slope)
            uniforms = backend.uniform(len(order))[xp.minimum(self.indices, partners)]
            swap = xp.where(xp.log1p(-uniforms) < log_ratio, partners, self.indices)
            order, slope = order[swap], slope[swap]
        states[:] = [state[order] for state in states]
        return [mean[: self.chain_count] for mean in means]
