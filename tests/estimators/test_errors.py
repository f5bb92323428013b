"""Invalid input and parameters raise specific errors and leave the model unchanged."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

import skdeep
from skdeep import BernoulliRBM, BoltzmannImputer, DBNClassifier, DBNRegressor

ROW_METHODS = [
    "transform",
    "transform_layers",
    "scale_input",
    "predict",
    "predict_proba",
    "predict_log_proba",
    "reconstruct",
    "denoise",
    "impute",
    "score_samples",
    "free_energy",
    "gibbs",
]


def get_methods(model, names):
    return [getattr(model, name) for name in names if hasattr(model, name)]


def replace_last_entry(X, value):
    X = X.copy()
    X[-1, -1] = value
    return X


INVALID_INPUTS = [
    (lambda X: replace_last_entry(X, np.inf), "infinity"),
    (lambda X: sparse.csr_array(replace_last_entry(X, -np.inf)), "infinity"),
    (lambda X: X[:0], "0 sample"),
    (lambda X: X[:, :0], "0 feature"),
    (lambda X: X[:, 0], "2D array"),
    (lambda X: X.reshape(-1, 8, 8), "dim 3"),
    (lambda X: X + 1j, "Complex"),
]


def test_invalid_input_raises_error(case, X, y):
    model = case.create_estimator().fit(X, y)
    for corrupt, pattern in INVALID_INPUTS:
        with pytest.raises(ValueError, match=pattern):
            case.create_estimator().fit(corrupt(X), y)
        for method in get_methods(model, ROW_METHODS):
            with pytest.raises(ValueError, match=pattern):
                method(corrupt(X))
    for method in get_methods(model, ROW_METHODS):
        with pytest.raises(ValueError, match="Column 0 must hold numbers"):
            method(np.full(X.shape, "a"))
        with pytest.raises(ValueError, match=r"must hold numbers.*datetime"):
            method(X.astype("datetime64[s]"))


def test_every_method_accepts_missing_values(model_case, X, y):
    X_missing = replace_last_entry(X, np.nan)
    model = model_case.create_estimator().fit(X_missing, y)
    for method in get_methods(model, set(ROW_METHODS) - {"scale_input", "gibbs"}):
        result = method(X_missing)
        assert all(np.isfinite(part).all() for part in result)
        if method.__name__ != "transform_layers":
            assert_allclose(result[:-1], method(X)[:-1], atol=1e-5)
    assert np.isfinite(model.score(X_missing, y))


def test_wrong_column_count_raises_error(case, X, y):
    for method in get_methods(
        case.create_estimator().fit(X, y), [*ROW_METHODS, "inverse_transform"]
    ):
        with pytest.raises(ValueError, match=r"X has 9 (features|columns)"):
            method(X[:, :9])


def test_unfitted_model_raises_error(case, X, y):
    calls = [
        ([*ROW_METHODS, "inverse_transform"], [X]),
        (["sample", "get_feature_names_out"], []),
        (["score"], [X, y]),
    ]
    for names, arguments in calls:
        for method in get_methods(case.create_estimator(), names):
            with pytest.raises(NotFittedError, match=case.name):
                method(*arguments)


def test_every_parameter_is_validated(case, X, y):
    for name in case.create_estimator().get_params(deep=False):
        invalid_values = [object(), {0: "invalid"}, [], [[1]]]
        if name not in ("unlabeled", "missing_values"):  # which accept any label
            invalid_values += ["invalid", np.nan, np.inf]
            invalid_values += [] if name == "output_layer" else [-1]
        for value in invalid_values:
            with pytest.raises(ValueError, match=f"'{name}' parameter of {case.name}"):
                case.create_estimator().set_params(**{name: value}).fit(X, y)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("learning_rate", 0),
        ("batch_size", 0),
        ("n_iter", 2.5),
        ("n_iter", (1, 2)),
        ("momentum", 1),
        ("n_components", 0),
        ("input_range", (1, 1)),
        ("input_range", (0, 1, 2)),
        ("validation_fraction", 1),
        ("device", "gpu"),
    ],
)
def test_boundary_parameter_values_raise_error(X, name, value):
    with pytest.raises(ValueError, match=name):
        BernoulliRBM(**{name: value}).fit(X)


def test_numpy_scalars_are_valid_parameters(model_case, X, y):
    python_scalars = {
        "batch_size": 50,
        "n_iter": 2,
        "learning_rate": 0.0625,
        "shuffle": True,
    }
    types = np.uint8, np.int64, np.float32, np.bool_
    numpy_scalars = {
        name: scalar_type(python_scalars[name])
        for name, scalar_type in zip(python_scalars, types, strict=True)
    }
    assert_array_equal(
        model_case.fit_and_apply(X, y, **numpy_scalars),
        model_case.fit_and_apply(X, y, **python_scalars),
    )


@pytest.mark.parametrize(
    ("model", "pattern"),
    [
        (BernoulliRBM(10**12), "n_components"),
        (BernoulliRBM(n_iter=10**12), "n_iter"),
        (BernoulliRBM(n_chains=10**7), "n_chains"),
        (BernoulliRBM(n_chains=10**5, algorithm="pt", n_temperatures=1000), "n_chains"),
        (skdeep.DBN((10**5, 10**5)), "10,000,000,000"),
        (skdeep.DBM((10**5, 10**5)), "10,0"),
        (DBNClassifier((10**5, 10**5)), "10,0"),
        (skdeep.DBNAutoencoder((1000,), 10**7), "10,000,000,000"),
    ],
    ids=repr,
)
def test_excessive_sizes_raise_error(X, y, model, pattern):
    with pytest.raises(ValueError, match=pattern):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"n_samples": 10**12}, "n_samples"),
        ({"n_samples": 0}, "n_samples"),
        ({"n_steps": 0}, "n_steps"),
        ({"n_temperatures": 0}, "n_temperatures"),
        ({"init": np.zeros(3)}, "init has 3 columns"),
        ({"init": np.full(64, np.nan)}, "NaN"),
        ({"n_samples": 3, "visible": np.zeros((2, 64))}, "visible has 2 rows"),
        ({"top": np.full(4, 2.0)}, "top must"),
        ({"random_state": "a"}, "random_state"),
    ],
)
def test_invalid_sample_arguments_raise_error(X, arguments, pattern):
    with pytest.raises(ValueError, match=pattern):
        BernoulliRBM(4, n_iter=1).fit(X).sample(**arguments)


@pytest.mark.parametrize("noise_rate", [-0.1, 0.6, np.nan, "low"])
def test_invalid_noise_rate_raises_error(X, noise_rate):
    with pytest.raises(ValueError, match="noise_rate"):
        BernoulliRBM(4, n_iter=1).fit(X).denoise(X, noise_rate=noise_rate)


@pytest.mark.parametrize("warm_start", [False, True])
def test_failed_fit_leaves_model_unchanged(model_case, X, y, warm_start):
    model, reference = (
        model_case.create_estimator(warm_start=warm_start).fit(X, y) for _ in range(2)
    )
    rate_parameter = (
        "finetune_" * hasattr(model, "finetune_learning_rate") + "learning_rate"
    )
    refit_data = (X, y) if warm_start else (255 * X[:, :30], y % 3)
    with pytest.raises(ValueError, match=r"diverged.*learning rate"):
        model.set_params(**{rate_parameter: 1e42}).fit(*refit_data)
    assert model.history_["loss"] == reference.history_["loss"]
    assert_array_equal(
        model_case.compute_output(model, X), model_case.compute_output(reference, X)
    )
    model.set_params(**{rate_parameter: "auto"})
    assert_array_equal(
        *(model_case.compute_output(m.fit(X, y), X) for m in (model, reference))
    )


def test_failed_first_fit_leaves_model_unfitted(case, X, y):
    model = case.create_estimator(learning_rate=1e39)
    with pytest.raises(ValueError, match="diverged"):
        model.fit(X, y)
    assert vars(model).keys() == vars(case.create_estimator()).keys()
    with pytest.raises(NotFittedError):
        check_is_fitted(model)


def test_model_error_names_all_nan_column(X):
    with pytest.raises(ValueError, match=r"columns \[64\] hold only NaN"):
        skdeep.RBM().fit(np.column_stack([X, np.full(60, np.nan)]))


def test_imputer_rejects_table_without_observed_values():
    with pytest.raises(ValueError, match=r"columns \[0, 1\] hold only NaN"):
        BoltzmannImputer().fit(np.full((5, 2), np.nan))


def test_unfitted_or_mismatched_pretrained_model_raises_error(network_case, X, y):
    with pytest.raises(NotFittedError, match="BernoulliRBM"):
        network_case.create_estimator(pretrained=BernoulliRBM()).fit(X, y)
    narrow = BernoulliRBM(4, n_iter=1).fit(X[:, :9])
    with pytest.raises(ValueError, match="expecting 9 features"):
        network_case.create_estimator(pretrained=narrow).fit(X, y)


def test_untrained_output_layer_raises_error(X, y):
    rbm = BernoulliRBM(8, n_iter=20, random_state=0).fit(X)
    for model in (DBNRegressor((8,), n_iter=2), DBNClassifier(pretrained=rbm)):
        with pytest.raises(ValueError, match="n_finetune_iter"):
            model.set_params(n_finetune_iter=0).fit(X, y)


@pytest.mark.parametrize(
    "parameter_name", ["average", "anneal_alpha", "early_stopping"]
)
def test_partial_fit_rejects_unsupported_parameters(generative_case, X, parameter_name):
    with pytest.raises(ValueError, match=f"{parameter_name}=True.*partial_fit"):
        generative_case.create_estimator(**{parameter_name: True}).partial_fit(X)


def test_input_range_is_applied_or_rejected(model_case, X, y):
    X = np.random.default_rng(0).uniform(0, 9, X.shape)  # "auto" would be Gaussian
    model = model_case.create_estimator(input_range=(0, 9))
    if model_case.name != "GaussianRBM":
        np.testing.assert_allclose(model.fit(X, y).scale_input(X), X / 9)
    if hasattr(model, "visible_units"):
        model.set_params(visible_units="gaussian")
    if model_case.name != "BernoulliRBM":
        with pytest.raises(ValueError, match=r"input_range=.*binary"):
            model.fit(X, y)


@pytest.mark.parametrize(
    "params", [{"input_range": (0, 9)}, {"visible_units": "gaussian"}]
)
def test_parameters_conflicting_with_pretrained_model_raise_error(
    network_case, X, y, params
):
    rbm = BernoulliRBM(4, n_iter=1).fit(X)
    with pytest.raises(ValueError, match="pretrained model defines the input encoding"):
        network_case.create_estimator(pretrained=rbm, **params).fit(X, y)


@pytest.mark.parametrize("dtype", ["str", "string", "category", object, "Int64", float])
def test_missing_labels_error_suggests_unlabeled(classifier_case, X, y, dtype):
    values = y if dtype in ("Int64", float) else np.array(list("abcdefghij"))[y]
    labels = pd.Series(values, dtype=dtype).mask(y == 3)
    with pytest.raises(ValueError, match=r"unlabeled=numpy\.nan"):
        classifier_case.create_estimator().fit(X, labels)
    assert (
        len(classifier_case.create_estimator(unlabeled=np.nan).fit(X, labels).classes_)
        == 9
    )
