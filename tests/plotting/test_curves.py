"""The values plotted by the error curve, layer area and training curve Displays."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError

from skdeep.analysis import LayerwiseKernelAnalyzer
from skdeep.plotting import ErrorCurveDisplay, LayerAreaDisplay, TrainingCurveDisplay


def make_stub_analyzer(areas, deviations=None, names=None):
    return SimpleNamespace(
        layer_names_=names or [f"layer {depth}" for depth in range(len(areas))],
        prediction_auc_=np.array(areas),
        prediction_auc_std_=deviations,
        reconstruction_auc_=None,
    )


def get_texts(artists):
    return [artist.get_text() for artist in artists]


@pytest.mark.parametrize("kind", ["prediction", "reconstruction"])
def test_error_curves_match_analyzer(model, X, y, kind):
    analyzer = LayerwiseKernelAnalyzer.from_estimator(model, X, y)
    expected = getattr(analyzer, f"{kind}_errors_")
    for args in [analyzer], [model, X, y]:
        display = ErrorCurveDisplay.from_estimator(*args, kind=kind)
        assert_allclose([line.get_ydata() for line in display.lines_], expected)
        assert_array_equal(display.lines_[0].get_xdata(), range(expected.shape[1]))
        assert get_texts(display.legend_.get_texts()) == list(analyzer.layer_names_)
        assert kind in display.ax_.get_ylabel().lower()


@pytest.mark.parametrize("display_class", [ErrorCurveDisplay, LayerAreaDisplay])
def test_unavailable_analysis_raises(display_class, model, X):
    analyzer = LayerwiseKernelAnalyzer.from_estimator(model, X, None)
    assert display_class.from_estimator(analyzer).kind == "reconstruction"
    with pytest.raises(ValueError, match="without y"):
        display_class.from_estimator(analyzer, kind="prediction")
    with pytest.raises(ValueError, match="kind must be"):
        display_class.from_estimator(analyzer, kind="both")
    with pytest.raises(ValueError, match="StubModel without X"):
        display_class.from_estimator(model)
    with pytest.raises(NotFittedError):
        display_class.from_estimator(LayerwiseKernelAnalyzer())


def test_areas_and_error_bars_are_normalized_by_layer_0():
    display = LayerAreaDisplay.from_estimator(
        {
            "deep": make_stub_analyzer([0.4, 0.2, 0.1]),
            "noisy": make_stub_analyzer([0.5, 0.4], [0.05, 0.1]),
        }
    )
    assert_allclose(display.lines_[0].get_xydata(), [[0, 1], [1, 0.5], [2, 0.25]])
    assert_allclose(display.lines_[1].get_xydata(), [[0, 1], [1, 0.8]])
    (bars,) = display.errorbars_
    segments = bars.lines[2][0].get_segments()
    assert_allclose(segments, [[[0, 0.9], [0, 1.1]], [[1, 0.6], [1, 1.0]]])
    assert get_texts(display.legend_.get_texts()) == ["deep", "noisy"]


def test_normalizing_by_zero_area_raises():
    with pytest.raises(ValueError, match="normalize=False"):
        LayerAreaDisplay.from_estimator(make_stub_analyzer([0, 0.2]))
    display = LayerAreaDisplay.from_estimator(
        make_stub_analyzer([0, 0.2]), normalize=False
    )
    assert_array_equal(display.lines_[0].get_ydata(), [0, 0.2])


def test_lines_are_labeled_with_class_names(model, X, y):
    analyzer = LayerwiseKernelAnalyzer.from_estimator(model, X, y)
    models = [PCA(1).fit(X), PCA(2).fit(X), analyzer]
    display = LayerAreaDisplay.from_estimator(models, X, y)
    assert list(display.areas) == ["PCA 1", "PCA 2", "StubModel"]


def test_overlay_preserves_legend_and_tick_labels():
    deep = make_stub_analyzer([3, 2, 1], names=["input", "a", "b"])
    shallow = make_stub_analyzer([3, 2], names=["input", "c"])
    ax = LayerAreaDisplay.from_estimator({"_deep": deep}).ax_
    LayerAreaDisplay.from_estimator({"shallow": shallow}, ax=ax)
    assert get_texts(ax.get_legend().get_texts()) == ["_deep", "shallow"]
    assert get_texts(ax.get_xticklabels()) == ["input", "a\nc", "b"]


def test_training_curve_has_line_per_stage_and_dashed_validation(model):
    lines = TrainingCurveDisplay.from_estimator(model, ls=":", lw=3).lines_
    assert {line.get_label(): line.get_xydata().tolist() for line in lines} == {
        "layer 1": [[1, 5], [2, 4]],
        "layer 2": [[1, 3]],
        "joint": [[1, 2], [2, 1]],
        "joint, validation": [[1, 2.5], [2, 1.5]],
    }
    assert [line.get_linestyle() for line in lines] == [":", ":", ":", "--"]
    assert lines[3].get_color() == lines[2].get_color() != lines[1].get_color()


def test_training_curve_plots_learning_rate(model):
    display = TrainingCurveDisplay.from_estimator(model, metric="learning_rate")
    rates = np.concatenate([line.get_ydata() for line in display.lines_])
    assert rates.tolist() == model.history_["learning_rate"]


def test_training_curve_plots_only_recorded_likelihoods(model):
    metric = "validation_log_likelihood"
    with pytest.raises(
        ValueError, match="no values for metric='validation_log_likelihood'"
    ):
        TrainingCurveDisplay.from_estimator(model, metric=metric)
    history = model.history_ | {metric: [np.nan, -9, -7, np.nan, np.nan]}
    lines = TrainingCurveDisplay(history).plot(metric=metric).lines_
    assert [line.get_xydata().tolist() for line in lines] == [[[2, -9]], [[1, -7]]]


def test_empty_input_raises():
    with pytest.raises(ValueError, match="history is empty"):
        TrainingCurveDisplay({"epoch": []})
    with pytest.raises(ValueError, match="at least one model"):
        LayerAreaDisplay.from_estimator({})
