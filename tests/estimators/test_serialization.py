"""Serialization round trips, and loading of every released format version."""

import io
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skdeep
from skdeep._serialization.schema import FORMAT_VERSION

from .saved.write_tables import compute_outputs, create_table

SAVED_DIRECTORY = Path(__file__).with_name("saved")
SAVED_PATHS = sorted(SAVED_DIRECTORY.glob("format_*/*.pickle"))
INTERRUPTED_PATHS = sorted(SAVED_DIRECTORY.glob("*/interrupted/*.pickle"))
TABLE_PATHS = sorted(SAVED_DIRECTORY.glob("*/tables/*.pickle"))
# Records like those of write.py, but dumped with skops by the release of their format.
SKOPS_PATHS = sorted(SAVED_DIRECTORY.glob("format_*/*.skops"))
PUBLIC_CLASS_NAMES = {name for name in skdeep.__all__ if name[0].isupper()}
TRUSTED_TYPES = [
    *(f"skdeep.{name}" for name in PUBLIC_CLASS_NAMES),
    "skdeep.audio.MelWordFeaturizer",
]
PREDICTOR_NAMES = ("RBMClassifier", "DBNClassifier", "DBNRegressor")


class PublicUnpickler(pickle.Unpickler):
    """Fails if a pickle refers to a private module of skdeep."""

    def find_class(self, module, name):
        assert module.split(".")[0] == "numpy" or module in ("skdeep", "skdeep.audio")
        return super().find_class(module, name)


def load_record(path):
    if path.suffix == ".skops":
        return pytest.importorskip("skops.io").load(path, trusted=TRUSTED_TYPES)
    return PublicUnpickler(io.BytesIO(path.read_bytes())).load()


def approximate_float(item):
    return pytest.approx(item, rel=1e-3, abs=1e-3) if isinstance(item, float) else item


def format_path_id(path):
    return path.relative_to(SAVED_DIRECTORY).as_posix()


def copy_by_pickle(model, path):
    return PublicUnpickler(io.BytesIO(pickle.dumps(model))).load()


def copy_by_joblib(model, path):
    return joblib.load(joblib.dump(model, path, compress=3)[0])


def copy_by_memory_map(model, path):
    return joblib.load(joblib.dump(model, path)[0], mmap_mode="r")


def copy_by_skops(model, path):
    skops = pytest.importorskip("skops.io")
    return skops.loads(skops.dumps(model), TRUSTED_TYPES)


@pytest.mark.parametrize(
    "round_trip", [copy_by_pickle, copy_by_joblib, copy_by_memory_map, copy_by_skops]
)
def test_round_trip_preserves_inference_and_training(case, X, y, tmp_path, round_trip):
    model = case.create_estimator(warm_start=True, momentum=0.5).fit(X, y)
    loaded = round_trip(model, tmp_path / "model")
    file_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert_array_equal(case.compute_output(loaded, X), case.compute_output(model, X))
    if hasattr(model, "sample"):
        assert_array_equal(loaded.sample(3, n_steps=3), model.sample(3, n_steps=3))
    assert_array_equal(*(case.compute_output(m.fit(X, y), X) for m in (loaded, model)))
    assert file_contents == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_autoencoder_keeps_binomial_output_layer(X):
    rbm = skdeep.BernoulliRBM(8, n_iter=3, n_trials=5, random_state=0).fit(X)
    model = skdeep.DBNAutoencoder(pretrained=rbm, n_iter=1, n_finetune_iter=2).fit(X)
    assert_array_equal(copy_by_pickle(model, None).reconstruct(X), model.reconstruct(X))


