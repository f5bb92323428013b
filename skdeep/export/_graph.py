"""A computation graph of ONNX operators, which both export targets render."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

type Operand = Value | ArrayLike

# The one operator that ONNX lacks. It returns its first input, and fails with the
# attribute `message` if any entry of its second input is true.
REJECT = "Reject"
_PREDICATES = {"Greater", "IsNaN", "Less"}


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    output: str
    attributes: Mapping[str, Any]


class Constant(NamedTuple):
    """An array in its full precision, and the dtype in which the graph uses it."""

    array: np.ndarray
    dtype: np.dtype
    is_trainable: bool


@dataclass
class Graph:
    """Nodes in execution order. The network computes in ``dtype``."""

    dtype: np.dtype
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, Constant] = field(default_factory=dict)

    def add_constant(self, array: ArrayLike, dtype: DTypeLike) -> Value:
        name = f"constant_{len(self.constants)}"
        self.constants[name] = Constant(np.array(array), np.dtype(dtype), False)
        return Value(self, name, np.dtype(dtype))

    def add_parameter(self, name: str, array: ArrayLike) -> Value:
        self.constants[name] = Constant(np.array(array, order="C"), self.dtype, True)
        return Value(self, name, self.dtype)

    def add_node(
        self,
        operator: str,
        *operands: Operand,
        dtype: DTypeLike | None = None,
        **attributes: Any,
    ) -> Value:
        """Arrays, and by default the result, take the dtype of the first Value."""
        first_dtype = next(each.dtype for each in operands if isinstance(each, Value))
        inputs = [
            each if isinstance(each, Value) else self.add_constant(each, first_dtype)
            for each in operands
        ]
        name = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(Node(operator, [v.name for v in inputs], name, attributes))
        default_dtype = np.dtype(bool) if operator in _PREDICATES else first_dtype
        return Value(self, name, np.dtype(default_dtype if dtype is None else dtype))


@dataclass(frozen=True, eq=False)
class Value:
    """A symbolic tensor. Each operation on it appends a node to its graph."""

    graph: Graph
    name: str
    dtype: np.dtype

    def apply(self, operator: str, *operands: Operand, **attributes: Any) -> Value:
        return self.graph.add_node(operator, self, *operands, **attributes)

    def cast(self, dtype: DTypeLike) -> Value:
        if self.dtype == dtype:
            return self
        return self.apply("Cast", dtype=dtype, to=np.dtype(dtype))

    def clip(self, low: Operand, high: Operand) -> Value:
        return self.apply("Max", low).apply("Min", high)

    def select(self, if_true: Operand, if_false: Value) -> Value:
        """Return ``if_true`` where this condition holds, and elsewhere ``if_false``."""
        if not isinstance(if_true, Value):
            if_true = self.graph.add_constant(if_true, if_false.dtype)
        return self.apply("Where", if_true, if_false, dtype=if_false.dtype)

    def take_columns(self, indices: ArrayLike) -> Value:
        return self.apply("Gather", self.graph.add_constant(indices, np.int64), axis=1)

    def __add__(self, other: Operand) -> Value:
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.apply("Div", other)

    def __rtruediv__(self, other: float) -> Value:
        return self.graph.add_node("Div", other, self)

    def __matmul__(self, other: Operand) -> Value:
        return self.apply("MatMul", other)

    def __neg__(self) -> Value:
        return self.apply("Neg")
