"""An RBM with a numeric column and a bit, against numerical integration."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from skdeep import RBM
from skdeep._backends import Backend, make_backend
from skdeep._preprocessing.dataset import Batch
from skdeep._training.likelihood_learner import LikelihoodLearner
from skdeep.likelihood import log_partition
from skdeep.units._discrete import Ordinal

from .learners import create_learner, extract_machine
from .test_gradients import compute_numerical_gradient

ROW_COUNT, HIDDEN_COUNT = 1000, 3
COLUMNS = {  # a function of standard normal values, and the grid's step
    "normal": (lambda z: z, 0),
    "lognormal": (lambda z: np.exp(1.5 * z), 0),
    "zero-inflated": (lambda z: np.maximum(z + 0.3, 0), 0),
    "integer": (lambda z: np.round(40 + 12 * z), 1),
    "count": (lambda z: np.floor(np.exp(1 + z)), 1),
    "half-integer": (lambda z: np.round(10 * z) / 2, 0.5),
    "heaped": (lambda z: np.where(z > 2, np.round(60 * z), 10 * np.round(6 * z)), 1),
}


class IntegratedRBM:
    """An RBM with random weights, and a quadrature rule for its numeric column."""

    def __init__(self, name):
        rng, (transform, self.step) = np.random.default_rng(0), COLUMNS[name]
        self.column = transform(rng.standard_normal(ROW_COUNT))
        X = np.column_stack([self.column, np.arange(ROW_COUNT) % 2])
        model = self.model = RBM(HIDDEN_COUNT, n_iter=0, random_state=0)
        model.set_params(visible_units={0: "numeric", 1: "bernoulli"}).fit(X)
        width = model.components_.shape[1]
        model.components_ = 0.6 * rng.standard_normal((HIDDEN_COUNT, width))
        model.components_[0] += 0.5
        model.components_[:, -1] = 3.0, -1.5, 1.0
        model.intercept_visible_ = 0.4 * rng.standard_normal(width)
        # This centers the hidden fields, so that the hidden units couple the columns.
        model.intercept_hidden_ = -model.components_ @ model.scale_input(X).mean(axis=0)
        self.nodes, weights = self.create_rule()
        scores = [model.score_samples(self.create_rows(self.nodes, b)) for b in (0, 1)]
        self.masses = np.exp(scores) * weights  # by bit and node

    def create_rule(self):
        """Return grid points, or else midpoints and point masses, and their weights."""
        values, counts = np.unique(self.column, return_counts=True)
        span = np.ptp(values)
        if self.step:
            nodes = np.arange(values[0] - 10 * span, values[-1] + 10 * span, self.step)
            return nodes, np.ones(len(nodes))
        inner = np.interp(np.arange(0, len(values), 0.125), range(len(values)), values)
        distances = span * np.geomspace(1e-6, 1e4, 400)
        edges = np.unique([*(values[0] - distances), *inner, *(values[-1] + distances)])
        points = values[counts > 1]
        nodes = np.append((edges[1:] + edges[:-1]) / 2, points)
        return nodes, np.append(np.diff(edges), np.ones(len(points)))

    def create_rows(self, values, bit):
        return np.column_stack([values, np.full(len(values), bit)])


get_integrated_rbm = cache(IntegratedRBM)


@pytest.fixture(params=COLUMNS)
def reference(request):
    return get_integrated_rbm(request.param)


def test_probabilities_total_one(reference):
    assert reference.masses.sum() == pytest.approx(1, abs=0.01)


def test_samples_follow_scored_distribution(reference):
    samples = reference.model.sample(20_000, n_steps=15)
    thresholds = np.quantile(reference.column, np.linspace(0, 1, 41), method="lower")
    for bit, masses in enumerate(reference.masses):
        values = np.sort(samples[samples[:, 1] == bit, 0])
        actual = np.searchsorted(values, thresholds, "right") / len(samples)
        expected = (reference.nodes <= thresholds[:, None]) @ masses
        assert_allclose(actual, expected, atol=0.015)
    if reference.step:
        assert not (samples[:, 0] % reference.step).any()


def test_imputed_values_match_conditional_means(reference):
    masses, nodes = reference.masses, reference.nodes
    expected = masses @ nodes / masses.sum(axis=1)
    clipped = nodes.clip(reference.column.min(), reference.column.max())
    variance = np.cov(clipped, aweights=masses.sum(axis=0), ddof=0)
    actual = reference.model.impute([[np.nan, 0], [np.nan, 1]], n_steps=4000)[:, 0]
    assert_allclose(actual, expected, atol=0.02 * np.sqrt(variance))


def test_scores_marginalize_missing_values(reference):
    model, values = reference.model, reference.column[:20]
    actual = np.exp(model.score_samples([[np.nan, 0], [np.nan, 1]]))
    assert_allclose(actual, reference.masses.sum(axis=1), rtol=0.02)
    *joint, marginal = (
        model.score_samples(reference.create_rows(values, bit))
        for bit in (0, 1, np.nan)
    )
    assert_allclose(marginal, logsumexp(joint, axis=0), atol=0.02)


@pytest.mark.parametrize("side", [-1, 1])
def test_scores_decrease_into_tails(reference, side):
    extreme = side * np.sort(side * reference.column)[-1]
    distances = np.append(np.arange(1, 40), np.geomspace(1e2, 1e30, 20))
    values = extreme + side * (reference.step or 0.05) * distances
    scores = reference.model.score_samples(reference.create_rows(values, 0))
    assert np.isfinite(scores).all()
    assert (np.diff(scores) < 0).all()


@pytest.mark.parametrize("name", ["normal", "zero-inflated"])
def test_ais_matches_exact_log_z(name):
    model = get_integrated_rbm(name).model
    exact = log_partition(model)
    estimate = log_partition(model, method="ais", n_steps=300, random_state=0)
    assert exact.method == "exact"
    assert estimate.log_z == pytest.approx(exact.log_z, abs=0.02)


@pytest.mark.parametrize("name", ["normal", "zero-inflated"])
def test_gradient_matches_finite_differences(name):
    reference = get_integrated_rbm(name)
    model, machine = reference.model, extract_machine(reference.model)
    rows = reference.create_rows(reference.column[:8], 1)
    visible = model.scale_input(rows)
    machine.backend = make_backend("cpu", np.float64)
    machine.backend.seed(0)
    learner = create_learner(
        LikelihoodLearner, machine, n_chains=20_000, n_gibbs_steps=12
    )
    steps = [np.zeros_like(values) for values in machine.weights + machine.biases]
    learner.add_gradient(
        learner.run_positive_phase(visible, None), Batch(visible), steps, 1.0
    )
    arrays = [model.components_.T, model.intercept_visible_, model.intercept_hidden_]
    expected = compute_numerical_gradient(lambda: model.score(rows), arrays)
    assert_allclose(np.concatenate(steps, axis=None), expected, atol=0.015)


def test_transform_resolves_values_within_level():
    reference = get_integrated_rbm("normal")
    rows = reference.create_rows([0.10, 0.11], 0)
    assert np.count_nonzero(np.diff(reference.model.scale_input(rows), axis=0)) == 1
    assert np.ptp(reference.model.transform(rows), axis=0).max() > 1e-3


def test_denoising_without_noise_keeps_values_within_level():
    reference = get_integrated_rbm("normal")
    rows = reference.create_rows(np.linspace(-1.2, 1.2, 41), 0)
    assert_allclose(reference.model.denoise(rows, noise_rate=0), rows, atol=0.04)


RAMPS = [[False, False, *[True] * 6, False, True, True], [True] * 3, [False] * 2]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("scale", "tolerance"), [(1, 0.002), (3, 0.01), (30, 0.04)])
def test_field_inverts_mean(dtype, scale, tolerance):
    backend, units = Backend(dtype), Ordinal(RAMPS)
    field = backend.asarray(np.random.default_rng(0).normal(0, scale, (200, 16)))
    means = units.mean(backend, field)
    actual = units.mean(backend, units.field(backend, means))
    assert_allclose(actual, means, atol=tolerance)


def test_noise_model_under_uniform_prior_keeps_clean_fraction():
    backend, units = Backend(np.float64), Ordinal(RAMPS)
    backend.seed(0)
    prior, noisy = units.sample_from_field(backend, np.zeros((100, 16)))
    compute_posterior, _ = units.noise_model(backend, noisy, 0.3)
    assert_allclose(compute_posterior(prior), 0.7 * noisy + 0.3 * prior, atol=1e-9)
