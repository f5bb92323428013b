"""Small datasets, and a fast configuration of each estimator."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from sklearn.base import is_classifier, is_regressor
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import skdeep


@dataclass(frozen=True)
class EstimatorCase:
    """An estimator class, with parameters that keep its training short."""

    name: str
    fast_params: dict = field(default_factory=dict)

    def create_estimator(self, **params):
        params = {"n_iter": 3, "random_state": 0, **self.fast_params, **params}
        if self.name == "BoltzmannImputer":
            return skdeep.BoltzmannImputer(skdeep.RBM(**params), n_steps=0)
        return getattr(skdeep, self.name)(**params)

    @staticmethod
    def get_method_name(model):
        if is_classifier(model):
            return "predict_proba"
        return "predict" if is_regressor(model) else "transform"

    def compute_output(self, model, X):
        """Call the main inference method; mask a third of an imputer's input."""
        if self.name == "BoltzmannImputer" and isinstance(X, np.ndarray):
            is_missing = np.add.outer(np.arange(len(X)), np.arange(X.shape[1])) % 3 == 2
            X = np.where(is_missing, np.nan, X.astype(float))
        return getattr(model, self.get_method_name(model))(X)

    def fit_and_apply(self, X, y, **params):
        return self.compute_output(self.create_estimator(**params).fit(X, y), X)


RBM_PARAMS = {"n_components": 8}
STACK_PARAMS = {"hidden_layer_sizes": (8, 5)}
NETWORK_PARAMS = STACK_PARAMS | {"n_finetune_iter": 3}
# These have no visible_units parameter.
FIXED_UNIT_MODELS = ["BernoulliRBM", "GaussianRBM"]
GENERATIVE_CASES = [
    EstimatorCase("BernoulliRBM", RBM_PARAMS),
    EstimatorCase("GaussianRBM", RBM_PARAMS),
    EstimatorCase("DBN", STACK_PARAMS),
    EstimatorCase("DBM", STACK_PARAMS | {"n_pretrain_iter": 3}),
    EstimatorCase("DBMFeedForward", STACK_PARAMS | {"n_pretrain_iter": 0}),
]
CLASSIFIER_CASES = [
    EstimatorCase("RBMClassifier", RBM_PARAMS),
    EstimatorCase("DBNClassifier", NETWORK_PARAMS),
]
NETWORK_CASES = [
    CLASSIFIER_CASES[1],
    EstimatorCase("DBNRegressor", NETWORK_PARAMS),
    EstimatorCase("DBNAutoencoder", NETWORK_PARAMS | {"n_components": 3}),
]
MODEL_CASES = [*GENERATIVE_CASES, CLASSIFIER_CASES[0], *NETWORK_CASES]
CASES = [*MODEL_CASES, EstimatorCase("BoltzmannImputer", RBM_PARAMS)]


def create_case_fixture(estimator_cases):
    @pytest.fixture(scope="session", params=estimator_cases, ids=lambda case: case.name)
    def fixture(request):
        return request.param

    return fixture


case = create_case_fixture(CASES)
model_case = create_case_fixture(MODEL_CASES)  # the imputer only wraps a model
generative_case = create_case_fixture(GENERATIVE_CASES)
classifier_case = create_case_fixture(CLASSIFIER_CASES)
network_case = create_case_fixture(NETWORK_CASES)


def make_read_only(*arrays):
    for array in arrays:
        array.flags.writeable = False
    return arrays


@pytest.fixture(scope="session")
def cases_by_name():
    return {case.name: case for case in CASES}


@pytest.fixture(scope="session")
def digits():
    """The 8x8 digits, scaled to [0, 1]."""
    X, y = load_digits(return_X_y=True)
    return make_read_only(X / 16, y)


@pytest.fixture(scope="session")
def digits_split(digits):
    """The tuple (X_train, X_test, y_train, y_test)."""
    return make_read_only(*train_test_split(*digits, random_state=0))


@pytest.fixture(scope="session")
def X(digits):
    return digits[0][:60]


@pytest.fixture(scope="session")
def y(digits):
    return digits[1][:60]
