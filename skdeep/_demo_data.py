"""Load the demo's data: scikit-learn's digits, an .npz file, or a CSV file."""

import csv
import re
from math import prod
from pathlib import Path
from unicodedata import normalize
from zipfile import is_zipfile

import numpy as np
from sklearn.datasets import load_digits
from sklearn.utils import check_X_y
lazy import pandas as pd

from skdeep._extras import require_extra
from skdeep._preprocessing.table_encoder import TableEncoder

# pandas' default list also contains "None", which is a common category.
_MISSING_VALUE_MARKERS = (
    *("", "NA", "<NA>", "N/A", "n/a", "#N/A"),
    *("NaN", "nan", "NULL", "Null", "null"),
)
_BOOLEANS = {"true": True, "false": False}
_UNNAMED_COLUMN = re.compile(r"(Unnamed: [\d.]+)?")  # pandas' name for an empty one
_SUMMARY_LABEL = re.compile(
    r"((grand |sub-?)?totals?|sum|mean|average)\s*:?", re.IGNORECASE
)
_MIN_SUMMAND_COUNT = 3  # fewer nonzero values often sum to the last one by chance
_SUM_RELATIVE_TOLERANCE = 1e-3  # allows for rounded cells
_MAX_LISTED_COLUMNS = 30


def _check_target_varies(y: np.ndarray, name: str) -> None:
    if (y == y[:1]).all():
        raise ValueError(f"{name} has only one value; a target needs at least two.")


def read_digits() -> tuple[np.ndarray, np.ndarray]:
    X, y = load_digits(return_X_y=True)
    return X.astype(np.float32), y  # float64 would compile a second set of kernels


