"""The mixin of classifiers: class labels, unlabeled rows and predictions."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.metrics import accuracy_score
from sklearn.utils import check_consistent_length, compute_class_weight

from skdeep._backends import Array
from skdeep._base.linear_model import (
    LinearModel,
    fit_logistic_regression,
    fit_logit_weights,
)
from skdeep._base.predictor import PREDICTOR_CONSTRAINTS, PredictorMixin
from skdeep._preprocessing.targets import (
    Marker,
    check_any_labeled,
    check_class_labels,
    require_targets,
)
from skdeep._training.context import FitContext
from skdeep._typing import Matrix, MatrixLike
from skdeep._validation import Constraint, one_of, real

_WEIGHT_DICT = Constraint(
    lambda value: (
        isinstance(value, Mapping) and all(map(real(0).accepts, value.values()))
    ),
    "a dict from classes to weights",
)
CLASSIFIER_CONSTRAINTS = PREDICTOR_CONSTRAINTS | frozendict(
    class_weight=one_of("balanced", None) | _WEIGHT_DICT
)


class LabelsMixin(PredictorMixin):
    """A model of class labels, some of which may be missing."""

    unlabeled: Marker
    class_weight: Mapping | str | None

    def _compute_class_weights(
        self, context: FitContext, weights: np.ndarray | None
    ) -> np.ndarray | None:
        """Return each row's factor from ``class_weight``."""
        if not self.class_weight:
            return None
        targets, is_labeled = context.targets, context.is_labeled
        assert isinstance(targets, sparse.csr_array)
        labels, options = self.classes_, {}
        if self.class_weight == "balanced":
            if context.is_incremental:
                raise ValueError(
                    "class_weight='balanced' needs all the labels, which partial_fit "
                    "does not have. Pass a dict, as from "
                    "sklearn.utils.compute_class_weight."
                )
            labels = self.classes_[targets.indices]
            options["sample_weight"] = None if weights is None else weights[is_labeled]
        per_class = compute_class_weight(
            self.class_weight, classes=self.classes_, y=labels, **options
        )
        per_row = np.ones(len(is_labeled))
        per_row[is_labeled] = per_class[targets.indices]
        if not per_row.any():
            raise ValueError("class_weight gives every row a weight of zero.")
        return per_row

    def _begin_training(self, context: FitContext) -> None:
        # `partial_fit` keeps any linear model from an earlier `fit`.
        if not (
            context.is_incremental and context.epoch_count and self.stack_linear_model
        ):
            self._set_stacking(None)

    def _end_training(self, context: FitContext) -> None:
        if not self._is_stacked(context):
            return
        training, validation = context.split_rows(
            self._validates_stacking(context), with_targets=True
        )
        linear, logits = fit_logistic_regression(training), []
        if validation:
            logits = [
                self._predict_with_network(validation),
                linear.predict(validation),
            ]
            linear = fit_logistic_regression(training.concatenate(validation))
        network_weight, weight = fit_logit_weights(logits, validation).tolist()
        linear = LinearModel(weight * linear.coef, weight * linear.intercept)
        self._set_stacking(linear, network_weight)

    def _check_labels(self, y: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
        return check_class_labels(require_targets(self, y), self.unlabeled)

    def _encode_targets(
        self, y: ArrayLike | None, row_count: int, reset: bool
    ) -> Matrix:
        """Return sparse one-hot rows, which are empty for unlabeled rows."""
        is_labeled, labels = self._check_labels(y)
        check_consistent_length(range(row_count), is_labeled)
        if reset:
            check_any_labeled(is_labeled, self.unlabeled)
            self.classes_ = np.unique(self.__dict__.pop("_declared_classes", labels))
            if len(self.classes_) < 2:
                raise ValueError(
                    "A classifier needs two classes or more, but y has one class: "
                    f"{self.classes_}."
                )
        if len(unknown := np.setdiff1d(labels, self.classes_)):
            raise ValueError(f"y has the labels {unknown}, not among {self.classes_}.")
        indices = np.flatnonzero(is_labeled), np.searchsorted(self.classes_, labels)
        ones = np.ones(len(labels), np.float32)
        return sparse.csr_array((ones, indices), shape=(row_count, len(self.classes_)))

    def predict_log_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the logarithm of `predict_proba`, without underflow.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        model = self._get_fitted_model()
        X = model.check_rows(X)
        dtype = model.get_result_dtype(X)
        stack = model.create_stack(dtype)

        def normalize(visible: Array) -> list[Array]:
            logits = self._compute_output(stack, visible)
            return [logits - stack[0].backend.log_sum_exp(logits)[:, None]]

        # A label RBM computes its hidden layer once for each class.
        width = len(self.classes_) * model.layer_sizes[-2] // 4
        return model.map_rows(
            normalize, X, stack, dtype, accepts_sparse=True, min_width=width
        )[0]

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return each class's probability.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        indices = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[indices]

    def score(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the accuracy on the labeled rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        float
        """
        predicted, (is_labeled, labels) = self.predict(X), self._check_labels(y)
        check_consistent_length(predicted, is_labeled, sample_weight)
        check_any_labeled(is_labeled, self.unlabeled)
        weights = (
            None if sample_weight is None else np.asarray(sample_weight)[is_labeled]
        )
        return float(
            accuracy_score(labels, predicted[is_labeled], sample_weight=weights)
        )
