"""The restricted Boltzmann machines with one fixed type of visible unit."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from skdeep._backends import Array
from skdeep._mcmc.sampler import initialize_at_visible
from skdeep._model.boltzmann_machine import EVEN
from skdeep._model.bounds import compute_log_pseudo_likelihood
from skdeep._training.params import TRIAL_COUNT
from skdeep._typing import Auto, MatrixLike
from skdeep._validation import Constraints, draw_seed
from skdeep.rbm._base import BaseRBM


@dataclass(eq=False, repr=False)
class BernoulliRBM(BaseRBM):
    """Restricted Boltzmann machine with binary units.

    It replaces :class:`sklearn.neural_network.BernoulliRBM`, and has all of its
    parameters, attributes and methods.

    Parameters
    ----------
    n_components : int, default=256
        The number of hidden units.
    n_trials : int or "auto", default="auto"
        If all visible units are binary, a fractional value is read as the mean of this
        many Bernoulli trials, at most 64. "auto" makes the sampling noise small
        relative to the variance between rows: 1 for binary input, and at most 16.
    tol : float, default=0.03
        With ``n_iter="auto"``, training stops once doubling its length adds less than
        this fraction of the validation log-likelihood gained over independent units. A
        lower value also raises the update limit; 1e-3 gives the best likelihood.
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
    components_ : ndarray of shape (n_components, n_features)
        The weights. Assigning to them or to an intercept changes the model.
    intercept_hidden_ : ndarray of shape (n_components,)
    intercept_visible_ : ndarray of shape (n_features,)
    h_samples_ : ndarray of shape (n_chains, n_components)
        The hidden states of the training chains; with "pt", at every temperature.
    visible_units_ : ndarray of shape (n_features,)
        The unit type of each column.
    input_offset_, input_scale_ : ndarray of shape (n_visible,)
        The input is ``input_offset_ + input_scale_ * visible``. For Gaussian units the
        scale is the learned noise scale. A column has one visible unit, unless it is
        categorical or ordinal.
    n_trials_ : int
        The number of trials per visible unit. A binary unit's mean is ``logistic(field
        / n_trials_)``.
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

    References
    ----------
    T. Tieleman, "Training restricted Boltzmann machines using approximations to the
    likelihood gradient", ICML 2008.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdeep import BernoulliRBM
    >>> X = load_digits().data
    >>> BernoulliRBM(32, n_iter=5, random_state=0).fit_transform(X).shape
    (1797, 32)
    """

    _: KW_ONLY
    n_trials: int | Auto = "auto"

    _constraints: ClassVar[Constraints] = frozendict(n_trials=TRIAL_COUNT)

    def _get_unit_spec(self) -> str:
        return "bernoulli"

    def score_samples(self, X: MatrixLike) -> np.ndarray:
        """Return the exact log pseudo-likelihood of each row.

        That is the sum over its bits of log p(bit | the other bits), which
        scikit-learn estimates from one random bit. A fractional value v is compared
        with 1 - v.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        model = self._get_fitted_model()
        X, stack = model.check_rows(X), model.create_stack(np.float64)

        def score_block(visible: Array) -> list[Array]:
            return [compute_log_pseudo_likelihood(stack[0], visible)]

        dtype = model.get_result_dtype(X)
        (scores,) = model.map_rows(score_block, X, stack, dtype, accepts_missing=True)
        scores += model.encoder.compute_log_corrections(X)
        return scores

    def gibbs(self, v: MatrixLike) -> np.ndarray:
        """Take one step of Gibbs sampling, with new random numbers at each call.

        Parameters
        ----------
        v : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Booleans, as in scikit-learn; but in the input's units if the input was
            mapped to [0, 1], so that the result can be passed in again. If
            ``n_trials_`` exceeds 1, each entry is the mean of that many bits.
        """
        model = self._get_fitted_model()
        v, (machine,) = model.check_rows(v), model.create_stack()
        self._gibbs_call_count: int = getattr(self, "_gibbs_call_count", 0) + 1
        seed = model.stages[0].seed if model.stages else [draw_seed(self.random_state)]
        machine.backend.seed(*seed, getattr(self, "n_iter_", 0), self._gibbs_call_count)

        def sample_block(visible: Array) -> list[Array]:
            states = initialize_at_visible(machine, visible)
            machine.run_half_sweep(states, EVEN)
            return states[:1]

        are_bits = model.encoder.is_identity and machine.units[0].trial_count == 1
        dtype = np.dtype(bool) if are_bits else model.get_result_dtype(v)
        return model.encoder.decode_means(
            model.map_rows(sample_block, v, [machine], dtype)[0]
        )


class GaussianRBM(BaseRBM):
    """Restricted Boltzmann machine for real-valued rows.

    It standardizes the columns, and learns a noise scale for each.

    Parameters
    ----------
    n_components : int, default=256
        The number of binary hidden units.
    tol : float, default=0.03
        With ``n_iter="auto"``, training stops once doubling its length adds less than
        this fraction of the validation log-likelihood gained over independent units. A
        lower value also raises the update limit; 1e-3 gives the best likelihood.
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
    components_ : ndarray of shape (n_components, n_features)
        The weights, for the unit-variance visible units that `scale_input` returns.
    intercept_hidden_ : ndarray of shape (n_components,)
    intercept_visible_ : ndarray of shape (n_features,)
    h_samples_ : ndarray of shape (n_chains, n_components)
        The hidden states of the training chains; with "pt", at every temperature.
    visible_units_ : ndarray of shape (n_features,)
        The unit type of each column.
    input_offset_, input_scale_ : ndarray of shape (n_visible,)
        The input is ``input_offset_ + input_scale_ * visible``. For Gaussian units the
        scale is the learned noise scale. A column has one visible unit, unless it is
        categorical or ordinal.
    n_trials_ : int
        The number of trials per visible unit. A binary unit's mean is ``logistic(field
        / n_trials_)``.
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
    >>> from sklearn.datasets import load_wine
    >>> from skdeep import GaussianRBM
    >>> X = load_wine().data
    >>> GaussianRBM(8, n_iter=50, random_state=0).fit(X).sample(3).shape
    (3, 13)
    """

    def _get_unit_spec(self) -> str:
        return "gaussian"
