"""Target type inference, table encoding, and the held-out split."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import scale

from skdeep import RBM, LayerwiseKernelAnalyzer

Analyzer = partial(LayerwiseKernelAnalyzer, quantiles=[0.1], random_state=0)
from_layers = partial(LayerwiseKernelAnalyzer.from_layers, quantiles=[0.1])
RNG = np.random.default_rng(0)
TARGETS = {
    "classes": [
        np.arange(30) % 10,
        np.arange(900) % 300,
        np.arange(1.0, 401) % 40 + 1,
        RNG.choice([200, 301, 404, 500], 50),
        RNG.choice(RNG.integers(10_000, 99_999, 40), 400),
        pd.Series(np.arange(200) // 2 * 7, dtype="category"),
        pd.Categorical(np.arange(90) % 30 + 100),
        pd.Series(pd.Categorical(np.arange(90) % 30 + 100, ordered=True)),
        pd.DataFrame({"code": np.arange(90) % 30 + 100}, dtype="category"),
        np.repeat(np.arange(50), 1 + np.arange(50) * 37 % 23),
    ],
    "continuous": [
        np.arange(442),
        RNG.integers(18, 80, 900),
        10 * RNG.integers(50, 350, 3000),
        RNG.lognormal(4, 1, 2000).astype(int),
        np.arange(40) % 4 / 2,
        RNG.normal(40, 13, 300).clip(17).astype(int),
        500 * RNG.integers(2, 60, 500),
        np.where(RNG.random(500) < 0.9, 0, RNG.integers(99_999, size=500)),
        np.where(RNG.random(900) < 0.4, 40, RNG.integers(1, 70, 900)),
        RNG.geometric(0.15, 3000),
    ],
}


@pytest.mark.filterwarnings("ignore:y contains")
@pytest.mark.parametrize(
    ("target_type", "y"),
    [(target_type, y) for target_type, examples in TARGETS.items() for y in examples],
)
def test_target_type_is_inferred_from_integer_values(target_type, y):
    assert (
        from_layers([np.arange(len(y))], y, max_samples=20).target_type_ == target_type
    )


def test_ambiguous_integer_targets_warn():
    y = np.random.default_rng(0).integers(1000, size=600)
    with pytest.warns(UserWarning, match="Set target_type"):
        from_layers([np.arange(600)], y, max_samples=20)


def test_integer_prices_are_predicted_by_their_copy():
    rng = np.random.default_rng(0)
    prices = rng.choice(100_000, 442, replace=False)
    noise_auc, copy_auc = from_layers(
        [rng.normal(size=(442, 5)), prices], prices
    ).prediction_auc_
    assert copy_auc < 0.005 < 0.45 < noise_auc


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_memorized_random_labels_do_not_lower_auc(digits):
    X, y = digits[0][:300], np.random.default_rng(0).integers(4, size=300)
    network = MLPClassifier((64, 32), solver="lbfgs", random_state=0)
    analyzer = Analyzer(network).fit(X, y)
    assert_allclose(analyzer.prediction_auc_, 0.48, atol=0.04)
    training_indices = np.delete(np.arange(300), analyzer.sample_indices_)
    assert analyzer.estimator_.score(X[training_indices], y[training_indices]) > 0.95


class UntaggedSupervisedTransformer(BaseEstimator):
    def fit(self, X, y):
        self.training_indices_ = X.index
        assert list(y) == list(X.index % 2)

    def transform(self, X):
        return X


def test_scored_rows_are_disjoint_from_training_rows():
    X, y = pd.DataFrame(np.arange(100.0)), [0, 1] * 50
    analyzer = Analyzer(
        UntaggedSupervisedTransformer(), max_samples=10, n_repeats=3
    ).fit(X, y)
    assert analyzer.sample_indices_.shape == (3, 10)
    assert len(analyzer.estimator_.training_indices_) == 70
    assert not np.isin(
        analyzer.sample_indices_, analyzer.estimator_.training_indices_
    ).any()


def test_rows_are_held_out_only_for_supervised_models(small_digits):
    X, y = small_digits[0][:, 18:22], small_digits[1]
    selector = SelectKBest(k=2)
    for model, n_scored in [
        (make_pipeline(make_union(selector, PCA(1)), PCA(2)), 40),
        (make_pipeline(FrozenEstimator(selector.fit(X, y)), PCA(2)), 80),
        (RBM(3, n_iter=1), 80),
    ]:
        assert Analyzer(model).fit(X, y).sample_indices_.shape == (1, n_scored)


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
def test_table_with_strings_and_missing_values_is_encoded(frame_class):
    rng = np.random.default_rng(0)
    categories, continuous = rng.integers(3, size=60), rng.normal(5000, 900, 60)
    continuous[::7] = np.nan
    labels = [None, *(["red", "green", "blue"][index] for index in categories[1:])]
    table = frame_class({"color": labels, "amount": continuous})
    encoded = np.column_stack([np.eye(3)[categories], np.nan_to_num(scale(continuous))])
    encoded[0, :3] = 0
    analyzer = Analyzer(RBM(4, n_iter=1, random_state=0)).fit(table, categories)
    layers = analyzer.estimator_.transform_layers(table)
    expected = from_layers(layers, categories, X=encoded)
    for actual in (analyzer, from_layers(layers, categories, X=table)):
        for name in ("prediction_errors_", "reconstruction_errors_"):
            assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-5)
    without_model = pickle.loads(pickle.dumps(Analyzer().fit(table, categories)))
    assert_allclose(without_model.transform(table[:5]), encoded[:5, [2, 1, 0, 3]])


def test_missing_values_are_imputed_with_column_means(small_digits):
    X, y = small_digits
    is_missing = np.random.default_rng(0).random(X.shape) < 0.1
    masked = np.ma.masked_array(X, is_missing)
    filled = np.where(is_missing, masked.mean(axis=0), X)
    for container in (
        masked,
        masked.filled(np.nan),
        pd.DataFrame(masked).astype("Float64"),
    ):
        assert_allclose(Analyzer().fit(container, y).transform(container), filled)
    fitted_without_missing = Analyzer().fit(X, y).transform(masked)
    assert_allclose(fitted_without_missing, np.where(is_missing, X.mean(axis=0), X))


def test_pooling_applies_to_precomputed_layers(small_digits):
    X, y = small_digits
    layers = [X.reshape(80, 8, 8), X.reshape(80, 4, 4, 4)]
    expected = from_layers([layers[0].mean(axis=1), layers[1].mean(axis=(2, 3))], y)
    pooled = from_layers(layers, y, pooling="mean")
    assert_array_equal(pooled.prediction_errors_, expected.prediction_errors_)


@pytest.mark.parametrize(("low", "high"), [(0, 100), (1, 100), (0, 30)])
def test_uniform_integers_are_continuous_only_with_linear_trend(low, high):
    rng = np.random.default_rng(0)
    y, noise = rng.integers(low, high + 1, 300), rng.normal(size=(300, 8))
    with pytest.warns(UserWarning, match="Set target_type"):
        analyzer = from_layers([noise, np.column_stack([y, noise])], y)
    assert analyzer.target_type_ == "continuous"
    assert analyzer.probe_error_[1] < 0.001
    for layer in (noise, rng.normal(size=(101, 8))[y] + noise, np.eye(101)[y]):
        assert from_layers([layer], y, kernels=["linear"]).target_type_ == "classes"


@pytest.mark.parametrize("build_table", [pa.table, pl.DataFrame])
def test_subsample_of_table_matches_pandas(build_table):
    rng = np.random.default_rng(0)
    columns = {"size": rng.normal(size=60), "kind": rng.choice(["a", "b"], 60).tolist()}
    analyzer, y = Analyzer(max_samples=20), np.arange(60) % 2
    expected = analyzer.fit(pd.DataFrame(columns), y).prediction_errors_
    analyzer.fit(build_table(columns), build_table({"y": y})["y"])
    assert_allclose(analyzer.prediction_errors_, expected)
    assert analyzer.score(build_table(columns), y) == analyzer.best_score_
