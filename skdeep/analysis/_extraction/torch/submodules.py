"""Classify the submodules of a torch module, and find its repeated blocks."""

import sys
from collections import Counter
from collections.abc import Iterator

lazy import torch

# Type aliases are lazy, so a NamedTuple can use them without importing torch.
type Module = torch.nn.Module
type Tensor = torch.Tensor

# Classes in torch.nn.modules.activation whose outputs are not hidden units.
_NON_ACTIVATIONS = {"LogSoftmax", "MultiheadAttention", "Softmax", "Softmax2d"}


def is_torch_module(model: object) -> bool:
    """Whether ``model`` is a torch module; never triggers the import of torch."""
    return sys.modules.get("torch") is not None and isinstance(model, torch.nn.Module)


def unwrap_compiled(module: Module) -> Module:
    return dict(module.named_children()).get("_orig_mod", module)


def is_scripted(module: Module) -> bool:
    """Whether the module runs as TorchScript, which does not support hooks."""
    return isinstance(module, torch.jit.ScriptModule)


def is_sequence_first(module: Module) -> bool:
    return getattr(module, "batch_first", True) is False


def is_activation(module: Module) -> bool:
    is_builtin = type(module).__module__ == torch.nn.ReLU.__module__
    return is_builtin and type(module).__name__ not in _NON_ACTIVATIONS


def find_blocks(module: Module) -> list[Module]:
    """Return the outermost repeated blocks, preferring those stored in containers."""
    blocks = list(_iter_blocks(module, require_container=True))
    return blocks or list(_iter_blocks(module, require_container=False))


def iter_children(module: Module) -> Iterator[Module]:
    """Yield the children, flattening each ModuleList and ModuleDict."""
    for child in module.children():
        if isinstance(child, torch.nn.ModuleDict | torch.nn.ModuleList):
            yield from iter_children(child)
        else:
            yield child


def _iter_blocks(module: Module, *, require_container: bool) -> Iterator[Module]:
    pairs = list(_iter_composites(module))
    counts = Counter(type(child) for child, _ in pairs)
    has_repeats = any(counts[type(c)] > 1 and _is_container(p) for c, p in pairs)
    for child, parent in pairs:
        is_eligible = _is_container(parent) or not require_container
        is_repeated = is_eligible and counts[type(child)] > 1
        # Next to containers of repeated blocks, one may hold a block of another type.
        is_singleton = has_repeats and _is_container(parent) and len(parent) == 1
        if is_repeated or is_singleton or isinstance(parent, torch.nn.ModuleList):
            yield child
        else:
            yield from _iter_blocks(child, require_container=require_container)


def _iter_composites(module: Module) -> Iterator[tuple[Module, Module]]:
    """Yield (child, parent) for each non-leaf child, flattening the containers."""
    for child in module.children():
        names = {name for name, _ in child.named_children()}
        # Vision libraries group the blocks of one resolution in a "Stage" class.
        if _is_container(child) or type(child).__name__.endswith("Stage"):
            yield from _iter_composites(child)
        elif names - {"parametrizations"} and not is_scripted(child):
            yield child, module


def _is_container(module: Module) -> bool:
    """Whether the type is exactly a container; a subclass may be a block."""
    return type(module) in (
        torch.nn.Sequential,
        torch.nn.ModuleList,
        torch.nn.ModuleDict,
    )
