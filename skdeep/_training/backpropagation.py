"""Fine-tune a chain of layers as a feed-forward network, by backpropagation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import override

from skdeep._backends import Array
from skdeep._model.boltzmann_machine import BoltzmannMachine
from skdeep._model.mean_field import compute_output_field
from skdeep._preprocessing.dataset import Batch, Dataset
from skdeep._training.adam import load_adam_state, take_adam_step
from skdeep._training.config import BackpropagationConfig
from skdeep._training.learner import Learner
from skdeep._training.state import Stage, map_arrays

# Pseudo-labels are sharpened by this inverse temperature, and their weight rises
# linearly over this many updates.
_PSEUDO_LABEL_SHARPNESS, _PSEUDO_LABEL_RAMP_LENGTH = 2.0, 1000
_CALIBRATION_INVERSE_TEMPERATURES = (1.0, 0.7, 0.5, 0.35)


@dataclass
class BackpropagationLearner(Learner):
    """Minimizes -log p(targets) under the last layer's units, with AdamW.

    That is cross-entropy for softmax and binary outputs, and squared error for Gaussian
    ones. Without targets, the network learns to reconstruct its input.
    """

    machine: BoltzmannMachine
    config: BackpropagationConfig = field(default_factory=BackpropagationConfig)
    uses_pseudo_labels: bool = False
    error_scale: Array | float = 1.0  # converts output errors to the targets' units
    input_mean: Array | None = None  # a row; if given, the first layer is centered
    # If the logits will be rescaled later, validation ignores overconfidence.
    will_be_calibrated: bool = False
    _squared_errors: list[Array] = field(default_factory=list)

    @override
    def load_state(self, stage: Stage, dataset: Dataset) -> None:
        backend = self.machine.backend
        self.state = load_adam_state(backend, stage.adam, self._trained_arrays)

    @override
    def save_state(self, stage: Stage) -> None:
        stage.adam = map_arrays(self.machine.backend.copy_to_host, self.state)

    @property
    def _trained_arrays(self) -> list[Array]:
        return self.machine.weights + self.machine.biases[1:]

    def _apply_dropout(self, states: Array, dropout_rate: float) -> Array:
        if not dropout_rate:
            return states
        backend = self.machine.backend
        output = backend.bernoulli(backend.zeros(*states.shape) + (1 - dropout_rate))
        output *= 1 / (1 - dropout_rate)
        output *= states
        return output

    def compute_gradients(self, batch: Batch) -> list[Array]:
        """Return the mean loss's gradients: for the weights, then for the biases."""
        network, config, row_count = self.machine, self.config, len(batch.values)
        backend, xp = network.backend, network.backend.xp
        means, outputs = [batch.values], []
        for layer, units in enumerate(network.units[:-1]):
            rate = config.dropout * units.is_binary if layer else config.input_dropout
            outputs.append(self._apply_dropout(means[-1], rate))
            means.append(network.compute_conditional(layer + 1, outputs[-1], None)[0])
        targets = _get_targets(batch)
        error = network.units[-1].compute_output_gradient(backend, means[-1], targets)
        error /= row_count
        if config.scales_decay_by_error:
            squares = batch.apply_weights(error * error)
            self._squared_errors.append(xp.mean(squares) * row_count**2)
        error, weight_gradients, bias_gradients = batch.apply_weights(error), [], []
        for layer in reversed(range(len(network) - 1)):
            weight_gradients.append(backend.affine(outputs[layer].T, error))
            bias_gradients.append(xp.sum(error, axis=0))
            if layer:
                error = backend.affine(error, network.weights[layer].T)
                units = network.units[layer]
                units.backpropagate(backend, error, means[layer], outputs[layer])
        return weight_gradients[::-1] + bias_gradients[::-1]

    def _assign_pseudo_labels(self, rows: Array, targets: Array) -> Array:
        """Give unlabeled rows the network's sharpened predictions without dropout.

        The predictions are aligned with the labeled rows' class frequencies, since one
        class would otherwise absorb the others (Berthelot et al. 2020).
        """
        backend, xp, state = self.machine.backend, self.machine.backend.xp, self.state
        if state.logit_adjustment is None or state.class_prior is None:
            state.logit_adjustment = backend.zeros(targets.shape[1])
            state.class_prior = xp.mean(targets, axis=0)
        adjustment, prior = state.logit_adjustment, state.class_prior
        step_size = max(1 / (state.update_count + 1), 0.001)
        backend.update_moving_average(prior, targets, step_size)
        logits = compute_output_field(self.machine, rows) + adjustment
        probabilities = self.machine.compute_mean(-1, _PSEUDO_LABEL_SHARPNESS * logits)
        is_unlabeled = 1 - xp.sum(targets, axis=1, keepdims=True)
        pseudo_labels = probabilities * is_unlabeled
        expected = prior / (xp.sum(prior) + 1e-9) * xp.mean(is_unlabeled)
        adjustment += expected - xp.mean(pseudo_labels, axis=0)
        weight = min(state.update_count / _PSEUDO_LABEL_RAMP_LENGTH, 1)
        return targets + weight * pseudo_labels

    @override
    def update_parameters(self, batch: Batch, rate: float, alpha: float) -> None:
        network, backend, state = self.machine, self.machine.backend, self.state
        if self.uses_pseudo_labels:
            targets = self._assign_pseudo_labels(batch.values, batch.targets)
            batch = batch._replace(targets=targets)
        gradients = self.compute_gradients(batch)
        if self.input_mean is not None:  # convert to the centered parameterization
            bias_gradient = gradients[len(network.weights)][None]
            backend.add_product(gradients[0], -self.input_mean.T, bias_gradient)
            network.biases[1] += backend.affine(self.input_mean, network.weights[0])[0]
        if self.config.scales_decay_by_error:
            alpha *= state.squared_error
        take_adam_step(backend, state, self._trained_arrays, gradients, rate, alpha)
        if self.input_mean is not None:  # and back
            network.biases[1] -= backend.affine(self.input_mean, network.weights[0])[0]

    @override
    def end_epoch(self) -> None:
        if errors := self._squared_errors:
            self.state.squared_error = float(sum(errors)) / len(errors)
            self._squared_errors = []

    def _compute_losses(self, batch: Batch, factors: Sequence[float]) -> list[Array]:
        """Return the rows' losses with the output field multiplied by each factor."""
        network, targets = self.machine, _get_targets(batch)
        field = compute_output_field(network, batch.values)
        return [
            network.units[-1].compute_output_loss(
                network.backend, factor * field, targets, self.error_scale
            )
            for factor in factors
        ]

    @override
    def compute_loss(self, batch: Batch) -> Array:
        return self._compute_losses(batch, [1.0])[0]

    @override
    def compute_validation_loss(self, dataset: Dataset) -> float:
        factors = (
            _CALIBRATION_INVERSE_TEMPERATURES if self.will_be_calibrated else [1.0]
        )
        return min(
            dataset.compute_averages(partial(self._compute_losses, factors=factors))
        )


def _get_targets(batch: Batch) -> Array:
    return batch.targets if len(batch.targets) else batch.values
