"""For every learner, a row of weight k is equivalent to k copies of that row."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skdeep._backends import make_backend
from skdeep._preprocessing.dataset import Batch, Dataset
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._training.backpropagation import BackpropagationLearner
from skdeep._training.label_learner import LabelLearner
from skdeep._training.likelihood_learner import LikelihoodLearner
from skdeep._training.statistics import compute_smoothed_mean
from skdeep.units._registry import BERNOULLI

from .learners import create_learner, create_random_machine, flatten_arrays

COUNTS = np.array([3, 0, 1, 2])
X, TARGETS = np.random.default_rng(0).random((4, 5)), np.eye(3)[[0, 1, 2, 0]]
WEIGHTED = Batch(X, TARGETS, COUNTS / COUNTS.mean())
REPEATED = Batch(X.repeat(COUNTS, axis=0), TARGETS.repeat(COUNTS, axis=0))


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    ("cls", "units", "objective_weights"),
    [
        (LikelihoodLearner, ["bernoulli", "bernoulli", "bernoulli"], ()),
        (LikelihoodLearner, ["gaussian", "bernoulli", "bernoulli"], ()),
        (LabelLearner, ["bernoulli", "bernoulli", "softmax"], (0.5, 1.0)),
    ],
)
def test_likelihood_update_applies_weights(cls, units, objective_weights, is_compiled):
    def run_update(batch):
        machine = create_random_machine(units, (5, 4, 3))
        if is_compiled:
            machine.backend = make_backend("cpu", np.float64)
        learner = create_learner(
            cls, machine, *objective_weights, center=True, learns_noise_scale=True
        )
        learner.run_negative_phase = lambda *_: [np.eye(2, n) for n in machine.sizes]
        learner.update_parameters(batch, 0.1, 0.0)
        arrays = [*machine.weights, *machine.biases, *learner.state.means]
        return flatten_arrays([*arrays, learner.apply_noise_scale(X)])

    assert_allclose(run_update(WEIGHTED), run_update(REPEATED))


def test_backpropagation_applies_weights():
    network = create_random_machine(["bernoulli", "bernoulli", "softmax"], (5, 4, 3))
    learner = BackpropagationLearner(network)
    actual, expected = map(learner.compute_gradients, (WEIGHTED, REPEATED))
    assert_allclose(flatten_arrays(actual), flatten_arrays(expected))


def test_dataset_propagates_weights():
    backend = make_backend("cpu", np.float64)
    encoder = TableEncoder.create_identity(BERNOULLI, 5)
    dataset = Dataset(backend, X, encoder, weights=WEIGHTED.weights)
    average = dataset.compute_average(lambda batch: batch.values[:, 0])
    assert average == pytest.approx(REPEATED.values[:, 0].mean())
    batches = dataset.iter_batches(np.array([3, 2, 1, 0]), 2)
    batch_weights = [batch.weights for batch in batches]
    assert_allclose(batch_weights, WEIGHTED.weights[::-1].reshape(2, 2))
    dataset.weights = np.array([2.0, 0.0, 2.0, 0.0])
    repeated = Dataset(backend, X[[0, 0, 2, 2]], encoder)
    assert_allclose(compute_smoothed_mean(dataset), compute_smoothed_mean(repeated))
