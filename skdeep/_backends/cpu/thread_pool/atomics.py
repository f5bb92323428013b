"""Intrinsics for atomic counters and for calling a task through a function pointer.

They are callable only from compiled code, with the arguments of their typers. A
counter is a (matrix, row, column) location in an int64 matrix.
"""

import sys
from collections.abc import Callable
from dataclasses import replace

from llvmlite import ir
from numba import types
from numba.core import cgutils

from skdeep._backends.cpu.jit.llvm import I32, I64, CallSite, register_lowering
from skdeep._backends.cpu.jit.target import IS_ARM

_TASK_TYPES = (types.int64,) * 3  # argument tuple's address, task index, worker index


def _define_intrinsic(typer: Callable) -> Callable[[Callable], Callable]:
    def register(generate: Callable) -> Callable:
        register_lowering(generate, typer)(generate)
        return generate

    return register


def _get_counter(call: CallSite) -> ir.Value:
    return call.builder.bitcast(call.get_pointer(0, 1), I64.as_pointer())


@_define_intrinsic(lambda counter: types.int64)
def load(call: CallSite) -> ir.Value:
    return call.builder.load_atomic(_get_counter(call), "acquire", 8)


@_define_intrinsic(lambda counter, value: types.void)
def store(call: CallSite) -> None:
    call.builder.store_atomic(call.arguments[1], _get_counter(call), "release", 8)


@_define_intrinsic(lambda counter, increment: types.void)
def add(call: CallSite) -> None:
    call.builder.atomic_rmw("add", _get_counter(call), call.arguments[1], "acq_rel")


@_define_intrinsic(lambda counter, expected, desired: types.boolean)
def compare_and_swap(call: CallSite) -> ir.Value:
    operands = _get_counter(call), *call.arguments[1:]
    result = call.builder.cmpxchg(*operands, "acq_rel", "acquire")
    return call.builder.extract_value(result, 1)


@_define_intrinsic(lambda: types.void)
def pause(call: CallSite) -> None:
    """Emit the processor's spin-wait hint."""
    if call.builder.module.triple.startswith("x86"):
        call.call_intrinsic("llvm.x86.sse2.pause", ir.VoidType())
    elif IS_ARM:
        call.call_intrinsic("llvm.aarch64.isb", ir.VoidType(), I32(15))


@_define_intrinsic(lambda: types.void)
def yield_core(call: CallSite) -> None:
    """Let any other runnable thread have this core."""
    name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
    call.call_intrinsic(name, I32)


def emit_closure(call: CallSite) -> list[ir.Value]:
    """Return the code and data addresses of the last two arguments: a task, a tuple.

    The tuple is on the stack, so it is valid until the calling function returns.
    """
    convention, module = call.context.call_conv, call.builder.module
    data = call.allocate(call.arguments[-1])
    function_type = convention.get_function_type(types.none, _TASK_TYPES)
    code = ir.Function(module, function_type, module.get_unique_name("task"))
    code.linkage = "internal"
    builder = ir.IRBuilder(code.append_basic_block())
    address, *values = convention.get_arguments(code)
    captured = builder.load(builder.inttoptr(address, data.type))
    values += cgutils.unpack_tuple(builder, captured)
    task, captured_types = call.signature.args[-2:]
    argument_types = types.int64, types.int64, *captured_types
    replace(call, builder=builder).call_function(task, argument_types, values)
    convention.return_native_none(builder)
    return [call.builder.ptrtoint(pointer, I64) for pointer in (code, data)]


@_define_intrinsic(lambda code, data, task_index, worker_index: types.void)
def call_closure(call: CallSite) -> None:
    address, *arguments = call.arguments
    function_type = call.context.call_conv.get_function_type(types.none, _TASK_TYPES)
    code = call.builder.inttoptr(address, function_type.as_pointer())
    call.call_compiled(code, types.none(*_TASK_TYPES), arguments)
