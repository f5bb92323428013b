"""A column's distribution given its row, against enumeration and integration."""

from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp, softmax

from skdeep import RBM, BernoulliRBM
from skdeep._base.conditionals import compute_cell_log_likelihoods
from skdeep._base.scoring import compute_unnormalized_scores

from .enumeration import (
    JointDistribution,
    build_model,
    draw_parameters,
    enumerate_joint,
    enumerate_states,
    get_tiny_model,
)
from .test_numeric_columns import IntegratedRBM

QUANTILES = np.array([0.02, 0.2, 0.5, 0.8, 0.98])


def score_cells(estimator, X):
    model = estimator._get_fitted_model()
    return compute_cell_log_likelihoods(model, model.check_rows(X))


def enumerate_probabilities(joint, rows):
    """Return p(bit = 1 | the other observed bits) for each entry."""
    is_own = np.eye(rows.shape[1], dtype=bool)
    return np.array(
        [
            [
                joint.compute_conditional(np.where(mask, np.nan, row)) @ bits
                for mask, bits in zip(is_own, joint.visible.T, strict=True)
            ]
            for row in rows
        ]
    )


def predict_bits(model, rows):
    columns = range(rows.shape[1])
    return np.transpose([model.predict_column_proba(rows, c)[:, 1] for c in columns])


def mask_entries(rows, rate):
    return np.where(np.random.default_rng(0).random(rows.shape) < rate, np.nan, rows)


@pytest.mark.parametrize(
    ("name", "missing_rate", "tolerance"),
    [
        ("RBM", 0, 1e-6),
        ("RBM", 0.3, 0.03),
        ("DBM", 0, 0.03),
        ("three-layer DBM", 0.3, 0.03),
    ],
)
def test_bits_match_enumeration(name, missing_rate, tolerance):
    model, joint = get_tiny_model(name)
    rows = mask_entries(joint.visible, missing_rate)
    expected = enumerate_probabilities(joint, rows)
    assert_allclose(predict_bits(model, rows), expected, atol=tolerance)
    likelihoods = np.exp(score_cells(model, rows))  # NaN where the entry is missing
    assert_allclose(likelihoods, np.abs(1 - rows - expected), atol=2 * tolerance)


def test_missing_value_is_marginalized_and_not_replaced_by_its_mean():
    # The second bit decides the hidden unit, and through it the first bit.
    weights, biases = (
        [np.array([[6.0], [8.0]])],
        [np.array([-3, -4.5]), np.array([-7.0])],
    )
    model = build_model(BernoulliRBM, "bernoulli", weights, biases)
    rows = np.full((1, 2), np.nan)
    expected = enumerate_probabilities(enumerate_joint(model), rows)[0, 0]
    assert model.predict_column_proba(rows, 0)[0, 1] == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("n_steps", [0, None])
def test_imputation_starts_in_the_probable_mode(n_steps):
    X = np.column_stack([np.arange(90) % 9, np.arange(90) % 2])
    model = RBM(1, visible_units={0: "ordinal"}, n_iter=0).fit(X)
    # The modes are levels 0 and 8. The bit favors 8, but level 0 outweighs the bit.
    model.components_ = np.append(np.full(8, 8.0), 12)[None]
    model.intercept_visible_ = np.append(np.full(8, -4.0), 0)
    model.intercept_hidden_ = np.array([-38.0])
    model._stages[0].likelihood.means[0][:] = 0
    levels = np.arange(9)
    expected = softmax(-4 * levels + np.logaddexp(0, 8 * levels - 26)) @ levels
    imputed = model.impute([[np.nan, 1]], n_steps=n_steps)[0, 0]
    assert imputed == pytest.approx(expected, abs=0.1)


def test_dbn_uses_its_first_rbm():
    model = get_tiny_model("DBN")[0]
    joint = enumerate_joint(model.rbms_[0])
    expected = enumerate_probabilities(joint, joint.visible)
    assert_allclose(predict_bits(model, joint.visible), expected, atol=1e-6)


def test_columns_that_share_chains_match_enumeration(monkeypatch):
    monkeypatch.setattr("skdeep._model.conditionals._MAX_BATCH_COUNT", 2)
    model, joint = get_tiny_model("RBM")
    rows = np.vstack([joint.visible, mask_entries(joint.visible, 0.3)])
    errors = np.exp(score_cells(model, rows))
    errors -= np.abs(1 - rows - enumerate_probabilities(joint, rows))
    assert np.abs(errors[:16]).max() < 1e-6
    assert np.nanmax(np.abs(errors)) < 0.06


