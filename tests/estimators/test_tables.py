"""Data frames, strings and missing values as input, and valid rows as output."""

import io
import pickle
import re

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.base import clone

from skdeep import (
    DBM,
    DBN,
    RBM,
    BernoulliRBM,
    BoltzmannImputer,
    DBNAutoencoder,
    GaussianRBM,
    LayerwiseKernelAnalyzer,
    RBMClassifier,
)
from skdeep.likelihood import log_likelihood

from .conftest import FIXED_UNIT_MODELS

FAST_PARAMS = {"n_iter": 2, "random_state": 0}
SIZE_DTYPE = pd.CategoricalDtype(["small", "medium", "large"], ordered=True)


def make_pet_table(row_count, seed=0):
    """Return a table whose "kind" column predicts "size", "weight" and "is_tame"."""
    rng = np.random.default_rng(seed)
    species = rng.integers(3, size=row_count)
    debts = rng.lognormal(7, 1, row_count) * (rng.random(row_count) < 0.3)
    columns = {
        "kind": np.array(["mouse", "fox", "horse"])[species],
        "size": pd.Categorical.from_codes(species, dtype=SIZE_DTYPE),
        "weight": (10.0**species * rng.lognormal(0, 0.1, row_count)).round(3),
        "is_tame": species != 1,
        "age": pd.array(rng.integers(1, 30, row_count), "Int64"),
        "debt": debts.astype(int),
    }
    return pd.DataFrame(columns, index=np.arange(row_count)[::-1] + 7)


def mask_entries(table, fraction=0.2):
    table = table.astype({"is_tame": "boolean", "debt": "Int64"})
    return table.mask(np.random.default_rng(1).random(table.shape) < fraction)


def convert_to_polars(table):
    lists = table.astype(object).where(table.notna(), None).to_dict("list")
    return pl.DataFrame(lists).cast({"size": pl.Enum(list(SIZE_DTYPE.categories))})


@pytest.fixture(scope="module")
def table_rbm():
    return RBM(16, n_iter=80, random_state=0).fit(mask_entries(make_pet_table(600)))


def test_unit_types_are_inferred_or_specified_per_column():
    expected_types = ["categorical", "ordinal", "numeric"]
    expected_types += ["bernoulli", "numeric", "numeric"]
    assert (
        RBM(2, **FAST_PARAMS).fit(make_pet_table(50)).visible_units_.tolist()
        == expected_types
    )
    requested = {"weight": "gaussian", 4: "categorical"}
    expected_types[2], expected_types[4] = "gaussian", "categorical"
    model = RBM(2, visible_units=requested, **FAST_PARAMS).fit(make_pet_table(50))
    assert model.visible_units_.tolist() == expected_types


def test_images_get_bernoulli_units(X):
    noise = np.random.default_rng(0).normal(size=(30, 64))
    photographs = (135 + 8 * noise.cumsum(axis=1)).clip(20, 250).astype(int)
    for rows in (X, 16 * X, photographs, photographs / 255):
        assert set(DBM((2, 2), **FAST_PARAMS).fit(rows).visible_units_) == {"bernoulli"}


def test_table_containers_give_same_model(case):
    if case.name in FIXED_UNIT_MODELS:
        with pytest.raises(ValueError, match=r"Column 'kind' holds strings.*Use RBM"):
            case.create_estimator().fit(make_pet_table(40))
        return
    table, y = mask_entries(make_pet_table(40)), np.arange(40) % 2
    unordered = table.astype({"size": "str"})
    object_table = unordered.astype(object).where(table.notna(), None)
    masked_array = np.ma.array(
        object_table.fillna("?").to_numpy(), mask=table.isna().to_numpy()
    )

    def fit_and_apply(rows):
        model = case.create_estimator().fit(rows, y)
        model = getattr(model, "estimator_", model)
        return getattr(model, case.get_method_name(model))(rows)

    assert_allclose(fit_and_apply(convert_to_polars(table)), fit_and_apply(table))
    expected = fit_and_apply(unordered)
    for container in (
        object_table,
        object_table.to_numpy(),
        object_table.to_numpy().tolist(),
        masked_array,
    ):
        assert_allclose(fit_and_apply(container), expected)


def test_masked_entries_are_missing_values(case, X, y):
    is_missing = np.random.default_rng(0).random(X.shape) < 0.1
    masked, X_missing = (
        np.ma.array(X + 99 * is_missing, mask=is_missing),
        np.where(is_missing, np.nan, X),
    )
    results = (
        getattr(m, case.get_method_name(m))(rows)
        for rows in (masked, X_missing)
        for m in [case.create_estimator().fit(rows, y)]
    )
    assert_allclose(*results, equal_nan=False)


