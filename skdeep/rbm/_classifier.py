"""The RBM with label units, as a classifier."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from skdeep._backends import Array
from skdeep._base.classifier import CLASSIFIER_CONSTRAINTS, LabelsMixin
from skdeep._base.fitted_model import FittedModel
from skdeep._base.sampling import RowSampler, SamplingParams
from skdeep._base.staged_model import StagedModel
from skdeep._model.boltzmann_machine import Parameters, Stack, States
from skdeep._model.label_rbm import compute_class_scores, compute_hidden_means
from skdeep._preprocessing.targets import Marker, find_unlabeled
from skdeep._preprocessing.type_inference import UnitSpec
from skdeep._preprocessing.writing import UserTable
from skdeep._training.context import FitContext
from skdeep._training.defaults import Objective
from skdeep._training.factory import iter_likelihood_trainer
from skdeep._training.params import VISIBLE_UNITS, TrainingParams
from skdeep._training.stages import create_stage
from skdeep._training.state import Stage
from skdeep._training.trainer import Trainer
from skdeep._typing import Attributes, MatrixLike, Seed
from skdeep._validation import POSITIVE_COUNT, POSITIVE_REAL, Constraints, one_of
from skdeep.rbm._base import build_weight_attributes
from skdeep.units._registry import BERNOULLI, SOFTMAX, Units


@dataclass(eq=False, repr=False)
class RBMClassifier(LabelsMixin, ClassifierMixin, StagedModel):
    """RBM whose visible layer includes the class label, as one softmax unit.

    Its class scores are exact: a row's negative free energy under each label. By
    default they are stacked with those of a logistic regression.

    Parameters
    ----------
    n_components : int, default=256
        The number of hidden units.
    objective : {"hybrid", "generative", "discriminative"}, default="hybrid"
        Maximize log p(x, y) ("generative"), log p(y | x) ("discriminative"), or the
        second plus ``generative_weight`` times the first ("hybrid"). Only "generative"
        gives good samples, and "discriminative" ignores unlabeled rows.
    generative_weight : float, default=0.05
        The weight of log p(x, y) in the hybrid objective.
    visible_units : str or dict, default="auto"
        "bernoulli", "gaussian", "categorical", "ordinal" or "numeric" for all columns,
        or a dict from column names or indices to these. "auto" infers each type.
    class_weight : dict, "balanced" or None, default=None
        The weight of each class's rows. "balanced" gives each class the same total.
    unlabeled : number, str or None, default=None
        The value of ``y``, such as -1, that marks a row without a label.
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
    classes_ : ndarray of shape (n_classes,)
    components_ : ndarray of shape (n_components, n_features)
    label_components_ : ndarray of shape (n_components, n_classes)
    intercept_hidden_ : ndarray of shape (n_components,)
    intercept_visible_ : ndarray of shape (n_features,)
    intercept_label_ : ndarray of shape (n_classes,)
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

    References
    ----------
    H. Larochelle and Y. Bengio, "Classification using discriminative restricted
    Boltzmann machines", ICML 2008.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdeep import RBMClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> RBMClassifier(50, n_iter=10, random_state=0).fit(X, y).score(X, y) > 0.9
    True
    """

    n_components: int = 256
    _: KW_ONLY
    objective: Literal["hybrid", "generative", "discriminative"] = "hybrid"
    generative_weight: float = 0.05
    visible_units: UnitSpec = "auto"
    class_weight: Mapping | str | None = None
    unlabeled: Marker = None
    stack_linear_model: bool = True

    _constraints: ClassVar[Constraints] = CLASSIFIER_CONSTRAINTS | frozendict(
        n_components=POSITIVE_COUNT,
        objective=one_of("hybrid", "generative", "discriminative"),
        generative_weight=POSITIVE_REAL,
        visible_units=VISIBLE_UNITS,
    )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_stages")

    def _get_requested_sizes(self) -> list[int]:
        return [int(self.n_components)]

    def _create_stages(self, visible: Units, width: int, seed: int) -> list[Stage]:
        units = [visible, BERNOULLI, SOFTMAX]
        sizes = [width, int(self.n_components), len(self.classes_)]
        params = TrainingParams.from_estimator(self)
        return [create_stage("1", units, sizes, params, [seed, 0], has_labels=True)]

    def _iter_trainers(self, context: FitContext) -> Iterator[Trainer]:
        generative, discriminative = {
            "generative": (1.0, 0.0),
            "discriminative": (0.0, 1.0),
            "hybrid": (float(self.generative_weight), 1.0),
        }[self.objective]
        is_automatic = self.n_iter == self.early_stopping == "auto"
        has_labels = context.has_sufficient_labels and context.can_split_labels
        objective = Objective(
            generative,
            discriminative,
            excludes_validation=self._validates_stacking(context),
            stops_by_loss=bool(discriminative and is_automatic and has_labels),
        )
        params = TrainingParams.from_estimator(self)
        return iter_likelihood_trainer(context, context.stages[0], params, 0, objective)

    def _build_attributes(self, context: FitContext, dtype: np.dtype) -> Attributes:
        (stage,) = context.stages
        return build_weight_attributes(stage, dtype) | {
            "label_components_": stage.parameters.weights[1].astype(dtype),
            "intercept_label_": stage.parameters.biases[2].astype(dtype),
        }

    def _get_parameters(self) -> list[Parameters]:
        units, attributes = self._get_stages()[0].parameters.units, vars(self)
        weights = [
            np.transpose(attributes["components_"]),
            attributes["label_components_"],
        ]
        layers = "visible", "hidden", "label"
        biases = [attributes[f"intercept_{layer}_"] for layer in layers]
        return [Parameters(units, weights, biases)]

    def _compute_network_output(self, stack: Stack, visible: Array) -> Array:
        return compute_class_scores(stack[0], visible)

    def _infer_hidden(self, stack: Stack, visible: Array) -> States:
        return [compute_hidden_means(stack[0], visible)]

    def _get_hidden_sizes(self, model: FittedModel) -> list[int]:
        return model.layer_sizes[1:-1]

    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        """Train for one epoch on a chunk of rows, continuing any earlier training.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        classes : array-like of shape (n_classes,), default=None
            All the classes; required in the first call.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row within its chunk.
        **params
            Metadata to route to the callbacks.

        Returns
        -------
        self
        """
        with self._atomic_fit():
            if classes is not None:
                classes = np.asarray(classes)
                classes = np.unique(classes[~find_unlabeled(classes, self.unlabeled)])
            if not self.__sklearn_is_fitted__():
                if classes is None:
                    raise ValueError(
                        "classes must be passed on the first call to partial_fit."
                    )
                self._declared_classes = classes
            elif classes is not None and not np.array_equal(classes, self.classes_):
                raise ValueError(
                    f"classes={classes} differs from the earlier {self.classes_}."
                )
            return self._run_fit(X, y, sample_weight, params, is_incremental=True)

    def sample(
        self,
        n_samples: int | None = None,
        *,
        y: ArrayLike | None = None,
        n_steps: int | None = None,
        n_temperatures: int = 1,
        mean: bool = False,
        random_state: Seed = None,
    ) -> UserTable:
        """Draw rows from the model, of any class or of given ones.

        Parameters
        ----------
        n_samples : int, default=None
            By default, one for each label in ``y``.
        y : label or array-like of shape (n_samples,), default=None
            The class of all the samples, or of each.
        n_steps, n_temperatures, mean, random_state
            As for :meth:`BernoulliRBM.sample`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            In the input's units.
        """
        model, conditions = self._get_fitted_model(), {}
        if y is not None:
            conditions["top"] = np.reshape(y, (-1, 1)).astype(object) == self.classes_
            if not conditions["top"].any(axis=1).all():
                raise ValueError(
                    f"y={y!r} has a label that is not among {self.classes_}."
                )
        seed = self.random_state if random_state is None else random_state
        params = SamplingParams(n_samples, n_steps, n_temperatures, mean, seed)
        return model.encoder.write_rows(
            RowSampler(model, conditions, params).sample_rows()
        )
