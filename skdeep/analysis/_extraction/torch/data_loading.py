"""Load a DataLoader, a Dataset or a dict as batches and their targets."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain, groupby, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
lazy import torch

from skdeep._preprocessing.sample_weight import check_sample_weight
from skdeep.analysis._arrays import convert_tensor
from skdeep.analysis._extraction.torch import submodules
from skdeep.analysis._extraction.torch.batches import (
    BATCH_SIZE,
    Batch,
    Batches,
    count_rows,
    index_batch,
    is_batched,
)
from skdeep.analysis._extraction.torch.masks import is_mask_key
from skdeep.analysis._targets import validate_targets

_TARGET_KEYS = ("labels", "label", "targets", "target", "y")
# The leading space prevents collisions with argument names.
_TARGETS, _INDICES, _RESERVOIR_KEYS = " targets", " indices", " reservoir keys"
# A loader that yields more bytes than this is subsampled while it is read.
_MAX_BYTES = 500_000_000


def is_batch_source(model: object, X: object) -> bool:
    """Whether X is a torch module's input in a form other than a single array."""
    if not submodules.is_torch_module(model):
        if hasattr(X, "batch_sampler") or (isinstance(X, Mapping) and not issparse(X)):
            raise TypeError(
                f"Only a torch module accepts a {type(X).__name__} as X. Pass an array "
                "or a data frame, or pass the activations to from_layers."
            )
        return False
    if isinstance(X, list) and X:
        if isinstance(X[0], str):
            raise TypeError("X contains strings. Pass the output of the tokenizer.")
        return _is_labeled_sample(X[0])
    data = torch.utils.data
    return isinstance(X, Mapping | Iterator | data.Dataset | data.DataLoader)


def ensure_batch_first(model: Any, X: Any, y: Any) -> Any:
    """Transpose the input of a sequence-first module if only axis 1 matches y."""
    if not submodules.is_torch_module(model) or y is None or getattr(X, "ndim", 0) < 2:
        return X
    is_transposed = X.shape[0] != np.shape(y)[0] == X.shape[1]
    if is_transposed and any(map(submodules.is_sequence_first, model.modules())):
        return X.swapaxes(0, 1)
    return X


def load_batches(
    module: torch.nn.Module,
    X: Any,
    y: Any,
    weights: Any,
    min_rows: int | None,
    seed: int,
) -> tuple[Batches, Any, Any, NDArray]:
    """Iterate over X once, and keep at least ``min_rows`` rows (None: all rows).

    Returns the kept rows, their targets and weights, and their iteration indices.
    """
    if (y is not None or weights is not None) and _is_shuffled(X):
        raise ValueError(
            "y and sample_weight cannot be aligned with a DataLoader that reorders its "
            "rows. Set shuffle=False, or yield (X, y) batches and omit both."
        )
    parameters = inspect.signature(
        submodules.unwrap_compiled(module).forward
    ).parameters
    names = [
        name for name, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD
    ]
    batches, n_rows = _sample_reservoir(_iter_batches(X, names), min_rows, seed)
    indices = np.concatenate([batch.pop(_INDICES) for batch in batches])
    targets = [batch.pop(_TARGETS) for batch in batches if _TARGETS in batch]
    if y is not None:
        y = y if len(indices) == n_rows else validate_targets(y, n_rows)[indices]
    elif targets:
        y = np.concatenate(targets)
    if weights is not None:
        weights = check_sample_weight(weights, np.empty(n_rows))[indices]
    return Batches(batches), y, weights, indices


def _is_labeled_sample(item: object) -> bool:
    """Whether ``item`` is (input array, ..., target) rather than a row of numbers."""
    if not (isinstance(item, list | tuple) and item):
        return False
    return getattr(item[0], "ndim", 0) > np.ndim(convert_tensor(item[-1]))


def _is_shuffled(X: Any) -> bool:
    data = torch.utils.data
    if not isinstance(X, data.DataLoader) or isinstance(
        X.dataset, data.IterableDataset
    ):
        return False
    sampler = X.sampler if X.batch_sampler is None else X.batch_sampler
    return not isinstance(getattr(sampler, "sampler", sampler), data.SequentialSampler)


def _iter_batches(X: Any, names: list[str]) -> Iterator[Batch]:
    if isinstance(X, Mapping):
        arguments = _bind_arguments(X, names, ())
        lists = [value for value in arguments.values() if isinstance(value, list)]
        if any(len(set(map(np.shape, rows))) > 1 for rows in lists):  # ragged sequences
            rows = zip(*arguments.values(), strict=True)
            yield from _collate(dict(zip(arguments, row, strict=True)) for row in rows)
        else:
            yield _validate_batch(arguments)
    elif isinstance(X, Iterator | torch.utils.data.DataLoader):
        for batch in X:
            arguments = _bind_arguments(batch, names, (tuple, list))
            for key, value in arguments.items():
                if isinstance(value, list) and isinstance(value[0], torch.Tensor):
                    raise TypeError(
                        f"The batches contain {key!r} as a list of tensors. Return "
                        "tensors from the Dataset, or pass the Dataset itself as X."
                    )
            yield _validate_batch(arguments)
    else:
        items = torch.utils.data.DataLoader(X, None, collate_fn=lambda item: item)
        yield from _collate(
            _bind_arguments(
                item, names, (tuple, list) if _is_labeled_sample(item) else tuple
            )
            for item in items
        )


