"""Derive token masks, which are True at tokens and False at padding."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skdeep.analysis._arrays import convert_tensor

# Hugging Face's mask is nonzero at tokens, and torch's is nonzero at padding.
ATTENTION_MASK, _KEY_PADDING_MASK = "attention_mask", "key_padding_mask"
# Masks with these names follow either convention.
_AMBIGUOUS_MASKS = ("mask", "pad_mask", "padding_mask")


def is_mask_key(key: object) -> bool:
    return str(key).endswith("mask")


def find_argument_mask(arguments: Mapping[Any, Any]) -> NDArray | None:
    """Return the token mask among a submodule's arguments, if there is one."""
    for key, value in arguments.items():
        if getattr(value, "ndim", 0) != 2:
            continue
        if str(key).endswith(_KEY_PADDING_MASK) and not key.startswith("memory"):
            return convert_tensor(value) == 0
        # Inside a model, a floating-point mask is an additive attention bias.
        if key == ATTENTION_MASK and (mask := convert_tensor(value)).dtype.kind != "f":
            return mask != 0
    return None


def find_input_mask(batch: Mapping[Any, Any]) -> NDArray | None:
    """Return the token mask among the user's input arrays, if there is one."""
    arrays = {
        k: v for k, v in batch.items() if isinstance(v, np.ndarray) and v.ndim == 2
    }
    if ATTENTION_MASK in arrays:
        return arrays[ATTENTION_MASK] != 0
    for key in _AMBIGUOUS_MASKS:
        if key in arrays:
            # With right padding, the first position of each row is a token.
            mask = (arrays[key] != 0) == (arrays[key][0, 0] != 0)
            if mask[:, 0].all() and np.all(mask[:, :-1] >= mask[:, 1:]):
                return mask
    return find_argument_mask(arrays)


def move_padding_right(values: NDArray, mask: NDArray, *, trim: bool) -> NDArray:
    """Left-align each row's tokens; ``trim`` truncates to the longest sequence."""
    length = max(mask.sum(axis=1).max(), 1) if trim else None
    order = np.argsort(~mask, axis=1, kind="stable")[:, :length]
    return values[np.arange(len(values))[:, None], order]


def matches_mask(values: object, mask: NDArray) -> bool:
    """Whether ``values`` has an entry for each position of ``mask``."""
    return isinstance(values, np.ndarray) and values.shape[:2] == mask.shape
