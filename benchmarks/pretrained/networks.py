"""Load four pretrained networks, and compute their block outputs without skdeep."""

from collections.abc import Mapping
from functools import cache
from operator import attrgetter

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoTokenizer, PreTrainedTokenizerBase

TEXT_NETWORKS = {
    "distilbert/distilbert-base-uncased": ["transformer.layer"],
    "distilbert/distilgpt2": ["h"],
}
VISION_NETWORKS = {
    "facebook/dinov2-small": ["encoder.layer"],
    "timm/resnet18.a1_in1k": ["layer1", "layer2", "layer3", "layer4"],
}
_MAX_TOKENS, _IMAGE_SIZE, _BATCH_SIZE = 40, 84, 16

type Inputs = Mapping[str, torch.Tensor]


@cache
def load_network(name: str) -> torch.nn.Module:
    if name.startswith("timm/"):
        return timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
    return AutoModel.from_pretrained(name, use_kernels=False)


@cache
def _load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def prepare_inputs(name: str, X: NDArray, **padding: object) -> Inputs:
    """Return texts or grayscale images as the network's keyword arguments."""
    if name in TEXT_NETWORKS:
        options = {
            "padding": True,
            "truncation": True,
            "max_length": _MAX_TOKENS,
        } | padding
        return _load_tokenizer(name)(list(X), return_tensors="pt", **options)
    grayscale = torch.nn.functional.interpolate(
        torch.from_numpy(X)[:, None], _IMAGE_SIZE, mode="bilinear"
    )
    # Approximately the mean and standard deviation of the training images.
    pixels = ((grayscale - 0.45) / 0.225).expand(-1, 3, -1, -1)
    return {"x" if name.startswith("timm/") else "pixel_values": pixels}


@torch.no_grad()
def compute_block_means(name: str, X: NDArray) -> list[NDArray]:
    """Return each block's output, averaged over tokens or positions."""
    network, arguments, outputs = load_network(name), prepare_inputs(name, X), []
    container_names = (TEXT_NETWORKS | VISION_NETWORKS)[name]
    blocks = [
        block
        for container_name in container_names
        for block in attrgetter(container_name)(network)
    ]
    hooks = [
        block.register_forward_hook(lambda _, __, output: outputs.append(output))
        for block in blocks
    ]
    means = []
    for start in range(0, len(X), _BATCH_SIZE):
        batch = {
            key: values[start : start + _BATCH_SIZE]
            for key, values in arguments.items()
        }
        if name in TEXT_NETWORKS:
            length = batch["attention_mask"].sum(dim=1).max()
            batch = {key: values[:, :length] for key, values in batch.items()}
        network(**batch)
        means.append(
            [_pool_mean(output, batch.get("attention_mask")) for output in outputs]
        )
        outputs.clear()
    for hook in hooks:
        hook.remove()
    return [np.concatenate(batch_means) for batch_means in zip(*means, strict=True)]


def _pool_mean(output: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    if mask is None:
        return output.mean(dim=(2, 3) if output.ndim == 4 else 1)
    return (output * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)
