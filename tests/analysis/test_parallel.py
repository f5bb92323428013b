"""Results are the same in worker processes and on a Dask cluster."""

import os
import pickle

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV

from skdeep.analysis import LayerwiseKernelAnalyzer
from skdeep.analysis._layer_problem import LayerProblem

distributed = pytest.importorskip("distributed")


def compute_curves(digits, **params):
    X, y = digits[0][:150], digits[1][:150]
    layers = [np.sqrt(X), X > 0.5, X[:, :32]]
    analyzer = LayerwiseKernelAnalyzer.from_layers(layers, y, X=X, **params)
    return analyzer.prediction_errors_, analyzer.reconstruction_errors_


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_two_processes_match_one(digits, capsys):
    assert_allclose(
        compute_curves(digits, n_jobs=2, verbose=1), compute_curves(digits), atol=1e-9
    )
    assert "100%" in capsys.readouterr().out


def test_cluster_receives_each_layer_once(digits, client, monkeypatch):
    payload_sizes, submit = [], client.submit

    def submit_and_record_size(*args, **kwargs):
        payload_sizes.append(len(pickle.dumps((args, kwargs))))
        return submit(*args, **kwargs)

    monkeypatch.setattr(client, "submit", submit_and_record_size)
    monkeypatch.setattr(client, "scatter", None)
    with parallel_config("dask"):
        remote = compute_curves(digits)
    assert_allclose(remote, compute_curves(digits), atol=1e-9)
    assert len(payload_sizes) == 4 + 40
    assert sum(size > 5000 for size in payload_sizes) == 4


def test_analysis_runs_inside_distributed_grid_search(small_digits, client):
    analyzer = LayerwiseKernelAnalyzer(PCA(whiten=True), quantiles=[0.1])
    search = GridSearchCV(analyzer, {"estimator__n_components": [2, 10]}, cv=2)
    local = search.fit(*small_digits).cv_results_["mean_test_score"]
    with parallel_config("dask"):
        assert_allclose(search.fit(*small_digits).cv_results_["mean_test_score"], local)


def test_worker_memory_limit_is_enforced(client):
    with parallel_config("dask"), pytest.raises(MemoryError, match="max_components"):
        LayerwiseKernelAnalyzer(max_samples=None).fit(np.zeros((10**6, 1)))


def test_analysis_recovers_from_worker_crash(digits, client, tmp_path):
    marker = tmp_path / "crashed"

    def crash_on_third_kernel():
        solve, calls = LayerProblem.solve, []

        def solve_or_crash(problem, quantile):
            calls.append(quantile)
            if len(calls) == 3:
                marker.touch()
                os._exit(1)
            return solve(problem, quantile)

        LayerProblem.solve = solve_or_crash

    client.run(crash_on_third_kernel, workers=[min(client.nthreads())])
    with parallel_config("dask"):
        remote = compute_curves(digits)
    assert marker.exists()
    assert_allclose(remote, compute_curves(digits), atol=1e-9)
