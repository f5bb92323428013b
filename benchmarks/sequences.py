"""Predict a protein's contacts and its mutants' fitness from its family's alignment."""

import gzip
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
from Bio import SeqIO
from scipy.stats import spearmanr

from benchmarks import datasets
from benchmarks.command import get_fit_params, print_header, print_row, run_benchmark
from benchmarks.measurement import Measurement, measure_time
from skdeep import RBM
from skdeep.sequences import (
    compute_sequence_weights,
    predict_contacts,
    read_alignment,
    score_mutations,
)

_PGM = "https://github.com/jertubiana/PGM"
_ASSAYS = "https://github.com/chloechsu/combining-evolutionary-and-assay-labelled-data"
_MIN_SEPARATION = 5
_PAIR_COUNTS = 30, 53, 100


def require_file(options: Namespace, name: str, source: str) -> Path:
    """Return the path of a data file, or exit with its source."""
    if not (path := Path(options.data or "", name)).exists():
        raise SystemExit(
            f"{path} was not found: download it from {source}, and pass its directory "
            "as --data."
        )
    return path


def fit_family(options: Namespace, X: np.ndarray, weights: np.ndarray) -> Measurement:
    model = RBM(**get_fit_params(options, "n_iter"))
    return measure_time(model.fit, X, None, weights)


def evaluate_contacts(options: Namespace) -> None:
    """Print the fraction of the top-scoring pairs of sites that are in contact."""
    contacts = datasets.require_arrays(
        options.data,
        "kunitz_contacts.npz",
        source=f"the Kunitz domain's contact map from {_PGM}",
        contents="contacts, of shape (53, 53)",
    )["contacts"]
    X = read_alignment(require_file(options, "kunitz.fasta.gz", _PGM))
    print_header(
        f"Kunitz domain: precision among pairs {_MIN_SEPARATION} or more sites apart.",
        *("Model", *(f"{count} pairs" for count in _PAIR_COUNTS), "Seconds to fit"),
    )
    fit = fit_family(options, X, compute_sequence_weights(X))
    pairs = np.triu_indices(X.shape[1], _MIN_SEPARATION)
    is_contact = contacts[pairs][np.argsort(-predict_contacts(fit.result)[pairs])]
    precisions = (f"{is_contact[:count].mean():.3f}" for count in _PAIR_COUNTS)
    print_row("RBM", *precisions, f"{fit.seconds:.0f}")


def read_mutants(path: Path, alignment_path: Path) -> pd.DataFrame:
    """Return each mutant's site, letter and fitness.

    The header of the wild type, the first record, gives its first residue's number.
    """
    with gzip.open(alignment_path, "rt") as file:
        record = next(SeqIO.parse(file, "fasta"))
    first = int(record.id.rpartition("/")[2].partition("-")[0])
    numbers = [n for n, letter in enumerate(record.seq, first) if letter.isupper()]
    mutants = pd.read_csv(path)
    return mutants.assign(
        site=mutants["mutant"].str[1:-1].astype(int).map(numbers.index),
        letter=mutants["mutant"].str[-1],
    )


def score_by_profile(X: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
    """Return the mutation scores of independent sites, with one pseudocount."""
    logs = pd.DataFrame({x: np.log(weights @ (x == X) + 1) for x in np.unique(X)})
    return logs.sub([logs.at[cell] for cell in enumerate(X[0])], axis=0)


def evaluate_mutations(options: Namespace) -> None:
    """Print the rank correlation of the mutation scores with measured fitness."""
    path = require_file(options, "beta_lactamase.a2m.gz", _ASSAYS)
    mutants_path = require_file(options, "beta_lactamase_mutants.csv", _ASSAYS)
    X, mutants = read_alignment(path), read_mutants(mutants_path, path)
    print_header(
        f"Beta-lactamase: {len(mutants)} single mutants.",
        *("Model", "Spearman correlation", "Seconds to fit"),
    )
    weights = compute_sequence_weights(X)
    profile, fit = (
        measure_time(score_by_profile, X, weights),
        fit_family(options, X, weights),
    )
    for name, scores, seconds in (
        ("Site profile", profile.result, profile.seconds),
        ("RBM", score_mutations(fit.result, X[0]), fit.seconds),
    ):
        predicted = scores.stack()[
            [*zip(mutants["site"], mutants["letter"], strict=True)]
        ]
        correlation = spearmanr(predicted, mutants["log_fitness"]).statistic
        print_row(name, f"{correlation:.3f}", f"{seconds:.0f}")


if __name__ == "__main__":
    run_benchmark(
        __doc__, {"contacts": evaluate_contacts, "mutations": evaluate_mutations}
    )
