"""The steps of `fit` and `partial_fit`: validation, training, fitted attributes."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from copy import replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.callback import with_callbacks
from sklearn.utils import _safe_indexing, indexable

from skdeep._backends import make_backend
from skdeep._base.callbacks import CallbackDispatcher, Metadata, route_metadata
from skdeep._base.fitted_model import FittedModel
from skdeep._base.model import BaseModel
from skdeep._base.objective import (
    check_has_likelihood,
    check_multi_prediction_params,
    get_objective,
)
from skdeep._base.resumption import adopt_visible_units, check_unchanged, restore_stages
from skdeep._preprocessing.arrays import get_float_dtype, to_dense
from skdeep._preprocessing.fitting import EncoderParams, fit_encoder, update_encoder
from skdeep._preprocessing.ratings import (
    KnownEntries,
    extend_rating_range,
    fit_rating_encoder,
    is_rating_matrix,
    to_known_entries,
)
from skdeep._preprocessing.sample_weight import apply_sample_weight
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._preprocessing.type_inference import Purpose, resolve_unit_spec
from skdeep._preprocessing.validation import check_rows, has_non_numeric_columns
from skdeep._training.context import FitContext
from skdeep._training.stages import get_inverse_noise_scale
from skdeep._training.state import Stage
from skdeep._training.trainer import Trainer, run_trainers
from skdeep._typing import Attributes, Matrix, MatrixLike
from skdeep._validation import draw_seed
from skdeep.units import Units


class StagedModel(BaseModel):
    """A model that is trained in stages, atomically and resumably."""

    _last_stage_name: ClassVar[str] = "1"
    _purpose: ClassVar[Purpose] = Purpose.PREDICTION

    @abstractmethod
    def _get_requested_sizes(self) -> list[int]:
        """Return the hidden layers' sizes according to the parameters."""

    @abstractmethod
    def _create_stages(self, visible: Units, width: int, seed: int) -> list[Stage]:
        """Return the stages of a new fit, for ``width`` visible units."""

    @abstractmethod
    def _iter_trainers(self, context: FitContext) -> Iterator[Trainer]:
        """Yield each unfinished stage's trainer, after the previous one has run."""

    @abstractmethod
    def _build_attributes(self, context: FitContext, dtype: np.dtype) -> Attributes:
        """Return the fitted attributes for the current state of the stages."""

    def _encode_targets(
        self, y: ArrayLike | None, row_count: int, reset: bool
    ) -> Matrix | None:
        return None

    def _compute_class_weights(
        self, context: FitContext, weights: np.ndarray | None
    ) -> np.ndarray | None:
        return None

    def _get_pretrained(self) -> FittedModel | None:
        """Return any fitted model whose input encoding this one adopts."""
        return None

    def _restore_stages(self, model: FittedModel) -> list[Stage]:
        return restore_stages(model, self._last_stage_name, self.random_state)

    def _initialize_stages(self, context: FitContext) -> None:
        """Adapt the stages of a new fit to the data."""

    def _begin_training(self, context: FitContext) -> None:
        """Run before the stages of any fit."""

    def _end_training(self, context: FitContext) -> None:
        """Run after the stages, when the fitted attributes are set."""

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Training rows, with NaN, None or a mask for missing values. A numeric array
            is read in batches, and may be memory-mapped.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            Targets, for classifiers and regressors. The other models ignore them.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.
        **params
            Metadata to route to the callbacks, such as ``X_val`` and ``y_val``. If a
            callback requests those and they are absent, it gets any validation rows.

        Returns
        -------
        self
            After Ctrl-C it holds the last complete epoch; an error leaves it unchanged.
        """
        return self._run_fit(X, y, sample_weight, params)

    def _run_fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        metadata: Metadata,
        *,
        is_incremental: bool = False,
        listeners: Sequence[CallbackDispatcher] = (),
    ) -> Self:
        with self._atomic_fit():
            was_fitted = self.__sklearn_is_fitted__()
            X_used, y_used, weights = apply_sample_weight(X, y, sample_weight)
            context = self._prepare_fit(X_used, y_used, weights, is_incremental)
            self._begin_training(context)
            dtype = get_float_dtype(context.X)
            if is_incremental and was_fitted:
                dtype = self._get_fitted_model().get_result_dtype()

            def get_snapshot() -> Attributes:
                encoder = context.encoder
                scaling = {
                    "input_offset_": encoder.offset,
                    "input_scale_": encoder.scale,
                }
                return scaling | self._build_attributes(context, dtype)

            if "X_val" not in metadata:
                metadata = {
                    **self._get_validation_metadata(X_used, y_used, context),
                    **metadata,
                }
            method = "partial_fit" if is_incremental else "fit"
            routed = route_metadata(self, method, metadata, sample_weight)
            dispatcher = CallbackDispatcher(self, X, y, routed, get_snapshot)
            dispatcher.listeners += listeners
            initial_epoch_count = context.epoch_count
            interruption = self._train_stages(context, dispatcher)
            if (
                interruption
                and was_fitted
                and context.epoch_count == initial_epoch_count
            ):
                raise interruption  # no epoch is complete, so the previous model stays
            self.__dict__.update(get_snapshot())
            if not interruption:
                self._end_training(context)
        if interruption:
            raise interruption
        return self

    @with_callbacks
    def _train_stages(
        self, context: FitContext, dispatcher: CallbackDispatcher
    ) -> KeyboardInterrupt | None:
        try:
            with dispatcher.run_root_task(
                sum(s.needs_training for s in context.stages)
            ):
                run_trainers(self._iter_trainers(context), dispatcher)
        except KeyboardInterrupt as interruption:
            return interruption
        return None

    def _get_validation_metadata(
        self, X: MatrixLike, y: ArrayLike | None, context: FitContext
    ) -> Metadata:
        """Return the validation rows, if requested and never trained on."""
        indices = None if self.early_stopping == "auto" else context.validation_indices
        if indices is None or not get_config()["enable_metadata_routing"]:
            return {}
        arrays = dict(zip(("X_val", "y_val"), indexable(X, y), strict=True))
        return {
            name: _safe_indexing(arrays[name], indices)
            for name in self.get_metadata_routing().consumes("fit", arrays)
            if arrays[name] is not None
        }

    def _prepare_fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None,
        weights: np.ndarray | None,
        is_incremental: bool,
    ) -> FitContext:
        backend = make_backend(self.device)
        if is_incremental:
            self._check_incremental_params()
        resumes = (is_incremental or self.warm_start) and self.__sklearn_is_fitted__()
        objective = getattr(self, "objective", "likelihood")
        if resumes and self._purpose is not Purpose.PREDICTION:
            check_unchanged("objective", objective, get_objective(self))
        if is_multi_prediction := objective == "multi_prediction":
            check_multi_prediction_params(self)
        params = EncoderParams(
            self._get_unit_spec(),
            self.input_range,
            self._purpose,
            is_incremental,
            is_multi_prediction,
        )
        X, encoder = (self._update_encoder if resumes else self._fit_encoder)(X, params)
        targets = self._encode_targets(y, X.shape[0], not resumes)
        if resumes:
            stages = self._resume_stages(is_incremental)
            adopt_visible_units(stages, self._get_fitted_model().encoder, encoder)
        else:
            seed = draw_seed(self.random_state)
            stages = self._create_stages(encoder.units, len(encoder.scale), seed)
        context = FitContext(backend, X, targets, encoder, stages, is_incremental)
        context.set_weights(weights, self._compute_class_weights(context, weights))
        if not is_incremental:
            context.group_duplicates(merge=bool(np.all(self.shuffle)))
        if self._purpose is Purpose.PREDICTION:  # a generative model infers them
            context.enable_mean_imputation()
        if not resumes:
            self._initialize_stages(context)
        if self.early_stopping and not is_incremental:
            context.select_validation(
                self.validation_fraction, self.early_stopping != "auto"
            )
        self._encoder = context.base_encoder
        return context

    def _fit_encoder(
        self, X: MatrixLike, params: EncoderParams
    ) -> tuple[Matrix, TableEncoder]:
        if (pretrained := self._get_pretrained()) is None:
            reader = TableEncoder.from_table(
                X, params.visible_units, params.is_incremental
            )
            X = check_rows(self, X, reader, reset=True)
            is_automatic = params.visible_units == params.input_range == "auto"
            is_numeric = not has_non_numeric_columns(reader)
            if (
                params.allows_ratings
                and is_automatic
                and is_numeric
                and is_rating_matrix(X)
            ):
                return (X := to_known_entries(X)), fit_rating_encoder(reader, X)
            X = to_dense(X) if isinstance(X, KnownEntries) else X
            return X, fit_encoder(reader, X, params)
        check_has_likelihood(pretrained.estimator, "pretrained", ValueError)
        pretrained.check_rows(X)  # for the same columns, in the same order
        encoder = pretrained.encoder
        encoder = replace(
            encoder,
            offset=encoder.offset.copy(),
            scale=encoder.scale.copy(),
            statistics=None,
        )
        return check_rows(self, X, encoder, reset=True), encoder

    def _update_encoder(
        self, X: MatrixLike, params: EncoderParams
    ) -> tuple[Matrix, TableEncoder]:
        model = self._get_fitted_model()
        # While `partial_fit` can still extend the ranges, new extremes are expected.
        is_growing = params.is_incremental and model.encoder.statistics is not None
        X = model.check_rows(X, warn=not is_growing, raise_on_unknown=True)
        scale, inverse_scale = (
            model.encoder.scale,
            get_inverse_noise_scale(model.stages),
        )
        if np.shape(inverse_scale) == scale.shape:  # unless other weights were assigned
            scale = scale * inverse_scale
        encoder = replace(model.encoder, scale=scale)
        if encoder.rating_range:
            return (X := to_known_entries(X)), extend_rating_range(encoder, X)
        X = to_dense(X) if isinstance(X, KnownEntries) else X
        return X, update_encoder(encoder, X, params)

    def _resume_stages(self, is_incremental: bool) -> list[Stage]:
        """Continue an interrupted run, or start another from the current weights."""
        model, types = self._get_fitted_model(), self.visible_units_
        requested = resolve_unit_spec(self._get_unit_spec(), model.encoder.column_names)
        for index, name in requested.items():
            check_unchanged("visible_units", name, types[index])
        visible, hidden = model.parameters[0].units[:2]
        check_unchanged(
            "hidden_units", getattr(self, "hidden_units", "auto"), hidden.name
        )
        check_unchanged(
            "n_trials", getattr(self, "n_trials", "auto"), visible.trial_count
        )
        name = (
            "hidden_layer_sizes"
            if hasattr(self, "hidden_layer_sizes")
            else "n_components"
        )
        check_unchanged(
            name, self._get_requested_sizes(), self._get_hidden_sizes(model)
        )
        stages = self._restore_stages(model)
        was_incremental = stages[0].row_sketch is not None
        if is_incremental or was_incremental or not stages[-1].needs_training:
            for stage in stages:
                stage.reset_run()
                stage.row_sketch = stage.row_sketch if is_incremental else None
        return stages


def fit_as_subtask(
    estimator: StagedModel,
    X: MatrixLike,
    sample_weight: ArrayLike | None,
    parent: CallbackDispatcher,
) -> None:
    """Fit an unsupervised model, and report its stages and epochs to ``parent`` too."""
    estimator._run_fit(X, None, sample_weight, {}, listeners=[parent])  # noqa: SLF001


# The base of a mixin. A type checker sees a model, whose methods the mixin may call.
# At run time it is `object`, so that mixins can be combined in any order.
if TYPE_CHECKING:
    ModelMixin = StagedModel
else:
    ModelMixin = object
