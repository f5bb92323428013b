"""Allocate arrays that start on a cache line."""

from collections.abc import Callable
from math import prod

import numpy as np

CACHE_LINE_BYTES = 64


def allocate_aligned(
    shape: tuple[int, ...], dtype: np.dtype, allocator: Callable = np.empty
) -> np.ndarray:
    """Return an aligned array; a vector that spans two lines costs two accesses."""
    buffer = allocator(prod(shape) * dtype.itemsize + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % CACHE_LINE_BYTES)
