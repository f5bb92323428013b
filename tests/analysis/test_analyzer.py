"""The analyzer's estimator API: attributes, inputs, serialization and validation."""

import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from skdeep.analysis import LayerwiseKernelAnalyzer

Analyzer = partial(LayerwiseKernelAnalyzer, quantiles=[0.1])
from_layers = partial(LayerwiseKernelAnalyzer.from_layers, quantiles=[0.1])


@parametrize_with_checks([LayerwiseKernelAnalyzer(), Analyzer(FunctionTransformer())])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_results_identify_best_layer_and_kernels(small_digits):
    X, y = small_digits
    noise = np.random.default_rng(0).normal(size=(80, 9))
    layers = {"noise": noise, "labels": np.eye(10)[y] + noise[:, :1] / 100}
    analyzer = LayerwiseKernelAnalyzer.from_layers(layers, y, X=X)
    table = pd.DataFrame(analyzer.results_)
    assert table["layer_name"].tolist() == [*np.repeat(["input", *layers], 10)]
    assert analyzer.best_layer_ == 2
    for layer, rows in table.groupby("layer"):
        best = rows.loc[rows["prediction_auc"].idxmin()]
        assert analyzer.best_params_[layer]["kernel"] == best["kernel"]
        assert analyzer.prediction_auc_[layer] <= best["prediction_auc"]


def test_attributes_are_none_without_their_target(small_digits):
    X, y = small_digits
    unlabeled = Analyzer().fit(X)
    assert unlabeled.prediction_errors_ is unlabeled.prediction_auc_ is None
    assert unlabeled.prediction_auc_std_ is unlabeled.relevant_dimension_ is None
    assert unlabeled.score(X) == pytest.approx(1 - unlabeled.reconstruction_auc_[0])
    arrays = from_layers([X], y)
    assert arrays.reconstruction_errors_ is arrays.reconstruction_auc_ is None
    with pytest.raises(ValueError, match="no model"):
        arrays.transform(X)


def test_score_uses_auc_of_best_layer_on_new_rows(digits):
    X, y = digits
    scaled = X * np.random.default_rng(0).lognormal(0, 3, size=X.shape)
    analyzer = Analyzer(np.sign).fit(scaled[:80], y[:80])
    assert analyzer.best_layer_ == 1
    expected = 1 - from_layers([np.sign(X[80:150])], y[80:150]).prediction_auc_[0]
    assert analyzer.score(scaled[80:150], y[80:150]) == pytest.approx(expected)


def test_grid_search_and_pipeline(small_digits):
    X, y = small_digits
    X = X + np.random.default_rng(0).normal(size=(80, 1)) * 10
    analyzer = Analyzer(PCA(whiten=True))
    search = GridSearchCV(analyzer, {"estimator__n_components": [1, 10]}, cv=2)
    assert search.fit(X, y).best_params_ == {"estimator__n_components": 10}
    pipeline = make_pipeline(search.best_estimator_, RidgeClassifier())
    frame = pd.DataFrame(X).add_prefix("pixel")
    pipeline.set_output(transform="pandas").fit(frame, y)
    last_index = {0: 63, 1: 9}[pipeline[0].best_layer_]
    assert (
        pipeline[:-1]
        .transform(frame)
        .columns[-1]
        .endswith(f"kernelanalyzer{last_index}")
    )


def test_curves_are_independent_of_input_container(small_digits, tmp_path):
    X, y = small_digits[0] > 0.5, small_digits[1]
    np.save(tmp_path / "X.npy", X.astype("uint8"))
    model = TruncatedSVD(9, random_state=0)
    expected = Analyzer(model).fit(X.astype(float), y).reconstruction_errors_
    for container in (
        X,
        X.tolist(),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        pd.DataFrame(X, index=np.arange(80)[::-1]),
        sparse.coo_array(X),
        sparse.csc_matrix(X.astype("uint8")),
    ):
        curves = Analyzer(model).fit(container, y).reconstruction_errors_
        assert_allclose(curves, expected, atol=1e-6)


def test_labels_of_any_dtype_are_one_hot_encoded(small_digits):
    X, y = small_digits
    names = np.array(list("abcdefghij"))[y]
    expected = from_layers([X], np.eye(10)[y]).prediction_errors_
    for labels in (
        y,
        y * 1.0,
        y[:, None],
        y.astype(object),
        names,
        names.tolist(),
        pd.Series(names, dtype="category"),
        sparse.csr_array(np.eye(10)[y]),
    ):
        assert_allclose(
            from_layers([X], labels).prediction_errors_, expected, atol=1e-9
        )


