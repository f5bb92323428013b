"""A non-interactive matplotlib backend, and a stub model with known values."""

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from scipy.special import expit

matplotlib.use("agg")


class StubModel:
    """A stub of a fitted deep generative model, with random weights."""

    def __init__(self, sizes=(16, 6, 5, 4)):
        rng = np.random.default_rng(0)
        self.coefs_ = [rng.normal(size=sizes[i : i + 2]) for i in range(len(sizes) - 1)]
        self.history_ = {
            "layer": ["1", "1", "2", "joint", "joint"],
            "epoch": [1, 2, 1, 1, 2],
            "learning_rate": [0.1, 0.05, 0.2, 0.02, 0.01],
            "loss": [5.0, 4.0, 3.0, 2.0, 1.0],
            "validation_loss": [np.nan, np.nan, np.nan, 2.5, 1.5],
        }

    def scale_input(self, X):
        return X / 255

    def transform_layers(self, X):
        layers = [self.scale_input(X)]
        for weights in self.coefs_:
            layers.append(expit(np.asarray(layers[-1] @ weights)))
        return layers[1:]

    def reconstruct(self, X):
        return 255 - X

    def sample(self, n_samples, *, mean=False, random_state=None):
        rows = np.random.default_rng(random_state).random((n_samples, 16))
        return rows if mean else rows.round()


@pytest.fixture
def make_model():
    return StubModel


@pytest.fixture
def model():
    return StubModel()


@pytest.fixture
def X():
    return np.random.default_rng(1).integers(0, 256, (30, 16))


@pytest.fixture
def y(X):
    return X[:, 0] > 127


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")