def test_binomial_unit_matches_enumeration_of_its_trials():
    bits = enumerate_states("bernoulli", 2)
    model = BernoulliRBM(3, n_trials=2, n_iter=0).fit(bits)
    (weights,), biases = draw_parameters((2, 3), scale=2)
    model.components_ = weights.T
    model.intercept_visible_, model.intercept_hidden_ = biases
    trials = [weights.repeat(2, axis=0) / 2], [biases[0].repeat(2) / 2, biases[1]]
    joint = JointDistribution(["bernoulli"] * 2, *trials)
    conditional = joint.compute_conditional(np.array([np.nan, np.nan, 1, 0]))
    expected = conditional @ joint.visible[:, 0]
    assert_allclose(model.predict_column_proba([[0, 0.5]], 0)[0, 1], expected, 1e-5)
    expected = conditional[(joint.visible[:, :2] == 1).all(axis=1)].sum()
    assert_allclose(np.exp(score_cells(model, [[1, 0.5]]))[0, 0], expected, 1e-5)


def test_gaussian_column_matches_its_mixture():
    model = get_tiny_model("Gaussian RBM", scale=2.0)[0]
    rows = np.array([[0.3, -1.0], [-4.0, 2.5], [40.0, 0.0]])
    hidden = enumerate_states("bernoulli", 4)
    means = model.intercept_visible_ + hidden @ model.components_
    logits = hidden @ model.intercept_hidden_ + (means**2).sum(axis=1) / 2
    weights = softmax(logits + stats.norm.logpdf(rows[:, 1:], means[:, 1]), axis=1)
    expected = logsumexp(stats.norm.logpdf(rows[:, :1], means[:, 0]), 1, weights)
    assert_allclose(score_cells(model, rows)[:, 0], expected, rtol=1e-5)
    quantiles = model.predict_column_quantiles(rows, 0, QUANTILES)
    cdf = (stats.norm.cdf(quantiles[..., None], means[:, 0]) * weights[:, None]).sum(2)
    assert_allclose(cdf, [QUANTILES] * 3, atol=1e-3)


@pytest.mark.parametrize("hidden_units", ["bernoulli", "relu"])
def test_mixed_columns_match_ratios_of_likelihoods(hidden_units):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(4, size=(60, 2)), rng.normal(50, 20, 60)])
    types = {0: "categorical", 1: "ordinal", 2: "gaussian"}
    model = RBM(3, visible_units=types, hidden_units=hidden_units, n_iter=0).fit(X)
    model.components_ = 0.4 * rng.standard_normal(model.components_.shape)
    row, fitted = X[:1], model._get_fitted_model()
    for index, values in enumerate([np.arange(4), *[np.arange(-300, 400)] * 2]):
        rows = row.repeat(len(values) + 1, axis=0)
        rows[1:, index] = values
        scores = compute_unnormalized_scores(fitted, rows, seed=0)
        scores -= logsumexp(scores[1:])
        assert_allclose(score_cells(model, row)[0, index], scores[0], atol=1e-4)
        probabilities = np.exp(scores[1:])
        if index == 0:
            predicted = model.predict_column_proba(row, index)[0]
            assert_allclose(predicted, probabilities, atol=1e-5)
        else:
            expected = values[np.searchsorted(probabilities.cumsum(), QUANTILES)]
            predicted = model.predict_column_quantiles(row, index, QUANTILES)[0]
            assert_allclose(predicted, expected, atol=0.6)


@pytest.mark.parametrize("name", ["lognormal", "zero-inflated", "count"])
def test_numeric_column_matches_integration_and_samples(name):
    integrated = IntegratedRBM(name)
    model, rows = integrated.model, integrated.create_rows(integrated.column[:50], 1)
    expected = model.score_samples(rows) - np.log(integrated.masses[1].sum())
    assert_allclose(score_cells(model, rows)[:, 0], expected, atol=0.03)
    samples = model.sample(4000, visible={1: 1}, n_steps=100)[:, :1]
    quantiles = model.predict_column_quantiles(rows[:1], 0, QUANTILES)
    assert ((samples < quantiles).mean(axis=0) < QUANTILES + 0.025).all()
    assert ((samples <= quantiles).mean(axis=0) > QUANTILES - 0.025).all()


@cache
@patch("skdeep._model.conditionals._MAX_CHAIN_COUNT", 2)
def query_rows(indices):
    model, joint = get_tiny_model("RBM")
    rows = mask_entries(joint.visible, 0.3)[list(indices)]
    return np.hstack([model.predict_column_proba(rows, 0), score_cells(model, rows)])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 15), min_size=1, max_size=5))
def test_result_depends_only_on_its_row(indices):
    assert_array_equal(query_rows(tuple(indices)), query_rows(range(16))[indices])
