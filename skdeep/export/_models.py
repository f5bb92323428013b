"""Describe the inference methods of fitted estimators as graphs."""

from collections.abc import Sequence
from math import pi, sqrt
from typing import Any, NamedTuple

import numpy as np

from skdeep._base.fitted_model import FittedModel
from skdeep._base.model import get_fitted_model
from skdeep._base.objective import get_objective
from skdeep._model.mean_field import compute_feed_forward_bias
from skdeep.dbm import DBM, DBMFeedForward
from skdeep.dbn import DBN, DBNAutoencoder, DBNClassifier, DBNRegressor
from skdeep.export._encoding import encode_columns
from skdeep.export._graph import Value
from skdeep.rbm import RBM, BernoulliRBM, GaussianRBM, RBMClassifier
from skdeep.units import Units

CLASSIFIER_METHODS = ("predict_proba", "predict_log_proba")
# The methods of each class that can be exported, starting with the default.
METHODS: frozendict[type, tuple[str, ...]] = frozendict(
    dict.fromkeys(
        [RBM, BernoulliRBM, GaussianRBM, DBN, DBM, DBMFeedForward], ("transform",)
    )
    | dict.fromkeys([RBMClassifier, DBNClassifier], CLASSIFIER_METHODS)
    | {DBNRegressor: ("predict",), DBNAutoencoder: ("transform", "inverse_transform")}
)
# Below this field, 1 + erf cancels, and a continued fraction has converged to 1e-7.
_TAIL_FIELD, _FRACTION_DEPTH = -1.5, 32


class _Layer(NamedTuple):
    number: int  # its index in ``coefs_``
    weights: np.ndarray
    bias: np.ndarray
    units: Units


