"""Plot the paper's Figures 3 to 7, with one column per data set."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.paper.experiment import ERROR_KINDS, RunResult
from skdeep import plotting

RunsByDataset = dict[str, list[RunResult]]  # one result per seed, for one recipe

_ORIGINS = {"characters": "upper", "spoken words": "lower"}


def _create_panels(
    runs: RunsByDataset, rows: list[str], height: float, **grid: Any
) -> tuple[Figure, Iterator[tuple[str, str, Any]]]:
    """Return a figure, and each panel's row name, data set and axes."""
    figure = Figure(figsize=(7.6, height), layout="constrained")
    axes = figure.subplots(len(rows), len(runs), squeeze=False, **grid).flat
    pairs = zip(product(rows, runs), axes, strict=True)
    return figure, ((name, dataset, ax) for (name, dataset), ax in pairs)


def plot_examples(runs: RunsByDataset) -> Figure:
    """Figure 3: some rows of each data set."""
    figure, panels = _create_panels(runs, [""], 3.3)
    for _, dataset, ax in panels:
        plotting.ImageGridDisplay.from_data(
            runs[dataset][0]["examples"],
            ax=ax,
            title=dataset.capitalize(),
            n_columns=5,
            origin=_ORIGINS[dataset],
        )
    return figure


def plot_filters(runs: RunsByDataset) -> Figure:
    """Figure 4: each layer's filters, for the first seed."""
    figure, panels = _create_panels(runs, ["DBM", "DBN"], 4.4, height_ratios=[1, 2])
    for model, dataset, ax in panels:
        plotting.FilterDisplay(runs[dataset][0]["filters"][model]).plot(
            ax, title=f"{model}, {dataset}", n_columns=8, origin=_ORIGINS[dataset]
        )
    return figure


def plot_curves(runs: RunsByDataset) -> Figure:
    """Figure 5: the feed-forward DBM's errors against d, averaged over the seeds."""
    figure, panels = _create_panels(runs, ERROR_KINDS, 6.6)
    for kind, dataset, ax in panels:
        errors = np.mean([run[f"{kind} curves"]["DBM-FF"] for run in runs[dataset]], 0)
        display = plotting.ErrorCurveDisplay(
            errors, layer_names=["input", "1", "2"], kind=kind
        )
        display.plot(ax, title=f"DBM-FF, {dataset}")
    return figure


def plot_areas(runs: RunsByDataset) -> Figure:
    """Figure 6: the areas by layer, with standard deviations over the seeds."""
    figure, panels = _create_panels(runs, ERROR_KINDS, 7)
    for kind, dataset, ax in panels:
        by_seed = [run[f"{kind} areas"] for run in runs[dataset]]
        normalized_areas = {
            model: [areas[model] / areas[model][0] for areas in by_seed]
            for model in by_seed[0]
        }
        plotting.LayerAreaDisplay(
            {model: np.mean(values, 0) for model, values in normalized_areas.items()},
            standard_deviations={
                model: np.std(values, 0) for model, values in normalized_areas.items()
            },
            kind=kind,
            normalized=True,
        ).plot(ax, title=dataset.capitalize())
    return figure


def plot_covariance(runs: RunsByDataset) -> Figure:
    """Figure 7: bottom-up against top-down input, for the first seed."""
    figure, panels = _create_panels(runs, ["DBM", "DBN"], 7)
    for model, dataset, ax in panels:
        matrix = runs[dataset][0]["correlation"][model]
        title = f"{model}, {dataset} (diagonal {np.diag(matrix).mean():.2f})"
        display = plotting.CovarianceDisplay(matrix, normalized=True)
        display.plot(ax, title=title, colorbar=False)
    figure.colorbar(display.image_, ax=figure.axes, label="Correlation", shrink=0.6)
    return figure


# Keyed by the name in each figure's file name.
PLOT_FUNCTIONS = {
    "filters": plot_filters,
    "curves": plot_curves,
    "areas": plot_areas,
    "covariance": plot_covariance,
}
