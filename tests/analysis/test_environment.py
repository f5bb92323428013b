"""Memory limits, BLAS threads and LAPACK builds other than this machine's."""

import ctypes
import os
from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import eigh_tridiagonal
from threadpoolctl import threadpool_info, threadpool_limits

from skdeep import LayerwiseKernelAnalyzer
from skdeep.analysis import _memory, _parallel
from skdeep.analysis._eigensolvers import lapack, tridiagonal


@pytest.mark.parametrize(
    ("entry", "limit_file"),
    [
        ("0::/slurm/job_1/step_0", "slurm/job_1/memory.max"),
        ("4:memory:/slurm/job_1/step_0", "memory/slurm/job_1/memory.limit_in_bytes"),
        ("4:cpu,memory:/docker/1", "memory/memory.limit_in_bytes"),
        ("0::/", "memory.max"),
    ],
)
def test_limit_of_any_enclosing_cgroup_applies(
    tmp_path, monkeypatch, entry, limit_file
):
    files = {
        "cgroup": f"3:cpuset:/\n{entry}\n",
        "slurm/job_1/step_0/memory.max": "max\n",
        limit_file: "100000000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_memory, "_PROCESS_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(_memory, "_CGROUP_ROOT", tmp_path)
    with pytest.raises(MemoryError, match=r"limit is 0\.1 GB"):
        LayerwiseKernelAnalyzer().fit(np.zeros((2500, 1)))


def test_memory_is_limited_without_sysconf_or_cgroups(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "sysconf", raising=False)
    monkeypatch.setattr(_memory, "_PROCESS_CGROUPS", tmp_path / "absent")
    with pytest.raises(MemoryError, match="max_samples"):
        LayerwiseKernelAnalyzer(max_samples=None).fit(np.zeros((10**6, 1)))


def test_overlapping_thread_pools_restore_blas_threads():
    with threadpool_limits(2, "blas"), ExitStack() as first, ExitStack() as second:
        expected = threadpool_info()
        first.enter_context(_parallel.create_thread_pool(2))
        second.enter_context(_parallel.create_thread_pool(2))
        first.close()
        second.close()
        assert threadpool_info() == expected


def test_lapack_calls_support_64_bit_integers(monkeypatch):
    # NumPy's wheels bundle an OpenBLAS with 64-bit integers.
    paths = [i["filepath"] for i in threadpool_info() if "openblas64" in i["filepath"]]
    if not paths:
        pytest.skip("No LAPACK with 64-bit integers is loaded.")
    library = ctypes.CDLL(paths[0])

    def load_routine(_, name, n_arguments):
        prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)
        return prototype((f"scipy_{name}_64_", library))

    monkeypatch.setattr(lapack, "_load_routine", load_routine)
    monkeypatch.setattr(lapack, "_INTEGER", ctypes.c_int64)
    diagonal, off_diagonal, target = np.random.default_rng(0).normal(size=(3, 300))
    problem = diagonal, off_diagonal[1:]
    values, coordinates = tridiagonal._divide_and_conquer(*problem, target[:, None])
    expected_values, vectors = eigh_tridiagonal(*problem)
    assert_allclose(values, expected_values, atol=1e-10)
    assert_allclose(abs(coordinates[:, 0]), abs(target @ vectors), atol=1e-8)
    product, factor = np.zeros((300, 300)), np.ascontiguousarray(vectors)
    lapack.subtract_product(product, factor, factor)
    assert_allclose(product, -np.eye(300), atol=1e-10)
