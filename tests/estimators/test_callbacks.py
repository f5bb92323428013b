"""scikit-learn's callbacks, and the metadata that is routed to them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import is_classifier
from sklearn.callback import (
    AutoPropagatedCallbackMixin,
    FitCallback,
    ProgressBar,
    ScoringMonitor,
)
from sklearn.decomposition import PCA
from sklearn.metrics import get_scorer, log_loss
from sklearn.pipeline import make_pipeline

from skdeep import BernoulliRBM, BoltzmannImputer, LayerwiseKernelAnalyzer
from skdeep.audio import MelWordFeaturizer


@pytest.fixture
def metadata_routing():
    with config_context(enable_metadata_routing=True):
        yield


class RecordingCallback(FitCallback):
    """Records each finished task and its snapshot, and optionally stops each stage."""

    def __init__(self, stop=False):
        self.stop, self.tasks, self.snapshots = stop, [], []

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.tasks.append(context.task_name)
        self.snapshots.append(fitted_estimator)
        return self.stop


def create_unstacked_estimator(case):
    """Disable stacking, since a classifier stacks only after the last callback."""
    model = case.create_estimator()
    if is_classifier(model):
        model.set_params(stack_linear_model=False)
    return model


def test_callback_receives_every_epoch(model_case, X, y):
    recorder = RecordingCallback()
    model = create_unstacked_estimator(model_case).set_callbacks(recorder).fit(X, y)
    assert recorder.tasks.count("epoch") == len(model.history_["epoch"])
    assert recorder.tasks[-1] == "fit"
    outputs = [
        model_case.compute_output(snapshot, X) for snapshot in recorder.snapshots
    ]
    reference = create_unstacked_estimator(model_case).fit(X, y)
    assert_array_equal(outputs[-1], model_case.compute_output(reference, X))
    assert not np.allclose(outputs[0], outputs[-1])


def test_callback_stops_training(model_case, X, y):
    model = (
        model_case.create_estimator()
        .set_callbacks(RecordingCallback(stop=True))
        .fit(X, y)
    )
    assert set(model.history_["epoch"]) == {1}


def test_scoring_monitor_logs_training_accuracy(classifier_case, X, y):
    monitor = ScoringMonitor(scoring_train="accuracy")
    model = create_unstacked_estimator(classifier_case).set_callbacks(monitor).fit(X, y)
    scores = [row["accuracy"] for row in monitor.get_logs().train_scores]
    assert len(scores) > 3
    assert model.score(X, y) in scores


@pytest.mark.parametrize("is_routed", [False, True])
def test_scoring_monitor_receives_sample_weight(classifier_case, X, y, is_routed):
    weights = np.arange(60) % 4  # rows of weight 0 are dropped before training
    with config_context(enable_metadata_routing=is_routed):
        scorer = get_scorer("neg_log_loss")
        if is_routed:
            scorer.set_score_request(sample_weight=True)
        monitor = ScoringMonitor(scoring_train={"score": scorer})
        model = create_unstacked_estimator(classifier_case).set_callbacks(monitor)
        model.fit(X, y, sample_weight=weights)
    expected = -log_loss(y, model.predict_proba(X), sample_weight=weights)
    logged = [row["score"] for row in monitor.get_logs().train_scores]
    assert pytest.approx(expected) in logged


def get_validation_scores(monitor):
    log = monitor.get_logs().val_scores
    return [row["accuracy"] for row in log if row["task_name"] == "epoch"]


def test_routed_validation_rows_are_scored_each_epoch(
    classifier_case, X, y, metadata_routing
):
    monitor = ScoringMonitor(scoring_val="accuracy")
    model = create_unstacked_estimator(classifier_case).set_callbacks(monitor)
    model.fit(X[:40], y[:40], X_val=X[40:], y_val=y[40:])
    scores = get_validation_scores(monitor)
    assert len(scores) == len(model.history_["epoch"])
    assert scores[-1] == model.score(X[40:], y[40:])


@pytest.mark.filterwarnings("error")
def test_internal_validation_rows_are_scored_each_epoch(
    classifier_case, X, y, metadata_routing
):
    monitor = ScoringMonitor(scoring_val="accuracy")
    model = classifier_case.create_estimator(early_stopping=True).set_callbacks(monitor)
    model.fit(pd.DataFrame(X).add_prefix("pixel"), list(y))
    scores = get_validation_scores(monitor)
    assert len(scores) == len(model.history_["epoch"])
    # Each score is an accuracy on 6 validation rows.
    assert {round(6 * score, 9) % 1 for score in scores} == {0}


def test_partial_fit_routes_metadata(X, metadata_routing):
    monitor = ScoringMonitor(scoring_val=lambda model, X, y: model.score(X))
    rbm = BernoulliRBM(4).set_callbacks(monitor).partial_fit(X, X_val=X[:5])
    assert monitor.get_logs().val_scores[0]["score"] == rbm.score(X[:5])


def test_unrouted_metadata_raises_error(case, X, y):
    with pytest.raises(TypeError, match=r"X_val.*enable_metadata_routing"):
        case.create_estimator().fit(X, y, X_val=X)
    with config_context(enable_metadata_routing=True), pytest.raises(TypeError):
        case.create_estimator().fit(X, y, X_val=X)


@pytest.mark.parametrize("name", ["RBMClassifier", "DBNClassifier", "DBNRegressor"])
def test_pipeline_routes_sample_weight_to_score(
    cases_by_name, name, X, y, metadata_routing
):
    pipeline, weights = (
        make_pipeline(cases_by_name[name].create_estimator()).fit(X, y),
        np.arange(60),
    )
    expected = pipeline[0].score(X, y, sample_weight=weights)
    assert pipeline.score(X, y, sample_weight=weights) == expected


class PropagatedCallback(AutoPropagatedCallbackMixin, RecordingCallback):
    max_propagation_depth = 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("step", "task", "task_count"),
    [
        (BoltzmannImputer(BernoulliRBM(4, n_iter=3)), "epoch", 3),
        (LayerwiseKernelAnalyzer(PCA(2), quantiles=[0.5]), "kernel", 4),
        (MelWordFeaturizer(800, 2, 2), "spectrograms", 1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_pipeline_propagates_callbacks_to_steps(step, task, task_count, X, y, capsys):
    recorder = PropagatedCallback()
    make_pipeline(step).set_callbacks(recorder, ProgressBar()).fit(X, y)
    assert recorder.tasks.count(task) == task_count
    assert type(step).__name__ in capsys.readouterr().out


def test_verbose_prints_inside_pipeline(X, capsys):
    make_pipeline(BernoulliRBM(4, n_iter=2, verbose=1)).fit(X)
    assert "layer 1" in capsys.readouterr().out
