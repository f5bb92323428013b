"""Compute the full eigendecomposition of a kernel on a device."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
lazy import torch

from skdeep._backends.devices import get_torch_device
from skdeep.analysis._arrays import convert_tensor
from skdeep.analysis._kernels import Panels, enumerate_panels, iter_gram_panels
lazy from skdeep.analysis._eigensolvers import tridiagonal  # imports numba

# Below this size, neither the Householder solver nor threads give a speedup.
MIN_LARGE_KERNEL_ROWS = 800
QR_BLOCK_SIZE = 32


class Spectrum(NamedTuple):
    """Eigenvalues in descending order, and the targets' coordinates U^T T."""

    eigenvalues: NDArray
    coordinates: NDArray
    eigenvectors: NDArray | None


def compute_tie_tolerance(eigenvalues: NDArray, n_rows: int) -> NDArray:
    """Return, for each eigenvalue, the eigengap below which another is tied with it."""
    eigenvalues = eigenvalues.clip(0)
    # Centering errors are correlated within a row, so they grow with n_rows.
    centering_error = np.finfo(float).eps * n_rows * eigenvalues
    return 10 * (np.finfo(eigenvalues.dtype).eps * eigenvalues[0] + centering_error)


def uses_householder_solver(n_rows: int, device: str, with_vectors: bool) -> bool:
    """Whether solve_full uses the only solver that is accurate enough in float32."""
    return device == "cpu" and not with_vectors and n_rows >= MIN_LARGE_KERNEL_ROWS


def solve_full(
    kernel: Panels, targets: NDArray, device: str, with_vectors: bool
) -> Spectrum:
    """Decompose a kernel, and clear its list of panels to release their memory."""
    if uses_householder_solver(len(targets), device, with_vectors):
        eigenvalues, coordinates = tridiagonal.compute_coordinates(kernel, targets)
        return Spectrum(eigenvalues[::-1], coordinates[::-1], None)
    upper = np.zeros((len(targets),) * 2, kernel[0].dtype)
    for start, stop, panel in enumerate_panels(kernel):
        upper[start:stop, start:] = panel
    kernel.clear()
    linalg = np.linalg if device == "cpu" else torch.linalg
    eigenvalues, basis = linalg.eigh(to_device(upper, device), UPLO="U")
    coordinates = convert_tensor(basis.T @ to_device(targets, device))
    eigenvectors = convert_tensor(basis)[:, ::-1] if with_vectors else None
    return Spectrum(convert_tensor(eigenvalues)[::-1], coordinates[::-1], eigenvectors)


def solve_low_rank(
    X: NDArray, targets: NDArray, device: str, with_vectors: bool
) -> Spectrum:
    """Decompose X X^T as Q (R R^T) Q^T, where X = Q R has fewer columns than rows."""
    n_rows, width = X.shape
    reflectors, factors, _ = lapack.dgeqrt(min(width, QR_BLOCK_SIZE), X)
    kernel = list(iter_gram_panels(np.triu(reflectors[:width])))
    rotated = lapack.dgemqrt(reflectors, factors, targets, trans="T")[0][:width]
    spectrum = solve_full(kernel, rotated, device, with_vectors)
    if spectrum.eigenvectors is None:
        return spectrum
    padded = np.pad(spectrum.eigenvectors, [(0, n_rows - width), (0, 0)])
    return spectrum._replace(
        eigenvectors=lapack.dgemqrt(reflectors, factors, padded)[0]
    )


def to_device(array: NDArray, device: str) -> NDArray | torch.Tensor:
    if device == "cpu":
        return array
    # joblib shares arrays as read-only, for which torch emits a warning.
    array = np.require(array, requirements=["C", "W"])
    return torch.from_numpy(array).to(get_torch_device(device))
