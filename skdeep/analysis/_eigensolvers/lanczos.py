"""Compute the leading eigenvectors of a large kernel by block Lanczos iteration."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skdeep.analysis._arrays import convert_tensor
from skdeep.analysis._eigensolvers.dense import (
    Spectrum,
    compute_tie_tolerance,
    to_device,
)
from skdeep.analysis._kernels import Panels, enumerate_panels

_BLOCK_SIZE = 32
# A Ritz pair has converged once its residual is this fraction of its eigengap to the
# unconverged pairs. The error of the curves is at most the square of this value.
_RESIDUAL_TOLERANCE = 2e-2


def get_max_basis_size(n_components: int) -> int:
    return 12 * n_components + 40 * _BLOCK_SIZE


def is_lanczos_faster(n_components: int, n_rows: int) -> bool:
    """Whether Lanczos iteration is faster than a full decomposition."""
    return 8 * (n_components + 2 * _BLOCK_SIZE) <= n_rows


def solve_leading(
    kernel: Panels, targets: NDArray, n_components: int, device: str
) -> Spectrum | None:
    """Return the leading spectrum, or None if its eigenvalues are too clustered.

    The block method reads the kernel once per block, where ARPACK does once per vector.
    """
    n_rows, dtype = kernel[0].shape[1], kernel[0].dtype
    max_size = min(get_max_basis_size(n_components), n_rows // 2)
    panels = [to_device(panel, device) for panel in kernel]
    storage = np.empty((n_rows, max_size), dtype, order="F")
    projected = np.zeros((max_size, max_size), dtype)
    rng, residual = np.random.default_rng(0), np.zeros((n_rows, _BLOCK_SIZE), dtype)
    next_check = n_components + 2 * _BLOCK_SIZE
    for size in range(_BLOCK_SIZE, max_size + 1, _BLOCK_SIZE):
        basis, block = storage[:, :size], slice(size - _BLOCK_SIZE, size)
        # Noise at rounding level starts the iteration, and restarts it on breakdown.
        noise_scale = np.finfo(dtype).eps * (np.abs(residual).max() or 1)
        residual += noise_scale * rng.standard_normal(residual.shape, dtype)
        basis[:, block] = _orthonormalize(residual, basis[:, : block.start])
        product = _multiply_kernel(
            panels, np.ascontiguousarray(basis[:, block]), device
        )
        projected[:size, block] = basis.T @ product
        residual = product - basis @ projected[:size, block]
        if size < next_check:
            continue
        next_check = size + size // 16
        values, ritz_vectors = np.linalg.eigh(projected[:size, :size], UPLO="U")
        values, ritz_vectors = values[::-1], ritz_vectors[:, ::-1]
        atol = compute_tie_tolerance(values, n_rows)
        # Eigenvalues tied with the last requested one are also required.
        is_required = (values >= values[n_components - 1] - 2 * atol) & (values > atol)
        count = max(n_components, int(is_required.sum()))
        norms = np.linalg.norm(residual @ ritz_vectors[block, :count], axis=0)
        if _has_converged(values, norms, atol[:count]):
            # The method cannot resolve a multiplicity above its block size.
            lag = _BLOCK_SIZE - 1
            is_clustered = values[:-lag] - values[lag:] <= 2 * atol[lag:]
            if np.any(is_required[lag:] & is_clustered):
                return None
            eigenvectors = basis @ ritz_vectors[:, :count]
            return Spectrum(values[:count], eigenvectors.T @ targets, eigenvectors)
    return None


def _has_converged(values: NDArray, residual_norms: NDArray, atol: NDArray) -> bool:
    """Whether each Ritz pair is resolved from the unconverged ones and its neighbors.

    A Ritz value's error, residual^2 / eigengap, would otherwise split a tie.
    """
    count = len(residual_norms)
    eigengaps = values[:count] - values[: count + _BLOCK_SIZE][-1]
    spacings = -np.diff(values[: count + 1], prepend=np.inf)
    neighbor_gaps = np.minimum(spacings[:-1], spacings[1:])
    max_value_errors = _RESIDUAL_TOLERANCE * np.maximum(neighbor_gaps, atol)
    limits = np.minimum(
        _RESIDUAL_TOLERANCE * eigengaps, np.sqrt(max_value_errors * eigengaps)
    )
    return bool(np.all(residual_norms <= limits + atol))


def _orthonormalize(block: NDArray, basis: NDArray) -> NDArray:
    """Return an orthonormal basis of the block's component orthogonal to ``basis``."""
    # Normalizing a small residual amplifies its rounding error, hence the second pass.
    for _ in range(2):
        block = np.linalg.qr(block - basis @ (basis.T @ block))[0]
    return block


def _multiply_kernel(panels: list[Any], block: NDArray, device: str) -> NDArray:
    """Return kernel @ block, for a kernel whose panels are on ``device``."""
    factor, product = to_device(block, device), to_device(np.zeros_like(block), device)
    for start, stop, panel in enumerate_panels(panels):
        product[start:stop] += panel @ factor[start:]
        product[stop:] += panel[:, len(panel) :].T @ factor[start:stop]
    return convert_tensor(product)
