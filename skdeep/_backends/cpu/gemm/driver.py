"""The GEMM driver, with a fused epilogue for the logistic function and sampling."""

from functools import cache

import numpy as np
from numba import from_dtype, types

from skdeep._backends.cpu import simd
from skdeep._backends.cpu.gemm import packing
from skdeep._backends.cpu.gemm.panels import SUMS, accumulate_panel
from skdeep._backends.cpu.jit.compiler import Kernel, jit_kernel, jit_subroutine
from skdeep._backends.cpu.jit.target import BLOCK_BYTES, REGISTER_BYTES, TILE_ROWS
from skdeep._backends.cpu.kernels.elementwise import apply_logistic_inplace
from skdeep._backends.cpu.kernels.random import fill_bernoulli
from skdeep._backends.cpu.thread_pool.pool import WorkQueue, parallel_for
from skdeep._backends.reference import Array

# A non-negative epilogue is an RNG key: apply the logistic function, and then sample.
IDENTITY, LOGISTIC = -2, -1

_MIN_TASK_ROWS = 4 * TILE_ROWS


@jit_subroutine
def _compute_panel(
    task_index: int,
    worker_index: int,
    workspace: Array,
    left: packing.PackedOperand,
    right: Array,
    is_transposed: bool,
    bias: Array,
    out: Array,
    epilogue: int,
    scale: float | None,
    task_rows: int,
) -> None:
    scratch = workspace[worker_index]
    row_count, column_count = len(left.values), out.shape[1]
    length = BLOCK_BYTES // out.itemsize
    chunk_length = simd.INTERLEAVE_COUNT * REGISTER_BYTES // out.itemsize
    panel, row_block = divmod(task_index, -(-row_count // task_rows))
    top, column = row_block * task_rows, panel * length
    height, width = min(task_rows, row_count - top), min(length, column_count - column)
    rows, columns = (top, height), (column, width)
    accumulate_panel(scratch, left, right, is_transposed, bias, rows, columns, scale)
    for row in range(top, top + height):
        index = SUMS + row - top
        sums = scratch, index, 0
        values = scratch[index, : width + -width % chunk_length]
        bias_row = bias, min(row, len(bias) - 1), column
        total = simd.add(simd.load(sums), simd.load_partial(bias_row, width))
        if epilogue != IDENTITY:
            simd.store(sums, total)
            apply_logistic_inplace(values)
            total = simd.load(sums)
        simd.store_partial((out, row, column), total, width)
        if epilogue >= 0:
            fill_bernoulli(values, values, epilogue, row * column_count + column)
            simd.store_partial((out, row_count + row, column), simd.load(sums), width)


def _run_gemm(
    queue: WorkQueue,
    workspace: Array,
    left: Array,
    is_left_transposed: bool,
    right: Array,
    is_right_transposed: bool,
    bias: Array,
    out: Array,
    epilogue: int,
    can_reorder: bool,
    quantized_depth: int,
    scale: float | None,
) -> None:
    values = left.T if is_left_transposed else left
    row_count, depth = values.shape
    quantized_count = packing.count_blocks(quantized_depth)
    block_count = quantized_count + packing.count_blocks(depth - quantized_depth)
    task_rows, word_count = packing.BLOCK_ROWS, quantized_count * packing.BLOCK_WORDS
    methods = np.empty((-(-row_count // task_rows), block_count), np.int32)
    masks = np.empty((2 * block_count, row_count), np.uint64)
    # Transposed words are written in whole vector blocks, so they need padding.
    padded = word_count, row_count + BLOCK_BYTES
    words = np.empty(
        padded if is_left_transposed else (row_count, word_count), np.int32
    )
    outputs = methods, masks, words
    job = left, is_left_transposed, can_reorder, quantized_depth, scale, outputs
    parallel_for(queue, methods.size, packing.pack_block, job)
    word_rows = words[:, :row_count].T if is_left_transposed else words
    packed = packing.PackedOperand(values, quantized_depth, methods, masks, word_rows)

    panel_count = -(-out.shape[1] * out.itemsize // BLOCK_BYTES)
    task_count = panel_count * len(methods)
    while task_count < len(queue) and task_rows > _MIN_TASK_ROWS:
        task_rows //= 2
        task_count = panel_count * -(-row_count // task_rows)
    operands = workspace, packed, right, is_right_transposed, bias, out
    options = epilogue, scale, task_rows
    parallel_for(queue, task_count, _compute_panel, operands + options)


@cache
def compile_gemm(dtype: np.dtype) -> Kernel:
    """Compile ``out = epilogue(left @ right + bias)`` for ``dtype``.

    No dimension may be zero. ``bias`` has one row or every row, and may be ``out``.
    With sampling, ``out`` has twice the rows: the means, and then the samples.

    Lookup tables need ``can_reorder``. The first ``quantized_depth`` inner indices may
    be quantized. ``scale`` is None unless ``dtype`` is float32; if nonzero, those rows
    of ``right`` are int8 multiples of it.
    """
    element, integer, flag = from_dtype(dtype), types.int64, types.boolean
    matrix = types.Array(element, 2, "C", readonly=True)
    buffers = integer[:, ::1], element[:, :, ::1]
    operands = matrix, flag, matrix, flag, matrix, element[:, ::1]
    scale = types.float64 if dtype == np.float32 else types.none
    return jit_kernel(_run_gemm, (*buffers, *operands, integer, flag, integer, scale))
