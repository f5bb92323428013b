"""Queries of a fitted model about one column given the rest of its row."""

from collections.abc import Callable, Hashable
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from skdeep._backends import Array
from skdeep._base.column_distribution import (
    ColumnDistribution,
    create_distribution,
    list_discrete_values,
)
from skdeep._base.fitted_model import FittedModel
from skdeep._model.boltzmann_machine import BoltzmannMachine
from skdeep._model.conditionals import compute_log_conditionals, infer_column
from skdeep._model.quadrature import list_column_units
from skdeep._preprocessing.arrays import iter_blocks, to_dense
from skdeep._preprocessing.cells import as_frame, get_library
from skdeep._preprocessing.column_codes import CategoricalCode, OrderedCode
from skdeep._preprocessing.schema import Column
from skdeep._preprocessing.type_inference import find_column_indices
from skdeep._preprocessing.validation import mask_column
from skdeep._preprocessing.writing import UserTable, make_valid, to_items, write_table
from skdeep._typing import Matrix, MatrixLike
from skdeep._validation import Constraint, real, sequence_of

_COLUMN = Constraint(
    lambda value: isinstance(value, Hashable), "one column's name or index"
)
_QUANTILES = sequence_of(real(0, 1, "()"))
_MIN_BLOCK_WIDTH = 512  # a column may have more knots than a small layer has units


def _map_blocks(
    model: FittedModel,
    X: Matrix,
    function: Callable[[BoltzmannMachine, Array, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Apply ``function`` to the first machine, and a block's units and numbers."""
    machine, results = model.create_stack()[0], []
    for block in iter_blocks(X.shape[0], max(*machine.sizes, _MIN_BLOCK_WIDTH)):
        rows = to_dense(X[block]).astype(float)
        visible = machine.backend.asarray(model.encoder.encode(rows, np.float32))
        results.append(function(machine, visible, rows))
    return np.concatenate(results)


def compute_cell_log_likelihoods(model: FittedModel, X: Matrix) -> np.ndarray:
    """Return log p(cell | the other observed cells of its row), for validated rows.

    Each is a probability or a density in the input's units, as in `score_samples`, and
    is NaN for a missing cell. A DBN uses its first RBM.
    """
    model = model.without_clipping()  # an outlier must get the score of its true value
    encoder = model.encoder
    log_scales = encoder.log_scales[encoder.first_units]

    def score_block(
        machine: BoltzmannMachine, visible: Array, rows: np.ndarray
    ) -> np.ndarray:
        scores = compute_log_conditionals(machine, visible) - log_scales
        scores[encoder.find_unknown(rows)] = 0
        return scores + encoder.compute_cell_log_corrections(rows)

    return _map_blocks(model, X, score_block)


class ColumnQuery:
    """Predicts the distribution of one column, in the container of the input."""

    def __init__(self, model: FittedModel, column: Hashable) -> None:
        _COLUMN.check("column", column)
        self.model, encoder = model, model.encoder
        (self.index,) = find_column_indices([column], encoder.column_names, "column")
        self.code, self.column = encoder.codes[self.index], Column(self.index, "")
        if encoder.columns:
            self.column = encoder.columns[self.index]

    def _map_distributions(
        self,
        X: MatrixLike,
        function: Callable[[ColumnDistribution, np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Apply ``function`` to each block's distributions and observed values."""
        encoder, index = self.model.encoder, self.index

        def query_block(
            machine: BoltzmannMachine, visible: Array, rows: np.ndarray
        ) -> np.ndarray:
            rows[:, index], conditional = np.nan, infer_column(machine, visible, index)
            return function(
                create_distribution(encoder, index, conditional, rows), rows
            )

        rows = self.model.check_rows(mask_column(X, encoder, index))
        return _map_blocks(self.model, rows, query_block)

    def _make_valid(self, values: np.ndarray) -> np.ndarray:
        columns = [self.column] if self.model.encoder.columns else None
        return make_valid(values.reshape(-1, 1).copy(), columns).reshape(values.shape)

    def _list_values(self) -> np.ndarray:
        encoder = self.model.encoder
        units, _ = list_column_units(encoder.units, encoder.column_count)[self.index]
        if (values := list_discrete_values(encoder, self.index, units.levels)) is None:
            raise ValueError(
                f"Column {self.column.name!r} is numeric, so it has no categories. Use "
                "predict_column_quantiles, or request 'categorical' in visible_units."
            )
        return values

    def get_categories(self) -> np.ndarray:
        return to_items(np.unique(self._make_valid(self._list_values())), self.column)

    def predict_proba(self, X: MatrixLike) -> UserTable:
        values = self._list_values()
        probabilities = self._map_distributions(
            X, lambda distribution, _: distribution.compute_probabilities(values)
        )
        # Both states of the unit of a constant column stand for its one value.
        starts = np.unique(self._make_valid(values), return_index=True)[1]
        probabilities = np.add.reduceat(probabilities, starts, axis=1)
        labels = self.get_categories().tolist()
        return _write_result(probabilities, labels, Column(None, ""), X)

    def predict_quantiles(self, X: MatrixLike, quantiles: ArrayLike) -> UserTable:
        encoder, column, code = self.model.encoder, self.column, self.code
        is_ordered = column.is_ordered or isinstance(code, OrderedCode)
        if isinstance(code, CategoricalCode) or (column.categories and not is_ordered):
            raise ValueError(
                f"Column {column.name!r} has unordered categories, so it has no "
                "quantiles. Use predict_column_proba."
            )
        requested = [quantiles] if isinstance(quantiles, Real) else quantiles
        _QUANTILES.check("quantiles", requested)
        probabilities = np.array(requested, float)
        if len(np.unique(probabilities)) < len(probabilities):
            raise ValueError(f"quantiles must be distinct, got {quantiles!r}.")

        def compute_quantiles(
            distribution: ColumnDistribution, observed: np.ndarray
        ) -> np.ndarray:
            values, rows = (
                distribution.compute_quantiles(probabilities),
                observed.copy(),
            )
            if isinstance(code, OrderedCode):
                values = code.round_to_grid(values)
            values = self._make_valid(values)
            for entries in values.T:  # an observed bound may be beyond the range
                rows[:, self.index] = entries
                encoder.enforce_order(rows, observed)
                entries[:] = rows[:, self.index]
            return values

        values = self._map_distributions(X, compute_quantiles)
        if (frame := as_frame(X)) is None or get_library(frame) != encoder.library:
            column = column._replace(dtype="", declared_categories=None)
        return _write_result(values, probabilities.tolist(), column, X)


def _write_result(
    values: np.ndarray, labels: list, column: Column, X: MatrixLike
) -> UserTable:
    """Return values of ``column`` as an array, or as a labeled frame if X is one."""
    if (frame := as_frame(X)) is None:
        if column.is_number:
            return values
        return to_items(values.ravel(), column).reshape(values.shape)
    library = get_library(frame)
    names = labels if library == "pandas" else map(str, labels)
    columns = [column._replace(name=name) for name in names]
    return write_table(values, library, columns, X)
