"""Factor the centered, preconditioned gradient as a matrix product.

Centering and preconditioning would make the lower states dense and non-binary, which
disables the sparse and lookup-table GEMM methods. So the left factor holds the raw
states, followed by correction rows: the offsets and the preconditioner's directions.
The matching rows of the right factor, and the bias updates, are linear combinations
of the other rows.
"""

import numpy as np

from skdeep._backends.cpu import simd
from skdeep._backends.cpu.gemm.microkernels import add_float_tile
from skdeep._backends.cpu.jit.compiler import jit_inline, jit_kernel, jit_subroutine
from skdeep._backends.cpu.jit.target import (
    BLOCK_BYTES,
    BLOCK_DEPTH,
    MAX_INT8,
    REGISTER_BYTES,
    TILE_BYTES,
    TILE_ROWS,
)
from skdeep._backends.cpu.kernels.random import hash_uniform
from skdeep._backends.cpu.kernels.updates import add_scaled, dot
from skdeep._backends.cpu.thread_pool.pool import WorkQueue, parallel_for
from skdeep._backends.reference import Array

type Layer = tuple[Array, Array, Array, Array]  # the first fields of `LayerStatistics`
type Pair = tuple[Array, Array]
type Rates = tuple[float, float, float]  # weights, lower bias, upper bias
type Quantization = tuple[float, int]  # the scale (zero to disable) and the RNG key

_TASK_ROWS = 2 * TILE_ROWS
_UPPER_BIAS, _LOWER_BIAS = -2, -1  # rows of the coefficient matrix


@jit_subroutine
def _copy(target: Array, values: Array) -> None:
    for i in range(len(target)):
        target[i] = values[i]


@jit_subroutine
def _get_rank(preconditioner: Array) -> int:
    """Return the row count, excluding trailing zero rows."""
    rank = len(preconditioner)
    while rank and dot(preconditioner[rank - 1], preconditioner[rank - 1]) == 0:
        rank -= 1
    return rank


@jit_inline
def _center(state: Array, layer: Layer, rank: int, factor: float, out: Array) -> None:
    """Write ``factor`` times the centered and preconditioned ``state``."""
    (_, _, offsets, preconditioner), real = layer, out.dtype.type
    for i in range(len(out)):
        out[i] = real(factor) * (state[i] - offsets[i])
    for d in range(rank):
        add_scaled(out, -dot(out, preconditioner[d]), preconditioner[d])


@jit_inline
def _round_stochastically(values: Array, scale: float, uniform: np.float32) -> None:
    """Round ``values`` without bias to int8 multiples of ``scale``."""
    real = values.dtype.type
    inverse, limit = real(1 / scale), real(MAX_INT8)
    for i in range(len(values)):
        level = np.floor(values[i] * inverse + real(uniform))
        level = limit if level > limit else level
        values[i] = real(scale) * (-limit if level < -limit else level)


