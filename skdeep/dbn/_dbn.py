"""The deep belief network: a greedily trained stack of RBMs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from typing import ClassVar, Self, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from skdeep._base.deep_model import DeepModel
from skdeep._base.fitted_model import FittedModel
from skdeep._base.model import get_fitted_model
from skdeep._model.boltzmann_machine import Parameters
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._training.context import FitContext
from skdeep._training.factory import iter_likelihood_trainer
from skdeep._training.params import (
    STACK_CONSTRAINTS,
    TRAINING_CONSTRAINTS,
    TrainingParams,
)
from skdeep._training.stages import create_rbm_stages
from skdeep._training.state import Stage
from skdeep._training.trainer import Trainer
from skdeep._typing import Attributes
from skdeep._validation import Constraints
from skdeep.rbm import RBM, BernoulliRBM, GaussianRBM
from skdeep.rbm._base import BaseRBM, build_rbm_attributes, restore_rbm_stage
from skdeep.units import Units

_RBM_CLASSES = frozendict(bernoulli=BernoulliRBM, gaussian=GaussianRBM)
_UNTRAINED_STAGE = Stage("", [], Parameters([]))  # of a layer with assigned weights


class _WriteThroughList(list):
    """A list that calls ``write_back`` after each assignment to an item."""

    def __init__(
        self, items: Iterable[np.ndarray], write_back: Callable[[list], None]
    ) -> None:
        super().__init__(items)
        self._write_back = write_back

    def __setitem__(
        self, index: SupportsIndex | slice, value: Iterable[object]
    ) -> None:
        super().__setitem__(index, value)
        self._write_back(self)

    def __reduce__(self) -> tuple:
        return list, (list(self),)


class DBN(DeepModel):
    """Deep belief network: a stack of RBMs, trained greedily from the bottom.

    Each parameter from ``learning_rate`` to ``shuffle`` accepts one value per layer.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256, 256)
        The number of units in each hidden layer, bottom first.
    visible_units : str or dict, default="auto"
        "bernoulli", "gaussian", "categorical", "ordinal" or "numeric" for all columns,
        or a dict from column names or indices to these. "auto" infers each type.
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
    rbms_ : list of RBMs
        One RBM per layer. The next three attributes are views of their parameters, so
        assigning to either changes the model.
    coefs_ : list of ndarrays
        Each layer's weights, of shape (inputs, outputs).
    intercepts_ : list of ndarrays
        The biases of each layer above the input.
    intercept_visible_ : ndarray of shape (n_features,)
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
    G. Hinton, S. Osindero and Y.-W. Teh, "A fast learning algorithm for deep belief
    nets", Neural Computation 18(7), 2006.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdeep import DBN
    >>> X = load_digits().data
    >>> dbn = DBN((64, 32), n_iter=(5, 3), random_state=0).fit(X)
    >>> [layer.shape for layer in dbn.transform_layers(X)]
    [(1797, 64), (1797, 32)]
    """

    _constraints: ClassVar[Constraints] = STACK_CONSTRAINTS

    def __sklearn_is_fitted__(self) -> bool:
        rbms = getattr(self, "rbms_", [])
        return bool(rbms) and all(rbm.__sklearn_is_fitted__() for rbm in rbms)

    def set_params(self, **params: object) -> Self:
        """Set parameters. A new ``device`` applies to the fitted ``rbms_`` too."""
        super().set_params(**params)
        for rbm in getattr(self, "rbms_", []) if "device" in params else []:
            rbm.device = self.device
        return self

    def _create_stages(self, visible: Units, width: int, seed: int) -> list[Stage]:
        return create_rbm_stages(self, *self._list_layers(visible, width), seed)

    def _iter_trainers(self, context: FitContext) -> Iterator[Trainer]:
        for depth, stage in enumerate(context.stages):
            params = TrainingParams.from_estimator(self, depth, len(context.stages))
            yield from iter_likelihood_trainer(context, stage, params, depth)

    def _create_rbm(self, depth: int, unit_type: str, size: int) -> BaseRBM:
        """Return an unfitted RBM with the parameters that apply at ``depth``."""
        layer_count = len(self._get_requested_sizes())
        params = {name: getattr(self, name) for name in TRAINING_CONSTRAINTS}
        params |= vars(TrainingParams.from_estimator(self, depth, layer_count))
        params["input_range"] = "auto" if depth else self.input_range
        if unit_type != "gaussian":
            params["n_trials"] = 1 if depth else self.n_trials
        if unit_type in _RBM_CLASSES:
            return _RBM_CLASSES[unit_type](size, **params)
        return RBM(size, visible_units=self.visible_units, **params)

    def _build_attributes(self, context: FitContext, dtype: np.dtype) -> Attributes:
        rbms = []
        for depth, stage in enumerate(context.stages):
            units, (width, size) = stage.parameters.units[0], stage.parameters.sizes
            encoder = (
                TableEncoder.create_identity(units, width) if depth else context.encoder
            )
            rbms.append(self._create_rbm(depth, units.name, size))
            rbms[-1].__dict__.update(
                build_rbm_attributes(stage, dtype),
                n_features_in_=encoder.column_count,
                input_offset_=encoder.offset,
                input_scale_=encoder.scale,
            )
        shared = {"_encoder", "feature_names_in_"} & vars(self).keys()
        rbms[0].__dict__.update({name: vars(self)[name] for name in sorted(shared)})
        return {"rbms_": rbms, "n_iter_": context.stages[-1].epoch_count}

    def _get_parameters(self) -> list[Parameters]:
        return [get_fitted_model(rbm).parameters[0] for rbm in self.rbms_]

    def _get_input_encoding(self) -> tuple[TableEncoder, ArrayLike, ArrayLike]:
        if hasattr(self, "input_scale_"):
            return super()._get_input_encoding()
        first = get_fitted_model(self.rbms_[0])  # the stack was assembled from RBMs
        return first.stored_encoder, first.input_offset, first.input_scale

    def _get_stages(self) -> list[Stage]:
        return [
            replace(
                (get_fitted_model(rbm).stages or [_UNTRAINED_STAGE])[0],
                name=str(number),
            )
            for number, rbm in enumerate(self.rbms_, 1)
        ]

    def _restore_stages(self, model: FittedModel) -> list[Stage]:
        return [
            restore_rbm_stage(rbm, str(number))
            for number, rbm in enumerate(self.rbms_, 1)
        ]

    def _assign_to_rbms(self, name: str, values: Sequence[ArrayLike]) -> None:
        """Set an attribute of each RBM, and create the RBMs if there are none."""
        if not hasattr(self, "rbms_"):
            first = (
                "bernoulli" if self.visible_units == "auto" else str(self.visible_units)
            )
            self.rbms_: list[BaseRBM] = [
                self._create_rbm(depth, "bernoulli" if depth else first, size)
                for depth, size in enumerate(self._get_requested_sizes())
            ]
        is_per_layer = name in ("components_", "intercept_hidden_")
        if is_per_layer and len(values) != len(self.rbms_):
            raise ValueError(f"Got {len(values)} arrays for {len(self.rbms_)} layers.")
        for rbm, value in zip(self.rbms_, values, strict=False):
            setattr(rbm, name, value)
        for rbm in self.rbms_[1:] if name == "components_" else []:
            width = rbm.components_.shape[1]
            if len(getattr(rbm, "intercept_visible_", ())) != width:
                rbm.intercept_visible_ = np.zeros(width)

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's weights, of shape (inputs, outputs)."""
        arrays = (rbm.components_.T for rbm in self.rbms_)
        return _WriteThroughList(arrays, lambda new: setattr(self, "coefs_", new))

    @coefs_.setter
    def coefs_(self, arrays: Sequence[ArrayLike]) -> None:
        self._assign_to_rbms("components_", [np.transpose(array) for array in arrays])

    @property
    def intercepts_(self) -> list[np.ndarray]:
        """Each hidden layer's biases."""
        arrays = (rbm.intercept_hidden_ for rbm in self.rbms_)
        return _WriteThroughList(arrays, lambda new: setattr(self, "intercepts_", new))

    @intercepts_.setter
    def intercepts_(self, arrays: Sequence[ArrayLike]) -> None:
        self._assign_to_rbms("intercept_hidden_", arrays)

    @property
    def n_trials_(self) -> int:
        """The number of Bernoulli trials whose mean is a visible unit's state."""
        return getattr(self.rbms_[0], "n_trials_", 1)

    @n_trials_.setter
    def n_trials_(self, trial_count: int) -> None:
        self._assign_to_rbms("n_trials_", [trial_count])

    @property
    def intercept_visible_(self) -> np.ndarray:
        """The input layer's biases."""
        return self.rbms_[0].intercept_visible_

    @intercept_visible_.setter
    def intercept_visible_(self, array: ArrayLike) -> None:
        self._assign_to_rbms("intercept_visible_", [array])
