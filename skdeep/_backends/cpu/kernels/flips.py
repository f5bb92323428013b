"""The probability ratios of single-unit flips, for exact pseudo-likelihood.

Adding d to a hidden unit's field multiplies its factor 1 + exp(field) by
P(0) + P(1) exp(d). With exp(weights) and exp(-weights) tabulated once for many rows,
a flip costs one multiply-add and one multiplication for each weight.
"""

import numpy as np

from skdeep._backends.cpu import simd
from skdeep._backends.cpu.jit.compiler import jit_subroutine
from skdeep._backends.cpu.jit.target import BLOCK_BYTES
from skdeep._backends.cpu.kernels.elementwise import clipped_exp
from skdeep._backends.cpu.thread_pool.pool import jit_parallel
from skdeep._backends.reference import Array

_TASK_ROWS, _TASK_COLUMNS = 256, BLOCK_BYTES // 8
_CHUNK_SIZE = 32  # hidden units whose tables fit the L1 cache
# One chunk may change a log-ratio by _MAX_LOG_CHANGE. From _MIN_RATIO, that cannot
# reach the subnormal range, where precision would be lost silently.
_MAX_LOG_CHANGE, _MIN_RATIO = 300, 1e-170


@jit_subroutine
def _build_tables(weights: Array, tables: Array) -> None:
    """Write two rows for each hidden unit: exp(weights) and exp(-weights)."""
    width, unit_count = weights.shape
    for i in range(_TASK_COLUMNS):
        l1_norm = 0.0
        for j in range(unit_count):
            tables[2 * j, i] = weights[i, j] if i < width else 0.0
            l1_norm += abs(tables[2 * j, i])
        if not l1_norm < _MAX_LOG_CHANGE:
            tables[0, i] = np.nan
    for j in range(unit_count):
        exponentials, reciprocals = tables[2 * j], tables[2 * j + 1]
        for i in range(_TASK_COLUMNS):
            exponentials[i] = clipped_exp(exponentials[i])
        for i in range(_TASK_COLUMNS):
            reciprocals[i] = 1 / exponentials[i]


@jit_subroutine
def _multiply_hidden_factors(
    visible: Array,
    weights: Array,
    p0: Array,
    p1: Array,
    column: int,
    tables: Array,
    ratios: Array,
) -> None:
    """Multiply one vector block of each row of ``ratios`` by every hidden factor."""
    width, hidden_count = weights.shape
    for start in range(0, hidden_count, _CHUNK_SIZE):
        unit_count = min(_CHUNK_SIZE, hidden_count - start)
        _build_tables(weights[:, start : start + unit_count], tables)
        for row in range(len(ratios)):
            mask = simd.get_nonzero_mask((visible, row, column), width)
            total = simd.load_partial((ratios, row, column), width)
            for j in range(unit_count):
                reciprocals = simd.load((tables, 2 * j + 1, 0))
                factors = simd.select(mask, reciprocals, simd.load((tables, 2 * j, 0)))
                intercept, slope = p0[row, start + j], p1[row, start + j]
                total = simd.multiply_affine(total, intercept, slope, factors)
            simd.store_partial((ratios, row, column), total, width)
            stored = ratios[row, column : column + width]
            for i in range(width):
                stored[i] = stored[i] if stored[i] > _MIN_RATIO else np.nan


@jit_subroutine
def _finalize_row(
    visible: Array, weights: Array, bias: Array, p0: Array, p1: Array, ratios: Array
) -> None:
    """Recompute fractional entries, which the tables do not cover; apply ``bias``."""
    for i in range(len(ratios)):
        if visible[i] * (1 - visible[i]):
            delta, product, minimum = 1 - 2 * visible[i], 1.0, 1.0
            for j in range(len(p0)):
                factor = p0[j] + p1[j] * clipped_exp(delta * weights[i, j])
                product *= factor
                minimum *= factor if factor < 1 else 1.0
            ratios[i] = product if minimum > _MIN_RATIO and ratios[i] > 0 else np.nan
    for i in range(len(ratios)):
        factor = clipped_exp((1 - 2 * visible[i]) * bias[i])
        ratios[i] *= factor if abs(bias[i]) < _MAX_LOG_CHANGE else np.nan


@jit_subroutine
def _count_tasks(out: Array) -> int:
    return -(-len(out) // _TASK_ROWS) * -(-out.shape[1] // _TASK_COLUMNS)


@jit_parallel(_count_tasks)
def compute_flip_ratios(
    task_index: int,
    worker_index: int,
    out: Array,
    visible: Array,
    weights: Array,
    bias: Array,
    p0: Array,
    p1: Array,
    scratch: Array,
) -> None:
    """Multiply ``out`` by p(row with one unit flipped) / p(row), in float64.

    ``p0`` and ``p1`` are the probabilities that each hidden unit is 0 and 1. A ratio
    outside the range of this algorithm is NaN, infinite or near zero.
    """
    row_block, column_block = divmod(task_index, -(-len(bias) // _TASK_COLUMNS))
    top, column = row_block * _TASK_ROWS, column_block * _TASK_COLUMNS
    rows, columns = slice(top, top + _TASK_ROWS), slice(column, column + _TASK_COLUMNS)
    panel, biases, tables = weights[columns], bias[columns], scratch[worker_index]
    _multiply_hidden_factors(
        visible[rows], panel, p0[rows], p1[rows], column, tables, out[rows]
    )
    for row in range(top, min(top + _TASK_ROWS, len(out))):
        states, ratios = visible[row, columns], out[row, columns]
        _finalize_row(states, panel, biases, p0[row], p1[row], ratios)
