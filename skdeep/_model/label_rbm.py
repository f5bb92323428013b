"""Exact inference in a label RBM, the chain input - hidden - label."""

from skdeep._backends import Array
from skdeep._model.boltzmann_machine import BoltzmannMachine


def compute_class_fields(machine: BoltzmannMachine, visible: Array) -> Array:
    """Return the hidden field under each label, as (classes * rows, hidden units)."""
    xp = machine.backend.xp
    label_inputs = xp.stack(list(machine.weights[1].T))
    fields = machine.compute_field(1, visible, None) + label_inputs[:, None, :]
    return xp.reshape(fields, (-1, machine.sizes[1]))


def _sum_out_hidden(machine: BoltzmannMachine, class_fields: Array) -> Array:
    sums = machine.units[1].log_normalizer(machine.backend, class_fields)
    return sums.reshape(machine.sizes[2], -1).T + machine.biases[2]


def compute_class_scores(machine: BoltzmannMachine, visible: Array) -> Array:
    """Return each label's negative free energy, up to a term common to all labels."""
    return _sum_out_hidden(machine, compute_class_fields(machine, visible))


def compute_class_probabilities(
    machine: BoltzmannMachine, class_fields: Array
) -> Array:
    """Return p(label | input) from the result of `compute_class_fields`."""
    scores = _sum_out_hidden(machine, class_fields)
    # The scores are float64. Only their differences are small enough for float32.
    scores -= machine.backend.xp.max(scores, axis=1, keepdims=True)
    return machine.compute_mean(2, machine.backend.cast(scores))


def compute_hidden_means(machine: BoltzmannMachine, visible: Array) -> Array:
    """Return the hidden units' means given the input, with the label summed out."""
    fields = compute_class_fields(machine, visible)
    probabilities = compute_class_probabilities(machine, fields).T
    means = machine.compute_mean(1, fields).reshape(*probabilities.shape, -1)
    return machine.backend.xp.sum(probabilities[:, :, None] * means, axis=0)
