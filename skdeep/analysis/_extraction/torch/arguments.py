"""Convert a batch to the arguments that a module expects."""

from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import issparse
lazy import torch

from skdeep.analysis._extraction.torch import masks
from skdeep.analysis._extraction.torch.batches import (
    Batch,
    get_main_input_key,
    is_batched,
)


def normalize_padding(module: torch.nn.Module, batch: Batch) -> Batch:
    """Convert a tokenizer's output to right padding, which keeps token positions."""
    mask, tokens = masks.find_input_mask(batch), batch[get_main_input_key(batch)]
    has_mask = masks.ATTENTION_MASK in batch
    if not has_mask or mask is None or not masks.matches_mask(tokens, mask):
        return batch
    # Hugging Face text models accept any length, so trimming saves computation.
    trim = hasattr(module, "main_input_name") and tokens.dtype.kind in "iu"
    return batch | {
        key: masks.move_padding_right(value, mask, trim=trim)
        for key, value in batch.items()
        if masks.matches_mask(value, mask) and not str(key).startswith("decoder")
    }


def call_module(module: torch.nn.Module, batch: Batch, sequence_first: bool) -> Any:
    """Call the module on copies of the arrays, converted to its device and dtype.

    ``sequence_first`` moves the batch axis of every array but the masks to axis 1.
    """
    tensors = chain(module.parameters(), module.buffers())
    reference = next(filter(torch.is_floating_point, tensors), torch.empty(0))
    arguments: dict[Any, Any] = dict(batch)
    for key, value in batch.items():
        if is_batched(value):
            array = value.toarray() if issparse(value) else np.array(value, order="C")
            value = torch.from_numpy(array)
            if sequence_first and value.ndim > 1 and not masks.is_mask_key(key):
                value = value.transpose(0, 1).contiguous()
        if isinstance(value, torch.Tensor):
            if value.is_floating_point() or _is_continuous(module, batch, key):
                value = value.to(reference.dtype)
            elif value.dtype != torch.bool:
                value = value.long()
            arguments[key] = value.to(reference.device)
    positional = [arguments.pop(key) for key in batch if isinstance(key, int)]
    return module(*positional, **arguments)


def _is_continuous(module: torch.nn.Module, batch: Batch, key: int | str) -> bool:
    """Whether an integer argument holds intensities rather than token ids or a mask."""
    if key != get_main_input_key(batch) or str(key).endswith("ids"):
        return False
    embedding_types = torch.nn.Embedding | torch.nn.EmbeddingBag
    return not any(isinstance(each, embedding_types) for each in module.modules())
