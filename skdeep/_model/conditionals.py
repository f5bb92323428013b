"""The distribution of one column given the rest of its row.

Given all other units of the even layers, it is exact: the first hidden layer is summed
out at each state of the column. Missing values, and a DBM's even hidden layers, are
marginalized by averaging that distribution over Gibbs samples of them. A machine that
was trained by multi-prediction gives the distribution directly.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from math import log
from typing import NamedTuple

import numpy as np

from skdeep._backends import Array
from skdeep._model.boltzmann_machine import BoltzmannMachine, get_neighbors
from skdeep._model.imputation import (
    create_clamp,
    get_initial_visible,
    impute_by_mean_field,
    iter_clamped_sweeps,
)
from skdeep._model.mean_field import propagate_up
from skdeep._model.multi_prediction import predict_visible
from skdeep._model.quadrature import Quadrature, create_quadratures

# Quantiles need more knots than a normalizer does, and one column can afford them.
_SCORE_RESOLUTION, _DISTRIBUTION_RESOLUTION = 1, 8
# The sweeps of each chain whose states are used.
_SCORE_SWEEPS, _DISTRIBUTION_SWEEPS = range(7, 8), range(7, 20, 4)
# The number of chains is the budget over the number of weights.
_CHAIN_BUDGET, _MIN_CHAIN_COUNT, _MAX_CHAIN_COUNT = 2**18, 8, 64
# The columns of a batch share their chains, which keeps the cost linear in the width.
# Those chains ignore the whole batch, so in a wider table they omit some evidence.
_MAX_BATCH_COUNT = 16
_CHUNK_ENTRIES = 2**18  # of the hidden fields that are held at a time

# From a column and its states, as (rows or 1, states, units), to their unnormalized
# log-densities without the base measure, as (rows, states).
type LogitFunction = Callable[[Quadrature, Array], Array]


class Conditional(NamedTuple):
    """A column's distribution in each row, as NumPy arrays."""

    quadrature: Quadrature
    origins: np.ndarray  # (rows,), added to the knots and edges of an unbounded unit
    log_densities: np.ndarray  # (rows, knots)
    observed_log_densities: np.ndarray  # (rows,), at each row's own state


class _Component(NamedTuple):
    """One term of the mixture that is the conditional distribution of some rows."""

    row_indices: np.ndarray
    log_weight: float
    compute_logits: LogitFunction


