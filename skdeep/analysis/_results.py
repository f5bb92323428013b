"""Aggregate the metrics of all subsamples into the analyzer's fitted attributes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skdeep._typing import Attributes
from skdeep.analysis import _layer_problem as problem
from skdeep.analysis._layer_problem import PREDICTION, RECONSTRUCTION, SIGNAL
from skdeep.analysis._metrics import relevant_dimension

# Probe errors that agree to this many decimals are tied, and the AUC breaks the tie.
_PROBE_DECIMALS = 6


class AnalysisResults:
    """The metrics recorded so far, ordered by subsample, then layer, then kernel."""

    def __init__(self, config: problem.Config) -> None:
        self._config = config
        self.layer_names: list[str] = []
        self.kernel_results: list[problem.KernelResult] = []
        self.probe_errors: list[list[float]] = []
        self.similarities: list[NDArray] = []
        # For each layer, its effective rank and its intrinsic dimension.
        self.dimensions: list[list[tuple[float, float]]] = []
        self.null: relevant_dimension.NullDistribution | None = None  # None without y

    def to_attributes(self) -> Attributes:
        names, quantiles = self.layer_names, self._config.quantiles
        shape = len(names), len(quantiles)
        sigmas, curves = zip(*self.kernel_results, strict=True)
        # Axes: subsample, layer, kernel, number of components.
        errors = {
            kind: np.reshape([each[kind] for each in curves], (-1, *shape, len(first)))
            for kind, first in curves[0].items()
        }
        grid = [
            {"kernel": "linear", "quantile": None, "sigma": None}
            if quantile is None
            else {"kernel": "rbf", "quantile": quantile, "sigma": float(sigma)}
            for layer_sigmas in np.reshape(sigmas, (-1, *shape)).mean(axis=0)
            for quantile, sigma in zip(quantiles, layer_sigmas, strict=True)
        ]
        table = {
            "layer": np.repeat(np.arange(len(names)), len(quantiles)),
            "layer_name": np.repeat(names, len(quantiles)),
            "kernel": np.array([params["kernel"] for params in grid]),
            "quantile": np.array([params["quantile"] for params in grid], float),
            "sigma": np.array([params["sigma"] for params in grid], float),
        }
        attributes: dict[str, Any] = {"layer_names_": names, "results_": table}
        for kind in (PREDICTION, RECONSTRUCTION):
            mean_errors = auc = auc_std = None
            table[f"{kind}_auc"] = np.full(len(grid), np.nan)
            if kind in errors:
                table[f"{kind}_auc"] = _compute_auc(errors[kind]).mean(axis=0).ravel()
                lowest = errors[kind].min(axis=2)
                mean_errors = lowest.mean(axis=0)
                auc, auc_std = (
                    _compute_auc(mean_errors),
                    _compute_auc(lowest).std(axis=0),
                )
            attributes[f"{kind}_errors_"] = mean_errors
            attributes[f"{kind}_auc_"] = auc
            attributes[f"{kind}_auc_std_"] = auc_std

        kind = PREDICTION if self.null else RECONSTRUCTION
        best_kernels = table[f"{kind}_auc"].reshape(shape).argmin(axis=1)
        best_indices = np.arange(len(names)) * len(quantiles) + best_kernels
        sort_keys = [attributes[f"{kind}_auc_"]]
        probe_errors = dimensions = is_capped = None
        if self.null:
            probe_errors = np.mean(self.probe_errors, axis=0)
            sort_keys.append(probe_errors.round(_PROBE_DECIMALS))
            dimensions, is_capped = relevant_dimension.estimate_relevant_dimensions(
                attributes["prediction_errors_"],
                errors.get(SIGNAL, errors[PREDICTION]).min(axis=2).mean(axis=0),
                self.null,
                leave_one_out=self._config.leave_one_out,
            )
        effective_ranks, intrinsic_dimensions = np.mean(self.dimensions, axis=0).T
        return attributes | {
            "best_params_": [grid[index] for index in best_indices],
            "probe_error_": probe_errors,
            "best_layer_": int(np.lexsort(sort_keys)[0]),
            "best_score_": float(1 - sort_keys[0].min()),
            "relevant_dimension_": dimensions,
            "relevant_dimension_capped_": is_capped,
            "layer_similarity_": np.mean(self.similarities, axis=0),
            "effective_rank_": effective_ranks,
            "intrinsic_dimension_": intrinsic_dimensions,
        }


def _compute_auc(curves: NDArray) -> NDArray:
    """Return the mean error over d >= 1 (Montavon et al. 2012, equations 3 and 4)."""
    return curves[..., 1:].mean(axis=-1)
