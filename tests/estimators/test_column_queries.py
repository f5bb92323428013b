"""`predict_column_proba` and `predict_column_quantiles`, on data frames and arrays."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError

from skdeep import DBM, RBM, BernoulliRBM
from skdeep._base.conditionals import compute_cell_log_likelihoods

SIZES = ["small", "medium", "large"]


@cache
def make_table():
    rng, count = np.random.default_rng(0), 400
    city, start = rng.integers(4, size=count), rng.integers(100, size=count)
    table = {
        "city": np.array(["Oslo", "Bergen", "Lyon", "Paris"])[city],
        "country": np.where(city < 2, "Norway", "France"),
        "size": pd.Categorical(rng.choice(SIZES, count), SIZES, ordered=True),
        "start": start,
        "end": start + rng.integers(1, 30, count),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(city * 9 + start % 7, "D"),
        "stars": rng.integers(1, 6, count),
        "is_paid": rng.random(count) < 0.3,
        "constant": "same",
    }
    dummies = pd.get_dummies(rng.choice(list("abc"), count), dtype=int)
    return pd.DataFrame(table).join(dummies).set_axis(range(count, 0, -1))


@cache
def get_model():
    return RBM(8, n_iter=3, random_state=0).fit(make_table())


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        ("city", ["Bergen", "Lyon", "Oslo", "Paris"]),
        ("country", ["France", "Norway"]),
        ("size", SIZES),
        ("stars", [1, 2, 3, 4, 5]),
        ("is_paid", [False, True]),
        ("constant", ["same"]),
    ],
)
def test_probabilities_are_labeled_by_category(column, labels):
    model, rows = get_model(), make_table()[:5]
    result = model.predict_column_proba(rows, column)
    assert list(result) == model.get_column_categories(column).tolist() == labels
    assert result.index.equals(rows.index)
    assert_allclose(result.sum(axis=1), 1)


@pytest.mark.parametrize("column", ["size", "start", "day", "stars", "is_paid"])
def test_quantiles_are_ordered_values_of_the_column(column):
    rows = make_table()
    result = get_model().predict_column_quantiles(rows[:20], column, [0.1, 0.5, 0.9])
    assert list(result) == [0.1, 0.5, 0.9]
    assert (result.dtypes == rows[column].dtype).all()
    assert (result[0.1] <= result[0.5]).all()
    assert (result[0.5] <= result[0.9]).all()
    assert (result[0.1] < result[0.9]).any()


def test_own_values_are_ignored_and_may_be_absent():
    model, rows = get_model(), make_table()[:12]
    rows = rows.assign(stars=rows.stars.mask(rows.is_paid))
    expected = model.predict_column_proba(rows, "city")
    for variant in rows.assign(city="unseen"), rows.drop(columns="city"):
        assert model.predict_column_proba(variant, "city").equals(expected)
        assert model.predict_column_proba(variant, 0).equals(expected)
    expected = model.predict_column_quantiles(rows, "day", 0.5)
    for variant in rows.assign(day=np.inf), rows.drop(columns="day"):
        assert model.predict_column_quantiles(variant, "day", 0.5).equals(expected)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    ("convert", "result_type"),
    [
        (pl.from_pandas, pl.DataFrame),
        (lambda rows: pa.Table.from_pandas(rows, preserve_index=False), pa.Table),
        (pd.DataFrame.to_numpy, np.ndarray),
        (lambda rows: rows.to_numpy().tolist(), np.ndarray),
    ],
)
def test_result_has_the_container_of_the_input(convert, result_type):
    model, rows = get_model(), make_table()[:5]
    for column, query in (
        ("stars", model.predict_column_proba),
        ("end", lambda X, name: model.predict_column_quantiles(X, name, [0.2, 0.7])),
        ("size", lambda X, name: model.predict_column_quantiles(X, name, [0.2, 0.7])),
    ):
        for variant in rows, rows.drop(columns=column):
            result = query(convert(variant), column)
            assert isinstance(result, result_type)
            assert_array_equal(np.asarray(result), query(rows, column))


def test_numeric_and_string_arrays_may_lack_the_column():
    bits = np.random.default_rng(0).integers(2, size=(50, 4))
    letters = np.array(["A", "C"])[bits]
    for X, converters in (
        (bits, [np.ndarray.tolist, sparse.csr_matrix, pd.DataFrame]),
        (letters, [np.ndarray.tolist, pd.DataFrame]),
    ):
        model = RBM(3, n_iter=2, random_state=0).fit(X)
        expected = model.predict_column_proba(X, 1)
        assert_array_equal(model.get_column_categories(1), np.unique(X))
        for convert in converters:
            for rows in X, np.delete(X, 1, axis=1):
                assert_allclose(model.predict_column_proba(convert(rows), 1), expected)


def test_predictions_obey_the_rules():
    model, rows = get_model(), make_table()[:50]
    cities = model.predict_column_proba(rows, "city")
    assert_array_equal(cities.Lyon + cities.Paris > 0, rows.country == "France")
    assert_array_equal(model.predict_column_proba(rows, "a")[1], rows.a)
    rows = rows.assign(start=np.append(rows.start[:-1], 1000))  # beyond every end
    ends = model.predict_column_quantiles(rows, "end", [0.001, 0.5])
    assert (ends[0.001] > rows.start).all()
    # Clipping, unlike conditioning, would put most of the mass next to a late start.
    assert (ends[0.5] > rows.start + 2)[:-1].all()


def test_quantiles_of_gray_levels_match_samples():
    X = load_digits().data[:300, 18:22]
    model = DBM([4, 2], visible_units="auto", n_iter=3, random_state=0).fit(X / 16)
    row, probabilities = np.append(X[0, :3] / 16, np.nan), [0.2, 0.5, 0.8]
    samples = model.sample(2000, visible=row, n_steps=20)[:, 3]
    quantiles = model.predict_column_quantiles([row], 3, probabilities)[0]
    assert_allclose(quantiles, np.quantile(samples, probabilities), atol=1 / 16)
    with pytest.raises(ValueError, match="is numeric"):
        model.predict_column_proba([row], 3)


def test_extreme_value_in_a_heavy_tail_predicts_an_extreme_value():
    rng, count = np.random.default_rng(0), 5000
    is_disrupted = rng.random(count) < 0.08
    departure = rng.exponential(8, count) + is_disrupted * rng.exponential(90, count)
    delays = np.column_stack([departure, rng.normal(departure, 15)]).round()
    model = RBM(64, n_iter=60, random_state=0).fit(delays)
    row = [300, np.nan]  # only about 20 rows have a longer delay
    estimates = [
        model.impute([row])[0, 1],
        model.predict_column_quantiles([row], 1, 0.5)[0, 0],
        model.sample(100, visible=row, n_steps=200)[:, 1].mean(),
    ]
    assert_allclose(estimates, 300, atol=40)


def test_cell_scores_of_unknown_and_missing_values():
    model = get_model()._get_fitted_model()
    rows = model.check_rows(make_table()[:2].assign(city=["unseen", None]))
    scores = compute_cell_log_likelihoods(model, rows)
    assert_allclose(scores[:, 0], [-np.log(402 * 1000), np.nan])
    assert np.isfinite(scores[:, 1:]).all()


@pytest.mark.parametrize(
    ("column", "quantiles", "message"),
    [
        ("town", 0.5, "'town', which is not a column"),
        (12, 0.5, "12, which is not a column"),
        (["end"], 0.5, "one column's name or index"),
        ("city", 0.5, "'city' has unordered categories"),
        ("country", 0.5, "'country' has unordered categories"),
        ("end", [5, 95], r"quantiles must be .* in \(0, 1\)"),
        ("end", [np.nan], "quantiles must be"),
        ("end", [], "quantiles must be"),
        ("end", [[0.5]], "quantiles must be"),
        ("end", "median", "quantiles must be"),
        ("end", [0.5, 0.5], "quantiles must be distinct"),
    ],
)
def test_invalid_quantile_query_raises(column, quantiles, message):
    with pytest.raises(ValueError, match=message):
        get_model().predict_column_quantiles(make_table(), column, quantiles)


def test_invalid_probability_query_raises():
    model, rows = get_model(), make_table()
    with pytest.raises(ValueError, match=r"'end' is numeric.*predict_column_quantiles"):
        model.predict_column_proba(rows, "end")
    with pytest.raises(ValueError, match="stars"):
        model.predict_column_proba(rows.drop(columns="stars"), "city")
    with pytest.raises(NotFittedError):
        BernoulliRBM().predict_column_proba([[0, 1]], 0)
