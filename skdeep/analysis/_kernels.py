"""Build kernel matrices, stored as the row panels of their upper triangle.

A panel holds consecutive rows from the diagonal to the last column. This halves the
memory and the work, and keeps the blocks large enough for efficient BLAS calls.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

type Panels = list[NDArray]

PANEL_ROWS = 256
# Below this fraction of |a|^2, cancellation costs |a|^2 + |b|^2 - 2 a.b three digits.
_CANCELLATION_THRESHOLD = 1e-3
# Keeps the distance between distinct rows positive in float32.
_MIN_DISTANCE = 1e-36
# Beyond this many sigmas the kernel is negligible, and would produce slow subnormals.
_MAX_SCALED_DISTANCE = 9


def enumerate_panels(panels: Iterable[Any]) -> Iterator[tuple[int, int, Any]]:
    """Yield (start row, stop row, panel) for each panel."""
    for index, panel in enumerate(panels):
        yield index * PANEL_ROWS, index * PANEL_ROWS + len(panel), panel


def rescale(rows: NDArray, *, center: bool) -> tuple[NDArray, float]:
    """Return the rows divided by a scale near their largest entry, and that scale."""
    if center:
        # Subtracting one row first makes a constant column exactly zero.
        rows = rows - rows[0]
        rows -= rows.mean(axis=0)
    # Division by a power of two is exact, so equal distances remain equal.
    scale = float(np.ldexp(0.5, np.frexp(np.abs(rows).max())[1]))
    return rows / scale, scale


def weight_rows(rows: NDArray, weights: NDArray | None, *, center: bool) -> NDArray:
    """Return the rescaled rows, each multiplied by the square root of its weight."""
    rows = rescale(rows, center=center)[0]
    if weights is None:
        return rows
    if center:
        rows -= np.average(rows, axis=0, weights=weights)
    return rows * np.sqrt(weights)[:, None]


def iter_gram_panels(rows: NDArray) -> Iterator[NDArray]:
    """Yield the panels of the linear kernel."""
    for start in range(0, len(rows), PANEL_ROWS):
        yield rows[start : start + PANEL_ROWS] @ rows[start:].T


def iter_distance_panels(rows: NDArray, row_ids: NDArray) -> Iterator[NDArray]:
    """Yield the rescaled rows' pairwise distances, exactly 0 for equal ``row_ids``."""
    centered, scale = rescale(rows, center=True)
    squared_norms = np.einsum("ij,ij->i", centered, centered)
    for start, stop, panel in enumerate_panels(iter_gram_panels(centered)):
        panel *= -2
        panel += squared_norms[start:stop, None]
        panel += squared_norms[start:]
        is_duplicate = row_ids[start:stop, None] == row_ids[start:]
        thresholds = _CANCELLATION_THRESHOLD * squared_norms[start:stop, None]
        is_inexact = (panel < thresholds) & ~is_duplicate
        for row in np.flatnonzero(is_inexact.any(axis=1)):
            deltas = (rows[start:][is_inexact[row]] - rows[start + row]) / scale
            panel[row, is_inexact[row]] = np.einsum("ij,ij->i", deltas, deltas)
        np.sqrt(panel.clip(_MIN_DISTANCE**2, out=panel), out=panel)
        panel[is_duplicate] = 0
        yield panel


def compute_bandwidths(distances: Panels, quantiles: Sequence[float]) -> NDArray:
    """Return quantiles of the positive distances, or ones if all rows are equal."""
    positive = np.empty(sum(panel.size for panel in distances), np.float32)
    count = 0
    for panel in distances:
        values = panel[np.triu(panel > 0, 1)]
        positive[count : count + len(values)] = values
        count += len(values)
    if count == 0:
        return np.ones(len(quantiles))
    # One vectorized sort is faster than selecting two order statistics per quantile.
    positive[:count].sort()
    rank, fraction = np.divmod(np.multiply(quantiles, count - 1, dtype=float), 1)
    lower, upper = positive[np.minimum([rank, rank + 1], count - 1).astype(int)]
    return lower * (1 - fraction) + upper * fraction


def compute_weighted_bandwidths(
    distances: Panels, quantiles: Sequence[float], weights: NDArray
) -> NDArray:
    """Return `compute_bandwidths`, with a pair weighted by its weights' product."""
    values, products = [], []
    for start, stop, panel in enumerate_panels(distances):
        is_positive = np.triu(panel > 0, 1)
        values.append(panel[is_positive].astype(np.float32))
        products.append(np.outer(weights[start:stop], weights[start:])[is_positive])
    positive, pair_weights = np.concatenate(values), np.concatenate(products)
    if not len(positive):
        return np.ones(len(quantiles))
    return np.quantile(positive, quantiles, method="inverted_cdf", weights=pair_weights)


def compute_rbf(distances: NDArray, sigma: float, dtype: DTypeLike) -> NDArray:
    """Return exp(-D^2 / (2 sigma^2)) for the distances D."""
    result = np.minimum(distances, _MAX_SCALED_DISTANCE * sigma, dtype=dtype)
    result *= 1 / sigma
    result *= result
    result *= -0.5
    return np.exp(result, out=result)


def center_kernel(kernel: Panels, weights: NDArray | None) -> None:
    """Subtract the weighted mean in the kernel's feature space, in place."""
    means = np.zeros(kernel[0].shape[1])
    for start, stop, panel in enumerate_panels(kernel):
        right = panel[:, len(panel) :]
        if weights is None:
            means[start:stop] += panel.sum(axis=1)
            means[stop:] += right.sum(axis=0, dtype=np.float64)
        else:
            means[start:stop] += panel @ weights[start:]
            means[stop:] += weights[start:stop] @ right
    means /= len(means)
    offsets = (means - np.average(means, weights=weights) / 2).astype(kernel[0].dtype)
    for start, stop, panel in enumerate_panels(kernel):
        panel -= offsets[start:stop, None]
        panel -= offsets[start:]


def weight_kernel(kernel: Panels, weights: NDArray) -> None:
    """Apply `weight_rows` in the kernel's feature space, in place."""
    roots = np.sqrt(weights)
    for start, stop, panel in enumerate_panels(kernel):
        panel *= np.outer(roots[start:stop], roots[start:])
