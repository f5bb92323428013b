"""Partition the left operand into blocks, and pack each for its fastest method.

A sparse block skips its zeros, and a dense block uses the tile microkernel. Where
reordering is allowed, a binary block uses lookup tables. Where quantization is too, the
tables hold integers, and a block of probabilities uses int8 arithmetic.
"""

from typing import NamedTuple

import numpy as np

from skdeep._backends.cpu import simd
from skdeep._backends.cpu.gemm import quantization
from skdeep._backends.cpu.gemm.lookup_tables import split_mask
from skdeep._backends.cpu.jit.compiler import jit_inline, jit_subroutine
from skdeep._backends.cpu.jit.target import (
    BLOCK_BYTES,
    BLOCK_DEPTH,
    DOT4_INTRINSIC,
    HAS_INT8_DOT,
    MAX_INT8,
    TILE_ROWS,
)

# The methods; the first three use masks. VERY_SPARSE reads the right operand in place.
SPARSE, VERY_SPARSE, BINARY, DENSE, INT8, EMPTY = range(6)
BLOCK_ROWS, BLOCK_WORDS = 64 * TILE_ROWS, BLOCK_DEPTH // 4

# Cycles for one vector block of the output: per row, per inner index and per entry.
type Costs = tuple[float, float, float]
_SPARSE_COSTS, _DENSE_COSTS = (20.0, 0.0, 6.0), (20.0, 0.0, 4.0)
_FLOAT_TABLE_COSTS, _INT16_TABLE_COSTS = (20.0, 45.0, 1.1), (12.0, 25.0, 0.5)
_INT8_COSTS = 20.0, 15.0, 1.1 if DOT4_INTRINSIC else 2.2
_MAX_VERY_SPARSE_PER_COLUMN, _MIN_DENSE_DEPTH = 3, 4


class PackedOperand(NamedTuple):
    """The left operand, with the method and the packed form of each block."""

    values: np.ndarray
    quantized_depth: int  # columns before it may be quantized; no block spans it
    methods: np.ndarray  # (row blocks, column blocks)
    masks: np.ndarray  # (2 * column blocks, rows): nonzero masks, or their `split_mask`
    words: np.ndarray  # (rows, words of four int8)


@jit_inline
def count_blocks(depth: int) -> int:
    return -(-depth // BLOCK_DEPTH)


@jit_inline
def get_block_span(block: int, quantized_depth: int, depth: int) -> tuple[int, int]:
    """Return a block's start and length along the inner dimension."""
    index = block - count_blocks(quantized_depth)
    start = block * BLOCK_DEPTH if index < 0 else quantized_depth + index * BLOCK_DEPTH
    return start, min(BLOCK_DEPTH, (quantized_depth if index < 0 else depth) - start)


@jit_inline
def _estimate_cost(costs: Costs, height: int, depth: int, entry_count: int) -> float:
    return costs[0] * height + costs[1] * depth + costs[2] * entry_count


@jit_inline
def _select_method(
    height: int, depth: int, nonzero_count: int, is_binary: bool, can_quantize: bool
) -> int:
    if not nonzero_count:
        return EMPTY
    padded_size = -(-height // TILE_ROWS) * TILE_ROWS * depth
    sparse_cost = _estimate_cost(_SPARSE_COSTS, height, depth, nonzero_count)
    dense_cost = _estimate_cost(_DENSE_COSTS, height, depth, padded_size)
    if is_binary or (can_quantize and HAS_INT8_DOT):
        table_costs = _INT16_TABLE_COSTS if can_quantize else _FLOAT_TABLE_COSTS
        costs = table_costs if is_binary else _INT8_COSTS
        cost = _estimate_cost(costs, height, depth, padded_size)
        if cost < min(sparse_cost, dense_cost):
            return BINARY if is_binary else INT8
    if nonzero_count <= _MAX_VERY_SPARSE_PER_COLUMN * depth:
        return VERY_SPARSE
    return SPARSE if sparse_cost < dense_cost or depth < _MIN_DENSE_DEPTH else DENSE


@jit_subroutine
def pack_block(
    task_index: int,
    _: int,
    left: np.ndarray,
    is_transposed: bool,
    can_reorder: bool,
    quantized_depth: int,
    scale: float | None,
    outputs: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Select a block's method, and write its masks or words (transposed like left)."""
    methods, masks, words = outputs
    row_block, block = divmod(task_index, methods.shape[1])
    top, length = row_block * BLOCK_ROWS, BLOCK_BYTES // left.itemsize
    height = min(BLOCK_ROWS, masks.shape[1] - top)
    total_depth = left.shape[0 if is_transposed else 1]
    start, depth = get_block_span(block, quantized_depth, total_depth)
    i0, j0 = (start, top) if is_transposed else (top, start)
    row_count, width = (depth, height) if is_transposed else (height, depth)
    nonzero_count, is_binary, can_quantize = 0, can_reorder, start < quantized_depth
    for j in range(0, width, length):
        origin, count = (left, i0, j0 + j), min(length, width - j)
        summary = quantization.summarize(origin, row_count, count)
        nonzero_count += summary[0]
        is_binary &= summary[1]
        can_quantize &= summary[2]
    method = _select_method(height, depth, nonzero_count, is_binary, can_quantize)
    methods[row_block, block] = method

    if scale is not None:  # otherwise numba prunes this branch, which needs float32
        factor, word = float(MAX_INT8), block * BLOCK_WORDS
        if method == INT8 and is_transposed:
            factors = simd.broadcast(factor, left)
            for row in range(top, top + height, length):
                target, source = (words, word, row), (left, start, row)
                count = min(length, top + height - row)
                quantization.quantize_columns(target, source, depth, count, factors)
        elif method == INT8:
            for row in range(top, top + height):
                target, source = (words, row, word), (left, row, start)
                quantization.quantize_row(target, source, depth, factor)
    row_masks, odd_masks = masks[2 * block, top:], masks[2 * block + 1, top:]
    if method < DENSE and is_transposed:
        for k in range(depth):
            entries, bit = left[start + k, top:], np.uint64(1) << np.uint64(k)
            lower_bits = bit - np.uint64(1)
            for i in range(height):
                new_bit = bit if entries[i] != 0 else np.uint64(0)
                row_masks[i] = row_masks[i] & lower_bits | new_bit
    elif method < DENSE:
        for i in range(height):
            row_masks[i] = simd.get_nonzero_mask((left, top + i, start), depth)
    for i in range(height if method == BINARY else 0):
        row_masks[i], odd_masks[i] = split_mask(row_masks[i])
