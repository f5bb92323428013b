"""Each column dtype of pandas, polars, Arrow and NumPy is read and written back."""

import pickle
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.dtypes import StringDType
from numpy.testing import assert_allclose, assert_array_equal

from skdeep import RBM, BoltzmannImputer

ROW_COUNT = 24
MISSING_INDICES = range(0, ROW_COUNT, 3)
LEVELS = ["low", "mid", "high"]
BOOLEANS = [True, False]
FLOATS = [0.5, 1.25, -3.0, 8.0]
SMALL_INTEGERS = [3, 5, 17, 90]
LARGE_INTEGERS = [2**60 + 1, 2**61 + 3, 2**62 + 5, 2**63 - 1]
UNSIGNED_INTEGERS = [1, 2**60 + 1, 2**63 + 5, 2**64 - 1]
DECIMALS = [Decimal(text) for text in ("1.10", "0.07", "-25.99", "300.00")]
DATES = [date(1969, 12, 30), date(2020, 2, 29), date(2021, 7, 1), date(2024, 1, 1)]
DATETIMES = [datetime(2020 + index, 3 * index + 1, 5, 7, 30, 1) for index in range(4)]
AWARE_DATETIMES = [item.replace(tzinfo=UTC) for item in DATETIMES]
DURATIONS = [timedelta(seconds=seconds) for seconds in (-5, 0, 90, 10**6)]
ZONE = "Europe/Paris"

ARROW_CASES = [
    (BOOLEANS, pa.bool_()),
    (FLOATS, pa.float32()),
    (SMALL_INTEGERS, pa.int8()),
    (LARGE_INTEGERS, pa.int64()),
    (UNSIGNED_INTEGERS, pa.uint64()),
    (DECIMALS, pa.decimal128(7, 2)),
    (DATES, pa.date32()),
    (DATETIMES, pa.timestamp("s")),
    (AWARE_DATETIMES, pa.timestamp("ns", ZONE)),
    (DURATIONS, pa.duration("ms")),
    (LEVELS, pa.large_string()),
    (LEVELS, pa.dictionary(pa.int8(), pa.string())),
]
POLARS_CASES = [
    (BOOLEANS, pl.Boolean),
    (FLOATS, pl.Float32),
    (SMALL_INTEGERS, pl.UInt8),
    (LARGE_INTEGERS, pl.Int64),
    (UNSIGNED_INTEGERS, pl.UInt64),
    ([-(2**100), 7, 2**64 + 1, 2**127 - 1], pl.Int128),
    (DECIMALS, pl.Decimal(7, 2)),
    (DATES, pl.Date),
    (DATETIMES, pl.Datetime("ms")),
    (AWARE_DATETIMES, pl.Datetime("ns", ZONE)),
    (DURATIONS, pl.Duration("us")),
    (LEVELS, pl.String),
    (LEVELS, pl.Categorical),
    (LEVELS, pl.Enum(LEVELS)),
]
PANDAS_CASES = [
    (BOOLEANS, "boolean"),
    (FLOATS, "float32"),
    (FLOATS, "Float64"),
    (FLOATS, "Sparse[float64]"),
    (SMALL_INTEGERS, "Int8"),
    (LARGE_INTEGERS, "Int64"),
    (UNSIGNED_INTEGERS, "UInt64"),
    (DATETIMES, "datetime64[s]"),
    (AWARE_DATETIMES, f"datetime64[ns, {ZONE}]"),
    (AWARE_DATETIMES, "datetime64[us, UTC+02:00]"),
    (DURATIONS, "timedelta64[ns]"),
    (LEVELS, "str"),
    (LEVELS, "string"),
    (LEVELS, pd.CategoricalDtype(LEVELS, ordered=True)),
    (LEVELS, pd.CategoricalDtype(pd.Index(LEVELS, "string"))),
    (SMALL_INTEGERS, "category"),
    *(
        (values, object)
        for values in (BOOLEANS, LARGE_INTEGERS, DECIMALS, DATES, AWARE_DATETIMES)
    ),
    *((values, pd.ArrowDtype(arrow_type)) for values, arrow_type in ARROW_CASES),
]
CASES = [
    pytest.param(library, values, dtype, id=f"{library}-{dtype}")
    for library, cases in [
        ("pyarrow", ARROW_CASES),
        ("polars", POLARS_CASES),
        ("pandas", PANDAS_CASES),
    ]
    for values, dtype in cases
]


def create_rbm(**params):
    return RBM(2, n_iter=1, random_state=0, **params)


