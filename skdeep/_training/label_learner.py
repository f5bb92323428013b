"""Train a label RBM by its joint likelihood, its conditional likelihood, or both."""

from typing import override

from skdeep._backends import Array
from skdeep._model.boltzmann_machine import BoltzmannMachine, States
from skdeep._model.label_rbm import (
    compute_class_fields,
    compute_class_probabilities,
    compute_class_scores,
)
from skdeep._preprocessing.dataset import Batch, Dataset
from skdeep._training.config import GradientConfig
from skdeep._training.likelihood_learner import LikelihoodLearner


class LabelLearner(LikelihoodLearner):
    """Ascends ``generative`` * log p(x, y) + ``discriminative`` * log p(y | x)."""

    def __init__(
        self,
        machine: BoltzmannMachine,
        config: GradientConfig,
        generative: float = 1.0,
        discriminative: float = 0.0,
    ) -> None:
        super().__init__(machine, config)
        self.generative, self.discriminative = generative, discriminative

    @override
    def run_positive_phase(self, visible: Array, targets: Array) -> States:
        machine = self.machine
        if self.config.has_missing_values:  # sample the missing labels
            fields = compute_class_fields(machine, visible)
            probabilities = compute_class_probabilities(machine, fields)
            is_unlabeled = 1 - self.backend.xp.sum(targets, axis=1, keepdims=True)
            targets = targets + is_unlabeled * machine.sample_layer(2, probabilities)
        return [visible, machine.compute_conditional(1, visible, targets)[0], targets]

    @override
    def add_gradient(
        self, data: States, batch: Batch, outputs: list[Array], rate: float
    ) -> None:
        if self.generative:
            super().add_gradient(data, batch, outputs, self.generative * rate)
        if self.discriminative:
            rate = self.discriminative * rate
            self._add_conditional_gradient(data[0], batch, outputs, rate)

    def _add_conditional_gradient(
        self, visible: Array, batch: Batch, outputs: list[Array], rate: float
    ) -> None:
        """Add the exact gradient of the mean log p(y | x), with the input centered."""
        machine, backend, xp = self.machine, self.backend, self.backend.xp
        weights, label_weights, _, hidden_bias, label_bias = outputs
        fields = compute_class_fields(machine, visible)
        predicted = compute_class_probabilities(machine, fields)
        error = machine.units[2].compute_output_gradient(
            backend, predicted, batch.targets
        )
        score_steps = batch.apply_weights(error) * (-rate / len(predicted))
        # The step in each hidden field, with the shape (classes, rows, hidden units).
        field_steps = machine.compute_mean(1, fields).reshape(*predicted.T.shape, -1)
        field_steps *= score_steps.T[:, :, None]
        row_steps, offsets = xp.sum(field_steps, axis=0), self.state.offsets[0]
        centered = visible - offsets
        backend.add_product(weights, centered.T, row_steps)
        bias_factors = 1 - backend.affine(offsets[None], centered.T)
        hidden_bias += backend.affine(bias_factors, row_steps)[0]
        label_weights += xp.sum(field_steps, axis=1).T
        label_bias += xp.sum(score_steps, axis=0)

    @override
    def compute_loss(self, batch: Batch) -> Array:
        """Return the cross-entropy of the labels."""
        scores = compute_class_scores(
            self.machine, self.apply_noise_scale(batch.values)
        )
        labels = self.machine.units[2]
        return labels.compute_output_loss(self.backend, scores, batch.targets, 1)

    @override
    def compute_validation_loss(self, dataset: Dataset) -> float:
        return dataset.compute_average(self.compute_loss)
