"""Extracted layers equal manually computed activations for every model type."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skdeep.analysis import LayerwiseKernelAnalyzer

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

Analyzer = partial(LayerwiseKernelAnalyzer, quantiles=[0.1])
from_estimator = partial(LayerwiseKernelAnalyzer.from_estimator, quantiles=[0.1])


class TwoLayerTransformer(PCA):
    def transform_layers(self, X):
        return [np.tanh(X), self.transform(X)]


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    return module


def assert_layers_match(analyzer, layers, X, y):
    expected = LayerwiseKernelAnalyzer.from_layers(layers, y, X=X, quantiles=[0.1])
    assert analyzer.layer_names_ == ["input", *layers]
    assert_allclose(analyzer.prediction_errors_, expected.prediction_errors_, atol=1e-5)
    best = [X, *layers.values()][analyzer.best_layer_]
    assert_allclose(analyzer.transform(X), best.reshape(len(X), -1), atol=1e-6)


def test_fit_trains_clone_unless_frozen(small_digits):
    X, y = small_digits
    model = TwoLayerTransformer(5)
    layers = {"layer 1": np.tanh(X), "layer 2": PCA(5).fit(X).transform(X)}
    assert_layers_match(Analyzer(model).fit(X, y), layers, X, y)
    assert not hasattr(model, "components_")
    layers["layer 2"] = model.fit(X[:20]).transform(X)
    assert_layers_match(Analyzer(FrozenEstimator(model)).fit(X, y), layers, X, y)
    assert_layers_match(from_estimator(model, X, y), layers, X, y)
    assert from_estimator(model, X, y).estimator_ is model


def test_pipeline_yields_layers_of_every_step(small_digits):
    X, y = small_digits
    steps = {
        "scale": StandardScaler(),
        "skip": "passthrough",
        "deep": TwoLayerTransformer(5),
    }
    pipeline = Pipeline([*steps.items(), ("classify", RidgeClassifier())]).fit(X, y)
    scaled = pipeline[0].transform(X)
    layers = {
        "scale": scaled,
        "deep: layer 1": np.tanh(scaled),
        "deep: layer 2": pipeline[:-1].transform(X),
    }
    assert_layers_match(from_estimator(pipeline, X, y), layers, X, y)
    search = GridSearchCV(pipeline, {}, cv=2).fit(X, y)
    assert_layers_match(from_estimator(search, X, y), layers, X, y)
    last_layer = {"deep: layer 2": layers["deep: layer 2"]}
    for selection in (["deep: layer 2"], ["input", "deep: layer 2"], [0, 3], [-1]):
        assert_layers_match(
            from_estimator(pipeline, X, y, layers=selection), last_layer, X, y
        )
    with pytest.raises(ValueError, match=r"'top'.*'scale'"):
        from_estimator(pipeline, X, y, layers=["top"])


def test_callable_may_return_array_list_or_dict(small_digits):
    X, y = small_digits
    for function, name in [
        (np.sqrt, "layer 1"),
        (lambda X: [np.sqrt(X)], "layer 1"),
        (lambda X: {"root": np.sqrt(X)}, "root"),
    ]:
        assert_layers_match(Analyzer(function).fit(X, y), {name: np.sqrt(X)}, X, y)


def test_model_without_layers_raises_type_error(small_digits):
    with pytest.raises(TypeError, match="Cannot get layers from RidgeClassifier"):
        Analyzer(RidgeClassifier()).fit(*small_digits)


@pytest.mark.parametrize("mlp_class", [MLPClassifier, MLPRegressor])
@pytest.mark.parametrize(
    ("activation", "torch_activation"),
    [("relu", "ReLU"), ("tanh", "Tanh"), ("logistic", "Sigmoid")],
)
def test_mlp_and_torch_module_with_equal_weights_match(
    small_digits, torch, mlp_class, activation, torch_activation
):
    X, y = small_digits
    model = mlp_class(hidden_layer_sizes=(30, 20), activation=activation, max_iter=5)
    model.set_params(random_state=0).fit(X, y)
    submodules = []
    for weights, biases in zip(model.coefs_, model.intercepts_, strict=True):
        submodules += [
            torch.nn.Linear(*weights.shape),
            getattr(torch.nn, torch_activation)(),
        ]
        submodules[-2].weight.data = torch.tensor(weights.T)
        submodules[-2].bias.data = torch.tensor(biases)
    first = from_estimator(model, X, y, target_type="classes")
    second = from_estimator(torch.nn.Sequential(*submodules[:-1]), X, y)
    assert second.layer_names_ == ["input", "1", "3"]
    assert_allclose(first.prediction_errors_, second.prediction_errors_, atol=1e-6)


def test_convolutional_outputs_are_flattened_and_module_is_unchanged(digits, torch):
    X, y = digits[0][:270].reshape(-1, 1, 8, 8), digits[1][:270]
    nn = torch.nn
    module = nn.Sequential(
        nn.Conv2d(1, 2, 3), nn.ReLU(inplace=True), nn.Dropout(), nn.BatchNorm2d(2)
    )
    module[1].eval()
    analyzer = Analyzer(module, layers=["0", "3"]).fit(torch.tensor(X), y)
    assert [submodule.training for submodule in module] == [True, False, True, True]
    assert not any(submodule._forward_hooks for submodule in module.modules())
    assert module[3].num_batches_tracked == 0
    with torch.no_grad():
        inputs = torch.tensor(X).float()
        layers = {"0": module[0](inputs).numpy(), "3": module.eval()(inputs).numpy()}
    assert_layers_match(analyzer, layers, X, y)


def test_module_is_restored_after_exception(small_digits, torch):
    module = torch.nn.Sequential(torch.nn.Linear(3, 2))
    with pytest.raises(RuntimeError, match="shapes"):
        from_estimator(module, *small_digits)
    with pytest.raises(ValueError, match=r"\['top'\].*submodules are"):
        from_estimator(module, *small_digits, layers=["top"])
    assert module.training
    assert not module[0]._forward_hooks


def test_reused_submodule_yields_one_layer_per_call(small_digits, torch):
    X, y = small_digits
    torch_activation, linear = torch.nn.Tanh(), torch.nn.Linear(64, 9).double()
    module = torch.nn.Sequential(torch_activation, linear, torch_activation)
    layers = {"0": np.tanh(X), "0#2": module(torch.tensor(X)).detach().numpy()}
    assert_layers_match(from_estimator(module, X, y), layers, X, y)


def test_embedding_and_recurrent_outputs(small_digits, torch):
    tokens, y = (small_digits[0][:, 20:26] * 16).astype("uint8"), small_digits[1]
    embedding, recurrent = (
        torch.nn.Embedding(17, 3),
        torch.nn.GRU(3, 4, batch_first=True),
    )
    with torch.no_grad():
        vectors = embedding(torch.tensor(tokens).long())
        layers = {"0": vectors.numpy(), "1": recurrent(vectors)[0].numpy()}
    module = torch.nn.Sequential(embedding, recurrent)
    assert_layers_match(from_estimator(module, tokens, y), layers, tokens, y)
