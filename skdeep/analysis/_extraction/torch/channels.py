"""Follow the channel axis of each tensor through a forward pass.

Sizes cannot identify that axis in an output such as 96 channels of 96 x 96 positions.
"""

from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Any, NamedTuple

lazy import torch
lazy from torch.utils.weak import WeakIdKeyDictionary

from skdeep.analysis._extraction.torch.submodules import Tensor

# The functions that create channels, on axis 1 or on the last axis.
_CONVOLUTIONS = {f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)}
_DENSE_FUNCTIONS = {
    *("embedding", "gru", "linear", "lstm", "multi_head_attention_forward"),
    *("rnn_relu", "rnn_tanh"),
}
_PRODUCTS = {"__matmul__", "__rmatmul__", "bmm", "einsum", "matmul", "tensordot"}
_RESHAPES = {"flatten", "reshape", "reshape_as", "unflatten", "view", "view_as"}


class ChannelLayout(NamedTuple):
    """An output's channel axis if it is known, and what precedes that output."""

    axis: int | None = None
    n_channels: int = 0  # of the most recent convolution or dense layer
    after_convolution: bool = False


class ChannelTracker:
    """Records the axis on which a convolution or a dense layer wrote its units."""

    def __init__(self) -> None:
        self._axes = WeakIdKeyDictionary()
        self._layout = ChannelLayout()

    def get_layout(self, tensor: Tensor) -> ChannelLayout:
        return self._layout._replace(axis=self._axes.get(tensor))

    def record_call(self, call: partial, name: str, result: Any) -> None:
        """Infer the channel axis of the tensors that a torch function returned."""
        inputs = list(_iter_tensors([*call.args, *call.keywords.values()]))
        is_dense = name in _DENSE_FUNCTIONS or (
            name in ("__matmul__", "matmul") and inputs[1].ndim == 2
        )
        outputs = list(_iter_tensors(result))
        if outputs and outputs[0].ndim and (is_dense or name in _CONVOLUTIONS):
            self._axes[outputs[0]] = axis = outputs[0].ndim - 1 if is_dense else 1
            after_convolution = self._layout.after_convolution or not is_dense
            self._layout = ChannelLayout(
                None, outputs[0].shape[axis], after_convolution
            )
        elif name not in _PRODUCTS:
            sources = [(each, self._axes.get(each)) for each in inputs]
            for output in outputs:
                axes = {
                    _map_axis(source, axis, output, name)
                    for source, axis in sources
                    if axis is not None
                } - {None}
                # Operands that disagree, as in token mixing, leave the axis unknown.
                self._axes[output] = axes.pop() if len(axes) == 1 else None


def _iter_tensors(value: Any) -> Iterator[Tensor]:
    """Yield the tensors in nested lists and tuples."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _iter_tensors(item)
    elif isinstance(value, torch.Tensor):
        yield value


def _map_axis(source: Tensor, axis: int, output: Tensor, name: str) -> int | None:
    """Return the axis of ``output`` that corresponds to ``axis`` of ``source``."""
    if name in _RESHAPES:
        keys = [(prod(output.shape[:i]), n) for i, n in enumerate(output.shape)]
        key = prod(source.shape[:axis]), source.shape[axis]
    elif _is_view(output, source):
        # A slice keeps the stride, and a permutation also keeps the size.
        keys = list(zip(output.stride(), output.shape, strict=True))
        key = source.stride(axis), source.shape[axis]
        if key not in keys and output.ndim == source.ndim:
            return axis if output.stride(axis) == key[0] else None
    else:
        return axis if output.ndim == source.ndim else None
    return keys.index(key) if keys.count(key) == 1 else None


def _is_view(output: Tensor, source: Tensor) -> bool:
    if any(each.is_nested or each.layout != torch.strided for each in (output, source)):
        return False
    return output is not source and output.untyped_storage() is source.untyped_storage()
