"""Reduce each sample's tokens or positions to one row."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skdeep._validation import Constraint, one_of
from skdeep.analysis._arrays import convert_tensor, to_matrix

type Pooling = str | Callable[[Any], Any]

POOLING = one_of("auto", "mean", "first", "last", "flatten") | Constraint(
    callable, "a callable"
)


def pool_batch(
    values: Any, pooling: Pooling, channels_first: bool, mask: NDArray | None = None
) -> NDArray:
    """Return one row per sample of an array or a tensor.

    ``mask`` is False at padding, which is removed from each sample before pooling.
    """
    if mask is not None and channels_first and pooling == "flatten":
        # Token-major order maps sequences of every length to the same columns.
        values, channels_first = values.swapaxes(1, 2), False
    if mask is None or mask.all():
        return _pool_unpadded(values, pooling, channels_first)
    rows = []
    for sample, sample_mask in zip(values, mask, strict=True):
        # An empty sequence is treated as a single token of zeros.
        indices = np.flatnonzero(sample_mask).tolist() or [0]
        tokens = sample[:, indices] if channels_first else sample[indices]
        if not sample_mask.any():
            tokens[:] = 0
        rows.append(_pool_unpadded(tokens[None], pooling, channels_first))
    return concatenate_padded(rows)


def pool_layers(layers: Mapping[str, Any], pooling: Pooling) -> Mapping[str, Any]:
    """Pool 3-D layers as (sample, token, unit), and larger ones as channels first."""
    pooled = dict(layers)
    for name, layer in layers.items():
        if np.ndim(layer) >= 3:
            values = layer if hasattr(layer, "shape") else np.asarray(layer)
            pooled[name] = pool_batch(values, pooling, channels_first=values.ndim > 3)
    return pooled


def concatenate_padded(matrices: Sequence[NDArray]) -> NDArray:
    """Stack matrices vertically, zero-padding the narrower ones on the right."""
    width = max(matrix.shape[1] for matrix in matrices)
    dtype = np.result_type(*{matrix.dtype for matrix in matrices})
    result, start = np.zeros((sum(map(len, matrices)), width), dtype), 0
    for matrix in matrices:
        result[start : start + len(matrix), : matrix.shape[1]] = matrix
        start += len(matrix)
    return result


def _pool_unpadded(values: Any, pooling: Pooling, channels_first: bool) -> NDArray:
    if callable(pooling):
        rows = to_matrix(pooling(values))
        if len(rows) != len(values):
            raise ValueError(
                f"pooling must keep the first axis, but returned {len(rows)} rows for "
                f"an output of shape {tuple(values.shape)}."
            )
        return rows
    if pooling == "flatten":
        return to_matrix(values)
    values = np.asarray(convert_tensor(values))
    values = np.moveaxis(values, 1, -1) if channels_first else values
    tokens = values.reshape(len(values), -1, values.shape[-1])
    if pooling == "mean":
        dtype = np.result_type(tokens, np.float32)
        return tokens.mean(axis=1, dtype=np.float64).astype(dtype)
    return tokens[:, 0 if pooling == "first" else -1]
