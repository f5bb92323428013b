"""Element-wise kernels: the exponential, the logistic function and rescaling."""

from collections.abc import Callable
from math import factorial, log
from typing import Any

import numpy as np
from numba.extending import overload

from skdeep._backends.cpu import simd
from skdeep._backends.cpu.jit.compiler import jit_inline
from skdeep._backends.cpu.kernels import tasks
from skdeep._backends.reference import FIELD_LIMITS


def clipped_exp(x: np.floating) -> np.floating:
    """Return exp(x), with x clipped to the field limit of its dtype."""
    limit = FIELD_LIMITS[x.dtype.name]
    return np.exp(np.clip(x, -limit, limit))


@overload(clipped_exp, jit_options={"forceinline": True, "fastmath": {"contract"}})
def _overload_clipped_exp(x: Any) -> Callable[[Any], np.floating]:
    """Use range reduction and a Taylor series, which vectorize, unlike libm's exp."""
    # x is a numba type here and a value below, but numba requires equal annotations.
    real, integer = getattr(np, x.name), getattr(np, f"int{x.bitwidth}")
    degree = 6 if x.bitwidth == 32 else 12
    limit, log_2, log2_e = map(real, (FIELD_LIMITS[x.name], log(2), 1 / log(2)))
    coefficients = np.array([1 / factorial(n) for n in range(degree, -1, -1)], real)
    mantissa_bits = np.finfo(real).nmant
    # Adding this rounds to an integer, and leaves the biased exponent in the low bits.
    rounding_bias = real(1.5 * 2**mantissa_bits + np.finfo(real).maxexp - 1)

    def compute_exp(x: Any) -> np.floating:
        x = limit if x > limit else x
        x = -limit if x < -limit else x
        shifted = real(x * log2_e + rounding_bias)
        remainder = x - (shifted - rounding_bias) * log_2
        total = coefficients[0]
        for n in range(1, degree + 1):
            total = total * remainder + coefficients[n]
        return total * integer(shifted.view(integer) << mantissa_bits).view(real)

    return compute_exp


@jit_inline
def _apply_logistic_at(i: int, field: np.ndarray) -> None:
    one = field.dtype.type(1)
    field[i] = one / (one + clipped_exp(-field[i]))


@jit_inline
def apply_logistic_inplace(field: np.ndarray) -> None:
    simd.interleaved_for(len(field), _apply_logistic_at, (field,))


@tasks.jit_over_entries
def apply_logistic(task_index: int, _: int, field: np.ndarray) -> None:
    apply_logistic_inplace(field[tasks.get_task_slice(task_index)])


@tasks.jit_over_rows
def rescale_rows(
    task_index: int,
    _: int,
    out: np.ndarray,
    table: np.ndarray,
    indices: np.ndarray,
    offset: np.ndarray,
    scale: np.ndarray,
    bounds: tuple[float, float],
) -> None:
    """Gather, shift, divide and clip rows in one pass."""
    real = out.dtype.type
    low, high, scaled_count = real(bounds[0]), real(bounds[1]), 0
    for i in range(len(scale)):
        scaled_count += (offset[i] != 0) | (scale[i] != 1)
    for row in tasks.get_task_rows(out, task_index):
        source = np.uint64(indices[row])
        for i in range(len(scale)):
            raw = table[source, i]
            value = real((raw - offset[i]) / scale[i]) if scaled_count else real(raw)
            value = low if value < low else value
            out[np.uint64(row), i] = high if value > high else value
