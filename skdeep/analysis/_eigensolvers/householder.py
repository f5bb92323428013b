"""The compiled panel step of the Householder reduction to tridiagonal form.

The reduction is bound by one symmetric matrix-vector product per row, which is twice
as fast here as in OpenBLAS. It requires the lower triangle in contiguous memory, as
blocks of rows that are each as wide as their last row.
"""

import numpy as np
from numpy.typing import NDArray

from skdeep._backends.cpu.jit.compiler import jit_kernel, jit_subroutine

# Rows per storage block, and rows reduced between two updates of the remaining matrix.
BLOCK_ROWS, PANEL_SIZE = 128, 32
# Kernel entries are of order 1. A row with a smaller norm would produce subnormals.
_MIN_SQUARED_NORM = 1e-50


@jit_subroutine
def get_block_offset(index: int) -> int:
    return BLOCK_ROWS**2 * index * (index + 1) // 2


@jit_subroutine
def _get_row_slice(i: int) -> slice:
    width = (i // BLOCK_ROWS + 1) * BLOCK_ROWS
    start = get_block_offset(i // BLOCK_ROWS) + i % BLOCK_ROWS * width
    return slice(start, start + width)


@jit_subroutine
def _dot(x: NDArray, y: NDArray, size: int) -> float:
    total = x.dtype.type(0)
    for j in range(size):
        total += x[j] * y[j]
    return total


@jit_subroutine
def _subtract_pair(
    y: NDArray, u: NDArray, a: float, v: NDArray, b: float, n: int
) -> None:
    for j in range(n):
        y[j] -= a * u[j] + b * v[j]


@jit_subroutine
def _multiply_symmetric(
    lower: NDArray, x: NDArray, product: NDArray, size: int
) -> None:
    """Multiply the leading block of a symmetric matrix by x, four rows at a time."""
    for j in range(len(product)):
        product[j] = 0
    last = (size - 1) // 4 * 4
    for step in range(0, size, 4):
        # Alternating the direction between calls starts on rows that are still cached.
        i = step if size % 2 else last - step
        r0, r1 = lower[_get_row_slice(i)], lower[_get_row_slice(i + 1)]
        r2, r3 = lower[_get_row_slice(i + 2)], lower[_get_row_slice(i + 3)]
        x0, x1, x2, x3 = x[i], x[i + 1], x[i + 2], x[i + 3]
        # The inner loop counts the diagonal twice, in its row and in its column.
        s0, s1 = -r0[i] * x0, -r1[i + 1] * x1
        s2, s3 = -r2[i + 2] * x2, -r3[i + 3] * x3
        for j in range(len(r0)):
            a0, a1, a2, a3, xj = r0[j], r1[j], r2[j], r3[j], x[j]
            s0 += a0 * xj
            s1 += a1 * xj
            s2 += a2 * xj
            s3 += a3 * xj
            product[j] += a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
        product[i] += s0
        product[i + 1] += s1
        product[i + 2] += s2
        product[i + 3] += s3


@jit_subroutine
def _make_reflector(row: NDArray, size: int) -> float:
    """Overwrite a row with its Householder vector; return the off-diagonal entry."""
    squared_norm = 0.0
    for j in range(size):
        squared_norm += np.float64(row[j]) * row[j]
    if squared_norm < _MIN_SQUARED_NORM:
        squared_norm = 0.0
    norm = np.copysign(np.sqrt(squared_norm), row[size - 1])
    scale = 1 / np.sqrt(squared_norm + norm * row[size - 1]) if squared_norm else 0.0
    row[size - 1] += norm
    for j in range(size):
        row[j] *= scale
    return -norm


@jit_kernel
def reduce_panel(
    lower: NDArray, start: int, stop: int, updates: NDArray, diagonals: NDArray
) -> None:
    """Reduce rows ``start:stop`` in reverse order, like LAPACK's ``latrd``.

    Each row becomes the v of a reflector I - v v^T. ``updates`` receives (V, W, V), so
    that the caller can subtract V^T W + W^T V from the rows before ``start``.
    """
    for i in range(stop):
        lower[_get_row_slice(i)][i + 1 :] = 0
    for i in range(stop - 1, start - 1, -1):
        row, product = lower[_get_row_slice(i)], updates[1, i - start]
        reduced_rows = range(i + 1 - start, stop - start)
        for k in reduced_rows:
            v, w = updates[0, k], updates[1, k]
            _subtract_pair(row, v, w[i], w, v[i], i + 1)
        diagonals[0, i], row[i] = row[i], 0
        if i == 0:
            return
        diagonals[1, i - 1] = _make_reflector(row, i)
        _multiply_symmetric(lower, row, product, i)
        for k in reduced_rows:
            v, w = updates[0, k], updates[1, k]
            _subtract_pair(product, v, _dot(w, row, i), w, _dot(v, row, i), i)
        correction = lower.dtype.type(_dot(product, row, i) / 2)
        for j in range(i):
            product[j] -= correction * row[j]
            updates[0, i - start, j] = updates[2, i - start, j] = row[j]
