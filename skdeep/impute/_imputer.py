"""Fill in missing values with a Boltzmann machine trained on the incomplete rows."""

import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.callback import with_callbacks
from sklearn.impute import MissingIndicator
from sklearn.utils import Tags, _safe_indexing
from sklearn.utils.validation import check_is_fitted, validate_data

from skdeep._base.callbacks import CallbackDispatcher, route_metadata
from skdeep._base.fitted_model import FittedModel
from skdeep._base.generative import GenerativeMixin
from skdeep._base.meta_estimator import GenerativeMetaEstimator
from skdeep._base.model import get_fitted_model
from skdeep._base.objective import check_has_likelihood
from skdeep._base.sampling import RowSampler, SamplingParams
from skdeep._base.staged_model import fit_as_subtask
from skdeep._preprocessing.arrays import get_float_dtype, to_dense
from skdeep._preprocessing.cells import find_missing_cells
from skdeep._preprocessing.mismatch import warn_of_mismatch
from skdeep._preprocessing.ratings import KnownEntries, count_observed_entries
from skdeep._preprocessing.schema import Column
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._preprocessing.type_inference import find_column_indices
from skdeep._preprocessing.validation import (
    check_rows,
    has_non_numeric_columns,
    to_cells,
)
from skdeep._preprocessing.writing import UserTable
from skdeep._typing import MatrixLike, Seed
from skdeep._validation import BOOLEAN, NONE, NONNEGATIVE_COUNT, Constraints, draw_seed
from skdeep.impute._placeholders import PLACEHOLDER, mask_placeholder
from skdeep.rbm._table_rbm import RBM


def _select_columns(X: MatrixLike, indices: list[int]) -> MatrixLike:
    if isinstance(X, list | tuple):
        X = np.array(X, object)
    elif sparse.issparse(X) and not isinstance(X, KnownEntries):
        X = sparse.csr_array(X)
    return _safe_indexing(X, indices, axis=1)


