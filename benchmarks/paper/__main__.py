"""Reproduce the DBM paper's experiment, with skdeep's defaults and its own settings.

The parts "defaults" and "recipe" (the paper's hyperparameters) train the models and
save their results. The part "report" prints the tables and plots Figures 3 to 7 from
the saved results.
"""

from argparse import Namespace
from itertools import product
from pathlib import Path

import joblib

from benchmarks.command import (
    build_parser,
    get_results_path,
    print_header,
    print_row,
    save_figure,
)
from benchmarks.paper import claims, experiment, figures
from benchmarks.paper.experiment import DATASET_NAMES

RECIPES = ["defaults", "recipe"]


def _parse_options() -> Namespace:
    parser = build_parser(__doc__, [*RECIPES, "report"])
    for name, default, description in [
        ("--seeds", 3, "number of seeds per model"),
        ("--jobs", 1, "number of parallel runs"),
        ("--epochs", 600, "epochs per layer with the paper's hyperparameters"),
        ("--analyzed-rows", 2500, "number of the 2500 training rows to analyze"),
    ]:
        parser.add_argument(
            name, type=int, default=default, help=f"{description} ({default})"
        )
    parser.set_defaults(rows=2500, units=400)
    options = parser.parse_args()
    if options.quick:
        vars(options).update(rows=200, units=32, seeds=2)
    return options


def _get_run_path(options: Namespace, recipe: str, dataset: str, seed: int) -> Path:
    name = f"paper-{recipe}-{dataset.replace(' ', '-')}-{seed}.joblib"
    return get_results_path(options, name)


def _run_experiments(options: Namespace, recipe: str) -> None:
    tasks = [
        (recipe, dataset, seed)
        for seed, dataset in product(range(options.seeds), DATASET_NAMES)
    ]
    for stale_path in _get_run_path(options, *tasks[0]).parent.glob(
        f"paper-{recipe}-*.joblib"
    ):
        stale_path.unlink()  # the report must not mix stale runs with new ones
    models = ["DBM-FF", "DBM", "DBN"]
    caption = f"Prediction areas by layer, the input first: {recipe}."
    print_header(caption, "Data", "Seed", *models)
    for run in joblib.Parallel(options.jobs, return_as="generator_unordered")(
        joblib.delayed(experiment.run_experiment)(options, *task) for task in tasks
    ):
        joblib.dump(run, _get_run_path(options, recipe, run["data"], run["seed"]))
        areas = (run["prediction areas"][model] for model in models)
        cells = (
            ", ".join(f"{area:.3f}" for area in layer_areas) for layer_areas in areas
        )
        print_row(run["data"], run["seed"], *cells)


def _report_results(options: Namespace, recipe: str) -> None:
    runs: figures.RunsByDataset = {}
    for dataset, seed in product(DATASET_NAMES, range(options.seeds)):
        if (path := _get_run_path(options, recipe, dataset, seed)).exists():
            runs.setdefault(dataset, []).append(joblib.load(path))
    if not runs:
        print(f"\nNo saved results for {recipe}: run with --only {recipe} report.")
        return
    for seed_runs in runs.values():
        claims.print_report(seed_runs)
    save_figure(figures.plot_examples(runs), options, "paper-data.png")
    for name, plot in figures.PLOT_FUNCTIONS.items():
        save_figure(plot(runs), options, f"paper-{name}-{recipe}.png")


def main() -> None:
    """Run the parts selected by ``--only``."""
    options = _parse_options()
    for recipe in RECIPES:
        if recipe in options.only:
            _run_experiments(options, recipe)
        if "report" in options.only:
            _report_results(options, recipe)


if __name__ == "__main__":
    main()
