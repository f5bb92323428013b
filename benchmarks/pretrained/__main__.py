"""Evaluate the layer analysis on pretrained networks, which are downloaded."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from time import process_time

import numpy as np
from numpy.typing import NDArray
from scipy.stats import spearmanr
from torch.utils.data import DataLoader

from benchmarks import command
from benchmarks.pretrained import networks, scores, tasks
from skdeep import LayerwiseKernelAnalyzer
from skdeep.analysis._metrics.linear_probe import compute_probe_error

# probe_error_ was designed on these tasks; the others are its test set.
_DEVELOPMENT_TASKS = ("reviews", "courses", "digits", "silhouettes")

type Layers = list[NDArray]


def _iter_network_task_pairs() -> Iterator[tuple[str, str]]:
    yield from (
        (name, task) for name in networks.TEXT_NETWORKS for task in tasks.TEXT_TASKS
    )
    yield from (
        (name, task) for name in networks.VISION_NETWORKS for task in tasks.IMAGE_TASKS
    )


def _collate_batch(name: str, X: NDArray, y: NDArray, rows: list[int]) -> tuple:
    return networks.prepare_inputs(name, X[rows]), y[rows]


def check_extraction(options: Namespace) -> None:
    """Check that each network's curves are invariant to batching and padding."""
    command.print_header(
        "Maximum difference from the prediction curves for a dict of all rows.",
        *("Network", "Blocks", "Manual forward hooks", "Shuffled batches of 7"),
        "Extra left padding",
    )
    for name in networks.TEXT_NETWORKS | networks.VISION_NETWORKS:
        task = "films" if name in networks.TEXT_NETWORKS else "digits"
        X, y = tasks.load_task(task, options.data, 40 if options.quick else 100)
        analyze = partial(
            LayerwiseKernelAnalyzer.from_estimator, networks.load_network(name)
        )
        prepare_inputs = partial(networks.prepare_inputs, name)

        collate = partial(_collate_batch, name, X, y)
        expected = analyze(prepare_inputs(X), y).prediction_errors_
        variants = [
            LayerwiseKernelAnalyzer.from_layers(
                networks.compute_block_means(name, X), y
            ),
            analyze(DataLoader(range(len(X)), 7, shuffle=True, collate_fn=collate)),
        ]
        if name in networks.TEXT_NETWORKS:
            padded = prepare_inputs(X, padding="max_length", padding_side="left")
            variants.append(analyze(padded, y))
        curves = [analyzer.prediction_errors_ for analyzer in variants]
        differences = [
            f"{np.abs(curve - expected[-len(curve) :]).max():.0e}" for curve in curves
        ]
        command.print_row(name, len(expected) - 1, *[*differences, ""][:3])


def _load_layers(options: Namespace, name: str, task: str) -> tuple[Layers, NDArray]:
    """Return a task's layers, cached on disk, and its labels."""
    X, y = tasks.load_task(task, options.data, 150 if options.quick else 1000)
    path = command.get_results_path(options, f"{name.partition('/')[2]}-{task}.npz")
    if not path.exists():
        np.savez(path, *networks.compute_block_means(name, X))
    with np.load(path) as archive:
        return list(archive.values()), y


def _build_scorers(layers: Layers, y: NDArray) -> dict[str, Callable[[], NDArray]]:
    """Return layer scorers (higher is better), starting with the reference probe."""
    rows, one_hot = np.arange(len(y)), 1.0 * (y[:, None] == np.unique(y))

    def map_layers(score: Callable[[NDArray], float]) -> Callable[[], NDArray]:
        return lambda: np.array([score(layer) for layer in layers])

    return {
        "Cross-validated probe": map_layers(
            lambda X: scores.compute_probe_accuracy(X, y)
        ),
        "probe_error_": map_layers(
            lambda X: -compute_probe_error(X, rows, one_hot, is_classification=True)
        ),
        "prediction_auc_": lambda: (
            -LayerwiseKernelAnalyzer.from_layers(layers, y).prediction_auc_
        ),
        "LogME": map_layers(lambda X: scores.compute_logme(X, y)),
        "RankMe": map_layers(scores.compute_rankme),
    }


def compare_rankings(options: Namespace) -> None:
    """Print how well each score ranks the blocks by a linear probe's accuracy."""
    results: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    for name, task in _iter_network_task_pairs():
        layers, y = _load_layers(options, name, task)
        methods, accuracies = _build_scorers(layers, y), None
        if not results:
            command.print_header(
                "Spearman's correlation with the probe's accuracy; points of accuracy "
                "lost by the selected block.",
                *("Network", "Task", "Best accuracy", *methods),
            )
        for method, function in methods.items():
            start = process_time()
            values = function()
            seconds = (process_time() - start) / len(layers)
            accuracies = 100 * values if accuracies is None else accuracies
            regret = accuracies.max() - accuracies[values.argmax()]
            results[method].append(
                (spearmanr(values, accuracies).statistic, regret, seconds)
            )
        cells = ("{:.2f}; {:.1f}".format(*records[-1]) for records in results.values())
        command.print_row(name, task, f"{accuracies.max():.1f}", *cells)
    is_development = np.array(
        [task in _DEVELOPMENT_TASKS for _, task in _iter_network_task_pairs()]
    )
    command.print_header(
        "Means over the pairs; CPU seconds per layer.",
        *("Score", "Correlation, development tasks", "Correlation, test tasks"),
        *("Mean points lost", "Maximum points lost", "Within a point", "Seconds"),
    )
    for method, records in results.items():
        correlations, regrets, seconds = np.transpose(records)
        command.print_row(
            method,
            *(
                f"{correlations[pairs].mean():.2f}"
                for pairs in (is_development, ~is_development)
            ),
            *(f"{regrets.mean():.2f}", f"{regrets.max():.1f}"),
            f"{np.sum(regrets.round(6) <= 1)} of {len(regrets)}",
            f"{seconds.mean():.2f}",
        )


if __name__ == "__main__":
    command.run_benchmark(
        __doc__, {"blocks": check_extraction, "ranking": compare_rankings}
    )