def read_arrays(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``X`` and ``y`` of an .npz file, with each sample flattened."""
    with path.open("rb") as file:
        if not is_zipfile(file):
            raise ValueError(
                "not an .npz file; write one with numpy.savez. For a CSV file, pass "
                "the name of the target column as --target."
            )
    with np.load(path) as arrays:
        if not {"X", "y"} <= set(arrays):
            names = ", ".join(arrays) or "none"
            raise ValueError(f"the file needs arrays named X and y, but has {names}.")
        X, y = np.asarray(arrays["X"]), np.asarray(arrays["y"])
    if X.ndim < 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"X must be a table of numbers, not {X.dtype} {X.shape}.")
    if y.shape[:1] != X.shape[:1]:
        raise ValueError(f"X has {len(X)} rows, but y has the shape {y.shape}.")
    X = X.reshape(len(X), prod(X.shape[1:]))
    X, y = check_X_y(X, y, multi_output=True, ensure_min_samples=2)
    _check_target_varies(y, "y")
    return X, y


def _normalize_text(text: str) -> str:
    return normalize("NFC", text).strip()


def _read_fields(path: Path) -> pd.DataFrame:
    """Return the nonblank rows as strings, with NaN where a line has too few fields.

    Types are inferred later, because padding and blank rows would change them.
    """
    try:
        fields = pd.read_csv(
            path,
            sep=None,
            engine="python",
            encoding="utf-8-sig",
            skipinitialspace=True,
            dtype=str,
            na_filter=False,
            # With this backend, row names 0, 1, ... do not become a RangeIndex, so
            # they can be distinguished from the default index.
            dtype_backend="numpy_nullable",
        )
    except UnicodeError:
        raise ValueError("the file is not UTF-8 text; save it as CSV UTF-8.") from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(
            f"the file is not valid CSV ({error}). Check for a trailing separator, an "
            "unbalanced quote, or a first line that is not a comma-separated header."
        ) from None
    fields = fields.map(_normalize_text, na_action="ignore").astype("str")
    is_default_index = isinstance(fields.index, pd.RangeIndex)
    fields = fields[fields.fillna("").ne("").any(axis="columns")]
    if not is_default_index:
        _check_row_names(fields)
    names = [_normalize_text(name) for name in fields]
    if len(fields) and all(map(_UNNAMED_COLUMN.fullmatch, names)):
        # A spreadsheet writes the empty rows above its header as separators only.
        names, fields = fields.iloc[0].fillna("").tolist(), fields.iloc[1:]
    return fields.set_axis(names, axis="columns")


def _check_row_names(fields: pd.DataFrame) -> None:
    """Raise unless the fields that pandas took as the index are R's row names."""
    if fields.iloc[:, -1].fillna("").eq("").all():
        raise ValueError(
            "data lines have more fields than the header because of a trailing "
            "separator; remove it."
        )
    if fields.index.nlevels > 1 or not fields.index.is_unique:
        raise ValueError(
            "data lines have more fields than the header; name every column, and "
            "quote values that contain the separator."
        )


def _check_header(names: list[str], target: str) -> None:
    if target not in names:
        advice = "The first line must name the columns, with no separator in a name."
        if any("|" in name for name in names):
            advice = (
                "pandas did not detect the separator '|' in this header; quote the "
                "column names, or use commas."
            )
        raise ValueError(
            f"the file has no column {target!r}; its columns are "
            f"{names[:_MAX_LISTED_COLUMNS]}. {advice}"
        )
    index = pd.Index([name for name in names if not _UNNAMED_COLUMN.fullmatch(name)])
    if index.has_duplicates:
        name = index[index.duplicated()][0]
        raise ValueError(f"the header has the column name {name!r} more than once.")


def _select_named_columns(fields: pd.DataFrame) -> pd.DataFrame:
    """Drop the unnamed columns: a leading index, and a spreadsheet's padding."""
    is_named = np.array([not _UNNAMED_COLUMN.fullmatch(name) for name in fields])
    has_values = fields.fillna("").ne("").any().to_numpy()
    is_invalid = ~is_named & has_values & (is_named.cumsum() > 0)
    if is_invalid.any():
        raise ValueError(
            f"column {is_invalid.argmax() + 1} has values but no name in the header."
        )
    return fields.loc[:, is_named]


def _format_row(row: pd.Series) -> str:
    return str(row.dropna().tolist()[:_MAX_LISTED_COLUMNS])


def _check_summary_row(cells: pd.DataFrame, numbers: pd.DataFrame) -> None:
    """Raise if the last row has a label such as "Total", or sums the other rows."""
    has_summary_label = any(
        _SUMMARY_LABEL.fullmatch(str(column.iloc[-1]))
        and not column.iloc[:-1].eq(column.iloc[-1]).any()
        for _, column in cells.items()
    )
    summands, last_row = numbers.iloc[:-1], numbers.iloc[-1]
    is_summable = last_row.notna() & (summands.abs().gt(0).sum() >= _MIN_SUMMAND_COUNT)
    is_sum = np.isclose(last_row, summands.sum(), _SUM_RELATIVE_TOLERANCE, atol=0)
    if has_summary_label or 2 * (is_sum & is_summable).sum() > is_summable.sum():
        raise ValueError(
            f"the last row, {_format_row(cells.iloc[-1])}, is a total or another "
            "summary of the other rows; delete it."
        )


def _check_units_row(cells: pd.DataFrame, numbers: pd.DataFrame) -> None:
    """Raise if the first row has more text than numbers in the numeric columns."""
    is_number = numbers.notna()
    is_text = cells.notna() & ~is_number
    is_numeric_column = is_number.iloc[1:].sum() > is_text.iloc[1:].sum()
    is_unit = is_text.iloc[0] & ~is_text.iloc[1:].any() & is_numeric_column
    if is_unit.sum() > (is_number.iloc[0] & is_numeric_column).sum():
        raise ValueError(
            f"the first row, {_format_row(cells.iloc[0])}, has text in numeric "
            "columns, like a units row or a second header; delete it."
        )


def _check_field_counts(fields: pd.DataFrame) -> None:
    is_short = fields.isna().any(axis="columns")
    if is_short.any():
        raise ValueError(
            f"the row {_format_row(fields[is_short].iloc[0])} has fewer fields than "
            "the header or the first row."
        )


def _check_label_variants(column: pd.Series) -> None:
    """Raise if two labels differ only in case or in Unicode compatibility form."""
    labels_by_key: dict[str, str] = {}
    for label in column.dropna().unique():
        key = normalize("NFKC", normalize("NFKC", label).casefold())
        if (variant := labels_by_key.setdefault(key, label)) != label:
            raise ValueError(
                f"column {column.name!r} has the labels {variant!r} and {label!r}, "
                "which differ only in case or Unicode form; use one spelling."
            )


def _convert_column(column: pd.Series) -> pd.Series:
    """Return a column of strings as numbers, as booleans, or as validated labels."""
    numbers = pd.to_numeric(column, errors="coerce")
    if numbers.count() == column.count():
        return numbers
    booleans = column.str.lower().map(_BOOLEANS)
    if booleans.count() == column.count():
        return booleans
    _check_label_variants(column)
    return column


def read_table(path: Path, target: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a CSV file's features and target, for the rows that have a target."""
    require_extra("csv", "pandas")
    fields, target = _read_fields(path), _normalize_text(target)
    _check_header(list(fields), target)
    if fields.empty:
        raise ValueError("the file has a header but no data rows.")
    fields = _select_named_columns(fields)
    cells = fields.mask(fields.isin(_MISSING_VALUE_MARKERS))
    numbers = cells.apply(pd.to_numeric, errors="coerce").astype(float)
    _check_summary_row(cells, numbers)
    _check_units_row(cells, numbers)
    _check_field_counts(fields)
    cells = cells[cells[target].notna()].reset_index(drop=True)
    if cells.empty:
        raise ValueError(f"column {target!r} has only missing values.")
    table = cells.dropna(axis="columns", how="all").apply(_convert_column)
    TableEncoder.from_table(table[[target]])  # raises for numbers written as text
    y = table.pop(target).to_numpy()
    _check_target_varies(y, f"column {target!r}")
    if table.columns.empty:
        raise ValueError(f"the file has no feature column, only {target!r}.")
    return table, y