def test_newer_format_version_raises_error(case, X, y, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("skdeep._serialization.schema.FORMAT_VERSION", FORMAT_VERSION + 1)
        saved = pickle.dumps(case.create_estimator().fit(X, y))
    with pytest.raises(ValueError, match=f"version {FORMAT_VERSION + 1}.*Upgrade"):
        pickle.loads(saved)


@pytest.mark.parametrize("path", INTERRUPTED_PATHS, ids=format_path_id)
def test_interrupted_model_keeps_output_and_resumes_training(path):
    record = load_record(path)
    model, X = record["model"], record["X"]
    infer = getattr(model, record["method"])
    assert_allclose(infer(X), record["output"], rtol=1e-3, atol=1e-3)
    losses = model.history_["loss"]
    model.fit(X, record["y"])
    assert model.history_["loss"][: len(losses)] == losses
    assert len(model.history_["loss"]) > len(losses)
    assert not any(stage.needs_training for stage in model._get_stages())
    assert np.isfinite(infer(X)).all()
    if "finished_output" in record:  # from its release, whose defaults differ
        expected = record["finished_output"]
        assert np.abs(infer(X) - expected).mean() < 0.15 * np.abs(expected).max()


def test_current_format_has_saved_model_of_each_estimator():
    directory_name = f"format_{FORMAT_VERSION}"
    names = {path.stem for path in SAVED_PATHS if path.parent.name == directory_name}
    assert names == PUBLIC_CLASS_NAMES | {"MelWordFeaturizer"}


@pytest.mark.parametrize("path", SAVED_PATHS, ids=format_path_id)
def test_saved_model_keeps_output_and_resumes_training(path):
    record = load_record(path)
    model, X = record["model"], record["X"]
    infer = getattr(model, record["method"])
    # The number of mean-field iterations may differ by one between processors.
    assert_allclose(infer(X), record["output"], rtol=1e-3, atol=1e-3)
    if hasattr(model, "warm_start"):
        n_iter = model.n_iter_
        model.set_params(warm_start=True).fit(X, record["y"])
        assert model.n_iter_ == 2 * n_iter
        assert np.isfinite(infer(X)).all()


@pytest.mark.parametrize("path", TABLE_PATHS, ids=format_path_id)
def test_saved_table_model_keeps_output_and_resumes_training(path):
    record = load_record(path)
    model, table = record["model"], create_table(record["columns"], record["library"])
    for name, (rows, dtype_names) in compute_outputs(model, table).items():
        expected_rows, expected_dtype_names = record["outputs"][name]
        assert dtype_names == expected_dtype_names
        for row, expected in zip(rows, expected_rows, strict=True):
            assert list(row) == list(map(approximate_float, expected)), name
    if isinstance(model, skdeep.LayerwiseKernelAnalyzer):
        assert np.isfinite(model.fit(table, record["y"]).prediction_auc_).all()
        return
    epoch_count = len(getattr(model, "estimator_", model).history_["loss"])
    getattr(model, "estimator", model).set_params(warm_start=True)
    getattr(model, record["fit_method"])(table)
    trained = getattr(model, "estimator_", model)
    assert len(trained.history_["loss"]) == 2 * epoch_count
    assert np.isfinite(trained.score_samples(table)).all()


@pytest.mark.parametrize("path", SKOPS_PATHS, ids=format_path_id)
def test_released_skops_file_keeps_output_and_resumes_training(path):
    record = load_record(path)
    model, X = record["model"], record["X"]
    infer, epoch_count = getattr(model, record["method"]), model.n_iter_
    assert_allclose(infer(X), record["output"], rtol=1e-3, atol=1e-3)
    model.set_params(warm_start=True).fit(X, record["y"])
    assert model.n_iter_ > epoch_count  # an "auto" epoch count differs by release
    assert np.isfinite(infer(X)).all()


@pytest.mark.parametrize("path", SAVED_PATHS + INTERRUPTED_PATHS, ids=format_path_id)
def test_saved_model_round_trips_through_skops(path):
    record = load_record(path)
    model, method, X = record["model"], record["method"], record["X"]
    loaded = copy_by_skops(model, None)
    assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    if hasattr(model, "warm_start"):
        for estimator in (loaded, model):
            estimator.set_params(warm_start=True).fit(X, record["y"])
        assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))


@pytest.mark.parametrize(
    "path",
    [
        path
        for path in SAVED_PATHS + INTERRUPTED_PATHS + SKOPS_PATHS
        if path.stem.startswith(PREDICTOR_NAMES)
    ],
    ids=format_path_id,
)
def test_stack_linear_model_matches_saved_predictor(path):
    record = load_record(path)
    model = record["model"]
    is_stacked = model.linear_coef_ is not None
    assert model.stack_linear_model is is_stacked
    model.set_params(warm_start=True).fit(record["X"], record["y"])
    assert (model.linear_coef_ is not None) is is_stacked


@pytest.mark.parametrize(
    ("name", "params", "expected"),
    [
        ("RBMClassifier", {}, True),
        ("RBMClassifier", {"objective": "discriminative"}, True),
        ("RBMClassifier", {"objective": "generative"}, False),
        ("RBMClassifier", {"n_iter": 5}, False),
        ("DBNClassifier", {"n_iter": 5}, True),
        ("DBNClassifier", {"n_finetune_iter": 5}, False),
        ("DBNClassifier", {"early_stopping": True}, False),
        ("DBNRegressor", {}, True),
        ("DBNRegressor", {"early_stopping": False}, False),
    ],
)
def test_format_4_parameters_determine_stack_linear_model(name, params, expected):
    estimator_class = getattr(skdeep, name)
    state = estimator_class(**params).get_params() | {"_format_version": 4}
    del state["stack_linear_model"]
    model = estimator_class.__new__(estimator_class)
    model.__setstate__(state)
    assert model.stack_linear_model is expected
