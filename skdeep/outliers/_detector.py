"""Flag the rows and cells to which a Boltzmann machine gives a low probability."""

from dataclasses import KW_ONLY, dataclass
from math import ceil, sqrt
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin, clone
from sklearn.callback import with_callbacks
from sklearn.utils.validation import check_is_fitted

from skdeep._base.callbacks import CallbackDispatcher, route_metadata
from skdeep._base.generative import GenerativeMixin
from skdeep._base.meta_estimator import GenerativeMetaEstimator
from skdeep._base.model import get_fitted_model
from skdeep._base.objective import check_has_likelihood
from skdeep._base.staged_model import fit_as_subtask
from skdeep._preprocessing.arrays import to_dense
from skdeep._preprocessing.cells import as_frame, get_library
from skdeep._preprocessing.sample_weight import apply_sample_weight
from skdeep._preprocessing.schema import Column
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._preprocessing.validation import check_rows
from skdeep._preprocessing.writing import UserTable, write_table
from skdeep._typing import Auto, MatrixLike, Seed
from skdeep._validation import AUTO, Constraints, draw_seed, real
from skdeep.outliers._scoring import OutlierScorer
from skdeep.outliers._training_rows import TrainingRows
from skdeep.rbm._table_rbm import RBM

# The default models train on about this many rows in total, or for the maximum epochs.
_ROW_BUDGET, _MAX_EPOCH_COUNT, _BATCH_SIZE = 100_000, 300, 100
_MAX_FIT_COUNT = 4  # two models, each on all rows and without the validation rows
_FENCE_DISTANCE = 1.5  # Tukey's, in interquartile ranges