@pytest.mark.parametrize("model", [RBM(4), DBN((4, 3)), DBM((4, 3))], ids=repr)
@pytest.mark.parametrize("convert", [pd.DataFrame, convert_to_polars])
def test_output_has_schema_of_training_table(model, convert):
    table = convert(mask_entries(make_pet_table(40)))
    model = pickle.loads(
        pickle.dumps(clone(model).set_params(**FAST_PARAMS).fit(table))
    )
    results = [
        model.sample(40, n_steps=2),
        model.impute(table, n_steps=4),
        model.reconstruct(table),
        model.denoise(table, noise_rate=0.1),
        model.inverse_transform(model.transform(table)),
        DBNAutoencoder((4,), 2, n_finetune_iter=1, **FAST_PARAMS)
        .fit(table)
        .reconstruct(table),
    ]
    for rows in results:
        assert type(rows) is type(table)
        assert (list(rows.columns), list(rows.dtypes)) == (
            list(table.columns),
            list(table.dtypes),
        )
        assert not pd.isna(rows.to_numpy()).any()


def test_impute_is_accurate_and_keeps_observed_values(table_rbm):
    ground_truth = mask_entries(make_pet_table(300, seed=1), 0)
    table = mask_entries(ground_truth)
    imputed = table_rbm.impute(table)
    assert_frame_equal(imputed.mask(table.isna()), table)
    assert (imputed.kind == ground_truth.kind)[table.kind.isna()].mean() > 0.9
    assert np.abs(imputed.weight - ground_truth.weight)[table.weight.isna()].mean() < 10
    assert imputed.debt.min() >= 0
    assert_frame_equal(table_rbm.impute(table[5:9]), imputed[5:9])


def test_unknown_category_is_unobserved_but_not_imputed(table_rbm):
    table = make_pet_table(5)
    with_unknown, with_missing = table.assign(kind="yak"), table.assign(kind=None)
    assert_array_equal(
        table_rbm.transform(with_unknown), table_rbm.transform(with_missing)
    )
    assert table_rbm.impute(with_unknown).kind.tolist() == ["yak"] * 5
    assert table_rbm.impute(with_missing).kind.tolist() == table.kind.tolist()


@pytest.mark.parametrize("dtype", ["str", "category", object])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_impute_keeps_unknown_category_beside_missing_value(convert, dtype):
    training_table = pd.DataFrame({"sex": ["male", "female"] * 5}, dtype=dtype)
    table = convert(pd.DataFrame({"sex": ["Male", None, "male"]}, dtype=dtype))
    model = RBM(2, **FAST_PARAMS).fit(convert(training_table))
    unknown, imputed, known = nw.from_native(model.impute(table))["sex"]
    assert (unknown, known) == ("Male", "male")
    assert imputed in ("male", "female")


def test_impute_keeps_unknown_category_wider_than_array_dtype():
    model = RBM(2, **FAST_PARAMS).fit(np.array([["a", "b"], ["b", "a"]] * 5))
    assert model.impute(np.array([["zebra", ""]]))[0, 0] == "zebra"


def test_recoded_categories_error_names_column_and_cause():
    table = make_pet_table(30)[["kind"]].assign(room=pd.Categorical([101, 102] * 15))
    model = RBMClassifier(2, **FAST_PARAMS).fit(table, [0, 1] * 15)
    with pytest.raises(ValueError, match=r"Column 'kind' .*30 of 30.*only in case"):
        model.predict(table.assign(kind=table.kind.str.upper()))
    with pytest.raises(ValueError, match=r"Column 'room' held numbers.*string '101'"):
        model.predict(table.astype({"room": "str"}))


def test_unknown_category_has_low_finite_score(table_rbm):
    rows = make_pet_table(5)
    scores = table_rbm.score_samples(rows.assign(kind="yak"))
    assert np.isfinite(scores).all()
    assert (scores < table_rbm.score_samples(rows) - 5).all()


def test_sample_keeps_unknown_category_and_treats_it_as_unobserved(table_rbm):
    visible = make_pet_table(20).assign(weight=np.nan)
    visible.iloc[3, 0] = "yak"
    samples = table_rbm.sample(visible=visible, n_steps=4)
    assert samples.kind.tolist() == visible.kind.tolist()
    unknown_means = table_rbm.sample(visible=visible, n_steps=4, mean=True)
    visible.iloc[3, 0] = None
    missing_means = table_rbm.sample(visible=visible, n_steps=4, mean=True)
    assert_array_equal(unknown_means.weight, missing_means.weight)
    assert set(table_rbm.sample(3, visible={"kind": "yak"}, n_steps=2).kind) == {"yak"}


