"""Validate and resolve the ``device`` parameter."""

import re

lazy import torch

from skdeep._extras import require_extra
from skdeep._validation import Constraint

DEVICE = Constraint(
    lambda value: (
        isinstance(value, str) and bool(re.fullmatch(r"cpu|torch|cuda(:\d+)?", value))
    ),
    "'cpu', 'cuda', 'cuda:<index>' or 'torch'",
)


def get_torch_device(name: str) -> torch.device:
    """Return the ``torch.device`` for ``name``; "torch" is the torch CPU device."""
    require_extra("torch", "torch")
    if name == "torch":
        return torch.device("cpu")
    device = torch.device(name)
    if (device.index or 0) >= torch.cuda.device_count():
        raise RuntimeError(
            f"device={name!r} needs a CUDA GPU, but torch {torch.__version__} finds "
            f"{torch.cuda.device_count()}. Set device='cpu'."
        )
    return device
