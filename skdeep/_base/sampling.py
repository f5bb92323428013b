"""Validate the arguments of `sample`, run its chains, and enforce the table's rules."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_array

from skdeep._backends import ABSENT, Array
from skdeep._base.fitted_model import FittedModel
from skdeep._base.objective import check_has_likelihood
from skdeep._base.scoring import get_training_states
from skdeep._mcmc.sampler import Sampler
from skdeep._model.boltzmann_machine import Stack
from skdeep._model.imputation import impute_by_mean_field
from skdeep._model.multi_prediction import sample_sequentially
from skdeep._preprocessing.arrays import has_missing_values, iter_blocks, to_dense
from skdeep._preprocessing.cells import as_frame
from skdeep._preprocessing.reading import read_cells
from skdeep._preprocessing.rules import select_resampled
from skdeep._preprocessing.type_inference import find_column_indices
from skdeep._preprocessing.writing import make_valid
from skdeep._typing import MatrixLike, Seed
from skdeep._validation import (
    BOOLEAN,
    NONE,
    POSITIVE_COUNT,
    check_size,
    draw_seed,
    integer,
)

_CHUNK_SIZE = 2**16  # rows whose units are held at a time
# An entry that violates a rule is resampled given the hidden layer, this many times
# alone and then as often with the rule's other columns. Then its chain is replaced.
_RESAMPLING_COUNT = 50
_MAX_FREE_ATTEMPTS, _MAX_CONDITIONAL_ATTEMPTS = 20, 3


class SamplingParams(NamedTuple):
    n_samples: int | None
    n_steps: int | None
    n_temperatures: int
    mean: bool
    random_state: Seed


def to_rows(model: FittedModel, rows: MatrixLike | Mapping) -> MatrixLike:
    """Return one row, or a dict of columns, as a table; other columns hold None."""
    if not isinstance(rows, Mapping):
        if as_frame(rows) is None and np.ndim(rows) == 1:
            return (
                [rows] if isinstance(rows, list | tuple) else np.reshape(rows, (1, -1))
            )
        return rows
    arrays = [np.atleast_1d(np.asarray(value, object)) for value in rows.values()]
    table = np.full(
        (max(map(len, arrays), default=1), model.encoder.column_count), None
    )
    indices = find_column_indices(rows, model.encoder.column_names, "visible")
    for index, values in zip(indices, arrays, strict=True):
        if len(values) not in (1, len(table)):
            raise ValueError(
                f"visible has {len(values)} values for column "
                f"{model.encoder.column_names[index]!r}, but {len(table)} for another."
            )
        table[:, index] = values
    return table


def check_condition(
    model: FittedModel, name: str, argument: MatrixLike | Mapping
) -> np.ndarray:
    """Return the argument ``init``, ``visible`` or ``top`` of `sample` as numbers."""
    rows = to_rows(model, argument)
    if isinstance(argument, Mapping):
        return read_cells(np.asarray(rows), model.encoder.columns)
    shape = np.shape(rows)
    width = model.layer_sizes[-1] if name == "top" else model.encoder.column_count
    if len(shape) == 2 and shape[1] != width:
        raise ValueError(f"{name} has {shape[1]} columns, but needs {width}.")
    if name != "top":
        values = to_dense(model.check_rows(rows, raise_on_unknown=name == "init"))
        if name == "init" and has_missing_values(values):
            raise ValueError(
                "init contains NaN. To sample missing values given the observed ones, "
                "pass the rows as visible instead."
            )
        return values
    values = check_array(rows, ensure_all_finite="allow-nan", input_name=name)
    units = model.parameters[-1].units[-1]
    if ((values < units.low) | (values > units.high)).any():
        raise ValueError(f"top must hold values from 0 to {units.high:g}, or NaN.")
    return values


class _ChainSource:
    """Draws visible units given the hidden layer of Markov chains."""

    def __init__(
        self,
        model: FittedModel,
        stack: Stack,
        conditions: list[str],
        count: int,
        params: SamplingParams,
    ) -> None:
        states = get_training_states(model, stack[-1])
        self.sampler = Sampler(
            stack, states, count, params.n_steps, params.n_temperatures
        )
        self.machine, self.returns_means = stack[0], params.mean

    def sample_units(
        self, count: int, conditions: dict[str, Array]
    ) -> tuple[np.ndarray, Array]:
        """Return visible units, and for each row the state that resampling needs."""
        hidden = self.sampler.sample_hidden(count, **conditions)
        return self.resample_units(hidden, ABSENT), hidden

    def resample_units(self, hidden: Array, kept: np.ndarray) -> np.ndarray:
        """Given ``hidden``, the columns are independent of those that are ``kept``."""
        machine, sample = self.machine, not self.returns_means
        visible = machine.compute_conditional(0, None, hidden, None, sample)[-1]
        return machine.backend.to_numpy(visible)


class _SequentialSource:
    """The same operations for a model that was trained by multi-prediction."""

    def __init__(
        self,
        model: FittedModel,
        stack: Stack,
        conditions: list[str],
        count: int,
        params: SamplingParams,
    ) -> None:
        if conditions != ["visible"] or params.n_steps or params.n_temperatures > 1:
            subject = (
                "sample without visible, or with init, top, n_steps or n_temperatures,"
            )
            check_has_likelihood(model.estimator, subject, ValueError)
        self.machine, self.encoder = stack[0], model.encoder
        self.fill = impute_by_mean_field if params.mean else sample_sequentially

    def sample_units(
        self, count: int, conditions: dict[str, Array]
    ) -> tuple[np.ndarray, Array]:
        backend = self.machine.backend
        visible = self.fill(self.machine, conditions["visible"])
        return backend.copy_to_host(visible), backend.zeros(count, 1)

    def resample_units(self, hidden: Array, kept: np.ndarray) -> np.ndarray:
        visible = self.machine.backend.asarray(self.encoder.encode(kept, np.float32))
        return self.sample_units(len(kept), {"visible": visible})[0]


class RowSampler:
    """Draws valid rows as numbers. A condition has one row, or one for each sample."""

    def __init__(
        self,
        model: FittedModel,
        conditions: dict[str, np.ndarray],
        params: SamplingParams,
    ) -> None:
        stack, sizes, count = model.create_stack(), model.layer_sizes, params.n_samples
        if count is None:
            count = max(map(len, conditions.values()), default=1)
        POSITIVE_COUNT.check("n_samples", count)
        (POSITIVE_COUNT | NONE).check("n_steps", params.n_steps)
        integer(1, 1000).check("n_temperatures", params.n_temperatures)
        BOOLEAN.check("mean", params.mean)
        check_size(count * max(sizes[0], sum(stack[-1].sizes)), f"n_samples={count:,}")
        self.conditions = {}
        for name, rows in conditions.items():
            if len(rows) not in (1, count):
                raise ValueError(
                    f"{name} has {len(rows)} rows, but n_samples is {count}."
                )
            self.conditions[name] = np.broadcast_to(rows, (count, rows.shape[1]))

        self.encoder, self.backend, self.count = model.encoder, stack[0].backend, count
        self.dtype = (
            np.dtype(float) if self.encoder.columns else model.get_result_dtype()
        )
        self.block_width = 2 * max(sizes) * params.n_temperatures
        self.returns_means = params.mean
        self.backend.seed(seed := draw_seed(params.random_state))
        self.rng = np.random.default_rng(seed)
        is_sequential = stack[0].sweep_count > 0
        self.source = (_SequentialSource if is_sequential else _ChainSource)(
            model, stack, list(conditions), count, params
        )

    def sample_rows(self) -> np.ndarray:
        values = np.empty((self.count, self.encoder.column_count), self.dtype)
        pending = np.arange(self.count)
        for _ in range(
            _MAX_CONDITIONAL_ATTEMPTS if self.conditions else _MAX_FREE_ATTEMPTS
        ):
            chunks = np.split(pending, range(_CHUNK_SIZE, len(pending), _CHUNK_SIZE))
            pending = np.concatenate(
                [self._sample_chunk(values, chunk) for chunk in chunks]
            )
            if not len(pending):
                return values
        if (
            "visible" in self.conditions
        ):  # a clamped value may be beyond the model's range
            self.encoder.enforce_order(values, self.conditions["visible"])
        return values

    def _sample_chunk(self, values: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Write ``values[indices]``, and return those that still violate a rule."""
        visible, hidden, rules = [], [], self.encoder.rules
        for block in iter_blocks(len(indices), self.block_width):
            arguments = {}
            for name, rows in self.conditions.items():
                rows = rows[indices[block]]
                units = (
                    rows
                    if name == "top"
                    else to_dense(self.encoder.encode(rows, np.float32))
                )
                arguments[name] = self.backend.asarray(units)
            units, states = self.source.sample_units(
                block.stop - block.start, arguments
            )
            visible.append(units)
            hidden += [states] if rules else []
        values[indices] = self._decode(
            np.concatenate(visible, dtype=self.dtype), indices
        )
        if self.returns_means or not rules:
            return indices[:0]
        states, clamped = self.backend.xp.concat(hidden), self.conditions.get("visible")
        for iteration in range(2 * _RESAMPLING_COUNT + 1):
            located = self.encoder.locate_levels(rows := values[indices])
            is_free = (
                np.ones(rows.shape, bool)
                if clamped is None
                else np.isnan(clamped[indices])
            )
            mask = select_resampled(
                rules, located, is_free, iteration >= _RESAMPLING_COUNT
            )
            invalid = np.flatnonzero(mask.any(axis=1))
            indices, states = indices[invalid], states[self.backend.as_indices(invalid)]
            if not len(invalid) or iteration == 2 * _RESAMPLING_COUNT:
                break
            kept = np.where(mask[invalid], np.nan, rows[invalid])
            units = self.source.resample_units(states, kept)
            proposed = self._decode(units.astype(self.dtype), indices)
            values[indices] = np.where(mask[invalid], proposed, rows[invalid])
        return indices

    def _decode(self, visible: np.ndarray, indices: np.ndarray) -> np.ndarray:
        encoder = self.encoder
        values = (
            encoder.decode_means(visible)
            if self.returns_means
            else encoder.decode_states(visible, self.rng)
        )
        values = make_valid(values, encoder.columns)
        if (clamped := self.conditions.get("visible")) is not None:
            np.copyto(values, clamped[indices], where=~np.isnan(clamped[indices]))
        return values
