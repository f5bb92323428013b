"""The mixin of generative models: features, samples, scores and imputation."""

from collections.abc import Hashable, Mapping
from copy import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.metaestimators import available_if

from skdeep._backends import Array
from skdeep._base.conditionals import ColumnQuery
from skdeep._base.objective import check_has_likelihood
from skdeep._base.sampling import RowSampler, SamplingParams, check_condition, to_rows
from skdeep._base.scoring import compute_log_likelihoods
from skdeep._base.staged_model import ModelMixin
from skdeep._model.boltzmann_machine import Stack
from skdeep._model.imputation import denoise_visible
from skdeep._model.mean_field import propagate_down, reconstruct_visible
from skdeep._preprocessing.arrays import to_dense
from skdeep._preprocessing.missingness import sample_missingness
from skdeep._preprocessing.sample_weight import check_sample_weight
from skdeep._preprocessing.type_inference import Purpose
from skdeep._preprocessing.validation import to_cells
from skdeep._preprocessing.writing import UserTable
from skdeep._training.context import FitContext
from skdeep._training.statistics import estimate_trial_count
from skdeep._typing import MatrixLike, Seed
from skdeep._validation import BOOLEAN, real
from skdeep.units._registry import BERNOULLI, with_trial_count


class GenerativeMixin(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ModelMixin):
    """A probability distribution over rows, whose hidden layers are features."""

    _purpose = Purpose.TABLE

    def _initialize_stages(self, context: FitContext) -> None:
        """Resolve ``n_trials``."""
        units, requested = context.base_encoder.units, getattr(self, "n_trials", "auto")
        if units is not BERNOULLI:
            if requested not in ("auto", 1):
                raise ValueError(
                    f"n_trials={requested!r} requires binary visible units, "
                    f"but they are {units.name}. Leave n_trials at 'auto'."
                )
            return
        is_sampled = np.ravel(self.sample_visible)[0] in ("auto", "both")
        is_sampled &= getattr(self, "objective", None) != "multi_prediction"
        if requested != "auto":
            trial_count = int(requested)
        elif is_sampled:
            trial_count = estimate_trial_count(context.get_distinct_rows())
        else:  # the rows are not sampled, so there is no sampling noise to reduce
            trial_count = 1
        stage = context.stages[0]
        layers = [with_trial_count(units, trial_count), *stage.parameters.units[1:]]
        stage.parameters = replace(stage.parameters, units=layers)

    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        """Train for one epoch on a chunk of rows, continuing any earlier training.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row within its chunk.
        **params
            Metadata to route to the callbacks.

        Returns
        -------
        self
        """
        return self._run_fit(X, y, sample_weight, params, is_incremental=True)

    def transform(self, X: MatrixLike) -> np.ndarray:
        """Return the features of the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The means of the top layer's units, or of those of ``output_layer``.
        """
        layers = self._compute_features(X, all_layers=False)
        return np.hstack(layers) if len(layers) > 1 else layers[0]

    def inverse_transform(self, X: MatrixLike) -> UserTable:
        """Map features back to rows, by one downward pass.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_components)
            States or means of the layers that `transform` returns. Of several
            layers, the lowest is used.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The visible means, in the input's units.
        """
        sizes = self._get_hidden_sizes(self._get_fitted_model())
        index = range(len(sizes))[self._select_output_layers(len(sizes))][0]

        def decode(stack: Stack, features: Array) -> Array:
            return propagate_down(stack, features[:, : sizes[index]], index + 1)

        return self._decode_features(X, decode)

    def reconstruct(self, X: MatrixLike) -> UserTable:
        """Return the rows after inference of all hidden layers and a downward pass.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The visible means, in the input's units.
        """
        model = self._get_fitted_model()
        columns = model.map_to_columns(reconstruct_visible, model.check_rows(X))
        return model.encoder.write_rows(columns, X)

    def denoise(self, X: MatrixLike, *, noise_rate: float | None = None) -> UserTable:
        """Return the expected clean rows, given noisy ones.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        noise_rate : float, default=None
            For binary units, the probability that an entry was flipped, up to 0.5. For
            Gaussian units, the noise variance as a multiple of ``input_scale_**2``. For
            discrete columns, the probability that a level was replaced by a random one.
            The posterior is computed by mean field; a DBN uses its first RBM. With
            None, the result is that of `reconstruct`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Expected values in the input's units. Round them to get bits.
        """
        if noise_rate is None:
            return self.reconstruct(X)
        check_has_likelihood(self, f"noise_rate={noise_rate!r}", ValueError)
        model = self._get_fitted_model()
        rows, max_rate = model.check_rows(X), model.encoder.units.max_noise_rate
        constraint = real(0, max_rate, "[]" if max_rate < np.inf else "[)")
        constraint.check("noise_rate", noise_rate)
        rate = max(float(noise_rate), 1e-15)
        columns = model.map_to_columns(
            lambda stack, noisy: denoise_visible(stack[0], noisy, rate), rows
        )
        return model.encoder.write_rows(columns, X)

    def impute(self, X: MatrixLike, *, n_steps: int | None = None) -> UserTable:
        """Replace each missing value by its expected value given the rest of its row.

        A missing category becomes the most probable one. A DBN uses its first RBM.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
        n_steps : int, default=None
            Gibbs sweeps to average for each row: by default from 128 in a large model
            to 1024 in a small one. Zero selects mean field: faster, but less accurate.
            A model that was trained by multi-prediction always uses mean field.

        Returns
        -------
        {ndarray, data frame} of shape (n_samples, n_features)
            Observed entries are unchanged, even categories that training did not see.
            Each row's result is deterministic.
        """
        model = self._get_fitted_model()
        encoder, rows = model.encoder, model.check_rows(X)
        values = model.impute_rows(rows, n_steps, encoder.columns)
        is_missing = np.isnan(to_dense(rows))
        return encoder.merge_rows(values, is_missing, to_cells(X, encoder))

    def predict_column_proba(self, X: MatrixLike, column: Hashable) -> UserTable:
        """Return the probability of each category of a column, given the other columns.

        For an RBM it is exact if those are observed. Missing values, and a DBM's upper
        layers, are marginalized by short Gibbs chains. A DBN uses its first RBM.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            The values of ``column`` are ignored, and X may lack it.
        column : str or int
            The name or index of a categorical, binary or ordinal column.

        Returns
        -------
        {ndarray, data frame} of shape (n_samples, n_categories)
            In the order of `get_column_categories`. If X is a data frame, so is the
            result, with the categories as column names. A category that a rule of the
            table excludes has probability zero. Each row's result is deterministic.
        """
        return ColumnQuery(self._get_fitted_model(), column).predict_proba(X)

    def get_column_categories(self, column: Hashable) -> np.ndarray:
        """Return the labels of the result of `predict_column_proba`.

        Parameters
        ----------
        column : str or int
            The name or index of a categorical, binary or ordinal column.

        Returns
        -------
        ndarray of shape (n_categories,)
            Sorted, or in the order that a categorical dtype declares.
        """
        return ColumnQuery(self._get_fitted_model(), column).get_categories()

    def predict_column_quantiles(
        self, X: MatrixLike, column: Hashable, quantiles: ArrayLike
    ) -> UserTable:
        """Return quantiles of a column, given the other columns.

        The distribution is inferred as in `predict_column_proba`. A quantile is the
        smallest value at which the cumulative probability reaches it. It is therefore
        a value that `sample` can return: on the column's grid, within its range, and
        allowed by the table's rules.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            The values of ``column`` are ignored, and X may lack it.
        column : str or int
            The name or index of a column of numbers, dates or ordered categories.
        quantiles : float or array-like of shape (n_quantiles,)
            Distinct probabilities, strictly between 0 and 1.

        Returns
        -------
        {ndarray, data frame} of shape (n_samples, n_quantiles)
            If X is a data frame, so is the result, with the quantiles as column names.
            Each row's result is deterministic.
        """
        query = ColumnQuery(self._get_fitted_model(), column)
        return query.predict_quantiles(X, quantiles)

    def sample(
        self,
        n_samples: int | None = None,
        *,
        init: MatrixLike | None = None,
        visible: MatrixLike | Mapping | None = None,
        top: MatrixLike | None = None,
        n_steps: int | None = None,
        n_temperatures: int = 1,
        mean: bool = False,
        missing_values: bool = False,
        random_state: Seed = None,
    ) -> UserTable:
        """Draw rows from the model, by Gibbs sampling.

        The rows of a table obey the rules that held in every training row. A model
        that was trained by multi-prediction has no chains: it requires ``visible``,
        and draws the other columns one at a time.

        Parameters
        ----------
        n_samples : int, default=None
            By default, the number of rows of ``init``, ``visible`` or ``top``, or one.
        init : array-like of shape ([n_samples,] n_features), default=None
            The initial rows of the chains. Otherwise unclamped chains start from exact
            samples if the model is small. If it is not, annealing distributes them over
            the modes, and they jump between modes. Clamped chains are annealed from
            independent units. Annealing uses half of the steps.
        visible : array-like of shape ([n_samples,] n_features) or dict, default=None
            Entries to clamp, with NaN or None for those to sample. A dict maps column
            names or indices to one value, or to one value for each sample. A category
            that training did not see is kept, but the other entries are sampled as if
            it were missing.
        top : array-like of shape ([n_samples,] n_components), default=None
            Top-layer units to clamp, with NaN for those to sample.
        n_steps : int, default=None
            Sweeps of each chain. The default is 1000 with ``init`` or clamped units,
            10 after an exact sample, and otherwise 500.
        n_temperatures : int, default=1
            Above one, use parallel tempering, which lets chains cross between modes.
            A DBN does not use it together with ``visible``.
        mean : bool, default=False
            Return the last visible means instead of samples, for smoother images.
        missing_values : bool, default=False
            Leave entries missing, in the pattern that the training rows had.
        random_state : int, RandomState or None, default=None
            None uses the estimator's ``random_state``.

        Returns
        -------
        {ndarray, data frame} of shape (n_samples, n_features)
            In the container and units of the training table.
        """
        model = self._get_fitted_model()
        arguments = {"init": init, "visible": visible, "top": top}
        conditions = {
            name: check_condition(model, name, rows)
            for name, rows in arguments.items()
            if rows is not None
        }
        BOOLEAN.check("missing_values", missing_values)
        seed = self.random_state if random_state is None else random_state
        params = SamplingParams(n_samples, n_steps, n_temperatures, mean, seed)
        sampler, encoder = RowSampler(model, conditions, params), model.encoder
        values, clamped = sampler.sample_rows(), sampler.conditions.get("visible")
        is_generated = np.ones(values.shape, bool)
        if clamped is not None:
            is_generated = np.isnan(clamped)
        if missing_values and encoder.missingness:
            levels = encoder.locate_levels(values).levels
            is_removed = sample_missingness(encoder.missingness, levels, sampler.rng)
            values[is_removed & is_generated] = np.nan
        source = None if visible is None else to_cells(to_rows(model, visible), encoder)
        return encoder.merge_rows(values, is_generated, source, keeps_index=False)

    @available_if(check_has_likelihood)
    def score_samples(self, X: MatrixLike) -> np.ndarray:
        """Return the log-likelihood of each row, or for a DBN or DBM a lower bound.

        The partition function is exact for small models, and otherwise comes from a
        short run of annealed importance sampling with a fixed seed. For precise
        figures, use `skdeep.likelihood.log_likelihood`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats. For real-valued columns it is a density in the input's units.
        """
        return compute_log_likelihoods(self._get_fitted_model(), X)

    @available_if(check_has_likelihood)
    def score(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Return the mean log-likelihood, or for a DBN or DBM its lower bound.

        It is deterministic, and higher is better. The partition function is exact for
        small models, and otherwise comes from a short annealing run.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        float
            In nats. For real-valued columns it is a density in the input's units.
        """
        scores = compute_log_likelihoods(self._get_fitted_model(), X)
        if sample_weight is not None:
            sample_weight = check_sample_weight(sample_weight, scores)
        return float(np.average(scores, weights=sample_weight))
