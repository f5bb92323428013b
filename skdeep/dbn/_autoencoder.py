"""The deep autoencoder: a stack of RBMs, unrolled and fine-tuned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from skdeep._backends import Array
from skdeep._base.fitted_model import FittedModel
from skdeep._model.boltzmann_machine import Parameters, Stack, States
from skdeep._model.mean_field import propagate_up
from skdeep._preprocessing.arrays import iter_blocks, to_dense
from skdeep._preprocessing.sample_weight import check_sample_weight
from skdeep._preprocessing.writing import UserTable
from skdeep._training.context import FitContext
from skdeep._training.stages import create_stage, stack_parameters
from skdeep._training.state import Stage
from skdeep._typing import MatrixLike
from skdeep._validation import POSITIVE_COUNT, Constraints
from skdeep.dbn._network import FineTunedNetwork
from skdeep.units._registry import BERNOULLI, GAUSSIAN


@dataclass(eq=False, repr=False)
class DBNAutoencoder(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, FineTunedNetwork
):
    """Deep autoencoder with a linear code layer, for dimensionality reduction.

    RBMs are pretrained greedily, the last with Gaussian hidden units. This encoder and
    a mirrored decoder are then fine-tuned to reconstruct the input. The parameters from
    ``learning_rate`` to ``shuffle`` apply to the RBMs, and accept one value per entry
    of ``hidden_layer_sizes``. Early stopping applies to fine-tuning, which also uses
    the top RBM's schedules, ``average`` and ``shuffle``.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(500, 250)
        The number of units in each layer between the input and the code.
    n_components : int, default=30
        The dimension of the code.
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

    Notes
    -----
    ``coefs_`` and ``intercepts_`` hold the encoder's layers, then the decoder's.

    References
    ----------
    G. Hinton and R. Salakhutdinov, "Reducing the dimensionality of data with neural
    networks", Science 313, 2006.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdeep import DBNAutoencoder
    >>> X = load_digits().data
    >>> model = DBNAutoencoder((64,), n_components=2, n_iter=5, n_finetune_iter=5)
    >>> model.inverse_transform(model.fit_transform(X)).shape
    (1797, 64)
    """

    hidden_layer_sizes: int | Sequence[int] = (500, 250)
    n_components: int = 30

    _task = "autoencode"
    _constraints: ClassVar[Constraints] = frozendict(n_components=POSITIVE_COUNT)

    def _get_requested_sizes(self) -> list[int]:
        return [*self._get_rbm_sizes(), int(self.n_components)]

    def _adapt_rbm_stages(self, rbms: list[Stage], seed: int) -> list[Stage]:
        """Add the RBM of the code layer."""
        sizes = [rbms[-1].parameters.sizes[1], int(self.n_components)]
        params, units = self._get_layer_params(len(rbms)), [BERNOULLI, GAUSSIAN]
        return [*rbms, create_stage("code", units, sizes, params, [seed, len(rbms)])]

    def _unroll_rbms(self, rbms: list[Stage]) -> Parameters:
        encoder = stack_parameters(rbms)
        return Parameters(
            encoder.units + encoder.units[-2::-1],
            encoder.weights + [matrix.T.copy() for matrix in encoder.weights[::-1]],
            encoder.biases + [rbm.parameters.biases[0] for rbm in rbms[::-1]],
        )

    def _get_error_scale(self, context: FitContext) -> np.ndarray:
        return context.encoder.scale

    def _get_hidden_sizes(self, model: FittedModel) -> list[int]:
        sizes = model.layer_sizes
        return sizes[1 : len(sizes) // 2 + 1]

    def _infer_hidden(self, stack: Stack, visible: Array) -> States:
        return propagate_up(
            [stack[0].slice_layers(0, len(stack[0]) // 2 + 1)], visible
        )[1:]

    def _decode_codes(self, stack: Stack, codes: Array) -> Array:
        return propagate_up([stack[0].slice_layers(len(stack[0]) // 2, None)], codes)[
            -1
        ]

    def transform(self, X: MatrixLike) -> np.ndarray:
        """Return the codes of rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        return self._compute_features(X, all_layers=False)[0]

    def inverse_transform(self, X: MatrixLike) -> UserTable:
        """Map codes back to rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_components)

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            In the input's units.
        """
        return self._decode_features(X, self._decode_codes)

    def reconstruct(self, X: MatrixLike) -> UserTable:
        """Return rows after encoding and decoding.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        codes = self._compute_features(X, all_layers=False)[0]
        return self._decode_features(codes, self._decode_codes, like=X)

    def score(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Return minus the mean squared error of `reconstruct`, in the input's units.

        A wrong category counts as an error of one, and a missing value as none.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        float
        """
        model = self._get_fitted_model()
        X, stack, encoder = model.check_rows(X), model.create_stack(), model.encoder
        backend, losses = stack[0].backend, np.empty(X.shape[0])
        is_categorical = self.visible_units_ == "categorical"
        for block in iter_blocks(X.shape[0], max(model.layer_sizes)):
            rows = to_dense(X[block])
            visible = backend.asarray(encoder.encode(rows, np.float32))
            output = backend.to_numpy(propagate_up(stack, visible)[-1])
            errors = encoder.decode_means(output.astype(np.float64)) - rows
            errors = np.where(is_categorical, np.sign(errors), errors)
            losses[block] = np.nansum(errors**2, axis=1) / X.shape[1]
        weights = (
            None if sample_weight is None else check_sample_weight(sample_weight, X)
        )
        return -float(np.average(losses, weights=weights))
