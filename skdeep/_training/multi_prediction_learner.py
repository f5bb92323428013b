"""Train a machine to predict masked columns, by backpropagation through mean field."""

from typing import NamedTuple, override

import numpy as np

from skdeep._backends import ABSENT, Array
from skdeep._model.boltzmann_machine import BoltzmannMachine, get_neighbors
from skdeep._model.multi_prediction import ColumnLayout, Prediction, predict_visible
from skdeep._preprocessing.dataset import Batch, Dataset
from skdeep._training.adam import load_adam_state, take_adam_step
from skdeep._training.learner import Learner
from skdeep._training.state import LikelihoodState, Stage, map_arrays
from skdeep._training.statistics import compute_smoothed_mean

_SAMPLE_ENTRIES, _MIN_SAMPLE_SIZE = 2**20, 200
# At most this fraction of the masks, or this multiple of the fraction of incomplete
# rows, are the missing columns of a training row.
_MAX_COPIED_FRACTION, _COPIED_MULTIPLE = 0.7, 3
_RATE_EXPONENT = 2.0  # any other mask's rate is a uniform number to this power
_MAX_INVERSE_NOISE_SCALE = 100.0  # a constant column would raise it without limit


class Task(NamedTuple):
    """What to predict in each row of a batch."""

    inputs: Array  # with NaN for both masked and missing entries
    targets: Array  # zero except at the masked entries
    is_target: Array  # as 0 and 1
    row_weights: Array  # the factors from a row's total loss to its loss per column


def compute_offset_fields(machine: BoltzmannMachine) -> list[Array]:
    """Return each layer's input from its neighbors at their offsets."""
    offsets = [offset[None] for offset in machine.offsets]
    return [
        machine.compute_field(layer, *get_neighbors(offsets, layer))[0] - bias
        for layer, bias in enumerate(machine.biases)
    ]


