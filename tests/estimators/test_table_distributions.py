"""Samples and imputed values follow each column's distribution and the rules."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits, load_wine

from skdeep import DBM, DBN, RBM, DBNRegressor

SMALL = {"n_components": 16, "n_iter": 20, "random_state": 0}


def generate_columns(kind, width, row_count=400):
    rng = np.random.default_rng(0)
    factor, noise = rng.normal(size=(row_count, 1)), rng.normal(size=(row_count, width))
    if kind == "ratings":
        return (2 * (3 + 0.7 * factor + 0.6 * noise)).round().clip(1, 10) / 2
    if kind == "marks":
        return (50 + 10 * factor + 10 * noise).round().clip(0, 100)
    if kind == "counts":
        return rng.poisson(5 * np.exp(0.3 * factor), noise.shape) * (noise > 0)
    return np.exp(0.3 * factor + 0.7 * noise)


@pytest.mark.parametrize("width", [31, 32, 129])
@pytest.mark.parametrize("kind", ["ratings", "marks", "counts", "lognormal"])
def test_columns_keep_their_values_at_any_width(kind, width):
    X = generate_columns(kind, width)
    model = RBM(4, n_iter=5, random_state=0).fit(X)
    assert set(model.visible_units_) <= {"ordinal", "numeric"}
    samples = model.sample(400)
    assert samples.mean() == pytest.approx(X.mean(), rel=0.1)
    assert samples.std() == pytest.approx(X.std(), rel=0.15)
    if kind == "lognormal":
        assert np.mean(samples == X.min(axis=0)) == 0
    else:
        assert (samples % (0.5 if kind == "ratings" else 1) == 0).all()
    is_masked = np.random.default_rng(1).random(X.shape) < 0.2
    imputed = model.impute(np.where(is_masked, np.nan, X), n_steps=0)
    assert imputed[is_masked].mean() == pytest.approx(X[is_masked].mean(), rel=0.1)


@pytest.mark.parametrize("row_count", [30, 1797])
def test_images_are_probabilities_and_keep_their_values(row_count):
    X = load_digits().data[:row_count]
    model = DBN((4,), n_iter=2, random_state=0).fit(X)
    assert set(model.visible_units_) == {"bernoulli"}
    assert set(model.sample(200).ravel()) == set(range(17))
    assert set(DBN((4,), n_iter=0).fit(load_wine().data).visible_units_) == {"numeric"}


@pytest.mark.parametrize("model", [RBM(8), DBN((8, 4)), DBM((8, 4))], ids=repr)
def test_partial_fit_recovers_from_a_constant_first_chunk(model):
    model.set_params(random_state=0).partial_fit(np.zeros((100, 3)))
    for chunk in np.random.default_rng(0).normal(50, 10, (9, 100, 3)):
        model.partial_fit(chunk)
    assert_allclose(
        np.quantile(model.sample(500), [0.16, 0.5, 0.84]), [40, 50, 60], 0.1
    )


def test_rare_group_keeps_its_amounts():
    is_fraud = np.arange(2000) < 20
    amounts = np.random.default_rng(0).lognormal(3, 0.5, 2000) * np.where(
        is_fraud, 20, 1
    )
    table = pd.DataFrame({"is_fraud": is_fraud, "amount": amounts.round(2)})
    samples = RBM(16, random_state=0).fit(table).sample(5000)
    assert samples.is_fraud.mean() == pytest.approx(0.01, rel=0.5)
    expected = np.median(amounts[is_fraud])
    assert samples.amount[samples.is_fraud].median() == pytest.approx(expected, rel=0.2)


def test_narrow_groups_stay_within_their_ranges():
    rng = np.random.default_rng(0)
    means = np.array([7.4, 4.2, 140, 100, 14, 1, 600, 250])
    deviations = np.array([0.04, 0.4, 3, 20, 1.5, 0.2, 150, 60])
    tests = rng.integers(8, size=2000)
    results = rng.normal(means[tests], deviations[tests]).round(2)
    table = pd.DataFrame({"test": pd.Categorical(tests), "result": results})
    model = RBM(32, random_state=0).fit(table)
    ranges = table.groupby("test").result.agg(["min", "max"])
    imputed = model.impute(table[:100].assign(result=np.nan))
    for rows in (model.sample(2000), imputed):
        low, high = ranges.loc[rows.test].to_numpy().T
        assert np.mean((rows.result < low) | (rows.result > high)) < 0.02
    assert_allclose(imputed.result[imputed.test == 0], 7.4, atol=0.05)


def test_isolated_extremes_are_neither_sampled_nor_revealed():
    counts = np.random.default_rng(0).integers(4, size=1999)
    X = np.c_[
        np.r_[np.zeros(1997), 90_000, 120_000, 250_000],
        np.r_[counts, -999],
        np.r_[np.zeros(1999), 1_234_567],
    ]
    samples = RBM(**SMALL).fit(X).sample(2000)
    assert not samples[:, [0, 2]].any()
    assert set(samples[:, 1]) == {0, 1, 2, 3}


@pytest.fixture(scope="module")
def loans():
    rng, count = np.random.default_rng(0), 1000
    start, city = rng.integers(5000, size=count), rng.integers(40, size=count)
    has_mortgage = rng.random(count) < 0.4
    cents = rng.lognormal(3, 1, (3, count)).round(2)
    columns = {
        "start": start,
        "end": start + rng.integers(30, 730, count),
        "city": pd.Categorical(city),
        "country": pd.Categorical(city % 8),
        "has_mortgage": has_mortgage,
        "rate": np.where(has_mortgage, rng.normal(4, 1, count), np.nan),
        "fee": cents[0].astype(np.float32),
        "total": cents[1] + cents[2],
    }
    dummies = pd.get_dummies(
        rng.choice(5, count, p=[0.5, 0.3, 0.1, 0.07, 0.03]), "type"
    )
    return pd.DataFrame(columns).join(dummies)


@pytest.mark.parametrize("model", [RBM(8), DBN((8, 4)), DBM((8, 4))], ids=repr)
def test_samples_obey_the_rules(model, loans):
    model.set_params(n_iter=3, random_state=0).fit(loans)
    clamped = model.sample(200, visible={"country": 3, "start": 2500}, n_steps=10)
    for rows in (model.sample(500), clamped):
        assert (rows.end > rows.start).all()
        assert (rows.city.astype(int) % 8 == rows.country.astype(int)).all()
        assert (rows.filter(like="type").sum(axis=1) == 1).all()
        assert (rows.total == rows.total.round(2)).all()
        assert (rows.fee == rows.fee.astype(float).round(2).astype(np.float32)).all()
        assert rows.notna().all(axis=None)
    rows = model.sample(500, missing_values=True)
    assert (rows.rate.isna() == ~rows.has_mortgage).all()


def test_imputed_values_obey_the_rules(loans):
    model = RBM(4, n_iter=1, random_state=0).fit(loans)
    imputed = model.impute(loans[:200].assign(country=None, end=None), n_steps=0)
    assert imputed.country.tolist() == loans.country[:200].tolist()
    assert (imputed.end >= imputed.start).all()


def test_few_rows_or_independent_columns_give_no_rules():
    rng = np.random.default_rng(0)
    sparse_pairs = pd.DataFrame(rng.integers(12, size=(60, 2))).astype("category")
    samples = RBM(2, n_iter=1, random_state=0).fit(sparse_pairs).sample(2000)
    assert len(samples.drop_duplicates()) > 2 * len(sparse_pairs.drop_duplicates())


def test_further_training_drops_a_violated_rule(loans):
    model = RBM(4, n_iter=1, warm_start=True, random_state=0).fit(loans)
    samples = model.fit(loans.assign(end=loans.end[::-1].to_numpy())).sample(200)
    assert (samples.end < samples.start).any()


def test_distant_value_scores_far_lower():
    masses = np.random.default_rng(0).normal(4200, 800, (340, 1)).round()
    model = RBM(4, n_iter=5, random_state=0).fit(masses)
    largest, distant = model.score_samples([[masses.max()], [6e6]])
    assert -np.inf < distant < largest - 20


def test_reused_chains_give_the_same_distribution():
    X = load_digits().data > 8
    model = RBM(32, n_iter=10, random_state=0).fit(X)
    reused, separate = model.sample(12_000), model.sample(4000, n_steps=100)
    assert_allclose(reused.mean(axis=0), separate.mean(axis=0), atol=0.05)


def test_regressor_ignores_a_clipped_outlier_and_extrapolates():
    X = np.random.default_rng(0).uniform(0, 10, (300, 1))
    X[0] = 1000
    two_values = np.resize([5.0, 10.0], (300, 1))
    for inputs in (X, two_values):
        model = DBNRegressor((8,), n_iter=2, random_state=0).fit(
            inputs, 3 * inputs[:, 0]
        )
        assert model.score(inputs[1:], 3 * inputs[1:, 0]) > 0.999
        assert model.predict([[20]])[0] == pytest.approx(60, rel=0.01)


def test_probability_columns_keep_their_values_beside_a_category():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"share": rng.beta(2, 5, 300), "group": rng.choice([*"abc"], 300)}
    )
    samples = DBN((4,), n_iter=3, random_state=0).fit(table).sample(500)
    assert samples.share.isin(table.share).all()
    assert samples.share.nunique() > 20


@pytest.mark.parametrize("width", [24, 140])
def test_cumulative_columns_never_decrease(width):
    totals = np.random.default_rng(0).poisson(3, (300, width)).cumsum(axis=1)
    X = np.c_[np.random.default_rng(1).normal(size=(300, width - 3)), totals[:, -3:]]
    samples = RBM(4, n_iter=1, random_state=0).fit(X).sample(100, n_steps=4)
    assert (np.diff(samples[:, -3:]) >= 0).all()
    assert "bernoulli" not in RBM(1, n_iter=0).fit(totals).visible_units_


def test_imputed_dummies_are_one_hot(loans):
    model, dummies = RBM(4, n_iter=1, random_state=0).fit(loans), loans.columns[-5:]
    for names in (dummies, dummies[-1:]):
        rows = model.impute(loans[:100].assign(**dict.fromkeys(names)), n_steps=0)
        assert (rows[dummies].sum(axis=1) == 1).all()


def test_order_holds_for_a_value_beyond_the_training_range(loans):
    model = RBM(4, n_iter=1, random_state=0).fit(loans[["start", "end"]])
    assert (model.sample(5, visible={"start": 9000}, n_steps=2).end > 9000).all()
    assert model.impute(pd.DataFrame({"start": [9000], "end": [None]})).end[0] > 9000


def test_duplicates_are_no_evidence_for_a_rule():
    rows = np.random.default_rng(0).choice([*"abcde"], (40, 6))
    model = RBM(2, n_iter=0, init_scale=0, random_state=0).fit(np.tile(rows, (20, 1)))
    assert len(set(map(tuple, model.sample(3000)[:, :2]))) == 25


def test_further_training_rejects_a_shifted_numeric_column():
    X = np.random.default_rng(0).normal(size=(200, 1))
    with pytest.raises(ValueError, match="most of column 0 is outside"):
        RBM(2, n_iter=1, warm_start=True).fit(X).fit(X + 50)


def test_regressor_learns_a_rare_distant_group():
    X = np.random.default_rng(0).uniform(0, 10, (1000, 1))
    X[:15] += 1000
    model = DBNRegressor((8,), n_iter=2, random_state=0).fit(X, 3 * X[:, 0])
    assert model.score(X, 3 * X[:, 0]) > 0.99
