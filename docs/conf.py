"""Settings of the Sphinx manual."""

import skdeep

project = "skdeep"
version = release = skdeep.__version__
copyright = "the skdeep developers"

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.mathjax",
]
exclude_patterns = ["_build"]
templates_path = ["_templates"]
default_role = "py:obj"
smartquotes = False  # docstrings quote Python strings
html_theme = "furo"
html_title = f"skdeep {version}"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_typehints = "none"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"
