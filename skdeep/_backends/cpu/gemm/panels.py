"""Accumulate a panel of the product, one vector block wide, block by block.

The sparse and dense methods add the same terms in the same order, so a row's result
does not depend on the other rows of the batch. Lookup tables add them in groups.
"""

from skdeep._backends.cpu import simd
from skdeep._backends.cpu.gemm import lookup_tables, packing, quantization
from skdeep._backends.cpu.gemm.lookup_tables import add_table_sums, build_tables
from skdeep._backends.cpu.gemm.microkernels import add_float_tile, add_int8_tile
from skdeep._backends.cpu.gemm.packing import BLOCK_ROWS, BLOCK_WORDS, PackedOperand
from skdeep._backends.cpu.jit.compiler import jit_inline, jit_subroutine
from skdeep._backends.cpu.jit.target import (
    BLOCK_BYTES,
    BLOCK_DEPTH,
    HAS_INT8_DOT,
    MAX_INT8,
    REGISTER_BYTES,
    TILE_BYTES,
    TILE_ROWS,
)
from skdeep._backends.reference import MAX_QUANTIZATION_STEP, Array

type Span = tuple[int, int]  # start, length
# The rows that the next block reads, and their count for each row of the output. They
# are prefetched during the arithmetic, since the processor does not detect the stride.
type Lookahead = tuple[simd.Location, float]

_PREFETCH_INTERVAL = 10  # output rows; LLVM would fully unroll a loop of up to 8

