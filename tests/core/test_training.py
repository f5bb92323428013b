"""Each training parameter has its documented effect."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdeep import BernoulliRBM
from skdeep._backends import Backend, LayerStatistics
from skdeep._preprocessing.dataset import Batch
from skdeep._training.likelihood_learner import LikelihoodLearner
from skdeep._training.preconditioner import (
    BOUNDED_EXPONENT,
    compute_low_rank_factor,
    refine_directions,
)

from .enumeration import make_noisy_prototypes
from .learners import create_learner, create_random_machine, flatten_arrays

X, _ = make_noisy_prototypes(40, 9, class_count=3)


class Update(NamedTuple):
    rows: np.ndarray
    rate: float
    alpha: float
    parameters: np.ndarray  # after the update


@pytest.fixture
def updates(monkeypatch):
    """A list that records each call of `LikelihoodLearner.update_parameters`."""
    recorded, update_parameters = [], LikelihoodLearner.update_parameters

    def record_update(learner, batch, rate, alpha):
        update_parameters(learner, batch, rate, alpha)
        parameters = flatten_arrays(learner.machine.weights + learner.machine.biases)
        recorded.append(Update(batch.values.copy(), rate, alpha, parameters))

    monkeypatch.setattr(LikelihoodLearner, "update_parameters", record_update)
    return recorded


def create_rbm(**options):
    defaults = {"learning_rate": 0.2, "batch_size": 10, "n_iter": 5, "random_state": 0}
    return BernoulliRBM(4, **defaults | options)


@pytest.mark.parametrize(("schedule", "decay"), [("linear", 1), ("constant", 0)])
@pytest.mark.parametrize("anneal_alpha", [False, True])
def test_rate_and_alpha_follow_their_schedules(updates, schedule, decay, anneal_alpha):
    model = create_rbm(
        learning_rate_schedule=schedule, alpha=0.01, anneal_alpha=anneal_alpha
    )
    history, progress = model.fit(X).history_, np.arange(20) / 20
    rates = 0.2 * (1 - decay * progress)
    assert_allclose([update.rate for update in updates], rates)
    assert_allclose(history["learning_rate"], rates[::4])
    alphas = 0.01 * (1 - anneal_alpha * progress)
    assert_allclose([update.alpha for update in updates], alphas)


def test_partial_fit_rate_decays_as_inverse_square_root(updates):
    model = create_rbm(batch_size=2)
    for _ in range(3):
        model.partial_fit(X)
    increments = np.diff([update.rate**-2 for update in updates])
    assert updates[0].rate == 0.2
    assert increments[0] > 0
    assert_allclose(increments, np.full(59, increments[0]))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("row_count", "batch_size", "expected_sizes"),
    [(21, 10, [7, 7, 7]), (23, 7, [5, 6, 6, 6]), (20, 10, [10, 10]), (9, 500, [9])],
)
def test_batches_partition_rows_evenly(
    updates, row_count, batch_size, expected_sizes, shuffle
):
    create_rbm(batch_size=batch_size, n_iter=2, shuffle=shuffle).fit(np.eye(row_count))
    batches = [update.rows for update in updates]
    assert sorted(map(len, batches)) == sorted(2 * expected_sizes)
    first, second = np.vstack(batches).argmax(axis=1).reshape(2, -1).tolist()
    assert sorted(first) == sorted(second) == list(range(row_count))
    assert (first != second) == (first != sorted(first)) == shuffle


@pytest.mark.parametrize(
    ("average", "tail_length"), [(0, 1), (0.25, 5), (0.7, 14), (1, 20)]
)
def test_average_keeps_mean_of_last_iterates(updates, average, tail_length):
    model = create_rbm(average=average, alpha=0, learning_rate_schedule="constant")
    model.set_params(sparsity_target=None).fit(X)
    actual = [model.components_.T, model.intercept_visible_, model.intercept_hidden_]
    expected = np.mean([update.parameters for update in updates[-tail_length:]], axis=0)
    assert_allclose(flatten_arrays(actual), expected, atol=1e-6)


def create_stub_learner(gradient, **options):
    """Return a learner whose gradient is the constant ``gradient`` everywhere."""
    machine = create_random_machine(["bernoulli"] * 3, (9, 4, 3))
    learner = create_learner(LikelihoodLearner, machine, **options)

    def add_gradient(data, batch, outputs, rate):
        for values in outputs:
            values += rate * gradient

    learner.add_gradient = add_gradient
    return learner


def test_momentum_adds_fraction_of_previous_step():
    learner = create_stub_learner(1.0, momentum=0.5)
    for expected in (0.1, 0.15, 0.175):
        previous = flatten_arrays(learner.arrays)
        learner.update_parameters(Batch(X), 0.1, 0.0)
        assert_allclose(flatten_arrays(learner.arrays) - previous, expected)


@pytest.mark.parametrize("alpha", [1e-4, 0.05])
@pytest.mark.parametrize("center", [False, "tanh"])
def test_penalty_shrinks_weights_and_preserves_centered_biases(alpha, center):
    learner = create_stub_learner(0.0, center=center)
    machine = learner.machine
    offsets = [np.full((1, size), 0.5 if center else 0.0) for size in machine.sizes]

    def compute_centered_biases():
        fields = machine.compute_fields(offsets, 0) | machine.compute_fields(offsets, 1)
        return flatten_arrays(fields.values())

    initial_weights = flatten_arrays(machine.weights)
    initial_biases = compute_centered_biases()
    for _ in range(25):
        learner.update_parameters(Batch(X), 0.1, alpha)
    learner.end_epoch()
    shrinkage = 1 - flatten_arrays(machine.weights) / initial_weights
    assert_allclose(shrinkage, 1 - (1 - 0.1 * alpha) ** 25, rtol=0.01)
    assert_allclose(compute_centered_biases(), initial_biases)


@pytest.mark.parametrize("target", [0.1, 0.7])
def test_mean_activation_converges_to_sparsity_target(target):
    learner = create_stub_learner(0.0, sparsity_target=target)
    for _ in range(1500):
        learner.update_parameters(Batch(X[:6]), 0.1, 0.0)
    activations = np.hstack(learner.run_positive_phase(X[:6], None)[1:])
    assert_allclose(activations.mean(axis=0), target, atol=0.01)


@pytest.mark.parametrize("algorithm", ["cd", "pcd", "pt"])
def test_only_contrastive_divergence_restarts_chains_at_data(algorithm):
    machine = create_random_machine(["bernoulli"] * 2, (6, 6), 0.0)
    machine.weights[0] += 30  # two modes between which no chain mixes
    for bias in machine.biases:
        bias[:] = -90
    learner = create_learner(
        LikelihoodLearner, machine, algorithm=algorithm, n_chains=3
    )
    for value in (0.0, 1.0):
        data = learner.run_positive_phase(np.full((4, 6), value), None)
        visible = learner.run_negative_phase(data)[0]
    expected = np.ones((4, 6)) if algorithm == "cd" else np.zeros((3, 6))
    assert_array_equal(visible, expected)


def test_preconditioner_scales_step_along_high_variance_directions():
    backend, rng = Backend(np.float64), np.random.default_rng(0)
    states = rng.standard_normal((300, 12)) * [6, 3, *[0.5] * 10]
    states = states @ np.linalg.qr(rng.standard_normal((12, 12)))[0] + 5
    centered = states - states.mean(axis=0)
    spectrum = refine_directions(backend, rng.standard_normal((8, 12)), centered, 20)
    factor = compute_low_rank_factor(backend, *spectrum, limit=4.0)
    variances, directions = np.linalg.eigh(np.cov(states.T, bias=True))
    scaling = directions * np.minimum(1, 4 / variances) @ directions.T

    def compute_weight_step(factor):
        weights, hidden = np.zeros((12, 3)), np.eye(10, 3)
        below = LayerStatistics(
            states[:5], states[5:10], np.full(12, 5.0), factor, np.zeros(12), 1
        )
        above = LayerStatistics(
            hidden[:5], hidden[5:], np.zeros(3), np.zeros((0, 3)), np.zeros(3), 1
        )
        backend.add_centered_gradient(weights, below, above, 1.0)
        return weights

    expected = scaling @ compute_weight_step(np.zeros((0, 12)))
    assert_allclose(compute_weight_step(factor), expected, atol=2e-3)


def test_damping_applies_only_to_larger_variances():
    correlated, _ = make_noisy_prototypes(100, 200)  # the top eigenvalue is about 32
    variances, directions = np.linalg.eigh(np.cov(correlated.T, bias=True))

    def measure_first_step(damping):
        options = {"batch_size": 100, "alpha": 0, "damping": damping}
        before, after = (
            create_rbm(n_iter=n_iter, **options).fit(correlated).components_
            for n_iter in (0, 1)
        )
        return np.linalg.norm((after - before) @ directions[:, -1])

    ratio = measure_first_step(4.0) / measure_first_step(1000.0)
    assert ratio == pytest.approx((4 / variances[-1]) ** BOUNDED_EXPONENT, rel=0.02)