@dataclass(eq=False, repr=False)
class BoltzmannOutlierDetector(OutlierMixin, GenerativeMetaEstimator):
    """Detect abnormal rows by their likelihood, and find the cells that cause it.

    It accepts a raw data frame with strings and missing values. The training rows may
    include outliers. A category that training did not see gets a low score.

    Parameters
    ----------
    estimator : RBM, BernoulliRBM, GaussianRBM, DBN, DBM or None, default=None
        The model to clone and train, which must have a likelihood. None averages two
        briefly trained RBMs: one with automatic unit types, and one that reads numbers
        as Gaussian units and omits the most extreme 5% of the rows.
    contamination : float or "auto", default="auto"
        The fraction of the training rows to flag, in (0, 0.5]. "auto" flags the scores
        more than 1.5 interquartile ranges below the lower quartile of new rows. It
        estimates those quartiles by training again without a fifth of the rows.
    random_state : int, RandomState or None, default=None
        If not None, it overrides the ``random_state`` of ``estimator``.

    Attributes
    ----------
    estimator_ : estimator
        The trained model; of the two default ones, the first.
    offset_ : float
        The threshold: ``decision_function = score_samples - offset_``.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skdeep import RBM, BoltzmannOutlierDetector
    >>> detector = BoltzmannOutlierDetector(RBM(16, n_iter=20), random_state=0)
    >>> detector = detector.fit(load_iris().data)
    >>> rows = [[5.0, 3.4, 1.5, 0.2], [5.0, 34.0, 1.5, 0.2]]
    >>> detector.predict(rows).tolist()
    [1, -1]
    >>> int(detector.score_cells(rows)[1].argmin())
    1
    """

    estimator: GenerativeMixin | None = None
    _: KW_ONLY
    contamination: float | Auto = "auto"
    random_state: Seed = None

    _constraints: ClassVar[Constraints] = frozendict(
        contamination=real(0, 0.5, "(]") | AUTO
    )

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        """Train the model, and set the threshold.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Mostly normal rows. A sparse matrix is converted to a dense one.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.
        **params
            Metadata to route to the callbacks.

        Returns
        -------
        self
            An error or Ctrl-C leaves it unchanged.
        """
        with self._atomic_fit():
            routed = route_metadata(self, "fit", params, sample_weight)
            dispatcher = CallbackDispatcher(self, X, y, routed)
            X, _, weights = apply_sample_weight(X, None, sample_weight)
            model = self._create_model()
            check_has_likelihood(model, type(self).__name__, ValueError)
            if self.estimator is None:
                rows = check_rows(self, X, TableEncoder.from_table(X), reset=True)
                epoch_count = ceil(_ROW_BUDGET / rows.shape[0])
                model.set_params(n_iter=min(epoch_count, _MAX_EPOCH_COUNT))
            self._fit_attributes(model, X, weights, dispatcher)
        return self

    def _create_default_model(self) -> GenerativeMixin:
        return RBM(batch_size=_BATCH_SIZE)

    @with_callbacks
    def _fit_attributes(
        self,
        model: GenerativeMixin,
        X: MatrixLike,
        weights: np.ndarray | None,
        dispatcher: CallbackDispatcher,
    ) -> None:
        with dispatcher.run_root_task(_MAX_FIT_COUNT):
            fit_as_subtask(model, X, weights, dispatcher)
            self.estimator_, encoder = model, get_fitted_model(model).encoder
            values = self._read_rows(X, reset=True)
            rows = TrainingRows.from_values(values, weights, encoder)
            self._gaussian_models = self._fit_gaussian_models(rows, dispatcher)
            scorer = _fit_scorer([model, *self._gaussian_models], rows)
            self._row_medians = scorer.row_medians
            self._cell_medians = scorer.cell_medians
            if self.contamination == "auto":
                self.offset_ = self._estimate_fence(rows, dispatcher)
            else:
                scores = scorer.score_rows(rows.values)
                self.offset_ = rows.compute_quantile(scores, self.contamination)

    def _fit_gaussian_models(
        self, rows: TrainingRows, dispatcher: CallbackDispatcher
    ) -> list[GenerativeMixin]:
        """Return the second default model, if there are columns for its Gaussian units.

        Numeric units see only ranks, so values that are extreme together surprise them
        little. Gaussian units see distances, but outliers would inflate their scale.
        """
        encoder = get_fitted_model(self.estimator_).encoder
        is_continuous = rows.find_continuous_columns(encoder.category_indices)
        if self.estimator is not None or not is_continuous.any():
            return []
        types = np.where(is_continuous, "gaussian", "categorical")
        # About three times the automatic rate, which is tuned for much longer runs.
        rate = 1 / sqrt(16 + len(types))
        rows = rows.trim_extremes(is_continuous)
        return [self._fit_clone(rows, types, dispatcher, learning_rate=rate)]

    def _fit_clone(
        self,
        rows: TrainingRows,
        types: np.ndarray,
        dispatcher: CallbackDispatcher,
        **params: float,
    ) -> GenerativeMixin:
        """Train a clone of ``estimator_`` on rows of numbers, with these unit types."""
        model: GenerativeMixin = clone(self.estimator_).set_params(**params)
        if "visible_units" in model.get_params():
            model.set_params(visible_units=dict(enumerate(types.tolist())))
        fit_as_subtask(model, rows.values, rows.weights, dispatcher)
        return model

    def _estimate_fence(
        self, rows: TrainingRows, dispatcher: CallbackDispatcher
    ) -> float:
        """Return Tukey's lower fence for new rows, which score below training rows.

        Two fits are comparable because each centers its scores on its training rows.
        """
        scorer, seed = self._get_scorer(), draw_seed(self.estimator_.random_state)
        if (is_held_out := rows.find_validation_rows(seed)).any():
            training, rows = map(rows.select_rows, (~is_held_out, is_held_out))
            models = [
                self._fit_clone(training, self.estimator_.visible_units_, dispatcher),
                *self._fit_gaussian_models(training, dispatcher),
            ]
            scorer = _fit_scorer(models, training)
        scores = scorer.score_rows(rows.values)
        low, high = (rows.compute_quantile(scores, level) for level in (0.25, 0.75))
        return low - _FENCE_DISTANCE * (high - low)

    def _read_rows(self, X: MatrixLike, reset: bool = False) -> np.ndarray:
        encoder = get_fitted_model(self.estimator_).encoder
        rows = check_rows(self, X, encoder, reset=reset, limits_unknown=False)
        return np.ascontiguousarray(to_dense(rows), float)

    def _get_scorer(self) -> OutlierScorer:
        check_is_fitted(self)
        models = map(get_fitted_model, [self.estimator_, *self._gaussian_models])
        return OutlierScorer([*models], self._row_medians, self._cell_medians)

    def score_samples(self, X: MatrixLike) -> np.ndarray:
        """Return each row's log-likelihood, minus that of the median training row.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
            Lower is more abnormal. A missing value counts as a typical one.
        """
        return self._get_scorer().score_rows(self._read_rows(X))

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Return `score_samples` minus ``offset_``, which is negative for outliers.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return -1 for each outlier, and 1 for each other row.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def score_cells(self, X: MatrixLike) -> UserTable:
        """Return each cell's log-probability given the rest of its row.

        The median of the column in training is subtracted, so that columns of any type
        and unit are comparable. The scores are those of ``estimator_`` or, for a
        :class:`DBN`, of its first RBM.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray or data frame of shape (n_samples, n_features)
            Lower is more abnormal. A typical or a missing value scores 0. If X is a
            data frame, so is the result, with the same columns and index.
        """
        scores = self._get_scorer().score_cells(self._read_rows(X))
        if (frame := as_frame(X)) is None:
            return scores
        columns = [Column(name, "") for name in frame.columns]
        return write_table(scores, get_library(frame), columns, X)


def _fit_scorer(models: list[GenerativeMixin], rows: TrainingRows) -> OutlierScorer:
    return OutlierScorer.from_rows([*map(get_fitted_model, models)], rows)
