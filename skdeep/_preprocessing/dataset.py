"""Read rows of any size and storage as blocks and minibatches on a device."""

from collections.abc import Callable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skdeep._backends import ABSENT, Array, Backend
from skdeep._preprocessing.arrays import get_block_height, iter_blocks, to_dense
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._typing import Matrix

_MAX_UNCACHED_READS = 8  # this many passes cost less than filling new memory
_MAX_CACHE_ENTRIES = 2**23
# Gathering rows from a column-major table, such as a DataFrame, misses the CPU cache at
# every entry, and expanding discrete columns is as slow. Both justify a larger cache.
_MAX_SLOW_CACHE_ENTRIES = 2**28


class Batch(NamedTuple):
    """Rows on the device."""

    values: Array
    targets: Array = ABSENT
    weights: Array | None = None  # None if all are 1
    columns: np.ndarray | None = None  # the indices of those in `values`; None for all

    def apply_weights(self, per_row: Array) -> Array:
        """Multiply each row of a vector or a matrix by its weight."""
        if self.weights is None:
            return per_row
        return per_row * (self.weights if per_row.ndim == 1 else self.weights[:, None])

    def slice_rows(self, start: int, stop: int) -> Batch:
        values, targets, weights, columns = self
        weights = None if weights is None else weights[start:stop]
        return Batch(values[start:stop], targets[start:stop], weights, columns)


@dataclass
class Dataset:
    """A view of the rows of ``X``, encoded as visible units and then transformed."""

    backend: Backend
    X: Matrix
    encoder: TableEncoder
    targets: Matrix | None = None  # one row for each row of X
    weights: np.ndarray | None = None  # one for each row of X, with a mean of one
    indices: np.ndarray | None = None  # the rows of X in the view; None for all
    # For an upper layer: the pass through the lower layers, and their hidden sizes.
    transform: Callable[[Matrix], Array] | None = None
    layer_sizes: Sequence[int] = ()
    _cache: Array | None = field(default=None, init=False)

    def __len__(self) -> int:
        return self.X.shape[0] if self.indices is None else len(self.indices)

    @property
    def width(self) -> int:
        return [len(self.encoder.scale), *self.layer_sizes][-1]

    @property
    def _max_width(self) -> int:
        return max([len(self.encoder.scale), *self.layer_sizes])

    @property
    def row_weights(self) -> np.ndarray | None:
        if self.weights is None:
            return None
        return self.weights[self._to_source_indices(slice(None))]

    @property
    def row_targets(self) -> np.ndarray:
        assert self.targets is not None
        return to_dense(self.targets[self._to_source_indices(slice(None))])

    def select(self, indices: np.ndarray) -> Dataset:
        """Return the view of the rows at ``indices`` in this view."""
        return replace(self, indices=np.asarray(self._to_source_indices(indices)))

    def subsample(self, max_count: int) -> Dataset:
        """Return a random subset of the rows, which is the same at every call."""
        if len(self) <= max_count:
            return self
        indices = np.random.default_rng(0).choice(len(self), max_count, replace=False)
        return self.select(np.sort(indices))

    def concatenate(self, other: Dataset) -> Dataset:
        """Return this selection of rows followed by another from the same ``X``."""
        assert self.indices is not None
        assert other.indices is not None
        return replace(self, indices=np.concatenate([self.indices, other.indices]))

    def _to_source_indices(self, indices: np.ndarray | slice) -> np.ndarray | slice:
        return indices if self.indices is None else self.indices[indices]

    def _compute_values(self, indices: np.ndarray | slice) -> Array:
        source = self._to_source_indices(indices)
        visible = self.encoder.encode(self.X, self.backend.numpy_dtype, source)
        if self.transform:
            return self.transform(visible)
        return self.backend.asarray(to_dense(visible))

    def cache_rows(self, read_count: float) -> None:
        """Store the computed rows, if they are small enough and read often enough."""
        is_slow = self.encoder.expansion is not None or (
            isinstance(self.X, np.ndarray) and self.X.strides[1] > self.X.strides[0]
        )
        max_entries = _MAX_SLOW_CACHE_ENTRIES if is_slow else _MAX_CACHE_ENTRIES
        max_reads = 1 if is_slow else 3 if self.transform else _MAX_UNCACHED_READS
        is_useful = read_count > max_reads and len(self) * self.width <= max_entries
        if self._cache is None and is_useful:
            cache = self.backend.zeros(len(self), self.width)
            for block in iter_blocks(len(self), self._max_width):
                cache[block] = self._compute_values(block)
            self._cache = cache

    def encode_on_host(self) -> Matrix:
        """Return all rows as visible units in float64, sparse if possible."""
        return self.encoder.encode(self.X, float, self._to_source_indices(slice(None)))

    def read_batch(self, indices: np.ndarray) -> Batch:
        """Return the rows at ``indices``, as new arrays."""
        backend, source = self.backend, self._to_source_indices(indices)
        targets, weights = ABSENT, None
        if self.targets is not None:
            targets = backend.asarray(to_dense(self.targets[source]))
        if self.weights is not None:
            weights = backend.asarray(self.weights[source])
        if self._cache is None:
            return Batch(self._compute_values(indices), targets, weights)
        return Batch(self._cache[backend.as_indices(indices)], targets, weights)

    def iter_batches(self, order: np.ndarray, batch_count: int) -> Iterator[Batch]:
        """Yield the rows in ``order``, as minibatches of nearly equal size."""
        height = get_block_height(4 * self._max_width)
        batches_per_block = max(1, height * batch_count // len(order))
        for first in range(0, batch_count, batches_per_block):
            batch_indices = range(
                first, min(first + batches_per_block, batch_count) + 1
            )
            edges = [index * len(order) // batch_count for index in batch_indices]
            with self.backend.allow_quantization():  # in `transform`
                block = self.read_batch(order[edges[0] : edges[-1]])
            for start, stop in pairwise(edge - edges[0] for edge in edges):
                yield block.slice_rows(start, stop)

    def iter_blocks(self) -> Iterator[Batch]:
        """Yield all rows in order, in blocks of bounded size."""
        for block in iter_blocks(len(self), self._max_width):
            yield self.read_batch(np.arange(block.start, block.stop))

    def compute_average(self, function: Callable[[Batch], Array]) -> float:
        """Return the weighted mean of a function that gives a number for each row."""
        return self.compute_averages(lambda batch: [function(batch)])[0]

    def compute_averages(self, function: Callable[[Batch], list[Array]]) -> list[float]:
        """Return the weighted mean of each of the results of ``function``."""
        sum_rows = self.backend.sum_rows
        block_sums = [
            [float(sum_rows(batch.apply_weights(values))) for values in function(batch)]
            for batch in self.iter_blocks()
        ]
        return [sum(sums) / len(self) for sums in zip(*block_sums, strict=True)]
