"""The restricted Boltzmann machine with a unit type for each column."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

from skdeep._base.objective import OBJECTIVE, ObjectiveName
from skdeep._model.multi_prediction import SWEEP_COUNT
from skdeep._preprocessing.type_inference import UnitSpec
from skdeep._training.context import FitContext
from skdeep._training.multi_prediction_factory import iter_multi_prediction_trainer
from skdeep._training.params import TRIAL_COUNT, VISIBLE_UNITS, TrainingParams
from skdeep._training.trainer import Trainer
from skdeep._typing import Auto
from skdeep._validation import Constraints, one_of
from skdeep.rbm._base import BaseRBM
from skdeep.units._registry import UNITS, Units


@dataclass(eq=False, repr=False)
class RBM(BaseRBM):
    """Restricted Boltzmann machine with a unit type for each column.

    It accepts a raw data frame with strings, counts, real numbers and missing values. A
    fitted model imputes missing values, samples new rows, and scores outliers.

    Parameters
    ----------
    n_components : int, default=256
        The number of hidden units.
    objective : {"likelihood", "multi_prediction"}, default="likelihood"
        "multi_prediction" trains mean field to predict masked columns, with AdamW. Its
        imputations and conditionals are faster and often better, but it has no
        likelihood, and `sample` requires ``visible``. It rejects the parameters of the
        sampler, ``momentum``, ``center``, ``damping``, ``sparsity_target`` and "l1".
    visible_units : str or dict, default="auto"
        "bernoulli", "gaussian", "categorical", "ordinal" or "numeric" for all columns,
        or a dict from column names or indices to these. "auto" infers each type.
    hidden_units : {"bernoulli", "relu"}, default="bernoulli"
        Binary units, or rectified Gaussian units, which train more slowly.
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
    components_ : ndarray of shape (n_components, n_visible)
        The weights, for the visible units that `scale_input` returns.
    intercept_hidden_ : ndarray of shape (n_components,)
    intercept_visible_ : ndarray of shape (n_visible,)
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

    See Also
    --------
    BernoulliRBM, GaussianRBM : The same model, with one unit type for all columns.

    Examples
    --------
    >>> from skdeep import RBM
    >>> X = [["cat", 4.1], ["dog", 21.0], ["cat", 3.6], ["fox", None]] * 10
    >>> rbm = RBM(8, n_iter=5, random_state=0).fit(X)
    >>> rbm.visible_units_.tolist(), rbm.sample(3).shape
    (['categorical', 'ordinal'], (3, 2))
    """

    _: KW_ONLY
    objective: ObjectiveName = "likelihood"
    visible_units: UnitSpec = "auto"
    hidden_units: Literal["bernoulli", "relu"] = "bernoulli"
    n_trials: int | Auto = "auto"

    _constraints: ClassVar[Constraints] = frozendict(
        objective=OBJECTIVE,
        visible_units=VISIBLE_UNITS,
        hidden_units=one_of("bernoulli", "relu"),
        n_trials=TRIAL_COUNT,
    )

    def _get_hidden_units(self) -> Units:
        return UNITS[self.hidden_units]

    def _iter_trainers(self, context: FitContext) -> Iterator[Trainer]:
        if self.objective == "likelihood":
            return super()._iter_trainers(context)
        params = TrainingParams.from_estimator(self)
        return iter_multi_prediction_trainer(
            context, context.stages[0], params, SWEEP_COUNT
        )
