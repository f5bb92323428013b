"""Partition functions, likelihoods and bounds, against enumeration of tiny models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp
from sklearn.exceptions import NotFittedError
from sklearn.neural_network import BernoulliRBM as ScikitRBM

from skdeep import DBM, DBN, BernoulliRBM, GaussianRBM
from skdeep._mcmc.ais import run_pilot
from skdeep._mcmc.mode_jumping import Mixture
from skdeep._mcmc.tempering import compute_betas
from skdeep.likelihood import log_likelihood, log_partition

from .core.enumeration import (
    GAUSSIAN_MODELS,
    GRID_STEP,
    MODELS,
    build_bimodal_model,
    build_model,
    draw_parameters,
    enumerate_joint,
    enumerate_states,
    get_tiny_model,
    make_noisy_prototypes,
)
from .core.learners import extract_machine

AIS_OPTIONS = {"method": "ais", "n_chains": 300, "n_steps": 300, "random_state": 0}
LONG_AIS_OPTIONS = AIS_OPTIONS | {"n_chains": 1000, "n_steps": 1000}
RBM_MODELS = [name for name in MODELS if "RBM" in name]
DEEP_MODELS = [name for name in MODELS if name not in RBM_MODELS]


def compute_exact_log_likelihood(name, joint):
    cell_volume = GRID_STEP ** joint.visible.shape[1] if name in GAUSSIAN_MODELS else 1
    return np.log(joint.compute_marginal(0) / cell_volume)


def assert_ais_matches(estimate, log_z):
    assert estimate.method == "ais"
    assert estimate.log_z == pytest.approx(log_z, abs=0.05)
    assert estimate.reverse_log_z == pytest.approx(log_z, abs=0.05)


@pytest.mark.parametrize("name", MODELS)
def test_exact_log_z(name):
    model, joint = get_tiny_model(name)
    result = log_partition(model)
    assert result.log_z == pytest.approx(joint.log_z, abs=1e-9)
    assert result[1:] == (0, np.inf, "exact", result.log_z, result.log_z)


def test_exact_log_z_over_many_blocks_of_states():
    (weights,), biases = draw_parameters((15, 16), scale=0.5)
    hidden = enumerate_states("bernoulli", 16)
    softplus = np.logaddexp(0, hidden @ weights.T + biases[0]).sum(axis=1)
    model = build_model(BernoulliRBM, "bernoulli", [weights], biases)
    expected = logsumexp(hidden @ biases[1] + softplus)
    assert log_partition(model).log_z == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_ais_in_both_directions(name):
    model, joint = get_tiny_model(name)
    estimate = log_partition(model, **AIS_OPTIONS)
    assert_ais_matches(estimate, joint.log_z)
    assert 0 < estimate.standard_error < 0.05
    assert 150 < estimate.effective_sample_size <= 300


@pytest.mark.parametrize(
    "model",
    [BernoulliRBM(4), DBM((4, 3)), DBM((4, 3, 2)), DBN((4, 3))],
    ids=repr,
)
def test_log_z_of_trained_models(model):
    X, _ = make_noisy_prototypes(100, 6)
    model.set_params(n_iter=30, random_state=0).fit(X)
    log_z = enumerate_joint(model).log_z
    assert log_partition(model).log_z == pytest.approx(log_z, abs=1e-9)
    assert_ais_matches(log_partition(model, X=X, **LONG_AIS_OPTIONS), log_z)


@pytest.mark.parametrize(("cls", "sizes"), [(BernoulliRBM, (8, 6)), (DBM, (6, 4, 4))])
def test_ais_counts_both_modes_of_bimodal_model(cls, sizes):
    model = build_bimodal_model(cls, sizes, 3.0)
    estimate = log_partition(model, **LONG_AIS_OPTIONS)
    assert_ais_matches(estimate, enumerate_joint(model).log_z)


def test_standard_error_matches_deviation_over_seeds():
    model, joint = get_tiny_model("wide RBM", 2.0)
    options = {"method": "ais", "n_steps": 20, "reverse": False}
    estimates = [
        log_partition(model, random_state=seed, **options) for seed in range(20)
    ]
    z_scores = [
        (estimate.log_z - joint.log_z) / estimate.standard_error
        for estimate in estimates
    ]
    assert 0.5 < np.sqrt(np.mean(np.square(z_scores))) < 1.8
    assert np.isnan(estimates[0].reverse_log_z)
    assert log_partition(model, random_state=0, **options)[:3] == estimates[0][:3]


@pytest.mark.parametrize("name", RBM_MODELS)
def test_likelihood_of_an_rbm_is_exact(name):
    model, joint = get_tiny_model(name)
    expected = compute_exact_log_likelihood(name, joint)
    assert_allclose(log_likelihood(model, joint.visible), expected, atol=1e-9)
    assert_allclose(
        model.free_energy(joint.visible), -expected - joint.log_z, atol=1e-9
    )
    assert_allclose(
        log_likelihood(model, joint.visible, log_z=joint.log_z + 1), expected - 1
    )
    assert_allclose(
        log_likelihood(model, joint.visible, **AIS_OPTIONS), expected, atol=0.05
    )


def test_gaussian_density_integrates_to_one_in_the_units_of_the_input():
    rng = np.random.default_rng(0)
    clusters = rng.choice([-2, 2], (200, 1)) + rng.standard_normal((200, 2))
    X = clusters * [300, 0.02] + [5000, -1]
    model = GaussianRBM(3, n_iter=30, random_state=0).fit(X)
    axes = X.mean(axis=0) + np.linspace(-8, 8, 100)[:, None] * X.std(axis=0)
    grid = np.stack(np.meshgrid(*axes.T), axis=-1).reshape(-1, 2)
    values = log_likelihood(model, grid)
    assert np.exp(values).sum() * np.prod(axes[1] - axes[0]) == pytest.approx(1, 1e-6)
    assert_allclose(model.score_samples(grid), values)


@pytest.mark.parametrize("scale", [0.1, 1.0, 3.0])
@pytest.mark.parametrize("name", DEEP_MODELS)
def test_bounds_never_exceed_the_likelihood(name, scale):
    # Above a scale of 1.5, the modes of a Gaussian model lie outside the grid.
    model, joint = get_tiny_model(
        name, min(scale, 1.5) if name in GAUSSIAN_MODELS else scale
    )
    bounds = log_likelihood(model, joint.visible, random_state=0)
    slack = compute_exact_log_likelihood(name, joint) - bounds
    assert slack.min() > -1e-6
    assert_allclose(model.score_samples(joint.visible), bounds)
    if "DBM" in name:
        assert joint.compute_marginal(0) @ slack < 0.5 * scale**2


@pytest.mark.parametrize("name", DEEP_MODELS)
def test_importance_sampling_tightens_the_bound(name):
    model, joint = get_tiny_model(name)
    indices = np.argsort(joint.compute_marginal(0))[-16:]
    exact = compute_exact_log_likelihood(name, joint)[indices]
    rows = joint.visible[indices]
    bound, sampled = (
        np.abs(exact - log_likelihood(model, rows, n_draws=n, random_state=0)).mean()
        for n in (None, 1000)
    )
    assert sampled < min(0.05, bound / 2 + 0.005)


def test_bound_of_dbn_with_tied_weights_equals_rbm_likelihood():
    (weights,), (visible, hidden) = draw_parameters((4, 3))
    rbm = build_model(BernoulliRBM, "bernoulli", [weights], [visible, hidden])
    dbn = build_model(
        DBN, "bernoulli", [weights, weights.T], [visible, hidden, visible]
    )
    joint = enumerate_joint(rbm)
    assert_allclose(
        log_likelihood(dbn, joint.visible), np.log(joint.compute_marginal(0)), atol=1e-6
    )


def test_sampled_bound_of_a_wide_dbn_is_unbiased_and_row_independent():
    weights, biases = draw_parameters((3, 9, 2), scale=0.7)
    model = build_model(DBN, "bernoulli", weights, biases)
    joint = enumerate_joint(model)
    X, hidden = joint.states[:2]
    means = expit(X @ weights[0] + biases[1])[:, None, :]
    posterior = np.where(hidden, means, 1 - means).prod(axis=2)
    log_ratios = np.log(joint.compute_marginal(0, 1) / posterior)
    expected = (posterior * log_ratios).sum(axis=1)
    estimates = [log_likelihood(model, X, random_state=seed) for seed in range(40)]
    assert_allclose(np.mean(estimates, axis=0), expected, atol=0.05)
    assert_allclose(log_likelihood(model, X[5:], random_state=0), estimates[0][5:])


def test_bound_of_a_wide_dbn_is_stable_and_below_negative_empirical_entropy():
    rng = np.random.default_rng(0)
    X = rng.random((1000, 6)) < rng.choice([0.05, 0.8], (1000, 1))
    model = DBN((64, 8), n_iter=20, random_state=0).fit(X)
    means = [log_likelihood(model, X, random_state=seed).mean() for seed in range(6)]
    frequencies = np.unique(X, axis=0, return_counts=True)[1] / len(X)
    assert np.ptp(means) < 0.05
    assert max(means) < frequencies @ np.log(frequencies)


@pytest.mark.parametrize("scale", [1.0, 20.0])
def test_pseudo_likelihood_is_exact(scale):
    model, joint = get_tiny_model("RBM", scale)
    probabilities, rows = joint.compute_marginal(0), np.arange(16)
    expected = sum(
        np.log(probabilities / (probabilities + probabilities[rows ^ (1 << bit)]))
        for bit in range(4)
    )
    assert_allclose(model.score_samples(joint.visible), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("cls", "units", "sizes", "exponent"),
    [
        (BernoulliRBM, "bernoulli", (784, 500), 500),
        (GaussianRBM, "gaussian", (3, 2000), 2000),
        (DBM, "bernoulli", (30, 70, 20), 50),
        (DBN, "bernoulli", (3, 60, 45), 45),
    ],
)
def test_intractable_enumeration_raises_with_state_count(cls, units, sizes, exponent):
    model = build_model(cls, units, *draw_parameters(sizes, 0.01))
    with pytest.raises(ValueError, match=rf"2\*\*{exponent} states.*method='ais'"):
        log_partition(model, method="exact")
    assert log_partition(model, n_chains=2, n_steps=2).method == "ais"


@pytest.mark.parametrize(
    "option",
    [{"method": "unknown"}, {"n_chains": 1}, {"n_steps": 0}, {"reverse": "yes"}],
    ids=str,
)
def test_invalid_option_is_named_in_error(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        log_partition(get_tiny_model("RBM")[0], **option)


def test_invalid_models_are_rejected():
    with pytest.raises(TypeError, match="Expected a BernoulliRBM"):
        log_partition(ScikitRBM())
    with pytest.raises(NotFittedError):
        log_partition(DBM())
    weights, biases = draw_parameters((4, 3))
    with pytest.raises(ValueError, match="do not match"):
        log_partition(build_model(BernoulliRBM, "bernoulli", weights, biases[::-1]))
    weights[0][1, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        log_partition(build_model(BernoulliRBM, "bernoulli", weights, biases))


def test_pilot_run_allocates_steps_to_phase_transition():
    """The model has two modes of unequal weight, which separate only near beta = 1."""
    weights = [np.full((40, 40), 0.13)]
    biases = [np.full(40, -2.55), np.full(40, -2.55)]
    model = build_model(BernoulliRBM, "bernoulli", weights, biases)
    machine = extract_machine(model, np.float32)
    mixture = Mixture.with_uniform_weights(machine, [machine.backend.zeros(1, 40)] * 2)
    _, segment_weights = run_pilot(mixture, 200, 5000)
    betas = np.array(compute_betas(1000, segment_weights))
    assert (betas[0], betas[-1]) == (0, 1)
    assert (np.diff(betas) > 0).all()
    adapted_fraction, default_fraction = (
        np.mean((schedule > 0.75) & (schedule < 0.97))
        for schedule in (betas, np.array(compute_betas(1000)))
    )
    assert adapted_fraction > 1.2 * default_fraction
