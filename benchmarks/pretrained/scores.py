"""A cross-validated linear probe, and two published proxies for its accuracy."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

_PENALTIES = (100.0, 10.0, 1.0)


def compute_probe_accuracy(layer: NDArray, y: NDArray) -> float:
    """Return a logistic regression's 5-fold accuracy at its best penalty."""
    correct_counts = np.zeros(len(_PENALTIES))
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(layer, y):
        scaled = StandardScaler().fit(layer[train]).transform(layer)
        model = LogisticRegression(max_iter=1000, warm_start=True)
        for index, penalty in enumerate(_PENALTIES):
            model.set_params(alpha=penalty).fit(scaled[train], y[train])
            correct_counts[index] += np.sum(model.predict(scaled[test]) == y[test])
    return float(correct_counts.max() / len(y))


def compute_logme(layer: NDArray, y: NDArray) -> float:
    """Return LogME (You et al. 2021), a Bayesian linear model's maximum evidence.

    It is averaged over the one-hot targets, and maximized by MacKay's updates.
    """
    targets = (y[:, None] == np.unique(y)).astype(float)
    n_rows = len(layer)
    vectors, singular, _ = np.linalg.svd(layer.astype(float), full_matrices=False)
    eigenvalues, energies = singular[:, None] ** 2, (vectors.T @ targets) ** 2
    orthogonal_energy = (targets.sum(axis=0) - energies.sum(axis=0)).clip(0)
    # The precisions of the weight prior and of the noise.
    alpha = beta = np.ones(targets.shape[1])
    for _ in range(200):
        shrinkage = beta * eigenvalues / (alpha + beta * eigenvalues)
        weight_norms = np.sum(
            energies * eigenvalues / (alpha / beta + eigenvalues) ** 2, axis=0
        )
        residuals = np.sum(energies * (1 - shrinkage) ** 2, axis=0) + orthogonal_energy
        ratio = alpha / beta
        alpha = shrinkage.sum(axis=0) / (weight_norms + 1e-12)
        beta = (n_rows - shrinkage.sum(axis=0)) / (residuals + 1e-12)
        if np.allclose(alpha / beta, ratio, rtol=1e-3):
            break
    evidence = (
        n_rows * np.log(beta / (2 * np.pi))
        - np.log1p(beta * eigenvalues / alpha).sum(axis=0)
        - beta * residuals
        - alpha * weight_norms
    )
    return float(evidence.mean() / (2 * n_rows))


def compute_rankme(layer: NDArray) -> float:
    """Return RankMe (Garrido et al. 2023), the perplexity of the singular values."""
    singular = np.linalg.svd(layer.astype(float), compute_uv=False)
    return float(np.exp(entr(singular / singular.sum()).sum()))
