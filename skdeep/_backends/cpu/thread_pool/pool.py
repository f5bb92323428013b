"""Run the tasks of a kernel in parallel, with about a microsecond of overhead.

A training step is a few kernels of tens of microseconds each, which is less than a
thread's wake-up latency, and numba's thread pools are unsafe under either concurrent
callers or a fork. So workers poll a queue from compiled code, without the GIL, and
sleep after a timeout.

The caller waits only for tasks that have started, so it completes a job alone if the
workers are asleep, serving another caller, or absent after a fork. Tasks write
disjoint outputs, so results do not depend on scheduling. An idle worker yields its
core, so on a busy machine it is rarely preempted within a task that the caller awaits.
"""

import os
from collections.abc import Callable
from functools import cache
from threading import Event, Thread

import numpy as np
from numba import config, types

from skdeep._backends.cpu.jit.compiler import jit_inline, jit_kernel, jit_subroutine
from skdeep._backends.cpu.jit.llvm import CallSite, register_lowering
from skdeep._backends.cpu.thread_pool import atomics
from skdeep._backends.threads import get_blas_thread_count, get_core_count

# One row for each worker; row 0 is the caller's. Counters that are written at
# different times are on different cache lines.
type WorkQueue = np.ndarray
_ROW_LENGTH = 64
_TASK_RANGE = 0  # the worker's pending tasks, as start * _START_UNIT + stop
_GENERATION, _CODE, _DATA = 16, 17, 18  # in row 0: the job count and the current job
_COMPLETED_COUNT, _LOCK = 32, 48  # in row 0
_START_UNIT = 2**32

_MAX_SPIN_COUNT = 20_000  # about half a millisecond
_YIELD_INTERVAL = 128  # spins
_MAX_THREAD_COUNT = 32

SERIAL_QUEUE = np.zeros((1, _ROW_LENGTH), np.int64)


def get_max_thread_count() -> int:
    return min(get_core_count(), _MAX_THREAD_COUNT)


def get_thread_count() -> int:
    """Return the thread count that the current BLAS and numba limits allow."""
    if config.DISABLE_JIT or config.BOUNDSCHECK:  # workers cannot propagate exceptions
        return 1
    limit = min(config.NUMBA_NUM_THREADS, get_blas_thread_count())
    return min(get_max_thread_count(), limit)


@jit_inline
def _run_tasks(queue: WorkQueue, worker_index: int) -> None:
    """Run the worker's own tasks, whose data is in its cache, and then steal others."""
    completed_count = 0
    for offset in range(len(queue)):
        counter = queue, (worker_index + offset) % len(queue), _TASK_RANGE
        pending = atomics.load(counter)
        while pending // _START_UNIT < pending % _START_UNIT:
            remaining = pending - 1 if offset else pending + _START_UNIT
            if atomics.compare_and_swap(counter, pending, remaining):
                # The caller now waits for this task, so the job cannot be replaced.
                index = remaining % _START_UNIT if offset else pending // _START_UNIT
                code = atomics.load((queue, 0, _CODE))
                data = atomics.load((queue, 0, _DATA))
                atomics.call_closure(code, data, index, worker_index)
                completed_count += 1
            pending = atomics.load(counter)
    if completed_count:
        atomics.add((queue, 0, _COMPLETED_COUNT), completed_count)


@jit_subroutine
def _submit_and_wait(queue: WorkQueue, task_count: int, code: int, data: int) -> None:
    size, lock = len(queue), (queue, 0, _LOCK)
    if min(size, task_count) < 2 or not atomics.compare_and_swap(lock, 0, 1):
        for task_index in range(task_count):
            atomics.call_closure(code, data, task_index, 0)
        return
    atomics.store((queue, 0, _CODE), code)
    atomics.store((queue, 0, _DATA), data)
    atomics.store((queue, 0, _COMPLETED_COUNT), 0)
    for i in range(size):
        start, stop = i * task_count // size, (i + 1) * task_count // size
        atomics.store((queue, i, _TASK_RANGE), start * _START_UNIT + stop)
    atomics.add((queue, 0, _GENERATION), 1)
    _run_tasks(queue, 0)
    while atomics.load((queue, 0, _COMPLETED_COUNT)) < task_count:
        atomics.pause()
    atomics.store(lock, 0)


def parallel_for(queue: WorkQueue, count: int, task: Callable, args: tuple) -> None:
    """Call ``task(task_index, worker_index, *args)`` for ``count`` task indices."""
    for task_index in range(count):
        task(task_index, 0, *args)


@register_lowering(parallel_for, lambda queue, count, task, args: types.void)
def _lower_parallel_for(call: CallSite) -> None:
    submit = call.context.typing_context.resolve_value_type(_submit_and_wait)
    values = [*call.arguments[:2], *atomics.emit_closure(call)]
    call.call_function(submit, (call.signature.args[0], *[types.int64] * 3), values)


def jit_parallel(count_tasks: Callable[[np.ndarray], int]) -> Callable:
    """Return a decorator that compiles a task into ``kernel(queue, *args)``.

    The kernel runs `parallel_for` over ``count_tasks(args[0])`` tasks.
    """

    def compile_task(task: Callable[..., None]) -> Callable[..., None]:
        def kernel(queue: WorkQueue, *args: np.ndarray) -> None:
            parallel_for(queue, count_tasks(args[0]), task, args)

        # numba derives symbol names and cache file names from the qualified name.
        kernel.__qualname__ = f"{task.__module__}.{task.__name__}"
        jit_subroutine(task)
        return jit_kernel(kernel)

    return compile_task


@jit_kernel
def _poll_queue(queue: WorkQueue, worker_index: int) -> None:
    """Run the tasks of each submitted job, until the spin loop times out."""
    last_generation, spin_count = -1, 0
    while spin_count < _MAX_SPIN_COUNT:
        generation = atomics.load((queue, 0, _GENERATION))
        if generation != last_generation:
            last_generation, spin_count = generation, 0
            _run_tasks(queue, worker_index)
        atomics.pause()
        spin_count += 1
        if spin_count % _YIELD_INTERVAL == 0:
            atomics.yield_core()


def _run_worker(queue: WorkQueue, wakeup: Event, worker_index: int) -> None:
    while wakeup.wait():
        wakeup.clear()  # before polling, so a wake-up during the timeout is not lost
        _poll_queue(queue, worker_index)


@cache
def _start_workers(thread_count: int) -> tuple[WorkQueue, Event]:
    # Compile here: a worker could be holding numba's lock when the caller forks.
    _poll_queue(SERIAL_QUEUE, 0)
    pool = np.zeros((thread_count, _ROW_LENGTH), np.int64), Event()
    for index in range(1, thread_count):
        Thread(None, _run_worker, "skdeep", (*pool, index), daemon=True).start()
    return pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_workers.cache_clear)


def wake_workers(thread_count: int) -> WorkQueue:
    """Wake the pool of ``thread_count`` threads, and return its queue."""
    queue, wakeup = _start_workers(thread_count)
    if not wakeup.is_set():
        wakeup.set()
    return queue
