"""Record a column's native dtype as a string, and build a column of that dtype."""

import ast
from typing import Any

import narwhals as nw
import numpy as np
from numpy.dtypes import StringDType
lazy import pandas as pd
lazy import polars as pl
lazy import pyarrow as pa

from skdeep._preprocessing.cells import ColumnCells
from skdeep._preprocessing.schema import Column

# Arrow cannot parse the name of a type, so the string holds a binary schema.
_ARROW_PREFIX = "arrow:"
_CATEGORY_PREFIX = "category:"  # followed by the pandas dtype of the categories
# NumPy cannot parse these names either.
_STRING_DTYPES = frozendict(
    (str(dtype), dtype)
    for dtype in (StringDType(na_object=None), StringDType(na_object=np.nan))
)


def get_arrow_array(cells: nw.Series) -> Any:
    """Return the chunked array of an Arrow column, also within pandas; else None."""
    native = cells.to_native()
    if cells.implementation.is_pyarrow():
        return native
    if hasattr(native.dtype, "pyarrow_dtype"):
        return pa.table({"": native}).column(0)
    return None


def serialize_dtype(cells: ColumnCells) -> str:
    if isinstance(cells, np.ndarray):
        return str(cells.dtype)
    if (array := get_arrow_array(cells)) is not None:
        schema = pa.schema({"": array.type})
        return _ARROW_PREFIX + schema.serialize().to_pybytes().hex()
    dtype = cells.to_native().dtype
    if str(dtype) == "category":
        return f"{_CATEGORY_PREFIX}{dtype.categories.dtype}"
    return str(dtype)


def get_declared_categories(cells: ColumnCells) -> tuple[list | None, bool]:
    """Return any categories that the dtype lists, and whether they are ordered."""
    if isinstance(cells, np.ndarray) or cells.dtype not in (nw.Categorical, nw.Enum):
        return None, False
    if (array := get_arrow_array(cells)) is not None:
        if array.type.ordered:
            return array.combine_chunks().dictionary.to_pylist(), True
    elif cells.implementation.is_pandas_like():
        dtype = cells.to_native().dtype
        return dtype.categories.tolist(), bool(dtype.ordered)
    elif isinstance(cells.dtype, nw.Enum):
        return list(cells.dtype.categories), True
    return None, False


def cast_array(items: np.ndarray, dtype_name: str) -> np.ndarray:
    """Convert an array of objects, with None for missing values, to a NumPy dtype."""
    dtype: np.dtype
    if dtype_name.startswith("StringDType"):
        dtype = _STRING_DTYPES.get(dtype_name, StringDType())
    else:
        dtype = np.dtype(dtype_name)
    if dtype.kind in "UST":
        is_none = np.frompyfunc(lambda item: item is None, 1, 1)(items).astype(bool)
        items = np.where(is_none, getattr(dtype, "na_object", ""), items)
    # An unknown category may be longer than the fixed width of the dtype.
    if dtype.kind in "US":
        dtype = np.promote_types(dtype, items.astype(dtype.kind).dtype)
    return items.astype(dtype)


def create_series(items: np.ndarray, column: Column, library: str) -> Any:
    """Return a native series of ``library``, with the column's dtype.

    ``items`` holds numbers with NaN for missing values, or objects with None.
    """
    if column.dtype.startswith(_ARROW_PREFIX):
        array = _create_arrow_array(items, column)
        if library == "pandas":
            return pd.Series(array, dtype=pd.ArrowDtype(array.type))
        return pa.chunked_array([array])
    if library == "pandas":
        return _create_pandas_series(items, column)
    values: Any = items.tolist() if items.dtype == object else items
    if library == "polars":
        dtype = _parse_polars_dtype(column)
        return pl.Series(values, dtype=dtype, strict=False, nan_to_null=True)
    series = nw.new_series("", values, backend=library)  # type: ignore[arg-type]
    return series.cast(getattr(nw, column.dtype, series.dtype)).to_native()


def _create_arrow_array(items: np.ndarray, column: Column) -> Any:
    schema = bytes.fromhex(column.dtype.removeprefix(_ARROW_PREFIX))
    arrow_type = pa.ipc.read_schema(pa.py_buffer(schema)).types[0]
    if not pa.types.is_dictionary(arrow_type):
        return pa.array(items, arrow_type, from_pandas=True)
    categories = column.declared_categories or column.categories or []
    indices = {category: index for index, category in enumerate(categories)}
    return pa.DictionaryArray.from_arrays(
        pa.array(list(map(indices.get, items)), arrow_type.index_type),
        pa.array(categories, arrow_type.value_type),
        ordered=arrow_type.ordered,
    )


def _create_pandas_series(items: np.ndarray, column: Column) -> Any:
    if not column.dtype:
        if column.has_time_zone:  # items in several zones would remain objects
            return pd.Series(pd.to_datetime(items, utc=True))
        return pd.Series(items.tolist() if items.dtype == object else items)
    return pd.Series(items, dtype=items.dtype).astype(_parse_pandas_dtype(column))


def _parse_pandas_dtype(column: Column) -> Any:
    if column.declared_categories is not None:
        value_dtype = column.dtype.partition(_CATEGORY_PREFIX)[2] or None
        categories = pd.Index(column.declared_categories, value_dtype)
        return pd.CategoricalDtype(categories, column.is_ordered)
    if column.dtype.startswith("Sparse[") and "nan" not in column.dtype:
        # pandas can parse only the name with the default fill value.
        subtype = column.dtype.removeprefix("Sparse[").partition(",")[0]
        return pd.SparseDtype(subtype, np.zeros((), subtype).item())
    if "tzfile(" in column.dtype:  # a time zone of dateutil, named by its file
        return column.dtype.replace("tzfile('", "dateutil/").replace("')", "")
    return column.dtype


def _parse_polars_dtype(column: Column) -> Any:
    if column.declared_categories is not None:
        return pl.Enum(column.declared_categories)
    name, _, arguments = column.dtype.partition("(")
    if not arguments or column.kind == "category":
        return getattr(pl, name, None)
    call = ast.parse(column.dtype, mode="eval").body
    assert isinstance(call, ast.Call)
    return getattr(pl, name)(*(ast.literal_eval(each.value) for each in call.keywords))
