"""Run a module in evaluation mode, and undo every change that it makes to itself."""

import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import RLock
from types import ModuleType, NoneType
from typing import Any

import numpy as np
lazy import torch

from skdeep.analysis._extraction.torch.interception import intercept_functions
from skdeep.analysis._extraction.torch.submodules import Module, Tensor

# Hooks and modes are stored on the module, so concurrent forward passes would mix.
_FORWARD_LOCK = RLock()
# Objects other than modules are restored to this nesting depth: a cache and its layers,
# but not everything that a reference to a trainer can reach.
_MAX_OBJECT_DEPTH = 2
_IMMUTABLE_TYPES = (NoneType, int, float, str, type, ModuleType)


@contextmanager
def isolate_module(module: Module) -> Iterator[None]:
    """Disable training and gradients, and restore the module's state afterward."""
    tensors = [*module.parameters(), *module.buffers()]
    if any(map(torch.nn.parameter.is_lazy, tensors)):
        raise ValueError(
            "The module has uninitialized lazy parameters, which a forward pass would "
            "create. Call the module on one batch, or load its weights, first."
        )
    with _FORWARD_LOCK, torch.no_grad(), ExitStack() as stack:
        # Compiled code skips hooks, and can only exist if dynamo has been imported.
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        snapshot = _Snapshot(module, stack)
        for submodule in module.modules():
            # Fused operators write to buffers without naming them as outputs.
            buffers = submodule.named_buffers(recurse=False)
            overrides = {name: buffer.clone() for name, buffer in buffers}
            # eval() can have irreversible side effects, such as merging weights.
            for name, value in (overrides | {"training": False}).items():
                stack.callback(
                    setattr, submodule, name, getattr(submodule, name, False)
                )
                setattr(submodule, name, value)
        with intercept_functions(snapshot.copy_before_write):
            yield


class _Snapshot:
    """Registers on ``stack`` a callback that restores each part of a module's state.

    A tensor is copied only before it is overwritten, so weights use no extra memory.
    """

    def __init__(self, module: Module, stack: ExitStack) -> None:
        self._stack = stack
        self._visited: set[int] = set()
        self._tensors: dict[int, list[Tensor]] = {}  # by the address of their storage
        self._record(module, 0)

    def copy_before_write(self, call: partial, name: str) -> Any:
        """Save the tensors that a torch function overwrites, and call it."""
        for target in _list_written_tensors(call, name):
            for tensor in self._tensors.pop(_get_storage_address(target), []):
                self._stack.callback(tensor.copy_, tensor.clone())
        return call()

    def _record(self, value: Any, depth: int) -> None:
        if isinstance(value, _IMMUTABLE_TYPES) or id(value) in self._visited:
            return
        self._visited.add(id(value))
        children: list[Any] = []
        if isinstance(value, torch.Tensor):
            self._stack.callback(_restore_data, value, data := value.data)
            self._tensors.setdefault(_get_storage_address(data), []).append(data)
        elif isinstance(value, torch.Generator):
            self._stack.callback(value.set_state, value.get_state())
        elif type(value) is np.ndarray and value.flags.writeable and not depth:
            self._stack.callback(np.copyto, value, value.copy())
        elif isinstance(value, dict | list | set | deque):
            children = _list_contents(value)
            self._stack.callback(_restore_contents, value, children)
        elif isinstance(value, tuple):
            children = list(value)
        elif isinstance(value, torch.nn.Module):
            children, depth = [vars(value)], 0
        elif depth < _MAX_OBJECT_DEPTH:
            children, depth = [getattr(value, "__dict__", None)], depth + 1
        for child in children:
            self._record(child, depth)


def _list_written_tensors(call: partial, name: str) -> list[Tensor]:
    """Return the arguments that a torch function modifies in place."""
    keywords, targets = call.keywords, [call.keywords.get("out")]
    is_in_place = name.endswith("_") and not name.endswith("__")
    if is_in_place or name == "__setitem__" or keywords.get("inplace"):
        targets += call.args[:1] or keywords.values()
    if keywords.get("max_norm") is not None:  # an embedding renormalizes its weights
        targets += call.args
    return [target for target in targets if isinstance(target, torch.Tensor)]


def _get_storage_address(tensor: Tensor) -> int:
    """Return the address that a tensor shares with its views, or 0 if it has none."""
    is_plain = type(tensor.data) is torch.Tensor and tensor.layout == torch.strided
    return tensor.untyped_storage().data_ptr() if is_plain else 0


def _restore_data(tensor: Tensor, data: Tensor) -> None:
    """Undo an assignment to ``tensor.data``."""
    if _get_storage_address(tensor) != _get_storage_address(data):
        tensor.data = data


def _list_contents(container: Any) -> list[Any]:
    """Return the items; for a mapping, its keys followed by its values."""
    return [*container, *(container.values() if isinstance(container, Mapping) else ())]


def _restore_contents(container: Any, contents: list[Any]) -> None:
    if [*map(id, _list_contents(container))] == [*map(id, contents)]:
        return
    container.clear()
    if isinstance(container, dict):
        size = len(contents) // 2
        container.update(dict(zip(contents[:size], contents[size:], strict=True)))
    elif isinstance(container, set):
        container.update(contents)
    else:
        container.extend(contents)
