"""Compare outlier detectors on labeled anomalies, and on corrupted cells."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from time import process_time

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.ensemble import IsolationForest
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import datasets
from benchmarks.command import build_parser, print_header, print_row
from benchmarks.tables.data import get_text_columns, load_table
from skdeep import BoltzmannOutlierDetector

type Scorer = Callable[[pd.DataFrame], np.ndarray]  # lower is more abnormal
type LabeledTables = Iterator[tuple[str, np.ndarray, np.ndarray]]

_DETECTOR_NAMES = ("skdeep", "5 nearest neighbors", "IsolationForest")
_CORRUPTIONS = ("times 100", "misspelled", "swapped")
_ANOMALY_FRACTION = 0.05  # of the normal rows, in the tables built from classes
_MAX_CORRUPTED_COUNT = 1200


def _fit_peers(train: pd.DataFrame, seed: int) -> list[Scorer]:
    """Return scorers by the mean distance to five neighbors, and by IsolationForest.

    Both read standardized columns, with one-hot categories and imputed medians.
    """
    encoder = make_pipeline(
        make_column_transformer(
            (
                OneHotEncoder(handle_unknown="ignore", sparse_output=False),
                get_text_columns(train),
            ),
            remainder=SimpleImputer(strategy="median"),
        ),
        StandardScaler(),
    )
    encoded = encoder.fit_transform(train)
    neighbors = NearestNeighbors(n_neighbors=5).fit(encoded)
    forest = IsolationForest(random_state=seed).fit(encoded)

    def score_by_neighbors(rows: pd.DataFrame) -> np.ndarray:
        # Without a query, a training row is not counted as its own neighbor.
        query = None if rows is train else encoder.transform(rows)
        return -neighbors.kneighbors(query)[0].mean(axis=1)

    return [
        score_by_neighbors,
        lambda rows: forest.score_samples(encoder.transform(rows)),
    ]


def _fit_detector(
    train: pd.DataFrame, seed: int
) -> tuple[BoltzmannOutlierDetector, float]:
    start = process_time()
    detector = BoltzmannOutlierDetector(random_state=seed).fit(train)
    return detector, process_time() - start


def _iter_odds_tables(options: Namespace) -> LabeledTables:
    arrays = datasets.require_arrays(
        options.data,
        "anomalies.npz",
        source="ODDS tables from https://github.com/Minqi824/ADBench",
        contents="X_NAME and y_NAME for each table, with 1 for an anomaly",
    )
    for name in (key.removeprefix("X_") for key in arrays if key.startswith("X_")):
        yield name, arrays[f"X_{name}"], arrays[f"y_{name}"] == 1


def _iter_bundled_tables(options: Namespace) -> LabeledTables:
    """Yield tables in which the anomalies are a few rows of some classes."""
    for name, load, classes in (
        ("breast cancer", load_breast_cancer, [0]),
        ("wine", load_wine, [0]),
        ("digits", load_digits, [8, 9]),
    ):
        X, y = load(return_X_y=True)
        is_anomaly = np.isin(y, classes)
        rate = _ANOMALY_FRACTION * np.sum(~is_anomaly) / np.sum(is_anomaly)
        draws = np.random.default_rng(options.split).random(len(y))
        is_kept = ~is_anomaly | (draws < np.quantile(draws[is_anomaly], rate))
        yield name, X[is_kept], is_anomaly[is_kept]


def _compare_on_labels(
    tables: LabeledTables, options: Namespace, is_contaminated: bool
) -> None:
    print_header(
        "AUC, trained on "
        + ("all rows" if is_contaminated else "half of the normal rows"),
        *("Table", *_DETECTOR_NAMES, "Normal rows flagged", "Anomalies flagged"),
        "Fit, CPU seconds",
    )
    results = []
    for name, X, is_anomaly in tables:
        rng = np.random.default_rng(options.split)
        order = rng.permutation(len(X))[: 300 if options.quick else None]
        train = test = pd.DataFrame(X[order])
        is_anomaly = is_anomaly[order]
        if not is_contaminated:
            is_test = is_anomaly | (np.cumsum(~is_anomaly) % 2 == 0)
            train, test, is_anomaly = test[~is_test], test[is_test], is_anomaly[is_test]
        detector, seconds = _fit_detector(train, options.split)
        scores = [detector.decision_function(test)]
        scores += [peer(test) for peer in _fit_peers(train, options.split)]
        results.append([roc_auc_score(is_anomaly, -each) for each in scores])
        print_row(
            name,
            *(f"{auc:.3f}" for auc in results[-1]),
            *(
                f"{np.mean(scores[0][rows] < 0):.1%}"
                for rows in (~is_anomaly, is_anomaly)
            ),
            f"{seconds:.1f}",
        )
    print_row("Mean", *(f"{auc:.3f}" for auc in np.mean(results, axis=0)), "", "", "")


def _corrupt_cells(
    rows: pd.DataFrame, corruption: str, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """Change one random cell of each row, and return its column's index too."""
    text_columns = get_text_columns(rows)
    numeric_columns = rows.columns.difference(text_columns)
    changed = rows.copy()
    if corruption == "times 100":
        changed[numeric_columns] *= 100
    elif corruption == "misspelled":
        for name in rows.select_dtypes(exclude=["number", "bool"]):
            changed[name] += "x"
    else:
        changed = rows.iloc[rng.permutation(len(rows))].set_axis(rows.index)
    is_candidate = ((changed != rows) & changed.notna() & rows.notna()).to_numpy()
    indices = (is_candidate * rng.random(rows.shape)).argmax(axis=1)
    corrupted = rows.mask(np.arange(rows.shape[1]) == indices[:, None], changed)
    is_changed = is_candidate.any(axis=1)
    return corrupted[is_changed], indices[is_changed]


