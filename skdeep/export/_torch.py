"""Render a graph as a torch module, and a Pipeline as a sequence of them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skdeep._base.model import get_fitted_model
from skdeep._validation import one_of
from skdeep.export import _models, _scikit_learn
from skdeep.export._encoding import has_string_categories
from skdeep.export._graph import REJECT, Graph, Value

_INPUT = "X"


def _reject(
    values: torch.Tensor, is_invalid: torch.Tensor, message: str
) -> torch.Tensor:
    # torch.export cannot branch on data. There, NaN propagates to the row's output.
    if not torch.compiler.is_exporting() and is_invalid.any():
        raise ValueError(message)
    return values


_OPERATORS: Mapping[str, Callable[..., torch.Tensor]] = frozendict(
    {
        name: getattr(torch, name.lower())
        for name in (
            *(
                "Abs",
                "Add",
                "Div",
                "Erf",
                "Exp",
                "IsNaN",
                "Log",
                "MatMul",
                "Mul",
                "Neg",
            ),
            *("Sigmoid", "Sub", "Where"),
        )
    }
    | {REJECT: _reject},
    Cast=lambda values, to: values.to(to),
    Concat=lambda *parts, axis: torch.cat(parts, axis),
    Gather=lambda values, indices, axis: (
        values[:, indices] if axis else values[indices]
    ),
    Greater=torch.gt,
    Less=torch.lt,
    Or=torch.logical_or,
    LogSoftmax=lambda values, axis: values.log_softmax(axis),
    # Unlike torch.maximum, clamp passes the whole gradient at the bound.
    Max=lambda values, bound: values.clamp(min=bound),
    Min=lambda values, bound: values.clamp(max=bound),
    ReduceSum=lambda values, axis, keepdims: values.sum(axis, bool(keepdims)),
    Softmax=lambda values, axis: values.softmax(axis),
    Unsqueeze=lambda values, axis: values.unsqueeze(axis),
)


class ExportedModule(torch.nn.Module):
    """One method of an estimator, whose weights are this module's parameters.

    The network computes in the dtype of a floating-point input, which the graph
    denotes by float32.
    """

    def __init__(self, graph: Graph, output: str, column_count: int) -> None:
        super().__init__()
        self._nodes, self._output, self._column_count = (
            graph.nodes,
            output,
            column_count,
        )
        self._dtypes = {name: c.dtype.name for name, c in graph.constants.items()}
        for name, (array, dtype, is_trainable) in graph.constants.items():
            if is_trainable:
                values = torch.tensor(
                    array.astype(np.promote_types(array.dtype, dtype))
                )
                self.register_parameter(name, torch.nn.Parameter(values))
            else:
                # Stored as integers, the encoding keeps its digits under .float().
                array = (
                    array.astype(float).view(np.int64)
                    if dtype.kind == "f"
                    else array.astype(dtype)
                )
                self.register_buffer(name, torch.tensor(array))

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        if X.ndim != 2 or X.shape[1] != self._column_count:
            raise ValueError(
                f"X must have the shape (n_samples, {self._column_count}), "
                f"got {tuple(X.shape)}."
            )
        network_dtype = X.dtype if X.is_floating_point() else torch.get_default_dtype()

        def get_dtype(name: str) -> torch.dtype:
            return network_dtype if name == "float32" else getattr(torch, name)

        values = {_INPUT: X}
        for name, dtype in self._dtypes.items():
            tensor = getattr(self, name)
            if dtype.startswith("float") and not tensor.is_floating_point():
                tensor = tensor.view(torch.float64)
            values[name] = tensor.to(get_dtype(dtype))
        for operator, inputs, output, attributes in self._nodes:
            if operator == "Cast":
                attributes = {"to": get_dtype(attributes["to"].name)}
            values[output] = _OPERATORS[operator](
                *map(values.get, inputs), **attributes
            )
        return values[self._output]


def convert_estimator(estimator: Any, method: str) -> torch.nn.Module:
    """Return the module of ``method``, or if that is "auto" of the main method."""
    if isinstance(estimator, Pipeline):
        return _convert_pipeline(estimator, method)
    all_methods = _models.METHODS | _scikit_learn.METHODS
    if (methods := all_methods.get(type(estimator))) is None:
        raise TypeError(
            f"to_torch cannot convert {type(estimator).__name__}. It converts "
            f"{', '.join(cls.__name__ for cls in all_methods)}, and Pipelines of those."
        )
    check_is_fitted(estimator)
    one_of("auto", *methods).check(f"For {type(estimator).__name__}, method", method)
    method = methods[0] if method == "auto" else method
    graph = Graph(np.dtype(np.float32))
    X = Value(graph, _INPUT, np.dtype(object))  # of any dtype, so that it is cast
    if type(estimator) in _scikit_learn.METHODS:
        output = _scikit_learn.describe_method(estimator, method, X)
        return ExportedModule(graph, output.name, estimator.n_features_in_)
    encoder = get_fitted_model(estimator).encoder
    if names := [c.name for c in encoder.columns or [] if has_string_categories(c)]:
        raise ValueError(
            f"The columns {names} hold strings, which a tensor cannot. Use to_onnx, or "
            "refit on integer codes with visible_units='categorical' for those columns."
        )
    output = _models.describe_method(estimator, method, X)
    if method == "predict" and not estimator.target_scale_.ndim:
        output = output.take_columns(0)
    is_decoder = method == "inverse_transform"
    column_count = (
        len(estimator.get_feature_names_out()) if is_decoder else encoder.column_count
    )
    return ExportedModule(graph, output.name, column_count)


def _convert_pipeline(pipeline: Pipeline, method: str) -> torch.nn.Sequential:
    steps = [step for _, step in pipeline.steps]
    if method == "inverse_transform":
        raise ValueError(
            "method='inverse_transform' cannot be exported for a Pipeline."
        )
    methods = ["transform"] * (len(steps) - 1) + [method]
    return torch.nn.Sequential(*map(convert_estimator, steps, methods, strict=True))
