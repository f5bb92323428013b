"""Label and target formats, rare classes, and missing targets."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris

from skdeep import RBMClassifier

CLASS_NAMES = np.array(list("abcdefghij"))
LABEL_FORMATS = {
    "strings": lambda y: CLASS_NAMES[y],
    "list": lambda y: CLASS_NAMES[y].tolist(),
    "series": lambda y: pd.Series(CLASS_NAMES[y], index=range(len(y), 0, -1)),
    "categorical": lambda y: pd.Categorical(CLASS_NAMES[y]),
    "large integers": lambda y: 10**12 * y - 7,
    "floats": np.float32,
    "uint8": np.uint8,
}
UNLABELED_FORMATS = {
    "floats": (np.nan, lambda y, is_unlabeled: np.where(is_unlabeled, np.nan, y)),
    "nullable": (
        np.nan,
        lambda y, is_unlabeled: pd.Series(y, dtype="Int64").mask(is_unlabeled),
    ),
    "strings": (
        np.nan,
        lambda y, is_unlabeled: pd.Series(CLASS_NAMES[y]).mask(is_unlabeled),
    ),
    "string marker": (
        "?",
        lambda y, is_unlabeled: np.where(is_unlabeled, "?", CLASS_NAMES[y]),
    ),
    "numeric marker as string": (
        -1,
        lambda y, is_unlabeled: np.where(is_unlabeled, "-1", CLASS_NAMES[y]),
    ),
    "numeric marker in string series": (
        -1,
        lambda y, is_unlabeled: pd.Series(np.where(is_unlabeled, "-1", CLASS_NAMES[y])),
    ),
    "mixed": (
        -1,
        lambda y, is_unlabeled: np.where(
            is_unlabeled, -1, CLASS_NAMES[y].astype(object)
        ),
    ),
    "NumPy scalars": (
        np.nan,
        lambda y, is_unlabeled: np.where(is_unlabeled, np.nan, np.array([*y], object)),
    ),
}


@pytest.mark.parametrize("label_format", LABEL_FORMATS)
def test_label_formats_give_same_model(classifier_case, X, y, label_format):
    reference, labels = (
        classifier_case.create_estimator().fit(X, y),
        LABEL_FORMATS[label_format](y),
    )
    model = classifier_case.create_estimator().fit(X, labels)
    assert_array_equal(model.predict_proba(X), reference.predict_proba(X))
    assert_array_equal(
        model.predict(X), np.asarray(LABEL_FORMATS[label_format](reference.predict(X)))
    )
    assert model.score(X, labels) == reference.score(X, y)


@pytest.mark.parametrize("label_format", UNLABELED_FORMATS)
def test_unlabeled_markers_give_same_model(classifier_case, X, y, label_format):
    is_unlabeled, (marker, mark_unlabeled) = (
        np.arange(60) >= 30,
        UNLABELED_FORMATS[label_format],
    )
    assert_array_equal(
        classifier_case.fit_and_apply(
            X, mark_unlabeled(y, is_unlabeled), unlabeled=marker
        ),
        classifier_case.fit_and_apply(X, np.where(is_unlabeled, -1, y), unlabeled=-1),
    )


def create_accurate_classifier(case, **params):
    """Return an unstacked classifier that trains long enough to learn iris."""
    params["stack_linear_model"] = False
    if case.name == "RBMClassifier":
        return case.create_estimator(n_components=16, n_iter=100, **params)
    return case.create_estimator(
        hidden_layer_sizes=(32,), n_iter=10, n_finetune_iter=60, **params
    )


def test_binary_labels_on_sorted_rows_are_learned(classifier_case):
    X, y = load_iris(return_X_y=True)
    model = create_accurate_classifier(classifier_case).fit(X[::2], y[::2] == 2)
    assert model.predict(X).dtype == bool
    assert model.predict_proba(X).shape == (150, 2)
    assert model.score(X[1::2], y[1::2] == 2) > 0.88


@pytest.mark.parametrize("early_stopping", [False, True])
def test_single_row_class_gives_finite_probabilities(classifier_case, early_stopping):
    X, y = (part[:101] for part in load_iris(return_X_y=True))
    model = create_accurate_classifier(
        classifier_case, early_stopping=early_stopping
    ).fit(X, y)
    assert list(model.classes_) == [0, 1, 2]
    assert np.isfinite(model.predict_log_proba(X)).all()
    assert model.score(X, y) > 0.98


def test_rare_class_is_learned(classifier_case):
    X, y = load_iris(return_X_y=True)
    model = type(classifier_case.create_estimator())(64, random_state=0)
    model.fit(X[45:], y[45:])  # five rows of class 0
    assert model.score(X[:45], y[:45]) > 0.9


def test_invalid_labels_raise_error(classifier_case, X, y):
    for labels, pattern in [
        (np.zeros(60), "one class"),
        (np.where(y == 0, 0, -1), "one class"),
        (np.full(60, -1), "no labeled row"),
        (y[:-1], "inconsistent numbers of samples"),
        (y + 0.5, "continuous"),
        (np.where(y, y, np.nan), "NaN"),
        (np.column_stack([y, y]), "1d array"),
        (None, "requires y"),
    ]:
        with pytest.raises(ValueError, match=pattern):
            classifier_case.create_estimator(unlabeled=-1).fit(X, labels)


def test_partial_fit_learns_one_class_at_a_time():
    X, y = load_iris(return_X_y=True)
    model = RBMClassifier(16, random_state=0)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, y)
    for label in [0, 1, 2] * 150:
        model.partial_fit(X[y == label], y[y == label], classes=[0, 1, 2])
    assert model.score(X, y) > 0.85
    with pytest.raises(ValueError, match=r"labels \[3\]"):
        model.partial_fit(X, y + 1)


@pytest.fixture(params=[False, True], ids=["unstacked", "stacked"])
def regressor(cases_by_name, request):
    return cases_by_name["DBNRegressor"].create_estimator(
        n_finetune_iter=20, stack_linear_model=request.param
    )


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e30), (0, -1e-30)])
def test_regressor_is_equivariant_to_target_scale(regressor, X, y, offset, scale):
    expected = regressor.fit(X, y).predict(X)
    predicted = regressor.fit(X, offset + scale * y).predict(X)
    assert_allclose((predicted - offset) / scale, expected, atol=1e-3)


def test_predictions_have_target_shape(regressor, X, y):
    for targets in (y.tolist(), y[:, None], pd.DataFrame({"a": y, "constant": 7})):
        assert regressor.fit(X, targets).predict(X).shape == np.shape(targets)
    assert_allclose(regressor.predict(X)[:, 1], 7, atol=1e-3)


def test_missing_targets_are_ignored(regressor, X):
    targets = np.full((60, 2), np.nan)
    targets[:20, 0], targets[10:30, 1] = 100 + X[:20, 20], -X[10:30, 30]
    with pytest.raises(ValueError, match="NaN"):
        regressor.fit(X, targets)
    predicted = regressor.set_params(unlabeled=np.nan).fit(X, targets).predict(X)
    errors = np.nanmean((predicted - targets) ** 2, axis=0)
    r2 = np.mean(1 - errors / np.nanvar(targets, axis=0))
    assert regressor.score(X, targets) == pytest.approx(r2)
    assert r2 > 0
    with pytest.raises(ValueError, match="no labeled row"):
        regressor.fit(X, np.full(60, np.nan))


def test_score_rejects_sample_weight_of_wrong_length(regressor, X, y):
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        regressor.fit(X, y).score(X, y, sample_weight=np.ones(3))