# Row offsets in a worker's scratch matrix. From row 0 it holds a block of the right
# operand, then its quantized form, the inverse scales, the scales and the sums.
_QUANTIZED = BLOCK_DEPTH
_INVERSES = _QUANTIZED + max(BLOCK_WORDS, lookup_tables.TABLES_BYTES // BLOCK_BYTES)
_SCALES, SUMS = _INVERSES + 1, _INVERSES + 2
SCRATCH_ROWS = SUMS + BLOCK_ROWS


@jit_subroutine
def _copy_block(
    scratch: Array, right: Array, is_transposed: bool, rows: Span, columns: Span
) -> None:
    """Copy a block of ``right`` to aligned rows that fit the L1 cache."""
    (start, depth), (column, width) = rows, columns
    if not is_transposed:
        for k in range(depth):
            values = simd.load_partial((right, start + k, column), width)
            simd.store((scratch, k, 0), values)
        return
    size = REGISTER_BYTES // right.itemsize
    for k in range(depth if width < scratch.shape[1] else 0):
        simd.store((scratch, k, 0), simd.broadcast(0, scratch))
    if depth < size:
        for k in range(depth):
            for j in range(width):
                scratch[k, j] = right[column + j, start + k]
        return
    for j in range(0, width, size):
        for offset in range(0, depth, size):
            k = min(offset, depth - size)  # the last square may overlap the previous
            source = right, column + j, start + k
            simd.transpose_square(source, (scratch, k, j), width - j)


@jit_inline
def _offset(location: simd.Location, column: int) -> simd.Location:
    return location[0], location[1], location[2] + column


@jit_inline
def _prefetch_rows(lookahead: Lookahead, start: int, stop: int) -> None:
    """Prefetch the share of ``lookahead`` of the output rows ``start:stop``."""
    (matrix, row, column), ratio = lookahead
    for i in range(int(ratio * start), int(ratio * stop)):
        simd.prefetch((matrix, row + i, column))


@jit_inline
def _add_binary_block(
    scratch: Array,
    masks: simd.Location,
    shape: tuple[int, int, int],
    right: simd.Location,
    lookahead: Lookahead,
    scale_row: int | None,
) -> None:
    """Accumulate by lookup tables, which hold floats if ``scale_row`` is None."""
    (height, depth, width), tables = shape, (scratch, _QUANTIZED, 0)
    step = lookup_tables.QUANTIZED_WIDTH
    if scale_row is None:  # numba prunes the other branches, which need float32
        step = lookup_tables.ENTRY_BYTES // scratch.itemsize
    for j in range(0, width, step):
        source = _offset(right, j)
        if scale_row is None:
            build_tables(tables, source, depth, None)
        else:
            build_tables(tables, source, depth, (scratch, _INVERSES, j))
        for i in range(0, height, _PREFETCH_INTERVAL):
            count = min(_PREFETCH_INTERVAL, height - i)
            sums, indices = (scratch, SUMS + i, j), _offset(masks, i)
            if not j:
                _prefetch_rows(lookahead, i, i + count)
            if scale_row is None:
                add_table_sums(sums, indices, count, tables, depth, None)
            else:
                scales = scratch, scale_row, j
                add_table_sums(sums, indices, count, tables, depth, scales)


@jit_inline
def _try_quantized_block(
    scratch: Array,
    left: PackedOperand,
    block: int,
    depth: int,
    rows: Span,
    right: simd.Location,
    width: int,
    lookahead: Lookahead,
    scale: float,
) -> bool:
    """Quantize ``right`` with ``scale``, or per column if that is zero; accumulate.

    Return False, and add nothing, if a column's step would exceed the limit.
    """
    top, height = rows
    is_binary = left.methods[top // BLOCK_ROWS, block] == packing.BINARY
    max_level = lookup_tables.MAX_TABLE_TERM if is_binary else MAX_INT8
    levels, scales = simd.broadcast(max_level, scratch), simd.broadcast(scale, scratch)
    if not scale:
        scales = simd.divide(quantization.find_max_magnitudes(right, depth), levels)
        if simd.has_greater(scales, simd.broadcast(MAX_QUANTIZATION_STEP, scratch)):
            return False
    inverses = simd.divide(simd.broadcast(1, scratch), scales)
    output_scales = scales if is_binary else simd.divide(scales, levels)
    simd.store((scratch, _INVERSES, 0), inverses)
    simd.store((scratch, _SCALES, 0), output_scales)
    buffer = scratch, _QUANTIZED, 0
    if is_binary:
        masks, shape = (left.masks, 2 * block, top), (height, depth, width)
        _add_binary_block(scratch, masks, shape, right, lookahead, _SCALES)
    elif HAS_INT8_DOT:
        quantization.quantize_columns(buffer, right, depth, BLOCK_BYTES // 4, inverses)
        for i in range(0, height, TILE_ROWS):
            _prefetch_rows(lookahead, i, i + TILE_ROWS)
            words = left.words, top + i, block * BLOCK_WORDS
            for j in range(0, width, TILE_BYTES // 4):
                sums, tile = (scratch, SUMS + i, j), (scratch, _QUANTIZED, j)
                factors = scratch, _SCALES, j
                add_int8_tile(sums, words, tile, (depth + 3) // 4, factors)
    return True


@jit_subroutine
def accumulate_panel(
    scratch: Array,
    left: PackedOperand,
    right: Array,
    is_transposed: bool,
    bias: Array,
    rows: Span,
    columns: Span,
    scale: float | None,
) -> None:
    """Write ``rows`` and ``columns`` of the product to ``scratch``, from row `SUMS`."""
    (top, height), (column, width) = rows, columns
    for i in range(height + -height % TILE_ROWS):
        simd.store((scratch, SUMS + i, 0), simd.broadcast(0, scratch))
    is_contiguous = width == scratch.shape[1] and not is_transposed
    register_count = -(-width * scratch.itemsize // REGISTER_BYTES)
    quantized_depth, total_depth = left.quantized_depth, left.values.shape[1]
    methods = left.methods[top // BLOCK_ROWS]
    for block, method in enumerate(methods):
        if method == packing.EMPTY:
            continue
        start, depth = packing.get_block_span(block, quantized_depth, total_depth)
        needs_copy = method == packing.SPARSE or method == packing.DENSE
        in_place = is_contiguous and not needs_copy
        if not in_place:
            _copy_block(scratch, right, is_transposed, (start, depth), columns)
        matrix = right if in_place else scratch
        terms = (matrix, start, column) if in_place else (matrix, 0, 0)
        if block == len(methods) - 1:
            lookahead = (bias, top, column), 1.0 * (len(bias) > 1)
        else:
            stop = start + depth
            upcoming = (right, column, stop) if is_transposed else (right, stop, column)
            is_read = methods[block + 1] not in (packing.EMPTY, packing.VERY_SPARSE)
            lookahead = upcoming, is_read * BLOCK_DEPTH / height
        # If `scale` is None, numba prunes this branch, which needs float32.
        if scale is not None:  # noqa: SIM102
            if (
                start < quantized_depth
                and method in (packing.BINARY, packing.INT8)
                and _try_quantized_block(
                    scratch, left, block, depth, rows, terms, width, lookahead, scale
                )
            ):
                continue
        if method == packing.BINARY:
            masks, shape = (left.masks, 2 * block, top), (height, depth, width)
            _add_binary_block(scratch, masks, shape, terms, lookahead, None)
        elif method < packing.BINARY:
            for i in range(height):
                _prefetch_rows(lookahead, i, i + 1)
                mask = left.masks[2 * block, top + i]
                if mask:
                    sums, row = (scratch, SUMS + i, 0), (left.values, top + i, start)
                    total = simd.add_masked_product(
                        simd.load(sums), mask, row, terms, register_count
                    )
                    simd.store(sums, total)
        else:
            is_row_major = left.values.strides[1] == scratch.itemsize
            for i in range(0, height, TILE_ROWS):
                _prefetch_rows(lookahead, i, i + TILE_ROWS)
                for k in range(TILE_ROWS * is_row_major):
                    simd.prefetch((left.values, top + i + TILE_ROWS + k, start))
                for j in range(0, width, TILE_BYTES // scratch.itemsize):
                    sums, row = (scratch, SUMS + i, j), (left.values, top + i, start)
                    add_float_tile(sums, row, _offset(terms, j), depth)
