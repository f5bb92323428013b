"""Pickle small models fitted on tables, with their outputs as built-in values.

Run this with the release whose format is to be recorded, and the output directory as
the argument. Never rewrite the directory of a released version.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import skdeep

SIZES = ["small", "medium", "large"]
FAST_PARAMS = {"n_iter": 2, "init_scale": 0.5, "random_state": 0}


def create_table(columns, library):
    """Return a table from a dict of lists, with None for missing values."""
    if library == "polars":
        return pl.DataFrame(columns).cast({"size": pl.Enum(SIZES), "age": pl.Int16})
    if library == "pandas":
        size_dtype = pd.CategoricalDtype(SIZES, ordered=True)
        dtypes = {"size": size_dtype, "age": "Int64", "is_tame": "boolean"}
        return pd.DataFrame(columns).astype(dtypes)
    return np.array([columns[name] for name in ("age", "weight", "income")], float).T


def to_lists(output):
    if isinstance(output, pd.DataFrame):
        return output.to_numpy(object).tolist()
    return output.rows() if isinstance(output, pl.DataFrame) else output.tolist()


def compute_outputs(model, table):
    """Return the rows and any dtype names of each inference method's output."""
    outputs = {"transform": model.transform(table)}
    if hasattr(model, "sample"):
        outputs |= {
            "impute": model.impute(table),
            "impute by mean field": model.impute(table, n_steps=0),
            "score_samples": model.score_samples(table)[:, None],
            "sample": model.sample(10, random_state=1),
        }
    return {
        name: (to_lists(output), [str(each) for each in getattr(output, "dtypes", [])])
        for name, output in outputs.items()
    }


def generate_columns(row_count):
    rng = np.random.default_rng(0)
    species = rng.integers(3, size=row_count)
    arrays = {
        "kind": np.array(["mouse", "fox", "horse"])[species],
        "size": np.array(SIZES)[species],
        "is_tame": species != 1,
        "age": rng.integers(1, 30, row_count),
        "weight": (10.0**species * rng.lognormal(0, 0.1, row_count)).round(3),
        "income": rng.normal(500, 50, row_count),
    }
    columns = {
        name: np.where(rng.random(row_count) < 0.15, None, array).tolist()
        for name, array in arrays.items()
    }
    columns["income"][3] = -99_999.0  # an outlier
    return columns


def main(output_directory):
    rbm = skdeep.RBM(3, **FAST_PARAMS)
    examples = {
        "pandas": (skdeep.RBM(3, **FAST_PARAMS), "pandas", "fit"),
        "polars": (skdeep.RBM(3, **FAST_PARAMS), "polars", "fit"),
        "gaussian": (skdeep.GaussianRBM(3, **FAST_PARAMS), "numpy", "fit"),
        "imputer": (skdeep.BoltzmannImputer(rbm), "pandas", "fit"),
        "partial_fit": (skdeep.RBM(3, **FAST_PARAMS), "pandas", "partial_fit"),
        "analyzer": (
            skdeep.LayerwiseKernelAnalyzer(rbm, quantiles=[0.5], random_state=0),
            "pandas",
            "fit",
        ),
        "analyzer_without_model": (
            skdeep.LayerwiseKernelAnalyzer(quantiles=[0.5], random_state=0),
            "pandas",
            "fit",
        ),
    }
    columns, y = generate_columns(40), [0, 1] * 20
    output_directory.mkdir(exist_ok=True)
    for name, (model, library, fit_method) in examples.items():
        table = create_table(columns, library)
        getattr(model, fit_method)(table, y)
        record = {"model": model, "fit_method": fit_method, "library": library}
        record |= {"columns": columns, "y": y, "outputs": compute_outputs(model, table)}
        path = output_directory / f"{name}.pickle"
        path.write_bytes(pickle.dumps(record, protocol=4))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
