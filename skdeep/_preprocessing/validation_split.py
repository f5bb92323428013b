"""Select validation rows: stratified by class, and together with their duplicates."""

import numpy as np

_MIN_CLASS_SIZE = 3  # smaller classes are needed entirely for training


def select_validation_rows(
    candidates: np.ndarray,
    fraction: float,
    seed: list[int],
    classes: np.ndarray | None,
    groups: np.ndarray | None,
) -> np.ndarray:
    """Return about ``fraction`` of two or more candidate row indices.

    ``classes`` and ``groups`` have an entry for every row. Rows of the same group are
    duplicates, and are selected together unless that would leave no training row.
    """
    count = int(np.clip(fraction * len(candidates), 1, len(candidates) - 1))
    order = np.random.default_rng(seed).permutation(candidates)
    if classes is not None:
        labels = classes[order]
        is_rare = np.bincount(labels)[labels] < _MIN_CLASS_SIZE
        if (common_count := np.sum(~is_rare)) >= 2 * count:
            order = order[np.lexsort([labels, is_rare])]
            order = order[(2 * np.arange(count) + 1) * common_count // (2 * count)]
    selected = order[:count]
    if groups is not None:
        is_duplicate = np.isin(groups[candidates], groups[selected])
        if not is_duplicate.all():
            return candidates[is_duplicate]
    return candidates[np.isin(candidates, selected)]
