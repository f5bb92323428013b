"""Behavior common to all Displays: axes, labels, verbatim text and lazy imports."""

import subprocess
import sys
from io import StringIO
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot, rc_context
from matplotlib.figure import Figure

from skdeep import plotting

# Valid and invalid mathtext, an unpaired and an escaped "$", and a leading "_".
NAMES = ["a$b$c", r"$\oops{$", "cost_$1", r"5\$", "_hidden"]
IMAGES = np.ones((5, 2, 3, 3))
HISTORY = {"layer": NAMES, "epoch": [1] * 5, "loss": [1.0] * 5}
CONSTRUCTOR_ARGUMENTS = {
    "ContactMapDisplay": ([np.ones((8, 8))], {}),
    "CovarianceDisplay": ([np.eye(2)], {}),
    "ErrorCurveDisplay": ([np.ones((5, 3))], {"layer_names": NAMES}),
    "FilterDisplay": ([IMAGES], {"layer_names": NAMES}),
    "ImageGridDisplay": ([dict(zip(NAMES, IMAGES, strict=True))], {}),
    "LayerAreaDisplay": (
        [dict.fromkeys(NAMES, np.ones(5))],
        {"layer_names": dict.fromkeys(NAMES, NAMES)},
    ),
    "LayerSimilarityDisplay": ([np.eye(5)], {"layer_names": NAMES}),
    "MutationScanDisplay": ([np.eye(5)], {"alphabet": NAMES, "wild_type": NAMES}),
    "SequenceLogoDisplay": ([np.eye(5)], {"alphabet": NAMES}),
    "TrainingCurveDisplay": ([HISTORY], {}),
    "UnitWeightsDisplay": ([np.ones(5)], {"names": NAMES}),
}


@pytest.fixture(params=plotting.__all__)
def display(request):
    args, kwargs = CONSTRUCTOR_ARGUMENTS[request.param]
    return getattr(plotting, request.param)(*args, **kwargs)


@pytest.mark.filterwarnings("error")
def test_text_is_rendered_verbatim(display):
    title = "_title $x$"
    svg = StringIO()
    with rc_context({"svg.fonttype": "none"}):
        display.plot(title=title).figure_.savefig(svg, format="svg")
    elements = ElementTree.fromstring(svg.getvalue()).iterfind(".//{*}text")
    rendered = [element.text for element in elements]
    assert title in rendered
    expected_count = {
        "ContactMapDisplay": 0,
        "CovarianceDisplay": 0,
        "LayerAreaDisplay": 2,
        "LayerSimilarityDisplay": 2,
        "SequenceLogoDisplay": 0,  # its letters are outlines
    }.get(type(display).__name__, 1)
    assert [rendered.count(name) for name in NAMES] == [expected_count] * len(NAMES)


def test_plot_labels_given_axes_without_creating_figure(display):
    ax = Figure().add_subplot()
    assert display.plot(ax, alpha=0.5) is display
    assert (display.ax_, display.figure_) == (ax, ax.figure)
    artists = ax.images or ax.patches or ax.lines
    assert {artist.get_alpha() for artist in artists} == {0.5}
    assert ax.get_xlabel()
    assert ax.get_ylabel()
    assert not pyplot.get_fignums()


def test_missing_matplotlib_fails_only_in_plot_and_names_extra():
    script = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "from skdeep.plotting import CovarianceDisplay\n"
        "print('imported'); CovarianceDisplay([[1.0]]).plot()"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    )
    assert result.stdout.strip() == "imported"
    assert "'plot' extra" in result.stderr