@dataclass(eq=False, repr=False)
class BoltzmannImputer(OneToOneFeatureMixin, TransformerMixin, GenerativeMetaEstimator):
    """Impute missing values by their conditional mean, or most probable category.

    The model trains on the observed entries, even if no row is complete. NaN, None,
    empty strings and masked entries are missing values. A category that training did
    not see is kept as it is.

    Parameters
    ----------
    estimator : RBM, BernoulliRBM, GaussianRBM, DBN, DBM or None, default=None
        The model to clone and train. None means
        ``RBM(objective="multi_prediction")``, or ``RBM()`` if ``n_steps`` > 0.
    missing_values : number, str or None, default=np.nan
        A placeholder that is missing too. With 0, a sparse matrix holds ratings, and
        the default model's cost is proportional to its stored entries.
    sample_posterior : bool, default=False
        Draw each row's missing values from their joint distribution. Every call of
        `transform` gives other draws, for multiple imputation.
    add_indicator : bool, default=False
        Append a missing-value indicator for each column that was incomplete in `fit`.
    keep_empty_features : bool, default=False
        Keep a column that had no observed value in `fit`, and impute it by 0.
    n_steps : int or None, default=None
        The number of Gibbs sweeps per row of a model that is trained by likelihood, as
        in :meth:`RBM.impute`. 0 computes the means by mean field.
    random_state : int, RandomState or None, default=None
        If not None, it overrides the ``random_state`` of ``estimator``.

    Attributes
    ----------
    estimator_ : estimator
        The trained model.
    indicator_ : MissingIndicator or None
        Its ``features_`` are the indices of the columns that have an indicator.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from skdeep import RBM, BoltzmannImputer
    >>> X = load_iris().data
    >>> X[::3, 2] = np.nan
    >>> imputer = BoltzmannImputer(RBM(16, n_iter=20), random_state=0)
    >>> bool(np.isnan(imputer.fit_transform(X)).any())
    False
    """

    estimator: GenerativeMixin | None = None
    _: KW_ONLY
    missing_values: float | str | None = np.nan
    sample_posterior: bool = False
    add_indicator: bool = False
    keep_empty_features: bool = False
    n_steps: int | None = None
    random_state: Seed = None

    _constraints: ClassVar[Constraints] = frozendict(
        missing_values=PLACEHOLDER,
        sample_posterior=BOOLEAN,
        add_indicator=BOOLEAN,
        keep_empty_features=BOOLEAN,
        n_steps=NONNEGATIVE_COUNT | NONE,
    )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.non_deterministic = self.sample_posterior is True
        return tags

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        """Train the model on rows that may have missing values.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            A column without any observed value is dropped, unless
            ``keep_empty_features`` is set.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.
        **params
            Metadata to route to the callbacks.

        Returns
        -------
        self
        """
        with self._atomic_fit():
            model = self._create_model()
            if self.n_steps:
                check_has_likelihood(model, f"n_steps={self.n_steps}", ValueError)
            spec = vars(model).get("visible_units", "auto")
            X_kept = mask_placeholder(X, self.missing_values)
            reader = TableEncoder.from_table(X_kept, spec)
            rows = check_rows(self, X_kept, reader, reset=True)
            counts = count_observed_entries(rows)
            # If every column is empty, the model reports it.
            empty_indices = np.flatnonzero((counts == 0) & counts.any()).tolist()
            if model.__sklearn_is_fitted__() and empty_indices != self._empty_indices:
                raise ValueError(
                    f"Cannot resume training: the columns {empty_indices} have no "
                    f"observed value, but in the last fit those were "
                    f"{self._empty_indices}. Refit with warm_start=False."
                )
            self._empty_indices: list[int] = empty_indices
            if self._empty_indices:
                X_kept = _select_columns(X_kept, self._list_kept_indices())
                if isinstance(spec, Mapping):
                    model.set_params(visible_units=self._select_types(spec, reader))
            routed = route_metadata(self, "fit", params, sample_weight)
            dispatcher = CallbackDispatcher(self, X, y, routed)
            interruption = self._fit_model(model, X_kept, sample_weight, dispatcher)
            self.estimator_ = model
            self._rng = np.random.RandomState(draw_seed(model.random_state))
            self.indicator_ = None
            if self.add_indicator:
                markers = np.where(counts < rows.shape[0], np.nan, 0)[None]
                self.indicator_ = MissingIndicator(error_on_new=False).fit(markers)
        if interruption:
            raise interruption
        return self

    def _list_kept_indices(self) -> list[int]:
        return np.delete(np.arange(self.n_features_in_), self._empty_indices).tolist()

    def _select_types(self, spec: Mapping, reader: TableEncoder) -> dict:
        """Return a dict of ``visible_units`` for the table without empty columns."""
        names = reader.column_names or range(self.n_features_in_)
        indices = find_column_indices(spec, names, "visible_units")
        types = dict(zip(indices, spec.values(), strict=True))
        # The columns of a frame keep their names, and those of an array are renumbered.
        is_array = reader.library in (None, "numpy")
        return {
            new_index if is_array else names[index]: types[index]
            for new_index, index in enumerate(self._list_kept_indices())
            if index in types
        }

    def _create_default_model(self) -> GenerativeMixin:
        return RBM(objective="likelihood" if self.n_steps else "multi_prediction")

    @with_callbacks
    def _fit_model(
        self,
        model: GenerativeMixin,
        X: MatrixLike,
        sample_weight: ArrayLike | None,
        dispatcher: CallbackDispatcher,
    ) -> KeyboardInterrupt | None:
        """Train the model, whose stages and epochs are the imputer's own tasks."""
        try:
            fit_as_subtask(model, X, sample_weight, dispatcher)
        except KeyboardInterrupt as interruption:
            if not model.__sklearn_is_fitted__():
                raise
            return interruption
        return None

    def transform(self, X: MatrixLike) -> UserTable:
        """Return the rows with each missing value imputed, and the rest unchanged.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_features + n_indicators)
            Of objects, if some columns hold categories or dates. Under ``set_output``
            it is a data frame with the training table's dtypes, so integers are
            rounded. Dropping a column that was empty in `fit` gives a warning.
        """
        check_is_fitted(self)
        model = get_fitted_model(self.estimator_)
        X = X_kept = mask_placeholder(X, self.missing_values)
        if empty_indices := self._empty_indices:
            validate_data(self, X, reset=False, skip_check_array=True)
            X_kept = _select_columns(X, self._list_kept_indices())
        validator = self.estimator_ if empty_indices else self
        rows = to_dense(check_rows(validator, X_kept, model.encoder))
        warn_of_mismatch(rows, model.encoder)
        columns, library = (
            model.encoder.columns or [],
            self._get_output_library(model.encoder),
        )
        values = self._fill_rows(model, rows, columns if library else None)
        is_missing = np.isnan(rows)
        is_missing_in_input = find_missing_cells(X) if empty_indices else is_missing
        if empty_indices and self.keep_empty_features:
            values, columns = self._insert_empty_columns(X, values, columns, library)
            X_kept, is_missing = X, is_missing_in_input
        elif empty_indices:
            self._warn_of_empty_columns()
        if self.indicator_:
            values = np.hstack(
                [values, is_missing_in_input[:, self.indicator_.features_]]
            )
        if not library:
            return values
        writer = self._create_writer(library, model.encoder.library, columns)
        return writer.merge_rows(values, is_missing, to_cells(X_kept, writer))

    def _fill_rows(
        self, model: FittedModel, rows: np.ndarray, columns: list[Column] | None
    ) -> np.ndarray:
        if not self.sample_posterior:
            return model.impute_rows(rows, self.n_steps, columns)
        values = rows.astype(get_float_dtype(rows))
        if (is_incomplete := np.isnan(values).any(axis=1)).any():
            params = SamplingParams(None, self.n_steps or None, 1, False, self._rng)
            sampler = RowSampler(model, {"visible": values[is_incomplete]}, params)
            samples = sampler.sample_rows()
            values[np.isnan(values)] = samples[np.isnan(values[is_incomplete])]
        return values

    def _insert_empty_columns(
        self,
        X: MatrixLike,
        values: np.ndarray,
        columns: list[Column],
        library: str | None,
    ) -> tuple[np.ndarray, list[Column]]:
        """Return ``values`` and ``columns`` with the empty columns, imputed by 0."""
        indices, columns = self._empty_indices, list(columns)
        positions = np.subtract(indices, range(len(indices)))
        values = np.insert(values, positions, 0, axis=1)
        if not library:  # otherwise the writer copies the observed cells
            empty = check_rows(
                BaseEstimator(), _select_columns(X, indices), TableEncoder(), reset=True
            )
            values[:, indices] = np.nan_to_num(to_dense(empty))
        names = super().get_feature_names_out()
        for index in indices:
            columns.insert(index, Column(names[index], ""))
        return values, columns

    def _warn_of_empty_columns(self) -> None:
        names = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))
        warnings.warn(
            f"Skipping the columns {names[self._empty_indices].tolist()}, which had no "
            "observed value in fit.",
            UserWarning,
            stacklevel=4,  # the caller of the wrapper that `set_output` adds
        )

    def _get_output_library(self, encoder: TableEncoder) -> str | None:
        """Return the library of ``set_output``; None for an array of numbers."""
        config = vars(self).get("_sklearn_output_config", {})
        library = config.get("transform", get_config()["transform_output"])
        if library == "default":
            return "numpy" if has_non_numeric_columns(encoder) else None
        return library if encoder.columns else None

    def _create_writer(
        self, library: str, training_library: str | None, columns: list[Column]
    ) -> TableEncoder:
        names = self.get_feature_names_out()
        indicators = [Column(name, "") for name in names[len(columns) :]]
        if library == training_library != "numpy":
            return TableEncoder(library, columns + indicators)
        # Another library has other dtypes, and infers them from the values.
        dtype = "object" if library == "numpy" else ""
        renamed = [
            column._replace(name=name, dtype=dtype, declared_categories=None)
            for column, name in zip(columns + indicators, names, strict=True)
        ]
        return TableEncoder(library, renamed)

    def get_feature_names_out(
        self, input_features: ArrayLike | None = None
    ) -> np.ndarray:
        """Return the columns' names, followed by those of any indicators.

        Parameters
        ----------
        input_features : array-like of str, default=None

        Returns
        -------
        ndarray of str objects
        """
        names = super().get_feature_names_out(input_features)
        kept = (
            names if self.keep_empty_features else np.delete(names, self._empty_indices)
        )
        if not self.indicator_:
            return kept
        return np.concatenate([kept, self.indicator_.get_feature_names_out(names)])
