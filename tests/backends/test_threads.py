"""Results do not depend on the thread count, concurrent callers or a fork."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock, patch

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from skdeep import DBM
from skdeep._backends import make_backend, threads
from skdeep._backends.cpu.thread_pool import pool


def run_parallel_operations(seed):
    """Run each operation on enough entries to use the thread pool."""
    backend = make_backend("cpu")
    backend.seed(seed)
    visible = backend.bernoulli(backend.uniform(300, 200))
    weights, moments = backend.normal(200, 300) / 10, backend.zeros(2, 200, 300)
    results = []
    for _ in range(3):
        field = backend.affine(visible, weights)
        results += [backend.softplus_sum(field)]
        operands = visible[:30], field[:30], weights, visible[0]
        results += [backend.compute_flip_log_ratios(*operands)]
        hidden = backend.bernoulli(backend.logistic(field))
        means = backend.logistic(backend.affine(hidden, weights.T))
        results += [backend.update_above_tolerance(visible, means, 0.5)]
        results += backend.compute_activations(hidden, weights.T, visible, True)
        with backend.allow_quantization():
            results += [backend.affine(hidden, weights.T)]
            results += [backend.affine(means**2, weights)]
        with backend.allow_reordering():
            results += [backend.affine(hidden, weights.T)]
        gradient = backend.zeros(200, 300)
        backend.add_product(gradient, visible.T, hidden)
        backend.add_adam_step(weights, gradient, moments, 0.001, 0.99)
    return np.concatenate([values.ravel() for values in [*results, weights]])


def fit_features(seed):
    X = np.random.default_rng(0).random((200, 300)) < 0.3
    model = DBM((260, 130), n_pretrain_iter=0, n_iter=2, batch_size=100)
    return model.set_params(random_state=seed).fit_transform(X)


@pytest.fixture(scope="module", params=[run_parallel_operations, fit_features])
def job(request):
    """Return a function of a seed, and its single-threaded results for three seeds."""
    with threadpool_limits(1):
        return request.param, [request.param(seed) for seed in range(3)]


@pytest.fixture(autouse=True)
def _limit_to_two_threads():
    with threadpool_limits(2):
        yield


def test_two_threads_match_one_thread(job):
    function, expected = job
    np.testing.assert_array_equal([function(seed) for seed in range(3)], expected)


@pytest.mark.parametrize("thread_count", [3, 16])
def test_oversubscription_preserves_results(monkeypatch, thread_count):
    expected = run_parallel_operations(0)
    for name in ("get_thread_count", "get_max_thread_count"):
        monkeypatch.setattr(pool, name, lambda: thread_count)
    with ThreadPoolExecutor(1) as executor:  # a new thread gets a new workspace
        result = executor.submit(run_parallel_operations, 0).result()
    np.testing.assert_array_equal(result, expected)


def test_cpu_quota_limits_thread_count(monkeypatch):
    monkeypatch.setattr(threads, "cpu_count", lambda: 1)
    monkeypatch.setattr(pool, "get_core_count", threads.get_core_count.__wrapped__)
    assert pool.get_thread_count() == 1


def test_blas_thread_count_is_lowest_library_limit(monkeypatch):
    libraries = [Mock(num_threads=count) for count in (5, 3)]
    monkeypatch.setattr(threads, "_find_blas_libraries", lambda: libraries)
    assert threads.get_blas_thread_count() == 3


@pytest.mark.parametrize("name", ["VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"])
@pytest.mark.parametrize(("value", "expected"), [("", 8), ("3", 3), ("0", 8), ("9", 8)])
def test_blas_thread_count_without_detected_blas(monkeypatch, name, value, expected):
    monkeypatch.setattr(threads, "_find_blas_libraries", list)
    monkeypatch.setattr(threads, "get_core_count", lambda: 8)
    with patch.dict("os.environ", {name: value}, clear=True):
        assert threads.get_blas_thread_count() == expected


def test_kernels_use_all_cores_without_detected_blas(monkeypatch):
    monkeypatch.setattr(threads, "_find_blas_libraries", list)
    monkeypatch.setattr(pool.config, "NUMBA_NUM_THREADS", 8)
    for module in (threads, pool):
        monkeypatch.setattr(module, "get_core_count", lambda: 8)
    with patch.dict("os.environ", clear=True):
        assert pool.get_thread_count() == 8


def test_concurrent_callers(job):
    function, expected = job
    with ThreadPoolExecutor(3) as executor:
        results = list(executor.map(function, [0, 1, 2] * 2))
    np.testing.assert_array_equal(results, expected * 2)


@pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="needs fork"
)
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_results_match_after_fork(job):
    function, expected = job
    context = multiprocessing.get_context("fork")
    function(1)  # the child inherits the pool, but not its worker threads
    child = context.Process(
        target=lambda: np.testing.assert_array_equal(function(0), expected[0]),
        daemon=True,
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    np.testing.assert_array_equal(function(2), expected[2])
