"""Load the tables and the alignments, and split them."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from benchmarks import datasets

TARGETS = {
    "penguins": "species",
    "credit": "Status",
    "adult": "income",
    "breast cancer": "target",
    "shoppers": "Revenue",
}
PREDICTION_TABLES = ("penguins", "credit", "adult", "breast cancer")
BOOSTING_PARAMS = {"early_stopping": True, "random_state": 0}
_FILES = {
    "penguins": ("penguins.csv", "the Palmer penguins of Gorman, Palmer Station"),
    "credit": ("credit.csv", "credit_data from the R package modeldata"),
    "adult": ("adult.csv.gz", "the Adult census table of Becker and Kohavi"),
    "shoppers": ("shoppers.csv.gz", "UCI's online shoppers table of Sakar et al."),
}


def load_table(options: Namespace, name: str) -> list[pd.DataFrame]:
    """Return a table's training and test rows, split 75% to 25%."""
    if name == "breast cancer":
        rows = load_breast_cancer(as_frame=True).frame.astype({"target": str})
    else:
        file_name, source = _FILES[name]
        if not (path := Path(options.data or "", file_name)).is_file():
            raise SystemExit(f"{path} was not found: save {source} there.")
        rows = pd.read_csv(path)
    rows = rows.sample(200, random_state=0) if options.quick else rows
    return train_test_split(rows, random_state=options.split)


def load_imbalanced_credit(
    options: Namespace, rng: np.random.Generator
) -> list[pd.DataFrame]:
    """Return credit's training and test rows, with the class "bad" reduced to 6%."""
    return [
        rows[(rows.Status == "good") | (rng.random(len(rows)) < 0.15)]
        for rows in load_table(options, "credit")
    ]


def get_text_columns(rows: pd.DataFrame) -> list[str]:
    return list(rows.select_dtypes(exclude="number"))


def cast_to_categorical(rows: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    """Cast text columns to the categories of ``reference``, for gradient boosting."""
    rows = rows.copy()
    for name in get_text_columns(reference):
        categories = sorted(reference[name].dropna().unique())
        rows[name] = pd.Categorical(
            rows[name].where(rows[name].isin(categories)), categories
        )
    return rows


def load_alignment(options: Namespace, name: str) -> tuple[np.ndarray, ...]:
    """Return training and test sequences as letters, and each one's weight."""
    arrays = datasets.require_arrays(
        options.data,
        f"{name}.npz",
        source="the lattice proteins of https://github.com/jertubiana/PGM, or Rfam's "
        "RF00379 from https://github.com/spqb/adabmDCApy",
        contents="X (indices into alphabet), alphabet, is_test and any weights",
    )
    letters, is_test = arrays["alphabet"][arrays["X"]], arrays["is_test"]
    weights = arrays.get("weights", np.ones(len(letters)))
    return letters[~is_test], letters[is_test], weights[~is_test], weights[is_test]
