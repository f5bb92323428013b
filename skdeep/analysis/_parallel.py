"""Distribute the kernels of all layers over threads, joblib workers or Dask."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from math import inf
from threading import Lock
from typing import Any

from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from numpy.typing import NDArray
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import threadpool_limits

from skdeep._backends.threads import get_blas_thread_count
from skdeep.analysis._eigensolvers.dense import MIN_LARGE_KERNEL_ROWS
from skdeep.analysis._layer_problem import Config, KernelResult, LayerProblem
from skdeep.analysis._memory import MemoryEstimate, get_memory_limit


class _SharedBlasLimit:
    """A limit that the first of overlapping analyses sets, and the last one removes.

    The limit is global, so a later analysis must not restore the value that it found.
    """

    def __init__(self) -> None:
        self._lock, self._cleanup, self._n_holders = Lock(), ExitStack(), 0

    @contextmanager
    def divide_threads(self, n_workers: int) -> Iterator[None]:
        with self._lock:
            if not self._n_holders:
                limit = max(get_blas_thread_count() // n_workers, 1)
                self._cleanup.enter_context(threadpool_limits(limit, "blas"))
            self._n_holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_holders -= 1
                if not self._n_holders:
                    self._cleanup.close()


_BLAS_LIMIT = _SharedBlasLimit()


def plan_threads(estimate: MemoryEstimate, config: Config) -> tuple[int, int]:
    """Return the thread count and the local peak bytes, or raise a MemoryError."""
    n_kernels, n_jobs, limit = len(config.quantiles), config.n_jobs, get_memory_limit()
    if client := _get_dask_client(n_jobs):
        for worker in client.scheduler_info().get("workers", {}).values():
            n_tasks = min(worker["nthreads"], n_kernels)
            estimate._replace(layer_bytes=()).check(
                n_tasks, worker["memory_limit"] or inf
            )
        return 1, estimate.check(0, limit)
    n_tasks = n_threads = 1
    is_large = estimate.n_rows >= MIN_LARGE_KERNEL_ROWS
    if n_jobs is not None or effective_n_jobs(n_jobs) > 1:
        n_tasks = min(effective_n_jobs(n_jobs), n_kernels)
    elif config.device == "cpu" and is_large and not estimate.uses_lanczos:
        # One decomposition scales poorly over BLAS threads, so run one per thread.
        counts = range(1, min(get_blas_thread_count(), n_kernels) + 1)
        feasible = (n for n in counts if 2 * estimate.compute_peak_bytes(n) <= limit)
        n_tasks = n_threads = max(feasible, default=1)
    return n_threads, estimate.check(n_tasks, limit)


@contextmanager
def create_thread_pool(n_threads: int) -> Iterator[Executor | None]:
    """Divide the BLAS threads among a pool's workers; yield None for one thread."""
    if n_threads == 1:
        yield None
        return
    with _BLAS_LIMIT.divide_threads(n_threads):
        pool = ThreadPoolExecutor(n_threads)
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def solve_kernels(
    layers: Sequence[NDArray],
    targets: Mapping[str, NDArray],
    weights: NDArray | None,
    config: Config,
    pool: Executor | None,
) -> Iterator[KernelResult]:
    """Yield the result of every kernel of every layer, in that order."""
    if pool:
        for layer in layers:
            yield from pool.map(
                LayerProblem(layer, targets, weights, config).solve, config.quantiles
            )
        return
    client = _get_dask_client(config.n_jobs)
    # One machine stores the distances of one layer at a time, a cluster those of all.
    task_batches = [layers] if client else [[layer] for layer in layers]
    is_streaming = get_active_backend()[0].supports_return_generator
    return_as = "generator" if is_streaming else "list"
    for batch in task_batches:
        problems = [
            _submit_problem(client, layer, targets, weights, config) for layer in batch
        ]
        yield from Parallel(config.n_jobs, return_as=return_as, batch_size=1)(
            delayed(_solve_kernel)(problem, quantile)
            for problem in problems
            for quantile in config.quantiles
        )
        problems.clear()


def _get_dask_client(n_jobs: int | None) -> Any:
    client = getattr(get_active_backend()[0], "client", None)
    return client if client and effective_n_jobs(n_jobs) > 1 else None


def _submit_problem(client: Any, *arguments: Any) -> Any:
    """Return a LayerProblem, or with a Dask client a future of one."""
    if client is None:
        return LayerProblem(*arguments)
    # joblib would scatter the problem, and scattered data is lost with its worker. A
    # task's result is also transferred only once, and the scheduler can recompute it.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(LayerProblem, *arguments, pure=False)


def _solve_kernel(problem: Any, quantile: float | None) -> KernelResult:
    # If the cluster has shrunk to one thread, joblib passes the future unresolved.
    problem = problem if isinstance(problem, LayerProblem) else problem.result()
    return problem.solve(quantile)
