"""The Python blocks of the README and the manual run, and README links resolve."""

import gzip
import re
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = {
    page.name: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
# It replaces the family that sequences.md has its reader download.
ALIGNMENT = "".join(
    f">name\nFC{''.join(letters)}\n"
    for letters in product("YDKT", "LQH", "EPG", "RMW", "NS", "VA")
).encode()


@pytest.mark.parametrize(
    "name", [name for name in PAGES if PYTHON_BLOCK.search(PAGES[name])]
)
def test_python_blocks_run_in_order(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kunitz.fasta.gz").write_bytes(gzip.compress(ALIGNMENT))
    text, namespace = PAGES[name], {}
    for block in PYTHON_BLOCK.finditer(text):
        can_import = "torch" not in block[1] or find_spec("torch")
        needs_download = "from_pretrained" in block[1]
        if can_import and not needs_download:
            # The padding makes traceback line numbers match the page.
            code = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            exec(compile(code, name, "exec"), namespace)
    if name == "README.md":  # it first prints a default DBM's probe accuracy
        assert float(capsys.readouterr().out.split()[0]) >= 0.96
        areas = namespace["analyzer"].prediction_auc_
        assert areas[-1] < areas[0]
    assert len(namespace) > 1 or (name == "networks.md" and not find_spec("torch"))


def test_all_python_fences_match_block_pattern():
    for name, text in PAGES.items():
        fences = re.findall(r"^\s*```.*\b(?:py|python3?|pycon)\b", text, re.MULTILINE)
        assert len(fences) == len(PYTHON_BLOCK.findall(text)), name


def test_readme_links_resolve_and_cover_every_page():
    links = set(re.findall(r"\]\((?!http)([^)#]+)", PAGES["README.md"]))
    assert [link for link in links if not (ROOT / link).exists()] == []
    assert set(PAGES) - {Path(link).name for link in links} == {"README.md", "index.md"}
