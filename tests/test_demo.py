"""The command ``python -m skdeep``."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from sklearn.datasets import load_wine

from skdeep import __main__ as demo

ROWS, LABELS = np.eye(6), np.arange(6) % 2


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for cls in (demo.DBM, demo.DBN):  # a subprocess still runs with the defaults
        monkeypatch.setattr(demo, cls.__name__, partial(cls, (64, 64), n_iter=30))


def parse_areas(output):
    """Return the table as {(model, layer): (prediction, reconstruction)}."""
    rows = [line for line in output.splitlines() if line.startswith("DB")]
    return {
        (row[:19].strip(), row[19:28].strip()): tuple(map(float, row[28:].split()))
        for row in rows
    }


def run_on_arrays(capsys, X, y):
    np.savez("data.npz", X=X, y=y)
    demo.main(["--data", "data.npz"])
    return capsys.readouterr().out


def test_default_run_prints_table_and_saves_figure():
    result = subprocess.run(
        [sys.executable, "-m", "skdeep"], capture_output=True, text=True, check=True
    )
    table = parse_areas(result.stdout)
    assert len(table) == 9
    for model in ("DBM, mean field", "DBM, feed-forward", "DBN"):
        # Features that are independent of the labels have an area of 0.5.
        assert 0 < table[model, "layer 2"][0] < table[model, "layer 1"][0] < 0.15
        assert table[model, "layer 2"][0] < table[model, "input"][0]
        assert table[model, "layer 2"][1] > table[model, "input"][1]
    assert imread(demo.FIGURE_PATH).std() > 0.05


def test_unscaled_data_with_string_labels_is_analyzed(capsys):
    X, y = load_wine(return_X_y=True)
    table = parse_areas(run_on_arrays(capsys, X, np.array(["a", "b", "c"])[y]))
    assert table["DBN", "layer 1"][0] < table["DBN", "input"][0]
    assert demo.FIGURE_PATH.exists()


def test_large_image_file_is_subsampled(capsys, monkeypatch):
    monkeypatch.setattr(demo, "_MAX_TRAINING_ROWS", 50)
    X = np.random.default_rng(0).random((2000, 6, 6)) < 0.3
    output = run_on_arrays(capsys, X, X.sum(axis=(1, 2)) / 7)
    assert "on 50 of 2,000 rows, with 36 columns" in output
    assert len(parse_areas(output)) == 9


def test_missing_matplotlib_message_names_extra(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    output = run_on_arrays(capsys, ROWS, LABELS)
    assert len(parse_areas(output)) == 9
    assert ".[plot]" in output
    assert not demo.FIGURE_PATH.exists()


def test_table_is_printed_if_figure_cannot_be_saved(capsys):
    demo.FIGURE_PATH.mkdir()
    with pytest.raises(SystemExit, match="Cannot save"):
        run_on_arrays(capsys, ROWS, LABELS)
    assert len(parse_areas(capsys.readouterr().out)) == 9


def write_corrupted_npz(path):
    np.savez_compressed(path, X=np.arange(600.0).reshape(6, -1), y=LABELS)
    content = path.read_bytes()
    path.write_bytes(content[:100] + bytes(50) + content[150:])


def create_npz_writer(**named_arrays):
    return partial(np.savez, **named_arrays)


@pytest.mark.parametrize(
    ("write", "pattern"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "directory|denied"),
        (lambda path: path.write_text("1,2\n"), "not an .npz"),
        (write_corrupted_npz, "decompressing|CRC"),
        (create_npz_writer(images=ROWS), "named X and y, but has images"),
        (create_npz_writer(X=ROWS[0], y=LABELS), "table of numbers"),
        (create_npz_writer(X=ROWS.astype(str), y=LABELS), "table of numbers"),
        (create_npz_writer(X=ROWS.astype(object), y=LABELS), "Object arrays"),
        (create_npz_writer(X=ROWS, y=LABELS[:5]), "6 rows"),
        (create_npz_writer(X=ROWS[:0], y=LABELS[:0]), "0 sample"),
        (create_npz_writer(X=np.zeros((6, 0, 3)), y=LABELS), "0 feature"),
        (create_npz_writer(X=ROWS * np.nan, y=LABELS), "X contains NaN"),
        (create_npz_writer(X=ROWS, y=LABELS * np.nan), "y contains NaN"),
        (create_npz_writer(X=ROWS, y=LABELS * 0), "only one value"),
    ],
)
def test_invalid_npz_file_exits_with_one_line(tmp_path, capsys, write, pattern):
    write(tmp_path / "invalid.npz")
    with pytest.raises(SystemExit, match=pattern) as exit_info:
        demo.main(["--data", "invalid.npz"])
    # Python prints a message given to sys.exit, and exits with status 1.
    assert exit_info.value.code.startswith("Cannot use invalid.npz: ")
    assert "\n" not in exit_info.value.code
    assert not capsys.readouterr().out


def make_csv_lines(separator=","):
    rng = np.random.default_rng(0)
    lines = [["Größe, cm", "color", "kind"]]
    for i in range(80):
        size = f"{10 * (i % 2) + rng.random():.3f}" if i % 9 else ""
        lines.append([size, ["red", "None", "blue"][i % 3], "ab"[i % 2]])
    lines[0][0] = f'"{lines[0][0]}"'
    return [separator.join(line) for line in lines]


def run_on_csv(capsys, text, encoding="utf-8", target="kind"):
    Path("table.csv").write_bytes(text.encode(encoding))
    demo.main(["--data", "table.csv", "--target", target])
    return parse_areas(capsys.readouterr().out)


def test_spreadsheet_csv_dialects_give_same_result(capsys):
    expected = run_on_csv(capsys, "\n".join(make_csv_lines()))
    assert expected["DBN", "layer 2"][0] < 0.3
    padded = "\r\n".join(line + "," for line in [*make_csv_lines(), ",,", ",,"])
    assert run_on_csv(capsys, padded, "utf-8-sig") == expected
    assert run_on_csv(capsys, "\n".join(make_csv_lines(";"))) == expected


@pytest.mark.parametrize(
    ("text", "encoding", "target", "pattern"),
    [
        ("\n".join(make_csv_lines()), "cp1252", "kind", "not UTF-8"),
        ("\n".join(make_csv_lines("\t")), "utf-16", "kind", "not UTF-8"),
        (
            "\n".join(make_csv_lines(";")).replace(".", ","),
            "utf-8",
            "kind",
            "decimal commas",
        ),
        ("\n".join(make_csv_lines()), "utf-8", "Kind", "no column 'Kind'.*'color'"),
        ("a,kind\n1,x\n2,x", "utf-8", "kind", "only one value"),
        ("", "utf-8", "kind", "Cannot use table.csv"),
    ],
    ids=range(6),
)
def test_invalid_csv_file_exits_with_cause(capsys, text, encoding, target, pattern):
    with pytest.raises(SystemExit, match=pattern):
        run_on_csv(capsys, text, encoding, target)
