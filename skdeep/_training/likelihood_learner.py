"""Train a machine of any depth by stochastic maximum likelihood."""

from copy import replace
from typing import override

import numpy as np

from skdeep._backends import ABSENT, Array, LayerStatistics
from skdeep._model.boltzmann_machine import (
    EVEN,
    BoltzmannMachine,
    States,
    get_neighbors,
)
from skdeep._model.imputation import impute_by_mean_field, sample_missing
from skdeep._model.mean_field import run_mean_field
from skdeep._preprocessing.dataset import Batch, Dataset
from skdeep._training.chains import TrainingChains
from skdeep._training.config import GradientConfig
from skdeep._training.learner import Learner
from skdeep._training.preconditioner import LowRankPreconditioner
from skdeep._training.regularization import apply_weight_penalty, clip_singular_values
from skdeep._training.state import LikelihoodState, Stage, map_arrays
from skdeep._training.statistics import compute_smoothed_mean
from skdeep.units._base import compute_mean_squares

_INITIALIZATION_ROW_COUNT = 2000
# The step sizes of the moving averages. If the hidden offsets lag, the units of a model
# of sparse rows all drift toward zero together.
_VISIBLE_MEAN_RATE, HIDDEN_MEAN_RATE = 0.01, 0.1
_MEAN_FIELD_TOLERANCE = 0.01
# Regularization is deferred, and applied at these intervals in updates. The weight
# penalty is applied earlier if its pending decay exceeds the limit.
_SPARSITY_INTERVAL, _PENALTY_INTERVAL = 10, 64
_MAX_PENDING_DECAY = frozendict(l2=0.01, l1=0.2)
# The sparsity penalty shapes the features early in training, and later only costs
# likelihood. The units stay sparse after it ends.
SPARSITY_UPDATE_COUNT = 2000
_IMPUTATION_SWEEP_COUNT = 2
_MASKED_FRACTION = 0.2  # of the entries of validation rows
_NOISE_SCALE_RATE = 0.2
_INVERSE_NOISE_SCALE_BOUNDS = 0.5, 4.0


