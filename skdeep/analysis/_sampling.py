"""Select the rows to score, and decide whether they must be held out."""

import inspect

import numpy as np
from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags


def is_supervised(model: object) -> bool:
    """Whether an estimator, or any estimator nested in it, is trained on y."""
    if isinstance(model, list | tuple):
        return any(map(is_supervised, model))
    if isinstance(model, type | FrozenEstimator) or not hasattr(model, "fit"):
        return False
    if hasattr(model, "__sklearn_tags__") and get_tags(model).target_tags.required:
        return True
    # The tags of scikit-learn's univariate selectors omit what score_func requires.
    if hasattr(model, "score_func"):
        return True
    y = inspect.signature(model.fit).parameters.get("y")
    attributes = list(getattr(model, "__dict__", {}).values())
    return (y is not None and y.default is y.empty) or is_supervised(attributes)


def draw_stratified_subsamples(
    indices: NDArray, size: int, y: NDArray | None, seed: int, n_repeats: int = 1
) -> NDArray:
    """Return ``n_repeats`` sorted subsets of ``indices``, or one if it has them all.

    Systematic sampling of the rows sorted by y preserves the proportion of every
    class, and of every range of a continuous target, to within one row.
    """
    n_rows = len(indices)
    if size >= n_rows:
        return indices[None]
    rng, subsamples = np.random.default_rng(seed), []
    for _ in range(n_repeats):
        order = indices[rng.permutation(n_rows)]
        if y is not None:
            order = order[np.lexsort(y[order].T[::-1])]
        positions = (np.arange(size) * n_rows + rng.integers(n_rows)) // size
        subsamples.append(np.sort(order[positions]))
    return np.array(subsamples)
