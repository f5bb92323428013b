"""Estimate how many leading kernel components are informative about the targets."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

_SIGNIFICANCE_LEVEL = 0.002
# Relative residuals below the accuracy of the curves are treated as zero.
_MIN_RESIDUAL = 1e-6


class NullDistribution:
    """The explained fraction of the centered ``targets`` under row permutations.

    A fraction p of the components explains p on average. For Gaussian targets this is
    a beta distribution, whose variance is increased here for rare classes and outliers.
    With ``weights``, d components explain at most the share of the d heaviest rows.
    """

    def __init__(
        self, targets: NDArray, n_kernels: int, weights: NDArray | None
    ) -> None:
        self.n_rows, self._n_kernels = len(targets), n_kernels
        self._weights = (
            np.ones(self.n_rows) if weights is None else np.sort(weights)[::-1]
        )
        row_energies = np.einsum("ij,ij->i", targets, targets)
        energy = row_energies.sum()
        variance = 2 * np.sum((targets.T @ targets / energy) ** 2) / self.n_rows
        # With a small bandwidth, one component can explain all the energy of one row.
        excess_variance = np.sum((row_energies / energy) ** 2) - 1 / self.n_rows
        self._concentration = 1 / (variance + max(excess_variance, 0))

    def is_significant(self, curve: NDArray, start: int = 0) -> bool:
        """Whether an in-sample curve decreases significantly after index ``start``."""
        n_remaining = self.n_rows - 1 - start
        residuals = curve[start + 1 :][: n_remaining // 2]
        if not len(residuals) or curve[start] < _MIN_RESIDUAL:
            return False
        shares = np.cumsum(self._weights[start:-1])
        fractions = shares[: len(residuals)] / shares[-1]
        concentration = self._concentration * n_remaining / self.n_rows
        a, b = concentration * (1 - fractions), concentration * fractions
        p_value = betainc(a, b, (residuals / curve[start]).clip(0, 1)).min()
        # Bonferroni correction: one test for each kernel and each doubling of d.
        p_value = p_value * self._n_kernels * np.log2(2 * len(residuals))
        return bool(p_value < _SIGNIFICANCE_LEVEL)


def estimate_relevant_dimensions(
    curves: NDArray, signals: NDArray, null: NullDistribution, *, leave_one_out: bool
) -> tuple[NDArray, NDArray]:
    """Return each layer's relevant dimension, and whether it is only a lower bound.

    ``signals`` holds the in-sample curves of the centered targets.
    """
    dimensions, is_capped = np.zeros(len(curves), int), np.zeros(len(curves), bool)
    curves = curves if leave_one_out else curves[:, : null.n_rows // 2 + 1]
    limit = curves.shape[1] - 1
    for layer, (curve, signal) in enumerate(zip(curves, signals, strict=True)):
        if not null.is_significant(signal):
            continue
        if leave_one_out:
            dimension = int(np.argmin(curve.round(9)))
        else:
            dimension = _fit_two_component_model(curve, null.n_rows)
        # If the search was truncated, signal in its second half may extend beyond it.
        is_truncated, start = limit < null.n_rows // 2, max(dimension, limit // 2)
        has_more_signal = is_truncated and null.is_significant(signal, start)
        dimensions[layer] = dimension
        is_capped[layer] = dimension == limit or has_more_signal
    return dimensions, is_capped


def _fit_two_component_model(curve: NDArray, n_rows: int) -> int:
    """Return the maximum-likelihood split into signal and noise of smaller variance."""
    counts = np.arange(1, len(curve))
    residuals = curve[1:].clip(_MIN_RESIDUAL, 1 - _MIN_RESIDUAL)
    signal, noise = (1 - residuals) / counts, residuals / (n_rows - counts)
    deviance = counts * np.log(signal) + (n_rows - counts) * np.log(noise)
    return int(counts[np.argmin(np.where(signal > noise, deviance, np.inf))])
