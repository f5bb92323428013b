"""Render a graph as ONNX nodes, through converters that skl2onnx calls."""

from typing import Any

import narwhals as nw
import numpy as np
import skl2onnx
from onnx import ModelProto, TensorProto, helper
from skl2onnx.common import data_types
from sklearn.base import is_classifier, is_regressor

from skdeep._base.model import get_fitted_model
from skdeep._preprocessing.arrays import to_dense
from skdeep._preprocessing.cells import as_frame
from skdeep._preprocessing.schema import Column
from skdeep.export._encoding import has_string_categories
from skdeep.export._graph import REJECT, Graph, Value
from skdeep.export._models import METHODS, describe_method

_MIN_OPSET = 13
_AXES_AS_INPUT = {"ReduceSum", "Unsqueeze"}
# A runtime's error names the node that failed, but cannot show a message.
_REJECT_NODE_NAME = "impute_missing_values_and_unknown_categories_first"


def convert_estimator(estimator: Any, X: Any, options: dict[str, Any]) -> ModelProto:
    for cls in METHODS:
        skl2onnx.update_registered_converter(
            cls,
            f"Skdeep{cls.__name__}",
            _infer_output_shapes,
            _add_nodes,
            parser=_declare_outputs,
            options={"zipmap": [False]},
        )
    if is_classifier(estimator):  # a matrix of probabilities instead of a list of dicts
        options["options"] = {"zipmap": False} | (options.get("options") or {})
    return skl2onnx.to_onnx(
        estimator, **{"initial_types": _infer_input_types(X)} | options
    )


def _infer_input_types(X: Any) -> list[tuple[str, Any]]:
    """Return one input for each column of a data frame, or one input for a matrix."""
    if (frame := as_frame(X)) is None:
        row = np.asarray(to_dense(X[:1]) if hasattr(X, "tocsr") else X[:1])
        return [("X", _get_tensor_type(row.dtype)([None, *row.shape[1:]]))]
    input_types = []
    for column in frame.iter_columns():
        values = column.drop_nulls().head(1).to_list()
        dtype: Any = (
            np.float32 if column.dtype == nw.Float32 else np.array(values).dtype
        )
        if column.null_count() and np.dtype(dtype).kind in "biu":
            dtype = np.float64
        input_types.append((str(column.name), _get_tensor_type(dtype)([None, 1])))
    return input_types


def _get_tensor_type(dtype: Any) -> type:
    if np.dtype(dtype).kind in "OSTU":
        return data_types.StringTensorType
    if np.dtype(dtype).kind in "biu":
        return data_types.Int64TensorType
    return (
        data_types.FloatTensorType
        if dtype == np.float32
        else data_types.DoubleTensorType
    )


def _get_network_dtype(inputs: list[Any]) -> np.dtype:
    is_double = any(isinstance(v.type, data_types.DoubleTensorType) for v in inputs)
    return np.dtype(np.float64 if is_double else np.float32)


def _get_labels(estimator: Any) -> np.ndarray:
    labels = np.array(estimator.classes_.tolist())
    return labels.astype(np.int64 if labels.dtype.kind in "biuf" else str)


def _declare_outputs(
    scope: Any, estimator: Any, inputs: list[Any], custom_parsers: Any = None
) -> list[Any]:
    operator = scope.declare_local_operator(
        skl2onnx.get_model_alias(type(estimator)), estimator
    )
    operator.inputs, dtype = inputs, _get_network_dtype(inputs)
    outputs = {"variable": dtype}
    if is_classifier(estimator):
        outputs = {"label": _get_labels(estimator).dtype, "probabilities": dtype}
    for name, dtype in outputs.items():
        operator.outputs.append(
            scope.declare_local_variable(name, _get_tensor_type(dtype)())
        )
    return operator.outputs


def _infer_output_shapes(operator: Any) -> None:
    estimator, row_count = (
        operator.raw_operator,
        operator.inputs[0].get_first_dimension(),
    )
    if is_classifier(estimator):
        operator.outputs[0].type.shape = [row_count]
        width = len(estimator.classes_)
    elif is_regressor(estimator):
        width = estimator.target_scale_.size
    else:
        width = len(estimator.get_feature_names_out())
    operator.outputs[-1].type.shape = [row_count, width]


