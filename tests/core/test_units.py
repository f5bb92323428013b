"""A custom unit type, and layers of several types, against enumeration."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import logsumexp, softmax

from skdeep import DBM, DBN, RBMClassifier
from skdeep._backends import Backend
from skdeep.likelihood import log_likelihood, log_partition
from skdeep.units import Units, register_units
from skdeep.units._mixed import MixedUnits
from skdeep.units._registry import BERNOULLI, GAUSSIAN, UNITS

from .enumeration import GRID, GRID_STEP, build_model, draw_parameters, enumerate_states


class Ternary(Units):
    """States -1, 0 and 1."""

    low, high, levels = -1, 1, (-1, 0, 1)

    def mean(self, backend, field):
        return 2 * np.sinh(field) / (1 + 2 * np.cosh(field))

    def field(self, backend, mean):
        mean = np.clip(mean, -0.9999, 0.9999)
        return np.log((mean + np.sqrt(4 - 3 * mean**2)) / (2 - 2 * mean))

    def variance(self, backend, mean):
        return (4 - np.sqrt(4 - 3 * mean**2)) / 3 - mean**2

    def sample(self, backend, mean):
        nonzero_probability = self.variance(backend, mean) + mean**2
        uniforms = backend.uniform(*mean.shape)
        signs = 2 * (uniforms < (nonzero_probability + mean) / 2) - 1
        return backend.cast(signs) * (uniforms < nonzero_probability)

    def log_normalizer(self, backend, field):
        return backend.sum_rows(np.log(1 + 2 * np.cosh(field)))


def create_mixed_layer(*blocks):
    return MixedUnits(blocks, np.arange(sum(size for _, size in blocks)))


LAYERS = {  # the unit type, and each column's states
    "ternary": (Ternary(), [Ternary.levels] * 3),
    "discrete": (
        create_mixed_layer((BERNOULLI, 2), (Ternary(), 1)),
        [(0, 1), (0, 1), Ternary.levels],
    ),
    "mixed": (
        create_mixed_layer((BERNOULLI, 1), (GAUSSIAN, 1), (Ternary(), 1)),
        [(0, 1), GRID, Ternary.levels],
    ),
}


@pytest.fixture(params=LAYERS)
def type_name(request):
    register_units(request.param, LAYERS[request.param][0])
    yield request.param
    del UNITS[request.param]


@pytest.mark.parametrize("units", [Ternary, Units, "bernoulli", None], ids=repr)
def test_register_units_rejects_non_instance(units):
    with pytest.raises(TypeError, match="units must be an instance of a Units") as info:
        register_units("invalid", units)
    assert repr(units) in str(info.value)
    assert "invalid" not in UNITS


def enumerate_marginal(type_name, weights, biases):
    """Return every visible state, its probability, and the volume of a grid cell."""
    columns = LAYERS[type_name][1]
    states = np.array(list(product(*columns)), float)
    hidden = enumerate_states("bernoulli", 5)
    is_gaussian = [values is GRID for values in columns]
    log_base = stats.norm.logpdf(states[:, is_gaussian]).sum(axis=1)
    hidden_terms = logsumexp((states @ weights + biases[1]) @ hidden.T, axis=1)
    probabilities = softmax(states @ biases[0] + log_base + hidden_terms)
    return states, probabilities, GRID_STEP ** sum(is_gaussian)


@pytest.mark.parametrize("cls", [DBN, DBM])
def test_likelihood_sampling_and_imputation_match_enumeration(type_name, cls):
    weights, biases = draw_parameters((3, 5), 0.4)
    model = build_model(cls, type_name, weights, biases)
    states, probabilities, cell_volume = enumerate_marginal(type_name, *weights, biases)
    log_densities = np.log(probabilities / cell_volume)
    assert_allclose(log_likelihood(model, states), log_densities, atol=1e-8)
    estimate = log_partition(model, method="ais", n_steps=300, random_state=0)
    assert estimate.log_z == pytest.approx(log_partition(model).log_z, abs=0.05)
    samples = model.sample(8000)
    assert_allclose(samples.mean(axis=0), probabilities @ states, atol=0.05)
    assert_allclose(np.mean(samples**2, axis=0), probabilities @ states**2, atol=0.1)
    posterior = probabilities * (states[:, 0] == 1)
    imputed = model.impute([[1, np.nan, np.nan]])[0]
    assert_allclose(imputed, posterior @ states / posterior.sum(), atol=0.05)


def test_training_approaches_likelihood_of_true_model(type_name):
    weights, biases = draw_parameters((3, 5), 0.8)
    weights[0][:, 0] = 2.0, 1.0, -1.5  # hidden unit 0 correlates the columns
    biases[1][0] = -1.5
    true_model = build_model(DBN, type_name, weights, biases)
    X = true_model.sample(1000)
    options = {"visible_units": type_name, "random_state": 0}
    model = DBN([8], learning_rate=0.2, n_iter=120, **options).fit(X)
    untrained = DBN([8], n_iter=0, **options).fit(X)
    true_score = true_model.score(X)
    assert true_score - model.score(X) < (true_score - untrained.score(X)) / 3
    assert_allclose(model.transform(sparse.csr_array(X)), model.transform(X))
    classifier = RBMClassifier(8, n_iter=20, stack_linear_model=False, **options)
    assert classifier.fit(X, X[:, 2] > 0).score(X, X[:, 2] > 0) > 0.95


@pytest.mark.parametrize("units", [BERNOULLI, GAUSSIAN, LAYERS["mixed"][0]])
def test_mean_and_variance_are_derivatives_of_log_normalizer(units):
    backend, step = Backend(np.float64), 1e-4
    field = np.array([[-1.3, 0.2, 0.9]])
    lower, middle, upper = (
        units.log_normalizer(backend, field + sign * step * np.eye(3))
        for sign in (-1, 0, 1)
    )
    mean = units.mean(backend, field.copy())
    assert_allclose(mean[0], (upper - lower) / (2 * step), atol=1e-6)
    curvature = (upper - 2 * middle + lower) / step**2
    assert_allclose(units.variance(backend, mean)[0], curvature, atol=1e-5)
    assert_allclose(units.field(backend, mean), field)


def test_mixed_layer_applies_noise_model_of_each_block():
    backend, noisy = Backend(np.float64), np.array([[1.0, 0.0, 2.5]])
    prior = np.array([[0.3, 0.6, -1.0]])
    layer = create_mixed_layer((BERNOULLI, 2), (GAUSSIAN, 1))
    compute_posterior, variance_ratios = layer.noise_model(backend, noisy, 0.25)
    joint_of_one = prior[0, :2] * [0.75, 0.25]
    joint_of_zero = (1 - prior[0, :2]) * [0.25, 0.75]
    binary_means = joint_of_one / (joint_of_one + joint_of_zero)
    gaussian_mean = (2.5 / 0.25 - 1) / (1 / 0.25 + 1)
    assert_allclose(compute_posterior(prior)[0], [*binary_means, gaussian_mean])
    assert_allclose(variance_ratios, [1, 1, 0.2])
