"""Infer the names and axes of a module's outputs from two small batches."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
lazy import torch

from skdeep.analysis._extraction.torch import hooks, submodules
from skdeep.analysis._extraction.torch.batches import Batch, Batches, index_batch
from skdeep.analysis._extraction.torch.channels import ChannelLayout
from skdeep.analysis._extraction.torch.hooks import ACTIVATION_FUNCTIONS, OUTPUT
from skdeep.analysis._extraction.torch.submodules import Module

_BATCH_SIZES = (2, 3)
# The largest output, in elements per sample, that pooling="auto" flattens.
_MAX_FLATTENED_SIZE = 32_768


class OutputSpec(NamedTuple):
    """The traced properties of one output."""

    module: Module | None
    is_activation: bool
    shape: tuple[int, ...]
    layout: ChannelLayout
    has_mask: bool
    batch_axis: int = 0

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.shape[: self.batch_axis] + self.shape[self.batch_axis + 1 :]

    @property
    def channel_axis(self) -> int | None:
        """The axis of the units once the batch axis is first; None if it is unknown."""
        shape, (axis, n_channels, after_convolution) = self.sample_shape, self.layout
        if axis is not None and axis != self.batch_axis:
            return axis + (axis < self.batch_axis)
        if len(shape) == 2 and not after_convolution:
            return 2
        if not n_channels:  # the input's own axes, as in `pool_layers`
            return 1
        matches = [i for i in (1, len(shape)) if shape[i - 1] == n_channels]
        return matches[0] if len(matches) == 1 else None


class ShapeTracer:
    """Find a module's outputs that have a batch axis, in execution order.

    The batch axis is the one that grows with the batch: in a single batch, a sequence
    axis could have the same size. ``names`` are the requested outputs, if any.
    """

    def __init__(self, module: Module, batches: Batches, names: Sequence[str]) -> None:
        self._module, self._names, self.sequence_first = module, list(names), False
        _check_names(module, names)
        batch = next(iter(batches))
        try:
            small, large = (self._trace(batch, size) for size in _BATCH_SIZES)
        except hooks.SequenceFirstError:
            self.sequence_first = True
            small, large = (self._trace(batch, size) for size in _BATCH_SIZES)
        self.outputs: dict[str, OutputSpec] = {}
        for name, spec in small.items():
            sizes = list(zip(spec.shape, large.get(name, spec).shape, strict=False))
            if _BATCH_SIZES in sizes:
                self.outputs[name] = spec._replace(batch_axis=sizes.index(_BATCH_SIZES))
        self._block_names = self._get_output_names(submodules.find_blocks(module))

    def select_layers(self) -> list[str]:
        """Return the requested output names, or else those of the default layers."""
        names = self._names or self._block_names or self._find_fallback_layers()
        if missing := [name for name in names if name not in self.outputs]:
            raise ValueError(
                f"The module returns no tensor with a batch axis for {missing}. "
                f"Set layers to a subset of {list(self.outputs)}."
            )
        return names

    def infer_pooling(self) -> str:
        """Return "flatten" for a small module without blocks or masks, else "mean"."""
        specs = self.outputs.values()
        is_large = any(prod(spec.sample_shape) > _MAX_FLATTENED_SIZE for spec in specs)
        has_mask = any(spec.has_mask for spec in specs)
        return "mean" if self._block_names or has_mask or is_large else "flatten"

    def _trace(self, batch: Batch, batch_size: int) -> dict[str, OutputSpec]:
        specs = {}

        def record_spec(name: str, output: hooks.CapturedOutput) -> None:
            values, module, is_activation, layout, padding = output
            shape, has_mask = tuple(values.shape), bool(padding.masks)
            specs[name] = OutputSpec(module, is_activation, shape, layout, has_mask)

        batch = index_batch(batch, np.zeros(batch_size, int))
        try:
            hooks.HookedForward(record_spec).run(
                self._module, batch, self.sequence_first
            )
        except Exception as error:
            error.add_note(
                f"The module failed on {batch_size} rows of X. It must accept any "
                "batch size and require no other input. For an encoder-decoder, pass "
                "the encoder; for an exported module, pass the original module."
            )
            raise
        return specs

    def _get_output_names(self, modules: Iterable[Module]) -> list[str]:
        """Return the modules' output names, using one name for an aliased module."""
        modules = list(modules)
        names = {name for name, each in self._module.named_modules() if each in modules}
        return [name for name in self.outputs if name.partition("#")[0] in names]

    def _find_fallback_layers(self) -> list[str]:
        """Return the activations and recurrent submodules, or else the children."""
        outputs = self.outputs
        if any(spec.is_activation for spec in outputs.values()):
            names = self._get_output_names(
                spec.module
                for spec in outputs.values()
                if spec.is_activation or isinstance(spec.module, torch.nn.RNNBase)
            )
            return [
                n for n, spec in outputs.items() if n in names or spec.module is None
            ]
        if any(map(submodules.is_scripted, self._module.modules())):
            raise TypeError(
                "A traced or scripted module does not support hooks. Pass the original "
                f"module, or score only its output with layers=[{OUTPUT!r}]."
            )
        return self._get_output_names(submodules.iter_children(self._module)) or [
            OUTPUT
        ]


def _check_names(module: Module, names: Sequence[str]) -> None:
    valid = [name for name, _ in module.named_modules(remove_duplicate=False) if name]
    valid.append(OUTPUT)
    stems = {name: name.partition("#")[0] for name in names}
    if unknown := [
        name
        for name, stem in stems.items()
        if stem not in valid and stem.rpartition(".")[2] not in ACTIVATION_FUNCTIONS
    ]:
        raise ValueError(f"layers contains {unknown}, but the submodules are {valid}.")
