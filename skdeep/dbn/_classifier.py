"""The deep belief network, fine-tuned for classification."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from sklearn.base import ClassifierMixin

from skdeep._backends import Array
from skdeep._base.classifier import CLASSIFIER_CONSTRAINTS, LabelsMixin
from skdeep._model.boltzmann_machine import Parameters, Stack
from skdeep._model.label_rbm import compute_class_scores
from skdeep._model.mean_field import compute_output_field, propagate_up
from skdeep._preprocessing.targets import Marker
from skdeep._training.stages import create_stage, stack_parameters
from skdeep._training.state import Stage
from skdeep._validation import Constraints
from skdeep.dbn._network import FineTunedNetwork, append_output_layer
from skdeep.units._registry import SOFTMAX


@dataclass(eq=False, repr=False)
class DBNClassifier(LabelsMixin, ClassifierMixin, FineTunedNetwork):
    """Deep belief network for classification.

    RBMs are pretrained greedily, the last with label units, and the network is
    fine-tuned by backpropagation of cross-entropy, with dropout. The parameters from
    ``learning_rate`` to ``shuffle`` apply to the RBMs, and accept one value per layer.
    Early stopping applies to fine-tuning, which also uses the top RBM's schedules,
    ``average`` and ``shuffle``.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(500, 500)
        The number of units in each hidden layer, bottom first.
    class_weight : dict, "balanced" or None, default=None
        The weight of each class's rows. "balanced" gives each class the same total.
    unlabeled : number, str or None, default=None
        The value of ``y``, such as -1, that marks a row without a label. Such rows are
        used in pretraining, and in fine-tuning with pseudo-labels.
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
    classes_ : ndarray of shape (n_classes,)
    coefs_ : list of ndarrays
        Each layer's weights, of shape (inputs, outputs).
    intercepts_ : list of ndarrays
        The biases of each layer above the input.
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

    Notes
    -----
    With ``n_finetune_iter=0`` the model is purely generative, and predicts the label
    that gives the top RBM its lowest free energy.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from skdeep import DBNClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> DBNClassifier((32, 32), random_state=0).fit(X, y).score(X, y) > 0.95
    True
    """

    _: KW_ONLY
    class_weight: Mapping | str | None = None
    unlabeled: Marker = None
    stack_linear_model: bool = True

    _task = "classify"
    _constraints: ClassVar[Constraints] = CLASSIFIER_CONSTRAINTS

    def _adapt_rbm_stages(self, rbms: list[Stage], seed: int) -> list[Stage]:
        """Give the top RBM label units."""
        if self.pretrained is not None:
            return rbms
        *lower, top = rbms
        units = [*top.parameters.units, SOFTMAX]
        sizes = [*top.parameters.sizes, len(self.classes_)]
        params = self._get_layer_params(len(lower))
        return [
            *lower,
            create_stage(top.name, units, sizes, params, top.seed, has_labels=True),
        ]

    def _unroll_rbms(self, rbms: list[Stage]) -> Parameters:
        network = stack_parameters(rbms)
        if not rbms[-1].has_labels:
            return append_output_layer(network, SOFTMAX, len(self.classes_))
        if state := rbms[-1].likelihood:
            # Moving the labels' mean input into the bias changes no free energy, and
            # lets the top hidden layer be computed without a label.
            weights, biases = network.weights, network.biases
            mean_input = weights[-1] @ state.means[2]
            weights[-1] = weights[-1] - mean_input[:, None]
            biases[-2] = biases[-2] + mean_input
        return network

    def _compute_network_output(self, stack: Stack, visible: Array) -> Array:
        (network,) = stack
        if self._get_stages()[-1].epoch_count:
            return compute_output_field(network, visible)
        # Without fine-tuning, the top three layers are a label RBM.
        features = propagate_up([network.slice_layers(0, -2)], visible)[-1]
        return compute_class_scores(network.slice_layers(-3, None), features)