def test_continuous_targets_are_not_encoded(compute_reference_curve):
    X, y = (array[:100] for array in load_diabetes(return_X_y=True))
    for targets, params in [
        (y, {}),
        (y.astype(int), {"target_type": "continuous"}),
        (np.column_stack([y, 1e3 * X[:, 0]]), {}),
    ]:
        expected = compute_reference_curve(X, targets.reshape(100, -1), [0.1])
        curve = from_layers([X], targets, **params).prediction_errors_[0]
        assert_allclose(curve, expected, atol=1e-5)


def test_subsamples_are_stratified_seeded_and_averaged(digits):
    X, y = digits[0][:1000], np.repeat([0, 1, 2], [800, 180, 20])
    analyzer = Analyzer(max_samples=50, n_repeats=3, random_state=0).fit(X, y)
    samples = analyzer.sample_indices_
    assert [np.bincount(y[rows]).tolist() for rows in samples] == [[40, 9, 1]] * 3
    aucs = [Analyzer().fit(X[rows], y[rows]).prediction_auc_ for rows in samples]
    assert_allclose(analyzer.prediction_auc_, np.mean(aucs))
    assert_allclose(analyzer.prediction_auc_std_, np.std(aucs))
    assert analyzer.reconstruction_auc_std_ > 0
    assert analyzer.score(X, y) == pytest.approx(analyzer.best_score_)
    assert_array_equal(analyzer.fit(X, y).sample_indices_, samples)
    assert np.any(
        analyzer.set_params(random_state=1).fit(X, y).sample_indices_ != samples
    )


def test_serialized_analyzer_contains_only_public_types(small_digits):
    X, y = small_digits
    analyzer = Analyzer(PCA(9)).fit(X, y)
    serialized = skops.io.dumps(analyzer)
    (name,) = skops.io.get_untrusted_types(data=serialized)
    for restored in (
        skops.io.loads(serialized, [name]),
        pickle.loads(pickle.dumps(analyzer)),
    ):
        assert restored.best_params_ == analyzer.best_params_
        assert restored.score(X, y) == pytest.approx(analyzer.score(X, y))


@pytest.mark.skipif(sys.platform == "win32", reason="The memory limit is unavailable.")
def test_memory_error_is_raised_before_training():
    invalid_model = PCA(n_components=-1)
    X = np.zeros((2_000_000, 1), "uint8")
    with pytest.raises(MemoryError, match=r"2,000,000 rows.* GB.*max_components"):
        Analyzer(invalid_model, max_samples=None).fit(X)
    with pytest.raises(MemoryError, match="Lower max_samples"):
        Analyzer(invalid_model, max_samples=None, max_components=10).fit(X)


@pytest.mark.parametrize(
    "params",
    [
        {"kernels": "rbf"},
        {"kernels": ["poly"]},
        {"quantiles": [0]},
        {"layers": "top"},
        {"max_components": 0},
        {"max_samples": 1},
        {"n_repeats": 0},
        {"n_jobs": 0},
        {"device": "gpu"},
        {"target_type": "labels"},
    ],
)
def test_invalid_parameter_error_names_parameter(small_digits, params):
    with pytest.raises(ValueError, match=f"'{next(iter(params))}' parameter"):
        Analyzer(**params).fit(*small_digits)


@pytest.mark.parametrize(
    ("layers", "y", "message"),
    [
        ({"top": [[0], [np.nan]]}, [0, 1], "'top'.*NaN"),
        ({"top": [[0], [np.inf]]}, [0, 1], "'top'.*infinity"),
        ({"top": np.ones((2, 0))}, [0, 1], "'top'.*0 feature"),
        ({"low": [[0], [1]], "top": [[0]]}, [0, 1], "'top' has 1 rows for 2"),
        ([np.eye(2)], [0, 1, 2], "y has 3 rows for 2"),
        ([np.eye(2)], [0, np.nan], "y contains NaN"),
        ([np.eye(2)], ["a", None], "y contains None"),
        ([np.eye(2)], pd.Series(["a", np.nan], dtype=object), "NaN"),
        ([np.eye(2)], [1, 1], "one class"),
        ([np.eye(2)], None, "y or X"),
        ([], [0, 1], "at least one layer"),
    ],
)
def test_invalid_input_raises_descriptive_error(layers, y, message):
    with pytest.raises(ValueError, match=message):
        from_layers(layers, y)


def test_failed_fit_preserves_previous_state(small_digits):
    X, y = small_digits
    analyzer = Analyzer(PCA(9)).fit(X, y)
    expected = analyzer.score(X, y)
    with pytest.raises(ValueError, match="one class"):
        analyzer.fit(X[:, :20], 0 * y)
    assert analyzer.score(X, y) == expected


def test_import_does_not_load_optional_dependencies():
    optional = {"torch", "numba", "matplotlib", "dask"}
    code = f"import sys, skdeep.analysis; assert not {optional} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
