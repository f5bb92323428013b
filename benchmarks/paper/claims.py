"""Print the areas, and quantify each of the paper's claims."""

from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from benchmarks.command import print_header, print_row
from benchmarks.paper.experiment import ERROR_KINDS, WINDOW_SIZE, RunResult


def _format_mean_and_std(values: list[float]) -> str:
    return f"{np.mean(values):.3f} ± {np.std(values):.3f}"


def _count_direction_changes(areas: np.ndarray) -> int:
    """Count the changes of direction, ignoring steps under 1% of the input's area."""
    steps = np.diff(areas)
    directions = np.sign(steps[np.abs(steps) > 0.01 * areas[0]])
    return int(np.count_nonzero(np.diff(directions)))


def _evaluate_claims(run: RunResult) -> Iterator[tuple[str, str, float, bool]]:
    """Yield each claim, its metric, the metric's value and whether the claim holds."""
    for kind in ERROR_KINDS:
        areas = run[f"{kind} areas"]
        difference = areas["DBM-FF"][2] / areas["DBM"][2] - 1
        metric = "relative difference at layer 2, within 0.1"
        yield (
            f"Feed-forward is near mean field in {kind}",
            metric,
            difference,
            abs(difference) < 0.1,
        )
    areas = run["prediction areas"]
    feed_forward_areas = areas["DBM-FF"]
    step = np.diff(feed_forward_areas).max()
    yield "Prediction error falls with depth", "DBM-FF's highest step", step, step < 0
    step = np.diff(run["reconstruction areas"]["DBM-FF"]).min()
    yield "Reconstruction error rises", "DBM-FF's lowest step", step, step > 0
    difference = feed_forward_areas[2] - areas["DBN"][2]
    yield (
        "The DBM beats the DBN at layer 2",
        "DBM-FF minus DBN",
        difference,
        difference < 0,
    )
    for kind in ERROR_KINDS:
        change_count = _count_direction_changes(run[f"{kind} areas"]["DBN"])
        metric = "changes of direction, 2 or more"
        yield (
            f"The DBN's {kind} error oscillates",
            metric,
            change_count,
            change_count >= 2,
        )
    margin = np.min(np.diff(run["locality"]["DBN"]) * [1, -1, 1])
    metric = "minimum locality margin of layers 2 and 4 over their neighbors"
    yield "DBN filters alternate global and local", metric, margin, margin > 0
    (step,) = np.diff(run["locality"]["DBM"])
    yield "DBM filters grow more global", "locality, layer 2 minus 1", step, step < 0
    dbm, dbn = (np.diag(run["correlation"][name]).mean() for name in ("DBM", "DBN"))
    metric = "mean diagonal correlation, DBM minus DBN"
    yield "The DBM's diagonal in Figure 7 is weaker", metric, dbm - dbn, dbm < dbn


def _print_layers(
    runs: list[RunResult], key: str, caption: str, first_layer: int
) -> None:
    layers = [f"Layer {layer}" for layer in range(first_layer, 5)]
    print_header(caption, "Model", *layers)
    for model in runs[0][key]:
        columns = np.transpose([run[key][model] for run in runs])
        cells = zip_longest(map(_format_mean_and_std, columns), layers, fillvalue="")
        print_row(model, *(cell for cell, _ in cells))


def print_report(runs: list[RunResult]) -> None:
    """Print the tables for the seeds of one recipe and data set."""
    first_run = runs[0]
    print(f"\n### {first_run['data'].capitalize()}, {first_run['recipe']}\n")
    print(
        f"{first_run['setting']}. Mean ± standard deviation over {len(runs)} seed(s)."
    )
    for kind in ERROR_KINDS:
        _print_layers(runs, f"{kind} areas", f"Area under the {kind} error.", 0)
    window = f"{WINDOW_SIZE}x{WINDOW_SIZE}"
    caption = f"Locality: the largest fraction of filter energy in a {window} window."
    _print_layers(runs, "locality", caption, 1)
    print_header("Claims.", "Claim", "Metric", "Value", "Seeds in which it held")
    for by_seed in zip(*map(_evaluate_claims, runs), strict=True):
        claims, metrics, values, outcomes = zip(*by_seed, strict=True)
        print_row(
            claims[0],
            metrics[0],
            _format_mean_and_std(list(values)),
            f"{sum(outcomes)} of {len(outcomes)}",
        )