def _bind_arguments(item: Any, names: list[str], tuple_types: Any) -> Batch:
    """Split X, (X, y), (X, mask, y) or a dict into named arguments and targets."""
    values: list[Any] = list(item) if isinstance(item, tuple_types) else [item]
    targets: Batch = {_TARGETS: values.pop()} if len(values) > 1 else {}
    if len(values) == 1 and isinstance(values[0], tuple_types):
        values = list(values[0])
    if not isinstance(first := values[0], Mapping):
        # Parameter names, if the signature has enough, identify the masks.
        has_names = len(values) <= len(names)
        keys: Sequence[int | str] = [0, *names[1:]] if has_names else range(len(values))
        return dict(zip(keys, values, strict=False)) | targets
    # Signature order puts the main input first.
    arguments: Batch = {key: first[key] for key in (*names, *first) if key in first}
    for key in _TARGET_KEYS:
        if key in arguments:
            targets.setdefault(_TARGETS, arguments.pop(key))
    return arguments | targets


def _collate(samples: Iterable[Batch]) -> Iterator[Batch]:
    """Stack consecutive samples of equal shape, so that no padding is required."""
    arrays = ({k: convert_tensor(v) for k, v in sample.items()} for sample in samples)
    for _, run in groupby(arrays, lambda sample: list(map(np.shape, sample.values()))):
        for group in batched(run, BATCH_SIZE, strict=False):
            yield _validate_batch(
                {k: [sample[k] for sample in group] for k in group[0]}
            )


def _validate_batch(arguments: Batch) -> Batch:
    """Convert the per-sample arguments to arrays, and check their dtypes and sizes."""
    batch = arguments | {
        key: np.asarray(convert_tensor(value))
        for key, value in arguments.items()
        if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    }
    arrays = {key: value for key, value in batch.items() if is_batched(value)}
    if not arrays.keys() - {_TARGETS}:
        raise ValueError(f"X contains no input array; its keys are {list(batch)}.")
    if np.ndim(batch.get(_TARGETS, ())) == 0:
        raise ValueError(
            "A batch has a scalar target. Set the DataLoader's batch_size, or pass its "
            "Dataset as X."
        )
    n_rows = count_rows(batch)
    for key, value in arrays.items():
        name = "y" if key == _TARGETS else f"The module's argument {key!r}"
        if value.dtype.kind not in "biuf" and key != _TARGETS:
            raise TypeError(f"{name} must be numeric. Tokenize it, or omit it.")
        if len(value) == n_rows:
            continue
        if not (is_mask_key(key) and value.shape == (len(value),) * 2):
            raise ValueError(
                f"{name} has {len(value)} rows for {n_rows} samples. Axis 0 of every "
                "array must be the batch axis, even if the module is not batch_first."
            )
        batch[key] = torch.tensor(value)  # an attention mask shared by all samples
    return batch


def _sample_reservoir(
    batches: Iterator[Batch], min_rows: int | None, seed: int
) -> tuple[list[Batch], int]:
    """Return the batches, subsampled above _MAX_BYTES, and the total row count.

    The rows with the lowest random keys are kept, independently of the batch size.
    """
    rng, kept = np.random.default_rng(seed), []
    n_rows = n_kept = n_bytes = 0
    # A single batch is already in memory, so it is neither copied nor subsampled.
    head = list(islice(batches, 2))
    capacity = min_rows if min_rows and len(head) > 1 else np.inf
    for batch in chain(head, batches):
        size = count_rows(batch)
        n_bytes += sum(value.nbytes for value in batch.values() if is_batched(value))
        batch |= {_INDICES: n_rows + np.arange(size), _RESERVOIR_KEYS: rng.random(size)}
        # Copying releases the shared memory of the DataLoader's workers.
        kept.append(index_batch(batch, np.arange(size)) if len(head) > 1 else batch)
        n_rows, n_kept = n_rows + size, n_kept + size
        if n_bytes > _MAX_BYTES and n_kept > 1.5 * capacity:
            kept, n_kept = _keep_lowest_keys(kept, int(capacity)), int(capacity)
    if not kept:
        raise ValueError(
            "X yielded no rows. If it is an exhausted iterator, recreate it."
        )
    if n_bytes > _MAX_BYTES and n_kept > capacity:
        kept = _keep_lowest_keys(kept, int(capacity))
    for batch in kept:
        del batch[_RESERVOIR_KEYS]
    return kept, n_rows


def _keep_lowest_keys(batches: list[Batch], n_rows: int) -> list[Batch]:
    keys = np.concatenate([batch[_RESERVOIR_KEYS] for batch in batches])
    max_key = np.sort(keys)[n_rows - 1]
    kept = (index_batch(batch, batch[_RESERVOIR_KEYS] <= max_key) for batch in batches)
    return [batch for batch in kept if count_rows(batch)]
