"""Render the user guide's figures by executing its examples.

A page's Python blocks run in order. At each reference to an image named
``guide-*.png``, the current figure is saved under that name. A block that reads a file
finds it in ``--data``.
"""

import re
from argparse import Namespace
from contextlib import chdir
from functools import partial
from pathlib import Path

from matplotlib import pyplot

from benchmarks.command import run_benchmark, save_figure

_DOCS_DIRECTORY = Path(__file__).resolve().parent.parent / "docs"
_CODE_OR_IMAGE_PATTERN = re.compile(
    r"^```python\n(?P<code>.*?)^```|\(images/(?P<image>guide-[\w-]+\.png)\)",
    re.MULTILINE | re.DOTALL,
)


def render_figures(page: Path, options: Namespace) -> None:
    """Execute a page's code up to its last image reference, and save each figure."""
    namespace, blocks = {}, []
    for match in _CODE_OR_IMAGE_PATTERN.finditer(page.read_text(encoding="utf-8")):
        if match["code"]:
            blocks.append(match["code"])
            continue
        with chdir(options.data or "."):
            exec(compile("".join(blocks), page.name, "exec"), namespace)
        if not pyplot.get_fignums():
            raise ValueError(f"No code block of {page.name} plots {match['image']}.")
        save_figure(pyplot.gcf(), options, match["image"])
        pyplot.close("all")
        blocks.clear()


if __name__ == "__main__":
    pyplot.switch_backend("agg")
    pages = {
        page.stem: partial(render_figures, page)
        for page in sorted(_DOCS_DIRECTORY.glob("*.md"))
        if "(images/guide-" in page.read_text(encoding="utf-8")
    }
    run_benchmark(__doc__, pages)
