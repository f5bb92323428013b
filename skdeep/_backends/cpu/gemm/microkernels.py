"""GEMM microkernels for floats and packed int8, with a tile of sums in registers.

As in `simd`, each operation has a Python definition and an LLVM lowering.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from skdeep._backends.cpu.gemm.quantization import emit_dequantize_add
from skdeep._backends.cpu.jit import llvm, target
from skdeep._backends.cpu.jit.llvm import I64, CallSite, register_lowering
from skdeep._backends.cpu.jit.target import TILE_BYTES, TILE_REGISTERS, TILE_ROWS
from skdeep._backends.cpu.simd import Location, get_submatrix

type Tile = list[list[ir.Value]]  # indexed by row and register


def _get_tile_rows(left: Location, depth: int) -> np.ndarray:
    """Return TILE_ROWS rows of ``left``, repeating the last row of the matrix."""
    rows = get_submatrix(left, TILE_ROWS, depth)
    return rows[np.arange(TILE_ROWS).clip(max=len(rows) - 1)]


def add_float_tile(sums: Location, left: Location, right: Location, depth: int) -> None:
    """Add ``left @ right`` to ``sums``, in the order of the inner dimension."""
    width, rows = TILE_BYTES // sums[0].itemsize, _get_tile_rows(left, depth)
    for k, terms in enumerate(get_submatrix(right, depth, width)):
        get_submatrix(sums, TILE_ROWS, len(terms))[...] += rows[:, k, None] * terms


def add_int8_tile(
    sums: Location, left: Location, right: Location, depth: int, scales: Location
) -> None:
    """Add ``scales * (left @ right)`` to ``sums``; ``depth`` counts packed words.

    ``left`` must be in [0, 127], and ``right`` in [-127, 127].
    """
    width = TILE_BYTES // 4
    rows = _get_tile_rows(left, depth).copy().view(np.int8).reshape(-1, depth, 4)
    columns = get_submatrix(right, depth, width).view(np.int8).reshape(depth, width, 4)
    dots = np.einsum("ikb,kjb->ij", rows, columns, dtype=np.int32)
    get_submatrix(sums, TILE_ROWS, width)[...] += dots * get_submatrix(scales, 1, width)


def _get_sum_pointers(call: CallSite) -> Tile:
    return [call.get_pointers(0, TILE_REGISTERS, I64(row)) for row in range(TILE_ROWS)]


def _emit_inner_loop(call: CallSite, initial: Tile, multiply_add: Callable) -> Tile:
    """Accumulate ``multiply_add(left, right, total)`` over the inner dimension."""
    builder, (_, left, _, depth, *_) = call.builder, call.arguments
    matrix, top, _ = cgutils.unpack_tuple(builder, left)
    array = call.context.make_array(call.signature.args[1][0])
    row_count = builder.extract_value(array(call.context, builder, matrix).shape, 0)
    height = builder.sub(row_count, top)
    offsets = [call.clamp_index(I64(row), height) for row in range(TILE_ROWS)]
    totals = [[*map(call.allocate, row)] for row in initial]
    with cgutils.for_range(builder, depth) as loop:
        terms = [*map(call.load, call.get_pointers(2, TILE_REGISTERS, loop.index))]
        for offset, row in zip(offsets, totals, strict=True):
            factor = call.load(call.get_pointer(1, 1, offset, loop.index))
            factor = call.broadcast(factor, call.count_lanes(2))
            for total, term in zip(row, terms, strict=True):
                call.accumulate(total, multiply_add, factor, term)
    return [[*map(builder.load, row)] for row in totals]


@register_lowering(add_float_tile, lambda sums, left, right, depth: types.void)
def _lower_add_float_tile(call: CallSite) -> None:
    pointers = _get_sum_pointers(call)
    initial = [[*map(call.load, row)] for row in pointers]
    totals = _emit_inner_loop(call, initial, partial(call.apply, "fmuladd"))
    for total, pointer in zip(chain(*totals), chain(*pointers), strict=True):
        call.store(total, pointer)


@register_lowering(add_int8_tile, lambda sums, left, right, depth, scales: types.void)
def _lower_add_int8_tile(call: CallSite) -> None:
    words = ir.VectorType(llvm.I32, target.REGISTER_BYTES // 4)
    shorts = ir.VectorType(llvm.I16, target.REGISTER_BYTES // 2)

    def multiply_add(left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
        operands = call.reinterpret(left, llvm.I8), call.reinterpret(right, llvm.I8)
        if target.DOT4_INTRINSIC:
            return call.call_intrinsic(target.DOT4_INTRINSIC, words, total, *operands)
        pairs = call.call_intrinsic(target.DOT2_INTRINSIC, shorts, *operands)
        ones = llvm.full_like(pairs, 1)
        dots = call.call_intrinsic(target.PAIR_SUM_INTRINSIC, words, pairs, ones)
        return call.builder.add(total, dots)

    zeros = [[words(None)] * TILE_REGISTERS] * TILE_ROWS
    totals = _emit_inner_loop(call, zeros, multiply_add)
    scales = [*map(call.load, call.get_pointers(4, TILE_REGISTERS))]
    for row, pointers in zip(totals, _get_sum_pointers(call), strict=True):
        for total, scale, pointer in zip(row, scales, pointers, strict=True):
            emit_dequantize_add(call, total, scale, pointer)
