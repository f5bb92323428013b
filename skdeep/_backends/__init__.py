"""Array operations: a reference backend and its optimized subclasses."""

import numpy as np
from numpy.typing import DTypeLike

from skdeep._backends.reference import (
    ABSENT,
    Array,
    Backend,
    LayerStatistics,
    UnitGroups,
)
from skdeep._backends.torch import TorchBackend
lazy from skdeep._backends.cpu.backend import CpuBackend  # numba is slow to import

__all__ = [
    "ABSENT",
    "Array",
    "Backend",
    "LayerStatistics",
    "UnitGroups",
    "make_backend",
]


def make_backend(device: str, dtype: DTypeLike = np.float32) -> Backend:
    """Return a new backend for a value of the ``device`` parameter."""
    return CpuBackend(dtype) if device == "cpu" else TorchBackend(device, dtype)
