"""The demo's CSV reader, on the output of common writers and on malformed files."""

import csv
from unicodedata import normalize

import numpy as np
import pandas as pd
import pytest

from skdeep._demo_data import read_table

TABLE = pd.DataFrame(
    {
        "count": [0, 1, 2, 3, 4, 5],
        "mass": [1.5, np.nan, 2.25, 4.0, 3.5, 0.5],
        "color": ["None", "dark red", np.nan, "None", "red, pale", "café"],
        "flag": [True, False, True, True, False, False],
        "kind": ["é", "b", "é", "b", "é", "b"],
    }
)


def format_csv(table=TABLE, **options):
    return table.to_csv(index=False, lineterminator="\n", **options)


def format_r_table(separator, header_prefix=""):
    """Return TABLE as R writes it, with quoted strings and row names."""

    def format_value(value):
        if isinstance(value, str):
            return f'"{value}"'
        return "NA" if pd.isna(value) else str(value).upper()

    rows = [[str(index + 1), *row] for index, *row in TABLE.itertuples()]
    lines = (separator.join(map(format_value, row)) for row in [list(TABLE), *rows])
    return header_prefix + "\n".join(lines)


CLEAN = format_csv()
HEADER, *LINES = CLEAN.splitlines()


def join_lines(*lines):
    return "\n".join(lines)


def replace_cell(name, index, value):
    table = TABLE.copy()
    table.loc[index, name] = value
    return format_csv(table)


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, target="kind"):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode())
        return read_table(path, target)

    return read_text


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "pandas index": TABLE.to_csv(),
    "pandas text index": TABLE.set_axis(list("uvwxyz")).to_csv(),
    "pandas MultiIndex": TABLE.set_axis([list("aaabbb"), list("xyzxyz")]).to_csv(),
    "pandas index written twice": TABLE.reset_index(names="Unnamed: 0").to_csv(),
    "write.table": format_r_table(" "),
    "write.table with tabs": format_r_table("\t"),
    "write.csv": format_r_table(",", '"",'),
    **{marker: format_csv(na_rep=marker) for marker in ("null", "n/a", "<NA>")},
    **{f"separator {sep!r}": format_csv(sep=sep) for sep in "|;\t"},
    "comma and space": format_csv(sep=";", quoting=csv.QUOTE_NONNUMERIC).replace(
        ";", ", "
    ),
    "padded cells": format_csv(sep=";", na_rep="NA").replace(";", " ; "),
    "spreadsheet": "\N{BYTE ORDER MARK}"
    + "".join(f",{line},,\r\n" for line in [HEADER, *LINES, ",,,,", ",,,,"]),
    "empty first row": join_lines(",,,,", HEADER, *LINES),
    "trailing separator in header": join_lines(HEADER + ",", *LINES),
    "row without target": CLEAN + "NA,1.0,blue,,\n",
    "spaces around target": replace_cell("kind", 1, " b\N{NO-BREAK SPACE}"),
    "spaces around feature": replace_cell("color", 0, "None "),
    "decomposed label": replace_cell("kind", 0, normalize("NFD", "é")),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_file_gives_the_clean_frame(read_text, name):
    X, y = read_text(EQUIVALENT_FILES[name])
    pd.testing.assert_frame_equal(X, TABLE.drop(columns="kind"))
    np.testing.assert_array_equal(y, TABLE["kind"])


INVALID_FILES = {
    "total label": (CLEAN + "Total,11.75,,,", "is a total"),
    "short total": (CLEAN + "Grand total:,11.75", "is a total"),
    "unlabeled total": (CLEAN + "15,11.75,,,Gesamt", "is a total"),
    "total in index": (TABLE.to_csv() + "Total,15,11.75,,,", "is a total"),
    "units": (join_lines(HEADER, "items,kg,,,", *LINES), "units row"),
    "one unit": (join_lines(HEADER, ",[kg],-,-,-", *LINES), "units row"),
    "target case": (replace_cell("kind", 1, "B"), "'kind'.*'B' and 'b'.*case"),
    "feature case": (replace_cell("color", 0, "NONE"), "'color'.*case"),
    "compatibility form": (
        replace_cell("kind", 1, "\N{FULLWIDTH LATIN SMALL LETTER B}"),
        "Unicode form",
    ),
    "trailing separators": (
        join_lines(HEADER, *(line + "," for line in LINES)),
        "trailing separator",
    ),
    "first line trailing": (
        join_lines(HEADER, LINES[0] + ",", *LINES[1:]),
        "trailing separator",
    ),
    "last line trailing": (CLEAN.rstrip() + ",", "trailing separator"),
    "short header": ("mass,kind\n1,2,a\n1,3,b", "more fields than the header"),
    "short line": (CLEAN + "7,1.0", "fewer fields"),
    "unbalanced quote": (CLEAN + '7,1.0,"red,True,b\n', "quote"),
    "unnamed column": (CLEAN.replace("mass", ""), "column 2 has values but no name"),
    "duplicate name": (CLEAN.replace("mass", "kind "), "'kind' more than once"),
    "undetected separator": ("body mass|kind\n1|a\n2|b", r"separator '\|'"),
    "no rows": (HEADER, "no data rows"),
    "no target values": ("mass,kind\n1,\n2,NA", "only missing values"),
    "no features": ("mass,kind\n,a\n,b", "no feature column"),
    "target as text": (
        join_lines("mass;kind", *(f"{index};{index},5" for index in range(40))),
        "decimal commas",
    ),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_raises_one_line_with_the_cause(read_text, name):
    text, cause = INVALID_FILES[name]
    with pytest.raises(ValueError, match=cause) as error:
        read_text(text)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        "loss,kind\ntotal,a\npartial,b\nnone,a\ntotal,b",
        "mass,kind\n0,a\n1,b\n2,a\n3,b",
        "rooms,mass,kind\n3+,5,a\n1,7,b\n2,6,a\n1,5,b",
        "mass,kind,notes\n0,a,\n1,b,\n2,a,\n5,b,",
    ],
    ids=["category total", "coincidental sum", "text in first row", "empty column"],
)
def test_valid_file_keeps_all_rows(read_text, text):
    assert read_text(text)[1].tolist() == ["a", "b", "a", "b"]
