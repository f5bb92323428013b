"""The deep Boltzmann machine, with mean-field or feed-forward features."""

from collections.abc import Iterator
from copy import deepcopy, replace
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils.validation import check_is_fitted

from skdeep._backends import Array
from skdeep._base.deep_model import DeepModel
from skdeep._base.objective import OBJECTIVE, ObjectiveName
from skdeep._model.boltzmann_machine import Parameters, Stack, States
from skdeep._model.mean_field import propagate_up
from skdeep._model.multi_prediction import SWEEP_COUNT
from skdeep._training.context import FitContext
from skdeep._training.defaults import Objective
from skdeep._training.factory import iter_likelihood_trainer
from skdeep._training.multi_prediction_factory import iter_multi_prediction_trainer
from skdeep._training.params import TrainingParams
from skdeep._training.stages import create_rbm_stages, create_stage, strip_stages
from skdeep._training.state import Stage, Status
from skdeep._training.trainer import Trainer
from skdeep._typing import Attributes, Auto
from skdeep._validation import (
    AUTO,
    NONNEGATIVE_COUNT,
    POSITIVE_COUNT,
    POSITIVE_REAL,
    Constraints,
)
from skdeep.dbm._pretraining import get_joint_stage
from skdeep.units._registry import BERNOULLI, Units

_INCREMENTAL_PRETRAINING_UPDATE_COUNT = 2000
_LIKELIHOOD_SWEEP_COUNT = 2


@dataclass(eq=False, repr=False)
class DBM(DeepModel):
    """Deep Boltzmann machine of any depth, with all its layers trained jointly.

    `transform` runs mean field until each row has converged.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256, 256)
        The number of units in each hidden layer, bottom first.
    objective : {"likelihood", "multi_prediction"}, default="likelihood"
        "multi_prediction" trains mean field to predict masked columns, with AdamW. Its
        imputations and conditionals are faster and often better, but it has no
        likelihood, and `sample` requires ``visible``. It rejects the parameters of the
        sampler, ``momentum``, ``center``, ``damping``, ``sparsity_target`` and "l1".
    visible_units : str or dict, default="auto"
        "bernoulli", "gaussian", "categorical", "ordinal" or "numeric" for all columns,
        or a dict from column names or indices to these. "auto" infers each type.
    n_pretrain_iter : int or "auto", default="auto"
        The number of epochs of greedy pretraining per layer. Joint training then keeps
        the upper layers close to these RBMs' activations; with 0 it starts from random
        weights. "auto" follows ``n_iter``, but is 0 with one hidden layer or if
        ``center`` is not True. `partial_fit` counts calls instead of epochs, and its
        "auto" is the first 2000 updates.
    joint_learning_rate : float or "auto", default="auto"
        The learning rate of joint training; "auto" is ``learning_rate``. If that is
        also "auto", a pretrained DBM uses a fifth of an RBM's rate, except for
        fractional input.
    n_mean_field_steps : int or "auto", default="auto"
        The number of mean-field sweeps per training batch. "auto" is 2, after an upward
        pass. In multi-prediction it is 6, and inference runs as many.
    output_layer : int or "all", default=-1
        The index of the hidden layer that `transform` returns; "all" concatenates them.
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
    intercept_visible_ : ndarray of shape (n_features,)
    offsets_ : list of ndarrays
        The centering offsets of each layer, the input first. A feed-forward pass fixes
        a layer that it has not computed yet at its offset, or at zero if this is unset.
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

    See Also
    --------
    DBMFeedForward : The same model, with `transform` as one upward pass.

    References
    ----------
    G. Montavon, M. Braun and K.-R. Müller, "Deep Boltzmann machines as feed-forward
    hierarchies", AISTATS 2012, section 2.1.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdeep import DBM
    >>> X = load_digits().data
    >>> DBM((64, 32), n_iter=5, random_state=0).fit_transform(X).shape
    (1797, 32)
    """

    _: KW_ONLY
    objective: ObjectiveName = "likelihood"
    n_pretrain_iter: int | Auto = "auto"
    joint_learning_rate: float | Auto = "auto"
    n_mean_field_steps: int | Auto = "auto"

    _last_stage_name = "joint"
    _constraints: ClassVar[Constraints] = frozendict(
        objective=OBJECTIVE,
        n_pretrain_iter=NONNEGATIVE_COUNT | AUTO,
        joint_learning_rate=POSITIVE_REAL | AUTO,
        n_mean_field_steps=POSITIVE_COUNT | AUTO,
    )

    def __sklearn_is_fitted__(self) -> bool:
        return {"coefs_", "intercepts_", "intercept_visible_"} <= vars(self).keys()

    def _create_stages(self, visible: Units, width: int, seed: int) -> list[Stage]:
        units, sizes = self._list_layers(visible, width)
        params, pretrains = TrainingParams.from_estimator(self), self.n_pretrain_iter
        if pretrains == "auto":
            pretrains = len(sizes) > 2 and params.center not in (False, "tanh")
        if not pretrains or self.objective == "multi_prediction":
            return [
                create_stage(
                    "joint", units, sizes, params, [seed, 0], is_generative=True
                )
            ]
        joint = Stage("joint", [seed, len(sizes)], Parameters(units), Status.PENDING)
        return [*create_rbm_stages(self, units, sizes, seed), joint]

    def _iter_trainers(self, context: FitContext) -> Iterator[Trainer]:
        stages, objective = context.stages, Objective(pretraining_target="dbm")
        params = rbm_params = TrainingParams.from_estimator(self)
        if self.n_pretrain_iter != "auto":
            rbm_params = replace(params, n_iter=int(self.n_pretrain_iter))
        for depth, rbm in enumerate(stages[:-1]):
            yield from iter_likelihood_trainer(
                context, rbm, rbm_params, depth, objective
            )
        if stages[-1].status is Status.PENDING:
            if context.is_incremental and self._needs_more_pretraining(stages[0]):
                return
            stages[-1] = replace(get_joint_stage(stages), status=Status.UNFINISHED)
        if self.joint_learning_rate != "auto":
            params = replace(params, learning_rate=float(self.joint_learning_rate))
        requested = (
            0 if self.n_mean_field_steps == "auto" else int(self.n_mean_field_steps)
        )
        if self.objective == "multi_prediction":
            yield from iter_multi_prediction_trainer(
                context, stages[-1], params, requested or SWEEP_COUNT
            )
            return
        objective = Objective(n_mean_field_steps=requested or _LIKELIHOOD_SWEEP_COUNT)
        yield from iter_likelihood_trainer(context, stages[-1], params, 0, objective)

    def _needs_more_pretraining(self, rbm: Stage) -> bool:
        if self.n_pretrain_iter == "auto":
            return rbm.update_count < _INCREMENTAL_PRETRAINING_UPDATE_COUNT
        return rbm.epoch_count < self.n_pretrain_iter

    def _build_attributes(self, context: FitContext, dtype: np.dtype) -> Attributes:
        joint = get_joint_stage(context.stages)
        biases = [bias.astype(dtype) for bias in joint.parameters.biases]
        offsets = joint.likelihood.offsets if joint.likelihood else []
        offsets = offsets or [np.zeros_like(bias) for bias in biases]
        return {
            "coefs_": [weights.astype(dtype) for weights in joint.parameters.weights],
            "intercepts_": biases[1:],
            "intercept_visible_": biases[0],
            "offsets_": [offset.astype(dtype) for offset in offsets],
            "n_trials_": joint.parameters.units[0].trial_count,
            "n_iter_": joint.epoch_count or context.stages[0].epoch_count,
            "_stages": strip_stages(context.stages),
        }

    def _get_parameters(self) -> list[Parameters]:
        attributes = vars(self)
        biases = [attributes["intercept_visible_"], *attributes["intercepts_"]]
        units = [self._get_visible_units(), *[BERNOULLI] * (len(biases) - 1)]
        offsets = attributes.get("offsets_", [])
        if [*map(len, offsets)] != [*map(len, biases)]:  # other weights were assigned
            offsets = []
        return [Parameters(units, attributes["coefs_"], biases, offsets)]

    def _get_inference_dtype(self, result_dtype: np.dtype) -> DTypeLike:
        return np.float32  # the tolerance of mean field is far above its precision


