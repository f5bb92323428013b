"""A read-only view of a fitted estimator, which every inference method starts from."""

from collections.abc import Callable
from copy import replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import BaseEstimator

from skdeep._backends import Array, make_backend
from skdeep._base.objective import check_has_likelihood
from skdeep._model.boltzmann_machine import BoltzmannMachine, Parameters, Stack, States
from skdeep._model.conditionals import compute_initial_means
from skdeep._model.imputation import create_clamp, impute_by_gibbs, impute_by_mean_field
from skdeep._model.multi_prediction import predict_visible
from skdeep._preprocessing.arrays import (
    get_float_dtype,
    has_missing_values,
    iter_blocks,
    to_dense,
)
from skdeep._preprocessing.mismatch import warn_of_mismatch
from skdeep._preprocessing.ratings import read_nonzero_entries
from skdeep._preprocessing.schema import Column
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._preprocessing.validation import check_rows
from skdeep._preprocessing.writing import make_valid
from skdeep._training.state import Stage
from skdeep._typing import Matrix, MatrixLike
from skdeep._validation import NONE, NONNEGATIVE_COUNT

# The kernels skip zeros faster than SciPy's sparse product, except below this density.
_MAX_SPARSE_DENSITY = 0.02
_MIN_EXPANDED_HEIGHT = 512  # amortizes the encoder's Python call for each column


