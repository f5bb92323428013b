"""`read_alignment` on each format, on files as users save them, and on broken ones."""

import gzip
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skdeep.sequences import read_alignment

EXPECTED = ["MK-LV", "MRALI", "-KAL-"]
HEADER = "# STOCKHOLM 1.0\n"
FILES = {
    "plain.fasta": ">a one\nMK-LV\n>b\nMRALI\n>c\n-KAL-\n",
    "wrapped.fa": "\n; comment\n>a\nMK-\nLV\n\n>b\nMRA LI\n>c\n-KAL-",
    "lower.fasta": ">a\nmk-lv\n>b\nmrali\n>c\n-kal-\n",
    "lower.a2m": ">a\nmk-lv\n>b\nmrali\n>c\n-kal-\n",
    "masked.fasta": ">a\nmK-LV\n>b\nMRaLI\n>c\n-KAl-\n",
    "dots.fasta": ">a\nMK.LV\n>b\nMRALI\n>c\n.KAL.\n",
    "padded.a2m": ">a\nMKgg-LV\n>b\nMR..ALI\n>c\n-Ks.AL-\n",
    "padded.txt": ">a\nMKgg-LV\n>b\nMR..ALI\n>c\n-Ks.AL-\n",
    "unpadded.a3m": "#5\t1\n>a\nMKgg-LV\n>b\nMRALI\n>c\n-KsAL-\n",
    "unpadded.fasta": ">a\nMKgg-LV\n>b\nMRALI\n>c\n-KsAL-\n",
    "seed.sto": f"{HEADER}#=GF ID x\na MK.LV\nb\tMRALI\nc .KAL.\n//\n",
    "lower.sto": f"{HEADER}a mk-lv\nb mrali\nc -kal-\n//\n",
    "full.sto": f"{HEADER}a MKgg-LV\nb MR..ALI\nc -Ks.AL-\n//\n",
    "blocks.txt": f"{HEADER}a MK\nb MR\nc -K\n\na -LV\nb ALI\nc AL-\n//\n",
    "reference.sto": f"{HEADER}a MKG-LV\nb MR-ALI\nc -K-AL-\n#=GC RF xx.xxx\n//\n",
}


def read_sequences(path):
    return ["".join(row) for row in read_alignment(path)]


@pytest.mark.parametrize("name", FILES)
def test_formats_give_same_alignment(name, tmp_path):
    (tmp_path / name).write_text(FILES[name])
    assert read_sequences(str(tmp_path / name)) == EXPECTED
    windows_text = FILES[name].replace("\n", "\r\n").encode("utf-8-sig")
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(windows_text))
    assert read_sequences(tmp_path / f"{name}.gz") == EXPECTED


def test_description_may_have_any_encoding(tmp_path):
    path = tmp_path / "family.fasta"
    path.write_bytes(FILES["plain.fasta"].replace("one", "Müller").encode("cp1252"))
    assert read_sequences(path) == EXPECTED


def test_equally_many_dots_in_fasta_are_gaps(tmp_path):
    (path := tmp_path / "family.fasta").write_text(">a\nA.CG\n>b\nAC.G\n")
    assert read_sequences(path) == ["A-CG", "AC-G"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (">a\nMK\n>b\nMKL\n>c\nMKV\n", "Record 1, 'a', has 2 sites, but 2 of the 3"),
        (">a\nMKL\n>b\nMKL\n>c\n", "Record 3, 'c', has 0 sites"),
        (">a\nMkL\n>b\nM.L\n>c\nMKL\n", "Record 3, 'c', has 3 sites besides its"),
        (">a\nmkL\n>b\nMKL\n>c\nMk\n>d\nMKl\n", "Record 3, 'c', has 2 sites, but"),
        (">a\nMKL\n>b\nM3L\n", "Record 2, 'b', has '3' at position 2"),
        (">a\nMKL\n>b\nMÄL\n", "Record 2, 'b', has .* at position 2"),
        (f"{HEADER}a MKL\nb MK\nc MKL\n//\n", "Record 2, 'b', has 2 sites"),
        (f"{HEADER}a MKL\nb M?L\n//\n", r"Record 2, 'b', has '\?'"),
        (f"{HEADER}a MKL\nbroken\n//\n", "identifier and sequence:\nbroken"),
        (f"{HEADER}a MKL\n//\nb MKL\n", "after the terminator"),
        (f"{HEADER}a MKL\nb MKL\n", "lacks the terminator"),
        (f"{HEADER}a MKL\n//\n" * 2, "one alignment, but has 2"),
        (">a\n>b\n", "no aligned sites"),
        ("MKL\nMKV\n", "neither a FASTA record"),
        ("", "neither a FASTA record"),
    ],
)
def test_malformed_file_is_rejected(text, message, tmp_path):
    (path := tmp_path / "family.txt").write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=rf"(?s)family\.txt.*{message}"):
        read_alignment(path)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.data(), st.integers(1, 6))
def test_a3m_insertions_never_change_alignment(data, site_count):
    sequence = st.text("ACD-", min_size=site_count, max_size=site_count)
    sequences = ["M" + each for each in data.draw(st.lists(sequence, min_size=1))]
    insertion = st.text("acd.", max_size=2)
    records = ["".join(x + data.draw(insertion) for x in each) for each in sequences]
    with TemporaryDirectory() as directory:
        path = Path(directory, "family.a3m")
        path.write_text("".join(f">name\n{record}\n" for record in records))
        assert read_sequences(path) == sequences


def test_missing_biopython_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "Bio", None)
    with pytest.raises(ImportError, match="'sequences' extra"):
        read_alignment("family.fasta")
