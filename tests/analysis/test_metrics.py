"""The linear probe, the three dimensions and the memory estimate."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import make_swiss_roll
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import KernelCenterer, scale

from skdeep import LayerwiseKernelAnalyzer

analyze_layers = partial(LayerwiseKernelAnalyzer.from_layers, quantiles=[0.001, 0.1])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("width", [8, 90])
def test_probe_error_matches_ridge_cv(rng, width):
    layer = rng.normal(size=(60, 4)) @ rng.normal(size=(4, width))
    y = layer[:, 0] + rng.normal(size=60)
    layer = (layer + rng.normal(size=layer.shape)) * rng.lognormal(0, 3, width)
    ridge = RidgeCV(width * np.logspace(-3, 2, 11)).fit(scale(layer), y)
    assert analyze_layers([layer], y).probe_error_ == pytest.approx(
        -ridge.best_score_ / y.var()
    )


def test_best_layer_minimizes_probe_error(rng):
    y = np.arange(200) % 4
    noise = rng.normal(size=(200, 60))
    layers = {
        "noisy, high variance": np.eye(4)[y] + 0.5 * noise[:, :4],
        "separable, low variance": np.hstack(
            [np.eye(4)[y] + 0.1 * noise[:, :4], 99 * noise[:, 4:]]
        ),
        "constant": np.ones((200, 3)),
    }
    analyzer = analyze_layers(layers, y)
    assert (analyzer.prediction_auc_.argmin(), analyzer.best_layer_) == (0, 1)
    assert analyzer.probe_error_[1] < 0.01
    assert analyzer.probe_error_[2] == 1


@pytest.mark.parametrize("params", [{}, {"leave_one_out": True}, {"center": False}])
def test_permuted_targets_have_zero_relevant_dimension(digits, rng, params):
    X, y = digits[0][:150], digits[1][:150]
    for targets in (y, y == 0, np.exp(y / 2)):
        assert analyze_layers([X], targets, **params).relevant_dimension_ > 0
        for _ in range(3):
            shuffled = analyze_layers(
                [X, X[:, 20:23]], rng.permutation(targets), **params
            )
            assert shuffled.relevant_dimension_.tolist() == [0, 0]
            assert not shuffled.relevant_dimension_capped_.any()


@pytest.mark.parametrize("leave_one_out", [False, True])
def test_relevant_dimension_reports_capping(rng, leave_one_out):
    sources = rng.normal(size=(300, 30))
    y = sources[:, :8] + 0.5 * rng.normal(size=(300, 8))
    layer, params = sources * 0.6 ** np.arange(30), {"leave_one_out": leave_one_out}
    for limit, expected in {5: (5, True), 20: (8, False), None: (8, False)}.items():
        analyzer = analyze_layers(
            [layer], y, kernels=["linear"], max_components=limit, **params
        )
        assert (
            *analyzer.relevant_dimension_,
            *analyzer.relevant_dimension_capped_,
        ) == expected


def test_relevant_dimension_matches_two_component_model(rng):
    X = rng.uniform(-4, 4, (200, 1))
    y = np.sinc(X[:, 0]) + 0.1 * rng.normal(size=200)
    analyzer = analyze_layers([X], y, kernels=["rbf"], quantiles=[0.1])
    kernel = np.exp(-((X - X.T) ** 2) / (2 * analyzer.best_params_[0]["sigma"] ** 2))
    vectors = np.linalg.eigh(KernelCenterer().fit_transform(kernel))[1][:, ::-1]
    energies = (vectors.T @ (y - y.mean())) ** 2
    best = min(
        range(1, 101),
        key=lambda d: (
            d * np.log(energies[:d].mean()) + (200 - d) * np.log(energies[d:].mean())
        ),
    )
    assert analyzer.relevant_dimension_ == [best]
    assert analyzer.prediction_errors_[0, best] * y.var() == pytest.approx(
        0.01, rel=0.2
    )


@pytest.mark.parametrize("center", [True, False])
def test_wide_layers_match_float64_reference(
    small_digits, compute_reference_curve, rng, center
):
    X, y = small_digits
    dense = np.tanh(X @ rng.normal(size=(64, 2500)))
    near_duplicates = np.eye(10)[y] @ rng.normal(size=(10, 2500)) + 1e-7 * dense
    constant_prefix = np.hstack([np.ones((80, 2000)), X])
    for layer in (
        dense,
        dense[np.arange(80) // 3],
        dense > 0.99,
        near_duplicates,
        constant_prefix,
    ):
        container = sparse.csr_array(layer) if layer.dtype == bool else layer
        analyzer = analyze_layers([container], y, X=container, center=center)
        layer = layer.astype(float)
        for kind, targets in {
            "prediction": np.eye(10)[y],
            "reconstruction": layer,
        }.items():
            expected = compute_reference_curve(
                layer, targets, [0.001, 0.1], center=center
            )
            assert_allclose(
                getattr(analyzer, f"{kind}_errors_")[1], expected, atol=1e-3
            )


@pytest.mark.parametrize(
    ("shape", "params"),
    [
        ((60, 100_000), {}),
        ((300, 1000), {"leave_one_out": True}),
        ((700, 30), {"max_components": 5}),
    ],
)
def test_peak_memory_is_within_estimate(rng, shape, params):
    tracemalloc.start()
    try:
        X = rng.random(shape, np.float32)
        analyzer = LayerwiseKernelAnalyzer(quantiles=[0.1], **params)
        analyzer.fit(X, np.arange(len(X)) % 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= analyzer.memory_estimate_ <= 4 * peak


@pytest.mark.parametrize("is_classification", [False, True])
@pytest.mark.parametrize(("value", "n_cells"), [(-999, 1), (1e30, 1), (-999, 3)])
def test_probe_error_is_robust_to_outlying_cells(
    rng, is_classification, value, n_cells
):
    layer = rng.normal(size=(300, 5))
    y = layer[:, 0] + 0.3 * rng.normal(size=300)
    corrupted = layer.copy()
    corrupted[:n_cells, 0] = value
    analyzer = analyze_layers(
        [layer, corrupted], y > 0 if is_classification else y, kernels=["linear"]
    )
    assert analyzer.probe_error_[1] == pytest.approx(analyzer.probe_error_[0], abs=0.02)


def test_probe_keeps_outlying_cells_that_mark_rare_class(rng):
    y = np.arange(300) < 6
    layer = rng.normal(size=(300, 3)) + 1000 * y[:, None]
    assert analyze_layers([layer], y, kernels=["linear"]).probe_error_ < 0.01


def analyze_without_labels(layers, **params):
    return analyze_layers(
        layers, X=layers[0][:, :1], kernels=["linear"], max_components=1, **params
    )


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("width", [7, 60, 1100])
def test_effective_rank_is_perplexity_of_singular_values(rng, center, width):
    layer = rng.normal(size=(30, width)) * rng.lognormal(size=width) + 1
    singular_values = np.linalg.svd(layer - center * layer.mean(axis=0))[1]
    shares = singular_values / singular_values.sum()
    rank = analyze_without_labels([layer], center=center).effective_rank_[1]
    assert rank == pytest.approx(np.prod(shares**-shares))


def test_effective_rank_counts_directions_of_equal_variance(rng):
    simplex = np.eye(6)[np.arange(60) % 6]
    rotated = simplex @ np.linalg.qr(rng.normal(size=(40, 6)))[0].T
    analyzer = analyze_without_labels([simplex, 1e200 * rotated, 0 * simplex + 3])
    assert_allclose(analyzer.effective_rank_[1:], [5, 5, 0])


def test_intrinsic_dimension_matches_two_nearest_neighbors_fit(rng):
    layer = rng.normal(size=(600, 4))
    first, second = NearestNeighbors(n_neighbors=2).fit(layer).kneighbors()[0].T
    log_ratios = np.sort(np.log(second / first))[:540, None]
    slope = np.linalg.lstsq(log_ratios, -np.log(1 - np.arange(1, 541) / 600))[0]
    for rows in (layer, np.vstack([layer, layer[:200]])):
        assert_allclose(analyze_without_labels([rows]).intrinsic_dimension_[1], slope)


def test_intrinsic_dimension_of_known_manifolds(rng):
    angles = rng.uniform(0, 2 * np.pi, (900, 5))
    torus = np.hstack([np.cos(angles), np.sin(angles)]) @ rng.normal(size=(10, 50))
    grid = np.indices((30, 30)).reshape(2, -1).T / 7
    layers = [make_swiss_roll(900, random_state=0)[0], torus, 0 * grid, grid]
    dimensions = analyze_without_labels(layers).intrinsic_dimension_
    assert_allclose(dimensions, [1, 2, 5, 0, np.nan], rtol=0.15)
