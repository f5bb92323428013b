"""Every input format gives the same model, and input is not modified or copied."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine

from skdeep import DBN, BernoulliRBM, GaussianRBM, RBMClassifier

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")


def store_duplicate_entries(X):
    """Return a CSR array with unsorted indices that stores each entry as two halves."""
    rows = sparse.csr_array(X[:, ::-1])
    columns = X.shape[1] - 1 - np.repeat(rows.indices, 2)
    parts = np.repeat(rows.data / 2, 2), columns, 2 * rows.indptr
    return sparse.csr_array(parts, shape=X.shape)


INPUT_FORMATS = {
    "list": np.ndarray.tolist,
    "table": pd.DataFrame,
    "nullable table": lambda X: pd.DataFrame(X).convert_dtypes(),
    "Fortran order": np.asfortranarray,
    "strided": lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
    "csr_matrix": sparse.csr_matrix,
    "duplicates": store_duplicate_entries,
    "coo duplicates": lambda X: store_duplicate_entries(X).tocoo(),
    "sparse uint8": lambda X: sparse.csr_array(X.astype(np.uint8)),
    **{
        name: getattr(sparse, f"{name}_array")
        for name in ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")
    },
    **{
        name: lambda X, name=name: X.astype(name)
        for name in ("uint8", "int8", "int64", "float16", "float32", ">f8", "object")
    },
}


def fit_and_compute_outputs(case, X, y, probe):
    """Fit on X; return the outputs for X and for probe (masked, for an imputer)."""
    model = case.create_estimator().fit(X, y)
    return getattr(model, case.get_method_name(model))(X), case.compute_output(
        model, probe
    )


def get_gaussian_params(case):
    return (
        {"visible_units": "gaussian"}
        if hasattr(case.create_estimator(), "visible_units")
        else {}
    )


def assert_same_model(case, X_converted, X_reference, y):
    results = (
        fit_and_compute_outputs(case, rows, y, X_reference)
        for rows in (X_converted, X_reference)
    )
    for result, expected in zip(*results, strict=True):
        assert_allclose(result, expected, atol=1e-4)


@pytest.mark.parametrize("input_format", INPUT_FORMATS)
def test_input_formats_give_same_model(case, X, y, input_format):
    counts = 16 * X
    X_converted = INPUT_FORMATS[input_format](counts)
    before = pickle.dumps(X_converted)
    assert_same_model(case, X_converted, counts, y)
    assert pickle.dumps(X_converted) == before


@pytest.mark.parametrize("input_format", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_boolean_input_gives_same_model(case, X, y, input_format):
    assert_same_model(case, input_format(X > 0.5), np.float64(X > 0.5), y)


def test_read_only_memory_map_gives_same_model(case, X, y, tmp_path):
    np.save(tmp_path / "rows.npy", np.uint8(16 * X))
    assert_same_model(case, np.load(tmp_path / "rows.npy", mmap_mode="r"), 16 * X, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_methods_do_not_modify_input(generative_case, X, dtype):
    for rows in (X.astype(dtype), 255 * X.astype(dtype)):
        before = rows.copy()
        model = (
            generative_case.create_estimator(momentum=0.5).fit(rows).partial_fit(rows)
        )
        for name in ("transform", "reconstruct", "impute", "score_samples"):
            assert not np.shares_memory(getattr(model, name)(rows), rows)
        model.denoise(rows, noise_rate=0.1)
        model.sample(init=rows, n_steps=2)
        model.sample(visible=rows, n_steps=2)
        assert_array_equal(rows, before)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e30), (-1e-26, 1e-30)])
def test_output_is_invariant_to_extreme_offset_and_scale(model_case, offset, scale):
    X, y = load_wine(return_X_y=True)
    X = np.round(64 * X) / 64 + 2  # exact after the offset, and outside [0, 1]
    params = get_gaussian_params(model_case)
    if scale < 1 and model_case.name == "BernoulliRBM":
        offset, scale = -1, 1e-9  # columns within [0, 1] are not rescaled
        params["n_trials"] = 1  # with more, rounding error would change a sample
    assert_allclose(
        model_case.fit_and_apply(offset + scale * X, y, **params),
        model_case.fit_and_apply(X, y, **params),
        atol=1e-3,
    )


def test_sparse_values_outside_float32_range_are_scaled(X):
    rbm = BernoulliRBM(8, n_iter=3, random_state=0)
    expected = rbm.fit_transform(255 * X)
    assert_allclose(rbm.fit_transform(sparse.csr_array(1e60 * X)), expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore:X ranges")
def test_out_of_range_rows_give_finite_output(model_case):
    X, y = load_wine(return_X_y=True)
    model = model_case.create_estimator(**get_gaussian_params(model_case))
    result = model_case.compute_output(model.fit(X, y), 1e60 * X)
    assert np.isfinite(result).all()
    if hasattr(model, "predict_proba"):
        assert_allclose(result.sum(axis=1), 1, atol=1e-3)


def test_outputs_have_input_scale(generative_case, X):
    X = 5 + 100 * np.float64(X[:, X.max(axis=0) > 0.5] > 0.5)
    model = generative_case.create_estimator(n_iter=20).fit(X)
    all_missing = np.full_like(X, np.nan)
    for rows in (
        model.reconstruct(X),
        model.impute(all_missing),
        model.sample(60, n_steps=9),
    ):
        assert rows.mean() == pytest.approx(X.mean(), abs=8)


def measure_peak_bytes(model, X, y):
    """Return the peak memory allocation of fitting followed by inference."""

    def fit_and_infer(rows, labels):
        model.fit(rows, labels)
        (model.predict if hasattr(model, "predict") else model.transform)(rows)

    fit_and_infer(X[:50], y[:50])  # loading the kernels allocates too
    tracemalloc.start()
    try:
        fit_and_infer(X, y)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("model", "storage"),
    [
        (BernoulliRBM(4), "sparse"),
        (RBMClassifier(4), "sparse"),
        (GaussianRBM(4), "memory map"),
        (DBN((4, 4)), "memory map"),
    ],
    ids=str,
)
def test_large_input_is_not_copied(model, storage, tmp_path):
    shape, rng = (20_000, 1000), np.random.default_rng(0)
    nonzero_indices = np.arange(shape[0]), rng.integers(shape[1], size=shape[0])
    if storage == "sparse":
        X = sparse.csr_array((np.full(shape[0], 255, np.uint8), nonzero_indices), shape)
    else:
        X = np.memmap(tmp_path / "rows", np.uint8, "w+", shape=shape)
        X[nonzero_indices] = 255
    model.set_params(n_iter=2, batch_size=100, random_state=0)
    # A float32 copy of X would take 80 MB.
    assert measure_peak_bytes(model, X, nonzero_indices[1] % 2) < 20e6


@pytest.mark.parametrize(("training_scale", "test_scale"), [(1, 255), (255, 1)])
def test_range_mismatch_warns(case, X, y, training_scale, test_scale):
    model = case.create_estimator().fit(X * training_scale, y)
    with pytest.warns(
        UserWarning, match=f"X ranges from 0 to {test_scale}, .*fitted on"
    ):
        case.compute_output(model, X * test_scale)


@pytest.mark.parametrize(
    "load", [load_digits, load_iris, load_wine, load_breast_cancer]
)
@pytest.mark.parametrize("estimator_class", [BernoulliRBM, GaussianRBM])
def test_in_range_test_rows_do_not_warn(estimator_class, load):
    X = load().data
    model = estimator_class(4, n_iter=1, random_state=0).fit(X[::3])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for rows in (X, X.min(axis=0)[None], *X[1:150:3, None]):
            model.transform(rows)
    assert not caught
