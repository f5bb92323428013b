"""Training parameters, progress output, and fitted attributes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.exceptions import NotFittedError

from skdeep import DBM, DBN, BernoulliRBM, DBMFeedForward, DBNRegressor

STAGE_NAMES = {
    "DBN": ["1", "2"],
    "DBM": ["1", "2", "joint"],
    "DBMFeedForward": ["joint"],
    "DBNClassifier": ["1", "2", "fine-tuning"],
    "DBNRegressor": ["1", "2", "fine-tuning"],
    "DBNAutoencoder": ["1", "2", "code", "fine-tuning"],
}


def test_history_records_every_epoch_of_every_stage(model_case, X, y):
    model = model_case.create_estimator(
        learning_rate=0.03, learning_rate_schedule="linear"
    )
    model.fit(X, y)
    history, stages = (
        pd.DataFrame(model.history_),
        STAGE_NAMES.get(model_case.name, ["1"]),
    )
    assert list(history.layer) == list(np.repeat(stages, 3))
    assert list(history.epoch) == [1, 2, 3] * len(stages)
    assert_allclose(history.learning_rate[:3], [0.03, 0.02, 0.01])
    assert (history.loss > 0).all()
    assert history.validation_loss.isna().all()
    assert model.n_iter_ == 3


def test_verbose_prints_progress_bar_per_stage(case, X, y, capsys):
    expected = case.fit_and_apply(X, y)
    assert tuple(capsys.readouterr()) == ("", "")
    assert_array_equal(case.fit_and_apply(X, y, verbose=1), expected)
    stdout = capsys.readouterr().out
    assert all(
        f"layer {stage} " in stdout for stage in STAGE_NAMES.get(case.name, ["1"])
    )
    assert "100%" in stdout


def test_early_stopping_ends_training_on_noise(model_case):
    rng = np.random.default_rng(0)
    X, y = rng.random((60, 30)) < 0.5, rng.integers(2, size=60)
    epoch_parameter = (
        "n_finetune_iter" if "n_finetune_iter" in model_case.fast_params else "n_iter"
    )
    model = model_case.create_estimator(
        early_stopping=True, n_iter_no_change=3, **{epoch_parameter: 2000}
    )
    losses = model.fit(X, y).history_["validation_loss"][-model.n_iter_ :]
    assert model.n_iter_ == np.argmin(losses) + 1 + 3 < 2000


def test_early_stopping_restores_best_epoch(X, y):
    params = {
        "learning_rate_schedule": "constant",
        "early_stopping": True,
        "stack_linear_model": False,
    }
    model = DBNRegressor((8,), n_iter=2, n_finetune_iter=500, random_state=0, **params)
    expected = model.fit(X, y).predict(X)
    best_epoch = model.n_iter_ - model.n_iter_no_change
    assert_array_equal(
        model.set_params(n_finetune_iter=best_epoch).fit(X, y).predict(X), expected
    )


def test_dbn_accepts_per_layer_parameters(X):
    dbn = DBN((8, 5), n_iter=(3, 2), learning_rate=[0.1, 0.02], random_state=0).fit(X)
    assert dbn.history_["layer"] == list("11122")
    assert dbn.history_["learning_rate"][::3] == [0.1, 0.02]
    assert [rbm.learning_rate for rbm in dbn.rbms_] == [0.1, 0.02]
    standalone_rbm = BernoulliRBM(8, n_iter=3, learning_rate=0.1, random_state=0).fit(X)
    assert_array_equal(dbn.coefs_[0], standalone_rbm.components_.T)
    assert_allclose(
        dbn.transform(X), dbn.rbms_[1].transform(standalone_rbm.transform(X))
    )


def test_networks_accept_per_layer_parameters(network_case, X, y):
    layers = network_case.create_estimator(n_iter=(1, 4)).fit(X, y).history_["layer"]
    assert layers[:5] == list("12222")
    with pytest.raises(ValueError, match=r"n_iter.*3 values"):
        network_case.create_estimator(n_iter=(1, 2, 3)).fit(X, y)


def test_warm_start_adds_epochs(model_case, X, y):
    model = model_case.create_estimator(warm_start=True).fit(X, y)
    before = model_case.compute_output(model, X)
    assert model.fit(X, y).n_iter_ == 6
    assert not np.allclose(model_case.compute_output(model, X), before)


def test_warm_start_rejects_changed_layer_sizes(model_case, X, y):
    is_deep = "hidden_layer_sizes" in model_case.fast_params
    for size in [(8, 6), (8, 5, 4), (8,)] if is_deep else [9]:
        model = model_case.create_estimator(warm_start=True).fit(X, y)
        model.set_params(**{"hidden_layer_sizes" if is_deep else "n_components": size})
        with pytest.raises(ValueError, match="warm_start=False"):
            model.fit(X, y)


@pytest.mark.parametrize("is_fitted", [False, True])
def test_rbm_uses_assigned_weights(X, is_fitted):
    rng, rbm = np.random.default_rng(0), BernoulliRBM(4, n_iter=1, random_state=0)
    if is_fitted:
        rbm.fit(X)
    rbm.components_ = W = rng.normal(size=(4, 64))
    rbm.intercept_hidden_ = b = rng.normal(size=4)
    rbm.intercept_visible_ = a = rng.normal(size=64)
    assert_allclose(rbm.transform(X), expit(X @ W.T + b), rtol=1e-6)
    assert_allclose(rbm.free_energy(X), -X @ a - np.logaddexp(0, X @ W.T + b).sum(1))
    rbm.set_params(learning_rate=1e-6).partial_fit(X)
    assert_allclose(rbm.components_, W, atol=1e-4)
    assert_allclose(rbm.intercept_visible_, a, atol=1e-3)


def test_stack_uses_assigned_list_items(cases_by_name, X, y):
    rng = np.random.default_rng(0)
    for name in ("DBN", "DBNClassifier", "DBNRegressor", "DBNAutoencoder"):
        model = (
            cases_by_name[name].create_estimator(visible_units="bernoulli").fit(X, y)
        )
        model.coefs_[1] = W = rng.normal(size=(8, 5))
        model.intercepts_[1] = b = rng.normal(size=5)
        model.coefs_[0][:] = 0
        expected = expit(expit(model.intercepts_[0]) @ W + b)
        assert_allclose(model.transform_layers(X)[1], [expected] * 60, rtol=1e-6)


def test_dbm_features_are_fixed_point_of_assigned_weights(X):
    dbm = DBM((8, 5), n_iter=3, random_state=0).fit(X)
    dbm.coefs_[1] = np.random.default_rng(0).normal(size=(8, 5))
    first, second = dbm.transform_layers(X)
    (W, V), (b, c) = dbm.coefs_, dbm.intercepts_
    assert_allclose(first, expit(X @ W + second @ V.T + b), atol=2e-3)
    assert_allclose(second, expit(first @ V + c), atol=2e-3)


def test_attributes_reproduce_class_probabilities(cases_by_name, X, y):
    model = (
        cases_by_name["RBMClassifier"]
        .create_estimator(visible_units="bernoulli", stack_linear_model=False)
        .fit(X, y)
    )
    model.intercept_label_ = np.linspace(-1, 1, 10)
    field = X @ model.components_.T + model.intercept_hidden_
    scores = np.logaddexp(0, field[:, :, None] + model.label_components_).sum(axis=1)
    expected = softmax(scores + model.intercept_label_, axis=1)
    assert_allclose(model.predict_proba(X), expected, rtol=1e-5)


def test_inconsistent_weight_shapes_raise_error(X):
    rbm = BernoulliRBM(4, n_iter=1).fit(X)
    rbm.intercept_hidden_ = np.zeros(3)
    with pytest.raises(ValueError, match="shapes"):
        rbm.transform(X)


def test_from_dbm_copies_without_training(X):
    params = {"hidden_layer_sizes": (8, 5), "n_iter": 5, "random_state": 0}
    dbm = DBM(**params).fit(X)
    model = DBMFeedForward.from_dbm(dbm)
    (W, V), (b, c) = dbm.coefs_, dbm.intercepts_
    expected = expit(expit(X @ W + V @ dbm.offsets_[2] + b) @ V + c)
    assert_allclose(model.transform(X), expected, rtol=1e-6)
    assert_array_equal(model.transform(X), DBMFeedForward(**params).fit_transform(X))
    assert model.get_params() == dbm.get_params()
    assert not np.shares_memory(model.coefs_[0], W)
    with pytest.raises(NotFittedError):
        DBMFeedForward.from_dbm(DBM())
    with pytest.raises(TypeError, match="DBN"):
        DBMFeedForward.from_dbm(DBN())


def test_autoencoder_score_includes_values_outside_training_range(cases_by_name, X):
    model = (
        cases_by_name["DBNAutoencoder"]
        .create_estimator(visible_units="bernoulli")
        .fit(X)
    )
    error = np.mean((model.reconstruct(1.4 * X) - 1.4 * X) ** 2)
    assert model.score(1.4 * X) == pytest.approx(-error, rel=1e-4)