class DBMFeedForward(DBM):
    """Deep Boltzmann machine whose `transform` is one upward pass.

    It trains as :class:`DBM` does. The pass fixes the layer above at its offset, which
    for centered or tanh units equals omitting the top-down input.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256, 256)
        The number of units in each hidden layer, bottom first.
    objective : {"likelihood", "multi_prediction"}, default="likelihood"
        "multi_prediction" trains mean field to predict masked columns, with AdamW. Its
        imputations and conditionals are faster and often better, but it has no
        likelihood, and `sample` requires ``visible``. It rejects the parameters of the
        sampler, ``momentum``, ``center``, ``damping``, ``sparsity_target`` and "l1".
    visible_units : str or dict, default="auto"
        "bernoulli", "gaussian", "categorical", "ordinal" or "numeric" for all columns,
        or a dict from column names or indices to these. "auto" infers each type.
    n_pretrain_iter : int or "auto", default="auto"
        The number of epochs of greedy pretraining per layer. Joint training then keeps
        the upper layers close to these RBMs' activations; with 0 it starts from random
        weights. "auto" follows ``n_iter``, but is 0 with one hidden layer or if
        ``center`` is not True. `partial_fit` counts calls instead of epochs, and its
        "auto" is the first 2000 updates.
    joint_learning_rate : float or "auto", default="auto"
        The learning rate of joint training; "auto" is ``learning_rate``. If that is
        also "auto", a pretrained DBM uses a fifth of an RBM's rate, except for
        fractional input.
    n_mean_field_steps : int or "auto", default="auto"
        The number of mean-field sweeps per training batch. "auto" is 2, after an upward
        pass. In multi-prediction it is 6, and inference runs as many.
    output_layer : int or "all", default=-1
        The index of the hidden layer that `transform` returns; "all" concatenates them.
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
    intercept_visible_ : ndarray of shape (n_features,)
    offsets_ : list of ndarrays
        The centering offsets of each layer, the input first. A feed-forward pass fixes
        a layer that it has not computed yet at its offset, or at zero if this is unset.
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
    G. Montavon, M. Braun and K.-R. Müller, "Deep Boltzmann machines as feed-forward
    hierarchies", AISTATS 2012, section 2.2.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdeep import DBM, DBMFeedForward
    >>> X = load_digits().data
    >>> dbm = DBM((64, 32), n_iter=5, random_state=0).fit(X)
    >>> DBMFeedForward.from_dbm(dbm).transform(X).shape
    (1797, 32)
    """

    @classmethod
    def from_dbm(cls, dbm: DBM) -> Self:
        """Return a feed-forward copy of a fitted DBM, without training again.

        Parameters
        ----------
        dbm : DBM

        Returns
        -------
        DBMFeedForward
        """
        if not isinstance(dbm, DBM):
            raise TypeError(f"from_dbm takes a fitted DBM, got {type(dbm).__name__}.")
        check_is_fitted(dbm)
        copy = cls()
        copy.__dict__.update(deepcopy(vars(dbm)))
        return copy

    def _infer_hidden(self, stack: Stack, visible: Array) -> States:
        return propagate_up(stack, visible)[1:]

    def _get_inference_dtype(self, result_dtype: np.dtype) -> DTypeLike:
        return result_dtype
