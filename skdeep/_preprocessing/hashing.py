"""Hash rows, and count the distinct ones in fixed memory (a k-minimum-values sketch).

`partial_fit` may receive new rows indefinitely, or the same few rows repeatedly. Only
in the second case can the model overfit.
"""

from functools import cache

import numpy as np
from scipy import sparse

from skdeep._preprocessing.arrays import has_missing_values, iter_blocks
from skdeep._typing import Matrix

_SKETCH_SIZE = 256  # the relative error of the count is about 6%
_HASH_MULTIPLIER = np.uint32(2654435761)


@cache
def _get_direction(width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(width)


def _mix_bits(bits: np.ndarray) -> np.ndarray:
    """Map the bit patterns of floats uniformly to the range of uint32."""
    bits = bits * _HASH_MULTIPLIER
    return (bits ^ (bits >> 15)) * _HASH_MULTIPLIER


def project_rows(rows: Matrix) -> np.ndarray:
    """Return a random projection of each row, which is unlikely to equal another's."""
    direction = _get_direction(rows.shape[1])
    values = rows if isinstance(rows, np.ndarray) else rows.data
    if has_missing_values(rows):
        values = np.where(np.isnan(values), np.pi, values)
    if isinstance(rows, np.ndarray):  # BLAS would leave its threads spinning
        return np.einsum("ij,j", np.ascontiguousarray(values), direction)
    return sparse.csr_array((values, rows.indices, rows.indptr), rows.shape) @ direction


def update_sketch(sketch: np.ndarray | None, X: Matrix) -> np.ndarray:
    """Return the smallest hashes among ``sketch`` and the rows of ``X``."""
    sketch = np.zeros(0, np.uint32) if sketch is None else sketch
    for block in iter_blocks(*X.shape):
        with np.errstate(over="ignore", invalid="ignore"):
            # Rounding to float32 removes the dependence on the order of summation.
            projections = project_rows(X[block]).astype(np.float32)
        hashes = _mix_bits(projections.view(np.uint32))
        sketch = np.union1d(sketch, hashes)[:_SKETCH_SIZE]
    return sketch


def estimate_distinct_count(sketch: np.ndarray) -> float:
    if len(sketch) < _SKETCH_SIZE:
        return len(sketch)
    return (_SKETCH_SIZE - 1) * 2**32 / float(sketch[-1])
