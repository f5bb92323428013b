"""Capture the intermediate outputs of a forward pass without modifying the module."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy import torch

from skdeep.analysis._extraction.torch import masks, submodules
from skdeep.analysis._extraction.torch.arguments import call_module
from skdeep.analysis._extraction.torch.batches import Batch, count_rows
from skdeep.analysis._extraction.torch.channels import ChannelLayout, ChannelTracker
from skdeep.analysis._extraction.torch.interception import intercept_functions
from skdeep.analysis._extraction.torch.isolation import isolate_module
from skdeep.analysis._extraction.torch.padding import PaddingTracker
from skdeep.analysis._extraction.torch.submodules import Module, Tensor

OUTPUT = "output"
ACTIVATION_FUNCTIONS = (
    *("celu", "elu", "gelu", "glu", "hardsigmoid", "hardswish", "hardtanh"),
    *("leaky_relu", "mish", "prelu", "relu", "relu6", "rrelu", "selu", "sigmoid"),
    *("silu", "sin", "softplus", "softsign", "tanh"),
)


class CapturedOutput(NamedTuple):
    """The output of a submodule, or of an activation function if ``module`` is None."""

    values: Tensor
    module: Module | None
    is_activation: bool
    layout: ChannelLayout
    padding: PaddingTracker


class SequenceFirstError(Exception):
    """A submodule with ``batch_first=False`` received the batch on axis 0."""


class HookedForward:
    """A single forward pass that calls ``callback(name, output)`` for every output.

    ``batch_axes`` maps names to batch axes, and is None during shape tracing. Repeated
    calls of a submodule are named ``name``, ``name#2`` and so on.
    """

    def __init__(
        self,
        callback: Callable[[str, CapturedOutput], None],
        batch_axes: Mapping[str, int] | None = None,
    ) -> None:
        self._callback, self._batch_axes = callback, batch_axes
        self._call_counts: Counter[str] = Counter()
        self._call_stack: list[tuple[str, Module]] = []
        self._activation_modules: set[Module] = set()
        self._channels = ChannelTracker()

    def run(self, module: Module, batch: Batch, sequence_first: bool) -> None:
        self._n_rows = count_rows(batch)
        self._padding = PaddingTracker(self._n_rows, self._channels)
        self._padding.store_mask(masks.find_input_mask(batch))
        named_modules = dict(module.named_modules(remove_duplicate=False))
        with isolate_module(module), ExitStack() as stack:
            for name, submodule in named_modules.items():
                if not submodules.is_scripted(submodule):
                    before = partial(self._before_forward, name)
                    after = partial(self._after_forward, name)
                    handle = submodule.register_forward_pre_hook(
                        before, with_kwargs=True
                    )
                    stack.enter_context(handle)
                    stack.enter_context(submodule.register_forward_hook(after))
            with intercept_functions(self._call_function):
                output = call_module(module, batch, sequence_first)
            if OUTPUT not in named_modules:
                self._emit_output(OUTPUT, output, module, is_activation=False)

    def _before_forward(
        self, name: str, module: Module, args: tuple, kwargs: dict
    ) -> None:
        self._call_stack.append((name, module))
        if len(args) > 1:
            parameter_names = inspect.signature(module.forward).parameters
            kwargs = dict(zip(parameter_names, args, strict=False)) | kwargs
        self._padding.store_mask(masks.find_argument_mask(kwargs))
        if self._batch_axes is None and submodules.is_sequence_first(module):
            match getattr(next(iter([*args, *kwargs.values()])), "shape", None):
                case (first, second, _) if first == self._n_rows != second:
                    raise SequenceFirstError

    def _after_forward(
        self, name: str, module: Module, args: tuple, output: Any
    ) -> None:
        self._call_stack.pop()
        # An explicit mask takes precedence over an embedding's padding index.
        is_embedding = isinstance(module, torch.nn.Embedding)
        has_padding_index = is_embedding and module.padding_idx is not None
        if has_padding_index and not self._padding.masks and args and args[0].ndim == 2:
            mask = (args[0] != module.padding_idx).cpu().numpy()
            axes = self._batch_axes or {name: int(len(mask) != self._n_rows)}
            self._padding.store_mask(np.moveaxis(mask, axes.get(name, 0), 0))
        if name:
            is_wrapper = module in self._activation_modules
            is_activation = is_wrapper or submodules.is_activation(module)
            self._emit_output(name, output, module, is_activation)

    def _call_function(self, call: partial, name: str) -> Any:
        output = call()
        if self._call_stack:
            self._padding.record_call(call, name, output)
            self._channels.record_call(call, name, output)
            if name.rstrip("_") in ACTIVATION_FUNCTIONS:
                self._after_activation(name.rstrip("_"), output)
        return output

    def _after_activation(self, name: str, output: Any) -> None:
        caller_name, caller = self._call_stack[-1]
        is_wrapper = not [*caller.children(), *caller.parameters()]
        if caller_name and (is_wrapper or submodules.is_activation(caller)):
            self._activation_modules.add(caller)
        else:
            name = f"{caller_name}.{name}".lstrip(".")
            self._emit_output(name, output, None, is_activation=True)

    def _emit_output(
        self, name: str, output: Any, module: Module | None, is_activation: bool
    ) -> None:
        self._call_counts[name] += 1
        if self._call_counts[name] > 1:
            name = f"{name}#{self._call_counts[name]}"
        if (values := self._find_main_tensor(output)) is None:
            return
        layout = self._channels.get_layout(values)
        captured = CapturedOutput(values, module, is_activation, layout, self._padding)
        # With an empty call stack, the callback's own torch calls are not captured.
        call_stack, self._call_stack = self._call_stack, []
        self._callback(name, captured)
        self._call_stack = call_stack

    def _find_main_tensor(self, output: Any) -> Tensor | None:
        """Return the hidden states in a nested output, or else its first tensor."""
        if isinstance(output, torch.nn.utils.rnn.PackedSequence):
            output, lengths = torch.nn.utils.rnn.pad_packed_sequence(output, True)
            mask = np.arange(output.shape[1]) < lengths.numpy()[:, None]
            self._padding.store_mask(mask)
        if isinstance(output, Mapping):
            keys = sorted(output, key=lambda key: "hidden" not in str(key))
            output = [output[key] for key in keys]
        if isinstance(output, tuple | list):
            tensors = [t for t in map(self._find_main_tensor, output) if t is not None]
            return max(tensors, key=lambda t: t.is_floating_point(), default=None)
        return output if isinstance(output, torch.Tensor) and output.ndim else None
