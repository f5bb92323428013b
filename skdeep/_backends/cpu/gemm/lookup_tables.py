"""Multiply a binary matrix by weights, with lookup tables of partial sums.

Four bits index one of 16 sums, so a table replaces four multiplications with one
addition (Arlazarov, Dinic, Kronrod and Faradzev 1970). The tables of a block are one
cache line wide, and together fill half of the L1 cache. They hold floats or, for twice
as many columns, weights that are quantized to int16. As in `simd`, each operation has a
Python definition and an LLVM lowering.
"""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from skdeep._backends.cpu.gemm.quantization import emit_dequantize_add, emit_quantize
from skdeep._backends.cpu.jit import llvm
from skdeep._backends.cpu.jit.compiler import jit_inline
from skdeep._backends.cpu.jit.llvm import I32, I64, CallSite, register_lowering
from skdeep._backends.cpu.jit.target import BLOCK_DEPTH
from skdeep._backends.cpu.simd import Location, get_submatrix

ENTRY_BYTES = 64
QUANTIZED_WIDTH = ENTRY_BYTES // 2
MAX_TABLE_TERM = 2**15 // BLOCK_DEPTH - 1  # so that a block's sum fits int16
_TABLE_COUNT = BLOCK_DEPTH // 4
TABLES_BYTES = _TABLE_COUNT * 16 * ENTRY_BYTES

