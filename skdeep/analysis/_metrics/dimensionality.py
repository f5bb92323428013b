"""Estimate how many dimensions a layer uses, without labels."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from skdeep.analysis._kernels import enumerate_panels, iter_distance_panels, rescale
from skdeep.analysis._wide_layers import compute_row_ids

# The largest distance ratios are unstable, so the fit uses this fraction of the rows.
_KEPT_FRACTION = 0.9
# Two distances that differ by less than this ratio are equal but for rounding.
_MIN_LOG_RATIO = 1e-6


def compute_effective_rank(layer: NDArray, *, center: bool) -> float:
    """Return the exponential of the entropy of the normalized singular values.

    This is the definition of Roy and Vetterli (2007). A matrix of zeros has rank 0.
    """
    rows = rescale(layer, center=center)[0]
    gram = rows.T @ rows if rows.shape[1] < len(rows) else rows @ rows.T
    eigenvalues = np.linalg.eigvalsh(gram)
    is_positive = eigenvalues > len(gram) * np.finfo(float).eps * eigenvalues[-1]
    if not is_positive.any():
        return 0.0
    singular_values = np.sqrt(eigenvalues[is_positive])
    return float(np.exp(entr(singular_values / singular_values.sum()).sum()))


def estimate_intrinsic_dimension(layer: NDArray) -> float:
    """Return the TwoNN estimate (Facco et al. 2017) from the distinct rows.

    In d dimensions, the ratio mu of a row's second to its first neighbor's distance
    has -log(1 - F(mu)) = d log(mu). The estimate is that line's least-squares slope. It
    is NaN if the two neighbors are equidistant, as on a grid.
    """
    rows = layer[np.unique(compute_row_ids(layer), return_index=True)[1]]
    if len(rows) < 3:
        return 0.0 if len(rows) == 1 else np.nan
    first, second = _find_two_smallest_distances(rows).T
    log_ratios = np.sort(np.log(second / first))[: int(_KEPT_FRACTION * len(rows))]
    if log_ratios[-1] < _MIN_LOG_RATIO:
        return np.nan
    cumulative = np.arange(1, len(log_ratios) + 1) / len(rows)
    return float(log_ratios @ -np.log1p(-cumulative) / (log_ratios @ log_ratios))


def _find_two_smallest_distances(rows: NDArray) -> NDArray:
    """Return each distinct row's distances to its two nearest neighbors."""
    smallest = np.full((len(rows), 2), np.inf)
    panels = iter_distance_panels(rows, np.arange(len(rows)))
    for start, stop, panel in enumerate_panels(panels):
        np.fill_diagonal(panel, np.inf)
        below_diagonal = panel[:, len(panel) :].T
        for kept, distances in (
            (smallest[start:stop], panel),
            (smallest[stop:], below_diagonal),
        ):
            kept[:] = np.partition(np.hstack([kept, distances]), 1)[:, :2]
    return smallest
