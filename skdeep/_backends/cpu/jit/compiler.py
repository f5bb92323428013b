"""Decorators that compile kernels and their subroutines."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

from llvmlite import ir
from numba import config, njit, types
from numba.core import codegen, compiler
from numba.core.registry import cpu_target
from numba.core.typing import Signature

from skdeep._backends.cpu.jit.cache import KernelCache
from skdeep._backends.cpu.jit.llvm import CallSite, register_lowering

type Kernel[Result = None] = Callable[..., Result]

# Reassociation lets sums vectorize; NaN and infinity keep their IEEE semantics.
_OPTIONS = frozendict(fastmath={"contract", "reassoc", "nsz"}, error_model="numpy")


def jit_kernel[Result](
    function: Kernel[Result], signature: tuple[types.Type, ...] | None = None
) -> Kernel[Result]:
    """Compile a function that is called from Python and releases the GIL."""
    if config.DISABLE_JIT:
        return function
    dispatcher = njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no cache directory is writable
        dispatcher._cache = KernelCache(function)  # noqa: SLF001 (no public setter)
    if signature:
        dispatcher.compile(signature)
        dispatcher.disable_compile()
    return dispatcher


class _DeferredLibrary(codegen.JITCodeLibrary):
    """A library that is optimized only as part of the kernel that links it.

    numba would optimize and assemble it at each nesting level, doubling compile time.
    """

    def _optimize_functions(self, module: object) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def jit_subroutine[Function: Callable[..., object]](
    function: Function, inline: bool = False
) -> Function:
    """Make ``function`` callable from kernels, without allocation or refcounting."""
    context = cpu_target.target_context

    @cache
    def compile_for(*arg_types: types.Type) -> compiler.CompileResult:
        flags = compiler.Flags()
        options = dict(_OPTIONS, nopython=True, _nrt=False)
        cpu_target.options.parse_as_flags(flags, options)
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        library = _DeferredLibrary(context.codegen(), function.__name__)
        return compiler.compile_extra(
            context.typing_context,
            context,
            function,
            arg_types,
            None,
            flags,
            {},
            library,
        )

    def typer(*arg_types: types.Type) -> Signature:
        return compile_for(*map(types.unliteral, arg_types)).signature

    typer.pysig = inspect.signature(function)  # type: ignore[attr-defined]

    @register_lowering(function, typer)
    def generate(call: CallSite) -> ir.Value:
        result = compile_for(*call.signature.args)
        call.context.add_linking_libs([result.library])
        code = call.context.declare_function(call.builder.module, result.fndesc)
        hint = "alwaysinline" if inline else "noinline"
        return call.call_compiled(code, call.signature, call.arguments, hint)

    return function


jit_inline = partial(jit_subroutine, inline=True)