# Word j of an entry holds column j in its low half, and column j + 16 in its high half.
_QUANTIZED_ENTRY = ir.VectorType(llvm.I16, QUANTIZED_WIDTH)
_WORDS = ir.VectorType(I32, QUANTIZED_WIDTH // 2)


def _view_tables(origin: Location, is_quantized: bool) -> np.ndarray:
    scratch, row, _ = origin
    entries = scratch[row:].reshape(-1).view(np.uint8)[:TABLES_BYTES]
    dtype = np.int16 if is_quantized else scratch.dtype
    return entries.view(dtype).reshape(_TABLE_COUNT, 16, -1)


def _get_entry_type(call: CallSite) -> tuple[ir.VectorType, Callable]:
    """Return an entry's type and its addition: floats if the last argument is None."""
    if call.signature.args[-1] != types.none:
        return _QUANTIZED_ENTRY, call.builder.add
    dtype = call.signature.args[0][0].dtype
    length = 8 * ENTRY_BYTES // dtype.bitwidth
    return ir.VectorType(call.context.get_value_type(dtype), length), call.builder.fadd


def _get_half_pointers(call: CallSite, index: int, row: ir.Value) -> list[ir.Value]:
    return call.get_pointers(index, 2, row, _WORDS.count)


def _offset_pointer(
    call: CallSite, base: ir.Value, byte_count: ir.Value, pointee: ir.Type
) -> ir.Value:
    base = call.builder.bitcast(base, llvm.I8.as_pointer())
    pointer = call.builder.gep(base, [byte_count])
    return call.builder.bitcast(pointer, pointee.as_pointer())


def build_tables(
    tables: Location, right: Location, depth: int, factors: Location | None
) -> None:
    """Tabulate ``depth`` rows of ``right``, quantized by any row of ``factors``."""
    entries = _view_tables(tables, factors is not None)
    values = get_submatrix(right, depth, width := entries.shape[2])
    if factors is not None:
        values = np.rint(np.nan_to_num(values * get_submatrix(factors, 1, width)))
    groups = np.pad(values, [(0, -depth % 4), (0, 0)]).reshape(-1, 1, 4, width)
    is_selected = (np.arange(16)[:, None] >> np.arange(4) & 1)[..., None]
    entries[: len(groups)] = np.where(is_selected, groups, 0).sum(axis=2)


@register_lowering(build_tables, lambda tables, right, depth, factors: types.void)
def _lower_build_tables(call: CallSite) -> None:
    builder, depth, tables = call.builder, call.arguments[2], call.get_pointer(0, 1)
    entry, add = _get_entry_type(call)
    if is_quantized := entry is _QUANTIZED_ENTRY:
        factors = [*map(call.load, _get_half_pointers(call, 3, I64(0)))]

    def load_term(k: ir.Value) -> ir.Value:
        row = call.clamp_index(k, depth)
        if not is_quantized:
            return call.load(call.get_pointer(1, entry.count, row))
        values = map(call.load, _get_half_pointers(call, 1, row))
        low, high = map(emit_quantize, [call] * 2, values, factors, strict=True)
        low = builder.and_(low, llvm.full_like(low, 0xFFFF))
        high = builder.shl(high, llvm.full_like(high, 16))
        return builder.bitcast(builder.or_(low, high), entry)

    def store_sums(code: int, total: ir.Value) -> None:
        """Store an entry, then those that add higher bits: few sums are then live."""
        call.store(total, builder.gep(table, [I32(code)]))
        for k in range(code.bit_length(), 4):
            store_sums(code | 1 << k, add(total, terms[k]) if code else terms[k])

    with cgutils.for_range_slice(builder, I64(0), depth, I64(4)) as (start, index):
        terms = [load_term(builder.add(start, I64(k))) for k in range(4)]
        offset = builder.mul(index, I64(16 * ENTRY_BYTES))
        table = _offset_pointer(call, tables, offset, entry)
        store_sums(0, entry(None))


@jit_inline
def split_mask(mask: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Return the indices into the even and into the odd tables, one in each byte.

    They are premultiplied by 8, the largest scale of an x86 addressing mode.
    """
    index_bits = np.uint64(0x7878_7878_7878_7878)
    return mask << np.uint64(3) & index_bits, mask >> np.uint64(1) & index_bits


def add_table_sums(
    sums: Location,
    masks: Location,
    height: int,
    tables: Location,
    depth: int,
    scales: Location | None,
) -> None:
    """Add the table entries that ``masks`` select, times any ``scales``, to ``sums``.

    ``masks`` has the results of `split_mask` in two rows, and ``height`` columns.
    """
    table = np.arange(-(-depth // 4))
    indices = get_submatrix(masks, 2, height)[..., None].view(np.uint8) // 8
    entries = _view_tables(tables, scales is not None)
    selected, width = (
        entries[table, indices[table % 2, :, table // 2].T],
        entries.shape[2],
    )
    totals = selected.sum(axis=1, dtype=entries.dtype)
    factors = 1 if scales is None else get_submatrix(scales, 1, width)
    get_submatrix(sums, height, width)[...] += totals * factors


@register_lowering(
    add_table_sums, lambda sums, masks, height, tables, depth, scales: types.void
)
def _lower_add_table_sums(call: CallSite) -> None:
    builder, (_, _, height, _, depth, _) = call.builder, call.arguments
    tables = call.get_pointer(3, 1)
    last_table = builder.lshr(builder.sub(depth, I64(1)), I64(2))
    entry, add = _get_entry_type(call)
    if is_quantized := entry is _QUANTIZED_ENTRY:
        scales = [*map(call.load, _get_half_pointers(call, 5, I64(0)))]

    def load_entry(row: ir.Value, table: int) -> ir.Value:
        mask = call.get_pointer(1, 1, I64(table % 2), row)
        index = builder.load(_offset_pointer(call, mask, I64(table // 2), llvm.I8))
        index = builder.add(builder.zext(index, I64), I64(8 * 16 * table))
        offset = builder.mul(index, I64(ENTRY_BYTES // 8))
        return call.load(_offset_pointer(call, tables, offset, entry))

    with cgutils.for_range(builder, height) as loop:
        # With an initial zero, LLVM would clear different registers for each case.
        total = call.allocate(load_entry(loop.index, 0))
        cases = [builder.append_basic_block() for _ in range(_TABLE_COUNT)]
        switch = builder.switch(last_table, cases[-1])  # falls through to table 1
        for table in range(1, _TABLE_COUNT):
            switch.add_case(table - 1, cases[table - 1])
            builder.position_at_end(cases[table])
            call.accumulate(total, add, load_entry(loop.index, table))
            builder.branch(cases[table - 1])
        builder.position_at_end(cases[0])
        if is_quantized:
            words = builder.bitcast(builder.load(total), _WORDS)
            shift = llvm.full_like(words, 16)
            halves = builder.shl(words, shift), words
            for i, pointer in enumerate(_get_half_pointers(call, 0, loop.index)):
                integers = builder.ashr(halves[i], shift)
                emit_dequantize_add(call, integers, scales[i], pointer)
        else:
            pointer = call.get_pointer(0, entry.count, loop.index)
            call.store(add(call.load(pointer), builder.load(total)), pointer)