def repeat_with_missing(values):
    items = [values[index // 2 % len(values)] for index in range(ROW_COUNT)]
    return [None if i in MISSING_INDICES else item for i, item in enumerate(items)]


def create_table(library, items, dtype):
    """Return a frame of ``items`` and a float column."""
    other = np.linspace(-3.0, 5.0, len(items))
    if library == "pyarrow":
        return pa.table({"tested": pa.array(items, dtype), "other": other})
    if library == "polars":
        return pl.DataFrame({"tested": pl.Series(items, dtype=dtype), "other": other})
    if isinstance(dtype, pd.ArrowDtype):
        items = pa.array(items, dtype.pyarrow_dtype)
    return pd.DataFrame({"tested": pd.Series(items, dtype=dtype), "other": other})


def get_dtypes(table):
    return table.schema.types if isinstance(table, pa.Table) else list(table.dtypes)


def list_tested_items(table):
    items = nw.from_native(table)["tested"].to_list()
    return [None if pd.isna(item) else item for item in items]


@pytest.mark.filterwarnings("ignore:pandas.DataFrame with sparse columns")
@pytest.mark.parametrize(("library", "values", "dtype"), CASES)
def test_outputs_keep_dtype_and_observed_cells(library, values, dtype):
    items = repeat_with_missing(values)
    table = create_table(library, items, dtype)
    model = pickle.loads(pickle.dumps(create_rbm().fit(table)))
    imputed = model.impute(table, n_steps=0)
    complete = model.sample(40, n_steps=1)
    incomplete = model.sample(40, n_steps=1, missing_values=True)
    conditional = model.sample(visible=table, n_steps=1)
    for output in (imputed, complete, incomplete, conditional):
        assert type(output) is type(table)
        assert get_dtypes(output) == get_dtypes(table)
    for output in (imputed, conditional):
        restored = list_tested_items(output)
        for index in MISSING_INDICES:
            assert restored[index] is not None
            restored[index] = None
        assert restored == items
    assert 3 < list_tested_items(incomplete).count(None) < 25
    for item in list_tested_items(complete):
        assert isinstance(item, type(values[0]))
        if isinstance(item, str):
            assert item in values
        elif not (isinstance(item, int) and abs(item) > 2**53):
            assert min(values) <= item <= max(values)


@pytest.mark.parametrize(
    ("values", "dtype", "missing"),
    [
        (LEVELS, StringDType(), ""),
        (LEVELS, StringDType(na_object=None), None),
        (LEVELS, StringDType(na_object=np.nan), np.nan),
        (LEVELS, "U4", ""),
        ([level.encode() for level in LEVELS], "S4", b""),
        (DATES, "M8[D]", None),
        ((10**18 + np.arange(1, 5)).astype("M8[ns]"), "M8[ns]", None),
        (DURATIONS, "m8[s]", None),
    ],
    ids=str,
)
def test_array_outputs_keep_dtype_and_observed_cells(values, dtype, missing):
    items = [missing if item is None else item for item in repeat_with_missing(values)]
    table = np.array([items, items], dtype).T
    model = create_rbm().fit(table)
    imputed = model.impute(table, n_steps=0)
    incomplete = model.sample(40, n_steps=1, missing_values=True)
    assert imputed.dtype == incomplete.dtype == table.dtype
    assert_array_equal(*(np.delete(a, MISSING_INDICES, 0) for a in (imputed, table)))
    assert not np.isnan(model.scale_input(imputed)).any()
    assert np.isnan(model.scale_input(incomplete)).any()


@pytest.mark.parametrize("use_pandas", [False, True])
def test_arrow_ordered_dictionary_keeps_its_order(use_pandas):
    indices = pa.array([2, 0, 1, None] * 3, pa.int8())
    chunk = pa.DictionaryArray.from_arrays(indices, LEVELS, ordered=True)
    table = pa.table({"tested": pa.chunked_array([chunk, chunk])})
    if use_pandas:
        table = table.to_pandas(types_mapper=pd.ArrowDtype)
    model = create_rbm().fit(table)
    assert model.get_visible_names_out().tolist() == ["tested>=mid", "tested>=high"]
    assert model.scale_input(table)[:3].tolist() == [[1, 1], [0, 0], [1, 0]]
    for output in (model.impute(table), model.sample(5)):
        assert get_dtypes(output) == get_dtypes(table)
        column = pa.table(output).column("tested").combine_chunks()
        assert column.dictionary.to_pylist() == LEVELS


def test_time_zone_does_not_change_encoding():
    times = pd.Series(pd.date_range("2020-03-28", periods=40, freq="5h", tz=ZONE))
    model = create_rbm().fit(times.to_frame("time"))
    expected = model.scale_input(times.to_frame("time"))
    for converted in (times.dt.tz_convert("Asia/Tokyo"), times.astype(object)):
        assert_allclose(model.scale_input(converted.to_frame("time")), expected)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_impute_keeps_nanoseconds(convert):
    times = pd.to_datetime(10**18 + 1_000_000_007 * np.arange(ROW_COUNT), unit="ns")
    table = pd.DataFrame({"time": times.insert(0, pd.NaT)})
    imputed = create_rbm().fit(convert(table)).impute(convert(table))
    assert_array_equal(nw.from_native(imputed)["time"].to_numpy()[1:], times)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
def test_sample_converts_clamped_values_to_training_dtypes(convert):
    table = convert({"tested": DATETIMES, "flag": BOOLEANS * 2})
    model, day = create_rbm().fit(table), "2021-01-05"
    times = [day, date.fromisoformat(day), np.datetime64(day), None]
    samples = model.sample(visible={"tested": times, "flag": 1}, n_steps=1)
    assert get_dtypes(samples) == get_dtypes(table)
    assert list_tested_items(samples)[:3] == [datetime.fromisoformat(day)] * 3


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frame_without_rows_raises_error(convert):
    table = convert({"tested": DATETIMES, "other": FLOATS})
    for method in (create_rbm().fit, create_rbm().fit(table).impute):
        with pytest.raises(ValueError, match="0 sample"):
            method(table[:0])


@pytest.mark.parametrize("number", [0, 1.6e9])
def test_number_in_datetime_column_raises_error(number):
    model = create_rbm().fit(pd.DataFrame({"time": DATETIMES}))
    with pytest.raises(ValueError, match=r"Column 'time' must hold datetimes.*number"):
        model.transform(pd.DataFrame({"time": [number]}))


@pytest.mark.parametrize(
    ("library", "values", "dtype", "unit_type"),
    [
        ("pandas", ["1.10", "1.1"], object, "auto"),
        ("pandas", ["1.10", "1.1"], "str", "auto"),
        ("polars", ["1.10", "1.1"], pl.String, "auto"),
        ("pandas", [2**60, 2**60 + 1], "category", "auto"),
        ("pandas", [2**60, 2**60 + 1], "int64", "categorical"),
        ("polars", [2**60, 2**60 + 1], pl.Int64, "categorical"),
        ("pyarrow", [2**60, 2**60 + 1], pa.int64(), "categorical"),
    ],
    ids=str,
)
def test_categories_with_equal_floats_are_distinct(library, values, dtype, unit_type):
    table = create_table(library, values * 12, dtype)
    model = create_rbm(visible_units={"tested": unit_type}).fit(table)
    assert set(list_tested_items(model.sample(40, n_steps=1))) == set(values)


def test_large_integer_categories_in_array_are_distinct():
    table = np.array([[2**60], [2**60 + 1]] * 12)
    samples = create_rbm(visible_units="categorical").fit(table).sample(40, n_steps=1)
    assert samples.dtype == table.dtype
    assert_array_equal(np.unique(samples), np.unique(table))


def test_many_strings_with_equal_floats_are_not_merged():
    versions = pd.Series([f"1.{minor}" for minor in range(30)] * 3, dtype=object)
    with pytest.raises(ValueError, match="give the column a categorical dtype"):
        create_rbm().fit(versions.to_frame())


@pytest.mark.parametrize(
    ("library", "dtype", "wider_dtype"),
    [
        ("pandas", "Int8", "Float64"),
        ("polars", pl.Int8, pl.Float64),
        ("pyarrow", pa.int8(), pa.float64()),
    ],
    ids=str,
)
def test_training_dtype_is_restored_only_if_lossless(library, dtype, wider_dtype):
    table = create_table(library, SMALL_INTEGERS * 3, dtype)
    model = create_rbm().fit(table)
    imputed = model.impute(create_table(library, [4.0, None], wider_dtype))
    assert get_dtypes(imputed) == get_dtypes(table)
    for value in (2.5, 300.0):
        imputed = model.impute(create_table(library, [value, None], wider_dtype))
        assert list_tested_items(imputed)[0] == value


@pytest.mark.parametrize("output_library", ["default", "pandas", "polars"])
@pytest.mark.parametrize("library", ["pandas", "pyarrow"])
def test_imputer_converts_cells_to_output_library(library, output_library):
    examples = [BOOLEANS, DECIMALS, DATES, AWARE_DATETIMES, DURATIONS, LEVELS]
    columns = [repeat_with_missing(values) for values in examples]
    table = pl.DataFrame(columns).cast({"column_3": pl.Datetime("us", ZONE)})
    X = table.to_arrow()
    X = X.to_pandas() if library == "pandas" else X
    imputer = BoltzmannImputer(create_rbm(), n_steps=0)
    output = imputer.set_output(transform=output_library).fit_transform(X)
    rows = output.rows() if output_library == "polars" else np.array(output, object)
    assert list(rows[1]) == list(table.row(1))
    assert not pd.isna(list(rows[0])).any()
    assert rows[0][3].tzinfo is not None
