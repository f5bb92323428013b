"""Multi-prediction inference and its gradient."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from skdeep._backends import make_backend
from skdeep._model.boltzmann_machine import BoltzmannMachine
from skdeep._model.multi_prediction import predict_visible
from skdeep._training.multi_prediction_learner import (
    MultiPredictionLearner,
    compute_offset_fields,
)
from skdeep._training.state import LikelihoodState
from skdeep.units._registry import (
    BERNOULLI,
    GAUSSIAN,
    RECTIFIED,
    build_layer,
    with_trial_count,
)

GROUPS = [
    ("numeric", [True, True, False, True]),
    ("categorical", [False] * 3),
    ("bernoulli", [False]),
    ("ordinal", [False] * 2),
]
LAYERS = {
    "bits": (BERNOULLI, 6),
    "binomial": (with_trial_count(BERNOULLI, 3), 6),
    "gaussian": (GAUSSIAN, 6),
    "groups": (build_layer(GROUPS), 10),
    "mixed": (build_layer([*GROUPS, ("gaussian", [False])]), 11),
}


def create_machine(units, sizes, **options):
    backend, rng = make_backend("cpu", np.float64), np.random.default_rng(0)
    backend.seed(0)
    weights = [rng.normal(0, 0.5, shape) for shape in pairwise(sizes)]
    biases = [rng.normal(0, 0.5, size) for size in sizes]
    machine = BoltzmannMachine(backend, units, weights, biases, **options)
    machine.offsets = [
        machine.compute_mean(layer, rng.normal(size=(1, size)))[0]
        for layer, size in enumerate(sizes)
    ]
    return machine


@pytest.mark.parametrize("hidden", [[BERNOULLI], [RECTIFIED], [BERNOULLI] * 3])
@pytest.mark.parametrize("name", LAYERS)
def test_gradient_matches_finite_differences(name, hidden):
    (visible, width), rng = LAYERS[name], np.random.default_rng(1)
    machine = create_machine(
        [visible, *hidden],
        [width, *[4, 3, 2][: len(hidden)]],
        sweep_count=3,
    )
    learner = MultiPredictionLearner(machine)
    inverse_scale = 1 + rng.random(width) * learner.is_unbounded
    learner.state = LikelihoodState(
        machine.offsets,
        inverse_noise_scale=inverse_scale if learner.has_noise_scale else None,
    )
    _, rows = visible.sample_from_field(machine.backend, rng.normal(size=(20, width)))
    rows[(rng.random((20, width)) < 0.2)[:, learner.layout.unit_columns]] = np.nan

    def create_task():
        with machine.backend.fork_rng(2):
            return learner.create_task(rows)

    gradients, initial = (
        learner.compute_gradients(create_task()),
        learner.copy_parameters(),
    )
    initial_fields = compute_offset_fields(machine)

    def compute_loss(index, step):
        """Return the loss after a step in the centered parameters."""
        learner.assign_parameters(initial)
        values = learner.arrays[index]
        values += values * np.expm1(step) if values is inverse_scale else step
        fields = zip(initial_fields, compute_offset_fields(machine), strict=True)
        for bias, (before, after) in zip(machine.biases, fields, strict=True):
            bias += before - after
        return learner.compute_task_losses(create_task()).mean()

    assert len(gradients) == len(initial)
    for index, gradient in enumerate(gradients):
        direction = rng.normal(size=gradient.shape)
        if learner.arrays[index] is inverse_scale:
            direction *= learner.is_unbounded
        losses = [compute_loss(index, sign * 1e-5 * direction) for sign in (1, -1)]
        expected = (losses[0] - losses[1]) / 2e-5
        assert np.sum(gradient * direction) == pytest.approx(expected, 1e-4, 1e-8)


def test_converged_sweeps_reproduce_observed_entries_and_solve_mean_field():
    machine = create_machine([BERNOULLI] * 3, [4, 30, 3], sweep_count=500)
    rows = np.array([[0.6, np.nan, 0.3, np.nan]])
    prediction = predict_visible(machine, rows)
    visible, first, second = prediction.states
    (lower, upper), biases = machine.weights, machine.biases
    assert_allclose(prediction.mean[:, ::2], rows[:, ::2], atol=1e-6)
    assert_allclose(prediction.mean, expit(biases[0] + first @ lower.T))
    assert_allclose(first, expit(biases[1] + visible @ lower + second @ upper.T))
    assert_allclose(second, expit(biases[2] + first @ upper), atol=1e-6)


def test_missing_columns_have_no_effect():
    machine = create_machine([GAUSSIAN, BERNOULLI], [5, 4], sweep_count=3)
    machine.offsets[0][:] = 0
    rows = np.array([[1, -2, np.nan, np.nan, np.nan]])
    expected = predict_visible(machine, rows).mean[:, :3]
    machine.weights[0][3:] *= -10
    assert_allclose(predict_visible(machine, rows).mean[:, :3], expected)
