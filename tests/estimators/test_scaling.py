"""Input scaling is robust to sentinels, heavy tails, small values and rounding."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import LogisticRegression

from skdeep import BernoulliRBM, DBNRegressor, GaussianRBM, RBMClassifier

pytestmark = pytest.mark.filterwarnings("ignore:X ranges")


def compute_accuracy(X, X_test, y, y_test):
    rbm = BernoulliRBM(64, n_iter=20, random_state=0).fit(X)
    probe = LogisticRegression(max_iter=300).fit(rbm.transform(X), y)
    return probe.score(rbm.transform(X_test), y_test)


@pytest.mark.parametrize("sentinel", [-999, 99_999])
def test_sentinel_row_preserves_scaling_of_other_rows(model_case, digits, sentinel):
    X, y = 16 * digits[0][:400], digits[1][:400]
    X = X[:, X.std(axis=0) > 1]
    X_corrupted = np.vstack([X, np.full(X.shape[1], sentinel)])
    reference = model_case.create_estimator(n_iter=0).fit(X, y)
    model = model_case.create_estimator(n_iter=0).fit(X_corrupted, [*y, 0])
    assert_allclose(model.scale_input(X), reference.scale_input(X), atol=0.1, rtol=0.1)


def test_sentinel_row_preserves_gaussian_likelihood():
    X = load_wine().data
    X_corrupted = np.vstack([X, np.full(13, -1e6)])
    reference, model = (
        GaussianRBM(8, n_iter=30, random_state=0).fit(rows) for rows in (X, X_corrupted)
    )
    assert model.score(X) > reference.score(X) - 0.5
    assert model.score_samples(X_corrupted)[-1] < -1e6


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_small_values_give_same_features_as_large_values(X, storage):
    rbm = BernoulliRBM(8, n_iter=3, random_state=0)
    expected = rbm.fit_transform(16 * X + 2 * (X > 0))
    assert_allclose(
        rbm.fit_transform(storage((16 * X + 2 * (X > 0)) / 255)), expected, atol=1e-4
    )


@pytest.mark.parametrize("value_type", ["proportions", "counts"])
def test_proportions_and_skewed_counts_preserve_accuracy(digits_split, value_type):
    rng = np.random.default_rng(0)

    def convert_rows(X):
        if value_type == "proportions":
            return X / X.sum(axis=1, keepdims=True)
        return rng.poisson(16 * X * rng.lognormal(0, 1, (len(X), 1)))

    accuracy_after_conversion = compute_accuracy(
        *map(convert_rows, digits_split[:2]), *digits_split[2:]
    )
    assert accuracy_after_conversion > compute_accuracy(*digits_split) - (
        0.02 if value_type == "proportions" else 0.08
    )


@pytest.mark.parametrize("visible_units", ["bernoulli", "gaussian"])
def test_outlier_row_in_partial_fit_preserves_accuracy(digits_split, visible_units):
    X, X_test, y, y_test = 16 * digits_split[0], 16 * digits_split[1], *digits_split[2:]
    model = RBMClassifier(32, visible_units=visible_units, random_state=0)
    for rows in np.array_split(np.arange(len(X)), 10) * 4:
        model.partial_fit(X[rows], y[rows], range(10))
    initial_score = model.score(X_test, y_test)
    assert (
        model.partial_fit(16 * X[:1], y[:1]).score(X_test, y_test)
        > initial_score - 0.03
    )


@pytest.mark.parametrize("stack_linear_model", [False, True])
def test_column_with_only_rounding_error_is_constant(stack_linear_model):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    near_constant = np.resize([0.3, 0.1 + 0.2], len(X))
    model = DBNRegressor((8,), n_iter=2, n_finetune_iter=10, random_state=0)
    model.set_params(stack_linear_model=stack_linear_model)
    model.fit(np.c_[X, near_constant], y)
    shifted, unshifted = (
        model.predict(np.c_[X, np.full(len(X), value)]) for value in (0.31, 0.3)
    )
    assert_allclose(shifted, unshifted, atol=0.01 * y.std())