def _add_nodes(scope: Any, operator: Any, container: Any) -> None:
    if container.target_opset < _MIN_OPSET:
        raise ValueError(
            f"target_opset must be at least {_MIN_OPSET}, got {container.target_opset}."
        )
    estimator, graph = operator.raw_operator, Graph(_get_network_dtype(operator.inputs))
    columns = get_fitted_model(estimator).encoder.columns or []
    X = _read_inputs(graph, operator.inputs, columns)
    outputs = [describe_method(estimator, METHODS[type(estimator)][0], X)]
    if is_classifier(estimator):
        indices = outputs[0].apply("ArgMax", axis=1, keepdims=0)
        labels = _get_labels(estimator)
        outputs.insert(
            0, graph.add_constant(labels, labels.dtype).apply("Gather", indices, axis=0)
        )
    names = {f"input_{i}": each.full_name for i, each in enumerate(operator.inputs)}
    _render_graph(graph, names, scope, container)
    for value, variable in zip(outputs, operator.outputs, strict=True):
        name = scope.get_unique_operator_name("Identity")
        container.add_node("Identity", names[value.name], variable.full_name, name=name)


def _read_inputs(graph: Graph, inputs: list[Any], columns: list[Column]) -> Value:
    """Return the inputs as one numeric matrix, with strings as category indices."""
    parts, start = [], 0
    for index, variable in enumerate(inputs):
        own_columns = columns[start : start + (variable.type.shape[1] or len(columns))]
        start += len(own_columns)
        value = Value(graph, f"input_{index}", np.dtype(object))
        is_string = isinstance(variable.type, data_types.StringTensorType)
        if is_string or any(map(has_string_categories, own_columns)):
            if not is_string or [*map(has_string_categories, own_columns)] != [True]:
                raise ValueError(
                    f"The input {variable.raw_name!r} must be one column of strings, "
                    "or else numeric. Pass X as a data frame with the dtypes of fit."
                )
            categories = own_columns[0].categories or []
            value = value.apply(
                "LabelEncoder",
                op_domain="ai.onnx.ml",
                op_version=2,
                keys_strings=categories,
                values_floats=[*map(float, range(len(categories)))],
                default_float=np.nan,
            )
        parts.append(value.cast(np.float64) if len(inputs) > 1 else value)
    return parts[0].apply("Concat", *parts[1:], axis=1) if parts[1:] else parts[0]


def _render_graph(
    graph: Graph, names: dict[str, str], scope: Any, container: Any
) -> None:
    """Add the graph to ``container``, and the ONNX name of each value to ``names``."""

    def add_constant(name: str, array: np.ndarray) -> str:
        name = scope.get_unique_variable_name(name)
        is_text = array.dtype.kind == "U"
        values = [*map(str.encode, array)] if is_text else array.ravel()
        tensor_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        container.add_initializer(name, tensor_type, array.shape, values)
        return name

    def add_node(
        operator: str, inputs: list[str], name: str = "", **attributes: Any
    ) -> str:
        output = scope.get_unique_variable_name(operator.lower())
        name = scope.get_unique_operator_name(name or operator)
        container.add_node(operator, inputs, output, name=name, **attributes)
        return output

    for name, constant in graph.constants.items():
        names[name] = add_constant(name, constant.array.astype(constant.dtype))
    for node in graph.nodes:
        inputs, attributes = (
            [names[each] for each in node.inputs],
            dict(node.attributes),
        )
        if node.operator == REJECT:
            # ONNX has no assertion, but an index that is out of bounds is an error.
            flags = add_node("Cast", inputs[1:], to=TensorProto.INT64)
            count = add_node("ReduceSum", [flags], keepdims=0)
            zero = add_constant("zero", np.zeros(1, graph.dtype))
            inputs[1] = add_node("Gather", [zero, count], _REJECT_NODE_NAME)
            names[node.output] = add_node("Add", inputs)
            continue
        if node.operator == "Cast":
            attributes["to"] = helper.np_dtype_to_tensor_dtype(attributes["to"])
        elif node.operator in _AXES_AS_INPUT:
            inputs.append(
                add_constant("axes", np.array([attributes.pop("axis")], np.int64))
            )
        names[node.output] = add_node(node.operator, inputs, **attributes)
