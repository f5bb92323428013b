"""The decoding and scoring of single columns, against their training values."""

from copy import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skdeep._preprocessing.binning import fit_ordered_code
from skdeep._preprocessing.expansion import Expansion
from skdeep._preprocessing.marginals import fit_marginals, sample_values

NORMAL = np.random.default_rng(0).standard_normal(1000)
GRID_COLUMNS = {
    "constant": np.full(50, 3.0),
    "ratings with holes": np.repeat([1.0, 3, 4, 9], 20),
    "few rows": np.round(8 * NORMAL[:40]),
    "heaped": np.where(NORMAL > 2, np.round(60 * NORMAL), 10 * np.round(6 * NORMAL)),
    "zero-inflated": np.round(30 * NORMAL).clip(0),
}
CONTINUOUS_COLUMNS = {
    "irrational constant": np.full(50, np.pi),
    "heavy tails": np.sinh(3 * NORMAL),
    "tiny": 1e-30 * NORMAL,
    "irrational points": np.pi * np.round(4 * NORMAL),
}


def fit_code(column):
    return fit_ordered_code(column, np.zeros((len(column), 0), int), 1, 8, True)


@pytest.mark.parametrize("name", GRID_COLUMNS)
def test_grid_probabilities_total_one_in_each_level(name):
    code, values = fit_code(GRID_COLUMNS[name]), np.arange(-5000.0, 5000)
    probabilities = np.exp(code.compute_log_jacobian(values))
    totals = np.bincount(code.find_levels(values).astype(int), probabilities)
    assert_allclose(totals, 1, atol=0.02)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", GRID_COLUMNS | CONTINUOUS_COLUMNS)
def test_every_value_has_finite_score(name):
    column = (GRID_COLUMNS | CONTINUOUS_COLUMNS)[name]
    code, between = fit_code(column), np.linspace(column.min(), column.max(), 2001)
    cuts = code.cuts[np.isfinite(code.cuts)]
    values = np.concatenate(
        [column, between, code.values, cuts, [-1e308, 1e308, np.nan]]
    )
    assert np.isfinite(code.compute_log_jacobian(values)).all()


def test_constant_column_has_probability_at_most_one():
    code = fit_code(CONTINUOUS_COLUMNS["irrational constant"])
    assert -0.05 < code.compute_log_jacobian(np.array([np.pi]))[0] <= 0


def test_density_does_not_rise_on_leaving_range():
    code = fit_code(CONTINUOUS_COLUMNS["heavy tails"])
    for bound in code.values[[0, -1]]:
        inside, outside = code.compute_log_jacobian(bound * np.array([0.999, 1.001]))
        assert outside < inside


@pytest.mark.parametrize("is_restricted", [False, True])
def test_prediction_matches_quadrature_in_skewed_column(is_restricted):
    code = replace(fit_code(np.exp(2 * NORMAL)), row_counts=None)  # without tails
    rng = np.random.default_rng(0)
    coordinates = (np.arange(1000 * code.level_count) + 0.5) / 1000
    states = np.clip(coordinates[:, None] - np.arange(code.level_count), 0, 1)
    values = code.sample(states, rng)
    is_allowed = (np.arange(code.level_count) % 2 == 0) | (not is_restricted)
    field = rng.normal(0, 1.5, (30, code.level_count))
    weights = np.exp(field @ states.T) * is_allowed[coordinates.astype(int)]
    masks = {1: np.tile(is_allowed, (len(field), 1))} if is_restricted else {}
    # The column follows another, whose fields must have no effect.
    fields = np.hstack([10 * field[::-1], field])
    actual = Expansion([code, code]).predict_columns(fields, fields, masks)[:, 1]
    assert_allclose(actual, weights @ values / weights.sum(axis=1), rtol=0.01)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("trial_count", [1, 8])
def test_probability_columns_keep_their_values_and_means(trial_count, container):
    rng = np.random.default_rng(0)
    normal = rng.standard_normal(4000)
    ratings = np.round(3 + normal).clip(1, 5)
    columns = [
        ratings,
        np.exp(1.5 * normal),
        normal.clip(0),
        np.where(normal > 2.6, normal, 0),
    ]
    X = np.column_stack([*columns, np.where(normal > 1, np.nan, ratings)])
    maxima, means = np.nanmax(X, axis=0), np.nanmean(X, axis=0)
    marginals = fit_marginals(container(X), maxima, np.arange(X.shape[1]))
    rows = np.tile(np.where(np.isnan(X), means, X), (10, 1))
    states = rng.binomial(trial_count, rows / maxima) / trial_count
    samples = sample_values(
        marginals, marginals.values / maxima, states, trial_count, rng
    )
    for sample, column in zip(samples.T, X.T, strict=True):
        assert np.isin(sample, column).all()
    assert set(samples[:, 0]) == set(ratings)
    assert_allclose(
        (marginals.values * marginals.weights).sum(axis=0), means, rtol=0.02
    )
    assert (np.abs(samples.mean(axis=0) - means) < 0.02 * np.nanstd(X, axis=0)).all()
