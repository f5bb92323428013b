"""Compute one kernel's error curves (Montavon et al. 2012, equations 1 and 2).

The eigenvectors of tied eigenvalues are an arbitrary basis of their eigenspace. A
solver's choice can depend on the row order and so leak the labels. Within a group of
ties, each curve is therefore interpolated so that it depends only on the eigenspace.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

# Components per matrix product in the leave-one-out curve.
_CHUNK_SIZE = 128
# A row whose leverage is this close to 1 cannot be predicted from the other rows.
_LEVERAGE_TOLERANCE = 1e-6


def find_tie_boundaries(
    eigenvalues: NDArray, tolerances: NDArray, max_rank: int
) -> NDArray:
    """Return the component counts, from 0 to the rank, that split no group of ties."""
    eigengaps = -np.diff(eigenvalues[:max_rank].clip(0), append=0)
    return np.concatenate([[0], np.flatnonzero(eigengaps > tolerances[:max_rank]) + 1])


def compute_in_sample_curve(
    coordinates: NDArray, targets: NDArray, boundaries: NDArray, n_components: int
) -> NDArray:
    """Return the relative residuals, interpolated linearly across tied components."""
    n_rows, residuals = len(targets), _compute_residuals(coordinates, targets)
    knots = boundaries[boundaries < n_rows]
    counts = np.arange(n_components + 1)
    return np.interp(counts, [*knots, n_rows], [*residuals[knots], 0])


def estimate_rounding_error(
    coordinates: NDArray, targets: NDArray, eigenvalues: NDArray
) -> float:
    """Estimate the largest rounding error of a curve, given the nonzero eigenvalues.

    Rounding only redistributes energy among eigenvectors of unresolved eigenvalues.
    """
    if not len(eigenvalues):
        return 0.0
    residuals = _compute_residuals(coordinates, targets)
    noise = np.finfo(eigenvalues.dtype).eps * (0.1 * eigenvalues[0] + 30 * eigenvalues)
    start = np.searchsorted(-eigenvalues, -(eigenvalues + noise))
    stop = np.searchsorted(-eigenvalues, -(eigenvalues - noise), side="right")
    is_near_zero = eigenvalues <= noise
    energies = residuals[start] - np.where(is_near_zero, 0, residuals[stop])
    return float(energies[(stop - start > 1) | is_near_zero].max(initial=0))


def compute_leave_one_out_curve(
    eigenvectors: NDArray,
    coordinates: NDArray,
    targets: NDArray,
    boundaries: NDArray,
    n_components: int,
    mean_leverage: NDArray | float,
) -> NDArray:
    """Return the relative leave-one-out error, clipped at 1 and flat beyond the rank.

    A row's error is its residual divided by one minus its leverage. A fraction of a
    group of ties is treated as the whole group, shrunk by that fraction.
    ``mean_leverage`` is the part of each leverage that centering contributes.
    """
    rank = boundaries[-1]
    norms = _compute_row_residuals(eigenvectors[:, :rank], coordinates, targets)
    complements = np.full_like(norms, 1 - mean_leverage)  # 1 - leverage
    complements[1:] -= np.cumsum(eigenvectors.T[:rank] ** 2, axis=0)
    for start, stop in pairwise(boundaries):
        if stop - start > 1:
            fraction = np.linspace(0, 1, stop - start + 1)[:, None]
            weights = np.hstack([1 - fraction, fraction])
            fitted = eigenvectors[:, start:stop] @ coordinates[start:stop]
            quadratic = (
                fraction * (1 - fraction) * np.einsum("ij,ij->i", fitted, fitted)
            )
            norms[start : stop + 1] = weights @ norms[[start, stop]] - quadratic
            complements[start : stop + 1] = weights @ complements[[start, stop]]
    baseline = norms[0] / complements[0] ** 2
    is_isolated = complements < _LEVERAGE_TOLERANCE
    np.square(complements, out=complements)
    np.divide(norms, complements, out=norms, where=~is_isolated)
    np.copyto(norms, baseline, where=is_isolated)
    errors = (norms.sum(axis=1) / baseline.sum()).clip(0, 1)
    return errors[np.minimum(np.arange(n_components + 1), rank)]


def _compute_residuals(coordinates: NDArray, targets: NDArray) -> NDArray:
    """Return the unexplained fraction of the targets after 0, 1, 2, ... components."""
    energies = np.einsum("ij,ij->i", coordinates, coordinates, dtype=np.float64)
    explained = np.cumsum(energies) / (np.einsum("ij,ij->", targets, targets) or 1)
    return np.concatenate([[1], 1 - explained]).clip(0)


def _compute_row_residuals(
    eigenvectors: NDArray, coordinates: NDArray, targets: NDArray
) -> NDArray:
    """Return each row's squared residual norm after 0, 1, 2, ... components."""
    norms = np.empty((eigenvectors.shape[1] + 1, len(targets)))
    residual = targets.copy()
    norms[0] = np.einsum("ij,ij->i", residual, residual)
    for start in range(0, eigenvectors.shape[1], _CHUNK_SIZE):
        basis = np.ascontiguousarray(eigenvectors[:, start : start + _CHUNK_SIZE])
        stop = start + basis.shape[1]
        weights = np.ascontiguousarray(coordinates[start:stop])
        # |r - u c|^2 = |r|^2 + u (u |c|^2 - 2 r.c), where the preceding components of
        # this chunk have already been subtracted from r.
        gram = weights @ weights.T
        gram = np.triu(gram) + np.triu(gram, 1)
        changes = basis * (basis @ gram - 2 * (residual @ weights.T))
        norms[start + 1 : stop + 1] = norms[start] + np.cumsum(changes.T, axis=0)
        residual -= basis @ weights
        norms[stop] = np.einsum("ij,ij->i", residual, residual)
    return norms
