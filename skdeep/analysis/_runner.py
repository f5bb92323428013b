"""Run one analysis: draw the subsamples and compute every metric of their layers."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skdeep._backends.devices import get_torch_device
from skdeep._base.callbacks import CallbackDispatcher
from skdeep._typing import Attributes, Matrix
from skdeep.analysis import _parallel, _targets
from skdeep.analysis._arrays import select_rows, to_matrices, validate_layer
from skdeep.analysis._extraction.layers import INPUT, Layers
from skdeep.analysis._layer_problem import PREDICTION, RECONSTRUCTION, SIGNAL, Config
from skdeep.analysis._memory import MemoryEstimate
from skdeep.analysis._metrics import dimensionality
from skdeep.analysis._metrics.linear_probe import MAX_PROBE_ROWS, compute_probe_error
from skdeep.analysis._metrics.relevant_dimension import NullDistribution
from skdeep.analysis._metrics.similarity import compute_alignment_matrix
from skdeep.analysis._results import AnalysisResults
from skdeep.analysis._sampling import draw_stratified_subsamples
from skdeep.analysis._wide_layers import reduce_width

# Maps row indices to their layers and their reconstruction target.
type LayerExtractor = Callable[[NDArray], tuple[Layers, Matrix | None]]


class AnalysisRunner:
    """A single analysis with an analyzer's parameters.

    The constructor rejects an infeasible analysis before any model is trained.
    ``default_target_type`` resolves ``target_type="auto"``; None infers it from y.
    ``hold_out`` scores at most half of the rows, and reserves the rest for training.
    Rows with zero ``weights`` are never scored.
    """

    def __init__(
        self,
        analyzer: Any,
        n_rows: int,
        y: ArrayLike | None,
        weights: NDArray | None,
        default_target_type: str | None,
        seed: int,
        hold_out: bool = False,
    ) -> None:
        self._weights = np.ones(n_rows) if weights is None else weights
        scored = np.flatnonzero(self._weights)
        n_available = len(scored) // 2 if hold_out else len(scored)
        if n_available < 2:
            raise ValueError(
                f"The analysis requires at least {4 if hold_out else 2} rows, "
                f"got n_samples = {len(scored)}."
            )
        if analyzer.device != "cpu":
            get_torch_device(analyzer.device)
        size = min(n_available, analyzer.max_samples or n_available)
        self._config, self._seed = Config.from_analyzer(analyzer, size), seed
        _parallel.plan_threads(
            MemoryEstimate(size, self._config.n_components), self._config
        )
        self._y: NDArray | None = None
        self._target_type: Any = None
        self._untyped_y: ArrayLike | None = None  # y, until the layers confirm its type
        if y is not None:
            self._y = _targets.validate_targets(y, n_rows)
            self._target_type = analyzer.target_type
            if self._target_type == "auto":
                self._target_type = default_target_type
            if self._target_type is None:
                self._target_type = _targets.infer_target_type(y, self._y)
                self._untyped_y = y if self._target_type == "classes" else None
        draw = partial(draw_stratified_subsamples, y=self._y, seed=seed)
        self.training_indices = np.arange(n_rows)
        if hold_out:
            (scored,) = draw(scored, min(n_available, size * analyzer.n_repeats))
            self.training_indices = np.delete(self.training_indices, scored)
        self.subsamples = draw(scored, size, n_repeats=analyzer.n_repeats)
        self._results = AnalysisResults(self._config)

    def run(
        self, extract: LayerExtractor, callbacks: CallbackDispatcher | None = None
    ) -> Attributes:
        """Return the analyzer's fitted attributes."""
        peak_bytes = [
            self._analyze(rows, extract, callbacks) for rows in self.subsamples
        ]
        return self._results.to_attributes() | {
            "sample_indices_": self.subsamples,
            "target_type_": self._target_type,
            "memory_estimate_": max(peak_bytes),
        }

    def _analyze(
        self,
        rows: NDArray,
        extract: LayerExtractor,
        callbacks: CallbackDispatcher | None,
    ) -> int:
        """Record the metrics of one subsample, and return its estimated peak memory."""
        config, results = self._config, self._results
        y = None if self._y is None else self._y[rows]
        weights = self._weights[rows] / self._weights[rows].mean()
        unequal_weights = weights if np.ptp(weights) else None
        named_layers, X = extract(rows)
        named_layers = to_matrices(named_layers, len(rows))
        results.layer_names = list(named_layers)
        self.layer_widths = [layer.shape[1] for layer in named_layers.values()]
        layers = [validate_layer(name, layer) for name, layer in named_layers.items()]
        targets = {}
        if y is not None:
            if self._untyped_y is not None:
                self._target_type = _targets.revise_target_type(
                    self._untyped_y, y, layers
                )
                self._untyped_y = None
            targets = self._build_prediction_targets(y, unequal_weights)
        estimate = MemoryEstimate.from_layers(layers, targets, X, config.n_components)
        n_threads, peak_bytes = _parallel.plan_threads(estimate, config)
        reduced = [reduce_width(layer, center=config.center) for layer in layers]
        if X is not None:
            inputs = reduced[0]
            if results.layer_names[0] != INPUT:
                inputs = reduce_width(validate_layer(INPUT, X), center=config.center)
            targets[RECONSTRUCTION] = _targets.normalize_targets(
                inputs, unequal_weights, center=config.center
            )
        with _parallel.create_thread_pool(n_threads) as pool:
            # The pool runs the probes while this thread computes the first distances.
            probe_errors = (
                () if y is None else self._submit_probes(layers, y, weights, pool)
            )
            dimensions = (pool.map if pool else map)(self._measure_dimensions, reduced)
            solved = _parallel.solve_kernels(
                reduced, targets, unequal_weights, config, pool
            )
            if callbacks:
                n_tasks = len(layers) * len(config.quantiles)
                solved = callbacks.iter_subtasks("subsample", "kernel", solved, n_tasks)
            results.kernel_results += solved
            results.probe_errors.append(list(probe_errors))
            results.dimensions.append(list(dimensions))
        results.similarities.append(compute_alignment_matrix(reduced))
        return peak_bytes

    def _build_prediction_targets(
        self, y: NDArray, weights: NDArray | None
    ) -> dict[str, NDArray]:
        config, encoded = self._config, _targets.encode_targets(y, self._target_type)
        centered = _targets.normalize_targets(encoded, weights, center=True)
        if not centered.any():
            raise ValueError(
                f"y is constant (one class or one value) in the {len(y)} analyzed "
                "rows, so the prediction error is undefined."
            )
        self._results.null = NullDistribution(centered, len(config.quantiles), weights)
        if config.center and not config.leave_one_out:
            return {PREDICTION: centered}
        prediction = _targets.normalize_targets(encoded, weights, center=config.center)
        return {PREDICTION: prediction, SIGNAL: centered}

    def _measure_dimensions(self, layer: NDArray) -> tuple[float, float]:
        (rows,) = draw_stratified_subsamples(
            np.arange(len(layer)), MAX_PROBE_ROWS, None, self._seed
        )
        layer = select_rows(layer, rows)
        return (
            dimensionality.compute_effective_rank(layer, center=self._config.center),
            dimensionality.estimate_intrinsic_dimension(layer),
        )

    def _submit_probes(
        self,
        layers: Sequence[Matrix],
        y: NDArray,
        weights: NDArray,
        pool: Executor | None,
    ) -> Iterator[float]:
        (rows,) = draw_stratified_subsamples(
            np.arange(len(y)), MAX_PROBE_ROWS, y, self._seed
        )
        probe = partial(
            compute_probe_error,
            indices=rows,
            targets=_targets.encode_targets(y[rows], self._target_type),
            weights=weights[rows],
            is_classification=self._target_type == "classes" and y.shape[1] == 1,
        )
        return pool.map(probe, layers) if pool else map(probe, layers)
