"""Exported models against their estimators, in torch and in ONNX."""

import pickle
import sys
from copy import deepcopy
from functools import cache, partial

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator
from sklearn.base import is_classifier
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import skdeep
from skdeep.export import to_onnx, to_torch

torch = pytest.importorskip("torch")

assert_close = partial(assert_allclose, atol=1e-5, rtol=1e-5)
RNG = np.random.default_rng(0)
Y = np.arange(90) % 3
REAL = RNG.normal(size=(90, 5)) + Y[:, None]
GREY = (REAL * 40 + 90).clip(0, 255).round()
TABLE = np.column_stack(
    [
        1e9 + REAL[:, 0],
        REAL[:, 1] > 1,
        Y / 10,
        REAL[:, 2].round(),
        np.exp(REAL[:, 3]).clip(2),
    ]
)
TABLE_UNITS = dict(
    enumerate(["gaussian", "bernoulli", "categorical", "ordinal", "numeric"])
)
OUTLYING = np.vstack([[-999, 0, 0, 1e5, 0], REAL[1:]])
FAST = {"n_iter": 2, "random_state": 0}
TUNED = FAST | {"n_finetune_iter": 3}
CASES = {
    "binary": (skdeep.BernoulliRBM(4, **FAST), REAL > 1, None),
    "grey": (skdeep.BernoulliRBM(4, **FAST), GREY, None),
    "outliers": (skdeep.GaussianRBM(4, **FAST), OUTLYING, None),
    "relu": (
        skdeep.RBM(4, hidden_units="relu", visible_units="gaussian", **FAST),
        REAL,
        None,
    ),
    "table": (skdeep.RBM(4, visible_units=TABLE_UNITS, **FAST), TABLE, None),
    "dbn": (skdeep.DBN([4, 3], output_layer="all", **FAST), GREY, None),
    "dbm": (skdeep.DBMFeedForward([4, 3, 2], output_layer=1, **FAST), GREY, None),
    "autoencoder": (
        skdeep.DBNAutoencoder([4], 2, visible_units="bernoulli", **TUNED),
        GREY,
        None,
    ),
    "label rbm": (skdeep.RBMClassifier(4, **FAST), REAL, np.array(["a", "é", "c"])[Y]),
    "classifier": (skdeep.DBNClassifier([4, 3], **TUNED), REAL, 7 * Y),
    "untuned": (
        skdeep.DBNClassifier(
            [4, 3], n_finetune_iter=0, stack_linear_model=False, **FAST
        ),
        GREY,
        Y > 0,
    ),
    "regressor": (skdeep.DBNRegressor([4], **TUNED), OUTLYING, 50 + REAL[:, 1]),
    "multi-output": (skdeep.DBNRegressor([4], **TUNED), GREY, REAL[:, :2]),
}


@cache
def fit_case(name):
    model, X, y = CASES[name]
    model.fit(X, y)
    # Large weights make a wrong layer visible in the output.
    for weights in getattr(model, "coefs_", None) or [model.components_]:
        weights += np.random.default_rng(0).normal(size=weights.shape)
    return model, X.astype(float)


def predict_scores(model, X):
    names = ("predict_proba", "predict", "transform")
    return next(getattr(model, name) for name in names if hasattr(model, name))(X)


def run_onnx(model, X, **options):
    graph = to_onnx(model, X, **options)
    onnx.checker.check_model(graph, full_check=True)
    feeds = (
        {"X": X}
        if isinstance(X, np.ndarray)
        else {name: X[name].to_numpy()[:, None] for name in X.columns}
    )
    return ReferenceEvaluator(graph).run(None, feeds)


def assert_onnx_matches(model, X, **options):
    outputs, expected = run_onnx(model, X, **options), predict_scores(model, X)
    assert_close(outputs[-1], expected.reshape(len(X), -1))
    if is_classifier(model):
        assert_array_equal(outputs[0], model.predict(X))


def assert_torch_matches(model, X):
    inputs = torch.tensor(np.asarray(X))
    output, expected = to_torch(model)(inputs), predict_scores(model, X)
    assert (output.dtype, output.shape) == (inputs.dtype, expected.shape)
    assert_close(output.detach(), expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_exports_match_estimator_within_and_beyond_training_range(name, dtype):
    model, X = fit_case(name)
    if name != "table":
        X = np.vstack([X, 3 * X[:9] - 2 * X[9:18]])
    assert_onnx_matches(model, X.astype(dtype))
    assert_torch_matches(model, X.astype(dtype))


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.floats(-1e300, 1e300) | st.floats(-5, 30), st.sampled_from([0, 1, 3, 4]))
def test_table_encoding_matches_at_any_value(value, column):
    model, X = fit_case("table")
    X = X[:3].copy()
    X[:, column] = value, np.round(value), np.round(value) + 0.5
    assert_torch_matches(model, X)


@pytest.mark.parametrize("name", ["dbn", "relu", "table", "label rbm", "regressor"])
def test_gradients_match_finite_differences(name):
    model, X = fit_case(name)
    module = to_torch(model).double()
    names, parameters = zip(*module.named_parameters(), strict=True)

    def compute_output(*values):
        state = dict(zip(names, values, strict=True))
        return torch.func.functional_call(module, state, torch.tensor(X[1:4]))

    assert torch.autograd.gradcheck(compute_output, parameters, fast_mode=True)


