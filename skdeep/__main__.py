"""The demo command: train a DBM and a DBN, analyze their layers, and save a figure."""

import argparse
import csv
import sys
from collections.abc import Sequence
from math import isqrt
from pathlib import Path
from typing import Any
from zipfile import BadZipFile
from zlib import error as DecompressionError

import numpy as np
from sklearn.utils import resample
lazy from matplotlib.figure import Figure

from skdeep import DBM, DBN, DBMFeedForward, LayerwiseKernelAnalyzer, plotting
from skdeep._demo_data import read_arrays, read_digits, read_table
from skdeep._extras import require_extra

FIGURE_PATH = Path("skdeep-demo.png")
# These limits bound the running time for an input file of any size.
_MAX_TRAINING_ROWS, _MAX_TRAINING_ENTRIES = 5000, 20_000_000
_MAX_ANALYZED_ROWS = 600
_INPUT_ERRORS = (
    *(OSError, ValueError, EOFError, MemoryError, ImportError),
    *(csv.Error, BadZipFile, DecompressionError),
)

type TableLike = Any  # an array or a data frame
type Analyzers = dict[str, LayerwiseKernelAnalyzer]


def subsample_rows(X: TableLike, y: np.ndarray) -> tuple[TableLike, np.ndarray]:
    """Subsample the rows to the training limits, and print the resulting shape."""
    row_count, column_count = X.shape
    max_rows = _MAX_TRAINING_ENTRIES // column_count
    max_rows = int(np.clip(max_rows, _MAX_ANALYZED_ROWS, _MAX_TRAINING_ROWS))
    if row_count > max_rows:
        X, y = resample(X, y, n_samples=max_rows, replace=False, random_state=0)
    print(
        f"Training a DBM and a DBN on {len(X):,} of {row_count:,} rows, with "
        f"{column_count:,} columns. The first run also compiles the kernels.",
        flush=True,
    )
    return X, y


def train_models(X: TableLike) -> dict[str, DBM | DBN]:
    dbm = DBM(random_state=0).fit(X)
    return {
        "DBM, mean field": dbm,
        "DBM, feed-forward": DBMFeedForward.from_dbm(dbm),
        "DBN": DBN(random_state=0).fit(X),
    }


def analyze_layers(
    model: DBM | DBN, X: TableLike, y: np.ndarray
) -> LayerwiseKernelAnalyzer:
    return LayerwiseKernelAnalyzer.from_estimator(
        model, X, y, max_samples=_MAX_ANALYZED_ROWS, random_state=0
    )


def print_areas(analyzers: Analyzers) -> None:
    print("\nArea under each layer's error curve; lower is better.\n")
    print(f"{'model':<19}{'layer':<9}{'prediction':>10}{'reconstruction':>16}")
    for name, analyzer in analyzers.items():
        attributes = ("layer_names_", "prediction_auc_", "reconstruction_auc_")
        columns = (getattr(analyzer, attribute) for attribute in attributes)
        for layer, *areas in zip(*columns, strict=True):
            print(f"{name:<19}{layer:<9}{areas[0]:>10.3f}{areas[1]:>16.3f}")
    print()


def build_figure(analyzers: Analyzers, dbm: DBM | DBN, X: TableLike) -> Figure:
    """Plot the areas and, for square images, the DBM's filters and samples."""
    is_image = X.shape[1] >= 36 and isqrt(X.shape[1]) ** 2 == X.shape[1]
    is_image &= isinstance(X, np.ndarray) and len(dbm.coefs_[0]) == X.shape[1]
    require_extra("plot", "matplotlib.figure")
    figure = Figure(figsize=(9, 5.2 if is_image else 3.6), layout="constrained")
    height_ratios = [2.4, 1] if is_image else [1]
    axes = figure.subplots(
        len(height_ratios), 2, squeeze=False, height_ratios=height_ratios
    )
    titles = {
        "prediction": "Error on the labels",
        "reconstruction": "Error on the input",
    }
    for ax, (kind, title) in zip(axes[0], titles.items(), strict=True):
        plotting.LayerAreaDisplay.from_estimator(
            analyzers, kind=kind, normalize=False, ax=ax, title=title
        )
    axes[0, 0].get_legend().remove()  # it duplicates the right panel's legend
    if is_image:
        plotting.FilterDisplay.from_estimator(dbm, ax=axes[1, 0], title="DBM filters")
        plotting.ImageGridDisplay.from_data(
            {"Data": X[:10], "DBM": dbm.sample(10, mean=True)},
            ax=axes[1, 1],
            title="Rows and DBM samples",
        )
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the demo; on invalid input, exit with a one-line error message."""
    parser = argparse.ArgumentParser(
        prog="python -m skdeep",
        description=f"Train a DBM and a DBN, score each layer, and save {FIGURE_PATH}.",
    )
    parser.add_argument(
        "--data",
        type=Path,
        metavar="FILE",
        help="a CSV table, or an .npz file of arrays X and y, to use instead of "
        f"scikit-learn's digits; at most {_MAX_TRAINING_ROWS} random rows are used",
    )
    parser.add_argument(
        "--target", metavar="NAME", help="name of the CSV table's target column"
    )
    options = parser.parse_args(arguments)
    path, target = options.data, options.target
    if target is not None and not path:
        parser.error("--target requires --data, the file that contains the column.")
    try:
        if target is not None:
            X, y = subsample_rows(*read_table(path, target))
        else:
            X, y = subsample_rows(*read_arrays(path) if path else read_digits())
        models = train_models(X)
        analyzers = {
            name: analyze_layers(model, X, y) for name, model in models.items()
        }
    except _INPUT_ERRORS as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        sys.exit(f"Cannot use {path or 'the digits'}: {reason}")
    print_areas(analyzers)
    try:
        build_figure(analyzers, models["DBM, mean field"], X).savefig(FIGURE_PATH)
    except ImportError as error:
        print(f"Skipped the figure. {error}")
    except OSError as error:
        sys.exit(f"Cannot save {FIGURE_PATH}: {error.strerror}")
    else:
        print(f"Saved {FIGURE_PATH}")


if __name__ == "__main__":
    main()
