"""Kernels that reduce along rows."""

import numpy as np

from skdeep._backends.cpu.jit.compiler import jit_kernel, jit_subroutine
from skdeep._backends.cpu.kernels.elementwise import clipped_exp
from skdeep._backends.cpu.kernels.tasks import get_task_rows, jit_over_rows
from skdeep._backends.reference import Array

_MAX_FACTOR_COUNT = 1000  # a product of this many factors in [1, 2] fits float64


@jit_over_rows
def sum_softplus(task_index: int, _: int, field: Array, out: Array) -> None:
    """Sum log(1 + exp(field)) along rows, with one logarithm for each chunk."""
    for row in get_task_rows(field, task_index):
        total = 0.0
        for start in range(0, field.shape[1], _MAX_FACTOR_COUNT):
            chunk = field[row, start : start + _MAX_FACTOR_COUNT]
            linear, product = 0.0, 1.0
            for i in range(len(chunk)):
                linear += np.float64(chunk[i]) if chunk[i] > 0 else 0.0
                product *= 1.0 + np.float64(clipped_exp(-abs(chunk[i])))
            total += linear + np.log(product)
        out[row] = total


@jit_subroutine
def _find_maximum(row: Array) -> float:
    maximum = row[0]
    for i in range(len(row)):
        maximum = row[i] if row[i] > maximum else maximum
    return maximum


@jit_kernel
def compute_log_sum_exp(values: Array, out: Array) -> None:
    for row in range(len(values)):
        entries, total = values[row], 0.0
        maximum = _find_maximum(entries)
        for i in range(len(entries)):
            total += np.float64(clipped_exp(entries[i] - maximum))
        out[row] = maximum + np.log(total)


@jit_kernel
def dot_rows(left: Array, right: Array, out: Array) -> None:
    for row in range(len(left)):
        left_row, right_row, total = left[row], right[min(row, len(right) - 1)], 0.0
        for i in range(len(left_row)):
            total += np.float64(left_row[i] * right_row[i])
        out[row] = total
