"""Compute the unbiased linear centered kernel alignment (CKA) between layers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from skdeep.analysis._kernels import PANEL_ROWS, rescale

MIN_ALIGNMENT_ROWS = 4
# A layer's own HSIC below this fraction of its biased value is rounding error.
_MIN_RELATIVE_HSIC = 1e-10


def compute_alignment_matrix(layers: Sequence[NDArray]) -> NDArray:
    """Return the CKA of each pair of layers, and center the layers in place.

    The unbiased HSIC (Song et al. 2012) zeroes the kernels' diagonals. A centered
    kernel's rows then sum to minus its diagonal, so only that is needed to correct the
    biased value. A constant layer has alignment 0 with the others.
    """
    if len(layers) == 1 or (n_rows := len(layers[0])) < MIN_ALIGNMENT_ROWS:
        return np.where(np.eye(len(layers)), 1, np.nan)
    for layer in layers:
        layer[:] = rescale(layer, center=True)[0]
    biased = np.zeros((len(layers),) * 2)
    for start in range(0, n_rows, PANEL_ROWS):
        biased += _compute_panel_products([layer[start:] for layer in layers])
    diagonals = np.array([np.einsum("ij,ij->i", layer, layer) for layer in layers])
    traces = diagonals.sum(axis=1)
    correction = (
        np.outer(traces, traces) / (n_rows - 1) - n_rows * diagonals @ diagonals.T
    )
    hsic = biased + correction / (n_rows - 2)
    is_informative = np.diag(hsic) > _MIN_RELATIVE_HSIC * np.diag(biased)
    norms = np.sqrt(np.where(is_informative, np.diag(hsic), np.inf))
    alignments = (hsic / np.outer(norms, norms)).clip(-1, 1)
    np.fill_diagonal(alignments, 1)
    return alignments


def _compute_panel_products(layers: Sequence[NDArray]) -> NDArray:
    """Return the Frobenius inner products of the kernels' first row panels."""
    height = min(PANEL_ROWS, len(layers[0]))
    panels = np.empty((len(layers), height, len(layers[0])))
    for panel, layer in zip(panels, layers, strict=True):
        np.matmul(layer[:height], layer.T, out=panel)
    # By symmetry, the entries outside the diagonal block count twice.
    panels[:, :, height:] *= np.sqrt(2)
    flattened = panels.reshape(len(layers), -1)
    return flattened @ flattened.T
