"""A Gaussian prior under which similar amino acids have similar weights.

Most letters are rare at most sites, so their own rows say little about their weights.
Letters that are frequent at the same sites, such as I and V, tend to substitute for
each other in every context. The correlation of their log-frequencies over the sites is
therefore used as the prior correlation of their weights at each site.
"""

import numpy as np

from skdeep._backends import Array, Backend

_MIN_FREQUENCY = 5e-4  # added before the logarithm
_SHRINKAGE = 0.5  # toward independent letters


def estimate_letter_correlation(backend: Backend, frequencies: Array) -> Array:
    """Return a positive definite matrix, from (n_sites, n_letters) ``frequencies``."""
    xp = backend.xp
    profiles = xp.log(frequencies + _MIN_FREQUENCY)
    profiles = profiles - xp.mean(profiles, axis=0)
    profiles = profiles - xp.mean(profiles, axis=1, keepdims=True)
    profiles = profiles / (xp.linalg.vector_norm(profiles, axis=0) + 1e-6)
    identity = backend.asarray(np.eye(frequencies.shape[1]))
    return (1 - _SHRINKAGE) * profiles.T @ profiles + _SHRINKAGE * identity


def compute_letter_step(
    backend: Backend, weights: Array, frequencies: Array, decay: float
) -> Array:
    """Return what the penalty w' C^-1 w / 2 subtracts from ``weights`` over ``decay``.

    C is the letters' correlation, and w a hidden unit's weights at one site.
    """
    xp, correlation = backend.xp, estimate_letter_correlation(backend, frequencies)
    variances, directions = xp.linalg.eigh(correlation)
    fractions = (directions * -xp.expm1(-decay / variances)) @ directions.T
    return (fractions @ weights.reshape(*frequencies.shape, -1)).reshape(weights.shape)