def describe_method(estimator: Any, method: str, X: Value) -> Value:
    """Append to the graph of ``X`` the nodes of one of the estimator's `METHODS`."""
    model = get_fitted_model(estimator)
    if get_objective(estimator) == "multi_prediction":
        raise ValueError(
            "A model with objective='multi_prediction' cannot be exported: its "
            "features come from several sweeps of mean field, not one upward pass."
        )
    layers = _list_layers(model)
    if method == "inverse_transform":
        return _decode_codes(model, layers[len(layers) // 2 :], X)
    visible = encode_columns(model.encoder, X)
    if method == "transform":
        return _compute_features(estimator, layers, visible)
    is_untuned = (
        isinstance(estimator, DBNClassifier) and not model.stages[-1].epoch_count
    )
    if is_untuned or isinstance(estimator, RBMClassifier):
        *lower, hidden, label = layers
        output = _compute_class_scores(hidden, label, _propagate(lower, visible)[-1])
    else:
        output = _compute_field(layers[-1], _propagate(layers[:-1], visible)[-1])
    if estimator.linear_coef_ is not None:
        coef = X.graph.add_parameter("linear_coef", estimator.linear_coef_)
        intercept = X.graph.add_parameter(
            "linear_intercept", estimator.linear_intercept_
        )
        # It is trainable because stacking may have set it to 0, which blocks gradients.
        weight = X.graph.add_parameter("network_weight", estimator.network_weight_)
        output = output * weight + (visible @ coef + intercept)
    if method == "predict":
        return output * estimator.target_scale_ + estimator.target_offset_
    return normalize_logits(output, method)


def normalize_logits(logits: Value, method: str) -> Value:
    return logits.apply(
        "Softmax" if method == "predict_proba" else "LogSoftmax", axis=1
    )


def _list_layers(model: FittedModel) -> list[_Layer]:
    """Return the layers of one upward pass, as in `propagate_up`."""
    layers: list[_Layer] = []
    for machine in model.create_stack(model.get_result_dtype()):
        for index in range(1, len(machine)):
            bias = compute_feed_forward_bias(machine, index)
            weights, bias = map(
                machine.backend.to_numpy, (machine.weights[index - 1], bias)
            )
            layers.append(
                _Layer(len(layers), weights, bias.ravel(), machine.units[index])
            )
    return layers


def _compute_features(estimator: Any, layers: list[_Layer], visible: Value) -> Value:
    if type(estimator) is DBM and len(layers) > 1:
        raise TypeError(
            "DBM.transform iterates mean field until each row converges, which cannot "
            "be exported. Export DBMFeedForward.from_dbm(model), whose features are "
            "one upward pass, and refit any later step on those."
        )
    if isinstance(estimator, DBNAutoencoder):
        layers = layers[: len(layers) // 2]
    output_layer = getattr(estimator, "output_layer", -1)
    if output_layer == "all":
        first, *others = _propagate(layers, visible)[1:]
        return first.apply("Concat", *others, axis=1)
    return _propagate(layers[: layers[output_layer].number + 1], visible)[-1]


def _decode_codes(model: FittedModel, layers: list[_Layer], codes: Value) -> Value:
    encoder = model.encoder
    if encoder.expansion or encoder.columns or encoder.units.name == "mixed":
        raise ValueError(
            "inverse_transform can be exported only for a model that was fitted on a "
            "numeric array, with visible_units 'bernoulli' or 'gaussian'."
        )
    return (
        _propagate(layers, codes.cast(codes.graph.dtype))[-1] * encoder.scale
        + encoder.offset
    )


def _propagate(layers: Sequence[_Layer], states: Value) -> list[Value]:
    """Return ``states`` and the means of each layer."""
    means = [states]
    for layer in layers:
        means.append(_compute_mean(layer.units, _compute_field(layer, means[-1])))
    return means


def _add_parameters(layer: _Layer, states: Value) -> tuple[Value, Value]:
    return (
        states.graph.add_parameter(f"coefs_{layer.number}", layer.weights),
        states.graph.add_parameter(f"intercepts_{layer.number}", layer.bias),
    )


def _compute_field(layer: _Layer, states: Value) -> Value:
    weights, bias = _add_parameters(layer, states)
    return states @ weights + bias


def _compute_mean(units: Units, field: Value) -> Value:
    if units.trial_count > 1:
        return (field / units.trial_count).apply("Sigmoid")
    match units.name:
        case "bernoulli":
            return field.apply("Sigmoid")
        case "gaussian":
            return field
        case "relu":
            return _compute_rectified_mean(field)
    raise ValueError(f"The means of {units.name!r} units cannot be exported.")


def _compute_rectified_mean(field: Value) -> Value:
    """Return the mean of a unit Gaussian around ``field``, truncated below at zero."""
    body, tail = field.apply("Max", _TAIL_FIELD), -field.apply("Min", _TAIL_FIELD)
    # ONNX runtimes implement Erf only in float32.
    erf = (body * sqrt(0.5)).cast(np.float32).apply("Erf").cast(body.dtype)
    inverse_mills_ratio = (body * body * -0.5).apply("Exp") * sqrt(2 / pi) / (erf + 1)
    denominator = tail
    for depth in range(_FRACTION_DEPTH, 1, -1):
        denominator = tail + depth / denominator
    is_tail = field.apply("Less", _TAIL_FIELD)
    return is_tail.select(1 / denominator, body + inverse_mills_ratio)


def _compute_class_scores(hidden: _Layer, label: _Layer, states: Value) -> Value:
    """Return a label RBM's negative free energies, less their mean over the labels."""
    if hidden.units.name != "bernoulli":
        raise ValueError(
            f"A label RBM of {hidden.units.name!r} units cannot be exported."
        )
    weights, bias = _add_parameters(label, states)
    fields = _compute_field(hidden, states).apply("Unsqueeze", axis=2) + weights
    softplus = fields.apply("Max", 0) + ((-fields.apply("Abs")).apply("Exp") + 1).apply(
        "Log"
    )
    # Only the differences between the labels' sums are small enough for float32.
    sums = softplus.cast(np.float64).apply("ReduceSum", axis=1, keepdims=0)
    sums = sums - sums.apply("ReduceSum", axis=1, keepdims=1) / len(label.bias)
    return sums.cast(states.dtype) + bias
