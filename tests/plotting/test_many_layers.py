"""Tick labels for fifty layers with long names, and the layer similarity Display."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skdeep import LayerwiseKernelAnalyzer
from skdeep.plotting import ErrorCurveDisplay, LayerAreaDisplay, LayerSimilarityDisplay
from skdeep.plotting._layer_ticks import truncate_names

NAME_TEMPLATE = "vision_model.backbone.encoder.layers.{}.feed_forward.output_projection"
NAMES = ["input", *map(NAME_TEMPLATE.format, range(49))]
CURVES = np.exp(-np.arange(200) / np.linspace(60, 5, 50)[:, None])
DISPLAYS = [
    ErrorCurveDisplay(CURVES, layer_names=NAMES),
    LayerAreaDisplay({"model": CURVES.mean(axis=1)}, layer_names={"model": NAMES}),
    LayerSimilarityDisplay(np.corrcoef(CURVES), layer_names=NAMES),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "display", DISPLAYS, ids=lambda display: type(display).__name__
)
def test_tick_labels_do_not_overlap_or_shrink_axes(display):
    figure = display.plot().figure_
    figure.draw_without_rendering()
    position = display.ax_.get_position()
    assert min(position.width, position.height) > 0.5
    axes = [axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis)]
    layer_axes = [
        a for a in axes if "input" in [t.get_text() for t in a.get_ticklabels()]
    ]
    assert layer_axes
    for axis in layer_axes:
        labels = axis.get_ticklabels()
        assert len(labels) >= 8
        assert axis.get_ticklocs()[-1] == 49
        for depth, label in zip(axis.get_ticklocs()[1:], labels[1:], strict=True):
            assert f".{depth - 1}." in label.get_text()
            corners = label.get_window_extent().corners()
            assert figure.bbox.padded(1).count_contains(corners) == 4
        anchors = [t.get_transform().transform(t.get_position()) for t in labels]
        line_height = labels[0].get_size() * figure.dpi / 72
        sine = np.sin(np.radians(labels[0].get_rotation() or 90))
        assert all(
            sine * np.hypot(*(b - a)) > line_height for a, b in pairwise(anchors)
        )


def test_many_curves_have_distinct_colors():
    lines = DISPLAYS[0].plot().lines_
    assert len({line_height.get_color() for line_height in lines}) == 50


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text("ab.", max_size=60), unique=True, max_size=8))
def test_truncated_names_are_distinct(names):
    truncated = truncate_names(names)
    assert len(set(truncated)) == len(names)
    assert all(len(name) < 32 for name in truncated)


def test_similarity_matches_analyzer(model, X):
    analyzer = LayerwiseKernelAnalyzer.from_estimator(model, X)
    display = LayerSimilarityDisplay.from_estimator(analyzer)
    assert_array_equal(display.image_.get_array(), analyzer.layer_similarity_)
    assert display.image_.get_clim() == (0, 1)
    names = [label.get_text() for label in display.ax_.get_yticklabels()]
    assert names == analyzer.layer_names_


def test_similarity_of_two_models_labels_each_axis():
    X = np.random.default_rng(0).normal(size=(20, 3))
    display = LayerSimilarityDisplay.from_estimators(
        lambda X: {"a": X, "$b$": X**2}, np.tanh, X
    )
    assert display.image_.get_array().shape == (3, 2)
    assert [label.get_text() for label in display.ax_.get_yticklabels()] == [
        "input",
        "a",
        "$b$",
    ]
    assert [label.get_text() for label in display.ax_.get_xticklabels()] == [
        "input",
        "layer 1",
    ]
    assert "second model" in display.ax_.get_xlabel()
