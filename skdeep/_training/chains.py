"""The Markov chains that estimate the model's statistics during training."""

from collections.abc import Callable

import numpy as np

from skdeep._backends import Array
from skdeep._mcmc.mode_jumping import Mixture, jump_modes
from skdeep._mcmc.tempering import AnnealingPath, ParallelTempering
from skdeep._model.boltzmann_machine import EVEN, ODD, BoltzmannMachine, States
from skdeep._training.config import GradientConfig
from skdeep._training.state import LikelihoodState

_BUFFER_ROWS_PER_CHAIN, _MIN_BUFFER_SIZE, _MAX_BUFFER_SIZE = 4, 128, 512
_INCREMENTAL_BUFFER_STRIDE = 8  # so that the buffer spans many chunks
JUMP_INTERVAL = 4  # in updates
_MIN_ROW_WEIGHT = 1e-12
# See `jump_modes`. The chains with a local component keep the weights of the data's
# modes correct. The others rarely jump, and so have time to find spurious modes.
LOCAL_COMPONENT_WEIGHT, LOCAL_CHAIN_FRACTION = 0.03, 0.5


class TrainingChains:
    """Implements each value of ``algorithm``: "cd", "pcd", "jumps" and "pt".

    Persistent chains cannot cross between narrow modes, so a mode with data but no
    chain would gain probability without bound. Mode jumping prevents that.

    The chains also maintain the activation buffer, from which likelihood estimates and
    sampling later start their search for modes.
    """

    def __init__(
        self, machine: BoltzmannMachine, config: GradientConfig, state: LikelihoodState
    ) -> None:
        self.machine, self.config, self.state = machine, config, state

    def run_negative_phase(self, data: States, weights: Array | None) -> States:
        """Run the sweeps of one update, and return the states for its statistics."""
        chains, run_sweep = self._get_chains(data), self._select_sweep()
        self._record_activations(data[ODD::2])
        for _ in range(self.config.n_gibbs_steps):
            model = run_sweep(chains)
        if self.config.uses_sampled_statistics:
            model = [states[: len(model[0])] for states in chains]
        is_jump_step = (self.state.update_count + 1) % JUMP_INTERVAL == 0
        if self.config.algorithm == "jumps" and is_jump_step:
            self._jump_to_data(chains, data, weights)
        return model

    def _get_chains(self, data: States) -> States:
        """Return the persistent chains, or new ones that start from ``data``."""
        machine, count = self.machine, self.config.total_chain_count
        if self.config.algorithm != "cd":
            chains = self.state.chains
            if chains and len(chains[1]) == count:
                return chains
            indices = machine.backend.as_indices(np.arange(count) % len(data[0]))
            data = [means[indices] for means in data]
        chains = self.state.chains = machine.create_empty_states()
        for layer in machine.get_layers(ODD):
            chains[layer] = machine.sample_layer(layer, data[layer])
        return chains

    def _select_sweep(self) -> Callable[[States], States]:
        config = self.config
        if config.algorithm == "pt":
            path = AnnealingPath.from_means(self.machine, self.state.means)
            return ParallelTempering(
                path, config.n_chains, config.n_temperatures
            ).run_sweep
        if config.sample_visible == "none":
            return self._run_sweep_with_visible_means
        return self.machine.run_sweep

    def _run_sweep_with_visible_means(self, chains: States) -> States:
        chains[0] = self.machine.run_half_sweep(chains, EVEN)[0]
        return self.machine.run_half_sweep(chains, ODD)

    def _record_activations(self, odd: list[Array]) -> None:
        """Overwrite the oldest rows of the activation buffer."""
        state, backend = self.state, self.machine.backend
        if not state.activation_buffer:
            size = _BUFFER_ROWS_PER_CHAIN * self.config.n_chains
            indices = np.arange(np.clip(size, _MIN_BUFFER_SIZE, _MAX_BUFFER_SIZE))
            state.activation_buffer = [
                rows[backend.as_indices(indices % len(rows))] for rows in odd
            ]
        if self.config.is_incremental:
            odd = [rows[::_INCREMENTAL_BUFFER_STRIDE] for rows in odd]
        start, size = state.buffer_index, len(state.activation_buffer[0])
        stop = min(start + len(odd[0]), size)
        for buffer, rows in zip(state.activation_buffer, odd, strict=True):
            buffer[start:stop] = rows[: stop - start]
        state.buffer_index = stop % size

    def _sweep_from_buffer(self) -> States:
        """Return the means after one sweep from a strided part of the buffer."""
        machine, states = self.machine, self.machine.create_empty_states()
        start = self.state.update_count // JUMP_INTERVAL % _BUFFER_ROWS_PER_CHAIN
        buffers = zip(
            machine.get_layers(ODD), self.state.activation_buffer, strict=True
        )
        for layer, buffer in buffers:
            rows = buffer[start::_BUFFER_ROWS_PER_CHAIN]
            states[layer] = machine.sample_layer(layer, rows)
        return machine.run_sweep(states)

    def _jump_to_data(
        self, chains: States, data: States, weights: Array | None
    ) -> None:
        """Propose odd layers from their conditional distributions given data rows."""
        machine, xp = self.machine, self.machine.backend.xp
        if self.config.is_incremental:  # the batch may lack most of the classes
            data, weights = self._sweep_from_buffer(), None
        fields = machine.create_empty_states()
        for layer in machine.get_layers(ODD):
            fields[layer] = machine.units[layer].field(machine.backend, data[layer])
        mixture = Mixture.with_uniform_weights(machine, fields)
        if weights is not None:
            weights = weights + _MIN_ROW_WEIGHT
            mixture.log_weights = xp.log(weights / weights.sum())
        local_weight = LOCAL_COMPONENT_WEIGHT / len(mixture)
        local_count = int(LOCAL_CHAIN_FRACTION * len(chains[ODD]))
        # The approximate move biases the frequencies of a table's categories, so there
        # it runs only if every chain rejects the exact one, as in long alignments.
        is_table = bool(machine.units[0].columns)
        jump_modes(mixture, chains, local_weight, local_count, prefers_exact=is_table)
