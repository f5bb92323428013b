"""The training of Montavon, Braun and Müller (2012), against units of -1 and +1."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skdeep import DBM, BernoulliRBM, DBMFeedForward
from skdeep._backends.cpu.backend import CpuBackend

from .enumeration import make_noisy_prototypes

PAPER_PARAMS = {
    "center": "tanh",
    "init_scale": 0,
    "learning_rate": 25e-5,
    "alpha": 0.04 / 25,
    "batch_size": 25,
    "learning_rate_schedule": "constant",
    "random_state": 0,
}


class TanhMachine:
    """A float64 DBM of two hidden layers, whose gradient is summed over the batch."""

    def __init__(self, sizes, visible_bias):
        self.weights = [np.zeros(sizes[:2]), np.zeros(sizes[1:])]
        self.biases = [visible_bias, *map(np.zeros, sizes[1:])]

    def run_mean_field(self, visible, sweep_count):
        lower, upper = self.weights
        top = np.zeros((len(visible), len(self.biases[2])))
        for _ in range(1 + sweep_count):
            middle = np.tanh(visible @ lower + top @ upper.T + self.biases[1])
            top = np.tanh(middle @ upper + self.biases[2])
        return visible, middle, top

    def update_parameters(self, visible, chains, rate):
        data = self.run_mean_field(visible, sweep_count=2)
        for layer, weights in enumerate(self.weights):
            positive = data[layer].T @ data[layer + 1]
            negative = chains[layer].T @ chains[layer + 1]
            weights += rate * (positive - negative - 0.04 * weights)
        for bias, clamped, unclamped in zip(self.biases, data, chains, strict=True):
            bias += rate * (clamped - unclamped).sum(axis=0)


# The higher rate reaches the nonlinear range of tanh. That run is short, because the
# reference replays recorded chains, so no feedback limits its rounding errors.
@pytest.mark.parametrize(("rate", "n_iter"), [(1e-5, 100), (2e-3, 12)])
def test_training_matches_tanh_units(rate, n_iter, monkeypatch):
    X, _ = make_noisy_prototypes(50, 9, class_count=3)
    spins = 2 * X - 1
    model = DBM((5, 4), shuffle=False, **PAPER_PARAMS | {"learning_rate": 25 * rate})
    initial_bias = model.set_params(n_iter=0).fit(X).intercept_visible_ / 2
    assert_allclose(np.tanh(initial_bias), spins.mean(axis=0), atol=0.02)

    chains, add_gradient = [], CpuBackend.add_centered_gradient

    def record_chains(backend, weights, below, above, *args):
        chains.append([2 * layer.model.astype(float) - 1 for layer in (below, above)])
        add_gradient(backend, weights, below, above, *args)

    monkeypatch.setattr(CpuBackend, "add_centered_gradient", record_chains)
    model.set_params(n_iter=n_iter).fit(X)
    reference = TanhMachine((9, 5, 4), initial_bias)
    batches = np.split(spins, 2) * n_iter
    for batch, lower, upper in zip(batches, chains[::2], chains[1::2], strict=True):
        reference.update_parameters(batch, [*lower, upper[1]], rate)

    for actual, expected in zip(model.coefs_, reference.weights, strict=True):
        assert np.abs(expected).max() > 10 * rate
        assert_allclose(actual / 4, expected, atol=1e-3 * np.abs(expected).max())
    visible_bias = model.intercept_visible_ / 2 + model.coefs_[0].sum(axis=1) / 4
    assert_allclose(visible_bias, reference.biases[0], atol=1e-5 + rate)
    features = DBMFeedForward.from_dbm(model).transform_layers(X)
    _, *hidden_means = reference.run_mean_field(spins, sweep_count=0)
    for actual, expected in zip(features, hidden_means, strict=True):
        assert_allclose(2 * actual - 1, expected, atol=1e-5 + rate)


@pytest.mark.parametrize(
    "model",
    [
        DBM((6, 4), **PAPER_PARAMS | {"learning_rate": 0.05}),
        BernoulliRBM(6, init_scale=0, random_state=0),
    ],
    ids=["paper", "RBM"],
)
def test_training_breaks_symmetry_of_zero_weights(model):
    X, _ = make_noisy_prototypes(100, 12, class_count=3)
    hidden = model.set_params(n_iter=50).fit(X).transform_layers(X)[0]
    assert hidden.std(axis=0).mean() > 0.1
    assert hidden.std(axis=1).mean() > 0.1