class LikelihoodLearner(Learner):
    """Ascends the centered, preconditioned gradient: data minus model statistics."""

    def __init__(self, machine: BoltzmannMachine, config: GradientConfig) -> None:
        self.machine, self.backend, self.config = machine, machine.backend, config
        self.error_scale: Array | float = 1.0  # converts errors to the input's units
        self._binary_layers = [
            layer for layer in range(1, len(machine)) if machine.units[layer].is_binary
        ]
        self._has_bounded_hidden = all(units.is_bounded for units in machine.units[1:])
        self._pending_count, self._pending_rate = 0, 0.0  # of the sparsity penalty
        self._corrects_initial_bias = False

    @property
    @override
    def arrays(self) -> list[Array]:
        inverse_scale = self.state.inverse_noise_scale
        return super().arrays + ([] if inverse_scale is None else [inverse_scale])

    @override
    def assign_parameters(self, sources: list[Array]) -> None:
        super().assign_parameters(sources)
        clip_singular_values(self.machine)  # an average includes unclipped iterates

    @override
    def load_state(self, stage: Stage, dataset: Dataset) -> None:
        only_incremental = stage.likelihood is None or stage.residual is not None
        self._corrects_initial_bias = only_incremental and self.config.is_incremental
        if stage.likelihood:
            self.set_state(map_arrays(self.backend.copy_to_device, stage.likelihood))
            return
        machine, backend = self.machine, self.backend
        means = [
            machine.compute_mean(layer, backend.zeros(1, size))[0]
            for layer, size in enumerate(machine.sizes)
        ]
        for layer in self._binary_layers:
            means[layer][...] = self.config.initial_activity
        sample = dataset.subsample(_INITIALIZATION_ROW_COUNT)
        means[0] = machine.units[0].smooth_mean(backend, compute_smoothed_mean(sample))
        if stage.has_labels:
            means[-1] = compute_smoothed_mean(sample, of_targets=True)
        self.set_state(LikelihoodState(means))
        # Set the biases so that each unit has its initial mean at the offsets.
        offsets = [offset[None] for offset in self.state.offsets]
        for layer, (units, mean) in enumerate(zip(machine.units, means, strict=True)):
            field = machine.compute_field(layer, *get_neighbors(offsets, layer))
            machine.biases[layer] += units.field(backend, mean) - field.reshape(-1)

    def set_state(self, state: LikelihoodState) -> None:
        """Adopt ``state``, and initialize any part but ``means`` that it lacks."""
        machine, backend, config = self.machine, self.backend, self.config
        self.state, visible = state, machine.units[0]
        if not visible.is_bounded:
            self._is_unbounded = backend.asarray(np.isinf(visible.low))
            if config.learns_noise_scale and state.inverse_noise_scale is None:
                state.inverse_noise_scale = backend.zeros(machine.sizes[0]) + 1
        state.offsets = state.means
        if config.center == "tanh" or not config.center:
            state.offsets = [
                backend.asarray(np.full(size, units.midpoint if config.center else 0))
                for units, size in zip(machine.units, machine.sizes, strict=True)
            ]
        self.chains = TrainingChains(machine, config, state)
        self.preconditioner = LowRankPreconditioner(machine, config, state)
        machine.visible_means, machine.offsets = state.means[0], state.offsets
        if config.momentum and not state.velocity:
            parameters = machine.weights + machine.biases
            state.velocity = [backend.zeros(*values.shape) for values in parameters]

    @override
    def save_state(self, stage: Stage) -> None:
        # Each sweep begins by resampling the even layers, so they need not be saved.
        chains = list(self.state.chains)
        chains[EVEN::2] = [ABSENT] * len(chains[EVEN::2])
        state = replace(self.state, chains=chains)
        stage.likelihood = map_arrays(self.backend.copy_to_host, state)

    def apply_noise_scale(self, rows: Array) -> Array:
        inverse_scale = self.state.inverse_noise_scale
        return rows if inverse_scale is None else rows * inverse_scale

    def sample_data(self, rows: Array) -> Array:
        """Return visible states for data rows, with NaN preserved."""
        states = self.machine.units[0].sample_data(self.backend, rows)
        return states + 0 * rows if self.config.has_missing_values else states

    def run_positive_phase(self, visible: Array, targets: Array) -> States:
        """Return every layer's means with the data clamped."""
        if self.config.has_missing_values:
            visible = sample_missing(self.machine, visible, _IMPUTATION_SWEEP_COUNT)
        return self.infer_hidden(visible)

    def infer_hidden(self, visible: Array) -> States:
        """Return complete visible rows, followed by each hidden layer's means."""
        # From zero weights, all changes stay below the tolerance for many updates.
        tolerance = (
            0.0 if self.config.uses_sampled_statistics else _MEAN_FIELD_TOLERANCE
        )
        sweep_count = self.config.n_mean_field_steps
        return run_mean_field(self.machine, visible, sweep_count, tolerance)

    def run_negative_phase(self, data: States, weights: Array | None = None) -> States:
        return self.chains.run_negative_phase(data, weights)

    @override
    def update_parameters(self, batch: Batch, rate: float, alpha: float) -> None:
        state = self.state
        with self.backend.allow_quantization(self._has_bounded_hidden):
            self._take_gradient_step(batch, rate)
        state.update_count += 1
        self._pending_count += 1
        self._pending_rate += rate
        state.pending_decay += rate * alpha
        if self._pending_count == _SPARSITY_INTERVAL:
            self._apply_sparsity_penalty()
            clip_singular_values(self.machine)
        is_large = state.pending_decay > _MAX_PENDING_DECAY[self.config.penalty]
        if is_large or state.update_count % _PENALTY_INTERVAL == 0:
            self._apply_weight_penalty()

    def _take_gradient_step(self, batch: Batch, rate: float) -> None:
        machine, state, config = self.machine, self.state, self.config
        rows = batch.values
        if config.sample_visible == "both":
            rows = self.sample_data(rows)
        data = self.run_positive_phase(self.apply_noise_scale(rows), batch.targets)
        if self._corrects_initial_bias and state.update_count * _VISIBLE_MEAN_RATE < 1:
            self._correct_visible_bias(data[0], batch)
        for layer, (means, states) in enumerate(zip(state.means, data, strict=True)):
            # In `partial_fit`, the means must span chunks of different classes.
            is_fast = layer in self._binary_layers and not config.is_incremental
            step_size = HIDDEN_MEAN_RATE if is_fast else _VISIBLE_MEAN_RATE
            self.backend.update_moving_average(means, states, step_size, batch.weights)
        self.preconditioner.update_statistics(data)

        parameters = machine.weights + machine.biases
        if config.momentum:
            self.add_gradient(data, batch, state.velocity, rate)
            for values, velocity in zip(parameters, state.velocity, strict=True):
                values += velocity
                velocity *= config.momentum
        else:
            self.add_gradient(data, batch, parameters, rate)

    def _correct_visible_bias(self, visible: Array, batch: Batch) -> None:
        """Move the initial visible means and biases to the mean of all rows so far.

        They come from the first chunk. If that held one class, every hidden unit would
        otherwise learn the same feature: the difference from that class.
        """
        units, means = self.machine.units[0], self.state.means[0]
        self.machine.biases[0] -= units.field(self.backend, means)
        rate = 1 / (self.state.update_count + 2)
        self.backend.update_moving_average(means, visible, rate, batch.weights)
        self.machine.biases[0] += units.field(self.backend, means)

    def add_gradient(
        self, data: States, batch: Batch, outputs: list[Array], rate: float
    ) -> None:
        """Add ``rate`` times the gradient to ``outputs``: weights, then biases."""
        state, matrix_count = self.state, len(self.machine.weights)
        model = self.run_negative_phase(data, batch.weights)
        if state.inverse_noise_scale is not None:
            self._update_noise_scale(state.inverse_noise_scale, data, batch, rate)
        is_tanh = self.config.center == "tanh"
        # The weights of a binomial unit are the sum of its trials' weights.
        factors = [
            units.trial_count * (units.tanh_step_factor if is_tanh else 1)
            for units in self.machine.units
        ]
        biases = outputs[matrix_count:]
        layers = [
            *zip(data, model, state.offsets, state.preconditioners, biases, strict=True)
        ]
        for layer in range(matrix_count):
            below = LayerStatistics(*layers[layer], 0.0 if layer else factors[0] * rate)
            above = LayerStatistics(*layers[layer + 1], factors[layer + 1] * rate)
            weight_rate = factors[layer] * above.bias_rate
            self.backend.add_centered_gradient(
                outputs[layer], below, above, weight_rate, batch.weights
            )

    def _update_noise_scale(
        self, inverse_scale: Array, data: States, batch: Batch, rate: float
    ) -> None:
        """Ascend the gradient in the log inverse noise scale of each unbounded unit.

        The partition function does not depend on it, so no chains are needed.
        """
        xp = self.backend.xp
        residual = data[0] - self.machine.compute_field(0, None, data[1])
        if batch.weights is not None:
            residual = residual * batch.weights[:, None] / xp.mean(batch.weights)
        gradient = xp.clip(1 - xp.mean(data[0] * residual, axis=0), -1, 1)
        inverse_scale *= xp.exp(
            _NOISE_SCALE_RATE * rate * gradient * self._is_unbounded
        )
        inverse_scale[...] = xp.clip(inverse_scale, *_INVERSE_NOISE_SCALE_BOUNDS)

    def _apply_sparsity_penalty(self) -> None:
        target = self.config.sparsity_target
        if target is not None and self.state.update_count <= SPARSITY_UPDATE_COUNT:
            step_size = self.config.sparsity_strength * self._pending_rate
            for layer in self._binary_layers:
                self.machine.biases[layer] += step_size * (
                    target - self.state.means[layer]
                )
        self._pending_count, self._pending_rate = 0, 0.0

    def _apply_weight_penalty(self) -> None:
        if decay := self.state.pending_decay:
            penalty, letter_count = self.config.penalty, self.config.letter_count
            apply_weight_penalty(self.machine, self.state, penalty, decay, letter_count)
            self.state.pending_decay = 0.0

    @override
    def end_epoch(self) -> None:
        self.preconditioner.recent_batches.clear()  # a checkpoint does not hold them
        self._apply_sparsity_penalty()
        clip_singular_values(self.machine)
        # The L1 step is too expensive for every epoch of a long run on few rows.
        if self.config.penalty == "l2" or self.state.update_count < _PENALTY_INTERVAL:
            self._apply_weight_penalty()

    def _compute_squared_error(self, predicted: Array, visible: Array) -> Array:
        scale = self.error_scale
        if self.state.inverse_noise_scale is not None:
            scale = scale / self.state.inverse_noise_scale
        return compute_mean_squares(self.backend, (predicted - visible) * scale)

    @override
    def compute_loss(self, batch: Batch) -> Array:
        """Return the squared reconstruction error, averaged over the columns."""
        visible = self.apply_noise_scale(batch.values)
        hidden = self.run_positive_phase(visible, batch.targets)[1]
        predicted = self.machine.compute_conditional(0, None, hidden)[0]
        return self._compute_squared_error(predicted, visible)

    @override
    def compute_validation_loss(self, dataset: Dataset) -> float:
        """Return the squared error in predicting masked entries from the others.

        Reconstruction error keeps falling as a model overfits, whereas this rises.
        """
        return dataset.compute_average(self._compute_masked_error)

    def _compute_masked_error(self, batch: Batch) -> Array:
        backend, visible = self.backend, self.apply_noise_scale(batch.values)
        uniforms = backend.asarray(np.random.default_rng(0).random(visible.shape))
        masked = backend.xp.where(uniforms < _MASKED_FRACTION, np.nan, visible)
        predicted = impute_by_mean_field(self.machine, masked)
        return self._compute_squared_error(predicted, visible) / _MASKED_FRACTION
