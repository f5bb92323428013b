"""Benchmark the layer-wise analyzer against two baselines, and on large layers."""

from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import KernelPCA
from sklearn.metrics import euclidean_distances
from sklearn.preprocessing import KernelCenterer

from benchmarks import command, datasets
from benchmarks.measurement import measure_interleaved, measure_time_and_memory
from skdeep.analysis import LayerwiseKernelAnalyzer

QUANTILES = LayerwiseKernelAnalyzer().quantiles


def digits(
    data_directory: datasets.DataDirectory, n_rows: int
) -> tuple[NDArray, NDArray]:
    """Return the first binarized MNIST digits and their labels."""
    X, y, _, _ = datasets.load_binary_mnist(data_directory, n_rows)
    return X.astype(float), y


def analyzer(X: NDArray, y: NDArray, **params: Any) -> NDArray:
    """Return the prediction and reconstruction curves of the layer X."""
    fitted = LayerwiseKernelAnalyzer(**params).fit(X, y)
    return np.vstack([fitted.prediction_errors_, fitted.reconstruction_errors_])


def kernel_pca_sweep(X: NDArray, y: NDArray) -> NDArray:
    """Return both curves from one ``KernelPCA`` for each kernel."""
    models = [KernelPCA(kernel="linear")] + [
        KernelPCA(kernel="rbf", gamma=gamma)
        for gamma in _compute_gammas(euclidean_distances(X, squared=True))
    ]
    return np.min(
        [_compute_curves(model.fit(X).eigenvectors_, X, y) for model in models], 0
    )


def eigh_loop(X: NDArray, y: NDArray) -> NDArray:
    """Return both curves from shared distances and ``eigh`` in float64."""
    distances = euclidean_distances(X, squared=True)
    curves = []
    for gamma in [None, *_compute_gammas(distances)]:
        kernel = X @ X.T if gamma is None else np.exp(-gamma * distances)
        values, vectors = np.linalg.eigh(KernelCenterer().fit_transform(kernel))
        curves.append(
            _compute_curves(vectors[:, values > 1e-12 * values[-1]][:, ::-1], X, y)
        )
    return np.min(curves, axis=0)


def _compute_gammas(squared_distances: NDArray) -> NDArray:
    pairs = squared_distances[np.triu(squared_distances > 0, 1)]
    return 0.5 / np.quantile(np.sqrt(pairs), QUANTILES) ** 2


def _compute_curves(vectors: NDArray, X: NDArray, y: NDArray) -> list[NDArray]:
    """Return both curves, interpolated linearly across the null space."""
    curves = []
    for targets in (np.eye(10)[y], X):
        targets = targets - targets.mean(axis=0)
        energies = ((vectors.T @ targets) ** 2).sum(axis=1) / (targets**2).sum()
        residuals = 1 - np.cumsum([0, *energies])
        sizes = [*range(len(residuals)), len(X)]
        curves.append(np.interp(np.arange(len(X) + 1), sizes, [*residuals, 0]))
    return curves


def benchmark_speed(options: Namespace) -> None:
    """Print the speedup over both baselines for one layer of 2500 rows."""
    X, y = digits(options.data, 100 if options.quick else 2500)
    baselines = {"KernelPCA sweep": kernel_pca_sweep, "float64 eigh loop": eigh_loop}
    methods = {name: partial(sweep, X, y) for name, sweep in baselines.items()} | {
        "analyzer": partial(analyzer, X, y),
        "KernelPCA sweep, float32": partial(kernel_pca_sweep, X.astype(np.float32), y),
    }
    analyzer(*digits(options.data, 800), quantiles=[0.1])  # loads the compiled solver
    runs = measure_interleaved(methods, options.runs, max_repeated_seconds=np.inf)
    command.print_header(
        f"{len(X)} digits, 10 kernels, both curves; medians of {options.runs} runs.",
        *("Method", "Seconds", "Speedup over KernelPCA", "Speedup over eigh"),
        "Maximum error",
    )
    for name, run in runs.items():
        ratios = (
            f"{runs[baseline].seconds / run.seconds:.1f}x" for baseline in baselines
        )
        error = np.abs(run.result - runs["float64 eigh loop"].result).max()
        command.print_row(name, f"{run.seconds:.2f}", *ratios, f"{error:.0e}")


def benchmark_size(options: Namespace) -> None:
    """Print the time and the peak memory for one layer of 20,000 rows."""
    n_rows = 500 if options.quick else 20_000
    _measure_in_subprocess(
        partial(digits, options.data, n_rows), max_samples=None, max_components=100
    )


def benchmark_width(options: Namespace) -> None:
    """Print the time and the peak memory for one layer of 100,000 columns."""
    _measure_in_subprocess(
        partial(_load_random_features, options.data, 50 if options.quick else 1000)
    )


def _load_random_features(
    data_directory: datasets.DataDirectory, n_rows: int
) -> tuple[NDArray, NDArray]:
    X, y = digits(data_directory, n_rows)
    weights = np.random.default_rng(0).standard_normal((784, 100_000), np.float32)
    return (X.astype(np.float32) @ weights).clip(0), y


def _measure_in_subprocess(
    load: Callable[[], tuple[NDArray, NDArray]], **params: Any
) -> None:
    # A new process isolates the peak memory of this analysis.
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        print(pool.submit(_measure_fit, load, params).result())


def _measure_fit(
    load: Callable[[], tuple[NDArray, NDArray]], params: dict[str, Any]
) -> str:
    X, y = load()
    run = measure_time_and_memory(LayerwiseKernelAnalyzer(**params).fit, X, y)
    return (
        f"\n{X.shape[0]:,} x {X.shape[1]:,}, 10 kernels, {params or 'defaults'}: "
        f"{run.seconds:.0f} s and {(run.megabytes * 1e6 + X.nbytes) / 1e9:.2f} GB with "
        f"the layer; the estimate was {run.result.memory_estimate_ / 1e9:.2f} GB."
    )


def main() -> None:
    """Run the benchmarks that --only selects."""
    parts = {"speed": benchmark_speed, "size": benchmark_size, "width": benchmark_width}
    parser = command.build_parser(__doc__, parts)
    parser.add_argument("--runs", type=int, default=3, help="runs of each method")
    options = parser.parse_args()
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    main()
