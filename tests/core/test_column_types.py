"""Categorical, ordinal, rectified and mixed layers, against enumeration."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

from skdeep import RBM
from skdeep._backends import Backend
from skdeep._preprocessing.dataset import Batch
from skdeep._training.likelihood_learner import LikelihoodLearner
from skdeep.likelihood import log_likelihood, log_partition
from skdeep.units._registry import RECTIFIED

from .enumeration import GRID, GRID_STEP, enumerate_states
from .learners import create_learner, extract_machine

LAYERS = {
    "categorical": ["categorical"] * 2,
    "ordinal": ["ordinal"] * 2,
    "discrete": ["ordinal", "bernoulli", "categorical", "ordinal"],
    "mixed": ["categorical", "gaussian", "ordinal"],
}
VALUES = {
    "bernoulli": [0, 1],
    "categorical": [2, 5, 7],
    "ordinal": [1, 2, 3, 4],
    "gaussian": GRID,
}
CASES = [*product(LAYERS, ["bernoulli"]), ("discrete", "relu"), ("mixed", "relu")]


def encode_column(unit_type, column):
    """Return the documented encoding: one-hot, thermometer or identity."""
    if unit_type == "categorical":
        return column[:, None] == VALUES[unit_type]
    if unit_type == "ordinal":
        return column[:, None] > VALUES[unit_type][:-1]
    return column[:, None]


def compute_retained_fractions(column):
    """Return the fraction of each rating's probability that is not in a tail.

    The lowest and the highest rating each have a tail of half a row, of which
    (1 + 1/2)**-2 lies beyond the rating's own grid cell.
    """
    counts = (column[:, None] == column).sum(axis=1)
    is_extreme = np.isin(column, [column.min(), column.max()])
    return 1 - is_extreme * 0.5 / (counts + 0.5) / 1.5**2


class EnumeratedRBM:
    """An RBM with random weights, all its possible rows, and their probabilities."""

    def __init__(self, layer_name, hidden_units):
        types = LAYERS[layer_name]
        self.rows = np.array(list(product(*map(VALUES.get, types))), float)
        columns = map(encode_column, types, self.rows.T, strict=True)
        self.states = np.hstack(list(columns), dtype=float)
        self.log_retained = sum(
            np.log(compute_retained_fractions(column))
            for column in self.rows.T[np.array(types) == "ordinal"]
        )
        self.is_gaussian = np.array(types) == "gaussian"
        model = self.model = RBM(2, visible_units=dict(enumerate(types)), n_iter=0)
        model.set_params(hidden_units=hidden_units, random_state=0).fit(self.rows)
        rng, width = np.random.default_rng(0), self.states.shape[1]
        scale = 0.7 if hidden_units == "bernoulli" else 0.3
        model.components_ = scale * rng.standard_normal((2, width))
        model.intercept_visible_ = 0.5 * rng.standard_normal(width)
        model.intercept_hidden_ = np.array([0.3, -0.6])
        model.input_offset_, model.input_scale_ = np.zeros(width), np.ones(width)
        self.log_probabilities = self.compute_log_probabilities(model.components_)

    def compute_log_probabilities(self, weights):
        fields = self.states @ weights.T + self.model.intercept_hidden_
        if self.model.hidden_units == "relu":
            nodes = np.arange(0.002, 25, 0.004)  # of the midpoint rule
            terms = fields[..., None] * nodes - nodes**2 / 2
            hidden_terms = logsumexp(terms, axis=-1).sum(axis=1)
        else:
            hidden = enumerate_states("bernoulli", 2)
            hidden_terms = logsumexp(fields @ hidden.T, axis=1)
        log_base = stats.norm.logpdf(self.rows[:, self.is_gaussian]).sum(axis=1)
        logits = hidden_terms + log_base + self.states @ self.model.intercept_visible_
        return logits - logsumexp(logits)


@pytest.fixture(scope="module", params=CASES, ids=" ".join)
def reference(request):
    return EnumeratedRBM(*request.param)


def test_likelihood_matches_enumeration(reference):
    model, rows = reference.model, reference.rows
    log_cell_volume = reference.is_gaussian.sum() * np.log(GRID_STEP)
    expected = reference.log_probabilities + reference.log_retained - log_cell_volume
    options = {"method": "ais", "n_chains": 300, "n_steps": 200, "random_state": 0}
    assert_allclose(log_likelihood(model, rows, **options), expected, atol=0.05)
    if log_partition(model, n_steps=2).method == "exact":
        assert_allclose(model.score_samples(rows), expected, atol=1e-5)


@pytest.mark.parametrize("is_clamped", [False, True])
def test_sample_moments_match_enumeration(reference, is_clamped):
    model, rows, states = reference.model, reference.rows, reference.states
    is_excluded = is_clamped & (rows[:, 0] != rows[-1, 0])
    probabilities = softmax(np.where(is_excluded, -np.inf, reference.log_probabilities))
    observed = {0: rows[-1, 0]} if is_clamped else None
    samples = model.sample(6000, visible=observed, n_steps=30)
    is_discrete = ~reference.is_gaussian
    assert np.isin(samples[:, is_discrete], rows[:, is_discrete]).all()
    visible = model.scale_input(samples)
    expected = states.T * probabilities @ states
    assert_allclose(visible.T @ visible / 6000, expected, atol=0.03, rtol=0.08)


def test_imputation_and_marginal_likelihood_match_enumeration(reference):
    model, rows = reference.model, reference.rows
    row = rows[np.argmax(reference.log_probabilities)].copy()
    row[1] = np.nan
    is_match = (np.delete(rows - row, 1, axis=1) == 0).all(axis=1)
    log_joint = reference.log_probabilities[is_match]
    posterior, values = softmax(log_joint), rows[is_match, 1]
    is_categorical = model.visible_units_[1] == "categorical"
    expected = values[posterior.argmax()] if is_categorical else posterior @ values
    assert model.impute([row])[0, 1] == pytest.approx(expected, abs=0.05)
    assert -0.03 < logsumexp(log_joint) - model.score([row]) < 0.2


def test_gradient_matches_finite_differences(reference):
    machine = extract_machine(reference.model)
    indices = np.argsort(reference.log_probabilities)[-5:]
    visible = reference.states[indices]
    learner = create_learner(
        LikelihoodLearner, machine, n_chains=20_000, n_gibbs_steps=12
    )
    steps = [np.zeros_like(values) for values in machine.weights + machine.biases]
    data = learner.run_positive_phase(visible, None)
    learner.add_gradient(data, Batch(visible), steps, 1.0)
    weights, expected = reference.model.components_, np.zeros(steps[0].T.shape)
    for index in np.ndindex(weights.shape):
        perturbation = np.zeros(weights.shape)
        perturbation[index] = 1e-4
        perturbed = reference.compute_log_probabilities(weights + perturbation)
        differences = perturbed - reference.log_probabilities
        expected[index] = differences[indices].mean() / 1e-4
    assert_allclose(steps[0].T, expected, atol=0.03)


@pytest.mark.parametrize("unit_type", ["categorical", "ordinal"])
def test_denoising_of_single_column_follows_bayes_rule(unit_type):
    values = np.array(VALUES[unit_type], float)
    model = RBM(1, visible_units=unit_type, n_iter=0, init_scale=0)
    column = np.repeat(values, np.arange(1, len(values) + 1) * 50)
    prior = np.exp(model.fit(column[:, None]).score_samples(values[:, None]))
    if is_ordinal := unit_type == "ordinal":
        prior /= compute_retained_fractions(column)[column.searchsorted(values)]
    posterior = prior * (0.6 / len(values) + 0.4 * (values == values[0]))
    posterior /= posterior.sum()
    expected = posterior @ values if is_ordinal else values[posterior.argmax()]
    denoised = model.denoise([values[:1]], noise_rate=0.6)
    assert denoised[0, 0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rectified_units_are_truncated_normals_at_any_field(dtype):
    backend = Backend(dtype)
    backend.seed(0)
    locations = np.array([[-300, -20, -6.1, -5.9, -1, 0, 2, 50.0]])
    distribution = stats.truncnorm(-locations, np.inf, locations)
    field = backend.asarray(locations)
    mean = RECTIFIED.mean(backend, field)
    assert_allclose(mean, distribution.mean(), rtol=1e-3)
    assert_allclose(RECTIFIED.field(backend, mean), locations, rtol=2e-3, atol=1e-3)
    variance = RECTIFIED.variance(backend, mean)
    assert_allclose(variance[:, 1:], distribution.var()[:, 1:], rtol=0.02)
    expected = locations**2 / 2 + stats.norm.logcdf(locations)
    assert_allclose(RECTIFIED.log_normalizer(backend, field.T), expected[0], rtol=1e-5)
    _, samples = RECTIFIED.sample_from_field(backend, np.repeat(field, 40_000, axis=0))
    assert_allclose(samples.mean(axis=0), distribution.mean()[0], rtol=0.02)


def test_gaussian_rbm_with_rectified_units_stays_normalizable():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1)) + 0.05 * rng.normal(size=(300, 6))
    model = RBM(8, visible_units="gaussian", hidden_units="relu", n_iter=40)
    model.set_params(random_state=0).fit(X)
    assert np.linalg.norm(model.components_, 2) < 1
    assert np.corrcoef(model.sample(300, n_steps=100).T).min() > 0.15
