"""Fit a predictor's linear model, and the weights that stack it with the network.

A network overfits a relation that is nearly linear, and does not extrapolate a trend.
The ensemble is about as accurate as the better of the two, and its weights also
calibrate the probabilities.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from threadpoolctl import threadpool_limits

from skdeep._preprocessing.arrays import iter_blocks, to_dense
from skdeep._preprocessing.dataset import Dataset
from skdeep._typing import Matrix

_MAX_ROW_COUNT, _MAX_DENSE_ENTRIES, _MAX_GRAM_SIZE = 50_000, 10_000_000, 2000
_RIDGE_PENALTIES = np.logspace(-3, 5, 17)
# The weights of the network and the linear model, without validation rows.
_UNVALIDATED_WEIGHTS = np.array([0.4, 0.6])
# A few validation rows that are all classified correctly are weak evidence for the
# network, so a quadratic penalty, in nats, shrinks the weights toward these.
_PRIOR_WEIGHTS, _STACKING_PENALTY = np.array([0.05, 0.95]), 4.0


class LinearModel(NamedTuple):
    """``intercept + visible @ coef``."""

    coef: np.ndarray
    intercept: np.ndarray

    def predict(self, dataset: Dataset) -> np.ndarray:
        blocks = (
            dataset.select(np.arange(block.start, block.stop)).encode_on_host()
            for block in iter_blocks(len(dataset), dataset.width)
        )
        with threadpool_limits(1):  # for the same order of summation on any machine
            return np.vstack([rows @ self.coef for rows in blocks]) + self.intercept


def _read_subsample(
    dataset: Dataset, max_count: int = _MAX_ROW_COUNT
) -> tuple[Matrix, np.ndarray, np.ndarray | None]:
    """Return the inputs, targets and weights of as many rows as are fast to solve."""
    if isinstance(dataset.subsample(1).encode_on_host(), np.ndarray):
        max_count = min(max_count, _MAX_DENSE_ENTRIES // dataset.width + 2)
    dataset = dataset.subsample(max_count)
    X = dataset.encode_on_host()
    if len(dataset) * dataset.width <= _MAX_DENSE_ENTRIES:
        X = to_dense(X)  # so that sparse and dense input give the same result
    return X, dataset.row_targets, dataset.row_weights


def fit_logistic_regression(dataset: Dataset) -> LinearModel:
    """Fit one-hot targets. A class without rows gets a small, constant probability."""
    X, targets, weights = _read_subsample(dataset)
    coef = np.zeros((dataset.width, targets.shape[1]))
    intercept = np.full(targets.shape[1], -np.log(2 * len(targets)))
    present = np.flatnonzero(targets.any(axis=0))
    intercept[present] = 0
    if len(present) > 1:
        with threadpool_limits(1), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = LogisticRegression().fit(X, targets.argmax(axis=1), weights)
        scored = present[-len(model.coef_) :]  # of two classes, only the second
        coef[:, scored], intercept[scored] = model.coef_.T, model.intercept_
    return LinearModel(coef, intercept)


def fit_ridge_regression(dataset: Dataset) -> LinearModel:
    """Fit each output on the rows where it is observed."""
    is_wide = dataset.width > _MAX_GRAM_SIZE
    X, targets, weights = _read_subsample(
        dataset, _MAX_GRAM_SIZE if is_wide else _MAX_ROW_COUNT
    )
    coef = np.zeros((dataset.width, targets.shape[1]))
    intercept = np.zeros(targets.shape[1])
    masks, mask_indices = np.unique(np.isfinite(targets), axis=1, return_inverse=True)
    for index, rows in enumerate(masks.T):
        if rows.sum() < 3:
            continue
        outputs = mask_indices == index
        model = RidgeCV(_RIDGE_PENALTIES, alpha_per_target=True)
        row_weights = None if weights is None else weights[rows]
        with threadpool_limits(1):
            model.fit(X[rows], targets[rows][:, outputs], row_weights)
        coef[:, outputs] = model.coef_.reshape(-1, dataset.width).T
        intercept[outputs] = model.intercept_
    return LinearModel(coef, intercept)


def fit_logit_weights(
    logits: list[np.ndarray], validation: Dataset | None
) -> np.ndarray:
    """Return the weights of the network's and the linear model's ``logits``."""
    if validation is None:
        return _UNVALIDATED_WEIGHTS
    stacked, targets = np.array(logits, float), validation.row_targets
    row_weights = _get_weight_column(validation)

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(np.einsum("k,kij", weights, stacked), axis=1)
        errors = row_weights * (np.exp(log_probabilities) - targets)
        deviation = weights - _PRIOR_WEIGHTS
        penalty = _STACKING_PENALTY * deviation @ deviation
        gradient = 2 * _STACKING_PENALTY * deviation + np.einsum(
            "ij,kij", errors, stacked
        )
        return penalty - np.sum(row_weights * targets * log_probabilities), gradient

    return minimize(compute_loss, _PRIOR_WEIGHTS, jac=True, bounds=[(0, None)] * 2).x


def fit_residual_weight(predictions: np.ndarray, validation: Dataset) -> float:
    """Return the least-squares weight, in [0, 1], of the predicted residuals."""
    weights, residuals = _get_weight_column(validation), validation.row_targets
    is_observed = np.isfinite(residuals)
    covariance = np.sum(weights * predictions * residuals, where=is_observed)
    variance = np.sum(weights * predictions**2, where=is_observed)
    return float(np.clip(covariance / (variance + 1e-30), 0, 1))


def _get_weight_column(dataset: Dataset) -> np.ndarray | int:
    return 1 if dataset.row_weights is None else dataset.row_weights[:, None]
