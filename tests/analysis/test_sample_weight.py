"""Weighted analyses against repeated rows and explicit refitting."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.preprocessing import StandardScaler

from skdeep import LayerwiseKernelAnalyzer

Analyzer = partial(LayerwiseKernelAnalyzer, quantiles=[0.1], random_state=0)
from_layers = partial(LayerwiseKernelAnalyzer.from_layers, quantiles=[0.1])


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_integer_weights_equal_repeated_rows(digits, center, kernel):
    X, y = digits[0][:400], digits[1][:400]
    weights = np.random.default_rng(0).integers(3, size=400)
    analyzer = partial(
        Analyzer, StandardScaler(), center=center, kernels=[kernel], max_components=30
    )
    weighted = analyzer().fit(X, y, sample_weight=weights)
    repeated = analyzer().fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_array_equal(weighted.sample_indices_, [np.flatnonzero(weights)])
    for name in ("prediction_errors_", "reconstruction_errors_"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), atol=1e-4)
    assert weighted.score(X, y, weights) == pytest.approx(weighted.best_score_)


def test_leave_one_out_errors_match_weighted_refitting():
    rng = np.random.default_rng(0)
    layer, weights = rng.normal(size=(25, 3)), rng.lognormal(size=25)
    y = layer.sum(axis=1) + rng.normal(size=25)
    weights /= weights.mean()
    scaled = StandardScaler().fit_transform(layer, sample_weight=weights)

    def compute_error(model, features):
        params = {"sample_weight": weights}
        predictions = cross_val_predict(
            model, features, y, cv=LeaveOneOut(), params=params
        )
        return weights @ (y - predictions) ** 2

    analyzer = from_layers(
        [layer], y, sample_weight=7 * weights, kernels=["linear"], leave_one_out=True
    )
    baseline = compute_error(LinearRegression(), 0 * layer)
    expected = compute_error(LinearRegression(), layer) / baseline
    assert analyzer.prediction_errors_[0, 3] == pytest.approx(expected)
    best = min(
        compute_error(Ridge(3 * alpha), scaled) for alpha in np.logspace(-3, 2, 11)
    )
    expected = best / (weights @ (y - np.average(y, weights=weights)) ** 2)
    assert analyzer.probe_error_[0] == pytest.approx(expected)


def test_uneven_weights_do_not_make_random_labels_informative(digits):
    X, y = digits[0][:200], digits[1][:200]
    rng = np.random.default_rng(0)
    analyze = partial(from_layers, [X], sample_weight=rng.lognormal(size=200))
    assert analyze(y).relevant_dimension_ > 0
    assert analyze(rng.permutation(y)).relevant_dimension_ == 0


def test_weights_follow_held_out_split(small_digits):
    class SupervisedScaler(StandardScaler):
        def fit(self, X, y, sample_weight=None):
            return super().fit(X, y, sample_weight)

    (X, y), weights = small_digits, np.arange(80) % 4
    analyzer = Analyzer(SupervisedScaler()).fit(X, y, weights)
    rows = np.delete(np.arange(80), analyzer.sample_indices_[0])
    assert_allclose(analyzer.estimator_.mean_, np.average(X[rows], 0, weights[rows]))


def test_estimator_without_sample_weight_warns(small_digits):
    with pytest.warns(UserWarning, match="PCA.fit has no sample_weight"):
        Analyzer(PCA(2)).fit(*small_digits, sample_weight=np.arange(80))


def test_weights_align_with_data_loader(small_digits):
    torch = pytest.importorskip("torch")
    (X, y), weights, data = small_digits, np.arange(80) % 4, torch.utils.data
    rows = data.TensorDataset(torch.tensor(X), torch.tensor(y))
    analyzer = Analyzer(torch.nn.Tanh())
    expected = analyzer.fit(X, y, weights).prediction_auc_
    analyzer.fit(data.DataLoader(rows, 7), sample_weight=weights)
    assert_allclose(analyzer.prediction_auc_, expected)
    with pytest.raises(ValueError, match="shuffle=False"):
        analyzer.fit(data.DataLoader(rows, 7, shuffle=True), sample_weight=weights)
