"""The sample_weight and class_weight parameters."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skdeep import RBM, BoltzmannImputer, DBNClassifier, RBMClassifier

X_CATEGORICAL = np.array([["a", "x"], ["b", "y"], ["c", "y"]] * 400)
WEIGHTS = np.resize([0.7, 0.2, 0.1], 1200)


def test_model_learns_weighted_distribution():
    model = RBM(4, random_state=0)
    model.fit(X_CATEGORICAL, sample_weight=WEIGHTS)
    assert np.exp(model.score_samples(X_CATEGORICAL[:3])) == pytest.approx(
        WEIGHTS[:3], abs=0.05
    )
    expected = WEIGHTS[:3] @ model.score_samples(X_CATEGORICAL[:3])
    assert model.score(X_CATEGORICAL, sample_weight=WEIGHTS) == pytest.approx(expected)


def test_pipeline_routes_sample_weight_to_fit():
    X, y = np.where(X_CATEGORICAL == "a", 1.0, 0.0), np.arange(1200) % 2
    with config_context(enable_metadata_routing=True):
        imputer = BoltzmannImputer(RBM(2, n_iter=10), random_state=0)
        steps = imputer, LogisticRegression()
        requests = (step.set_fit_request(sample_weight=True) for step in steps)
        make_pipeline(*requests).fit(X, y, sample_weight=WEIGHTS)
    assert imputer.transform([[np.nan, 0]])[0, 0] == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize("model", [RBMClassifier(4), DBNClassifier((4,))], ids=repr)
@pytest.mark.parametrize(
    ("class_weight", "expected_probability"),
    [(None, 0.1), ("balanced", 0.5), ({1: 3}, 0.25)],
)
def test_class_weight_shifts_probabilities(model, class_weight, expected_probability):
    X, y = np.zeros((200, 1)), np.arange(200) % 10 == 0
    model.set_params(class_weight=class_weight, random_state=0).fit(X, y.astype(int))
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(
        expected_probability, abs=0.05
    )


@pytest.mark.parametrize(
    ("weights", "pattern"),
    [
        ([1, 1], "inconsistent"),
        ([1, -1, 1], "Negative"),
        ([0, 0, 0], "zero"),
        ([1, np.nan, 1], "NaN"),
    ],
)
def test_invalid_sample_weight_raises_error(weights, pattern):
    with pytest.raises(ValueError, match=pattern):
        RBM().fit(X_CATEGORICAL[:3], sample_weight=weights)


def test_partial_fit_rejects_balanced_class_weight():
    with pytest.raises(ValueError, match=r"balanced.*partial_fit"):
        RBMClassifier(class_weight="balanced").partial_fit([[0], [1]], [0, 1], [0, 1])
