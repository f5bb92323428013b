"""The accuracy of default models, compared with scikit-learn baselines."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import mean_squared_error, r2_score
from sklearn.model_selection import train_test_split

from skdeep import (
    DBM,
    DBN,
    RBM,
    BernoulliRBM,
    BoltzmannImputer,
    DBMFeedForward,
    DBNAutoencoder,
    DBNClassifier,
    DBNRegressor,
    GaussianRBM,
    RBMClassifier,
)

NETWORK_ONLY = {"stack_linear_model": False}


def mask_entries(X, fraction=0.3):
    """Set random entries to NaN, at least one in each row."""
    rng = np.random.default_rng(0)
    is_missing = rng.random(X.shape) < fraction
    is_missing[np.arange(len(X)), rng.integers(X.shape[1], size=len(X))] = True
    return np.where(is_missing, np.nan, X)


def create_fast_imputer():
    return BoltzmannImputer(RBM(64, n_iter=60), random_state=0)


def test_default_features_outperform_pixels_on_digits(digits):
    X, X_test, y, y_test = train_test_split(*digits, train_size=1078, random_state=0)

    def compute_accuracy(transform):
        return (
            LogisticRegression().fit(transform(X), y).score(transform(X_test), y_test)
        )

    dbm, dbn = DBM(random_state=0).fit(X), DBN(random_state=0).fit(X)
    briefly_trained = BernoulliRBM(n_iter=20, random_state=0).fit(X)
    for model in (
        dbm,
        DBMFeedForward.from_dbm(dbm),
        dbn,
        dbn.rbms_[0],
        briefly_trained,
    ):
        assert compute_accuracy(model.transform) >= compute_accuracy(np.asarray)
        assert model.transform(X_test).std(axis=0).mean() > 0.1


def test_dbm_top_layer_stays_active_with_dominant_principal_component():
    rng = np.random.default_rng(0)
    y = rng.integers(20, size=800)
    X = (rng.random((20, 400)) < 0.15)[y] ^ (rng.random((800, 400)) < 0.05)
    X[::2] = ~X[::2]
    assert np.linalg.eigvalsh(np.cov(X.T))[-1] > 30
    top_features = DBM((128, 128), n_iter=60, random_state=0).fit_transform(X)
    assert top_features.std(axis=0).mean() > 0.1
    # Units that only detect the inversion would also pass the previous assertion.
    assert (
        LogisticRegression()
        .fit(top_features[:400], y[:400])
        .score(top_features[400:], y[400:])
        > 0.9
    )


def test_gaussian_denoising_halves_squared_error():
    clean, _ = datasets.make_blobs(600, 12, centers=4, cluster_std=0.3, random_state=0)
    rbm = GaussianRBM(32, n_iter=300, random_state=0).fit(clean[:500])
    noise = np.random.default_rng(0).normal(size=(100, 12)) * rbm.input_scale_
    denoised = rbm.denoise(clean[500:] + noise, noise_rate=1)
    assert mean_squared_error(clean[500:], denoised) < 0.5 * np.mean(noise**2)


def test_imputer_outperforms_knn_without_complete_rows(digits):
    ground_truth = (digits[0] > 0.5).astype(float)
    train, test = np.split(mask_entries(ground_truth), [1400])
    actual, baseline = (
        imputer.fit(train).transform(test)
        for imputer in (create_fast_imputer(), KNNImputer())
    )
    is_observed = ~np.isnan(test)
    assert_array_equal(actual[is_observed], test[is_observed])
    assert np.mean((actual - ground_truth[1400:]) ** 2) < np.mean(
        (baseline - ground_truth[1400:]) ** 2
    )


def test_imputer_outperforms_knn_on_unscaled_table():
    ground_truth = datasets.load_breast_cancer().data
    X = mask_entries(ground_truth)
    actual, baseline = (
        imputer.fit_transform(X) for imputer in (create_fast_imputer(), KNNImputer())
    )
    assert_array_equal(actual[~np.isnan(X)], X[~np.isnan(X)])
    assert r2_score(ground_truth, actual) > r2_score(ground_truth, baseline)


@pytest.mark.parametrize("visible_units", ["bernoulli", "gaussian"])
@pytest.mark.parametrize("estimator_class", [DBN, DBM])
def test_deep_imputer_outperforms_mean_imputation(
    digits, estimator_class, visible_units
):
    ground_truth = digits[0][:400]
    X, model = (
        mask_entries(ground_truth),
        estimator_class((32, 16), visible_units=visible_units, n_iter=40),
    )
    actual = BoltzmannImputer(model, random_state=0).fit_transform(X)
    mean_imputed = SimpleImputer().fit_transform(X)
    assert mean_squared_error(ground_truth, actual) < 0.9 * mean_squared_error(
        ground_truth, mean_imputed
    )


@pytest.mark.parametrize(
    ("estimator_class", "load"),
    [(RBMClassifier, datasets.load_breast_cancer), (DBNClassifier, datasets.load_wine)],
)
def test_classifier_accuracy_on_unscaled_tables(estimator_class, load):
    X, X_test, y, y_test = train_test_split(*load(return_X_y=True), random_state=0)
    assert estimator_class(random_state=0).fit(X, y).score(X_test, y_test) > 0.93


@pytest.mark.parametrize("model", [RBMClassifier(), DBNClassifier((64, 64))], ids=repr)
def test_classifier_accuracy_with_one_hot_columns(model):
    rng = np.random.default_rng(0)
    numbers = rng.normal(50, 10, (600, 2))
    X = np.column_stack([numbers, np.eye(20)[rng.integers(20, size=600)]])
    y = numbers[:, 0] > numbers[:, 1]
    model.set_params(random_state=0).fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > 0.88


@pytest.mark.parametrize(
    ("model", "min_accuracy"),
    [
        (RBMClassifier(64, n_iter=40, **NETWORK_ONLY), 0.95),
        (
            RBMClassifier(64, n_iter=40, objective="discriminative", **NETWORK_ONLY),
            0.95,
        ),
        (RBMClassifier(64, n_iter=60, objective="generative", **NETWORK_ONLY), 0.85),
        (DBNClassifier((100, 100), n_finetune_iter=0, **NETWORK_ONLY), 0.8),
        (DBNClassifier((100, 100)), 0.96),
    ],
    ids=repr,
)
def test_classifier_accuracy_on_digits(digits_split, model, min_accuracy):
    X, X_test, y, y_test = digits_split
    assert (
        model.set_params(random_state=0).fit(X, y).score(X_test, y_test) > min_accuracy
    )


def test_regressor_matches_linear_regression_on_diabetes():
    table = datasets.load_diabetes(return_X_y=True, scaled=False)
    X, X_test, y, y_test = train_test_split(*table, random_state=1)
    linear_score = LinearRegression().fit(X, y).score(X_test, y_test)
    assert (
        DBNRegressor(random_state=0).fit(X, y).score(X_test, y_test)
        > linear_score - 0.07
    )


def test_regressor_learns_nonlinear_targets_of_any_scale():
    X, y = datasets.make_friedman1(800, 6, random_state=0)
    X, y = X * 10.0 ** np.arange(6), np.column_stack([1e9 + y, -1e-9 * y])
    predicted = DBNRegressor(random_state=0).fit(X[:600], y[:600]).predict(X[600:])
    # Linear regression has an R2 of 0.75.
    assert r2_score(y[600:], predicted, multioutput="raw_values").min() > 0.85


def test_autoencoder_outperforms_pca(digits_split):
    X, X_test = digits_split[:2]
    autoencoder = DBNAutoencoder((128, 64), 8, random_state=0)
    actual, baseline = (
        mean_squared_error(X_test, model.inverse_transform(model.transform(X_test)))
        for model in (autoencoder.fit(X), PCA(8).fit(X))
    )
    assert actual < 0.8 * baseline
    assert autoencoder.score(X_test) == pytest.approx(-actual, rel=1e-3)


def test_unlabeled_rows_improve_accuracy(digits_split):
    X, X_test, y, y_test = digits_split
    labeled = np.concatenate([np.flatnonzero(y == digit)[:5] for digit in range(10)])
    y_partial = np.full(len(y), -1)
    y_partial[labeled] = y[labeled]
    model = DBNClassifier((128, 128), unlabeled=-1, random_state=0)
    supervised_score = model.fit(X[labeled], y[labeled]).score(X_test, y_test)
    assert model.fit(X, y_partial).score(X_test, y_test) > max(
        supervised_score + 0.02, 0.85
    )


@pytest.mark.parametrize("learning_rate", [0.1, 0.3])
def test_dbm_top_layer_stays_active_with_explicit_learning_rate(
    digits_split, learning_rate
):
    dbm = DBM((64, 32), learning_rate=learning_rate, n_iter=60, random_state=0).fit(
        digits_split[0]
    )
    assert dbm.transform(digits_split[1]).std(axis=0).mean() > 0.1


@pytest.mark.parametrize("n_pretrain_iter", ["auto", 200])
def test_dbm_top_layer_stays_active_with_partial_fit(digits_split, n_pretrain_iter):
    dbm = DBM((64, 32), n_pretrain_iter=n_pretrain_iter, random_state=0)
    for chunk in np.array_split(digits_split[0], 10) * 30:
        dbm.partial_fit(chunk)
    assert dbm.transform(digits_split[1]).std(axis=0).mean() > 0.1
    assert ("joint" in dbm.history_["layer"]) == (n_pretrain_iter == 200)


def test_outlier_in_partial_fit_preserves_fitted_range(digits_split):
    rbm = BernoulliRBM(32, n_iter=10, random_state=0).fit(digits_split[0])
    before, chunk = rbm.transform(digits_split[1]), digits_split[0][:20].copy()
    chunk[0] = 255
    after = rbm.partial_fit(chunk).transform(digits_split[1])
    assert np.abs(after - before).mean() < 0.1
