"""Every gradient, against finite differences of an independently written objective."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax, logsumexp

from skdeep import DBM
from skdeep._preprocessing.dataset import Batch
from skdeep._training.backpropagation import BackpropagationLearner
from skdeep._training.config import BackpropagationConfig
from skdeep._training.label_learner import LabelLearner
from skdeep._training.likelihood_learner import LikelihoodLearner

from .enumeration import JointDistribution, enumerate_states, make_noisy_prototypes
from .learners import create_learner, create_random_machine, flatten_arrays

BINARY, GAUSSIAN, SOFTMAX = "bernoulli", "gaussian", "softmax"


def compute_numerical_gradient(function, arrays, step=1e-5):
    """Return central differences of ``function``, perturbing ``arrays`` in place."""
    derivatives = []
    for values in arrays:
        for index in np.ndindex(values.shape):
            original, results = values[index], []
            for sign in (1, -1):
                values[index] = original + sign * step
                results.append(function())
            values[index] = original
            derivatives.append((results[0] - results[1]) / (2 * step))
    return np.array(derivatives)


@pytest.mark.parametrize(("dropout", "input_dropout"), [(0, 0), (0.4, 0.25)])
@pytest.mark.parametrize(
    ("units", "sizes"),
    [
        ([BINARY, BINARY, BINARY, SOFTMAX], (5, 4, 6, 3)),
        ([GAUSSIAN, BINARY, BINARY, GAUSSIAN], (5, 4, 6, 3)),
        ([BINARY, BINARY, GAUSSIAN, BINARY, BINARY], (5, 4, 2, 4, 5)),
        ([GAUSSIAN, BINARY, GAUSSIAN, BINARY, GAUSSIAN], (5, 4, 2, 4, 5)),
    ],
    ids=["classifier", "regressor", "autoencoder", "Gaussian autoencoder"],
)
def test_backpropagation_gradient(units, sizes, dropout, input_dropout):
    network, rng = create_random_machine(units, sizes), np.random.default_rng(0)
    rows = targets = rng.random((7, sizes[0]))
    if units[-1] == SOFTMAX:  # row 0 is unlabeled, and row 1 has weight 0.5
        targets = np.eye(3)[np.arange(7) % 3] * np.c_[[0, 0.5, 1, 1, 1, 1, 1]]
    elif sizes[-1] != sizes[0]:
        targets = np.where(np.eye(7, 3), np.nan, rng.standard_normal((7, 3)))
    masks = {}  # by layer size

    def draw_fixed_mask(probabilities):
        shape = probabilities.shape
        mask = (np.random.default_rng(shape).random(shape) < 0.6).astype(float)
        masks[shape[1]] = mask / probabilities
        return mask

    def compute_loss():
        states = rows
        for layer, weights in enumerate(network.weights, 1):
            inputs = states * masks.get(len(weights), 1)
            field = inputs @ weights + network.biases[layer]
            states = expit(field) if units[layer] == BINARY else field
        if units[-1] == SOFTMAX:
            return -np.sum(targets * log_softmax(field, axis=1)) / len(rows)
        if units[-1] == GAUSSIAN:
            return np.nansum((field - targets) ** 2) / 2 / len(rows)
        return np.sum(np.logaddexp(0, field) - targets * field) / len(rows)

    network.backend.bernoulli = draw_fixed_mask
    config = BackpropagationConfig(dropout=dropout, input_dropout=input_dropout)
    learner = BackpropagationLearner(network, config)
    actual = learner.compute_gradients(Batch(rows, targets))
    parameters = network.weights + network.biases[1:]
    expected = compute_numerical_gradient(compute_loss, parameters)
    assert_allclose(flatten_arrays(actual), expected, atol=1e-8)
    if dropout:  # inverted dropout rescales the retained units
        assert masks[5].max() == pytest.approx(1 / (1 - input_dropout))
        assert masks[4].max() == pytest.approx(1 / (1 - dropout))


def compute_step(learner, data, targets=None):
    machine = learner.machine
    steps = [np.zeros_like(values) for values in machine.weights + machine.biases]
    learner.add_gradient(data, Batch(data[0], targets), steps, 1.0)
    return flatten_arrays(steps)


def compute_centered_step(objective, machine, offsets):
    """Return the gradient in the centered parameters, as a step in the uncentered."""

    def shift_biases(biases, weights, sign):
        """Convert biases to the centered form if ``sign`` is 1, and back if -1."""
        shifted = [bias.copy() for bias in biases]
        for layer, matrix in enumerate(weights):
            shifted[layer] += sign * matrix @ offsets[layer + 1]
            shifted[layer + 1] += sign * offsets[layer] @ matrix
        return shifted

    weights = [matrix.copy() for matrix in machine.weights]
    centered_biases = shift_biases(machine.biases, weights, 1)

    def evaluate_objective():
        return objective(weights, shift_biases(centered_biases, weights, -1))

    gradients = [
        compute_numerical_gradient(evaluate_objective, [values]).reshape(values.shape)
        for values in weights + centered_biases
    ]
    weight_steps, bias_steps = gradients[: len(weights)], gradients[len(weights) :]
    return flatten_arrays(weight_steps + shift_biases(bias_steps, weight_steps, -1))


@pytest.mark.parametrize("center", [False, True])
def test_discriminative_gradient(center):
    units = [BINARY, BINARY, SOFTMAX]
    machine = create_random_machine(units, (3, 4, 3))
    learner = create_learner(LabelLearner, machine, 0.0, 1.0, center=center)
    X = enumerate_states(BINARY, 3)
    targets = np.eye(4, 3)[np.arange(8) % 4]  # every fourth row is unlabeled

    def compute_objective(weights, biases):
        table = JointDistribution(units, weights, biases).compute_marginal(0, 2)
        return np.sum(targets * np.log(table / table.sum(axis=1, keepdims=True))) / 8

    offsets = [learner.state.offsets[0], np.zeros(4), np.zeros(3)]
    actual = compute_step(learner, learner.run_positive_phase(X, targets), targets)
    expected = compute_centered_step(compute_objective, machine, offsets)
    assert_allclose(actual, expected, atol=1e-8)


def compute_mean_step(learner, states, data_probabilities, model_probabilities):
    """Average the step over every joint state, as the only row and the only chain."""
    zeros, total = [np.zeros((1, size)) for size in learner.machine.sizes], 0
    for index in np.ndindex(model_probabilities.shape):
        state = [layer[row][None] for layer, row in zip(states, index, strict=True)]
        learner.run_negative_phase = lambda *_: zeros
        total += data_probabilities[index] * compute_step(learner, state)
        learner.run_negative_phase = lambda *_, state=state: state
        total += model_probabilities[index] * compute_step(learner, zeros)
    return total


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("sizes", [(3, 2), (2, 3, 2), (2, 2, 2, 1)], ids=str)
def test_likelihood_gradient_with_exact_expectations(sizes, center):
    units = [BINARY] * len(sizes)
    machine = create_random_machine(units, sizes)
    learner = create_learner(LikelihoodLearner, machine, center=center)
    joint = JointDistribution(units, machine.weights, machine.biases)
    frequencies = np.random.default_rng(0).dirichlet(np.ones(len(joint.visible)))
    clamped = (joint.table.T * frequencies / joint.compute_marginal(0)).T

    def compute_objective(weights, biases):
        marginal = JointDistribution(units, weights, biases).compute_marginal(0)
        return frequencies @ np.log(marginal)

    actual = compute_mean_step(learner, joint.states, clamped, joint.table)
    expected = compute_centered_step(compute_objective, machine, learner.state.offsets)
    assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "cd", "n_gibbs_steps": 30},
        {"algorithm": "pcd"},
        {"algorithm": "pt"},
        {"algorithm": "pt", "uses_sampled_statistics": True},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("units", "sizes"),
    [
        ([BINARY, BINARY], (3, 2)),
        ([GAUSSIAN, BINARY], (2, 3)),
        ([BINARY, BINARY, SOFTMAX], (3, 2, 3)),
    ],
)
def test_chains_estimate_likelihood_gradient(units, sizes, options):
    machine = create_random_machine(units, sizes, 0.7)
    has_labels, chain_count = units[-1] == SOFTMAX, 10_000
    cls = LabelLearner if has_labels else LikelihoodLearner
    learner = create_learner(cls, machine, n_chains=chain_count, **options)
    visible = enumerate_states(units[0], sizes[0])
    index = len(visible) // 2 + 1
    rows = np.tile(visible[index], (chain_count, 1))
    data = learner.run_positive_phase(rows, np.tile([0.0, 1.0, 0.0], (chain_count, 1)))
    for _ in range(0 if options["algorithm"] == "cd" else 20):  # burn-in
        learner.run_negative_phase(data)

    def compute_objective():
        table = JointDistribution(units, machine.weights, machine.biases).table[index]
        return np.log(table[:, 1].sum() if has_labels else table.sum())

    parameters = machine.weights + machine.biases
    expected = compute_numerical_gradient(compute_objective, parameters)
    assert_allclose(compute_step(learner, data), expected, atol=0.04)


def test_noise_scale_step_is_proportional_to_likelihood_gradient():
    machine = create_random_machine([GAUSSIAN, BINARY], (3, 2), 0.5)
    learner = create_learner(LikelihoodLearner, machine, learns_noise_scale=True)
    X = 0.7 * np.random.default_rng(0).standard_normal((20, 3))
    log_inverse_scale = np.array([-0.2, 0.0, 0.3])
    learner.state.inverse_noise_scale[:] = np.exp(log_inverse_scale)
    (weights,), (visible_bias, hidden_bias) = machine.weights, machine.biases
    hidden = enumerate_states(BINARY, 2)

    def compute_objective():
        visible = X * np.exp(log_inverse_scale)
        visible_terms = visible @ visible_bias - (visible**2).sum(axis=1) / 2
        hidden_terms = logsumexp((visible @ weights + hidden_bias) @ hidden.T, axis=1)
        return np.mean(visible_terms + hidden_terms) + log_inverse_scale.sum()

    expected = compute_numerical_gradient(compute_objective, [log_inverse_scale])
    assert np.abs(expected).max() < 1  # the learner clips larger gradients
    learner.update_parameters(Batch(X), 0.01, 0.0)
    ratios = (np.log(learner.state.inverse_noise_scale) - log_inverse_scale) / expected
    assert ratios[0] > 0
    assert_allclose(ratios, ratios[0], rtol=1e-6)


@pytest.mark.parametrize("center", [True, "tanh", False])
@pytest.mark.parametrize("sizes", [(4,), (4, 3)], ids=str)
def test_only_centered_training_is_invariant_to_flipping_the_input(sizes, center):
    # Without visible sampling, both runs draw the same samples.
    options = {"sample_visible": "none", "init_scale": 0.3, "random_state": 0}
    options |= {"center": center, "learning_rate": 0.03 if center == "tanh" else 0.5}
    X, _ = make_noisy_prototypes(60, 9, class_count=3)
    original, flipped = (
        DBM(sizes, n_pretrain_iter=0, n_iter=0, warm_start=True, **options).fit(rows)
        for rows in (X, 1 - X)
    )
    flipped.coefs_[0] = -original.coefs_[0]
    flipped.intercepts_[0] = original.intercepts_[0] + original.coefs_[0].sum(axis=0)
    flipped.intercept_visible_ = -original.intercept_visible_
    initial_features = original.transform(X)
    features = original.set_params(n_iter=20).fit_transform(X)
    flipped_features = flipped.set_params(n_iter=20).fit_transform(1 - X)
    assert np.abs(features - initial_features).max() > 0.02
    assert (np.abs(features - flipped_features).max() < 1e-3) == bool(center)
