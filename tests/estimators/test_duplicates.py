"""Duplicate rows and integer weights do not leak into the validation set."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss

from skdeep import BernoulliRBM, DBNClassifier
from skdeep._preprocessing.duplicates import find_distinct_rows
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep.units._registry import BERNOULLI


@pytest.fixture(scope="module")
def binary_digits(digits):
    rows = np.unique(digits[0] > 0.5, axis=0)
    return np.split(np.random.default_rng(0).permutation(rows), [200])


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1), st.integers(20, 60), st.booleans())
def test_merged_rows_match_numpy_unique(seed, row_count, is_sparse):
    rng = np.random.default_rng(seed)
    distinct = rng.random((row_count, 40)) * (rng.random((row_count, 40)) < 0.6)
    distinct[0, 0] = np.nan
    labels = np.repeat(np.arange(row_count), rng.integers(1, 5, row_count))
    labels = rng.permutation(labels)
    X = sparse.csr_array(distinct[labels]) if is_sparse else distinct[labels]
    result = find_distinct_rows(X, None, TableEncoder.create_identity(BERNOULLI, 40))
    assert_array_equal(np.sort(labels[result.indices]), np.arange(row_count))
    assert_array_equal(labels[result.representatives], labels)
    assert len(set(zip(result.groups, labels, strict=True))) == row_count


@pytest.mark.parametrize(
    "X",
    [
        np.random.default_rng(0).random((500, 6)) < 0.5,
        np.tile(np.random.default_rng(0).random((4, 50)) < 0.5, (100, 1)),
    ],
    ids=["few possible rows", "frequent rows"],
)
def test_probable_rows_are_not_merged(X):
    result = find_distinct_rows(
        X, None, TableEncoder.create_identity(BERNOULLI, X.shape[1])
    )
    assert len(result.indices) == len(set(result.groups)) == len(X)


@pytest.mark.parametrize("shuffle", [True, False])
def test_validation_split_keeps_duplicates_together(binary_digits, shuffle):
    X, y = (
        np.tile(binary_digits[0], (3, 1)),
        np.random.default_rng(0).integers(3, size=600),
    )
    model = DBNClassifier(shuffle=shuffle, random_state=0)
    context = model._prepare_fit(X, y, weights=None, is_incremental=False)
    training, validation = (
        set(rows.indices % 200) for rows in context.split_rows(True)
    )
    assert validation
    assert not training & validation
    assert len(training | validation) == 200


def test_duplicates_and_uniform_weights_do_not_change_model(binary_digits):
    X, model = binary_digits[0], BernoulliRBM(16, random_state=0)
    expected = model.fit(X).components_
    assert_array_equal(model.fit(np.tile(X, (6, 1))).components_, expected)
    assert_array_equal(model.fit(X, sample_weight=5).components_, expected)


def test_row_order_does_not_change_model(digits):
    X, y = digits
    model = BernoulliRBM(8, n_iter=2, random_state=0)
    assert_array_equal(model.fit(X).components_, model.fit(X[y.argsort()]).components_)


def test_integer_weights_match_fractional_weights(binary_digits):
    (X, X_test), weights = binary_digits, 1 + np.arange(200) % 5
    model = BernoulliRBM(16, random_state=0)
    scores = [model.fit(X, sample_weight=weights * k).score(X_test) for k in (1, 1.001)]
    assert scores[0] == pytest.approx(scores[1], abs=0.3)


def test_integer_weights_do_not_make_classifier_overconfident():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1200, 10)), rng.integers(2, size=1200)
    model = DBNClassifier((32,), random_state=0)
    model.fit(X[:200], y[:200], sample_weight=1 + np.arange(200) % 5)
    assert log_loss(y[200:], model.predict_proba(X[200:])) < np.log(2) + 0.1
