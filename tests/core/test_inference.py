"""Mean field, imputation, denoising and class probabilities, against enumeration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit

from skdeep import DBM, DBMFeedForward, RBMClassifier

from .enumeration import (
    UNDIRECTED_MODELS,
    build_model,
    draw_parameters,
    enumerate_joint,
    get_tiny_model,
    make_noisy_prototypes,
)


def select_central_states(joint):
    """Return the visible states, excluding the tails of a Gaussian grid."""
    return joint.visible[np.isin(joint.visible, [-2, 0, 1]).all(axis=1)]


@pytest.mark.parametrize("name", ["RBM", "Gaussian RBM"])
def test_rbm_features_are_posterior_means(name):
    model, joint = get_tiny_model(name)
    expected = joint.table @ joint.states[1] / joint.compute_marginal(0)[:, None]
    assert_allclose(model.transform(joint.visible), expected, atol=1e-12)


@pytest.fixture(params=[(20, 70, 30), (20, 30, 20, 10), (20, 9, 8, 7, 6)], ids=str)
def dbm_and_rows(request):
    model = build_model(DBM, "bernoulli", *draw_parameters(request.param, 0.6))
    return model, np.random.default_rng(0).integers(2, size=(40, 20))


def test_mean_field_reaches_fixed_point(dbm_and_rows):
    model, X = dbm_and_rows
    means = [X, *model.transform_layers(X)]
    for layer, weights in enumerate(model.coefs_):
        field = means[layer] @ weights + model.intercepts_[layer]
        if layer + 2 < len(means):
            field += means[layer + 2] @ model.coefs_[layer + 1].T
        assert_allclose(means[layer + 1], expit(field), atol=2e-4)


def test_mean_field_is_row_independent(dbm_and_rows):
    model, X = dbm_and_rows
    expected = np.vstack([model.transform(row[None]) for row in X])
    assert_array_equal(model.transform(X), expected)


def test_feed_forward_pass_fixes_upper_layer_at_its_offset():
    model = build_model(DBM, "bernoulli", *draw_parameters((4, 3, 2)))
    model.offsets_ = [np.full(4, 0.1), np.full(3, 0.2), np.array([0.3, 0.9])]
    (lower, upper), X = model.coefs_, np.eye(4)
    hidden = expit(X @ lower + model.intercepts_[0] + upper @ model.offsets_[2])
    expected = expit(hidden @ upper + model.intercepts_[1])
    assert_allclose(DBMFeedForward.from_dbm(model).transform(X), expected)


def assert_near_posterior(actual, expected, baseline):
    """Bound the error absolutely, and relative to a ``baseline`` without couplings."""
    error = np.abs(actual - expected)
    assert error.max() < 0.03
    assert error.mean() < 0.25 * np.abs(baseline - expected).mean()


@pytest.mark.parametrize("name", UNDIRECTED_MODELS)
def test_imputation_approximates_exact_posterior(name):
    model, joint = get_tiny_model(name, 0.7)
    rows = select_central_states(joint)
    rows = np.vstack([np.where(mask, np.nan, rows) for mask in np.tri(rows.shape[1])])
    expected = np.array(
        [joint.compute_conditional(row) @ joint.visible for row in rows]
    )
    prior = np.where(np.isnan(rows), joint.compute_marginal(0) @ joint.visible, rows)
    assert_near_posterior(model.impute(rows, n_steps=0), expected, prior)
    assert_allclose(model.impute(rows), expected, atol=0.05)


@pytest.mark.parametrize("noise_rate", [0.1, 0.4])
@pytest.mark.parametrize("name", UNDIRECTED_MODELS)
def test_denoising_approximates_exact_posterior(name, noise_rate):
    model, joint = get_tiny_model(name, 0.7)
    noisy = select_central_states(joint)
    differences = noisy[:, None, :] - joint.visible
    if "Gaussian" in name:
        evidence = stats.norm.pdf(differences, scale=np.sqrt(noise_rate))
    else:
        evidence = np.where(differences, noise_rate, 1 - noise_rate)
    posterior = evidence.prod(axis=2) * joint.compute_marginal(0)
    expected = posterior @ joint.visible / posterior.sum(axis=1, keepdims=True)
    assert_near_posterior(model.denoise(noisy, noise_rate=noise_rate), expected, noisy)


def test_dbn_imputes_with_its_first_rbm():
    model, joint = get_tiny_model("DBN")
    rows = np.where(np.eye(4), np.nan, joint.visible[5:9])
    assert_array_equal(model.impute(rows), model.rbms_[0].impute(rows))


@pytest.mark.parametrize(("units", "width"), [("bernoulli", 4), ("gaussian", 2)])
@pytest.mark.parametrize("objective", ["generative", "discriminative", "hybrid"])
def test_class_probabilities_and_features_are_exact(objective, units, width):
    model = RBMClassifier(4, objective=objective, visible_units=units, n_iter=10)
    model.set_params(stack_linear_model=False, random_state=0)
    model.fit(*make_noisy_prototypes(60, width, class_count=3))
    joint = enumerate_joint(model)
    X = model.input_offset_ + model.input_scale_ * joint.visible
    marginal = joint.compute_marginal(0)[:, None]
    expected = joint.compute_marginal(0, 2) / marginal
    assert_allclose(model.predict_proba(X), expected, rtol=1e-9)
    hidden = joint.compute_marginal(0, 1) @ joint.states[1] / marginal
    assert_allclose(model.transform_layers(X)[0], hidden, rtol=1e-9)
