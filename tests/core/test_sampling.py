"""Sample frequencies, against the exact distributions of tiny models."""

import numpy as np
import pytest
from scipy import stats

from skdeep import DBM, BernoulliRBM, RBMClassifier

from .enumeration import (
    BINARY_MODELS,
    GAUSSIAN_MODELS,
    build_bimodal_model,
    enumerate_joint,
    get_tiny_model,
    make_noisy_prototypes,
)

OPTIONS = {"n_samples": 4000, "n_steps": 40, "random_state": 0}


def assert_frequencies(samples, probabilities):
    """Check each binary state's count, in the order of `enumerate_states`."""
    indices = samples @ 2 ** np.arange(samples.shape[1])[::-1]
    counts = np.bincount(indices.astype(int), minlength=len(probabilities))
    low, high = stats.binom.interval(1 - 1e-5, len(samples), probabilities)
    expected = len(samples) * probabilities
    assert ((low <= counts) & (counts <= high)).all(), (counts, expected)


def assert_moments(samples, states, probabilities):
    """Check the first and second moments, to 4.5 standard errors."""
    sampled, exact = (
        np.hstack([rows, rows**2, rows[:, :1] * rows[:, 1:]])
        for rows in (samples, states)
    )
    expected = probabilities @ exact
    standard_error = np.sqrt(probabilities @ (exact - expected) ** 2 / len(samples))
    assert (np.abs(sampled.mean(axis=0) - expected) < 4.5 * standard_error + 1e-6).all()


@pytest.mark.parametrize("n_temperatures", [1, 3])
@pytest.mark.parametrize("clamped_layers", ["", "visible", "top", "visible top"])
@pytest.mark.parametrize("name", BINARY_MODELS)
def test_binary_samples(name, clamped_layers, n_temperatures):
    model, joint = get_tiny_model(name)
    patterns = {
        "visible": np.array([1, np.nan, 0, np.nan]),
        "top": np.array([1, *[np.nan] * (joint.states[-1].shape[1] - 1)]),
    }
    observed = {layer: patterns[layer] for layer in clamped_layers.split()}
    samples = model.sample(**OPTIONS, **observed, n_temperatures=n_temperatures)
    assert_frequencies(samples, joint.compute_conditional(**observed))


@pytest.mark.parametrize("n_temperatures", [1, 3])
@pytest.mark.parametrize("visible", [None, np.array([1.5, np.nan])], ids=str)
@pytest.mark.parametrize("name", GAUSSIAN_MODELS)
def test_gaussian_samples(name, visible, n_temperatures):
    model, joint = get_tiny_model(name)
    samples = model.sample(**OPTIONS, visible=visible, n_temperatures=n_temperatures)
    assert_moments(samples, joint.visible, joint.compute_conditional(visible))


@pytest.mark.parametrize("name", BINARY_MODELS)
def test_chains_converge_from_fixed_initial_state(name):
    model, joint = get_tiny_model(name)
    samples = model.sample(**OPTIONS, init=np.ones(4))
    assert_frequencies(samples, joint.compute_marginal(0))


def test_single_step_follows_gibbs_transition():
    model, joint = get_tiny_model("RBM")
    hidden_given_visible = joint.table / joint.table.sum(axis=1, keepdims=True)
    visible_given_hidden = joint.table / joint.table.sum(axis=0)
    expected = visible_given_hidden @ hidden_given_visible[5]
    rows = np.tile(joint.visible[5], (4000, 1))
    assert_frequencies(model.sample(init=rows, n_steps=1, random_state=0), expected)
    assert_frequencies(model.gibbs(rows), expected)


def test_single_step_clamps_top_layer():
    model, joint = get_tiny_model("RBM")
    top = np.array([1.0, 0.0, 1.0])
    samples = model.sample(**OPTIONS | {"n_steps": 1}, top=top)
    assert_frequencies(samples, joint.compute_conditional(top=top))


@pytest.mark.parametrize("name", ["RBM", "DBM", "DBN"])
def test_mean_option_returns_conditional_means(name):
    model, joint = get_tiny_model(name)
    means = model.sample(**OPTIONS, mean=True)
    assert ((means > 0) & (means < 1)).all()
    expected = joint.compute_marginal(0) @ joint.visible
    np.testing.assert_allclose(means.mean(axis=0), expected, atol=0.02)


@pytest.mark.parametrize(("cls", "sizes"), [(BernoulliRBM, (8, 6)), (DBM, (6, 4, 4))])
class TestBimodalModel:
    @pytest.mark.parametrize("initial", [0.0, 1.0])
    def test_only_tempered_chains_mix(self, cls, sizes, initial):
        model = build_bimodal_model(cls, sizes, 3.0)
        init = np.full(sizes[0], initial)
        options = {"init": init, "n_steps": 300, "random_state": 0}
        assert model.sample(300, **options).mean() == pytest.approx(initial, abs=0.05)
        tempered = model.sample(300, n_temperatures=10, **options)
        assert tempered.mean() == pytest.approx(0.5, abs=0.1)

    def test_default_initialization_covers_both_modes(self, cls, sizes):
        samples = build_bimodal_model(cls, sizes, 3.0).sample(300, random_state=0)
        assert samples.mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("n_temperatures", [1, 3])
@pytest.mark.parametrize("label", [None, "a", "c"])
def test_class_conditional_samples(label, n_temperatures):
    X, y = make_noisy_prototypes(90, 4, class_count=3)
    model = RBMClassifier(4, objective="generative", visible_units="bernoulli")
    model.set_params(n_iter=20, random_state=0).fit(X, np.array(["a", "b", "c"])[y])
    top = None if label is None else (model.classes_ == label).astype(float)
    samples = model.sample(**OPTIONS, y=label, n_temperatures=n_temperatures)
    assert_frequencies(samples, enumerate_joint(model).compute_conditional(top=top))