@pytest.mark.parametrize(
    "estimator",
    [
        RBM(2, **FAST_PARAMS),
        BoltzmannImputer(RBM(2, **FAST_PARAMS)),
        LayerwiseKernelAnalyzer(quantiles=[0.5]),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_mismatched_integer_column_names_raise_error(estimator):
    values = np.random.default_rng(0).normal(size=(20, 4))
    table = pd.DataFrame(values, columns=range(2020, 2024))
    model = clone(estimator).fit(table, [0, 1] * 10)
    assert_allclose(model.transform(pd.DataFrame(values)), model.transform(table))
    for mismatched in (table.iloc[:, ::-1], table.rename(columns=lambda n: n + 1)):
        with pytest.raises(ValueError, match=r"same order: \[2020, 2021, 2022, 2023"):
            model.transform(mismatched)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_imputer_drops_column_that_was_empty_in_fit(convert):
    table = mask_entries(make_pet_table(20)).reset_index(drop=True)
    rbm = RBM(2, visible_units={"kind": "ordinal", "age": "gaussian"}, **FAST_PARAMS)
    imputer = BoltzmannImputer(rbm, add_indicator=True).set_output(transform="pandas")
    imputer.fit(convert(table.assign(kind=None)))
    with pytest.warns(UserWarning, match=r"Skipping the columns \['kind'\]"):
        imputed = imputer.transform(convert(table))
    assert list(imputed) == [
        *list(table)[1:],
        *(f"missingindicator_{n}" for n in table),
    ]
    assert imputed.notna().all(axis=None)
    assert_array_equal(imputed.missingindicator_kind, table.kind.isna())
    assert imputer.estimator_.visible_units_[3] == "gaussian"


@pytest.mark.parametrize(
    "convert", [np.asarray, np.ndarray.tolist, pd.DataFrame, sparse.coo_array]
)
def test_imputer_applies_unit_types_after_dropping_column(convert):
    values = np.random.default_rng(0).normal(size=(20, 3))
    training_values = np.c_[np.full(20, np.nan), values[:, 1:]]
    rbm = RBM(2, visible_units={2: "gaussian"}, **FAST_PARAMS)
    imputer = BoltzmannImputer(rbm).fit(convert(training_values))
    assert imputer.estimator_.visible_units_.tolist() == ["numeric", "gaussian"]
    with pytest.warns(UserWarning, match=r"Skipping the columns \[0\]"):
        assert_array_equal(imputer.transform(convert(values)), values[:, 1:])


def test_one_error_lists_every_unsupported_column():
    table = make_pet_table(60).assign(
        birthday=pd.date_range("2020", periods=60),
        tag=[f"id-{index}" for index in range(60)],
        note=[f"It ate {index} carrots today." for index in range(60)],
    )
    with pytest.raises(ValueError, match="identifier or free text") as caught:
        RBM().fit(table)
    assert re.findall(r"Column '(\w+)'", str(caught.value)) == ["tag", "note"]


def test_gaussian_rbm_rejects_values_whose_variance_overflows():
    values = np.random.default_rng(0).normal(5, 1, (20, 2))
    with pytest.raises(ValueError, match=r"magnitude .*e\+200.*Rescale"):
        GaussianRBM(2, **FAST_PARAMS).fit(1e200 * values)
    assert np.isfinite(
        GaussianRBM(2, **FAST_PARAMS).fit(1e140 * values).sample(9)
    ).all()


def test_visible_names_describe_units(table_rbm):
    table = make_pet_table(20)
    names = table_rbm.get_visible_names_out()
    units = pd.DataFrame(table_rbm.scale_input(table), columns=names)
    assert units.columns.is_unique
    assert_array_equal(units["kind=fox"], table.kind == "fox")
    assert_array_equal(units["size>=medium"], table["size"] >= "medium")
    assert_array_equal(units["is_tame"], table.is_tame)
    assert any(name.startswith("weight in [") for name in names)
    assert table_rbm.get_visible_names_out(list("abcdef"))[0] == "a=fox"
    with pytest.raises(ValueError, match="input_features has 1 names"):
        table_rbm.get_visible_names_out(["a"])
    model = BernoulliRBM(2, **FAST_PARAMS).fit(np.eye(2))
    assert model.get_visible_names_out().tolist() == ["x0", "x1"]


def test_samples_preserve_ranges_and_dependencies(table_rbm):
    train, rows = mask_entries(make_pet_table(600)), table_rbm.sample(500)
    for name in ("weight", "age", "debt"):
        assert rows[name].between(train[name].min(), train[name].max()).all()
    assert np.mean(rows.debt == 0) == pytest.approx(0.7, abs=0.08)
    assert np.mean((rows.kind == "horse") == (rows.weight > 30)) > 0.9
    foxes = table_rbm.sample(200, visible={"kind": "fox", "age": 17}, n_steps=200)
    assert (set(foxes.kind), set(foxes.age)) == ({"fox"}, {17})
    assert foxes.is_tame.mean() < 0.15


def test_inconsistent_rows_have_lower_likelihood(table_rbm):
    rows = make_pet_table(100, seed=2)
    swapped = rows.assign(is_tame=~rows.is_tame)
    assert (
        table_rbm.score_samples(swapped) < table_rbm.score_samples(rows)
    ).mean() > 0.95


def test_samples_do_not_leak_rare_values():
    rng = np.random.default_rng(0)
    salary = np.r_[rng.normal(5e4, 1e4, 299).round(2), 9_876_543.21]
    bonus = np.r_[np.zeros(299), 77_777]
    rows = RBM(2, **FAST_PARAMS).fit(np.c_[salary, bonus]).sample(5000)
    assert np.isin(rows[:, 0], salary).mean() < 0.002
    assert not np.isin(rows, [9_876_543.21, 77_777]).any()


def test_samples_keep_string_categories():
    letters = np.random.default_rng(0).choice(list("ACGU-"), (100, 20))
    for container in (letters, letters.tolist()):
        samples = RBM(4, **FAST_PARAMS).fit(container).sample(50)
        assert set(samples.ravel()) == set("ACGU-")
    with pytest.raises(ValueError, match="give each letter a column"):
        RBM().fit(["".join(row) for row in letters])


def test_imputed_ratings_outperform_item_means():
    rng = np.random.default_rng(0)
    effects = rng.normal(0, 0.8, (300, 1)) + rng.normal(0, 0.5, 30)
    ground_truth = np.round(3 + effects + rng.normal(0, 0.5, effects.shape)).clip(1, 5)
    observed = np.where(rng.random(ground_truth.shape) < 0.25, ground_truth, np.nan)
    imputed = BoltzmannImputer(RBM(16, n_iter=60), random_state=0).fit_transform(
        observed
    )
    item_means = np.nanmean(observed, axis=0)
    errors = [
        ((estimate - ground_truth)[np.isnan(observed)] ** 2).mean()
        for estimate in (imputed, item_means)
    ]
    assert errors[0] < 0.7 * errors[1]


@pytest.mark.parametrize(
    ("column", "pattern"),
    [
        ([f"row {i}" for i in range(2400)], "2,400 different values.*identifier"),
        ([f"town {i % 1200}" for i in range(2400)], "at most 1000 categories"),
        (["?", *map(str, range(99))] * 24, "numbers as text, such as '\\?'"),
        ([f"{i % 80},5" for i in range(2400)], "decimal commas"),
        (pd.array([[1]] * 2400, pd.ArrowDtype(pa.list_(pa.int8()))), "dtype List"),
    ],
)
def test_unsupported_column_error_names_column(column, pattern):
    with pytest.raises(ValueError, match=f"Column 'invalid' .*{pattern}"):
        RBM().fit(make_pet_table(2400).assign(invalid=column))


def test_schema_mismatch_error_names_column(table_rbm):
    with pytest.raises(ValueError, match="visible_units names 'height'"):
        RBM(visible_units={"height": "gaussian"}).fit(make_pet_table(9))
    with pytest.raises(ValueError, match=r"Column 0 has 1,500 .*ordinal"):
        RBM(visible_units="categorical").fit(np.arange(1500)[:, None])
    with pytest.raises(ValueError, match="Column 'weight' must hold numbers"):
        table_rbm.transform(make_pet_table(9).assign(weight="heavy"))
    with pytest.raises(ValueError, match="Column 'kind' held strings"):
        table_rbm.transform(make_pet_table(9).assign(kind=1))
    with pytest.raises(ValueError, match="feature names"):
        table_rbm.transform(make_pet_table(9).iloc[:, ::-1])


def test_partial_fit_accepts_only_seen_or_declared_categories():
    table = make_pet_table(60).sort_values("kind")
    with pytest.raises(
        ValueError, match=r"Column 'kind' has categories .*such as 'horse'"
    ):
        RBM(2).partial_fit(table[:5]).partial_fit(table)
    with pytest.raises(ValueError, match="Column 'kind' has a new category"):
        RBM(2).partial_fit(table[:5]).partial_fit(table[-1:])
    table = table.astype({"kind": "category"})
    model = RBM(2, random_state=0).partial_fit(table[:5]).partial_fit(table)
    rows = table[:1].reindex(table.index[[0, 0]]).assign(kind=["horse", "fox"])
    assert len(set(model.score_samples(rows))) == 2


def test_imputer_supports_set_output_and_add_indicator():
    table = mask_entries(make_pet_table(40)).assign(
        age=3, card=pd.array([2**62 + 1, None] * 20)
    )
    imputer = BoltzmannImputer(RBM(4, **FAST_PARAMS), add_indicator=True).fit(table)
    incomplete_columns = [name for name in table if name != "age"]
    names = [*table, *(f"missingindicator_{name}" for name in incomplete_columns)]
    assert imputer.get_feature_names_out().tolist() == names
    assert_array_equal(
        imputer.transform(table)[:, 7:], table[incomplete_columns].isna()
    )
    imputed = imputer.set_output(transform="pandas").transform(table)
    assert_frame_equal(imputed[list(table)].mask(table.isna()), table)
    polars_output = imputer.set_output(transform="polars").transform(table)
    assert (polars_output.columns, polars_output["kind"].to_list()) == (
        names,
        imputed.kind.tolist(),
    )


def test_table_model_round_trips_through_skops(table_rbm):
    skops = pytest.importorskip("skops.io")
    loaded = skops.load(io.BytesIO(skops.dumps(table_rbm)), trusted=["skdeep.RBM"])
    assert_frame_equal(loaded.sample(3, n_steps=2), table_rbm.sample(3, n_steps=2))


def test_bernoulli_rbm_accepts_two_category_columns():
    table = pd.DataFrame({"answer": ["yes", "no"] * 5, "is_sure": [True, False] * 5})
    assert set(BernoulliRBM(2, **FAST_PARAMS).fit(table).sample(40).answer) == {
        "yes",
        "no",
    }


NUMBERS = st.floats(-1e12, 1e12) | st.integers(-3, 3) | st.sampled_from([0, -999])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(NUMBERS, min_size=1, max_size=80))
def test_ordinal_outputs_stay_within_training_range(values):
    column = np.array(values, float)[:, None]
    model = RBM(1, visible_units="ordinal", n_iter=0, random_state=0).fit(column)
    for rows in (model.sample(30), model.impute([[np.nan]], n_steps=0)):
        assert column.min() <= rows.min() <= rows.max() <= column.max()
    level_counts = model.scale_input(np.sort(column, axis=0)).sum(axis=1)
    assert (np.diff(level_counts) >= 0).all()


def test_log_likelihood_accepts_data_frame(table_rbm):
    rows = make_pet_table(9)
    assert_allclose(log_likelihood(table_rbm, rows), table_rbm.score_samples(rows))


def test_partial_fit_extends_column_range():
    table, model = pd.DataFrame({"day": np.arange(200.0)}), RBM(2, random_state=0)
    for start in range(0, 200, 20):
        model.partial_fit(table[start : start + 20])
    assert model.sample(200, n_steps=4).day.max() > 50


def test_impute_preserves_values_outside_training_dtypes():
    table = pd.DataFrame(
        {
            "code": pd.Series(["007", "02100"] * 10, dtype=object),
            "small": np.arange(20, dtype="int8"),
            "single": np.arange(20, dtype="float32"),
            "sparse": pd.arrays.SparseArray([0.0, 1.5] * 10, fill_value=0.0),
        }
    )
    new_table = table.assign(small=300, single=0.1)
    imputed = RBM(2, **FAST_PARAMS).fit(table).impute(new_table)
    assert imputed.to_dict("list") == new_table.to_dict("list")


def test_frequent_extreme_value_is_not_outlier():
    column = np.resize([0, 1, 10, 100.0], 200)[:, None]
    model = RBM(1, n_iter=0, init_scale=0).fit(column)
    assert model.impute([[np.nan]])[0, 0] == pytest.approx(column.mean(), abs=1)


@pytest.mark.parametrize("dtypes", [(np.float32, float), (float, np.float32)])
def test_float_categories_match_across_precisions(dtypes):
    doses = np.tile([[0.1, 7], [0.3, 8], [1 / 3, 9]], (10, 1))
    X_train, X_test = map(doses.astype, dtypes)
    model = RBM(2, visible_units="categorical", **FAST_PARAMS).fit(X_train)
    assert_array_equal(model.scale_input(X_test), np.tile(np.eye(3), (10, 2)))
    assert np.isnan(model.scale_input([[0.2, 7.0000001]])).all()
