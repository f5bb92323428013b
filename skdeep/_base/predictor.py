"""The mixin of predictors, whose network is stacked with a linear model."""

from abc import abstractmethod

import numpy as np

from skdeep._backends import Array
from skdeep._base.linear_model import LinearModel
from skdeep._base.staged_model import ModelMixin
from skdeep._model.boltzmann_machine import Stack
from skdeep._preprocessing.dataset import Dataset
from skdeep._preprocessing.targets import MARKER
from skdeep._training.context import FitContext
from skdeep._validation import BOOLEAN

PREDICTOR_CONSTRAINTS = frozendict(stack_linear_model=BOOLEAN, unlabeled=MARKER)


class PredictorMixin(ModelMixin):
    """The output is ``network_weight_`` times the network's, plus a linear term."""

    stack_linear_model: bool
    linear_coef_: np.ndarray | None
    linear_intercept_: np.ndarray | None
    network_weight_: float

    @abstractmethod
    def _compute_network_output(self, stack: Stack, visible: Array) -> Array:
        """Return logits, or standardized targets."""

    def _is_stacked(self, context: FitContext) -> bool:
        """A linear model needs all rows at once, and cannot use unlabeled ones."""
        is_possible = context.has_sufficient_labels and not context.is_incremental
        return bool(self.stack_linear_model and is_possible)

    def _validates_stacking(self, context: FitContext) -> bool:
        """Whether the stacking weights are fitted on validation rows."""
        has_validation = (
            context.validation_indices is not None and context.can_split_labels
        )
        return has_validation and self._is_stacked(context)

    def _set_stacking(
        self, linear: LinearModel | None, network_weight: float = 1.0
    ) -> None:
        self.linear_coef_, self.linear_intercept_ = linear or (None, None)
        self.network_weight_ = network_weight

    def _get_linear_model(self) -> LinearModel | None:
        coef, intercept = self.linear_coef_, self.linear_intercept_
        return (
            None if coef is None or intercept is None else LinearModel(coef, intercept)
        )

    def _compute_output(self, stack: Stack, visible: Array) -> Array:
        output, backend = self._compute_network_output(stack, visible), stack[0].backend
        if linear := self._get_linear_model():
            coef, intercept = map(backend.asarray, linear)
            bias = self.network_weight_ * backend.cast(output) + intercept
            return backend.affine(visible, coef, bias)
        return output

    def _predict_with_network(self, dataset: Dataset) -> np.ndarray:
        stack = self._get_fitted_model().create_stack()
        blocks = dataset.iter_blocks()
        outputs = (
            self._compute_network_output(stack, batch.values) for batch in blocks
        )
        return np.vstack([stack[0].backend.to_numpy(output) for output in outputs])