def compare_on_cells(options: Namespace) -> None:
    """Print the AUC of corrupted rows against clean ones, and the cells found."""
    print_header(
        "AUC of test rows with one corrupted cell",
        *("Table", "Corruption", *_DETECTOR_NAMES, "Lowest cell is the corrupted one"),
    )
    notes = []
    for name in options.tables:
        train, test = load_table(options, name)
        test, rng = test[:_MAX_CORRUPTED_COUNT], np.random.default_rng(options.split)
        detector, seconds = _fit_detector(train, options.split)
        scorers = [detector.decision_function, *_fit_peers(train, options.split)]
        clean_scores = [scorer(test) for scorer in scorers]
        for corruption in _CORRUPTIONS:
            rows, indices = _corrupt_cells(test, corruption, rng)
            is_corrupted = np.repeat([False, True], [len(test), len(rows)])
            aucs = [
                roc_auc_score(is_corrupted, -np.append(clean, scorer(rows)))
                for scorer, clean in zip(scorers, clean_scores, strict=True)
            ]
            lowest = detector.score_cells(rows).to_numpy().argmin(axis=1)
            found = f"{np.mean(lowest == indices):.1%}"
            print_row(name, corruption, *(f"{auc:.5f}" for auc in aucs), found)
        notes.append(
            f"{name}: {np.mean(clean_scores[0] < 0):.1%} of the clean rows are flagged;"
            f" the fit took {seconds:.1f} CPU seconds."
        )
    print("", *notes, sep="\n")


_PARTS: dict[str, Callable[[Namespace], None]] = {
    "odds": lambda options: _compare_on_labels(
        _iter_odds_tables(options), options, False
    ),
    "odds-contaminated": lambda options: _compare_on_labels(
        _iter_odds_tables(options), options, True
    ),
    "bundled": lambda options: _compare_on_labels(
        _iter_bundled_tables(options), options, False
    ),
    "bundled-contaminated": lambda options: _compare_on_labels(
        _iter_bundled_tables(options), options, True
    ),
    "cells": compare_on_cells,
}

if __name__ == "__main__":
    parser = build_parser(__doc__, _PARTS)
    parser.add_argument(
        "--split", type=int, default=0, help="seed of the splits and fits"
    )
    parser.add_argument(
        "--tables",
        nargs="+",
        default=["credit", "penguins", "shoppers"],
        help="the tables whose cells are corrupted",
    )
    arguments = parser.parse_args()
    for part in arguments.only:
        _PARTS[part](arguments)
