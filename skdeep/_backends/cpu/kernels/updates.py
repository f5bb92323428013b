"""Kernels that update states and parameters in place."""

import numpy as np

from skdeep._backends.cpu.jit.compiler import jit_kernel, jit_subroutine
from skdeep._backends.cpu.kernels.tasks import get_task_slice, jit_over_entries
from skdeep._backends.reference import ADAM_DECAYS, ADAM_EPSILON, NORM_EPSILON


@jit_subroutine
def dot(left: np.ndarray, right: np.ndarray) -> float:
    total = left.dtype.type(0)
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@jit_subroutine
def add_scaled(total: np.ndarray, factor: float, values: np.ndarray) -> None:
    factor = total.dtype.type(factor)
    for i in range(len(total)):
        total[i] += factor * values[i]


@jit_over_entries
def update_above_tolerance(
    task_index: int, _: int, targets: np.ndarray, values: np.ndarray, tolerance: float
) -> None:
    """Update ``values``, and overwrite ``targets`` with the changes."""
    span, real = get_task_slice(task_index), values.dtype.type
    chunk, changes = values[span], targets[span]
    for i in range(len(chunk)):
        change = changes[i] - chunk[i]
        is_updated = not abs(change) <= real(tolerance)
        chunk[i] = changes[i] if is_updated else chunk[i]
        changes[i] = change if is_updated else real(0)


@jit_kernel
def orthonormalize(rows: np.ndarray, norms: np.ndarray) -> None:
    for index in range(len(rows)):
        row = rows[index]
        for step in range(2 * index):
            add_scaled(row, -dot(row, rows[step % index]), rows[step % index])
        norms[index] = dot(row, row) ** 0.5
        inverse = rows.dtype.type(1 / (norms[index] + NORM_EPSILON))
        for i in range(len(row)):
            row[i] *= inverse


@jit_over_entries
def update_moving_average(
    task_index: int,
    _: int,
    means: np.ndarray,
    rows: np.ndarray,
    rate: float,
    row_weights: np.ndarray,
) -> None:
    """An empty ``row_weights`` means that each is one."""
    span, step = get_task_slice(task_index), rate / len(rows)
    chunk, total_weight = means[span], 0.0 if len(row_weights) else len(rows)
    for weight in row_weights:
        total_weight += weight
    decay = chunk.dtype.type(step * total_weight)
    for i in range(len(chunk)):
        chunk[i] -= decay * chunk[i]
    for row in range(len(rows)):
        weight = row_weights[row] if len(row_weights) else 1.0
        add_scaled(chunk, step * weight, rows[row][span])


@jit_over_entries
def add_adam_step(
    task_index: int,
    _: int,
    values: np.ndarray,
    gradient: np.ndarray,
    moments: np.ndarray,
    rate: float,
    decay: float,
) -> None:
    span, real = get_task_slice(task_index), values.dtype.type
    chunk, derivatives = values[span], gradient[span]
    first, second = moments[0][span], moments[1][span]
    for i in range(len(chunk)):
        # The offset keeps the moments of a zero gradient from becoming subnormal.
        derivative = derivatives[i] + real(1e-17)
        first[i] += real(1 - ADAM_DECAYS[0]) * (derivative - first[i])
        second[i] += real(1 - ADAM_DECAYS[1]) * (derivative * derivative - second[i])
        scale = real(rate) / (np.sqrt(second[i]) + real(ADAM_EPSILON))
        chunk[i] = real(decay) * chunk[i] - scale * first[i]
