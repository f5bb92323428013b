"""Record and pool the outputs of a torch module's layers."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._typing import Matrix
from skdeep.analysis._arrays import convert_tensor, to_matrix
from skdeep.analysis._extraction.pooling import Pooling, concatenate_padded, pool_batch
from skdeep.analysis._extraction.torch import hooks
from skdeep.analysis._extraction.torch.arguments import normalize_padding
from skdeep.analysis._extraction.torch.batches import Batches, count_rows, index_batch
from skdeep.analysis._extraction.torch.submodules import Module, unwrap_compiled
from skdeep.analysis._extraction.torch.tracing import OutputSpec, ShapeTracer
from skdeep.analysis._table import encode_table

# The relative change, in machine epsilons, that batching can cause in a row's output.
_DUPLICATE_TOLERANCE = 32


def infer_pooling(module: Module, X: Matrix | Batches, names: Sequence[str]) -> str:
    """Resolve ``pooling="auto"`` for this module."""
    return ShapeTracer(unwrap_compiled(module), _to_batches(X), names).infer_pooling()


def extract_module_layers(
    module: Module, X: Matrix | Batches, names: Sequence[str], pooling: Pooling
) -> dict[str, NDArray]:
    """Return the pooled outputs called ``names``, or if empty the default layers."""

    def record_output(name: str, output: hooks.CapturedOutput) -> None:
        if name in pooled:
            rows = _pool_output(name, output, tracer.outputs[name], pooling)
            # Copy, because an in-place activation may overwrite the output next.
            pooled[name].append(rows[:n_rows].copy())

    module, batches = unwrap_compiled(module), _to_batches(X)
    tracer = ShapeTracer(module, batches, names)
    pooled: dict[str, list[NDArray]] = {name: [] for name in tracer.select_layers()}
    batch_axes = {name: spec.batch_axis for name, spec in tracer.outputs.items()}
    for batch in batches:
        # Duplicate a single row, whose batch axis a squeeze() would remove.
        if (n_rows := count_rows(batch)) == 1:
            batch = index_batch(batch, np.zeros(2, int))
        forward = hooks.HookedForward(record_output, batch_axes)
        forward.run(module, normalize_padding(module, batch), tracer.sequence_first)
    return {
        name: _merge_near_duplicates(concatenate_padded(pooled.pop(name)))
        for name in list(pooled)
    }


def _to_batches(X: Matrix | Batches) -> Batches:
    if isinstance(X, Batches):
        return X
    rows = X if issparse(X) else np.asarray(convert_tensor(X))
    # A data frame with mixed dtypes converts to an object array.
    return Batches(
        [{0: encode_table(X, TableEncoder(), None) if rows.dtype == object else rows}]
    )


def _pool_output(
    name: str, output: hooks.CapturedOutput, spec: OutputSpec, pooling: Pooling
) -> NDArray:
    values = output.values.movedim(spec.batch_axis, 0)
    if values.ndim < 3:
        return to_matrix(values)
    subject, axis = f"layer {name!r}, of shape {tuple(values.shape)}", spec.channel_axis
    if axis is None and pooling in ("mean", "first", "last"):
        raise ValueError(
            f"pooling={pooling!r} requires the channel axis of {subject}, which cannot "
            "be inferred. Set pooling to 'flatten' or to a callable, such as "
            "lambda output: output.mean(1), or select other layers."
        )
    channels_first, mask = axis == 1, None
    if values.ndim == 3:
        length = values.shape[2 if channels_first else 1]
        mask = output.padding.find_mask(length, spec.layout.after_convolution)
        is_unknown = mask is None and length > 1 and output.padding.has_padding
        if is_unknown and pooling in ("mean", "last", "flatten"):
            raise ValueError(
                f"pooling={pooling!r} requires the padded positions of {subject}, "
                f"which cannot be inferred from masks of length "
                f"{list(output.padding.masks)}. Pass unpadded sequences in a Dataset, "
                "set pooling to 'first' or to a callable, or select other layers."
            )
    elif axis and not channels_first and pooling in ("mean", "first", "last"):
        values = values.movedim(axis, -1)
    return pool_batch(values, pooling, channels_first, mask)


def _merge_near_duplicates(rows: NDArray) -> NDArray:
    """Make rows that differ only by batch-dependent rounding identical, in place.

    Otherwise their tiny distances would determine the smallest bandwidths.
    """
    if rows.dtype.kind != "f":
        return rows
    tolerances = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    tolerances *= _DUPLICATE_TOLERANCE * np.finfo(rows.dtype).eps
    # Near-duplicates are adjacent when sorted by a random projection.
    direction = np.random.default_rng(0).standard_normal(rows.shape[1], rows.dtype)
    for first, second in pairwise(np.argsort(rows @ direction)):
        if np.linalg.norm(rows[second] - rows[first]) <= tolerances[first] < np.inf:
            rows[second] = rows[first]
    return rows