@jit_subroutine
def _factor_rows(
    task_index: int,
    _: int,
    below: Layer,
    above: Layer,
    upper_rank: int,
    state_weights: Array,
    rates: Rates,
    quantization: Quantization,
    factors: Pair,
    basis: Array,
    projections: Array,
    offset_dots: Array,
    coefficients: Array,
) -> None:
    (rate, lower_rate, upper_rate), (scale, key) = rates, quantization
    (left, right), row_count, state_count = factors, len(below[0]), len(state_weights)
    start = task_index * _TASK_ROWS
    stop = min(start + _TASK_ROWS, state_count)
    for row in range(start, stop):
        lower = below[0][row] if row < row_count else below[1][row - row_count]
        upper = above[0][row] if row < row_count else above[1][row - row_count]
        state, step = left[row], right[row]
        _copy(state, lower)
        _center(upper, above, upper_rank, rate * state_weights[row], step)
        if scale:
            _round_stochastically(step, scale, hash_uniform(key, row))
        correction = dot(step, above[2])
        coefficients[_LOWER_BIAS, row] = lower_rate * state_weights[row] - correction
    for row in range(start, stop, TILE_ROWS):
        for d in range(0, len(offset_dots), TILE_BYTES // left.itemsize):
            states = left[:stop], row, 0
            add_float_tile((projections, row, d), states, (basis, 0, d), len(basis))
    for row in range(start, stop):
        # The dot product of the centered, preconditioned state with the offsets.
        overlap = projections[row, 0] - offset_dots[0]
        coefficients[0, row] = -1
        for d in range(1, len(offset_dots)):
            projection = projections[row, d] - offset_dots[d]
            coefficients[d, row] = -projection
            overlap -= projection * offset_dots[d]
        coefficients[_UPPER_BIAS, row] = (upper_rate / rate if rate else 0) - overlap


@jit_inline
def _count_panels(matrix: Array) -> int:
    return -(-matrix.shape[1] * matrix.itemsize // BLOCK_BYTES)


@jit_subroutine
def _combine_rows(
    task_index: int,
    worker_index: int,
    coefficients: Array,
    factors: Pair,
    biases: Pair,
    workspace: Array,
) -> None:
    """Write a panel of the right factor's corrections and upper bias, or lower bias."""
    (left, right), (lower_bias, upper_bias) = factors, biases
    depth, correction_count = coefficients.shape[1], len(coefficients) - 2
    state_count, sums = depth - correction_count, workspace[worker_index]
    length, lower_panel = sums.shape[1], task_index - _count_panels(right)
    if lower_panel >= 0:
        column = lower_panel * length
        width, total = min(length, len(lower_bias) - column), simd.broadcast(0, sums)
        for k in range(0, depth, BLOCK_DEPTH):
            mask = ~np.uint64(0) >> np.uint64(max(k + BLOCK_DEPTH - depth, 0))
            weights, rows = (coefficients, correction_count + 1, k), (left, k, column)
            count = -(-width * left.itemsize // REGISTER_BYTES)
            total = simd.add_masked_product(total, mask, weights, rows, count)
        simd.store((sums, 0, 0), total)
        add_scaled(lower_bias[column : column + width], 1.0, sums[0])
        return
    column = task_index * length
    width = min(length, len(upper_bias) - column)
    for d in range(correction_count + TILE_ROWS):
        simd.store((sums, d, 0), simd.broadcast(0, sums))
    for j in range(0, width, TILE_BYTES // right.itemsize):
        for d in range(0, correction_count + 1, TILE_ROWS):
            rows = right, 0, column + j
            add_float_tile((sums, d, j), (coefficients, d, 0), rows, state_count)
    for d in range(correction_count):
        simd.store_partial(
            (right, state_count + d, column), simd.load((sums, d, 0)), width
        )
    add_scaled(upper_bias[column : column + width], 1.0, sums[correction_count])


@jit_kernel
def factor_gradient(
    queue: WorkQueue,
    workspace: Array,
    below: Layer,
    above: Layer,
    biases: Pair,
    state_weights: Array,
    rates: Rates,
    quantization: Quantization,
    factors: Pair,
) -> int:
    """Update ``biases``, and write ``factors``, whose ``left.T @ right`` is the step.

    Return the number of rows written to each factor. Whole tiles are read from them,
    so a vector block of their memory must follow those rows.
    """
    (_, _, offsets, preconditioner), (left, right) = below, factors
    state_count, correction_count = len(state_weights), 1 + _get_rank(preconditioner)
    depth = state_count + correction_count
    scratch = np.empty((correction_count + 3, depth), left.dtype)
    offset_dots, coefficients = scratch[0, :correction_count], scratch[1:]
    width = correction_count + -correction_count % (TILE_BYTES // left.itemsize)
    padded = np.zeros((len(offsets) + state_count + TILE_ROWS, width), left.dtype)
    basis, projections = padded[: len(offsets)], padded[len(offsets) :]
    for d in range(correction_count):
        direction = left[state_count + d]
        _copy(direction, preconditioner[d - 1] if d else offsets)
        _copy(basis[:, d], direction)
        offset_dots[d] = dot(direction, offsets)
    inputs = below, above, _get_rank(above[3]), state_weights, rates, quantization
    outputs = factors, basis, projections, offset_dots, coefficients
    parallel_for(queue, -(-state_count // _TASK_ROWS), _factor_rows, inputs + outputs)
    bias_terms = coefficients[_LOWER_BIAS]
    for d in range(correction_count):
        bias_terms[state_count + d] = dot(bias_terms[:state_count], coefficients[d])
    task_count = _count_panels(left) + _count_panels(right)
    arguments = coefficients, factors, biases, workspace
    parallel_for(queue, task_count, _combine_rows, arguments)
    return depth