def test_training_lowers_loss_and_leaves_estimator_unchanged():
    model, X = fit_case("classifier")
    expected, module = (
        model.predict_log_proba(X),
        to_torch(model, method="predict_log_proba"),
    )
    inputs, losses = torch.tensor(X), []
    assert_close(module(inputs).detach(), expected)
    for _ in range(30):
        loss = torch.nn.functional.nll_loss(module(inputs), torch.tensor(Y))
        gradients = torch.autograd.grad(loss, list(module.parameters()))
        for parameter, gradient in zip(module.parameters(), gradients, strict=True):
            parameter.data -= 0.2 * gradient
        losses.append(loss.item())
    assert losses[-1] < 0.95 * losses[0]
    assert_array_equal(model.predict_log_proba(X), expected)


def test_module_survives_pickling_and_conversion_to_float32():
    model, X = fit_case("table")
    module = pickle.loads(pickle.dumps(to_torch(model))).float()
    module.load_state_dict(to_torch(model).state_dict())
    assert_close(module(torch.tensor(X)).detach(), model.transform(X))
    with pytest.raises(ValueError, match=r"shape \(n_samples, 5\)"):
        module(torch.ones(3, 1))


def test_decoder_matches_inverse_transform():
    model, X = fit_case("autoencoder")
    codes = model.transform(X)
    decoded = to_torch(model, method="inverse_transform")(torch.tensor(codes))
    assert_close(decoded.detach(), model.inverse_transform(codes))


@pytest.mark.parametrize("name", ["classifier", "label rbm", "regressor"])
def test_predictors_fill_missing_values_like_estimator(name):
    model, X = fit_case(name)
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    assert_onnx_matches(model, X)
    assert_torch_matches(model, X)


@pytest.mark.parametrize(("column", "value"), [(0, np.nan), (4, np.nan), (2, 0.15)])
def test_values_that_require_imputation_raise(column, value):
    model, X = fit_case("table")
    X = X.copy()
    X[5, column] = value
    with pytest.raises(ValueError, match="Impute X first"):
        to_torch(model)(torch.tensor(X))
    with pytest.raises(IndexError):
        run_onnx(model, X)


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
def test_data_frame_with_strings_converts_to_onnx(frame_class):
    columns = {
        "kind": np.array(["b", "ü", "a"])[Y].tolist(),
        "size": REAL[:, 0],
        "count": GREY[:, 1].astype(int),
        "flag": np.where(REAL[:, 2] > 1, "yes", "no").tolist(),
    }
    model = skdeep.DBNClassifier([4], **TUNED).fit(frame_class(columns), Y)
    columns["kind"][3], columns["flag"][4] = "unseen", ""
    assert_onnx_matches(model, frame_class(columns))
    with pytest.raises(ValueError, match="order"):
        to_onnx(model, frame_class(dict(reversed(columns.items()))))
    with pytest.raises(ValueError, match=r"\['kind', 'flag'\] hold strings"):
        to_torch(model)


def test_numeric_categories_keep_their_declared_order():
    codes = pd.Categorical(10 * Y, categories=[20, 0, 10], ordered=True)
    frame = pd.DataFrame({"code": codes, "size": REAL[:, 0]})
    model = skdeep.RBM(4, **FAST).fit(frame)
    assert_onnx_matches(model, frame)
    assert_close(
        to_torch(model)(torch.tensor(frame.to_numpy(float))).detach(),
        model.transform(frame),
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("steps", "y"),
    [
        ([MinMaxScaler(clip=True), skdeep.DBN([4], **FAST), LogisticRegression()], Y),
        ([skdeep.BernoulliRBM(4, **FAST), "passthrough", LogisticRegression()], Y > 0),
        ([StandardScaler(), skdeep.DBNClassifier([4], **TUNED)], Y),
        ([StandardScaler(), skdeep.RBM(4, **FAST), Ridge()], REAL[:, 0]),
    ],
)
def test_pipelines_convert_whole(steps, y, dtype):
    X = np.column_stack([REAL, REAL[:, :2].round()]).astype(dtype)
    pipeline = make_pipeline(*deepcopy(steps)).fit(X, y)
    assert_onnx_matches(pipeline, X)
    assert_torch_matches(pipeline, X)


def test_frozen_step_converts():
    model, X = fit_case("grey")
    pipeline = make_pipeline(FrozenEstimator(model), LogisticRegression()).fit(X, Y)
    assert_onnx_matches(pipeline, X)
    assert_torch_matches(pipeline, X)


def test_onnx_accepts_other_steps_and_options():
    union = make_union(PCA(2), skdeep.GaussianRBM(4, **FAST)).fit(REAL)
    assert_onnx_matches(union, REAL, target_opset=13)
    with pytest.raises(ValueError, match="target_opset must be at least 13"):
        to_onnx(union, REAL, target_opset=12)
    with pytest.raises(TypeError, match="cannot convert FeatureUnion"):
        to_torch(union)


@pytest.mark.parametrize("export", [lambda model, X: to_torch(model), to_onnx])
def test_unsupported_models_raise_with_reason(export):
    with pytest.raises(TypeError, match=r"DBMFeedForward\.from_dbm"):
        export(skdeep.DBM([3, 2], **FAST).fit(GREY), GREY)
    with pytest.raises(TypeError, match="BoltzmannImputer"):
        export(skdeep.BoltzmannImputer(skdeep.RBM(2, **FAST)).fit(GREY), GREY)
    dates = pd.DataFrame({"day": pd.date_range("2020", periods=90), "size": REAL[:, 0]})
    with pytest.raises(ValueError, match="'day' holds datetimes"):
        export(skdeep.RBM(2, **FAST).fit(dates), dates)
    with pytest.raises(NotFittedError):
        export(skdeep.DBN(), GREY)


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "skl2onnx", None)
    with pytest.raises(ImportError, match="'onnx' extra"):
        to_onnx(*fit_case("grey"))
