"""Compute the leave-one-out error of a linear probe on a layer."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from skdeep._preprocessing.outliers import find_inlier_range
from skdeep._typing import Matrix
from skdeep.analysis._kernels import rescale
from skdeep.analysis._wide_layers import iter_column_blocks, standardize_columns

MAX_PROBE_ROWS = 5000
# Ridge penalties, as multiples of the kernel's mean eigenvalue.
_PENALTIES = np.logspace(-3, 2, 11)
_LOG_INVERSE_TEMPERATURE_BOUNDS = (0, 6)
# Only a column with a standard score above this is searched for outliers.
_MIN_OUTLIER_SCORE = 4


def compute_probe_error(
    layer: Matrix,
    indices: NDArray,
    targets: NDArray,
    weights: NDArray | None = None,
    *,
    is_classification: bool,
) -> float:
    """Return the leave-one-out error of ridge regression on the standardized layer.

    The error at the best penalty is divided by the target variance, and clipped at 1.
    Class scores pass through a softmax, so that those outside [0, 1] are not penalized.
    An outlying cell may be a placeholder such as -999, or may mark a rare class, so the
    probe is also fitted without such cells, and the lower error is returned.
    """
    if not is_classification:
        targets = rescale(targets, center=True)[0]
    weights = np.ones(len(targets)) if weights is None else weights / weights.mean()
    compute_loss = _compute_brier_score if is_classification else _compute_squared_error
    means, roots = (
        np.average(targets, axis=0, weights=weights),
        np.sqrt(weights)[:, None],
    )
    centered = roots * (targets - means)
    best = baseline = _compute_squared_error(means, targets, weights)
    for eigenvalues, eigenvectors in _iter_decompositions(layer, indices, weights):
        coordinates, squares = eigenvectors.T @ centered, eigenvectors**2
        for penalty in _PENALTIES * eigenvalues.sum() / len(targets):
            shrinkage = eigenvalues / (eigenvalues + penalty)
            residuals = centered - eigenvectors @ (shrinkage[:, None] * coordinates)
            complements = (
                1 - weights / len(targets) - squares @ shrinkage
            )  # 1 - leverage
            predictions = targets - residuals / (roots * complements[:, None])
            best = min(best, compute_loss(predictions, targets, weights))
    return best / baseline if best < baseline else 1.0


def _iter_decompositions(
    layer: Matrix, indices: NDArray, weights: NDArray
) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield the layer's kernel decomposition, then that without its outliers if any."""

    def iter_blocks(without_outliers: bool) -> Iterator[NDArray]:
        for block in iter_column_blocks(layer, indices):
            if without_outliers:
                _replace_outliers(block)
            block = standardize_columns(block)
            block -= weights @ block / len(block)
            block *= np.sqrt(weights)[:, None]
            yield block / np.sqrt(np.mean(block**2, axis=0))

    is_tall = layer.shape[1] < len(indices)
    yield _decompose_linear_kernel(iter_blocks(False), len(indices), is_tall)
    if any(map(_replace_outliers, iter_column_blocks(layer, indices))):
        yield _decompose_linear_kernel(iter_blocks(True), len(indices), is_tall)


def _replace_outliers(block: NDArray) -> bool:
    """Set outlying cells to their column's median; return whether there were any."""
    columns = np.flatnonzero(np.any(block != block[0], axis=0))
    scores = np.abs(standardize_columns(block))
    columns = columns[scores.max(axis=0) > _MIN_OUTLIER_SCORE]
    values = block[:, columns]
    low, high = find_inlier_range(values)
    is_outlier = (values < low) | (values > high)
    if has_outliers := bool(is_outlier.any()):
        block[:, columns] = np.where(is_outlier, np.median(values, axis=0), values)
    return has_outliers


def _decompose_linear_kernel(
    blocks: Iterator[NDArray], n_rows: int, is_tall: bool
) -> tuple[NDArray, NDArray]:
    """Return the positive eigenvalues and their eigenvectors."""
    tall = next(blocks) if is_tall else None
    gram = sum(block @ block.T for block in blocks) if tall is None else tall.T @ tall
    values, vectors = np.linalg.eigh(np.asarray(gram))
    is_positive = values > n_rows * np.finfo(float).eps * values.max(initial=0)
    values, vectors = values[is_positive], vectors[:, is_positive]
    return values, vectors if tall is None else tall @ (vectors / np.sqrt(values))


def _compute_squared_error(
    predictions: NDArray, targets: NDArray, weights: NDArray
) -> float:
    return float(np.sum(weights @ (predictions - targets) ** 2))


def _compute_brier_score(scores: NDArray, targets: NDArray, weights: NDArray) -> float:
    """Return the Brier score after maximum-likelihood temperature scaling."""

    def compute_log_loss(log_scale: float) -> float:
        probabilities = softmax(np.exp(log_scale) * scores, axis=1)
        return -weights @ np.log(probabilities[targets > 0].clip(1e-300))

    bounds = _LOG_INVERSE_TEMPERATURE_BOUNDS
    best = minimize_scalar(compute_log_loss, bounds=bounds, options={"xatol": 0.01})
    return _compute_squared_error(
        softmax(np.exp(best.x) * scores, axis=1), targets, weights
    )
