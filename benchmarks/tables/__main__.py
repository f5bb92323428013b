"""Evaluate the default models on mixed-type tables and on sequences."""

from argparse import Namespace

import numpy as np
import pandas as pd

from benchmarks.command import build_parser, print_header, print_row
from benchmarks.measurement import measure_time, measure_time_and_memory
from benchmarks.tables import conditionals, data, imputation, prediction, synthesis
from skdeep import RBM


def measure_row_scaling(options: Namespace) -> None:
    """Print the time and memory of one epoch and of `transform`, by number of rows."""
    print_header(
        "Resampled adult rows, 32 hidden units. Memory is the increase in peak usage.",
        *("Rows", "One epoch, seconds", "One epoch, MB"),
        *("transform, seconds", "transform, MB"),
    )
    rows = data.load_table(options, "adult")[0]
    model = RBM(32, n_iter=1, random_state=0)
    model.fit(rows[:5000]).transform(rows[:5000])  # compiles the kernels
    for n_rows in (100, 1000) if options.quick else (100_000, 1_000_000):
        resampled = rows.sample(n_rows, replace=True, random_state=0)
        runs = [
            measure_time_and_memory(model.fit, resampled),
            measure_time_and_memory(model.transform, resampled),
        ]
        cells = []
        for run in runs:
            cells += [f"{run.seconds:.1f}", f"{run.megabytes:.0f}"]
        print_row(n_rows, *cells)


def measure_column_scaling(options: Namespace) -> None:
    """Print the time of one epoch and of `transform`, by number of numeric columns."""
    row_count = 100 if options.quick else 2000
    print_header(
        f"{row_count} rows of standard normal columns, 32 hidden units.",
        *("Columns", "One epoch, seconds", "transform, seconds"),
    )
    rng = np.random.default_rng(0)
    model = RBM(32, n_iter=1, random_state=0)
    for column_count in (10, 20) if options.quick else (100, 1000):
        rows = pd.DataFrame(rng.normal(size=(row_count, column_count)))
        model.fit(rows).transform(rows)  # compiles the kernels for this shape
        runs = [measure_time(model.fit, rows), measure_time(model.transform, rows)]
        print_row(column_count, *(f"{run.seconds:.3f}" for run in runs))


def measure_scaling(options: Namespace) -> None:
    measure_row_scaling(options)
    measure_column_scaling(options)


_PARTS = {
    "imputation": imputation.compare_imputers,
    "imputation-speed": imputation.compare_transform_speed,
    "missing-rates": imputation.compare_missing_rates,
    "conditionals": conditionals.evaluate_conditionals,
    "synthesis": synthesis.compare_synthesizers,
    "sequences": synthesis.evaluate_sequence_samples,
    "prediction": prediction.compare_predictors,
    "size": measure_scaling,
}

if __name__ == "__main__":
    parser = build_parser(__doc__, _PARTS)
    parser.add_argument(
        "--split", type=int, default=0, help="seed of the train-test split (0)"
    )
    options = parser.parse_args()
    for name in options.only:
        _PARTS[name](options)
