"""The error curves against a float64 reference, and their invariances."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from sklearn.decomposition import KernelPCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from threadpoolctl import threadpool_info

from skdeep.analysis import LayerwiseKernelAnalyzer, _parallel
from skdeep.analysis._eigensolvers import dense

analyze_layers = LayerwiseKernelAnalyzer.from_layers
QUANTILES = LayerwiseKernelAnalyzer().quantiles

LAYERS = {
    "pixels": lambda X, y: X,
    "wide": lambda X, y: np.tanh(X @ np.random.default_rng(0).normal(size=(64, 500))),
    "constant": lambda X, y: np.full((len(X), 5), 0.25),
    "duplicated": lambda X, y: X[np.arange(len(X)) // 3],
    "binary code": lambda X, y: (X[:, [20, 27, 36, 43]] > 0.5).astype(float),
    "one-hot": lambda X, y: np.eye(10)[y],
    "equidistant": lambda X, y: np.eye(len(X)),
}


def sort_by_class(digits, n_rows):
    order = np.argsort(digits[1][:n_rows], kind="stable")
    return digits[0][order], digits[1][order]


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("name", LAYERS)
def test_curves_match_float64_reference(digits, compute_reference_curve, name, center):
    X, y = sort_by_class(digits, 120)
    layer = LAYERS[name](X, y)
    analyzer = analyze_layers([layer], y, X=X, center=center)
    for kind, targets in {"prediction": np.eye(10)[y], "reconstruction": X}.items():
        expected = compute_reference_curve(layer, targets, QUANTILES, center=center)
        assert_allclose(getattr(analyzer, f"{kind}_errors_")[1], expected, atol=1e-3)
        auc = getattr(analyzer, f"{kind}_auc_")[1]
        assert auc == pytest.approx(expected[1:].mean(), abs=1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_float32_and_lanczos_solvers_match_reference(
    digits, compute_reference_curve, name
):
    X, y = sort_by_class(digits, 820)
    layer = LAYERS[name](X, y)
    expected = compute_reference_curve(layer, np.eye(10)[y], [0.2], linear=False)
    for n_components in (820, 20):
        analyzer = analyze_layers(
            [layer], y, kernels=["rbf"], quantiles=[0.2], max_components=n_components
        )
        assert_allclose(
            analyzer.prediction_errors_[0], expected[: n_components + 1], atol=1e-3
        )


def test_ill_conditioned_kernel_falls_back_to_float64(digits, compute_reference_curve):
    X, y = sort_by_class(digits, 820)
    layer = X @ np.random.default_rng(0).normal(size=(64, 7))
    analyzer = analyze_layers([layer], y, kernels=["rbf"], quantiles=[0.1])
    expected = compute_reference_curve(layer, np.eye(10)[y], [0.1], linear=False)
    assert_allclose(analyzer.prediction_errors_[0], expected, atol=1e-3)


@pytest.mark.parametrize("n_rows", [801, 896, 931])
def test_float64_solver_matches_reference(digits, compute_reference_curve, n_rows):
    X, y = sort_by_class(digits, n_rows)
    layer = LAYERS["wide"](X, y)
    expected = compute_reference_curve(layer, np.eye(10)[y], [])
    curves = analyze_layers([layer], y, kernels=["linear"]).prediction_errors_
    assert_allclose(curves[0], expected, atol=1e-8)


def test_multithreaded_results_match_serial_results(digits, monkeypatch):
    X, y = sort_by_class(digits, 800)
    serial = analyze_layers([X], y, quantiles=[0.01, 0.2], n_jobs=1)
    monkeypatch.setattr(_parallel, "get_blas_thread_count", lambda: 2)
    initial_thread_pools = threadpool_info()
    threaded = analyze_layers([X], y, quantiles=[0.01, 0.2])
    assert threaded.memory_estimate_ > serial.memory_estimate_
    assert_allclose(threaded.prediction_errors_, serial.prediction_errors_, atol=1e-4)
    assert_allclose(threaded.probe_error_, serial.probe_error_)
    assert threadpool_info() == initial_thread_pools


def test_max_components_skips_full_decomposition(
    digits, compute_reference_curve, monkeypatch
):
    X, y = sort_by_class(digits, 600)
    layer = LAYERS["wide"](X, y)
    monkeypatch.delattr(dense, "solve_full")
    analyzer = analyze_layers([layer], y, quantiles=[0.1], max_components=10)
    expected = compute_reference_curve(layer, np.eye(10)[y], [0.1])[:11]
    assert_allclose(analyzer.prediction_errors_[0], expected, atol=1e-3)
    assert analyzer.prediction_auc_[0] == pytest.approx(expected[1:].mean(), abs=1e-3)


def test_curve_matches_kernel_pca_and_least_squares(small_digits):
    X, y = small_digits
    targets = np.eye(10)[y]
    analyzer = analyze_layers([X], y, kernels=["rbf"], quantiles=[0.1])
    sigma = np.quantile(pdist(X), 0.1)
    assert analyzer.best_params_[0]["sigma"] == pytest.approx(sigma)
    components = KernelPCA(7, kernel="rbf", gamma=0.5 / sigma**2).fit_transform(X)
    residuals = targets - LinearRegression().fit(components, targets).predict(
        components
    )
    expected = residuals.var(axis=0).sum() / targets.var(axis=0).sum()
    assert analyzer.prediction_errors_[0, 7] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("leave_one_out", [False, True])
def test_curves_are_invariant_to_row_order(digits, leave_one_out):
    X, y = sort_by_class(digits, 100)
    layers = [build_layer(X, y) for build_layer in LAYERS.values()] + [X[:, [20, 43]]]
    order = np.random.default_rng(0).permutation(len(X))
    params = {"leave_one_out": leave_one_out, "quantiles": [0.001, 0.5]}
    first = analyze_layers(layers, y, X=X, **params)
    second = analyze_layers(
        [layer[order] for layer in layers], y[order], X=X[order], **params
    )
    for name in ("prediction_errors_", "reconstruction_errors_"):
        assert_allclose(getattr(first, name), getattr(second, name), atol=1e-6)


def test_curves_are_invariant_to_scale_and_offset(small_digits):
    X, y = small_digits
    layers = [X, X * 1e-8, X * 1e8, X + 1e8, X * 1e-200, X * 1e200, X.astype("float32")]
    curves = analyze_layers(layers, y).prediction_errors_
    assert_allclose(curves, curves[[0] * len(layers)], atol=1e-6)


def test_distances_of_near_duplicate_rows_are_accurate(small_digits):
    X, y = small_digits
    layer = np.eye(10)[y] + 1e-10 * X[:, 20:30]
    sigma = analyze_layers([layer], y, kernels=["rbf"], quantiles=[0.01]).results_[
        "sigma"
    ]
    assert_allclose(sigma, np.quantile(pdist(layer), 0.01), rtol=1e-5)


def test_constant_input_has_zero_reconstruction_auc(small_digits):
    analyzer = LayerwiseKernelAnalyzer().fit(np.full((80, 3), 0.1), small_digits[1])
    assert analyzer.reconstruction_auc_[0] == 0
    assert_allclose(analyzer.prediction_errors_[0], np.linspace(1, 0, 81), atol=1e-12)


def test_input_with_more_columns_than_rows(digits, compute_reference_curve):
    X = digits[0][:20]
    analyzer = LayerwiseKernelAnalyzer().fit(X)
    expected = compute_reference_curve(X, X, QUANTILES)
    assert_allclose(analyzer.reconstruction_errors_[0], expected, atol=1e-6)


@pytest.mark.parametrize("center", [True, False])
def test_leave_one_out_matches_explicit_refitting(center):
    rng = np.random.default_rng(0)
    layer = rng.normal(size=(170, 140)) * np.linspace(2, 1, 140)
    y = layer @ rng.normal(size=(140, 2))
    params = {"kernels": ["linear"], "center": center, "leave_one_out": True}
    curve = analyze_layers([layer], y, **params).prediction_errors_[0]
    vectors = np.linalg.svd(layer - center * layer.mean(axis=0))[0]

    def compute_error(n_components):
        components = np.column_stack(
            [np.full(170, float(center)), vectors[:, :n_components]]
        )
        model = LinearRegression(fit_intercept=False)
        return (
            (y - cross_val_predict(model, components, y, cv=LeaveOneOut())) ** 2
        ).sum()

    assert curve[135] < 1
    assert curve[135] == pytest.approx(compute_error(135) / compute_error(0))


def test_leave_one_out_shrinks_tied_components():
    y = np.arange(24) % 4
    targets = np.eye(4)[y] - 0.25
    curve = analyze_layers([np.eye(4)[y]], y, leave_one_out=True).prediction_errors_[0]
    for n_components in (1, 2, 3):
        smoother = 1 / 24 + n_components / 3 * targets @ np.linalg.pinv(targets)
        residuals = (targets - smoother @ targets) / (1 - np.diag(smoother))[:, None]
        expected = (residuals**2).sum() / ((targets * 24 / 23) ** 2).sum()
        assert curve[n_components] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("n_rows", "max_components"), [(250, None), (600, 10)])
def test_leave_one_out_error_is_high_for_permuted_labels(
    digits, n_rows, max_components
):
    X, y = sort_by_class(digits, n_rows)
    params = {"max_components": max_components, "quantiles": [0.001, 0.5]}
    shuffled = np.random.default_rng(0).permutation(y)
    layers = [X, LAYERS["binary code"](X, y), LAYERS["duplicated"](X, y)]
    permuted_analysis = analyze_layers(layers, shuffled, leave_one_out=True, **params)
    assert permuted_analysis.prediction_errors_.min() > 0.9
    assert (
        analyze_layers([X], y, leave_one_out=True, **params).prediction_errors_.min()
        < 0.5
    )


@pytest.mark.parametrize("leave_one_out", [False, True])
def test_relevant_dimension_recovers_true_dimension(leave_one_out):
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(300, 12))
    y = sources[:, :4] + 0.5 * rng.normal(size=(300, 4))
    layer = sources * 4.0 ** -np.arange(12)
    analyzer = analyze_layers(
        [layer], y, kernels=["linear"], leave_one_out=leave_one_out
    )
    assert analyzer.relevant_dimension_.tolist() == [4]


@pytest.mark.parametrize(
    ("n_rows", "params"),
    [(80, {}), (80, {"leave_one_out": True}), (820, {"max_components": 10})],
)
def test_torch_device_matches_cpu(digits, n_rows, params):
    pytest.importorskip("torch")
    X, y = sort_by_class(digits, n_rows)
    cpu, torch = (
        analyze_layers(
            [X], y, quantiles=[0.1], device=device, **params
        ).prediction_errors_
        for device in ("cpu", "torch")
    )
    assert_allclose(torch, cpu, atol=1e-4)


@pytest.mark.filterwarnings("error")
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    shape=st.tuples(st.integers(2, 30), st.integers(1, 40)),
    levels=st.sampled_from([1, 2, 100]),
    dtype=st.sampled_from([bool, "uint8", "int64", "float32", "float64"]),
    layout=st.sampled_from("CF"),
    center=st.booleans(),
    leave_one_out=st.booleans(),
    max_components=st.none() | st.integers(1, 40),
)
def test_curves_are_valid_for_arbitrary_small_inputs(
    shape, levels, dtype, layout, **params
):
    X = np.random.default_rng(0).integers(levels, size=shape).astype(dtype, layout)
    X.flags.writeable = False
    analyzer = LayerwiseKernelAnalyzer(quantiles=[0.01, 1], **params)
    analyzer.fit(X, np.arange(len(X)) % 2)
    length = min(len(X), params["max_components"] or len(X)) + 1
    for (curve,) in (analyzer.prediction_errors_, analyzer.reconstruction_errors_):
        assert len(curve) == length
        assert curve[0] == 1
        assert np.all((curve >= 0) & (curve <= 1))
        assert params["leave_one_out"] or np.all(np.diff(curve) <= 1e-12)


def test_lanczos_solver_keeps_pairs_of_tied_eigenvalues(compute_reference_curve):
    angles = np.outer(np.arange(820), np.arange(1, 9)) * 2 * np.pi / 820
    layer, y = np.hstack([np.cos(angles), np.sin(angles)]), np.arange(820) // 205
    expected = compute_reference_curve(layer, np.eye(4)[y], [0.05], linear=False)
    analyzer = analyze_layers(
        [layer], y, kernels=["rbf"], quantiles=[0.05], max_components=20
    )
    assert_allclose(analyzer.prediction_errors_[0], expected[:21], atol=1e-3)
