"""Follow the padding of a batch through a forward pass that changes its length."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skdeep.analysis._extraction.torch.channels import ChannelTracker
from skdeep.analysis._extraction.torch.submodules import Tensor

_CONCATENATIONS = {"cat", "concat", "concatenate", "hstack"}


class PaddingTracker:
    """The token masks of one batch, which are False at padding, by sequence length.

    ``masks`` holds those that the input or a submodule's arguments state. Others are
    derived where the module lengthens a sequence, by padding or with extra tokens.
    """

    def __init__(self, n_rows: int, channels: ChannelTracker) -> None:
        self._n_rows, self._channels = n_rows, channels
        self.masks: dict[int, NDArray] = {}
        self._derived_masks: dict[int, NDArray] = {}

    @property
    def has_padding(self) -> bool:
        return not all(mask.all() for mask in self.masks.values())

    def store_mask(self, mask: NDArray | None) -> None:
        if mask is not None and len(mask) == self._n_rows:
            self.masks[mask.shape[1]] = mask

    def find_mask(self, length: int, after_convolution: bool) -> NDArray | None:
        """Return the mask of an output with ``length`` positions, if one is known."""
        if after_convolution and not self.masks:
            return None  # a convolution's own padding is not part of a sequence
        mask = (self._derived_masks | self.masks).get(length)
        if mask is None and after_convolution:
            return _resample_mask(self.masks[max(self.masks)], length)
        return mask

    def record_call(self, call: partial, name: str, output: Any) -> None:
        """Derive a mask if a torch function padded or concatenated sequences."""
        if name != "pad" and name not in _CONCATENATIONS:
            return
        first = [*call.args, *call.keywords.values()][0]
        parts = [first] if name == "pad" else [each for each in first if each.numel()]
        axis = self._find_token_axis(parts[0], output) if parts else None
        if axis is None:
            return
        if name == "pad":
            widths = call.args[1] if call.args[1:] else call.keywords["pad"]
            n_before = widths[2 * (output.ndim - 1 - axis)]
            mask = self._pad_mask(first, axis, n_before, output.shape[axis])
        else:
            mask = self._concatenate_masks(parts, axis)
        if mask is not None:
            self._derived_masks.setdefault(mask.shape[1], mask)

    def _find_token_axis(self, source: Tensor, output: Tensor) -> int | None:
        """Return the axis that grew, unless it holds the batch or the features."""
        if output.ndim not in (2, 3):
            return None
        grown = np.flatnonzero(np.greater(output.shape, source.shape)).tolist()
        if len(grown) != 1 or self._n_rows not in np.delete(source.shape, grown):
            return None
        if output.ndim == 2:
            return None if output.is_floating_point() else grown[0]
        channel_axis = self._channels.get_layout(source).axis
        return None if grown[0] == (channel_axis or 2) else grown[0]

    def _get_source_mask(self, length: int) -> NDArray | None:
        default = None if self.has_padding else np.ones((self._n_rows, length), bool)
        return (self._derived_masks | self.masks).get(length, default)

    def _pad_mask(
        self, source: Tensor, axis: int, n_before: int, length: int
    ) -> NDArray | None:
        mask = self._get_source_mask(source.shape[axis])
        n_after = length - source.shape[axis] - n_before
        if mask is None or min(n_before, n_after) < 0:
            return None
        # Ids and masks are extended on the left for a start token, not for padding.
        values = [(0, 0), (source.ndim == 2, 0)]
        return np.pad(mask, [(0, 0), (n_before, n_after)], constant_values=values)

    def _concatenate_masks(self, parts: Sequence[Tensor], axis: int) -> NDArray | None:
        """A constant last part is padding, and parts without a mask are tokens."""
        masks = [self._get_source_mask(part.shape[axis]) for part in parts]
        for index, part in enumerate(parts):
            if 0 in part.stride():  # a parameter that is expanded to the batch
                masks[index] = None
        if all(mask is None for mask in masks) and self.has_padding:
            return None
        filled = [
            np.ones((self._n_rows, part.shape[axis]), bool) if mask is None else mask
            for part, mask in zip(parts, masks, strict=True)
        ]
        if (parts[-1] == parts[-1].flatten()[0]).all():
            filled[-1] = np.zeros_like(filled[-1])
        return np.hstack(filled)


def _resample_mask(mask: NDArray, length: int) -> NDArray:
    """Return the mask after convolutions change the sequence length to ``length``."""
    padding_counts, ratio = np.argmax(mask[:, ::-1], axis=1), mask.shape[1] / length
    if ratio >= 1:
        padding_counts //= round(ratio)
    else:
        padding_counts *= round(1 / ratio)
    return np.arange(length) < np.maximum(length - padding_counts, 1)[:, None]
