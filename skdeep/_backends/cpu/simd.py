"""SIMD operations on vector blocks: segments of a matrix row that fill 8 registers.

Each operation has a Python definition, which runs when the JIT is disabled, and an
LLVM lowering, which numba uses. Matrix rows must be contiguous.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from skdeep._backends.cpu.jit.llvm import (
    I32,
    I64,
    CallSite,
    VectorBlock,
    register_lowering,
)
from skdeep._backends.cpu.jit.target import (
    BLOCK_BYTES,
    BLOCK_DEPTH,
    BLOCK_REGISTERS,
    REGISTER_BYTES,
)

type Location = tuple[np.ndarray, int, int]  # matrix, row, column

INTERLEAVE_COUNT = BLOCK_REGISTERS // 2


def get_submatrix(origin: Location, row_count: int, column_count: int) -> np.ndarray:
    """Return a view that starts at ``origin``. For interpreted code only."""
    matrix, row, column = origin
    return matrix[row : row + row_count, column : column + column_count]


def load(source: Location) -> np.ndarray:
    return load_partial(source, BLOCK_BYTES // source[0].itemsize)


@register_lowering(load, lambda source: VectorBlock(source[0].dtype))
def _lower_load(call: CallSite) -> ir.Value:
    return call.load(call.get_pointer(0, call.signature.return_type.length))


def load_partial(source: Location, count: int) -> np.ndarray:
    """Return a vector block of ``count`` elements, padded with zeros."""
    matrix, row, column = source
    block = broadcast(0, matrix)
    block[:count] = matrix[row, column + np.arange(count)]
    return block


@register_lowering(load_partial, lambda source, count: VectorBlock(source[0].dtype))
def _lower_load_partial(call: CallSite) -> ir.Value:
    builder, count = call.builder, call.arguments[1]
    length = call.signature.return_type.length
    pointer = call.get_pointer(0, length)
    block = call.allocate(pointer.type.pointee(None))
    with builder.if_else(builder.icmp_signed("==", count, I64(length))) as branches:
        with branches[0]:
            builder.store(call.load(pointer), block)
        with branches[1]:
            builder.store(call.concatenate([*call.load_block(0, count, I64(0))]), block)
    return builder.load(block)


def store(target: Location, block: np.ndarray) -> None:
    store_partial(target, block, len(block))


@register_lowering(store, lambda target, block: types.void)
def _lower_store(call: CallSite) -> None:
    call.store(call.arguments[1], call.get_pointer(0, call.signature.args[1].length))


def store_partial(target: Location, block: np.ndarray, count: int) -> None:
    matrix, row, column = target
    matrix[row, column + np.arange(count)] = block[:count]


@register_lowering(store_partial, lambda target, block, count: types.void)
def _lower_store_partial(call: CallSite) -> None:
    builder, (_, block, count) = call.builder, call.arguments
    pointers, lane_count = call.get_pointers(0, BLOCK_REGISTERS), call.count_lanes(0)
    end = builder.append_basic_block()
    for i, register in enumerate(call.split(block)):
        # Masked stores are slow on some processors, so only the last store is masked.
        remaining = builder.sub(count, I64(i * lane_count))
        with builder.if_then(builder.icmp_signed("<", remaining, I64(lane_count))):
            with builder.if_then(builder.icmp_signed(">", remaining, I64(0))):
                call.store_masked(register, pointers[i], remaining)
            builder.branch(end)
        call.store(register, pointers[i])
    builder.branch(end)
    builder.position_at_end(end)


def prefetch(source: Location) -> None:
    """Start to load a vector block into the cache."""


@register_lowering(prefetch, lambda source: types.void)
def _lower_prefetch(call: CallSite) -> None:
    call.prefetch(0)


def interleaved_for(count: int, body: Callable, args: tuple) -> None:
    """Call ``body(i, *args)`` for ``count`` indices, in several registers at a time.

    LLVM would not interleave a long chain of dependent instructions, whose latency
    then leaves the vector units mostly idle.
    """
    for i in range(count):
        body(i, *args)


@register_lowering(interleaved_for, lambda count, body, args: types.void)
def _lower_interleaved_for(call: CallSite) -> None:
    builder, (count, _, args) = call.builder, call.arguments
    module, (_, body, arg_types) = builder.module, call.signature.args
    with cgutils.for_range(builder, count) as loop:
        values = [loop.index, *cgutils.unpack_tuple(builder, args)]
        call.call_function(body, (types.int64, *arg_types), values)
        latch = builder.block
    hint = module.add_metadata(["llvm.loop.interleave.count", I32(INTERLEAVE_COUNT)])
    identifier = ir.MDValue(module, [], str(len(module.metadata)))
    identifier.operands = identifier, hint  # a loop's metadata refers to itself
    latch.terminator.set_metadata("llvm.loop", identifier)


def add(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left + right


@register_lowering(add, lambda left, right: left)
def _lower_add(call: CallSite) -> ir.Value:
    return call.builder.fadd(*call.arguments)


def divide(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left / right


@register_lowering(divide, lambda left, right: left)
def _lower_divide(call: CallSite) -> ir.Value:
    return call.builder.fdiv(*call.arguments)


def has_greater(left: np.ndarray, right: np.ndarray) -> bool:
    """Return whether any element of ``left`` exceeds that of ``right``."""
    return bool(np.any(left > right))


@register_lowering(has_greater, lambda left, right: types.boolean)
def _lower_has_greater(call: CallSite) -> ir.Value:
    flags = call.builder.fcmp_ordered(">", *call.arguments)
    mask = call.builder.bitcast(flags, ir.IntType(flags.type.count))
    return cgutils.is_true(call.builder, mask)


def broadcast(scalar: float, like: np.ndarray) -> np.ndarray:
    """Return a vector block filled with ``scalar``, in the dtype of ``like``."""
    return np.full(BLOCK_BYTES // like.itemsize, scalar, like.dtype)


@register_lowering(broadcast, lambda scalar, like: VectorBlock(like.dtype))
def _lower_broadcast(call: CallSite) -> ir.Value:
    source, block = call.signature.args[0], call.signature.return_type
    scalar = call.context.cast(call.builder, call.arguments[0], source, block.dtype)
    return call.broadcast(scalar, block.length)


def select(mask: np.uint64, if_set: np.ndarray, if_clear: np.ndarray) -> np.ndarray:
    return np.where([int(mask) >> i & 1 for i in range(len(if_set))], if_set, if_clear)


@register_lowering(select, lambda mask, if_set, if_clear: if_set)
def _lower_select(call: CallSite) -> ir.Value:
    mask, if_set, if_clear = call.arguments
    bits = call.builder.bitcast(mask, ir.VectorType(ir.IntType(1), BLOCK_DEPTH))
    bits = call.shuffle(bits, bits, range(if_set.type.count))
    return call.builder.select(bits, if_set, if_clear)


def multiply_affine(
    total: np.ndarray, intercept: float, slope: float, block: np.ndarray
) -> np.ndarray:
    return total * (intercept + slope * block)


@register_lowering(multiply_affine, lambda total, intercept, slope, block: total)
def _lower_multiply_affine(call: CallSite) -> ir.Value:
    total, *scalars, block = call.arguments
    intercept, slope = (call.broadcast(scalar, block.type.count) for scalar in scalars)
    return call.builder.fmul(total, call.apply("fmuladd", slope, block, intercept))


def add_masked_product(
    total: np.ndarray, mask: np.uint64, left: Location, right: Location, width: int
) -> np.ndarray:
    """Add element k of ``left`` times row k of ``right``, for each bit k of ``mask``.

    Only the first ``width`` registers of each row are read and accumulated.
    """
    (factors, row, start), (terms, top, column) = left, right
    lanes = np.arange(width * REGISTER_BYTES // total.itemsize)[
        : terms.shape[1] - column
    ]
    for k in (k for k in range(BLOCK_DEPTH) if int(mask) >> k & 1):
        total[lanes] += factors[row, start + k] * terms[top + k, column + lanes]
    return total


@register_lowering(add_masked_product, lambda total, mask, left, right, width: total)
def _lower_add_masked_product(call: CallSite) -> ir.Value:
    builder, (total, mask, _, _, width) = call.builder, call.arguments
    remaining, sums = call.allocate(mask), [*map(call.allocate, call.split(total))]
    end, multiply_add = builder.append_basic_block(), partial(call.apply, "fmuladd")
    switch = builder.switch(width, end)
    for count in range(1, BLOCK_REGISTERS + 1):  # one specialized loop for each width
        header, body = builder.append_basic_block(), builder.append_basic_block()
        switch.add_case(count, header)
        builder.position_at_end(header)
        bits = builder.load(remaining)
        builder.cbranch(cgutils.is_true(builder, bits), body, end)
        builder.position_at_end(body)
        builder.store(builder.and_(bits, builder.sub(bits, I64(1))), remaining)
        k = builder.cttz(bits, cgutils.true_bit)
        factor = call.load(call.get_pointer(2, 1, column=k))
        factor = call.broadcast(factor, call.count_lanes(3))
        for i, pointer in enumerate(call.get_pointers(3, count, k)):
            call.accumulate(sums[i], multiply_add, factor, call.load(pointer))
        builder.branch(header)
    builder.position_at_end(end)
    return call.concatenate([*map(builder.load, sums)])


def get_nonzero_mask(source: Location, count: int) -> np.uint64:
    """Return a mask whose bit i is set if element i of ``count`` is nonzero."""
    indices = np.flatnonzero(get_submatrix(source, 1, count))
    return np.uint64(sum(1 << int(i) for i in indices))


@register_lowering(get_nonzero_mask, lambda source, count: types.uint64)
def _lower_get_nonzero_mask(call: CallSite) -> ir.Value:
    values = call.load_masked(call.get_pointer(0, BLOCK_DEPTH), call.arguments[1])
    is_nonzero = call.builder.fcmp_unordered("!=", values, values.type(None))
    return call.builder.bitcast(is_nonzero, I64)


def transpose_square(source: Location, target: Location, row_count: int) -> None:
    """Transpose a square one register wide; rows from ``row_count`` repeat the last."""
    size = REGISTER_BYTES // source[0].itemsize
    square = get_submatrix(source, size, size)[np.arange(size).clip(max=row_count - 1)]
    get_submatrix(target, size, size)[...] = square.T


@register_lowering(transpose_square, lambda source, target, row_count: types.void)
def _lower_transpose_square(call: CallSite) -> None:
    size = call.count_lanes(0)
    offsets = [call.clamp_index(I64(i), call.arguments[2]) for i in range(size)]
    rows = [call.load(call.get_pointer(0, size, offset)) for offset in offsets]
    # Each stage swaps the off-diagonal blocks of width `step`.
    for step in (1 << bit for bit in range(size.bit_length() - 1)):
        low = [size + j - step if j & step else j for j in range(size)]
        high = [lane + step for lane in low]
        for i in (i for i in range(size) if not i & step):
            pair = rows[i], rows[i + step]
            rows[i] = call.shuffle(*pair, low)
            rows[i + step] = call.shuffle(*pair, high)
    for i, values in enumerate(rows):
        call.store(values, call.get_pointer(1, size, I64(i)))
