"""Shared data, and a float64 reference implementation of the error curves."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import load_digits


@pytest.fixture(scope="session")
def digits():
    X, y = load_digits(return_X_y=True)
    return X / 16, y


@pytest.fixture(scope="session")
def small_digits(digits):
    return digits[0][:80], digits[1][:80]


@pytest.fixture(scope="session")
def compute_reference_curve():
    return _compute_reference_curve


def _compute_reference_curve(layer, targets, quantiles, *, linear=True, center=True):
    n_rows = len(layer)
    distances = pdist(layer)
    positive = distances[distances > 0] if distances.any() else [1]
    kernels = [
        np.exp(-(squareform(distances) ** 2) / (2 * sigma**2))
        for sigma in np.quantile(positive, quantiles)
    ]
    if center:
        layer, targets = layer - layer.mean(axis=0), targets - targets.mean(axis=0)
        kernels = [K - K.mean(0) - K.mean(1)[:, None] + K.mean() for K in kernels]
    curves = []
    for kernel in kernels + [layer @ layer.T] * linear:
        values, vectors = np.linalg.eigh(kernel)
        values, vectors = values[::-1].clip(0), vectors[:, ::-1]
        energies = ((vectors.T @ targets) ** 2).sum(axis=1)
        is_eigengap = -np.diff(values) > 10 * n_rows * np.finfo(float).eps * values[0]
        for group in np.split(np.arange(n_rows), np.flatnonzero(is_eigengap) + 1):
            energies[group] = energies[group].mean()
        curves.append(1 - np.cumsum([0, *energies]) / (targets**2).sum())
    return np.min(curves, axis=0)
