"""Tiny models, and their joint distributions by an independent enumeration."""

from functools import cache
from itertools import pairwise, product

import numpy as np
from scipy import stats
from scipy.special import logsumexp, softmax

from skdeep import DBM, DBN, BernoulliRBM, GaussianRBM, RBMClassifier

# For a Gaussian of unit variance, quadrature at this step is exact to rounding error.
GRID_STEP = 0.5
GRID = np.arange(-12, 12.1, GRID_STEP)

MODELS = {  # estimator class, visible unit type, layer sizes
    "RBM": (BernoulliRBM, "bernoulli", (4, 3)),
    "wide RBM": (BernoulliRBM, "bernoulli", (4, 7)),
    "Gaussian RBM": (GaussianRBM, "gaussian", (2, 4)),
    "DBM": (DBM, "bernoulli", (4, 3, 2)),
    "three-layer DBM": (DBM, "bernoulli", (4, 3, 3, 2)),
    "Gaussian DBM": (DBM, "gaussian", (2, 3, 2)),
    "DBN": (DBN, "bernoulli", (4, 3, 2)),
    "three-layer DBN": (DBN, "bernoulli", (4, 3, 3, 2)),
    "Gaussian DBN": (DBN, "gaussian", (2, 3, 2)),
}
BINARY_MODELS = [name for name in MODELS if "Gaussian" not in name]
GAUSSIAN_MODELS = [name for name in MODELS if "Gaussian" in name]
UNDIRECTED_MODELS = [name for name in MODELS if "DBN" not in name]


def enumerate_states(unit_type, size):
    if unit_type == "softmax":
        return np.eye(size)
    values = GRID if unit_type == "gaussian" else [0.0, 1.0]
    return np.array(list(product(values, repeat=size)))


class JointDistribution:
    """A probability table with one axis per layer; Gaussian states lie on `GRID`.

    If ``is_directed``, only the top two layers form a Boltzmann machine.
    """

    def __init__(self, units, weights, biases, is_directed=False):
        self.states = list(map(enumerate_states, units, map(len, biases), strict=True))
        self.visible = self.states[0]
        unary_terms = list(map(np.matmul, self.states, biases, strict=True))
        if units[0] == "gaussian":
            log_masses = stats.norm.logpdf(self.visible) + np.log(GRID_STEP)
            unary_terms[0] += log_masses.sum(axis=1)
        logits = np.zeros(len(self.visible))
        for layer, (below, above) in enumerate(pairwise(self.states)):
            terms = unary_terms[layer][:, None] + below @ weights[layer] @ above.T
            if is_directed and layer < len(weights) - 1:
                terms -= logsumexp(terms, axis=0)
            logits = logits[..., None] + terms
        logits = logits + unary_terms[-1]
        self.log_z = logsumexp(logits)
        self.table = softmax(logits)

    def compute_marginal(self, *layers):
        other_layers = set(range(self.table.ndim)) - set(layers)
        return self.table.sum(axis=tuple(other_layers))

    def compute_conditional(self, visible=None, top=None):
        """Return p(visible state | the non-NaN entries of ``visible`` and ``top``)."""
        table = self.compute_marginal(0, len(self.states) - 1)
        if visible is not None:
            table = table * match_observed(self.visible, visible)[:, None]
        if top is not None:
            table = table * match_observed(self.states[-1], top)
        return table.sum(axis=1) / table.sum()


def match_observed(states, pattern):
    return ((states == pattern) | np.isnan(pattern)).all(axis=1)


def draw_parameters(sizes, scale=1.0):
    rng = np.random.default_rng(0)
    weights = [scale * rng.standard_normal(shape) for shape in pairwise(sizes)]
    return weights, [0.5 * rng.standard_normal(size) for size in sizes]


def build_model(cls, visible_units, weights, biases):
    """Return an estimator whose parameters are assigned, without a call of `fit`."""
    sizes = [len(bias) for bias in biases[1:]]
    if cls in (DBM, DBN):
        model = cls(sizes, visible_units=visible_units)
        model.coefs_, model.intercepts_ = weights, biases[1:]
    else:
        model = cls(*sizes)
        model.components_, model.intercept_hidden_ = weights[0].T, biases[1]
    model.intercept_visible_ = biases[0]
    if cls is DBN:
        for rbm, bias in zip(model.rbms_, biases, strict=False):
            rbm.intercept_visible_ = bias
    return model.set_params(random_state=0)


def enumerate_joint(model):
    """Return the distribution that an estimator's public attributes define."""
    if isinstance(model, DBM):
        weights, biases = model.coefs_, [model.intercept_visible_, *model.intercepts_]
    else:
        rbms = getattr(model, "rbms_", [model])
        weights = [rbm.components_.T for rbm in rbms]
        biases = [*(rbm.intercept_visible_ for rbm in rbms), rbms[-1].intercept_hidden_]
    default = "gaussian" if isinstance(model, GaussianRBM) else "bernoulli"
    units = [getattr(model, "visible_units", default), *["bernoulli"] * len(weights)]
    if isinstance(model, RBMClassifier):
        units, weights = [*units, "softmax"], [*weights, model.label_components_]
        biases = [*biases, model.intercept_label_]
    return JointDistribution(units, weights, biases, isinstance(model, DBN))


@cache
def get_tiny_model(name, scale=1.0):
    """Return ``MODELS[name]`` with random parameters, and its joint distribution."""
    cls, visible_units, sizes = MODELS[name]
    model = build_model(cls, visible_units, *draw_parameters(sizes, scale))
    return model, enumerate_joint(model)


def build_bimodal_model(cls, sizes, coupling):
    """Return a model with two equally probable modes: all zeros and all ones."""
    weights = [np.full(shape, coupling) for shape in pairwise(sizes)]
    padded = [0, *sizes, 0]
    biases = [
        np.full(size, -coupling * (padded[layer] + padded[layer + 2]) / 2)
        for layer, size in enumerate(sizes)
    ]
    return build_model(cls, "bernoulli", weights, biases)


def make_noisy_prototypes(row_count, column_count, class_count=2):
    """Return class prototypes with 10% of their bits flipped, and the class labels."""
    labels = np.arange(row_count) % class_count
    prototypes = np.arange(column_count) % class_count == labels[:, None]
    is_flipped = np.random.default_rng(0).random(prototypes.shape) < 0.1
    return (prototypes ^ is_flipped).astype(float), labels
