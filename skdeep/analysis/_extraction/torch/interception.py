"""Intercept the torch functions that a forward pass calls."""

from collections.abc import Callable
from functools import partial
from typing import Any

lazy import torch


def intercept_functions(handler: Callable[[partial, str], Any]) -> Any:
    """Return a context in which ``handler(call, name)`` makes each torch call.

    It also disables the nested-tensor fast path of torch's transformer modules.
    """

    class Interceptor(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            # The name of an operator overload has a suffix, as in "relu.default".
            name = getattr(function, "__name__", "").partition(".")[0]
            return handler(partial(function, *args, **kwargs or {}), name)

    return Interceptor()
