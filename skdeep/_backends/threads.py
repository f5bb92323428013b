"""Read the thread limits of the process, without importing numba."""

import os
from functools import cache

from joblib import cpu_count
from threadpoolctl import LibController, ThreadpoolController


@cache
def _find_blas_libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def get_core_count() -> int:
    """Return the usable cores. Unlike BLAS and numba, joblib reads cgroup quotas."""
    return cpu_count()


def get_blas_thread_count() -> int:
    """Return the BLAS thread limit, which users and joblib workers may have lowered.

    threadpoolctl does not detect every BLAS (Accelerate, for one). The limit is then
    the core count, lowered by the environment variables that joblib sets in workers.
    """
    if libraries := _find_blas_libraries():
        return min(library.num_threads for library in libraries)
    names = "VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"
    values = [os.environ.get(name, "") for name in names]
    limits = [int(value) for value in values if value.isdecimal() and int(value)]
    return min([get_core_count(), *limits])
