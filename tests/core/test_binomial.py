"""Binomial units, against an RBM whose visible columns are repeated."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import binom

from skdeep import DBM, DBN, RBM, BernoulliRBM
from skdeep._backends import Backend, make_backend
from skdeep._model.boltzmann_machine import BoltzmannMachine
from skdeep._preprocessing.dataset import Batch
from skdeep._training.config import GradientConfig
from skdeep._training.likelihood_learner import LikelihoodLearner
from skdeep._training.state import LikelihoodState
from skdeep.likelihood import log_partition
from skdeep.units._registry import BERNOULLI, with_trial_count

from .learners import BASE_CONFIG

TRIAL_COUNT = 3
FRACTIONAL_ROWS = np.random.default_rng(0).uniform(0.3, 0.7, (60, 40))


def create_equivalent_models(visible_count, hidden_count):
    """Return a binomial RBM, and the binary RBM with one column for each trial."""
    rng = np.random.default_rng(0)
    model, expanded = BernoulliRBM(hidden_count), BernoulliRBM(hidden_count)
    model.components_ = 2 * rng.normal(size=(hidden_count, visible_count))
    model.intercept_visible_ = rng.normal(size=visible_count)
    model.intercept_hidden_ = rng.normal(size=hidden_count)
    model.n_trials_ = TRIAL_COUNT
    expanded.intercept_hidden_ = model.intercept_hidden_
    for name in ("components_", "intercept_visible_"):
        values = np.repeat(getattr(model, name), TRIAL_COUNT, axis=-1) / TRIAL_COUNT
        setattr(expanded, name, values)
    return model, expanded


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(0, 1, width=32), st.integers(2, 64), st.booleans())
def test_samples_follow_binomial_distribution(probability, trial_count, is_compiled):
    backend = make_backend("cpu") if is_compiled else Backend()
    backend.seed(0)
    probabilities = np.full((100, 200), probability, np.float32)
    counts = trial_count * backend.sample_binomial(probabilities, trial_count)
    assert_allclose(counts, counts.round(), atol=1e-4)
    observed = np.bincount(
        counts.round().astype(int).ravel(), minlength=trial_count + 1
    )
    expected = binom.cdf(np.arange(trial_count + 1), trial_count, probability)
    assert_allclose(observed.cumsum() / counts.size, expected, atol=0.015)


@pytest.mark.parametrize("sizes", [(2, 9), (5, 3)], ids=["visible", "hidden"])
def test_likelihood_equals_that_of_repeated_columns(sizes):
    model, expanded = create_equivalent_models(*sizes)
    bits = np.random.default_rng(1).random((20, sizes[0] * TRIAL_COUNT)) < 0.5
    X = bits.reshape(20, -1, TRIAL_COUNT).mean(axis=2)
    assert model.score(X) == pytest.approx(expanded.score(bits))
    assert_allclose(model.transform(X), expanded.transform(bits))
    assert_allclose(model.reconstruct(X), expanded.reconstruct(bits)[:, ::3], rtol=1e-4)
    estimate = log_partition(model, method="ais", n_steps=300, random_state=0)
    assert estimate.log_z == pytest.approx(log_partition(expanded).log_z, abs=0.05)


def test_samples_have_the_moments_of_repeated_columns():
    model, expanded = create_equivalent_models(4, 3)
    samples = model.sample(20_000, random_state=0)
    expected = expanded.sample(20_000, random_state=1).reshape(-1, 4, 3).mean(axis=2)
    assert_allclose(samples.mean(axis=0), expected.mean(axis=0), atol=0.015)
    assert_allclose(np.cov(samples.T), np.cov(expected.T), atol=0.005)


def test_update_equals_that_of_repeated_columns():
    rng = np.random.default_rng(0)
    data, chains, hidden = (rng.random((6, size)) for size in (4, 4, 2))
    weights, bias = rng.normal(size=(4, 2)), rng.normal(size=4)

    def run_update(repeat_count):
        units = [with_trial_count(BERNOULLI, TRIAL_COUNT // repeat_count), BERNOULLI]
        arrays = [
            values.repeat(repeat_count, axis=0) / repeat_count
            for values in (weights, bias)
        ]
        machine = BoltzmannMachine(
            Backend(np.float64), units, arrays[:1], [arrays[1], np.zeros(2)]
        )
        machine.backend.seed(0)
        config = GradientConfig(**BASE_CONFIG | {"center": True})
        learner = LikelihoodLearner(machine, config)
        learner.set_state(LikelihoodState([np.full(n, 0.4) for n in machine.sizes]))
        model_states = [chains.repeat(repeat_count, axis=1), hidden]
        learner.run_negative_phase = lambda *_: model_states
        learner.update_parameters(Batch(data.repeat(repeat_count, axis=1)), 0.1, 0.0)
        totals = [repeat_count * values[::repeat_count] for values in arrays]
        return *totals, machine.biases[1]

    for actual, expected in zip(run_update(1), run_update(TRIAL_COUNT), strict=True):
        assert_allclose(actual, expected)


@pytest.mark.parametrize("cls", [BernoulliRBM, DBN, DBM])
def test_trial_count_is_inferred_unless_given(cls):
    def fit_model(X, **params):
        size = 4 if cls is BernoulliRBM else (4, 3)
        return cls(size, n_iter=1, random_state=0, **params).fit(X)

    assert fit_model(FRACTIONAL_ROWS > 0.5).n_trials_ == 1
    assert fit_model(FRACTIONAL_ROWS, sample_visible="chains").n_trials_ == 1
    assert fit_model(FRACTIONAL_ROWS).n_trials_ == 16
    # With automatic types, a sample has the column's training values instead.
    params = {} if cls is BernoulliRBM else {"visible_units": "bernoulli"}
    model = fit_model(FRACTIONAL_ROWS, n_trials=4, warm_start=True, **params)
    assert set(np.unique(4 * model.sample(20, n_steps=4))) == {0, 1, 2, 3, 4}
    with pytest.raises(ValueError, match=r"n_trials requests 5.*warm_start=False"):
        model.set_params(n_trials=5).fit(FRACTIONAL_ROWS)


@pytest.mark.parametrize("cls", [DBN, DBM])
def test_automatic_types_sample_training_values(cls):
    model = cls((4, 3), n_iter=1, n_trials=4, random_state=0).fit(FRACTIONAL_ROWS)
    samples = model.sample(20, n_steps=4)
    assert np.isclose(samples[:, None], FRACTIONAL_ROWS).any(axis=1).all()


def test_attributes_define_the_model():
    model = BernoulliRBM(4, n_iter=2, n_trials=5, random_state=0).fit(FRACTIONAL_ROWS)
    hidden = expit(FRACTIONAL_ROWS @ model.components_.T + model.intercept_hidden_)
    assert_allclose(model.transform(FRACTIONAL_ROWS), hidden)
    field = hidden @ model.components_ + model.intercept_visible_
    assert_allclose(model.inverse_transform(hidden), expit(field / 5))
    counts = 5 * model.gibbs(FRACTIONAL_ROWS)
    assert_allclose(counts, counts.round(), atol=1e-5)


def test_n_trials_is_rejected_for_other_units():
    with pytest.raises(ValueError, match=r"n_trials=3.*gaussian"):
        RBM(visible_units="gaussian", n_trials=3).fit(FRACTIONAL_ROWS)