def _infer_missing(
    machine: BoltzmannMachine, visible: Array, n_steps: int | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the visible means and, if each unit has a single field, those fields."""
    backend = machine.backend
    if machine.sweep_count:
        prediction = predict_visible(machine, visible)
        means = create_clamp(backend, visible)(prediction.mean)
        return backend.to_numpy(means), backend.to_numpy(prediction.field)
    initial = compute_initial_means(machine, visible)
    if n_steps == 0:
        return backend.to_numpy(impute_by_mean_field(machine, visible, initial)), None
    return backend.to_numpy(impute_by_gibbs(machine, visible, initial, n_steps)), None


@dataclass
class FittedModel:
    """The machines and the input encoding that an estimator's attributes describe.

    Each call of a public method builds a new one. Assigned weights therefore take
    effect, and threads share no state.
    """

    estimator: BaseEstimator  # for the validation of feature names
    device: str
    parameters: list[Parameters]  # of each machine in the stack
    stages: list[Stage]  # the last ones belong to those machines
    stored_encoder: TableEncoder
    input_offset: ArrayLike
    input_scale: ArrayLike

    @cached_property
    def encoder(self) -> TableEncoder:
        first, stored = self.parameters[0], self.stored_encoder
        units, width = first.units[0], len(first.weights[0])
        offset, scale = (
            np.asarray(self.input_offset, float),
            np.asarray(self.input_scale, float),
        )
        if offset.shape != (width,):  # the weights were assigned, not trained
            return TableEncoder.create_identity(units, width)
        return replace(stored, units=units, offset=offset, scale=scale)

    @property
    def layer_sizes(self) -> list[int]:
        """The number of units in each layer, starting with the visible one."""
        shapes = [np.shape(w) for part in self.parameters for w in part.weights]
        return [shapes[0][0], *(shape[1] for shape in shapes)]

    def get_result_dtype(self, X: Matrix | None = None) -> np.dtype:
        """Return the more precise of the float types of the weights and of ``X``."""
        dtype = get_float_dtype(np.asarray(self.parameters[0].weights[0]))
        return dtype if X is None else np.promote_types(dtype, get_float_dtype(X))

    def create_stack(self, dtype: DTypeLike = np.float32) -> Stack:
        """Return the machines on a new backend."""
        backend = make_backend(self.device, dtype)
        stack = [parameters.to_machine(backend) for parameters in self.parameters]
        for machine, stage in zip(stack[::-1], self.stages[::-1], strict=False):
            means = stage.likelihood.means if stage.likelihood else []
            # Assigned weights may have other sizes than the trained ones.
            if means and len(means[0]) == machine.sizes[0]:
                machine.visible_means = backend.asarray(means[0])
            if stage.sweep_count and [*map(len, means)] == machine.sizes:
                machine.offsets = [*map(backend.asarray, means)]
                machine.sweep_count = stage.sweep_count
        return stack

    def check_rows(
        self, X: MatrixLike, *, warn: bool = True, raise_on_unknown: bool = False
    ) -> Matrix:
        """Validate ``X`` against the training data, and return it as numbers."""
        X = check_rows(self.estimator, X, self.encoder)
        if X.shape[1] != self.encoder.column_count:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self.estimator).__name__} is "
                f"expecting {self.encoder.column_count} features as input."
            )
        low, high = self.encoder.rating_range or (0, 0)
        if not (isinstance(X, np.ndarray) or low <= 0 <= high):  # 0 is not a rating
            X = read_nonzero_entries(X)
        if raise_on_unknown and self.encoder.category_indices:
            self.encoder.check_known(to_dense(X))
        if warn:
            warn_of_mismatch(X, self.encoder)
        return X

    def map_rows(
        self,
        function: Callable[[Array], States],
        X: Matrix,
        stack: Stack,
        dtype: DTypeLike,
        *,
        accepts_sparse: bool = False,
        accepts_missing: bool = False,
        is_encoded: bool = False,
        min_width: int = 0,
    ) -> list[np.ndarray]:
        """Apply ``function`` to blocks of visible units, and concatenate each result.

        Unless it ``accepts_missing``, missing values are first imputed by mean field.
        After multi-prediction training, ``function`` gets the input of the last sweep.
        ``min_width`` is the width of its largest temporary array, if that is no layer.
        """
        backend, encoder, (row_count, width) = stack[0].backend, self.encoder, X.shape
        is_sparse = accepts_sparse and self.device == "cpu"
        is_sparse &= X.size < _MAX_SPARSE_DENSITY * row_count * width
        is_sparse = is_sparse and not (encoder.has_offset or encoder.expansion)
        sizes = [size for machine in stack for size in machine.sizes][is_sparse:]
        results: list[np.ndarray] = []
        min_height = _MIN_EXPANDED_HEIGHT if encoder.expansion else 0
        for block in iter_blocks(row_count, max(*sizes, min_width), min_height):
            rows = (
                X[block]
                if is_encoded
                else encoder.encode(X, backend.numpy_dtype, block)
            )
            # The encoder returns a view only of rows that it has found to have no NaN.
            is_view = isinstance(X, np.ndarray) and np.may_share_memory(rows, X)
            if stack[0].sweep_count and not (accepts_missing or is_encoded):
                visible = backend.asarray(to_dense(rows))
                visible = predict_visible(stack[0], visible).states[0]
            elif not (accepts_missing or is_view) and has_missing_values(rows):
                visible = impute_by_mean_field(
                    stack[0], backend.asarray(to_dense(rows))
                )
            else:
                visible = backend.as_operand(rows if is_sparse else to_dense(rows))
            outputs = [backend.to_numpy(output) for output in function(visible)]
            if not results:
                results = [np.empty((row_count, *a.shape[1:]), dtype) for a in outputs]
            for result, output in zip(results, outputs, strict=True):
                result[block] = output
        return results

    def map_to_columns(
        self, function: Callable[[Stack, Array], Array], X: Matrix
    ) -> np.ndarray:
        """Map visible units to visible means by ``function``, and decode them."""
        stack, dtype = self.create_stack(), self.get_result_dtype(X)

        def decode(visible: Array) -> list[Array]:
            means = stack[0].backend.to_numpy(function(stack, visible))
            return [self.encoder.decode_means(means.astype(dtype))]

        return self.map_rows(decode, X, stack, dtype)[0]

    def impute_rows(
        self, X: Matrix, n_steps: int | None, columns: list[Column] | None
    ) -> np.ndarray:
        """Return validated rows with each NaN imputed, and valid for ``columns``."""
        (NONNEGATIVE_COUNT | NONE).check("n_steps", n_steps)
        if n_steps:
            check_has_likelihood(self.estimator, f"n_steps={n_steps}", ValueError)
        rows, machine = (
            np.array(to_dense(X), get_float_dtype(X)),
            self.create_stack()[0],
        )
        incomplete = np.flatnonzero(np.isnan(rows).any(axis=1))
        for block in iter_blocks(len(incomplete), max(self.layer_sizes)):
            observed = rows[incomplete[block]]
            visible = machine.backend.asarray(self.encoder.encode(observed, np.float32))
            means, field = _infer_missing(machine, visible, n_steps)
            means = means.astype(self.get_result_dtype(X))
            imputed = make_valid(
                self.encoder.decode_imputed(means, observed, field), columns
            )
            self.encoder.enforce_order(imputed, observed)
            rows[incomplete[block]] = np.where(np.isnan(observed), imputed, observed)
        return rows

    def without_clipping(self) -> FittedModel:
        return replace(
            self, stored_encoder=replace(self.stored_encoder, outlier_bounds=None)
        )
