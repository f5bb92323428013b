"""The base of every model: the machines in its attributes, and their features."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from skdeep._backends import Array
from skdeep._base.fitted_model import FittedModel
from skdeep._base.parameters import TrainableEstimator
from skdeep._model.boltzmann_machine import Parameters, Stack, States
from skdeep._model.mean_field import infer_layers
from skdeep._preprocessing.arrays import to_dense
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._preprocessing.type_inference import UnitSpec
from skdeep._preprocessing.writing import UserTable
from skdeep._training.state import EpochRecord, ResolvedParams, Stage
from skdeep._typing import MatrixLike
from skdeep.units._discrete import ColumnGroups
from skdeep.units._registry import UNITS, Units, with_trial_count


class BaseModel(TrainableEstimator, ABC):
    """An estimator whose public attributes, trained or assigned, are its weights.

    ``_stages`` holds the remaining state of training. `StagedModel` adds `fit`.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        if tags.transformer_tags:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @abstractmethod
    def __sklearn_is_fitted__(self) -> bool:
        """Whether there are weights, trained or assigned."""

    @abstractmethod
    def _get_parameters(self) -> list[Parameters]:
        """Return each machine's parameters, from the public attributes."""

    def _get_stages(self) -> list[Stage]:
        return vars(self).get("_stages", [])

    def _get_input_encoding(self) -> tuple[TableEncoder, ArrayLike, ArrayLike]:
        attributes = vars(self)
        offset, scale = (
            attributes.get(f"input_{name}_", ()) for name in ("offset", "scale")
        )
        return attributes.get("_encoder") or TableEncoder(), offset, scale

    def _get_unit_spec(self) -> UnitSpec:
        return vars(self)["visible_units"]

    def _get_hidden_sizes(self, model: FittedModel) -> list[int]:
        """Return the sizes of the layers that `transform_layers` returns."""
        return model.layer_sizes[1:]

    def _select_output_layers(self, layer_count: int) -> slice:
        """Return the hidden layers that `transform` concatenates."""
        return slice(-1, None)

    def _infer_hidden(self, stack: Stack, visible: Array) -> States:
        return infer_layers(stack, visible)[1:]

    def _get_inference_dtype(self, result_dtype: np.dtype) -> DTypeLike:
        return result_dtype

    def _get_visible_units(self) -> Units:
        """Return the visible units as trained or, if untrained, as requested."""
        if stages := self._get_stages():
            units = stages[0].parameters.units[0]
        else:
            spec = self._get_unit_spec()
            if not isinstance(spec, str) or isinstance(UNITS.get(spec), ColumnGroups):
                raise ValueError(
                    f"Assigned weights do not define the levels of "
                    f"visible_units={spec!r}. Call fit with n_iter=0 first."
                )
            units = UNITS["bernoulli" if spec == "auto" else spec]
        return with_trial_count(units, int(vars(self).get("n_trials_", 1)))

    def _get_fitted_model(self) -> FittedModel:
        if not self.__sklearn_is_fitted__():  # much faster than check_is_fitted
            check_is_fitted(self)
        parameters, stages = self._get_parameters(), self._get_stages()
        return FittedModel(
            self, self.device, parameters, stages, *self._get_input_encoding()
        )

    @property
    def history_(self) -> dict[str, list[str | float]]:
        """One entry for each epoch of each stage."""
        rows = [
            (stage.name, *record)
            for stage in self._get_fitted_model().stages
            for record in stage.history[: stage.epoch_count]
        ]
        names = ("layer", *EpochRecord._fields)
        return {name: [row[i] for row in rows] for i, name in enumerate(names)}

    @property
    def visible_units_(self) -> np.ndarray:
        """The unit type of each column."""
        encoder = self._get_fitted_model().encoder
        types = encoder.types or [encoder.units.name] * encoder.column_count
        return np.array(types, object)

    @property
    def training_params_(self) -> dict[str, ResolvedParams]:
        """For each stage, by name, the parameters as training last resolved them."""
        stages = self._get_fitted_model().stages
        return {s.name: dict(s.resolved_params) for s in stages if s.resolved_params}

    @property
    def _n_features_out(self) -> int:
        sizes = self._get_hidden_sizes(self._get_fitted_model())
        return sum(sizes[self._select_output_layers(len(sizes))])

    def _compute_features(self, X: MatrixLike, all_layers: bool) -> list[np.ndarray]:
        model = self._get_fitted_model()
        X, layers = model.check_rows(X), slice(None)
        if not all_layers:
            layers = self._select_output_layers(len(self._get_hidden_sizes(model)))
        dtype = model.get_result_dtype(X)
        stack = model.create_stack(self._get_inference_dtype(dtype))

        def infer(visible: Array) -> States:
            # The thresholds of mean field would amplify a difference in rounding.
            is_single_pass = all(len(machine) == 2 for machine in stack)
            with stack[0].backend.allow_reordering(is_single_pass):
                return self._infer_hidden(stack, visible)[layers]

        return model.map_rows(infer, X, stack, dtype, accepts_sparse=True)

    def _decode_features(
        self,
        X: MatrixLike,
        decode: Callable[[Stack, Array], Array],
        like: object = None,
    ) -> UserTable:
        """Return the rows whose visible means ``decode`` computes from features."""
        model, width = self._get_fitted_model(), self._n_features_out
        features = check_array(X, accept_sparse="csr", input_name="X", estimator=self)
        if features.shape[1] != width:
            raise ValueError(
                f"X has {features.shape[1]} columns, but transform returns {width}."
            )
        dtype = model.get_result_dtype(features)
        stack = model.create_stack(dtype)
        (visible,) = model.map_rows(
            lambda rows: [decode(stack, rows)], features, stack, dtype, is_encoded=True
        )
        return model.encoder.write_rows(
            model.encoder.decode_means(visible), X if like is None else like
        )

    def scale_input(self, X: MatrixLike) -> np.ndarray:
        """Return the rows encoded as visible units.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_visible)
            Within [0, 1] for binary units, and in units of the noise scale for Gaussian
            ones. A categorical or ordinal column has several units.
        """
        model = self._get_fitted_model()
        X = model.check_rows(X)
        return np.array(to_dense(model.encoder.encode(X, model.get_result_dtype(X))))

    def get_visible_names_out(
        self, input_features: ArrayLike | None = None
    ) -> np.ndarray:
        """Return a name for each visible unit.

        A category's unit is named like "island=Dream". A unit of an ordered column is
        "rooms>=3" if it is 1 from that value on, or "mass in [3000, 3500]" if it rises
        from 0 to 1 over that interval.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The columns' names. By default, those of `fit`, or "x0", "x1" and so on.

        Returns
        -------
        ndarray of str objects, of shape (n_visible,)
        """
        encoder = self._get_fitted_model().encoder
        names = [f"x{index}" for index in range(encoder.column_count)]
        if encoder.library not in (None, "numpy"):
            names = [*map(str, encoder.column_names)]
        if input_features is not None:
            names = [*map(str, np.asarray(input_features, object))]
            if len(names) != encoder.column_count:
                raise ValueError(
                    f"input_features has {len(names)} names, but the model has "
                    f"{encoder.column_count} columns."
                )
        return np.array(encoder.list_unit_names(names), object)

    def transform_layers(self, X: MatrixLike) -> list[np.ndarray]:
        """Return the activations of every hidden layer.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        list of ndarrays of shape (n_samples, n_units)
            The units' means, starting with the lowest layer.
        """
        return self._compute_features(X, all_layers=True)


def get_fitted_model(estimator: BaseModel) -> FittedModel:
    """Return the view through which code outside an estimator reads its state."""
    return estimator._get_fitted_model()  # noqa: SLF001
