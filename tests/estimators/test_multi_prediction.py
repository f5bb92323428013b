"""Estimators that are trained by multi-prediction."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.base import clone

from skdeep import DBM, RBM, DBMFeedForward
from skdeep.export import to_torch
from skdeep.likelihood import log_likelihood, log_partition

OBJECTIVE = {"objective": "multi_prediction", "random_state": 0}


def create_chain(row_count, seed=0):
    """Return three bits, each equal to the previous one with probability 0.9."""
    flips = np.random.default_rng(seed).random((row_count, 3)) < [0.5, 0.1, 0.1]
    return flips.cumsum(axis=1) % 2.0


@pytest.fixture(scope="module", params=[RBM(16), DBM((16, 8))], ids=["RBM", "DBM"])
def chain_model(request):
    X = create_chain(4000)
    X[np.random.default_rng(1).random(X.shape) < 0.2] = np.nan
    return clone(request.param).set_params(n_iter=12, alpha=0, **OBJECTIVE).fit(X)


def test_conditionals_match_the_true_distribution(chain_model):
    rows = np.array([[1, np.nan, np.nan], [np.nan, 1, np.nan], [1, 0, np.nan]])
    expected = [0.9**2 + 0.1**2, 0.9, 0.1]
    probabilities = chain_model.predict_column_proba(rows, 2)[:, 1]
    np.testing.assert_allclose(probabilities, expected, atol=0.04)
    np.testing.assert_allclose(chain_model.impute(rows)[:, 2], probabilities, atol=1e-5)


def test_conditional_samples_follow_the_joint_distribution(chain_model):
    samples = chain_model.sample(4000, visible=[1, np.nan, np.nan])
    assert (samples[:, 0] == 1).all()
    # Independent draws of the two columns would agree in 0.756 of the rows.
    assert np.mean(samples[:, 1] == samples[:, 2]) == pytest.approx(0.9, abs=0.04)
    assert samples[:, 1].mean() == pytest.approx(0.9, abs=0.04)


def test_likelihood_and_free_samples_are_refused(chain_model):
    X = create_chain(5)
    for name in ("score", "score_samples", "free_energy"):
        assert not hasattr(chain_model, name)
    for call in (
        lambda: chain_model.sample(3),
        lambda: chain_model.sample(init=X),
        lambda: chain_model.sample(visible=X, n_steps=5),
        lambda: chain_model.impute(X, n_steps=5),
        lambda: chain_model.denoise(X, noise_rate=0.1),
        lambda: log_partition(chain_model),
        lambda: log_likelihood(chain_model, X),
    ):
        with pytest.raises(ValueError, match="requires objective='likelihood'"):
            call()


def test_export_is_refused(chain_model):
    pytest.importorskip("torch")
    with pytest.raises(ValueError, match="'multi_prediction' cannot be exported"):
        to_torch(chain_model)


def test_objective_belongs_to_the_fitted_model(chain_model):
    model = pickle.loads(pickle.dumps(chain_model)).set_params(objective="likelihood")
    X = create_chain(5)
    assert not hasattr(model, "score")
    np.testing.assert_array_equal(model.transform(X), chain_model.transform(X))
    with pytest.raises(ValueError, match="objective requests 'likelihood'"):
        model.partial_fit(X)
    assert np.isfinite(model.set_params(n_iter=1).fit(X).score(X))


def test_features_of_an_rbm_decode_to_its_imputations():
    X = create_chain(200)
    X[::2, 1] = np.nan
    rbm = RBM(4, n_iter=2, **OBJECTIVE).fit(X)
    expected = expit(rbm.transform(X) @ rbm.components_ + rbm.intercept_visible_)
    np.testing.assert_allclose(rbm.impute(X)[::2, 1], expected[::2, 1], atol=1e-6)


@pytest.mark.parametrize(
    "params",
    [
        {"algorithm": "pcd"},
        {"momentum": 0.5},
        {"penalty": "l1"},
        {"n_pretrain_iter": 2},
    ],
)
def test_likelihood_parameters_are_refused(params):
    with pytest.raises(ValueError, match=f"{next(iter(params))}=.* does not apply"):
        DBMFeedForward((4, 3), **OBJECTIVE, **params).fit(create_chain(20))


def test_gaussian_units_learn_the_conditional_spread():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    X = np.c_[x, 100 + 10 * x + rng.normal(0, 3, len(x))]
    rbm = RBM(32, visible_units="gaussian", n_iter=15, **OBJECTIVE).fit(X)
    low, median, high = rbm.predict_column_quantiles([[1, 0]], 1, [0.16, 0.5, 0.84])[0]
    assert median == pytest.approx(110, abs=1)
    assert 2.5 < (high - low) / 2 < 8


def test_samples_obey_the_rules_of_the_table():
    rng = np.random.default_rng(0)
    city, start = rng.integers(0, 12, 600), rng.integers(0, 1000, 600)
    table = pd.DataFrame(
        {
            "city": [f"city {index}" for index in city],
            "country": [f"country {index // 4}" for index in city],
            "start": start,
            "end": start + rng.integers(1, 50, 600),
        }
    )
    rbm = RBM(16, n_iter=5, **OBJECTIVE).fit(table)
    samples = rbm.sample(300, visible={"country": "country 0"})
    assert set(samples.city) == {f"city {index}" for index in range(4)}
    assert (samples.end > samples.start).all()


def test_partial_fit_continues_training():
    rbm, query = RBM(16, **OBJECTIVE), [[1, np.nan, np.nan]]
    for seed in range(40):
        rbm.partial_fit(create_chain(500, seed))
    assert rbm.impute(query)[0, 1] == pytest.approx(0.9, abs=0.05)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=20, derandomize=True, database=None, deadline=None)
@given(
    shape=st.tuples(st.integers(1, 20), st.integers(1, 40)),
    sizes=st.lists(st.integers(1, 9), min_size=1, max_size=3),
    units=st.sampled_from(["auto", "bernoulli", "gaussian", "numeric"]),
    missing_fraction=st.sampled_from([0, 0.3, 0.8]),
    scale=st.sampled_from([0, 1e-3, 1e6]),
)
def test_imputation_is_finite_and_depends_only_on_its_row(
    shape, sizes, units, missing_fraction, scale
):
    rng = np.random.default_rng(0)
    X = scale * rng.random(shape)
    X[1:][rng.random(shape)[1:] < missing_fraction] = np.nan
    dbm = DBM(sizes, visible_units=units, n_iter=2, **OBJECTIVE).fit(X)
    imputed = dbm.impute(X)
    assert np.isfinite(imputed).all()
    np.testing.assert_array_equal(imputed[X == X], X[X == X])
    np.testing.assert_allclose(dbm.impute(X[-1:]), imputed[-1:], atol=1e-4 * scale)
