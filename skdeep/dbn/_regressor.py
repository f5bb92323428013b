"""The deep belief network, fine-tuned for regression."""

from collections.abc import Sequence
from copy import replace
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_array, check_consistent_length

from skdeep._backends import Array
from skdeep._base.linear_model import fit_residual_weight, fit_ridge_regression
from skdeep._base.predictor import PREDICTOR_CONSTRAINTS, PredictorMixin
from skdeep._model.boltzmann_machine import Parameters, Stack
from skdeep._model.mean_field import compute_output_field
from skdeep._preprocessing.arrays import to_dense
from skdeep._preprocessing.outliers import find_inlier_range
from skdeep._preprocessing.targets import (
    Marker,
    check_any_labeled,
    check_finite_targets,
    find_unlabeled,
    require_targets,
)
from skdeep._training.context import FitContext
from skdeep._training.stages import stack_parameters
from skdeep._training.state import Stage
from skdeep._typing import MatrixLike
from skdeep._validation import Constraints
from skdeep.dbn._network import FineTunedNetwork, append_output_layer
from skdeep.units._registry import GAUSSIAN


@dataclass(eq=False, repr=False)
class DBNRegressor(PredictorMixin, RegressorMixin, FineTunedNetwork):
    """Deep belief network for regression on one or more targets of any scale.

    RBMs are pretrained greedily, a linear output layer is added, and the network is
    fine-tuned by backpropagation of squared error. The parameters from
    ``learning_rate`` to ``shuffle`` apply to the RBMs, and accept one value per layer.
    Early stopping applies to fine-tuning, which also uses the top RBM's schedules,
    ``average`` and ``shuffle``.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256, 256)
        The number of units in each hidden layer, bottom first.
    unlabeled : number or None, default=None
        The value of ``y``, such as ``numpy.nan``, that marks a missing target. Rows
        without any target are used only in pretraining.
    visible_units : str or dict, default="auto"
        "bernoulli", "gaussian", "categorical", "ordinal" or "numeric" for all columns,
        or a dict from column names or indices to these. "auto" infers each type.
    pretrained : fitted RBM, DBN or DBM, default=None
        Initialize from a copy of this model's layers, ignoring ``hidden_layer_sizes``.
        The model is not modified, and stays fitted when this estimator is cloned.
    n_finetune_iter : int or "auto", default="auto"
        The number of epochs of fine-tuning, by backpropagation with Adam.
    finetune_learning_rate : float or "auto", default="auto"
        Adam's initial step size.
    finetune_batch_size : int or "auto", default="auto"
        The maximum number of rows in a fine-tuning update.
    weight_decay : float or "auto", default="auto"
        Each fine-tuning update shrinks the weights by the rate times this value.
    dropout, input_dropout : float or "auto", default="auto"
        The dropout rates of the hidden units and of the inputs.
    stack_linear_model : bool, default=True
        Add a linear model's output to the network's. The two are weighted on validation
        rows or, if there are none, by fixed weights. It has no effect in `partial_fit`,
        or if fewer than 1000 rows and fewer than half of the rows are labeled.
    learning_rate : float or "auto", default="auto"
        The initial step size, for the gradient averaged over a batch.
    learning_rate_schedule : {"auto", "linear", "constant"}, default="auto"
        "auto" decays the rate as the inverse square root of the update count, and keeps
        a moving average of the parameters; in fine-tuning it is "linear". "linear"
        decays the rate to zero over `fit`, and in `partial_fit` as "auto" does.
    batch_size : int or "auto", default="auto"
        The maximum number of rows in an update. An epoch's batches are nearly equal.
    n_iter : int or "auto", default="auto"
        The number of epochs. With "auto", a generative model stops by ``tol``; a
        predictor, or a model with an explicit ``average``, ``anneal_alpha``,
        ``early_stopping`` or schedule, runs a fixed number of updates.
    momentum : float, default=0.0
        The fraction of each step that is added to the next.
    alpha : float or "auto", default="auto"
        The strength of the weight penalty. "auto" is larger for few rows and for weakly
        correlated columns.
    penalty : {"auto", "l1", "l2"}, default="auto"
        "l2" shrinks the weights by the rate times ``alpha`` at each update. "l1"
        subtracts that fraction of each unit's mean absolute weight from its weights.
        "auto" is "l1" in a generative model whose ``alpha`` is "auto", otherwise "l2".
        For a protein alignment, it is an "l2" that correlates similar amino acids.
    anneal_alpha : bool, default=False
        Decay ``alpha`` linearly to zero over `fit`.
    average : float, default=0.0
        Keep the mean of the parameters over this final fraction of the updates.
    algorithm : {"auto", "jumps", "pcd", "cd", "pt"}, default="auto"
        The sampler: persistent chains with mode-jumping moves ("jumps") or without
        ("pcd"), contrastive divergence ("cd"), or parallel tempering ("pt"). "auto" is
        "jumps", or "pcd" for a predictor.
    n_gibbs_steps : int or "auto", default="auto"
        The number of Gibbs sweeps per update; "auto" is 1.
    n_chains : int or "auto", default="auto"
        The number of persistent chains per temperature. "auto" is the batch size if
        that is explicit or the objective is discriminative, and otherwise 100.
    n_temperatures : int, default=10
        The number of temperatures for ``algorithm="pt"``.
    sample_visible : {"auto", "both", "chains", "none"}, default="auto"
        Where binary visible units are sampled. "both" and "auto" sample fractional
        input too, so that data and chains have the same noise. "chains" leaves the data
        unsampled. "none" also uses visible means in untempered chains, following
        Hinton.
    center : bool or "tanh", default=True
        Subtract each unit's running mean in the gradient, which makes training
        invariant to swapping 0 and 1. "tanh" trains as if the states were -1 and +1,
        from zero hidden biases.
    damping : float, None or "auto", default="auto"
        Precondition the gradient along directions in which a layer's variance exceeds
        this value, so that strongly correlated data do not saturate the hidden units.
    sparsity_target : float, None or "auto", default="auto"
        The mean activation that a penalty favors during the first 2000 updates, which
        improves the features.
    init_scale : float or "auto", default="auto"
        The standard deviation of the initial weights. "auto" is 1 / sqrt(fan-in), or
        less in a generative model whose hidden layer is wider than its Gaussian input.
    shuffle : bool, default=True
        Shuffle the rows in each epoch.
    early_stopping : bool or "auto", default="auto"
        "auto" holds out validation rows for ``tol``, for a predictor's stacking
        weights, and to stop a predictor whose epoch count is "auto". False holds out
        none. True stops when the validation loss no longer falls, and keeps the best
        epoch; without targets, that loss is the error in predicting masked entries.
    validation_fraction : float, default=0.1
        The fraction of rows held out, together with their duplicates. A run that stops
        by ``tol`` ends by training on all rows.
    n_iter_no_change : int, default=10
        The number of epochs without improvement that ``early_stopping=True`` allows.
    warm_start : bool, default=False
        Make `fit` resume an interrupted run, or else train the fitted model further.
    input_range : "auto" or (float, float), default="auto"
        The values that binary visible units read as 0 and 1; others are clipped. "auto"
        keeps columns that span [0, 1], and rescales any other from its range, excluding
        outliers and heavy tails. Other unit types reject an explicit range.
    device : str, default="cpu"
        "cpu", "cuda", "cuda:<index>", or "torch" for torch's CPU device.
    verbose : int, default=0
        Show scikit-learn's progress bar.
    random_state : int, RandomState or None, default=None
        Seeds training. The result does not depend on the number of threads.

    Attributes
    ----------
    coefs_ : list of ndarrays
        Each layer's weights, of shape (inputs, outputs).
    intercepts_ : list of ndarrays
        The biases of each layer above the input.
    target_offset_, target_scale_ : ndarray of the shape of one row of ``y``
        The prediction is ``target_offset_ + target_scale_ * output``.
    network_weight_ : float
    linear_coef_ : ndarray of shape (n_visible, n_outputs) or None
    linear_intercept_ : ndarray of shape (n_outputs,) or None
        The output is ``network_weight_`` times the network's, plus this linear model of
        the visible units. Both arrays are None without stacking.
    visible_units_ : ndarray of shape (n_features,)
        The unit type of each column.
    input_offset_, input_scale_ : ndarray of shape (n_visible,)
        The input is ``input_offset_ + input_scale_ * visible``. For Gaussian units the
        scale is the learned noise scale. A column has one visible unit, unless it is
        categorical or ordinal.
    n_iter_ : int
        The number of epochs completed by the last training stage.
    history_ : dict of lists
        The columns "layer", "epoch", "learning_rate", "loss", "validation_loss" and
        "validation_log_likelihood"; NaN where not measured. The loss is the mean
        squared error in the input's or target's units, or the labels' cross-entropy, on
        up to 200 training rows.
    training_params_ : dict of dicts
        The resolved training parameters of each stage, by its name in ``history_``.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if `fit` was given any.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from skdeep import DBNRegressor
    >>> X, y = load_diabetes(return_X_y=True, scaled=False)
    >>> DBNRegressor((32,), random_state=0).fit(X, y).score(X, y) > 0.45
    True
    """

    hidden_layer_sizes: int | Sequence[int] = (256, 256)
    _: KW_ONLY
    unlabeled: Marker = None
    stack_linear_model: bool = True

    _task = "regress"
    _constraints: ClassVar[Constraints] = PREDICTOR_CONSTRAINTS

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _check_targets(self, y: ArrayLike | None, row_count: int) -> np.ndarray:
        """Return the targets as floats, with NaN for the missing ones."""
        values = check_array(
            require_targets(self, y),
            ensure_2d=False,
            dtype=np.float64,
            ensure_all_finite=False,
            input_name="y",
        )
        check_consistent_length(range(row_count), values)
        is_missing = find_unlabeled(values, self.unlabeled)
        check_finite_targets(values[~is_missing])
        check_any_labeled((~is_missing).any(axis=0).all(), self.unlabeled)
        return np.where(is_missing, np.nan, values)

    def _encode_targets(
        self, y: ArrayLike | None, row_count: int, reset: bool
    ) -> np.ndarray:
        y = self._check_targets(y, row_count)
        if reset:
            self.target_offset_ = np.asarray(np.nanmean(y, axis=0))
            deviation = np.nanstd(y, axis=0)
            self.target_scale_ = np.where(deviation > 0, deviation, 1.0)
        elif y.shape[1:] != self.target_scale_.shape:
            raise ValueError(
                f"y has rows of shape {y.shape[1:]}, but the model was fitted on rows "
                f"of shape {self.target_scale_.shape}."
            )
        return ((y - self.target_offset_) / self.target_scale_).reshape(row_count, -1)

    def _begin_training(self, context: FitContext) -> None:
        """Fit the linear model first, and train the network on its residuals."""
        self._exclude_clipped_outliers(context)
        if not context.stages[-1].epoch_count:
            linear = None
            if self._is_stacked(context):
                linear = fit_ridge_regression(
                    context.split_rows(False, with_targets=True)[0]
                )
            self._set_stacking(linear)
        self.network_weight_ = 1.0
        if linear := self._get_linear_model():
            context.targets = context.targets - linear.predict(context.get_all_rows())

    def _exclude_clipped_outliers(self, context: FitContext) -> None:
        """Treat an outlying target as missing if the encoder clips its row's input.

        The clipped input no longer explains it, and it would dominate the loss.
        """
        targets, encoder = context.targets, context.base_encoder
        if encoder.outlier_bounds is None or not isinstance(targets, np.ndarray):
            return
        low, high = find_inlier_range(targets)
        rows = np.flatnonzero(((targets < low) | (targets > high)).any(axis=1))
        unclipped = replace(encoder, outlier_bounds=None)
        clipped, raw = (
            to_dense(e.encode(context.X, float, rows)) for e in (encoder, unclipped)
        )
        targets[rows[(clipped != raw).any(axis=1)]] = np.nan
        if not context.stages[-1].epoch_count:
            offset, scale = np.nanmean(targets, axis=0), np.nanstd(targets, axis=0)
            scale, shape = np.where(scale > 0, scale, 1.0), self.target_scale_.shape
            context.targets = (targets - offset) / scale
            self.target_offset_ = (
                self.target_offset_ + self.target_scale_ * offset.reshape(shape)
            )
            self.target_scale_ = np.asarray(self.target_scale_ * scale.reshape(shape))

    def _end_training(self, context: FitContext) -> None:
        if self._get_linear_model() and self._validates_stacking(context):
            _, validation = context.split_rows(True, with_targets=True)
            assert validation is not None
            predictions = self._predict_with_network(validation)
            self.network_weight_ = fit_residual_weight(predictions, validation)

    def _compute_network_output(self, stack: Stack, visible: Array) -> Array:
        return compute_output_field(stack[0], visible)

    def _unroll_rbms(self, rbms: list[Stage]) -> Parameters:
        return append_output_layer(
            stack_parameters(rbms), GAUSSIAN, self.target_scale_.size
        )

    def _get_error_scale(self, context: FitContext) -> np.ndarray:
        return self.target_scale_

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return the predicted targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
        """
        model = self._get_fitted_model()
        X = model.check_rows(X)
        stack = model.create_stack(model.get_result_dtype(X))

        def predict_block(visible: Array) -> list[Array]:
            return [self._compute_output(stack, visible)]

        (outputs,) = model.map_rows(predict_block, X, stack, float, accepts_sparse=True)
        outputs = outputs.reshape(-1, *self.target_scale_.shape)
        return self.target_offset_ + self.target_scale_ * outputs

    def score(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return R² on the observed targets, averaged over the outputs.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        float
        """
        predicted = self.predict(X)
        count = len(predicted)
        check_consistent_length(predicted, sample_weight)
        y, predicted = (
            self._check_targets(y, count).reshape(count, -1),
            predicted.reshape(count, -1),
        )
        weights = np.ones(count) if sample_weight is None else np.asarray(sample_weight)
        scores = [
            r2_score(
                y[rows, output], predicted[rows, output], sample_weight=weights[rows]
            )
            for output, rows in enumerate(~np.isnan(y.T))
        ]
        return float(np.mean(scores))
