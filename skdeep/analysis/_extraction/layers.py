"""Extract named layers from a fitted model of any supported type."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.frozen import FrozenEstimator
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.extmath import safe_sparse_dot

from skdeep._typing import Matrix, MatrixLike
from skdeep._validation import NONE, Constraint, sequence_of
from skdeep.analysis._arrays import to_matrix
from skdeep.analysis._extraction.pooling import Pooling, pool_layers
from skdeep.analysis._extraction.torch.isolation import isolate_module
from skdeep.analysis._extraction.torch.layers import (
    extract_module_layers,
    infer_pooling,
)
from skdeep.analysis._extraction.torch.submodules import is_torch_module

INPUT = "input"

type Layers = Mapping[str, MatrixLike]
type LayerSelection = Sequence[str] | Sequence[int] | None

_LAYER_NAME = Constraint(lambda key: isinstance(key, str), "a name")
_LAYER_INDEX = Constraint(lambda key: isinstance(key, Integral), "an integer")
LAYER_SELECTION = sequence_of(_LAYER_NAME) | sequence_of(_LAYER_INDEX) | NONE
_MLP_ACTIVATIONS: Mapping[str, Callable[[np.ndarray], np.ndarray]] = frozendict(
    identity=lambda inputs: inputs,
    logistic=expit,
    relu=lambda inputs: np.maximum(inputs, 0),
    tanh=np.tanh,
)


def extract_layers(
    model: Any, X: Matrix, keys: LayerSelection, pooling: Pooling
) -> Layers:
    """Return the pooled layers that ``keys`` selects, excluding the input."""
    if is_torch_module(model):
        layers = extract_module_layers(model, X, _get_names(keys), pooling)
        return _select_layers(layers, keys)
    if model is None:
        return _select_layers({}, keys)
    if not (all_layers := _compute_layers(model, X, pooling)):
        raise TypeError(
            f"Cannot get layers from {type(model).__name__}. estimator must have "
            "transform_layers or transform, or be a Pipeline, an MLP, a torch module "
            "or a callable. For precomputed activations, use from_layers."
        )
    return pool_layers(_select_layers(all_layers, keys), pooling)


def resolve_pooling(
    model: Any, X: Matrix, keys: LayerSelection, pooling: Pooling
) -> Pooling:
    """Replace ``pooling="auto"`` with the method that suits the fitted model."""
    if pooling != "auto":
        return pooling
    if is_torch_module(model):
        return infer_pooling(model, X, _get_names(keys))
    if is_torch_module(model := _unwrap_model(model)):
        return infer_pooling(model, X, [])
    if isinstance(model, Pipeline) and _contains_module(model):
        steps = _iter_steps(model, X)
        if any(
            resolve_pooling(s, rows, None, pooling) == "mean" for _, s, rows in steps
        ):
            return "mean"
    return "flatten"


def name_layers(layers: Any) -> Layers:
    """Convert a dict of arrays, a sequence of arrays or one array to named layers."""
    if isinstance(layers, Mapping):
        return {str(name): layer for name, layer in layers.items()}
    layers = [layers] if hasattr(layers, "shape") else layers
    return {f"layer {index}": layer for index, layer in enumerate(layers, 1)}


def prepend_input(X: Matrix, layers: Layers) -> Layers:
    if INPUT in layers:
        raise ValueError(
            f"The layer name {INPUT!r} is reserved for X. Rename the layer."
        )
    return {INPUT: X, **layers}


def _get_names(keys: LayerSelection) -> list[str]:
    keys = () if keys is None else keys
    return [key for key in keys if isinstance(key, str) and key != INPUT]


def _select_layers(layers: Layers, keys: LayerSelection) -> Layers:
    """Select layers by name, by 1-based index or by negative index."""
    if keys is None:
        return layers
    names: dict[str | int, str] = {name: name for name in layers}
    for index, name in enumerate(layers):
        names[index + 1] = names[index - len(layers)] = name
    if unknown := [key for key in keys if key not in (*names, 0, INPUT)]:
        raise ValueError(
            f"layers contains {unknown}, but the model's layers are {list(layers)}, "
            "indexed from 1."
        )
    return {names[key]: layers[names[key]] for key in keys if key in names}


def _unwrap_model(model: Any) -> Any:
    if isinstance(model, FrozenEstimator):
        return _unwrap_model(model.estimator)
    if hasattr(model, "best_estimator_"):
        return _unwrap_model(model.best_estimator_)
    return model


def _contains_module(model: Any) -> bool:
    if isinstance(model := _unwrap_model(model), Pipeline):
        return any(_contains_module(step) for _, step in model.steps)
    return is_torch_module(model)


def _iter_steps(pipeline: Pipeline, X: Matrix) -> Iterator[tuple[str, Any, Matrix]]:
    """Yield the name, the estimator and the input of each step."""
    for name, step in pipeline.steps:
        if step is None or isinstance(step, str):
            continue
        yield name, step, X
        if name != pipeline.steps[-1][0]:
            inner = _unwrap_model(step)
            with isolate_module(inner) if is_torch_module(inner) else nullcontext():
                X = step.transform(X)


def _compute_layers(model: Any, X: Matrix, pooling: Pooling) -> Layers:
    model = _unwrap_model(model)
    if hasattr(model, "transform_layers"):
        return name_layers(model.transform_layers(X))
    if isinstance(model, Pipeline):
        return _compute_pipeline_layers(model, X, pooling)
    if isinstance(model, MLPClassifier | MLPRegressor):
        return name_layers(_compute_mlp_layers(model, X))
    if is_torch_module(model):
        return extract_module_layers(model, X, [], pooling)
    if hasattr(model, "transform"):
        return name_layers([model.transform(X)])
    return name_layers(model(X)) if callable(model) else {}


def _compute_pipeline_layers(pipeline: Pipeline, X: Matrix, pooling: Pooling) -> Layers:
    """Return the layers of every step; a final predictor may have none."""
    layers = {}
    for step_name, step, rows in _iter_steps(pipeline, X):
        step_layers = _compute_layers(step, rows, pooling)
        for name, layer in step_layers.items():
            layers[step_name if len(step_layers) == 1 else f"{step_name}: {name}"] = (
                layer
            )
    return layers


def _compute_mlp_layers(model: MLPClassifier | MLPRegressor, X: Matrix) -> list[Matrix]:
    """Return the hidden activations, for which scikit-learn has no public method."""
    model.predict(X[:1])  # validates the number and the names of the features
    layers = [to_matrix(X)]
    for weights, biases in zip(model.coefs_[:-1], model.intercepts_, strict=False):
        preactivations = safe_sparse_dot(layers[-1], weights) + biases
        layers.append(_MLP_ACTIVATIONS[model.activation](preactivations))
    return layers[1:]
