"""Find rows that are duplicates, and order the rows by their content.

Duplicates on both sides of a validation split hide overfitting, and if counted as
independent rows they weaken the default penalty. They are therefore merged into one
weighted row. Rows that coincide because they are probable are left separate: holding
out every occurrence would remove a part of the distribution from the training rows.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skdeep._preprocessing.arrays import iter_blocks
from skdeep._preprocessing.hashing import project_rows
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._typing import Matrix

_COLLISION_PAIR_COUNT = 200


class DistinctRows(NamedTuple):
    """The rows of a table that remain after duplicates are merged."""

    indices: np.ndarray  # in an order that does not depend on the table's
    # The next two have an entry for each row of the table.
    representatives: np.ndarray  # the index of the row that it is merged into
    groups: np.ndarray  # equal for duplicates of an input, whatever their targets


def _hash_rows(X: Matrix, encoder: TableEncoder | None) -> np.ndarray:
    """Return a random projection of each row, after any ``encoder``."""
    width = len(encoder.scale) if encoder else X.shape[1]
    parts = (
        encoder.encode(X, np.float32, block) if encoder else X[block]
        for block in iter_blocks(X.shape[0], width)
    )
    return np.concatenate([project_rows(part) for part in parts])


def _find_run_starts(keys: list[np.ndarray], order: np.ndarray) -> np.ndarray:
    """Return whether each row in sorted ``order`` differs from its predecessor."""
    differs = [key[order[1:]] != key[order[:-1]] for key in keys]
    return np.concatenate([[True], np.any(differs, axis=0)])


def _estimate_collision_probability(X: Matrix, order: np.ndarray) -> float:
    """Return the probability that two rows are equal if the columns are independent."""
    shape = 2, _COLLISION_PAIR_COUNT
    first, second = (X[rows] for rows in np.random.default_rng(0).choice(order, shape))
    differs = first != second
    if not sparse.issparse(X):
        differs &= (first == first) | (second == second)  # two NaN are equal
    return float(np.prod(1 - np.ravel(differs.mean(axis=0))))


def find_distinct_rows(
    X: Matrix, targets: Matrix | None, encoder: TableEncoder | None
) -> DistinctRows:
    """Merge the rows that are duplicates in both ``X`` and ``targets``."""
    row_count = X.shape[0]
    # Ordering by the distance from the mean is invariant to inverting the bits.
    projections = _hash_rows(X, encoder)
    center = np.unique(projections).mean()
    input_keys = [np.abs(projections - center), projections]
    if encoder and encoder.expansion:  # different numbers can fall into one bin
        input_keys.append(_hash_rows(X, None))
    keys = input_keys + ([] if targets is None else [_hash_rows(targets, None)])
    order = np.lexsort(keys[::-1])

    starts_group = _find_run_starts(input_keys, order)
    starts_row = _find_run_starts(keys, order)
    if not starts_group.all():
        group_indices = np.cumsum(starts_group) - 1
        is_probable = np.bincount(group_indices)[group_indices] > sqrt(row_count)
        is_probable |= row_count * _estimate_collision_probability(X, order) >= 1
        starts_group |= is_probable
        starts_row |= is_probable

    indices, ranks = order[starts_row], np.argsort(order)
    representatives = indices[np.cumsum(starts_row) - 1][ranks]
    return DistinctRows(indices, representatives, np.cumsum(starts_group)[ranks])
