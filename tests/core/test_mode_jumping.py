"""Mode search and mode jumping, on models in which Gibbs chains do not mix."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

from skdeep import BernoulliRBM, GaussianRBM
from skdeep._mcmc import sampler
from skdeep._mcmc.mode_jumping import Mixture, jump_modes
from skdeep._mcmc.mode_search import compute_log_z_bounds
from skdeep.likelihood import log_partition

from .enumeration import (
    UNDIRECTED_MODELS,
    build_model,
    enumerate_states,
    get_tiny_model,
)
from .learners import extract_machine

MODE_WEIGHTS = np.array([0.6, 0.3, 0.1])


def build_multimodal_rbm(seed, cls):
    """Return an RBM with narrow modes of `MODE_WEIGHTS`, and its exact column means."""
    rng, is_gaussian = np.random.default_rng(seed), cls is GaussianRBM
    patterns = np.linalg.qr(rng.normal(size=(90, 3)))[0].T * 12
    if not is_gaussian:
        patterns = np.where(np.arange(90) % 3 == np.arange(3)[:, None], 8, -12)
        patterns = patterns + rng.normal(size=(3, 90))
    weights = np.repeat(patterns, 2, axis=0) / 2
    visible_bias = np.full(90, 0 if is_gaussian else -4)
    hidden = enumerate_states("bernoulli", 6)
    field = hidden @ weights + visible_bias
    log_normalizers = field**2 / 2 if is_gaussian else np.logaddexp(0, field)
    logits = log_normalizers.sum(axis=1)

    # Mode k activates only the hidden pair k. The biases set its probability relative
    # to that of the all-zero state.
    modes = np.repeat(np.eye(3), 2, axis=1)
    indices = [np.flatnonzero((hidden == mode).all(axis=1))[0] for mode in modes]
    pair_biases = logits[0] + 3 - logits[indices] + np.log(MODE_WEIGHTS)
    hidden_bias = np.repeat(pair_biases, 2) / 2
    probabilities = softmax(hidden @ hidden_bias + logits)
    means = probabilities @ (field if is_gaussian else expit(field))
    units = "gaussian" if is_gaussian else "bernoulli"
    return build_model(cls, units, [weights.T], [visible_bias, hidden_bias]), means


@settings(max_examples=8, derandomize=True, database=None, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([BernoulliRBM, GaussianRBM]))
def test_ais_finds_modes_of_assigned_weights(seed, cls):
    model, _ = build_multimodal_rbm(seed, cls)
    exact = log_partition(model).log_z
    estimate = log_partition(model, method="ais", n_steps=500, random_state=seed)
    assert exact - 3 < estimate.lower_bound <= min(estimate.log_z, exact + 1e-6)
    assert abs(estimate.log_z - exact) < 3 * estimate.standard_error + 0.01 < 0.6


@pytest.mark.parametrize("cls", [BernoulliRBM, GaussianRBM])
def test_samples_match_mode_weights(cls, monkeypatch):
    monkeypatch.setattr(sampler, "_MAX_ENUMERATION_COST", 0)
    model, means = build_multimodal_rbm(0, cls)
    samples = model.sample(3000, n_steps=100)
    assert np.abs(samples.mean(axis=0) - means).max() < 0.1 * samples.std(axis=0).max()


@pytest.mark.parametrize("name", UNDIRECTED_MODELS)
def test_mode_jumping_converges_with_arbitrary_proposal(name):
    model, joint = get_tiny_model(name)
    machine = extract_machine(model)
    fields = [0.7 * machine.backend.normal(3, size) for size in machine.sizes]
    proposal = Mixture(machine, fields, np.log(MODE_WEIGHTS))
    states = [machine.backend.zeros(4000, size) for size in machine.sizes]
    for _ in range(150):
        jump_modes(proposal, states)
    expected = joint.compute_marginal(1) @ joint.states[1]
    np.testing.assert_allclose(states[1].mean(axis=0), expected, atol=0.035)
    assert compute_log_z_bounds(machine, fields).max() < joint.log_z
