"""Project the targets on a kernel's eigenvectors without forming the eigenvectors."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh_tridiagonal, hessenberg

from skdeep._backends.memory import allocate_aligned
from skdeep.analysis._eigensolvers import householder, lapack
from skdeep.analysis._eigensolvers.householder import BLOCK_ROWS, PANEL_SIZE
from skdeep.analysis._kernels import Panels, enumerate_panels

# The leading rows of the tridiagonal matrix that support its dominant eigenvectors.
_DEFLATION_ROWS = 192
# Avoids a power-of-two row stride, which would cause cache conflict misses.
_ROW_PADDING = 64


def compute_coordinates(kernel: Panels, targets: NDArray) -> tuple[NDArray, NDArray]:
    """Return the ascending eigenvalues and U^T T, and clear ``kernel``.

    With K = Q S Q^T for a tridiagonal S = Z L Z^T, U^T T is Z^T (Q^T T).
    """
    lower, blocks = _pack_lower_triangle(kernel)
    kernel.clear()
    diagonal, off_diagonal = _tridiagonalize(lower, blocks, len(targets))
    rotated = targets.astype(lower.dtype, order="C")
    _apply_reflectors(blocks, rotated)
    del lower, blocks
    # The reduction starts at the last row, and deflation requires that row first.
    problem = diagonal[::-1], off_diagonal[-2::-1], rotated[::-1].copy()
    _deflate_dominant_eigenvalues(*problem)
    return _divide_and_conquer(*problem)


def _pack_lower_triangle(kernel: Panels) -> tuple[NDArray, list[NDArray]]:
    """Return the lower triangle as a flat array, and views of its row blocks."""
    n_blocks = -(-kernel[0].shape[1] // BLOCK_ROWS)
    *offsets, size = map(householder.get_block_offset, range(1, n_blocks + 1))
    lower = allocate_aligned((size,), kernel[0].dtype)
    lower.fill(0)
    blocks = [block.reshape(BLOCK_ROWS, -1) for block in np.split(lower, offsets)]
    for index, block in enumerate(blocks):
        top, width = index * BLOCK_ROWS, block.shape[1]
        for start, _, panel in enumerate_panels(kernel):
            if start <= top:
                tile = panel[: width - start, top - start : width - start].T
                block[: len(tile), start : start + tile.shape[1]] = tile
    return lower, blocks


def _tridiagonalize(lower: NDArray, blocks: list[NDArray], size: int) -> NDArray:
    """Return the diagonal and off-diagonal, and store the reflectors in ``lower``."""
    diagonals = np.zeros((2, size), lower.dtype)
    width = blocks[-1].shape[1] + _ROW_PADDING
    updates = allocate_aligned((3, PANEL_SIZE, width), lower.dtype)
    updates.fill(0)
    left, right = updates[:2].reshape(-1, width), updates[1:].reshape(-1, width)
    for start in reversed(range(0, size, PANEL_SIZE)):
        stop = min(start + PANEL_SIZE, size)
        householder.reduce_panel(lower, start, stop, updates, diagonals)
        for top, block in zip(range(0, start, BLOCK_ROWS), blocks, strict=False):
            end = min(top + BLOCK_ROWS, start)
            lapack.subtract_product(block[: end - top, :end], left[:, top:], right)
    return diagonals


def _apply_reflectors(blocks: list[NDArray], targets: NDArray) -> None:
    """Overwrite the targets with Q^T T, using each block's compact WY form."""
    for block in reversed(blocks):
        rows = targets[: block.shape[1]]
        vectors = block[:, : len(rows)]
        factor = np.triu(vectors @ vectors.T, 1) + np.eye(BLOCK_ROWS, dtype=block.dtype)
        lapack.subtract_product(rows, vectors, np.linalg.inv(factor) @ (vectors @ rows))


def _divide_and_conquer(
    diagonal: NDArray, off_diagonal: NDArray, targets: NDArray
) -> tuple[NDArray, NDArray]:
    """Return a tridiagonal matrix's ascending eigenvalues, and Z^T T.

    While T has fewer columns than Z, it is cheaper to update T at each merge than Z.
    """
    size = len(diagonal)
    if size < _DEFLATION_ROWS + 2 * targets.shape[1]:
        values, vectors = lapack.solve_tridiagonal(diagonal, off_diagonal)
        return values, vectors @ targets
    # Split off the deflated eigenvalues first, or they would set the merge tolerance.
    deflated = np.flatnonzero(off_diagonal[:_DEFLATION_ROWS] == 0)
    split = int(deflated[-1]) + 1 if len(deflated) else size // 2
    coupling, z = off_diagonal[split - 1], np.zeros_like(diagonal)
    z[split - 1 : split + 1] = 1
    diagonal, stacked = diagonal - abs(coupling) * z, np.column_stack([z, targets])
    halves = (
        _divide_and_conquer(
            diagonal[:split], off_diagonal[: split - 1], stacked[:split]
        ),
        _divide_and_conquer(diagonal[split:], off_diagonal[split:], stacked[split:]),
    )
    values, stacked = map(np.concatenate, zip(*halves, strict=True))
    z, targets = stacked[:, 0].copy(), stacked[:, 1:]
    if coupling:
        values, targets = lapack.merge_subproblems(values, z, coupling, split, targets)
    order = np.argsort(values)
    return values[order], targets[order]


def _deflate_dominant_eigenvalues(
    diagonal: NDArray, off_diagonal: NDArray, targets: NDArray
) -> None:
    """Decouple the largest eigenvalues from a tridiagonal matrix, in place.

    LAPACK neglects off-diagonal entries that are small relative to a block's largest
    eigenvalue, which in float32 corrupts the tail of the spectrum. The reduction is a
    Lanczos process, so the dominant eigenvectors are supported on the leading rows.
    They are split off, and the remainder of those rows is made tridiagonal again.
    """
    size = _DEFLATION_ROWS
    values, vectors = eigh_tridiagonal(
        diagonal[:size].astype(float), off_diagonal[: size - 1].astype(float)
    )
    couplings = off_diagonal[size - 1] * vectors[-1]
    converged = np.abs(couplings) <= np.finfo(float).eps * values[-1]
    # Row 0 represents row `size`, which the Hessenberg reduction does not rotate.
    arrowhead = np.diag([0, *values[~converged]])
    arrowhead[0, 1:] = arrowhead[1:, 0] = couplings[~converged]
    reduced, rotation = hessenberg(arrowhead, calc_q=True)
    diagonal[:size] = [*values[converged], *np.diag(reduced)[:0:-1]]
    off_diagonal[:size] = [*np.zeros(converged.sum()), *np.diag(reduced, -1)[::-1]]
    remainder = vectors[:, ~converged] @ rotation[1:, :0:-1]
    basis = np.hstack([vectors[:, converged], remainder])
    targets[:size] = basis.T @ targets[:size]