class MultiPredictionLearner(Learner):
    """Minimizes -log p(masked columns | the others) under `predict_visible`."""

    adjacent_fraction = 0.6  # of the random masks: those that are one run of columns
    learns_noise_scale = True  # of any unbounded visible units

    def __init__(self, machine: BoltzmannMachine) -> None:
        self.machine, self.backend = machine, machine.backend
        self.layout = ColumnLayout.from_machine(machine)
        column_count = len(self.layout.first_units)
        self.positions = self.backend.asarray(np.arange(column_count) / column_count)
        is_unbounded = np.broadcast_to(np.isinf(machine.units[0].low), machine.sizes[0])
        self.is_unbounded = self.backend.asarray(is_unbounded)
        # The missing units of incomplete training rows, and how often to mask those.
        self.patterns, self.copied_fraction = ABSENT, 0.0
        self.has_noise_scale = self.learns_noise_scale and bool(is_unbounded.any())

    @property
    @override
    def arrays(self) -> list[Array]:
        inverse_scale = self.state.inverse_noise_scale
        return super().arrays + ([] if inverse_scale is None else [inverse_scale])

    def read_sample(self, dataset: Dataset) -> Array:
        """Record the patterns of missing values, and return the visible means."""
        backend, count = self.backend, _SAMPLE_ENTRIES // dataset.width
        sample = dataset.subsample(max(count, _MIN_SAMPLE_SIZE))
        rows = backend.to_numpy(sample.read_batch(np.arange(len(sample))).values)
        patterns = np.isnan(rows[np.isnan(rows).any(axis=1)])
        self.patterns = backend.as_indices(patterns)
        fraction = _COPIED_MULTIPLE * len(patterns) / len(rows)
        self.copied_fraction = min(fraction, _MAX_COPIED_FRACTION)
        return self.machine.units[0].smooth_mean(backend, compute_smoothed_mean(sample))

    @override
    def load_state(self, stage: Stage, dataset: Dataset) -> None:
        machine, backend = self.machine, self.backend
        initial = LikelihoodState([self.read_sample(dataset)])
        self.state = map_arrays(backend.copy_to_device, stage.likelihood) or initial
        means = self.state.means
        for layer in range(len(means), len(machine)):
            zeros = backend.zeros(1, machine.sizes[layer])
            means.append(machine.compute_mean(layer, zeros)[0])
        machine.offsets = self.state.offsets = means
        if self.has_noise_scale and self.state.inverse_noise_scale is None:
            self.state.inverse_noise_scale = backend.zeros(machine.sizes[0]) + 1
        if not stage.likelihood:  # give each unit its mean at the offsets
            for layer, field in enumerate(compute_offset_fields(machine)):
                bias = machine.units[layer].field(backend, means[layer])
                machine.biases[layer][...] = bias - field
        saved = stage.adam if stage.likelihood else None
        self.adam = load_adam_state(backend, saved, self.arrays)

    @override
    def save_state(self, stage: Stage) -> None:
        stage.likelihood = map_arrays(self.backend.copy_to_host, self.state)
        stage.adam = map_arrays(self.backend.copy_to_host, self.adam)

    def sample_mask(self, row_count: int) -> Array:
        """Return the units to mask in each row.

        Every rate occurs, so that any query is valid, but low ones most often. Columns
        are often missing in groups, which independent masks would rarely cover.
        """
        backend, xp = self.backend, self.backend.xp
        rates, shifts, adjacent, copied = backend.uniform(4, row_count, 1)
        uniforms = xp.where(
            adjacent < self.adjacent_fraction,
            (self.positions + shifts) % 1,
            backend.uniform(row_count, len(self.positions)),
        )
        mask = (
            backend.take_columns(uniforms, self.layout.unit_columns)
            < rates**_RATE_EXPONENT
        )
        if not self.copied_fraction:
            return mask
        indices = xp.astype(shifts[:, 0] * len(self.patterns), xp.int64) % len(
            self.patterns
        )
        return xp.where(copied < self.copied_fraction, self.patterns[indices], mask)

    def create_task(self, rows: Array) -> Task:
        backend, xp = self.backend, self.backend.xp
        if (inverse_scale := self.state.inverse_noise_scale) is not None:
            rows = rows * inverse_scale
        is_target = self.sample_mask(len(rows)) & (rows == rows)
        targets, indicators = xp.where(is_target, rows, 0.0), backend.cast(is_target)
        counts = self.layout.count_columns(backend, indicators)[:, 0]
        inputs = xp.where(is_target, np.nan, rows)
        return Task(inputs, targets, indicators, 1 / (counts + 1))

    def compute_log_probabilities(self, task: Task, field: Array) -> Array:
        """Return each row's total log-probability of its targets."""
        backend, units = self.backend, self.machine.units[0]
        # Any other unit gets a zero field and state, whose constant term is removed.
        terms = -units.compute_zero_log_probabilities(backend, field.shape[1])
        total = units.log_probability(backend, field * task.is_target, task.targets)
        total = total + backend.dot_rows(1 - task.is_target, terms[None])
        if (inverse_scale := self.state.inverse_noise_scale) is None:
            return total
        log_jacobians = backend.xp.log(inverse_scale)[None]
        return total + backend.dot_rows(task.is_target, log_jacobians)

    def compute_task_losses(self, task: Task) -> Array:
        field = predict_visible(self.machine, task.inputs).field
        return -self.compute_log_probabilities(task, field) * task.row_weights

    def compute_gradients(self, task: Task) -> list[Array]:
        """Return the gradients of the mean of `compute_task_losses`, as `arrays`.

        They are centered: the biases are the fields at the offsets (Montavon and
        Müller 2012). The last one is for the logarithm of the inverse noise scale.
        """
        xp, prediction = self.backend.xp, predict_visible(self.machine, task.inputs)
        weights = task.is_target * (task.row_weights[:, None] / len(task.inputs))
        errors = (prediction.mean - task.targets) * weights
        gradients, input_gradient = self._backpropagate(prediction, errors)
        if self.has_noise_scale:
            inputs = xp.where(prediction.gains > 0, task.inputs, 0.0)
            terms = input_gradient * inputs - errors * task.targets - weights
            gradients.append(xp.sum(terms, axis=0) * self.is_unbounded)
        return gradients

    def _backpropagate(
        self, prediction: Prediction, errors: Array
    ) -> tuple[list[Array], Array]:
        """Return the gradients for weights and biases, and for the observed entries.

        ``errors`` is the gradient for the last visible field.
        """
        machine, backend, xp = self.machine, self.backend, self.backend.xp
        offsets, gains = machine.offsets, prediction.gains
        # Each weight matrix's gradient is one product, of the stacked rows of these.
        lower: list[list[Array]] = [[] for _ in machine.weights]
        upper: list[list[Array]] = [[] for _ in machine.weights]
        field_gradients: list[list[Array]] = [[] for _ in machine.biases]
        pending: dict[int, Array] = {}  # the gradients for the layers' current states
        input_gradient = backend.zeros(1, 1)

        def send_gradient(layer: int, gradient: Array, weights: Array) -> None:
            pending[layer] = backend.affine(gradient, weights, pending.get(layer))

        for update in reversed(prediction.updates):
            layer, below, above, mean, field = update
            if update is prediction.updates[-1]:
                gradient = errors
            elif layer:
                gradient = pending.pop(layer)
                machine.units[layer].backpropagate(backend, gradient, mean, mean)
            else:  # the input accumulates, so its gradient stays pending
                gradient = -gains * pending[0]
                input_gradient = input_gradient - gradient
                gradient = machine.units[0].multiply_covariance(
                    backend, field, mean, gradient
                )
            field_gradients[layer].append(gradient)
            if below is not None:
                lower[layer - 1].append(below - offsets[layer - 1])
                upper[layer - 1].append(gradient)
                is_first = update is prediction.updates[0]
                if self.has_noise_scale or not is_first:
                    send_gradient(layer - 1, gradient, machine.weights[layer - 1].T)
            if above is not None and len(above) == len(gradient):
                lower[layer].append(gradient)
                upper[layer].append(above - offsets[layer + 1])
                send_gradient(layer + 1, gradient, machine.weights[layer])
        if self.has_noise_scale:
            input_gradient = input_gradient + gains * pending[0]
        gradients = [
            backend.affine(xp.concat(left).T, xp.concat(right))
            for left, right in zip(lower, upper, strict=True)
        ]
        gradients += [xp.sum(xp.concat(rows), axis=0) for rows in field_gradients]
        return gradients, input_gradient

    def create_weighted_task(self, batch: Batch) -> Task:
        task = self.create_task(batch.values)
        return task._replace(row_weights=batch.apply_weights(task.row_weights))

    def apply_gradients(
        self, gradients: list[Array], rate: float, alpha: float
    ) -> None:
        machine, xp = self.machine, self.backend.xp
        arrays, inverse_scale = self.arrays, self.state.inverse_noise_scale
        if inverse_scale is not None:
            arrays[-1] = xp.log(inverse_scale)
        for bias, field in zip(
            machine.biases, compute_offset_fields(machine), strict=True
        ):
            bias += field
        take_adam_step(self.backend, self.adam, arrays, gradients, rate, alpha)
        for bias, field in zip(
            machine.biases, compute_offset_fields(machine), strict=True
        ):
            bias -= field
        if inverse_scale is not None:
            inverse_scale[...] = xp.clip(
                xp.exp(arrays[-1]), None, _MAX_INVERSE_NOISE_SCALE
            )

    @override
    def update_parameters(self, batch: Batch, rate: float, alpha: float) -> None:
        gradients = self.compute_gradients(self.create_weighted_task(batch))
        self.apply_gradients(gradients, rate, alpha)

    @override
    def end_epoch(self) -> None:
        """No update is deferred."""

    @override
    def compute_loss(self, batch: Batch) -> Array:
        """Return -log p of a masked column, with the same masks at every call."""
        with self.backend.fork_rng(0):
            return self.compute_task_losses(self.create_task(batch.values))

    @override
    def compute_validation_loss(self, dataset: Dataset) -> float:
        return dataset.compute_average(self.compute_loss)
