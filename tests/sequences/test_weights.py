"""`compute_sequence_weights` against the full matrix of distances."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from skdeep.sequences import compute_sequence_weights


def make_clusters(row_count, site_count, seed):
    rng = np.random.default_rng(seed)
    centers = rng.integers(21, size=(1 + row_count // 50, site_count))
    rows = centers[rng.integers(len(centers), size=row_count)]
    is_mutated = rng.random(rows.shape) < rng.uniform(0, 0.25, (row_count, 1))
    return np.where(is_mutated, rng.integers(21, size=rows.shape), rows)


def compute_expected_weights(X, percent):
    match_counts = np.rint((1 - cdist(X, X, "hamming")) * X.shape[1])
    return 1 / np.sum(100 * match_counts >= percent * X.shape[1], axis=1)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 60), st.integers(1, 400), st.integers(0, 100), st.integers(0, 9))
def test_weights_match_distance_matrix(row_count, site_count, percent, seed):
    X = make_clusters(row_count, site_count, seed)
    weights = compute_sequence_weights(X, min_identity=percent / 100)
    np.testing.assert_array_equal(weights, compute_expected_weights(X, percent))


def test_neighbors_are_counted_across_tiles():
    X = make_clusters(2500, 40, 0)
    expected = compute_expected_weights(X, 80)
    np.testing.assert_array_equal(compute_sequence_weights(X), expected)


@pytest.mark.parametrize(
    "convert", [list, np.array, pd.DataFrame, lambda X: pl.DataFrame(X, orient="row")]
)
def test_containers_and_missing_values(convert):
    X = [[*"ACGUA"], [*"ACGU", None], [*"ACG", None, None], [*"UUUUA"]]
    assert compute_sequence_weights(convert(X)).tolist() == [1 / 2, 1 / 3, 1 / 2, 1]


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (["ACGU", "ACGA"], {}, "give each letter a column"),
        (np.zeros((0, 3)), {}, r"n_sites\), got \(0, 3\)"),
        ([["A"]], {"min_identity": 80}, "min_identity must be"),
    ],
)
def test_invalid_input_is_rejected(X, options, message):
    with pytest.raises(ValueError, match=message):
        compute_sequence_weights(X, **options)
