"""Compute the error curves of one layer under one kernel: a parallel task."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skdeep.analysis import _kernels
from skdeep.analysis._eigensolvers import dense, lanczos
from skdeep.analysis._eigensolvers.dense import Spectrum
from skdeep.analysis._memory import check_full_decomposition
from skdeep.analysis._metrics import error_curves
from skdeep.analysis._wide_layers import compute_row_ids

# Kinds of target. SIGNAL is the centered y, always scored in sample: the significance
# test requires that curve when the PREDICTION curve is uncentered or leave-one-out.
PREDICTION, RECONSTRUCTION, SIGNAL = "prediction", "reconstruction", "signal"

# Leave-one-out residuals divide by one minus the leverage, which amplifies rounding.
_MAX_FLOAT32_LEVERAGE = 0.9
_CURVE_TOLERANCE = 1e-3
# Relative eigenvalues of a linear kernel below this are set to zero. Rounding error
# produces them in a rank-deficient float32 layer, such as the output of a LayerNorm.
_MIN_LINEAR_EIGENVALUE = 1e-12

# A kernel's bandwidth, and its error curve for each kind of target.
type KernelResult = tuple[float, dict[str, NDArray]]


class Config(NamedTuple):
    """The resolved parameters; a quantile of None denotes the linear kernel."""

    quantiles: tuple[float | None, ...]
    center: bool
    leave_one_out: bool
    n_components: int
    device: str
    n_jobs: int | None

    @classmethod
    def from_analyzer(cls, analyzer: Any, n_rows: int) -> Self:
        grids: dict = {"linear": [None], "rbf": list(map(float, analyzer.quantiles))}
        return cls(
            quantiles=tuple(q for kernel in analyzer.kernels for q in grids[kernel]),
            center=bool(analyzer.center),
            leave_one_out=bool(analyzer.leave_one_out),
            n_components=min(n_rows, analyzer.max_components or n_rows),
            device=analyzer.device,
            n_jobs=analyzer.n_jobs,
        )


class LayerProblem:
    """A layer and its targets, with the pairwise distances that its kernels share.

    ``weights`` are None or have mean 1, and the targets are already weighted.
    """

    def __init__(
        self,
        features: NDArray,
        targets: Mapping[str, NDArray],
        weights: NDArray | None,
        config: Config,
    ) -> None:
        self.config = config
        stacked = np.hstack(list(targets.values()))
        # Sorting the rows by value makes rounding independent of the input order.
        row_ids = compute_row_ids(features)
        has_duplicates = row_ids.max() + 1 < len(features)
        order = np.lexsort([*(stacked.T[::-1] if has_duplicates else ()), row_ids])
        self.features = features[order].astype(np.float64, copy=False)
        self.targets, self.row_ids = stacked[order], row_ids[order]
        self.weights = None if weights is None else weights[order]
        self.max_rank = int(row_ids.max()) + 1 - config.center
        self.target_columns: dict[str, slice] = {}
        start = 0
        for kind, target in targets.items():
            self.target_columns[kind] = slice(start, start + target.shape[1])
            start += target.shape[1]
        self.uses_lanczos = lanczos.is_lanczos_faster(config.n_components, len(order))
        if quantiles := [q for q in config.quantiles if q is not None]:
            self.scale = _kernels.rescale(self.features, center=True)[1]
            # With many rows, halving the memory outweighs a rare float64 recomputation.
            self.distances = [
                panel.astype(np.float32) if self.uses_lanczos else panel
                for panel in _kernels.iter_distance_panels(self.features, self.row_ids)
            ]
            sigmas = (
                _kernels.compute_bandwidths(self.distances, quantiles)
                if self.weights is None
                else _kernels.compute_weighted_bandwidths(
                    self.distances, quantiles, self.weights
                )
            )
            self.sigmas = dict(zip(quantiles, sigmas.tolist(), strict=True))

    def solve(self, quantile: float | None) -> KernelResult:
        """Return the bandwidth and the error curves of the kernel at ``quantile``."""
        spectrum = next(filter(self._is_accurate, self._iter_spectra(quantile)))
        if quantile is None:
            eigenvalues = spectrum.eigenvalues
            eigenvalues[eigenvalues < _MIN_LINEAR_EIGENVALUE * eigenvalues[0]] = 0
        sigma = np.nan if quantile is None else self.sigmas[quantile] * self.scale
        return sigma, {k: self._compute_curve(spectrum, k) for k in self.target_columns}

    def _iter_spectra(self, quantile: float | None) -> Iterator[Spectrum]:
        """Yield the kernel's spectrum from increasingly slow and accurate solvers."""
        config, targets, (n_rows, width) = (
            self.config,
            self.targets,
            self.features.shape,
        )
        options = config.device, config.leave_one_out
        if quantile is None and 2 * width <= n_rows:
            yield dense.solve_low_rank(self._weight_features(), targets, *options)
            return
        # In float32, a linear kernel's null space is indistinguishable from rounding.
        dtypes = [np.float64] if quantile is None else [np.float32, np.float64]
        if self.uses_lanczos:
            for dtype in dtypes:
                if spectrum := lanczos.solve_leading(
                    self._build_kernel(quantile, dtype),
                    targets,
                    config.n_components,
                    config.device,
                ):
                    yield spectrum
            check_full_decomposition(n_rows)
        if self.uses_lanczos or not dense.uses_householder_solver(n_rows, *options):
            dtypes = [np.float64]
        for dtype in dtypes:
            yield dense.solve_full(
                self._build_kernel(quantile, dtype), targets, *options
            )

    def _weight_features(self) -> NDArray:
        return _kernels.weight_rows(
            self.features, self.weights, center=self.config.center
        )

    def _build_kernel(self, quantile: float | None, dtype: DTypeLike) -> list[NDArray]:
        if quantile is None:
            return list(_kernels.iter_gram_panels(self._weight_features()))
        distances: Iterable[NDArray] = self.distances
        if not np.can_cast(dtype, self.distances[0].dtype):
            distances = _kernels.iter_distance_panels(self.features, self.row_ids)
        sigma = self.sigmas[quantile]
        kernel = [_kernels.compute_rbf(panel, sigma, dtype) for panel in distances]
        if self.config.center:
            _kernels.center_kernel(kernel, self.weights)
        if self.weights is not None:
            _kernels.weight_kernel(kernel, self.weights)
        return kernel

    def _find_tie_boundaries(self, spectrum: Spectrum) -> NDArray:
        eigenvalues = spectrum.eigenvalues.astype(np.float64)
        tolerances = dense.compute_tie_tolerance(eigenvalues, len(self.features))
        return error_curves.find_tie_boundaries(eigenvalues, tolerances, self.max_rank)

    def _is_accurate(self, spectrum: Spectrum) -> bool:
        """Whether the rounding error of every curve is within _CURVE_TOLERANCE."""
        eigenvalues, coordinates, eigenvectors = spectrum
        if eigenvalues.dtype == np.float64:
            return True
        rank = self._find_tie_boundaries(spectrum)[-1]
        if self.config.leave_one_out and eigenvectors is not None:
            leverages = np.sum(eigenvectors[:, :rank] ** 2, axis=1)
            if leverages.max() > _MAX_FLOAT32_LEVERAGE:
                return False
        return all(
            error_curves.estimate_rounding_error(
                coordinates[:, columns], self.targets[:, columns], eigenvalues[:rank]
            )
            <= _CURVE_TOLERANCE
            for columns in self.target_columns.values()
        )

    def _compute_curve(self, spectrum: Spectrum, kind: str) -> NDArray:
        config, columns = self.config, self.target_columns[kind]
        coordinates, targets = (
            spectrum.coordinates[:, columns],
            self.targets[:, columns],
        )
        if not targets.any():
            # A constant input has zero reconstruction error for every d >= 1.
            return np.eye(1, config.n_components + 1)[0]
        boundaries = self._find_tie_boundaries(spectrum)
        arguments = coordinates, targets, boundaries, config.n_components
        if (
            config.leave_one_out
            and spectrum.eigenvectors is not None
            and kind != SIGNAL
        ):
            weights = 1 if self.weights is None else self.weights
            mean_leverage = config.center * weights / len(targets)
            return error_curves.compute_leave_one_out_curve(
                spectrum.eigenvectors, *arguments, mean_leverage
            )
        return error_curves.compute_in_sample_curve(*arguments)
