"""Call BLAS and LAPACK in place and without the GIL, which SciPy's wrappers hold."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import scipy
from numba.extending import get_cython_function_address
from numpy.typing import NDArray

_BLAS_CONFIG = scipy.show_config(mode="dicts")["Build Dependencies"]["blas"]
_INTEGER = ctypes.c_int64 if _BLAS_CONFIG["cython blas ilp64"] else ctypes.c_int


def subtract_product(result: NDArray, left: NDArray, right: NDArray) -> None:
    """Subtract ``left.T @ right`` from ``result``. All rows must be contiguous."""
    # In column-major order each matrix is transposed, so the operands are swapped.
    a, b, c = ((m, m.strides[0] // m.itemsize) for m in (right, left, result))
    one, sizes = np.ones(1, result.dtype), (*result.shape[::-1], len(left))
    _call("blas", "gemm", result.dtype, b"N", b"T", *sizes, -one, *a, *b, one, *c)


def solve_tridiagonal(
    diagonal: NDArray, off_diagonal: NDArray
) -> tuple[NDArray, NDArray]:
    """Return a tridiagonal matrix's eigenvalues, and its eigenvectors as rows."""
    size, dtype = len(diagonal), diagonal.dtype
    values, vectors = diagonal.copy(), np.empty((size, size), dtype)
    work = np.empty(1 + 4 * size + size**2, dtype)
    iwork = np.empty(3 + 5 * size, _INTEGER)
    problem = b"V", size, values, off_diagonal.copy(), vectors, size
    _call_lapack("stevd", dtype, *problem, work, len(work), iwork, len(iwork))
    return values, vectors


def merge_subproblems(
    values: NDArray, z: NDArray, coupling: float, split: int, coordinates: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the unsorted eigenvalues of diag(values) plus a rank-one term along z.

    Also returns ``coordinates`` in the new eigenbasis. ``values`` must ascend before
    and after ``split``. The arguments follow LAPACK's ``laed8`` and ``laed9``.
    """
    size, dtype = len(values), values.dtype
    rho, unused = np.array([coupling], dtype), np.empty(1, dtype)
    n_undeflated, n_rotations = np.zeros((2, 1), _INTEGER)
    poles, weights = np.empty((2, size), dtype)
    permutation, *scratch = np.empty((3, size), _INTEGER)
    planes, rotations = np.empty((size, 2), _INTEGER), np.empty((size, 2), dtype)
    order = np.r_[1 : split + 1, 1 : size - split + 1].astype(_INTEGER)
    inputs = 0, n_undeflated, size, size, values, unused, size, order, rho, split, z
    outputs = poles, unused, size, weights, permutation, n_rotations, planes, rotations
    _call_lapack("laed8", dtype, *inputs, *outputs, *scratch)
    # Apply the Givens rotations and the permutation of the deflation step.
    planes = planes[: n_rotations.item()] - 1
    for plane, (cosine, sine) in zip(planes, rotations, strict=False):
        coordinates[plane] = [[cosine, sine], [-sine, cosine]] @ coordinates[plane]
    coordinates = coordinates[permutation - 1]
    if count := n_undeflated.item():
        work, vectors = np.empty((2, count, count), dtype)
        secular = count, 1, count, count, values, work, count, rho, poles, weights
        _call_lapack("laed9", dtype, *secular, vectors, count)
        coordinates[:count] = vectors @ coordinates[:count]
    return values, coordinates


def _call_lapack(name: str, dtype: np.dtype, *arguments: object) -> None:
    info = np.zeros(1, _INTEGER)
    _call("lapack", name, dtype, *arguments, info)
    if info.item():
        raise np.linalg.LinAlgError(
            f"LAPACK's {name} did not converge: info={info[0]}."
        )


def _call(library: str, name: str, dtype: np.dtype, *arguments: object) -> None:
    """Call the routine ``name`` with the precision prefix of ``dtype``."""
    prefix = "s" if dtype == np.float32 else "d"
    _load_routine(library, prefix + name, len(arguments))(*map(_to_pointer, arguments))


def _to_pointer(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    return ctypes.byref(_INTEGER(value)) if isinstance(value, int) else value


@cache
def _load_routine(library: str, name: str, n_arguments: int) -> Callable[..., None]:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)
