"""A DBM's upper layers stay active and contribute to inference."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import RidgeCV

from skdeep import DBM, DBN, DBMFeedForward


def make_grayscale_clusters(row_count, seed=0):
    """Return grayscale rows from 12 clusters, whose halves are related nonlinearly."""
    levels = np.random.default_rng(0).uniform(0, 1, (2, 12, 8)) ** 2
    rng = np.random.default_rng(seed)
    cluster_indices = rng.integers(12, size=row_count)
    rows = np.repeat(
        np.hstack([levels[0, cluster_indices], levels[1, cluster_indices]]), 8, axis=1
    )
    return (rows + rng.normal(0, 0.02, rows.shape)).clip(0, 1)


def make_noisy_prototypes(row_count):
    rng = np.random.default_rng(0)
    rows = (rng.random((10, 60)) < 0.3)[rng.integers(10, size=row_count)]
    return rows ^ (rng.random(rows.shape) < 0.05)


def test_all_three_layers_are_active():
    X = make_noisy_prototypes(1000)
    layers = DBM((32, 16, 8), n_iter=30, random_state=0).fit(X).transform_layers(X)
    assert min(layer.std(axis=0).mean() for layer in layers) > 0.1


def test_one_extra_row_barely_changes_activity():
    X = make_noisy_prototypes(5001)
    models = (DBM((32, 32), n_iter=4, random_state=0).fit(rows) for rows in (X, X[1:]))
    first, second = (dbm.transform(X).std(axis=0).mean() for dbm in models)
    assert first == pytest.approx(second, rel=0.2)


def test_wide_top_layer_keeps_first_layer_dependent_on_input():
    X = make_noisy_prototypes(1000)
    dbm = DBM((16, 256), n_iter=30, random_state=0).fit(X)
    assert dbm.transform_layers(X)[0].std(axis=0).mean() > 0.2
    assert np.mean(dbm.reconstruct(X).round() != X) < 0.06  # the flip rate is 0.05


def test_imputation_outperforms_ridge_on_grayscale_rows():
    X, ground_truth = make_grayscale_clusters(600), make_grayscale_clusters(100, seed=1)
    half_observed = np.where(np.arange(128) < 64, ground_truth, np.nan)
    dbm = DBM((32, 16), n_iter=100, n_trials=1, random_state=0)
    actual = dbm.fit(X).impute(half_observed)[:, 64:]
    baseline = RidgeCV().fit(X[:, :64], X[:, 64:]).predict(ground_truth[:, :64])
    assert np.mean((actual - ground_truth[:, 64:]) ** 2) < np.mean(
        (baseline - ground_truth[:, 64:]) ** 2
    )


@pytest.mark.parametrize("estimator_class", [DBN, DBM, DBMFeedForward])
def test_output_layer_selects_features(estimator_class):
    X = make_noisy_prototypes(200)
    model = estimator_class((12, 8, 5), n_iter=20, random_state=0).fit(X)
    layers = model.transform_layers(X)
    for value, expected in [
        *enumerate(layers),
        (-2, layers[1]),
        ("all", np.hstack(layers)),
    ]:
        model.set_params(output_layer=value)
        np.testing.assert_array_equal(model.transform(X), expected)
        assert len(model.get_feature_names_out()) == expected.shape[1]
        assert model.inverse_transform(expected).shape == X.shape
    field = layers[0] @ model.coefs_[0].T + model.intercept_visible_
    np.testing.assert_allclose(model.inverse_transform(expected), expit(field), 1e-5)
    for method in (model.transform, model.fit):
        model.set_params(output_layer=3)
        with pytest.raises(ValueError, match=r"3 hidden layers, output_layer.*got 3"):
            method(X)


def test_top_layer_correlates_with_pretrained_codes():
    X = make_noisy_prototypes(500)
    dbm, dbn = (
        estimator_class((32, 16), n_iter=40, random_state=0).fit(X)
        for estimator_class in (DBM, DBN)
    )
    features = (model.transform(X) for model in (dbm, dbn))
    centered = [np.ravel(layer - layer.mean(axis=0)) for layer in features]
    assert np.corrcoef(centered)[0, 1] > 0.8
