"""The imputer's options, its default model, and matrices of ratings."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.impute import KNNImputer, SimpleImputer

from skdeep import RBM, BoltzmannImputer


def create_imputer(size=8, n_iter=2, objective="multi_prediction", **params):
    model = RBM(size, n_iter=n_iter, objective=objective)
    return BoltzmannImputer(model, random_state=0, **params)


def compute_rmse(imputed, expected, mask):
    return np.sqrt(np.mean((imputed - expected)[mask] ** 2))


def create_table(row_count=60):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "count": rng.integers(1, 30, row_count),
            "size": rng.normal(5, 1, row_count).round(2),
            "label": rng.choice(["a", "b", "c"], row_count),
            "flag": rng.random(row_count) < 0.5,
        }
    )


def create_ratings(shape=(300, 100), density=0.2):
    """Return half-star ratings of rank three, and the mask of the known ones."""
    rng = np.random.default_rng(0)
    users, items = rng.normal(size=(shape[0], 3)), rng.normal(size=(3, shape[1]))
    items[0] = 1
    scores = 3 + 0.4 * users @ items + rng.normal(0, 0.3, shape[1])
    ratings = (2 * rng.normal(scores, 0.4)).round().clip(1, 10) / 2
    return ratings, rng.random(shape) < density


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table, np.array])
@pytest.mark.parametrize(
    ("placeholder", "names"), [(0, ["count", "size"]), ("?", ["label"])]
)
def test_placeholder_equals_nan(convert, placeholder, names):
    table = create_table().set_axis(np.arange(60)[::-1])
    marked, expected = table.copy(), table.copy()
    for name in names:
        is_kept = np.arange(len(table)) % 7 > 0
        marked[name] = table[name].where(is_kept, placeholder)
        expected[name] = table[name].where(is_kept)
    if convert is pa.table:
        marked, expected = (
            marked.reset_index(drop=True),
            expected.reset_index(drop=True),
        )
    marked, expected = convert(marked), convert(expected)
    before = repr(marked)
    imputed = create_imputer(missing_values=placeholder).fit_transform(marked)
    expected = create_imputer().fit_transform(expected)
    assert repr(marked) == before
    np.testing.assert_array_equal(imputed[:, 1:], expected[:, 1:])
    # An integer dtype with a placeholder stays an integer dtype in some libraries.
    np.testing.assert_allclose(
        imputed[:, 0].astype(float), expected[:, 0].astype(float), atol=0.5
    )


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    placeholder=st.sampled_from([0, -1]),
    convert=st.sampled_from([np.array, np.ndarray.tolist, sparse.csc_matrix]),
    keep_empty_features=st.booleans(),
    sample_posterior=st.booleans(),
)
@pytest.mark.filterwarnings("ignore:Skipping")
def test_layout_matches_scikit_learn(
    seed, placeholder, convert, keep_empty_features, sample_posterior
):
    rng = np.random.default_rng(seed)
    train, test = rng.integers(1, 40, (2, 30, 5)) * 1.0
    train[rng.random(train.shape) < rng.choice([0, 0.3, 1], 5) * [0, 1, 1, 1, 1]] = (
        placeholder
    )
    test[rng.random(test.shape) < 0.3] = placeholder
    params = {
        "missing_values": placeholder,
        "keep_empty_features": keep_empty_features,
        "add_indicator": True,
    }
    reference = SimpleImputer(strategy="median", **params).fit(train)
    imputer = create_imputer(sample_posterior=sample_posterior, **params)
    imputed = imputer.fit(convert(train)).transform(convert(test))
    names = reference.get_feature_names_out()
    np.testing.assert_array_equal(imputer.get_feature_names_out(), names)
    # Only the cells that a model predicts can differ.
    is_predicted = pd.DataFrame(
        (test == placeholder) & (train != placeholder).any(axis=0)
    )
    is_predicted = (
        is_predicted.add_prefix("x").reindex(columns=names, fill_value=False).to_numpy()
    )
    np.testing.assert_array_equal(
        imputed[~is_predicted], reference.transform(test)[~is_predicted]
    )
    assert (imputed[is_predicted] > 0).all()


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_empty_column_of_a_frame_is_kept(output):
    table = create_table()
    imputer = create_imputer(keep_empty_features=True).set_output(transform=output)
    imputer.fit(table.assign(size=np.nan))
    table.loc[::2, "size"] = np.nan
    imputed = np.array(imputer.transform(table), object)
    np.testing.assert_array_equal(imputed, table.fillna(0).to_numpy())


@pytest.mark.parametrize("objective", ["multi_prediction", "likelihood"])
def test_posterior_samples_differ_between_calls_and_cover_the_truth(objective):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    X = np.c_[x, x + rng.normal(0, 0.5, len(x))]
    imputer = create_imputer(32, 25, objective, sample_posterior=True)
    imputer.set_params(n_steps=40 if objective == "likelihood" else None).fit(X)
    copy, rows = pickle.loads(pickle.dumps(imputer)), np.tile([1, np.nan], (1000, 1))
    first, second = imputer.transform(rows), imputer.transform(rows)
    np.testing.assert_array_equal(copy.transform(rows), first)
    assert (first[:, 0] == 1).all()
    assert abs(np.corrcoef(first[:, 1], second[:, 1])[0, 1]) < 0.1
    assert first[:, 1].mean() == pytest.approx(1, abs=0.15)
    assert first[:, 1].std() == pytest.approx(0.5, abs=0.15)  # 1.12 without x


def test_default_model_follows_n_steps():
    X = np.random.default_rng(0).normal(size=(20, 2))
    for n_steps, expected in [(None, "multi_prediction"), (8, "likelihood")]:
        imputer = BoltzmannImputer(n_steps=n_steps)
        assert imputer._create_model().objective == expected
    with pytest.raises(ValueError, match="n_steps=8"):
        create_imputer(n_steps=8).fit_transform(X)


def test_columns_that_are_missing_together_are_predicted_from_the_others():
    rng = np.random.default_rng(0)
    predictors = rng.normal(size=(1500, 3))
    odds = np.exp(
        predictors @ rng.normal(0, 0.6, (3, 6)) + rng.normal(0, 0.3, (1500, 6))
    )
    X = np.c_[predictors, odds / odds.sum(axis=1, keepdims=True)]
    mask = np.outer(rng.random(1500) < 0.25, np.arange(9) >= 3)
    order = rng.permutation(9)
    X, mask = X[:, order], mask[:, order]
    errors = [
        compute_rmse(imputer.fit_transform(np.where(mask, np.nan, X)), X, mask)
        for imputer in (create_imputer(32, 20), KNNImputer())
    ]
    assert errors[0] < errors[1]


def test_ratings_beat_row_and_column_means_in_any_container():
    ratings, is_known = create_ratings()
    dense = np.where(is_known, ratings, np.nan)
    means = np.nanmean(dense, axis=0)
    baseline = means + np.nanmean(dense - means, axis=1, keepdims=True)
    imputer = create_imputer(32, 60, missing_values=0)
    imputed = imputer.fit_transform(matrix := sparse.coo_array(ratings * is_known))
    assert compute_rmse(imputed, ratings, ~is_known) < 0.85 * compute_rmse(
        baseline, ratings, ~is_known
    )
    assert imputed.min() >= 0.5
    assert imputed.max() <= 5
    np.testing.assert_array_equal(imputed[is_known], ratings[is_known])
    np.testing.assert_array_equal(imputer.estimator_.impute(matrix), imputed)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(imputer)).transform(dense), imputed
    )
    short = create_imputer(missing_values=0)
    np.testing.assert_array_equal(
        short.fit_transform(dense), short.fit_transform(matrix)
    )


def test_sparse_ratings_are_never_made_dense():
    rng = np.random.default_rng(0)
    matrix = sparse.random_array(
        (4000, 10_000),
        density=1e-3,
        rng=rng,
        data_sampler=lambda size: rng.integers(1, 6, size),
    )
    imputer = create_imputer(n_iter=1, missing_values=0, keep_empty_features=True)
    imputer.fit(
        sparse.csr_array(np.prod(create_ratings(), axis=0))
    )  # loads the kernels
    tracemalloc.start()
    imputer.set_params(add_indicator=True).fit(matrix)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 10_000 / 2  # half of a dense mask of bytes


def test_mostly_missing_columns_of_different_scales_keep_their_own():
    rng = np.random.default_rng(0)
    scales = np.geomspace(1, 1e4, 40)
    X = (rng.normal(size=(400, 1)) + rng.normal(10, 0.3, (400, 40))) * scales
    is_known = rng.random(X.shape) < 0.3
    imputed = create_imputer(32, 20, missing_values=0).fit_transform(
        sparse.csr_array(X * is_known)
    )
    assert compute_rmse(imputed / scales, X / scales, ~is_known) < 0.6
