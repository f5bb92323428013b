"""Properties that hold for generated pandas, polars and Arrow frames."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import narwhals as nw
import pandas as pd
import polars as pl
import pyarrow as pa
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skdeep import RBM

DATETIMES = st.datetimes(
    datetime(1950, 1, 1), datetime(2037, 1, 1), timezones=st.just(UTC)
)
DURATIONS = st.timedeltas(timedelta(days=-99), timedelta(days=999))
# The values of a column, their Arrow type, and their pandas dtype.
COLUMN_TYPES = [
    (st.booleans(), pa.bool_(), "boolean"),
    (st.integers(-128, 127), pa.int8(), "Int8"),
    (st.integers(-(2**63), 2**63 - 1), pa.int64(), "Int64"),
    (st.floats(-1e12, 1e12), pa.float64(), "float64"),
    (st.floats(-1e6, 1e6, width=32), pa.float32(), "float32"),
    (st.decimals(-9999, 9999, places=2), pa.decimal128(9, 2), object),
    (st.sampled_from(["a", "A", "é", "1.1", "1.10", "nan"]), pa.string(), "str"),
    (st.dates(date(1900, 1, 1), date(2100, 1, 1)), pa.date32(), object),
    (DATETIMES, pa.timestamp("us", "Asia/Tokyo"), "datetime64[us, Asia/Tokyo]"),
    (DURATIONS, pa.duration("us"), "timedelta64[us]"),
]
QUICK_SETTINGS = settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # shrinking would refit hundreds of models
    suppress_health_check=[HealthCheck.too_slow],
)


@st.composite
def generate_frames(draw):
    """Return one table as a pyarrow, a polars and a pandas frame."""
    row_count = draw(st.integers(2, 30))
    column_types = draw(st.lists(st.sampled_from(COLUMN_TYPES), min_size=1, max_size=4))
    arrays, series = {}, {}
    for index, (values, arrow_type, pandas_dtype) in enumerate(column_types):
        entries = values | st.none()
        others = st.lists(entries, min_size=row_count - 1, max_size=row_count - 1)
        items = [draw(values), *draw(others)]  # no column is empty
        arrays[f"c{index}"] = pa.array(items, arrow_type)
        series[f"c{index}"] = pd.Series(items, dtype=pandas_dtype)
    return pa.table(arrays), pl.from_arrow(pa.table(arrays)), pd.DataFrame(series)


def fit_rbm(frame):
    return RBM(2, n_iter=1, random_state=0).fit(frame)


def list_columns(frame):
    columns = nw.from_native(frame).to_dict(as_series=False).values()
    return [[None if pd.isna(item) else item for item in items] for items in columns]


def assert_same_schema(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, pd.DataFrame):
        assert actual.dtypes.equals(expected.dtypes)
    else:
        assert actual.schema == expected.schema


@QUICK_SETTINGS
@given(generate_frames())
def test_impute_keeps_observed_cells_and_dtypes(frames):
    for frame in frames:
        imputed = fit_rbm(frame).impute(frame, n_steps=2)
        assert_same_schema(imputed, frame)
        for new, old in zip(list_columns(imputed), list_columns(frame), strict=True):
            assert None not in new
            assert [b if a is None else a for a, b in zip(old, new, strict=True)] == new


@QUICK_SETTINGS
@given(generate_frames())
def test_samples_are_valid(frames):
    for frame in frames:
        samples = fit_rbm(frame).sample(20, n_steps=1)
        assert_same_schema(samples, frame)
        for new, old in zip(list_columns(samples), list_columns(frame), strict=True):
            observed = [item for item in old if item is not None]
            if isinstance(observed[0], str | bool):
                assert set(new) <= set(observed)
                continue
            if isinstance(observed[0], Decimal):
                assert all(item == round(item, 2) for item in new)
            elif isinstance(observed[0], int):  # generated with the precision of floats
                new, observed = [*map(float, new)], [*map(float, observed)]
            assert min(observed) <= min(new) <= max(new) <= max(observed)


@QUICK_SETTINGS
@given(generate_frames())
def test_results_do_not_depend_on_frame_library(frames):
    results = []
    for frame in frames:
        model = fit_rbm(frame)
        outputs = model.impute(frame, n_steps=0), model.sample(5, n_steps=1)
        results.append((model.transform(frame), [*map(list_columns, outputs)]))
    for features, columns in results[1:]:
        assert_array_equal(features, results[0][0])
        assert columns == results[0][1]
