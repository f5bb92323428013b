"""Quantize GEMM operands to int8, packed four to a word along the inner dimension.

As in `simd`, each operation has a Python definition and an LLVM lowering.
"""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from skdeep._backends.cpu.jit import llvm
from skdeep._backends.cpu.jit.llvm import I32, I64, CallSite, register_lowering
from skdeep._backends.cpu.jit.target import BLOCK_BYTES, BLOCK_DEPTH, BLOCK_REGISTERS
from skdeep._backends.cpu.simd import Location, get_submatrix, load_partial

_BLOCK_LENGTH = BLOCK_BYTES // 4
_ROUNDING_BIAS = 1.5 * 2**23  # adding it rounds a float32 into the low mantissa bits
_MIN_MAGNITUDE = 1e-30  # of a column; keeps the reciprocal finite
_PREFETCH_DISTANCE = 8  # rows
_SUMMARY = types.Tuple((types.int64, types.boolean, types.boolean))


def _round_to_int8(values: np.ndarray) -> np.ndarray:
    return np.rint(np.nan_to_num(values)).astype(np.int8, order="C")


def emit_quantize(call: CallSite, values: ir.Value, factors: ir.Value) -> ir.Value:
    """Return int32 lanes whose low 16 bits are the rounded ``values * factors``."""
    biased = call.apply(
        "fmuladd", values, factors, llvm.full_like(values, _ROUNDING_BIAS)
    )
    return call.builder.bitcast(biased, ir.VectorType(I32, values.type.count))


def emit_dequantize_add(
    call: CallSite, integers: ir.Value, scales: ir.Value, pointer: ir.Value
) -> None:
    """Add ``scales * integers`` to the floats at ``pointer``."""
    values = call.builder.sitofp(integers, scales.type)
    call.store(call.apply("fmuladd", scales, values, call.load(pointer)), pointer)


def summarize(source: Location, row_count: int, width: int) -> tuple[int, bool, bool]:
    """Return the nonzero count, and whether all entries are binary and in [0, 1]."""
    entries = get_submatrix(source, row_count, width)
    is_binary, is_bounded = np.isin(entries, (0, 1)), (entries >= 0) & (entries <= 1)
    return int(np.count_nonzero(entries)), bool(is_binary.all()), bool(is_bounded.all())


@register_lowering(summarize, lambda source, row_count, width: _SUMMARY)
def _lower_summarize(call: CallSite) -> ir.Value:
    builder, (_, row_count, width) = call.builder, call.arguments
    bit_width = call.signature.args[0][0].dtype.bitwidth
    vector = ir.VectorType(ir.IntType(bit_width), call.count_lanes(0))
    counts, flags = call.allocate(vector(None)), call.allocate(vector(None))
    with cgutils.for_range(builder, row_count) as loop:
        call.prefetch(0, builder.add(loop.index, I64(_PREFETCH_DISTANCE)))
        for values in call.load_block(0, width, loop.index):
            is_nonzero = builder.fcmp_unordered("!=", values, values.type(None))
            call.accumulate(counts, builder.add, builder.zext(is_nonzero, vector))
            # x - x * x is zero for binary x. Outside [0, 1], a top-two bit is set.
            variance = call.apply("fmuladd", builder.fneg(values), values, values)
            call.accumulate(flags, builder.or_, builder.bitcast(variance, vector))

    def reduce_lanes(operation: str, variable: ir.Value) -> ir.Value:
        name = llvm.format_intrinsic_name(f"vector.reduce.{operation}", vector)
        return call.call_intrinsic(name, vector.element, builder.load(variable))

    count = builder.zext(reduce_lanes("add", counts), I64)
    flag = reduce_lanes("or", flags)
    is_binary = builder.icmp_unsigned("==", flag, flag.type(0))
    is_bounded = builder.icmp_unsigned("<", flag, flag.type(1 << bit_width - 2))
    return call.context.make_tuple(builder, _SUMMARY, [count, is_binary, is_bounded])


