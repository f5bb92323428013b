"""The public estimator of the layer-wise kernel analysis."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.callback import with_callbacks
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing, assert_all_finite, indexable
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from skdeep._backends.devices import DEVICE
from skdeep._base.callbacks import CallbackDispatcher, Metadata, route_metadata
from skdeep._base.estimator import Estimator
from skdeep._preprocessing.sample_weight import check_sample_weight
from skdeep._typing import Matrix, MatrixLike, Seed
from skdeep._validation import (
    BOOLEAN,
    NONE,
    SEED,
    Constraint,
    Constraints,
    draw_seed,
    integer,
    one_of,
    real,
    sequence_of,
)
from skdeep.analysis import _arrays
from skdeep.analysis._extraction import layers as extraction
from skdeep.analysis._extraction.layers import (
    INPUT,
    LAYER_SELECTION,
    Layers,
    LayerSelection,
)
from skdeep.analysis._extraction.pooling import POOLING, Pooling, pool_layers
from skdeep.analysis._extraction.torch.batches import Batches
from skdeep.analysis._extraction.torch.submodules import is_torch_module
from skdeep.analysis._input_mixin import InputMixin
from skdeep.analysis._runner import AnalysisRunner, LayerExtractor
from skdeep.analysis._sampling import is_supervised

_DEFAULT_QUANTILES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_JOB_COUNT = Constraint(lambda n: isinstance(n, Integral) and n != 0, "a non-zero int")
_TARGET_TYPES = frozendict(classifier="classes", regressor="continuous")


class LayerwiseKernelAnalyzer(
    InputMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator
):
    """Score each layer of a model by what its leading kernel components explain.

    The targets and the input are projected on a layer's d leading kernel principal
    components, and the smallest error over the kernels is kept for each d (equations
    1 and 2 of [1]_). The lower the area under that curve (AUC, equations 3 and 4),
    the more simply the layer represents them.

    Parameters
    ----------
    estimator : estimator, torch module or callable, default=None
        An object with ``transform_layers`` or ``transform``, a Pipeline, a scikit-learn
        MLP, a torch module, or a function from X to an array or a list or dict of
        arrays. ``fit`` trains a clone of an estimator unless it is a
        ``FrozenEstimator``, and never modifies the others. None scores only X.
    layers : sequence of str or int, default=None
        The layers to score in addition to the input, by name or by 1-based index.
        None selects all; for a torch module, its repeated blocks, or else its
        activations, or else its children.
    pooling : {"auto", "mean", "first", "last", "flatten"} or callable, default="auto"
        How a sample's tokens or positions are reduced to one row, excluding padding. A
        callable maps a batch of outputs to rows. "auto" is "mean" for a torch module
        that has repeated blocks, padding or large outputs, and otherwise "flatten".
    kernels : sequence of {"linear", "rbf"}, default=("linear", "rbf")
        The kernels to evaluate; "rbf" is exp(-D^2 / (2 sigma^2)).
    quantiles : sequence of float, default=(0.001, 0.002, ..., 0.2, 0.5)
        The bandwidths sigma, as quantiles of the layer's positive pairwise distances.
    center : bool, default=True
        Whether to center the kernels and the targets. [1]_ does not.
    leave_one_out : bool, default=False
        Whether to measure each row's error under the projection fitted to the other
        rows, instead of in sample. These curves are clipped at 1.
    target_type : {"auto", "classes", "continuous"}, default="auto"
        Classes are one-hot encoded. "auto" follows the type of a classifier or a
        regressor, and otherwise infers the type from the values of y.
    max_components : int, default=None
        The largest d, and the number of eigenvectors computed. None computes all.
    max_samples : int or None, default=2500
        With more rows than this, a stratified subsample of this size is scored.
    n_repeats : int, default=1
        The number of subsamples to average over.
    device : {"cpu", "cuda", "cuda:<index>", "torch"}, default="cpu"
        The device of the eigensolvers. All but "cpu" require torch.
    n_jobs : int, default=None
        The number of kernels decomposed in parallel. None uses the BLAS thread count.
    verbose : int, default=0
        If positive, show scikit-learn's progress bar.
    random_state : int or RandomState, default=None
        Seeds the subsamples and the held-out rows.

    Attributes
    ----------
    layer_names_ : list of str
        Starts with "input" if X was given.
    prediction_errors_, reconstruction_errors_ : ndarray of shape (n_layers, d + 1)
        The error on y and on X with 0, 1, ..., d components, relative to that with 0.
        Attributes that depend on y or on X are None if it was not given.
    prediction_auc_, reconstruction_auc_ : ndarray of shape (n_layers,)
        The mean of each curve over d >= 1.
    prediction_auc_std_, reconstruction_auc_std_ : ndarray of shape (n_layers,)
        The standard deviation of each AUC over the subsamples.
    probe_error_ : ndarray of shape (n_layers,)
        The leave-one-out error of a linear probe, relative to predicting the mean of y.
    relevant_dimension_ : ndarray of shape (n_layers,)
        The estimated number of leading components that are informative about y [2]_.
        It is 0 unless they explain significantly more of y than of permuted targets.
    relevant_dimension_capped_ : ndarray of bool of shape (n_layers,)
        Whether it is a lower bound: the search ends at ``max_components`` or n / 2.
    layer_similarity_ : ndarray of shape (n_layers, n_layers)
        The unbiased linear centered kernel alignment of each pair of layers: at most 1,
        and near 0 for unrelated layers.
    effective_rank_ : ndarray of shape (n_layers,)
        The exponential of the entropy of each layer's normalized singular values [3]_,
        after centering if ``center`` is True.
    intrinsic_dimension_ : ndarray of shape (n_layers,)
        The TwoNN estimate [4]_ of the dimension of the manifold on which the rows lie.
    results_ : dict of ndarrays
        Columns for a DataFrame, with a row for each layer and kernel.
    best_params_ : list of dict
        The "kernel", "quantile" and "sigma" with the lowest AUC, for each layer.
    best_layer_ : int
        The index of the lowest ``probe_error_``, or without y ``reconstruction_auc_``.
    best_score_ : float
        One minus the lowest ``prediction_auc_``, or without y ``reconstruction_auc_``.
    sample_indices_ : ndarray of shape (n_subsamples, n_rows_scored)
        The indices of the scored rows.
    target_type_ : {"classes", "continuous"} or None
        The resolved ``target_type``.
    pooling_ : str or callable
        The resolved ``pooling``.
    memory_estimate_ : int
        The estimated peak memory of the analysis in bytes, including the layers.
    estimator_ : object
        The fitted model.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names of X, if it had any.

    References
    ----------
    .. [1] Montavon, Braun and Müller (2012). Deep Boltzmann machines as feed-forward
       hierarchies. AISTATS.
    .. [2] Braun, Buhmann and Müller (2008). On relevant dimensions in kernel feature
       spaces. JMLR 9.
    .. [3] Roy and Vetterli (2007). The effective rank: a measure of effective
       dimensionality. EUSIPCO.
    .. [4] Facco, d'Errico, Rodriguez and Laio (2017). Estimating the intrinsic
       dimension of datasets by a minimal neighborhood information. Sci. Rep. 7.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skdeep.analysis import LayerwiseKernelAnalyzer
    >>> X, y = load_wine(return_X_y=True)
    >>> analyzer = LayerwiseKernelAnalyzer(StandardScaler()).fit(X, y)
    >>> analyzer.layer_names_[analyzer.best_layer_]
    'layer 1'
    """

    _constraints: ClassVar[Constraints] = frozendict(
        layers=LAYER_SELECTION,
        pooling=POOLING,
        kernels=sequence_of(one_of("linear", "rbf")),
        quantiles=sequence_of(real(0, 1, "(]")),
        center=BOOLEAN,
        leave_one_out=BOOLEAN,
        target_type=one_of("auto", "classes", "continuous"),
        max_components=integer(1) | NONE,
        max_samples=integer(2) | NONE,
        n_repeats=integer(1),
        device=DEVICE,
        n_jobs=_JOB_COUNT | NONE,
        verbose=integer(0),
        random_state=SEED,
    )

    def __init__(
        self,
        estimator: object = None,
        *,
        layers: LayerSelection = None,
        pooling: Pooling = "auto",
        kernels: Sequence[str] = ("linear", "rbf"),
        quantiles: Sequence[float] = _DEFAULT_QUANTILES,
        center: bool = True,
        leave_one_out: bool = False,
        target_type: str = "auto",
        max_components: int | None = None,
        max_samples: int | None = 2500,
        n_repeats: int = 1,
        device: str = "cpu",
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.layers = layers
        self.pooling = pooling
        self.kernels = kernels
        self.quantiles = quantiles
        self.center = center
        self.leave_one_out = leave_one_out
        self.target_type = target_type
        self.max_components = max_components
        self.max_samples = max_samples
        self.n_repeats = n_repeats
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        """Fit a clone of the estimator, and score its layers.

        A supervised estimator is scored on held-out rows, at most half of X, and
        trained on the rest. An unsupervised one is trained on all rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features, ...)
            A data frame may contain strings and missing values. A torch module also
            accepts the inputs listed in :meth:`from_estimator`.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            Class labels or continuous targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights the error curves and the probe, and is passed to the estimator's
            ``fit``. Rows of weight 0 are not scored.
        **params
            Metadata to route to the callbacks.

        Returns
        -------
        self
        """
        train = hasattr(self.estimator, "fit") and not is_torch_module(self.estimator)
        return self._fit_model(X, y, sample_weight, params, train=train)

    @classmethod
    def from_estimator(
        cls,
        estimator: object,
        X: MatrixLike,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Score the layers of a fitted model without modifying it.

        Parameters
        ----------
        estimator : fitted estimator, torch module or callable
        X : array-like or sparse matrix of shape (n_samples, n_features, ...)
            For a torch module, also a ``DataLoader``, a ``Dataset``, or a dict of its
            keyword arguments. Batches of ``(X, y)`` supply the targets.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
        sample_weight : array-like of shape (n_samples,), default=None
        **params
            The constructor's other parameters.

        Returns
        -------
        analyzer : fitted LayerwiseKernelAnalyzer
        """
        analyzer: Self = cls(estimator, **params)
        return analyzer._fit_model(X, y, sample_weight, {}, train=False)

    @classmethod
    def from_layers(
        cls,
        layers: Mapping[str, MatrixLike] | Sequence[MatrixLike],
        y: ArrayLike | None = None,
        *,
        X: MatrixLike | None = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Score precomputed layer activations.

        Parameters
        ----------
        layers : dict or list of arrays of shape (n_samples, n_units, ...)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
        X : array-like or sparse matrix of shape (n_samples, n_features), default=None
            Layer 0, and the reconstruction target.
        sample_weight : array-like of shape (n_samples,), default=None
        **params
            The constructor's other parameters.

        Returns
        -------
        analyzer : fitted LayerwiseKernelAnalyzer
            It has no model, so ``transform`` and ``score`` raise a ValueError.
        """
        analyzer: Self = cls(**params)
        return analyzer._fit_layers(extraction.name_layers(layers), X, y, sample_weight)

    def transform(self, X: MatrixLike) -> Matrix:
        """Return the activations of the layer ``best_layer_``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features, ...)

        Returns
        -------
        features : ndarray or sparse matrix of shape (n_samples, n_units)
        """
        self._check_has_model()
        X = self._read_input(X, None, reset=False, keep_all=True)[0]
        ((name, features),) = self._extract_layer(X, self.best_layer_).items()
        features = _arrays.to_matrix(features)
        assert_all_finite(features, input_name=f"layer {name!r}")
        if isinstance(X, Batches):
            # Truncate or zero-pad flattened sequences to their length in `fit`.
            padding = max(self._n_features_out - features.shape[1], 0)
            return np.pad(features[:, : self._n_features_out], [(0, 0), (0, padding)])
        return features

    def score(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Return one minus the AUC on X of the layer with the lowest AUC in ``fit``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features, ...)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            If None, the reconstruction AUC is used.
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        score : float
            Higher is better.
        """
        self._check_has_model()
        X, y, weights, _ = self._read_input(X, y, sample_weight, reset=False)
        kind = "prediction" if self.target_type_ else "reconstruction"
        layer_index = getattr(self, f"{kind}_auc_").argmin()

        def extract_sample(indices: NDArray) -> tuple[Layers, Matrix | None]:
            sample = _arrays.select_rows(X, indices)
            layers = self._extract_layer(sample, layer_index)
            return layers, self._encode_input(sample) if y is None else None

        runner = AnalysisRunner(
            self, X.shape[0], y, weights, self.target_type_, self._seed
        )
        return cast(float, runner.run(extract_sample)["best_score_"])

    def _fit_model(
        self, X: Any, y: Any, weights: Any, metadata: Metadata, *, train: bool
    ) -> Self:
        def extract_sample(indices: NDArray) -> tuple[Layers, Matrix]:
            sample = _arrays.select_rows(X, indices)
            self.pooling_: Pooling = extraction.resolve_pooling(
                self.estimator_, sample, self.layers, self.pooling_
            )
            layers = extraction.extract_layers(
                self.estimator_, sample, self.layers, self.pooling_
            )
            inputs = self._encode_input(sample)
            return extraction.prepend_input(inputs, layers), inputs

        with self._atomic_fit():
            self._seed = draw_seed(self.random_state)
            X, y, weights, source_indices = self._read_input(X, y, weights, reset=True)
            hold_out = train and y is not None and is_supervised(self.estimator)
            runner = self._create_runner(X.shape[0], y, weights, hold_out)
            model: Any = clone(self.estimator, safe=False) if train else self.estimator
            self.estimator_, self._has_model = model, True
            self.pooling_ = self.pooling  # "auto" is resolved on the trained model
            routed_metadata = route_metadata(self, "fit", metadata, weights)
            callbacks = CallbackDispatcher(self, X, y, routed_metadata)
            training_data = [X, y, weights] if train else []
            if hold_out:
                training_data = [
                    None
                    if data is None
                    else _safe_indexing(data, runner.training_indices)
                    for data in indexable(X, _arrays.convert_tensor(y), weights)
                ]
            self._run_analysis(runner, extract_sample, callbacks, training_data)
            if source_indices is not None:
                self.sample_indices_: NDArray = source_indices[self.sample_indices_]
            self._n_features_out = runner.layer_widths[self.best_layer_]
        return self

    def _fit_layers(
        self, layers: Layers, X: Any, y: ArrayLike | None, weights: Any
    ) -> Self:
        def extract_sample(indices: NDArray) -> tuple[Layers, Matrix | None]:
            sample = {k: _arrays.select_rows(v, indices) for k, v in matrices.items()}
            return sample, None if X is None else sample[INPUT]

        with self._atomic_fit():
            if not layers or (X is None and y is None):
                raise ValueError("from_layers requires at least one layer, and y or X.")
            self._seed = draw_seed(self.random_state)
            self.estimator_, self._has_model = None, False
            self.pooling_ = extraction.resolve_pooling(None, X, None, self.pooling)
            layers = pool_layers(layers, self.pooling_)
            if X is not None:
                X = self._read_input(X, y, reset=True)[0]
                layers = extraction.prepend_input(self._encode_input(X), layers)
            n_rows = _arrays.to_matrix(next(iter(layers.values()))).shape[0]
            matrices = _arrays.to_matrices(layers, n_rows)
            if weights is not None:
                weights = check_sample_weight(weights, np.empty(n_rows))
            runner = self._create_runner(n_rows, y, weights, hold_out=False)
            self._run_analysis(runner, extract_sample, CallbackDispatcher(self, X, y))
        return self

    @with_callbacks
    def _run_analysis(
        self,
        runner: AnalysisRunner,
        extract_sample: LayerExtractor,
        callbacks: CallbackDispatcher,
        training_data: Sequence[Any] = (),
    ) -> None:
        with callbacks.run_root_task(bool(training_data) + len(runner.subsamples)):
            if training_data:
                with callbacks.delegate_fit("training", self.estimator_):
                    self._train_estimator(*training_data)
            self.__dict__.update(runner.run(extract_sample, callbacks))

    def _train_estimator(self, X: Any, y: Any, weights: NDArray | None) -> None:
        model, options = self.estimator_, {}
        if weights is not None and has_fit_parameter(model, "sample_weight"):
            options = {"sample_weight": weights}
        elif weights is not None and not isinstance(model, FrozenEstimator):
            warnings.warn(
                f"{type(model).__name__}.fit has no sample_weight parameter, so the "
                "weights apply only to the analysis. To train with them, fit the "
                "estimator first and call from_estimator.",
                UserWarning,
                stacklevel=2,
            )
        model.fit(X, y, **options)

    def _create_runner(
        self, n_rows: int, y: Any, weights: NDArray | None, hold_out: bool
    ) -> AnalysisRunner:
        tags = self._get_model_tags()
        target_type = _TARGET_TYPES.get(str(tags and tags.estimator_type))
        return AnalysisRunner(
            self, n_rows, y, weights, target_type, self._seed, hold_out
        )

    def _check_has_model(self) -> None:
        check_is_fitted(self)
        if not self._has_model:
            raise ValueError(
                "An analyzer created by from_layers has no model, which transform and "
                "score require. Use fit or from_estimator."
            )

    def _extract_layer(self, X: Any, layer_index: int) -> Layers:
        name = self.layer_names_[layer_index]
        if name == INPUT:
            return {name: self._encode_input(X)}
        return extraction.extract_layers(self.estimator_, X, [name], self.pooling_)
