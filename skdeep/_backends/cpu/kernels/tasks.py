"""Partition an array into tasks for the thread pool, by entries or by rows."""

import numpy as np

from skdeep._backends.cpu.jit.compiler import jit_inline
from skdeep._backends.cpu.thread_pool.pool import jit_parallel

TASK_SIZE = 4096  # entries


@jit_inline
def get_task_slice(task_index: int) -> slice:
    return slice(task_index * TASK_SIZE, (task_index + 1) * TASK_SIZE)


@jit_inline
def _count_entry_tasks(array: np.ndarray) -> int:
    return -(-array.size // TASK_SIZE)


@jit_inline
def _count_row_tasks(matrix: np.ndarray) -> int:
    return min(_count_entry_tasks(matrix), len(matrix))


@jit_inline
def get_task_rows(matrix: np.ndarray, task_index: int) -> range:
    size, count = len(matrix), _count_row_tasks(matrix)
    return range(task_index * size // count, (task_index + 1) * size // count)


jit_over_entries = jit_parallel(_count_entry_tasks)
jit_over_rows = jit_parallel(_count_row_tasks)