def _sum_out_hidden(
    machine: BoltzmannMachine,
    visible: Array,
    hidden_field: Array,
    column: Quadrature,
    states: Array,
) -> Array:
    """A `LogitFunction` for complete rows, which cause ``hidden_field``."""
    backend, xp = machine.backend, machine.backend.xp
    weights, bias = machine.weights[0][column.span], machine.biases[0][column.span]
    own_states = backend.copy(visible[:, column.span])
    cavity_field = backend.affine(own_states, -weights, hidden_field)[:, None]
    chunk_size, parts = max(_CHUNK_ENTRIES // (len(visible) * machine.sizes[1]), 1), []
    for start in range(0, states.shape[1], chunk_size):
        chunk = states[:, start : start + chunk_size]
        inputs = backend.affine(backend.copy(chunk).reshape(-1, len(bias)), weights)
        fields = cavity_field + inputs.reshape(*chunk.shape[:2], -1)
        sums = machine.units[1].log_normalizer(
            backend, fields.reshape(-1, machine.sizes[1])
        )
        parts.append(sums.reshape(len(visible), -1))
    return xp.concat(parts, axis=1) + backend.sum_rows(states * bias)


def compute_initial_means(machine: BoltzmannMachine, visible: Array) -> Array:
    """Return rows in which each NaN is a mean from which inference can start.

    A missing group of units gets its mean given the observed columns, with the other
    missing ones at their marginal means. From its own marginal it could contradict the
    row, and leave the hidden layer in an improbable mode for hundreds of sweeps.
    """
    backend = machine.backend
    filled = create_clamp(backend, visible)(get_initial_visible(machine))
    indices = [
        i for i, (_, ramps) in enumerate(machine.units[0].columns) if len(ramps) > 1
    ]
    if not indices:
        return filled
    above = get_neighbors(propagate_up([machine], filled), 1)[1]
    field, means = machine.compute_field(1, filled, above), backend.copy(filled)
    is_missing = np.isnan(backend.to_numpy(visible))
    for column in create_quadratures(machine, _SCORE_RESOLUTION, indices):
        if len(rows := np.flatnonzero(is_missing[:, column.span.start])):
            rows, knots = backend.as_indices(rows), backend.asarray(column.knots[None])
            logits = _sum_out_hidden(machine, filled[rows], field[rows], column, knots)
            column_means = column.compute_means(backend.to_numpy(logits))
            means[rows, column.span] = backend.asarray(column_means)
    return means


def _iter_components(
    machine: BoltzmannMachine, visible: Array, masked: Array, kept: range
) -> Iterator[_Component]:
    """Yield the mixture for the columns that ``masked`` replaces by NaN in ``visible``.

    ``kept`` selects the sweeps of each chain. This is the only step that depends on
    the method of inference.
    """
    backend = machine.backend
    if machine.sweep_count:
        field = predict_visible(machine, masked).field[:, None]
        yield _Component(
            np.arange(len(visible)),
            0.0,
            lambda column, states: backend.sum_rows(states * field[..., column.span]),
        )
        return
    is_exact = ~np.isnan(backend.to_numpy(visible)).any(axis=1) & (len(machine) == 2)

    def bind_rows(rows: Array, above: Array | None) -> LogitFunction:
        field = machine.compute_field(1, rows, above)
        return partial(_sum_out_hidden, machine, rows, field)

    if len(indices := np.flatnonzero(is_exact)):
        rows = visible[backend.as_indices(indices)]
        yield _Component(indices, 0.0, bind_rows(rows, None))
    if not len(indices := np.flatnonzero(~is_exact)):
        return
    clamp = create_clamp(backend, visible[backend.as_indices(indices)])
    masked = masked[backend.as_indices(indices)]
    initial = compute_initial_means(machine, masked)
    chain_count = _CHAIN_BUDGET // machine.weight_count
    chain_count = min(max(chain_count, _MIN_CHAIN_COUNT), _MAX_CHAIN_COUNT)
    log_weight = -log(chain_count * len(kept))
    backend.seed(0)
    backend.use_common_random_numbers = True
    for _ in range(chain_count):
        sweeps = iter_clamped_sweeps(machine, masked, initial)
        for _, states in islice(sweeps, kept.start, kept.stop, kept.step):
            compute_logits = bind_rows(clamp(states[0]), get_neighbors(states, 1)[1])
            yield _Component(indices, log_weight, compute_logits)
    backend.use_common_random_numbers = False


def _evaluate_states(
    machine: BoltzmannMachine, component: _Component, column: Quadrature, states: Array
) -> np.ndarray:
    """Return the unnormalized log-densities of ``states``, on the host."""
    backend, logits = machine.backend, component.compute_logits(column, states)
    flattened = states.reshape(-1, states.shape[2])
    log_bases = backend.zeros(len(flattened)) + column.units.log_base(
        backend, flattened
    )
    return backend.to_numpy(logits + log_bases.reshape(states.shape[:2]))


def _infer_batch(
    machine: BoltzmannMachine,
    visible: Array,
    columns: Sequence[Quadrature],
    sweeps: range,
) -> list[Conditional]:
    """Return each column's distribution given all the other observed columns."""
    backend, row_count = machine.backend, len(visible)
    masked = backend.copy(visible)
    for column in columns:
        masked[:, column.span] = np.nan
    origins = np.zeros((row_count, len(columns)), backend.numpy_dtype)
    if relative := [i for i, column in enumerate(columns) if column.is_relative]:
        means = backend.to_numpy(impute_by_mean_field(machine, masked))
        origins[:, relative] = means[:, [columns[i].span.start for i in relative]]

    totals = [np.full((row_count, len(c.knots) + 1), -np.inf) for c in columns]
    observed = backend.xp.where(backend.xp.isnan(visible), 0.0, visible)
    for component in _iter_components(machine, visible, masked, sweeps):
        indices = component.row_indices
        for column, origin, total in zip(columns, origins.T, totals, strict=True):
            shifts = origin[indices, None, None] if column.is_relative else 0
            knots = backend.asarray(column.knots[None] + shifts)
            own_states = observed[backend.as_indices(indices), None, column.span]
            logits = np.hstack(
                [
                    _evaluate_states(machine, component, column, states)
                    for states in (knots, own_states)
                ]
            )
            logits -= column.compute_log_normalizers(logits)[:, None]
            total[indices] = np.logaddexp(total[indices], logits + component.log_weight)
    return [
        Conditional(column, origin, total[:, :-1], total[:, -1])
        for column, origin, total in zip(columns, origins.T, totals, strict=True)
    ]


def infer_column(machine: BoltzmannMachine, visible: Array, index: int) -> Conditional:
    """Return the distribution of column ``index``, whose own units are ignored."""
    (column,) = create_quadratures(machine, _DISTRIBUTION_RESOLUTION, [index])
    visible = machine.backend.copy(visible)
    visible[:, column.span] = 0  # a NaN would make every row incomplete
    return _infer_batch(machine, visible, [column], _DISTRIBUTION_SWEEPS)[0]


def compute_log_conditionals(machine: BoltzmannMachine, visible: Array) -> np.ndarray:
    """Return log p(a column's units | the other observed columns), as (rows, columns).

    It is NaN where the column is missing.
    """
    columns = create_quadratures(machine, _SCORE_RESOLUTION)
    result = np.empty((len(visible), len(columns)))
    for start in range(min(_MAX_BATCH_COUNT, len(columns))):
        batch = slice(start, None, _MAX_BATCH_COUNT)
        conditionals = _infer_batch(machine, visible, columns[batch], _SCORE_SWEEPS)
        result.T[batch] = [each.observed_log_densities for each in conditionals]
    first_units = machine.backend.to_numpy(visible)[:, [c.span.start for c in columns]]
    return np.where(np.isnan(first_units), np.nan, result)
