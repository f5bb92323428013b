"""Statistics of a subsample of the rows, for initial values and for defaults."""

from copy import replace
from typing import NamedTuple

import numpy as np

from skdeep._backends import Array, Backend
from skdeep._preprocessing.arrays import get_block_height
from skdeep._preprocessing.dataset import Batch, Dataset
from skdeep._training.preconditioner import refine_directions
from skdeep.units._base import Units, compute_mean_squares

_SAMPLE_SIZE, _MAX_EIGENVALUE_COUNT, _ROWS_PER_EIGENVALUE = 200, 13, 16
_NOISE_TO_SIGNAL, _MAX_AUTO_TRIAL_COUNT = 1 / 6, 16


class DataStatistics(NamedTuple):
    row_count: int
    distinct_count: float  # in `partial_fit`, over all chunks; otherwise `row_count`
    variance: float  # summed over independent units with the columns' means
    top_eigenvalues: np.ndarray  # of the covariance matrix
    binarization_variance: (
        float  # the part of `variance` from sampling fractional values
    )
    # The off-diagonal fraction of the squared Frobenius norm of the covariance matrix.
    redundancy: float = 0.0
    observed_fraction: float = 1.0


def compute_smoothed_mean(dataset: Dataset, of_targets: bool = False) -> Array:
    """Return the column means of the observed entries, with one pseudo-row.

    The pseudo-row holds the overall mean, and keeps constant columns off 0 and 1.
    """
    backend, xp = dataset.backend, dataset.backend.xp

    def sum_and_count(batch: Batch) -> Array:
        values = batch.targets if of_targets else batch.values
        is_observed = ~xp.isnan(values)
        terms = xp.where(is_observed, values, 0.0), backend.cast(is_observed)
        return xp.stack([xp.sum(batch.apply_weights(term), axis=0) for term in terms])

    blocks = xp.stack([*map(sum_and_count, dataset.iter_blocks())])
    totals, counts = xp.sum(blocks, axis=0)
    overall_mean = (xp.sum(totals) + 0.5) / (xp.sum(counts) + 1)
    return (totals + overall_mean) / (counts + 1)


def compute_total_variance(backend: Backend, units: Units, means: Array) -> float:
    """Return the variance of one trial, summed over independent units."""
    variances = backend.to_numpy(units.variance(backend, means))
    return units.trial_count * float(np.sum(variances))


def _subsample(dataset: Dataset) -> Dataset:
    """Return the rows to measure: fewer if they are wide, which bounds the memory."""
    return dataset.subsample(min(_SAMPLE_SIZE, get_block_height(dataset.width)))


def _read_sample(dataset: Dataset) -> Array:
    sample = _subsample(dataset)
    return sample.read_batch(np.arange(len(sample))).values


def estimate_binarization_variance(dataset: Dataset, units: Units) -> float:
    """Return the total variance of one trial that training samples for a data row."""
    backend, values = dataset.backend, _read_sample(dataset)
    backend.seed(0)
    noise = units.sample_data(backend, values) - values
    variance = float(backend.xp.mean(compute_mean_squares(backend, noise)))
    return units.trial_count * values.shape[1] * variance


def _estimate_redundancy(gram: np.ndarray, variances: np.ndarray) -> float:
    # Inner products of different rows estimate the squared norm without bias.
    squares, row_count = gram**2, len(gram)
    total = (squares.sum() - squares.trace()) / max(row_count * (row_count - 1), 1)
    diagonal = np.sum(variances.astype(float) ** 2)
    return float(1 - diagonal / total) if total > diagonal else 0.0


def compute_statistics(dataset: Dataset, units: Units) -> DataStatistics:
    backend, xp = dataset.backend, dataset.backend.xp
    means, values = compute_smoothed_mean(_subsample(dataset)), _read_sample(dataset)
    states = xp.where(xp.isnan(values), means, values)
    centered = states - xp.mean(states, axis=0)
    gram = backend.to_numpy(backend.affine(centered, centered.T)).astype(float)
    variances = backend.to_numpy(xp.mean(centered * centered, axis=0))
    # With few rows, further eigenvalues would be sampling noise.
    count = min(_MAX_EIGENVALUE_COUNT, 1 + len(dataset) // _ROWS_PER_EIGENVALUE)
    backend.seed(0)
    directions = backend.normal(min(count, dataset.width), dataset.width)
    _, eigenvalues = refine_directions(backend, directions, centered, 3)
    return DataStatistics(
        row_count=len(dataset),
        distinct_count=len(dataset),
        variance=compute_total_variance(backend, units, means),
        top_eigenvalues=backend.to_numpy(eigenvalues),
        binarization_variance=estimate_binarization_variance(dataset, units),
        redundancy=_estimate_redundancy(gram, variances),
        observed_fraction=float(xp.mean(backend.cast(values == values))),
    )


def estimate_trial_count(dataset: Dataset) -> int:
    """Return the number of Bernoulli trials that preserves fractional values.

    The variance of the trials' mean is then at most about `_NOISE_TO_SIGNAL` times the
    variance between rows.
    """
    backend, xp = dataset.backend, dataset.backend.xp
    sample = replace(_subsample(dataset), weights=None)

    def compute_noise(batch: Batch) -> Array:
        return compute_mean_squares(backend, xp.sqrt(batch.values * (1 - batch.values)))

    if not (noise := sample.compute_average(compute_noise)):
        return 1
    # Smoothed means keep the variance positive for a first chunk of one row.
    means = compute_smoothed_mean(sample)
    signal = sample.compute_average(
        lambda batch: compute_mean_squares(backend, batch.values - means)
    )
    ratio = noise / (signal + 1e-12)
    return int(np.clip(ratio / _NOISE_TO_SIGNAL, 1, _MAX_AUTO_TRIAL_COUNT))
