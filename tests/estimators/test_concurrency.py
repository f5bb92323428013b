"""Threads and a Dask cluster reproduce single-threaded results."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

from skdeep import DBN, BernoulliRBM


def assert_threads_equal_serial(function, items):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(function, items))
    for result, item in zip(results, items, strict=True):
        assert_array_equal(result, function(item))


def test_concurrent_fits_match_serial(case, X, y):
    assert_threads_equal_serial(
        lambda seed: case.fit_and_apply(X, y, random_state=seed), range(4)
    )


def test_concurrent_inference_matches_serial(case, X, y, digits):
    model = case.create_estimator().fit(X, y)
    chunks = np.array_split(digits[0], 12)
    assert_threads_equal_serial(lambda rows: case.compute_output(model, rows), chunks)


def test_concurrent_multithreaded_fits_match_serial():
    X = np.random.default_rng(0).random((600, 700)) < 0.2

    def compute_features(seed):
        rbm = BernoulliRBM(500, n_iter=1, batch_size=200, random_state=seed)
        return rbm.fit_transform(X)

    assert_threads_equal_serial(compute_features, range(4))


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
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


@pytest.mark.parametrize("name", ["BernoulliRBM", "DBNClassifier"])
def test_grid_search_on_dask_matches_local(client, cases_by_name, X, y, name):
    grid = {"learning_rate": [0.01, 0.1]}
    search = GridSearchCV(cases_by_name[name].create_estimator(), grid, cv=2)
    local = search.fit(X, y).cv_results_["mean_test_score"]
    task_count = client.cluster.scheduler.n_tasks
    with parallel_config("dask"):
        remote = search.set_params(n_jobs=-1).fit(X, y).cv_results_["mean_test_score"]
    assert client.cluster.scheduler.n_tasks > task_count
    assert_allclose(remote, local, rtol=1e-6)


@pytest.mark.parametrize(
    ("estimator_class", "sizes"), [(BernoulliRBM, 8), (DBN, (8, 5))]
)
def test_partial_fit_and_transform_on_dask_array_match_local(
    client, digits, estimator_class, sizes
):
    dask = pytest.importorskip("dask")
    X = np.uint8(16 * digits[0][:400])
    array = pytest.importorskip("dask.array").from_array(X, chunks=(100, -1))
    local, remote = (estimator_class(sizes, random_state=0) for _ in range(2))
    for rows, block in zip(np.split(X, 4), array.to_delayed().ravel(), strict=True):
        local.partial_fit(rows)
        remote = dask.delayed(estimator_class.partial_fit)(remote, block)
    remote, expected = client.compute(remote).result(), local.transform(X)
    features = array.map_blocks(
        remote.transform, chunks=(100, expected.shape[1]), dtype=float
    )
    assert_allclose(client.compute(features).result(), expected, rtol=1e-6)
