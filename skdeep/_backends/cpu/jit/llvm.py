"""The numba type of a vector block, and helpers that emit LLVM IR."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from llvmlite import ir
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable

from skdeep._backends.cpu.jit.target import BLOCK_BYTES, BLOCK_REGISTERS, REGISTER_BYTES
from skdeep._backends.memory import CACHE_LINE_BYTES

type CodeGenerator = Callable[[CallSite], Value | None]

I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
_ZERO = I64(0)


class VectorBlock(types.Type):
    def __init__(self, dtype: types.Number) -> None:
        self.dtype = dtype
        self.length = 8 * BLOCK_BYTES // dtype.bitwidth
        super().__init__(f"vector_block({dtype})")


@register_model(VectorBlock)
class _VectorBlockModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, block: VectorBlock) -> None:
        element = manager.lookup(block.dtype).get_value_type()
        super().__init__(manager, block, ir.VectorType(element, block.length))


@dataclass
class CallSite:
    """A call that is being lowered to LLVM IR.

    A parameter named ``index`` selects an argument that is a (matrix, row, column)
    location; ``row`` and ``column`` are offsets from that location.
    """

    context: BaseContext
    builder: ir.IRBuilder
    signature: Signature
    arguments: Sequence[Value]

    def count_lanes(self, index: int) -> int:
        return 8 * REGISTER_BYTES // self.signature.args[index][0].dtype.bitwidth

    def get_pointer(
        self, index: int, length: int, row: Value = _ZERO, column: Value = _ZERO
    ) -> Value:
        """Return a pointer to a vector of ``length`` elements."""
        context, builder = self.context, self.builder
        matrix_type, *index_types = self.signature.args[index]
        matrix, *origin = cgutils.unpack_tuple(builder, self.arguments[index])
        axes = zip(origin, index_types, (row, column), strict=True)
        indices = [
            builder.add(context.cast(builder, start, start_type, types.intp), offset)
            for start, start_type, offset in axes
        ]
        array = context.make_array(matrix_type)(context, builder, matrix)
        is_checked = context.enable_boundscheck
        pointer = cgutils.get_item_pointer(
            context, builder, matrix_type, array, indices, boundscheck=is_checked
        )
        vector = ir.VectorType(context.get_value_type(matrix_type.dtype), length)
        return builder.bitcast(pointer, vector.as_pointer())

    def get_pointers(
        self, index: int, count: int, row: Value = _ZERO, length: int = 0
    ) -> list[Value]:
        """Return pointers to consecutive vectors, by default one register each."""
        first = self.get_pointer(index, length or self.count_lanes(index), row)
        return [self.builder.gep(first, [I32(i)]) for i in range(count)]

    def prefetch(self, index: int, row: Value = _ZERO) -> None:
        """Start to load a vector block into the cache. It may be out of bounds."""
        if self.context.enable_boundscheck:
            return
        line = ir.ArrayType(I8, CACHE_LINE_BYTES)
        first = self.builder.bitcast(self.get_pointer(index, 1, row), line.as_pointer())
        for i in range(BLOCK_BYTES // CACHE_LINE_BYTES + 1):  # it may be unaligned
            pointer = self.builder.gep(first, [I32(i)])
            options = I32(0), I32(3), I32(1)  # for reading, into every level, as data
            self.call_intrinsic("llvm.prefetch.p0", ir.VoidType(), pointer, *options)

    def load(self, pointer: Value) -> Value:
        return self.builder.load(pointer, align=4)

    def load_masked(self, pointer: Value, count: Value) -> Value:
        """Load the first ``count`` elements of a vector, and zero the others."""
        vector = pointer.type.pointee
        name = f"{format_intrinsic_name('masked.load', vector)}.p0"
        mask = self._make_prefix_mask(count, vector.count)
        return self.call_intrinsic(name, vector, pointer, I32(4), mask, vector(None))

    def load_block(self, index: int, count: Value, row: Value) -> Iterator[Value]:
        """Yield the registers of a vector block, zeroed after ``count`` elements."""
        builder, lane_count = self.builder, self.count_lanes(index)
        first = self.get_pointer(index, lane_count, row)
        for i in range(BLOCK_REGISTERS):
            # A fully masked load still fetches its cache line, which another core may
            # own. To avoid false sharing, it reads the first register's address.
            remaining = builder.sub(count, I64(i * lane_count))
            is_used = builder.icmp_signed(">", remaining, _ZERO)
            pointer = builder.gep(first, [builder.select(is_used, I32(i), I32(0))])
            yield self.load_masked(pointer, remaining)

    def store(self, values: Value, pointer: Value) -> None:
        values = self.builder.bitcast(values, pointer.type.pointee)
        self.builder.store(values, pointer, align=4)

    def store_masked(self, values: Value, pointer: Value, count: Value) -> None:
        name = f"{format_intrinsic_name('masked.store', values.type)}.p0"
        mask = self._make_prefix_mask(count, values.type.count)
        self.call_intrinsic(name, ir.VoidType(), values, pointer, I32(4), mask)

    def _make_prefix_mask(self, count: Value, length: int) -> Value:
        lanes = ir.VectorType(I32, length)(list(range(length)))
        counts = self.broadcast(self.builder.trunc(count, I32), length)
        return self.builder.icmp_signed("<", lanes, counts)

    def call_intrinsic(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, arguments)

    def apply(self, operation: str, *values: Value) -> Value:
        """Call an LLVM intrinsic whose arguments and result have the same type."""
        name = format_intrinsic_name(operation, values[0].type)
        return self.call_intrinsic(name, values[0].type, *values)

    def call_function(
        self, function: types.Callable, argument_types: tuple, values: list[Value]
    ) -> None:
        """Compile ``function`` for ``argument_types``, and call it."""
        context = self.context
        signature = function.get_call_type(context.typing_context, argument_types, {})
        context.get_function(function, signature)(self.builder, values)

    def call_compiled(
        self, code: Value, signature: Signature, values: Sequence[Value], *hints: str
    ) -> Value:
        """Call ``code`` with numba's calling convention, and propagate exceptions."""
        builder, convention = self.builder, self.context.call_conv
        status, result = convention.call_function(
            builder, code, signature.return_type, signature.args, values, hints
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    def shuffle(self, first: Value, second: Value, order: Sequence[int]) -> Value:
        lanes = ir.VectorType(I32, len(order))(list(order))
        return self.builder.shuffle_vector(first, second, lanes)

    def broadcast(self, value: Value, length: int) -> Value:
        """Return a vector filled with a scalar, or with a vector's first element."""
        if not isinstance(value.type, ir.VectorType):
            undefined = ir.VectorType(value.type, 1)(ir.Undefined)
            value = self.builder.insert_element(undefined, value, I32(0))
        return self.shuffle(value, value, [0] * length)

    def reinterpret(self, register: Value, element: ir.IntType) -> Value:
        vector = ir.VectorType(element, 8 * REGISTER_BYTES // element.width)
        return self.builder.bitcast(register, vector)

    def split(self, block: Value) -> list[Value]:
        """Return the registers of a vector block; the inverse of `concatenate`."""
        edges = range(0, block.type.count + 1, block.type.count // BLOCK_REGISTERS)
        return [self.shuffle(block, block, range(*ends)) for ends in pairwise(edges)]

    def concatenate(self, parts: list[Value]) -> Value:
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.shuffle(a, b, range(2 * a.type.count)) for a, b in pairs]
        return parts[0]

    def clamp_index(self, value: Value, count: Value) -> Value:
        """Return ``min(value, count - 1)``."""
        return self.apply("smin", value, self.builder.sub(count, I64(1)))

    def allocate(self, value: Value) -> Value:
        """Return a pointer to a stack variable that is initialized to ``value``."""
        return cgutils.alloca_once_value(self.builder, value)

    def accumulate(self, variable: Value, operation: Callable, *values: Value) -> None:
        """Assign ``operation(*values, variable)`` to a stack variable."""
        self.builder.store(operation(*values, self.builder.load(variable)), variable)


def format_intrinsic_name(operation: str, operand: ir.Type) -> str:
    if isinstance(operand, ir.VectorType):
        return f"llvm.{operation}.v{operand.count}{operand.element.intrinsic_name}"
    return f"llvm.{operation}.{operand.intrinsic_name}"


def full_like(vector: Value, constant: float) -> Value:
    return vector.type([constant] * vector.type.count)


def register_lowering(
    function: Callable[..., object], typer: Callable[..., types.Type]
) -> Callable[[CodeGenerator], None]:
    """Register the decorated code generator as the compiled form of ``function``."""

    def register(generate: CodeGenerator) -> None:
        type_callable(function)(lambda context: typer)
        lower_builtin(function, types.VarArg(types.Any))(
            lambda *fields: generate(CallSite(*fields))
        )

    return register
