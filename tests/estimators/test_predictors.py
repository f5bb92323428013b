"""Predictors: stacking with a linear model, and accuracy relative to one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.base import is_classifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import balanced_accuracy_score, log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdeep import DBNClassifier, DBNRegressor, RBMClassifier

parametrize_classifiers = pytest.mark.parametrize(
    "model",
    [RBMClassifier(32, random_state=0), DBNClassifier((32, 32), random_state=0)],
    ids=repr,
)


def create_logistic_regression():
    return make_pipeline(StandardScaler(), LogisticRegression())


@parametrize_classifiers
def test_probabilities_are_calibrated_on_noisy_labels(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4600, 12))
    y = rng.random(4600) < expit(X[:, 0] - X[:, 1] / 2 - 1)
    actual, baseline = (
        log_loss(y[600:], estimator.fit(X[:600], y[:600]).predict_proba(X[600:]))
        for estimator in (model, create_logistic_regression())
    )
    assert actual < 1.05 * baseline


@parametrize_classifiers
def test_balanced_accuracy_matches_linear_model_on_skewed_counts(model):
    rng = np.random.default_rng(0)
    y = rng.choice(4, 4000, p=[0.85, 0.08, 0.05, 0.02])
    X = rng.poisson(np.exp(rng.normal(0.45 * rng.normal(size=(4, 60))[y] + 1, 0.7)))
    actual, baseline = (
        balanced_accuracy_score(
            y[1000:], estimator.fit(X[:1000], y[:1000]).predict(X[1000:])
        )
        for estimator in (model, create_logistic_regression())
    )
    assert actual > baseline - 0.05


def test_stacking_attributes_reproduce_probabilities():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(120, 3)), np.arange(120) % 3
    model = DBNClassifier((4,), random_state=0).fit(X + y[:, None], y)
    (hidden_weights, output_weights), visible = model.coefs_, model.scale_input(X)
    network_logits = (
        expit(visible @ hidden_weights + model.intercepts_[0]) @ output_weights
        + model.intercepts_[1]
    )
    linear_logits = visible @ model.linear_coef_ + model.linear_intercept_
    assert_allclose(
        model.predict_proba(X),
        softmax(model.network_weight_ * network_logits + linear_logits, 1),
    )
    assert model.set_params(stack_linear_model=False).fit(X, y).linear_coef_ is None


@pytest.mark.parametrize("column_count", [49, 50])
def test_classifier_learns_rare_conjunction_and_parity(column_count):
    X = np.random.default_rng(0).random((3000, column_count)) < 0.5
    for y in (X[:, :4].all(axis=1), X[:, :3].sum(axis=1) % 2 == 1):
        model = DBNClassifier((64, 64), random_state=0).fit(X[:2000], y[:2000])
        assert balanced_accuracy_score(y[2000:], model.predict(X[2000:])) > 0.93


@pytest.mark.parametrize("copy_count", [1, 50])
def test_regressor_learns_xor(copy_count):
    X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    model = DBNRegressor(random_state=0)
    model.fit(np.tile(X, (copy_count, 1)), np.tile(y, copy_count))
    assert_allclose(model.predict(X), y, atol=0.1)


def test_regressor_extrapolates_trend():
    time = np.arange(760)
    series = (
        time / 20 + 3 * np.sin(time / 2) + np.random.default_rng(0).normal(size=760)
    )
    windows = np.lib.stride_tricks.sliding_window_view(series, 61)
    X, y = windows[:, :-1], windows[:, -1]
    actual, baseline = (
        root_mean_squared_error(
            y[500:], estimator.fit(X[:500], y[:500]).predict(X[500:])
        )
        for estimator in (DBNRegressor((32, 32), random_state=0), RidgeCV())
    )
    assert actual < 1.1 * baseline


def test_regressor_extrapolates_sum_of_skewed_columns():
    rng = np.random.default_rng(0)
    X = rng.lognormal(3, 1, (200, 3)) * (rng.random((200, 3)) < 0.4)
    X[:, 2] = rng.choice([0, 1, 10, 100], 200)
    model = DBNRegressor((4,), n_iter=1, random_state=0).fit(X, X.sum(axis=1))
    assert model.score(2 * X, 2 * X.sum(axis=1)) > 0.99


def test_partial_fit_keeps_linear_model():
    X = np.random.default_rng(0).normal(size=(120, 3))
    model = RBMClassifier(2, batch_size=200, random_state=0).fit(X, X[:, 0] > 0)
    before = model.predict_proba(X)
    assert_allclose(
        model.partial_fit(X[:1], [True]).predict_proba(X), before, atol=0.05
    )


@pytest.fixture(params=[RBMClassifier, DBNClassifier, DBNRegressor])
def predictor(request):
    return request.param(8, random_state=0)


@pytest.fixture
def noise_dataset():
    """Labels that are independent of X, and enough of them for a validation split."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(200, 30)), rng.integers(2, size=200)


def set_epoch_count(model, epoch_count):
    name = "n_finetune_iter" if hasattr(model, "n_finetune_iter") else "n_iter"
    return model.set_params(**{"n_iter": 1, name: epoch_count})


def get_validation_losses(model):
    return model.history_["validation_loss"][-model.n_iter_ :]


@pytest.mark.parametrize("early_stopping", ["auto", False])
def test_stacking_runs_all_explicit_epochs(predictor, noise_dataset, early_stopping):
    set_epoch_count(predictor, 60).set_params(early_stopping=early_stopping)
    predictor.fit(*noise_dataset)
    assert predictor.stack_linear_model is True
    assert predictor.linear_coef_.any()
    assert predictor.n_iter_ == 60


def test_stacking_without_early_stopping(predictor, noise_dataset):
    predictor.set_params(early_stopping=False).fit(*noise_dataset)
    assert predictor.linear_coef_.any()
    assert np.isnan(get_validation_losses(predictor)).all()
    X = noise_dataset[0]
    infer = predictor.predict_proba if is_classifier(predictor) else predictor.predict
    stacked_output = infer(X)
    predictor.linear_coef_ = np.zeros_like(predictor.linear_coef_)
    assert not np.allclose(infer(X), stacked_output)


def test_stacking_with_generative_objective(noise_dataset):
    model = RBMClassifier(8, objective="generative", n_iter=2, random_state=0)
    assert model.fit(*noise_dataset).linear_coef_.any()


def test_unstacked_predictor_stops_early(predictor, noise_dataset):
    predictor.set_params(stack_linear_model=False).fit(*noise_dataset)
    assert predictor.linear_coef_ is None
    assert predictor.linear_intercept_ is None
    assert predictor.network_weight_ == 1
    assert np.isfinite(get_validation_losses(predictor)).all()
    stopped_epoch_count = predictor.n_iter_
    predictor.set_params(early_stopping=False).fit(*noise_dataset)
    assert stopped_epoch_count < predictor.n_iter_
