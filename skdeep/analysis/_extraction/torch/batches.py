"""Store a module's arguments in batches, and select rows from them."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from skdeep.analysis._extraction.pooling import concatenate_padded
from skdeep.analysis._extraction.torch import masks

# Arguments by position or keyword. NumPy and SciPy arrays have one row per sample;
# any other value is shared by all samples.
type Batch = dict[int | str, Any]

BATCH_SIZE = 32


def is_batched(value: object) -> bool:
    return isinstance(value, np.ndarray) or issparse(value)


def get_main_input_key(batch: Batch) -> int | str:
    """Return the key of the first batched argument that is not a mask."""
    return min((key for key in batch if is_batched(batch[key])), key=masks.is_mask_key)


def count_rows(batch: Batch) -> int:
    return int(batch[get_main_input_key(batch)].shape[0])


def index_batch(batch: Batch, indices: NDArray | slice) -> Batch:
    return {
        k: value[indices] if is_batched(value) else value for k, value in batch.items()
    }


class Batches:
    """Rows kept in their original batches, which may have different padding."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        self._batches = batches
        self._offsets = np.cumsum([0, *map(count_rows, batches)])
        self.shape = (int(self._offsets[-1]),)

    def __getitem__(self, indices: NDArray) -> Self:
        """Return the rows at ascending ``indices``."""
        groups = np.split(indices, np.searchsorted(indices, self._offsets[1:-1]))
        triples = zip(self._batches, groups, self._offsets, strict=False)
        return type(self)(
            [
                index_batch(batch, rows - start)
                for batch, rows, start in triples
                if len(rows)
            ]
        )

    def __iter__(self) -> Iterator[Batch]:
        """Yield batches of at most BATCH_SIZE rows."""
        for batch in self._batches:
            for start in range(0, count_rows(batch), BATCH_SIZE):
                yield index_batch(batch, slice(start, start + BATCH_SIZE))

    def concatenate_main_input(self) -> NDArray:
        """Return the flattened main input, with padding replaced by trailing zeros."""
        matrices = []
        for batch in self:
            values, mask = (
                batch[get_main_input_key(batch)],
                masks.find_input_mask(batch),
            )
            if mask is not None and masks.matches_mask(values, mask):
                values = masks.move_padding_right(values, mask, trim=True)
                values[~masks.move_padding_right(mask, mask, trim=True)] = 0
            matrices.append(values.reshape(len(values), -1))
        return concatenate_padded(matrices)
