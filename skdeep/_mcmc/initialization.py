"""Initialize unclamped chains in proportion to the probabilities of the modes."""

from functools import cached_property
from math import log

import numpy as np
from scipy.special import softmax

from skdeep._backends import ABSENT
from skdeep._mcmc.ais import run_forward_ais, run_reverse_ais
from skdeep._mcmc.mode_jumping import Mixture
from skdeep._mcmc.mode_search import (
    OddStates,
    compute_all_fields,
    concatenate_states,
    find_modes,
    generate_initial_states,
)
from skdeep._model.boltzmann_machine import ODD, BoltzmannMachine, States

_MIN_AIS_CHAIN_COUNT, _MAX_AIS_CHAIN_COUNT = 128, 1024
_SUFFICIENT_SAMPLE_SIZE = 25  # above this effective sample size, AIS alone is used
# If reverse AIS from the training states exceeds the forward log Z by this many nats,
# the forward chains have not reached the modes of the data.
_MAX_LOG_Z_DISCREPANCY, _REVERSE_CHAIN_COUNT = 10, 48


class ChainInitializer:
    """Draws initial states from AIS chains or from the states saved by training.

    Weighted AIS chains are unbiased, but a few may carry all the weight. The training
    states are many, but are correct only if the machine fits its data. AIS is therefore
    used to the extent that it differs from them by more than its sampling noise, and
    not at all if it does not reach their modes.
    """

    def __init__(
        self,
        machine: BoltzmannMachine,
        training_states: list[OddStates],
        sample_count: int,
        step_count: int,
    ) -> None:
        self.machine = machine
        modes = find_modes(machine, generate_initial_states(machine), *training_states)
        count = min(max(sample_count, _MIN_AIS_CHAIN_COUNT), _MAX_AIS_CHAIN_COUNT)
        self.ais = run_forward_ais(modes.mixture, count, step_count)
        groups = training_states or [self.ais.states[ODD::2]]
        self.training_states = concatenate_states(machine, *groups)
        self.is_ais_reliable = (
            not training_states
            or self._measure_log_z_discrepancy(step_count) < _MAX_LOG_Z_DISCREPANCY
        )
        self.ais_probability = self.is_ais_reliable and self._compute_ais_probability()

    @cached_property
    def proposal(self) -> Mixture:
        """For mode jumping: half near the training states, half at the modes found."""
        machine, xp = self.machine, self.machine.backend.xp
        fields = compute_all_fields(machine, self.training_states)
        local = Mixture.with_uniform_weights(machine, fields)
        modes = self.ais.reweight_proposal(0.5)
        fields = [
            xp.concat(pair) if layer % 2 == ODD else ABSENT
            for layer, pair in enumerate(zip(local.fields, modes.fields, strict=True))
        ]
        log_weights = xp.concat([local.log_weights, modes.log_weights]) - log(2)
        return Mixture(machine, fields, log_weights)

    def sample_states(self, count: int) -> States:
        """Return new chains, of which only the odd layers are set."""
        backend, states = self.machine.backend, self._sample_training_states(count)
        annealed = self.ais.resample(count)
        uses_ais = backend.uniform(count, 1) < float(self.ais_probability)
        for layer in self.machine.get_layers(ODD):
            states[layer] = backend.xp.where(uses_ais, annealed[layer], states[layer])
        return states

    def _sample_training_states(self, count: int) -> States:
        machine, backend = self.machine, self.machine.backend
        keys = backend.to_numpy(backend.uniform(len(self.training_states[0])))
        indices = backend.as_indices(np.resize(np.argsort(keys), count))
        states = machine.create_empty_states()
        layers = zip(machine.get_layers(ODD), self.training_states, strict=True)
        for layer, means in layers:
            states[layer] = machine.sample_layer(layer, means[indices])
        return states

    def _measure_log_z_discrepancy(self, step_count: int) -> float:
        states = self._sample_training_states(_REVERSE_CHAIN_COUNT)
        self.machine.run_sweep(states)
        estimates = -run_reverse_ais(self.ais.mixture, states, step_count)
        return float(np.median(estimates)) - self.ais.log_z

    def _compute_ais_probability(self) -> float:
        """Return the fraction of the distance between the two means that is signal."""
        to_numpy, sample_size = (
            self.machine.backend.to_numpy,
            self.ais.effective_sample_size,
        )
        training = np.hstack([to_numpy(layer) for layer in self.training_states])
        annealed = np.hstack([to_numpy(layer) for layer in self.ais.states[ODD::2]])
        mean = softmax(self.ais.log_weights) @ annealed
        distance = np.sum((mean - training.mean(axis=0)) ** 2)
        noise = annealed.var(axis=0).sum() / sample_size
        signal = float(1 - noise / distance) if distance > noise else 0.0
        return max(signal, 1 - 1 / (1 + (sample_size / _SUFFICIENT_SAMPLE_SIZE) ** 4))