def quantize_row(target: Location, source: Location, depth: int, factor: float) -> None:
    """Pack ``depth`` entries of a row times ``factor``, zero-padded to a block."""
    values = np.pad(get_submatrix(source, 1, depth)[0], (0, BLOCK_DEPTH - depth))
    words = _round_to_int8(np.float32(factor) * values).view(np.int32)
    get_submatrix(target, 1, len(words))[...] = words


@register_lowering(quantize_row, lambda target, source, depth, factor: types.void)
def _lower_quantize_row(call: CallSite) -> None:
    values = call.load_masked(call.get_pointer(1, BLOCK_DEPTH), call.arguments[2])
    factor = call.builder.fptrunc(call.arguments[3], ir.FloatType())
    integers = emit_quantize(call, values, call.broadcast(factor, BLOCK_DEPTH))
    packed = call.builder.trunc(integers, ir.VectorType(llvm.I8, BLOCK_DEPTH))
    call.store(packed, call.get_pointer(0, BLOCK_DEPTH // 4))


def quantize_columns(
    target: Location, source: Location, depth: int, width: int, factors: np.ndarray
) -> None:
    """Pack ``depth`` rows times ``factors`` along the columns, zero-padded to words."""
    matrix, row, column = source
    rows = [load_partial((matrix, row + k, column), width) for k in range(depth)]
    values = np.pad(rows * factors, [(0, -depth % 4), (0, 0)])
    packed = _round_to_int8(values.reshape(-1, 4, _BLOCK_LENGTH).swapaxes(1, 2))
    words = packed.view(target[0].dtype)[..., 0]
    get_submatrix(target, len(words), _BLOCK_LENGTH)[...] = words


@register_lowering(
    quantize_columns, lambda target, source, depth, width, factors: types.void
)
def _lower_quantize_columns(call: CallSite) -> None:
    builder, (_, _, depth, width, block) = call.builder, call.arguments
    factors = call.split(block)
    with cgutils.for_range_slice(builder, I64(0), depth, I64(4)) as (start, index):
        # Rows past `depth` repeat the last row, and their bytes are masked out.
        rows = [call.clamp_index(builder.add(start, I64(i)), depth) for i in range(4)]
        blocks = [call.load_block(1, width, row) for row in rows]
        padding = builder.sub(builder.add(start, I64(3)), rows[3])
        mask = builder.lshr(I32(-1), builder.trunc(builder.mul(padding, I64(8)), I32))
        mask = call.broadcast(mask, call.count_lanes(1))
        pointers = call.get_pointers(0, BLOCK_REGISTERS, index)
        for pointer, factor, *registers in zip(pointers, factors, *blocks, strict=True):
            word = mask.type(None)
            for i, values in enumerate(registers):
                integers = emit_quantize(call, values, factor)
                byte = builder.and_(integers, llvm.full_like(mask, 255))
                word = builder.or_(word, builder.shl(byte, llvm.full_like(mask, 8 * i)))
            call.store(builder.and_(word, mask), pointer)


def find_max_magnitudes(source: Location, depth: int) -> np.ndarray:
    """Return each column's maximum magnitude over ``depth`` rows; always positive."""
    magnitudes = np.abs(get_submatrix(source, depth, _BLOCK_LENGTH))
    return np.fmax.reduce(magnitudes, initial=_MIN_MAGNITUDE)


@register_lowering(
    find_max_magnitudes, lambda source, depth: llvm.VectorBlock(source[0].dtype)
)
def _lower_find_max_magnitudes(call: CallSite) -> ir.Value:
    builder, vector = call.builder, ir.VectorType(ir.FloatType(), call.count_lanes(0))
    initial = vector([_MIN_MAGNITUDE] * vector.count)
    maxima = [call.allocate(initial) for _ in range(BLOCK_REGISTERS)]
    with cgutils.for_range(builder, call.arguments[1]) as loop:
        for i, pointer in enumerate(call.get_pointers(0, BLOCK_REGISTERS, loop.index)):
            old, new = builder.load(maxima[i]), call.apply("fabs", call.load(pointer))
            is_larger = builder.fcmp_ordered(">", new, old)
            builder.store(builder.select(is_larger, new, old), maxima[i])
    return call.concatenate([*map(builder.load, maxima)])
