"""Predict missing visible units by a fixed number of mean-field sweeps.

Multi-prediction training (Goodfellow, Mirza, Courville and Bengio 2013) fits a machine
to this computation, so no other inference is valid for it.
"""

from typing import NamedTuple

import numpy as np

from skdeep._backends import Array, Backend
from skdeep._model.boltzmann_machine import BoltzmannMachine, States, get_neighbors

SWEEP_COUNT = 6  # the default
# A residual's gain is the first over the sum of the second and the number of observed
# columns, so the input has the same scale however many are missing.
_GAIN_NUMERATOR, _GAIN_PRIOR_COUNT = 10, 3
_MAX_SAMPLING_ROUNDS = 32  # with more missing columns, a round samples several


class Update(NamedTuple):
    """One layer's step of mean field, as backpropagation needs it."""

    layer: int
    below: Array | None
    above: Array | None
    mean: Array
    field: Array | None = None  # only of the visible layer


class Prediction(NamedTuple):
    """The result of `predict_visible`."""

    field: Array  # of each missing unit's predictive distribution
    mean: Array  # of that distribution
    states: States  # the visible input of the last sweep, and the hidden means
    gains: Array  # the weight of each entry's residual; zero if it is missing
    updates: list[Update]


class ColumnLayout(NamedTuple):
    """The relation between visible units and columns."""

    unit_columns: np.ndarray  # the index of each unit's column
    first_units: np.ndarray  # the index of each column's first unit

    @classmethod
    def from_machine(cls, machine: BoltzmannMachine) -> ColumnLayout:
        widths = [len(ramps) for _, ramps in machine.units[0].columns]
        unit_columns = np.repeat(
            np.arange(len(widths) or machine.sizes[0]), widths or 1
        )
        return cls(unit_columns, np.flatnonzero(np.diff(unit_columns, prepend=-1)))

    def count_columns(self, backend: Backend, indicators: Array) -> Array:
        """Return for each row, as a column, how many columns have units equal to 1."""
        if len(self.first_units) < len(self.unit_columns):
            indicators = backend.take_columns(indicators, self.first_units)
        return backend.xp.sum(indicators, axis=1, keepdims=True)


def predict_visible(machine: BoltzmannMachine, visible: Array) -> Prediction:
    """Run ``machine.sweep_count`` sweeps, each up through the layers and back down.

    The hidden layers follow the mean-field equations. Their visible input starts at
    the offsets, and each sweep adds the observed entries' residuals under the current
    visible means. Clamping those entries instead would feed the missing ones' means
    back as if they were evidence, which predicts worse and costs time for each.
    """
    backend, xp, top = machine.backend, machine.backend.xp, len(machine) - 1
    is_observed = visible == visible
    values, gains = xp.where(is_observed, visible, 0.0), backend.cast(is_observed)
    counts = ColumnLayout.from_machine(machine).count_columns(backend, gains)
    gains *= _GAIN_NUMERATOR / (counts + _GAIN_PRIOR_COUNT)
    states = [offsets[None] for offsets in machine.offsets]
    mean, updates = states[0], []
    for _ in range(machine.sweep_count):
        states[0] = states[0] + gains * (values - mean)
        for layer in (*range(1, top), *range(top, 0, -1)):
            below, above = get_neighbors(states, layer)
            field = machine.compute_field(layer, None, above)
            bias = field[0] if above is not None and len(above) == 1 else field
            states[layer] = machine.compute_conditional(layer, below, None, bias)[0]
            updates.append(Update(layer, below, above, states[layer]))
        field = machine.compute_field(0, None, states[1])
        mean = machine.compute_mean(0, backend.copy(field))
        updates.append(Update(0, None, states[1], mean, field))
    return Prediction(field, mean, states, gains, updates)


def sample_sequentially(machine: BoltzmannMachine, visible: Array) -> Array:
    """Replace each NaN by a sample, one column at a time in a random order.

    Each is conditioned on the earlier ones, so together they follow a joint
    distribution (Raiko, Yao, Cho and Bengio 2014).
    """
    backend, (columns, first_units) = (
        machine.backend,
        ColumnLayout.from_machine(machine),
    )
    rows = backend.copy_to_host(visible)
    is_missing = np.isnan(rows[:, first_units])
    priorities = backend.to_numpy(backend.uniform(*is_missing.shape)) - is_missing
    ranks = priorities.argsort(axis=1).argsort(axis=1)
    counts = is_missing.sum(axis=1, keepdims=True).clip(_MAX_SAMPLING_ROUNDS)
    rounds = np.where(is_missing, ranks * _MAX_SAMPLING_ROUNDS // counts, -1)
    for index in range(rounds.max() + 1):
        (active,) = np.nonzero((rounds == index).any(axis=1))
        field = predict_visible(machine, backend.asarray(rows[active])).field
        samples = backend.to_numpy(
            machine.units[0].sample_from_field(backend, field)[1]
        )
        is_sampled = (rounds[active] == index)[:, columns]
        rows[active] = np.where(is_sampled, samples, rows[active])
    return backend.asarray(rows)
