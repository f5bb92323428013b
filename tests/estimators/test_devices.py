"""The torch backend behind every estimator, on torch's CPU device and on any GPU."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from skdeep import DBM, DBN, RBM, BernoulliRBM, GaussianRBM
from skdeep._preprocessing.dataset import Dataset
from skdeep.likelihood import log_likelihood, log_partition

from .test_tables import make_pet_table, mask_entries

INFERENCE_METHODS = ["transform", "predict_proba", "predict", "reconstruct", "impute"]
HOST_READS = ["cpu", "numpy", "tolist", "__array__"]
# Operations that read a value on the host, or whose output shape depends on the data.
SYNCHRONIZING_OPERATIONS = [
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "unique",
    "linalg",
    "equal",
]


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # on small tensors, more threads only add overhead
    yield torch
    torch.set_num_threads(thread_count)


@pytest.fixture(params=["torch", "cuda"])
def device(request, torch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


def block_torch_import(monkeypatch):
    for name in ("torch", "array_api_compat.torch"):
        monkeypatch.setitem(sys.modules, name, None)


def copy_to_cpu(model):
    """Return a copy of a model that computes without torch."""
    copy = pickle.loads(pickle.dumps(model))
    getattr(copy, "estimator_", copy).set_params(device="cpu")
    return copy


def test_inference_matches_cpu(case, X, y, device):
    model = case.create_estimator(device=device).fit(X, y)
    rows = np.where(X == 0.5, np.nan, X)
    for name in filter(lambda name: hasattr(model, name), INFERENCE_METHODS):
        X_input = rows if name == "impute" or hasattr(model, "estimator_") else X
        options = {"n_steps": 0} if name == "impute" else {}  # RNGs differ by device
        expected = getattr(copy_to_cpu(model), name)(X_input, **options)
        for convert in (np.asarray, sparse.csr_array):
            result = getattr(model, name)(convert(X_input), **options)
            assert type(result) is np.ndarray
            assert_allclose(result, expected, atol=1e-3)
    assert_array_equal(
        case.fit_and_apply(X, y, device=device), case.compute_output(model, X)
    )


def test_scores_and_samples_match_cpu(generative_case, X, device):
    X = X > 0.5
    model = generative_case.create_estimator(device=device).fit(X)
    assert model.score(X) == pytest.approx(copy_to_cpu(model).score(X), abs=0.2)
    means = [
        m.sample(500, n_steps=10).mean(axis=0) for m in (model, copy_to_cpu(model))
    ]
    assert np.abs(means[0] - means[1]).mean() < 0.04


def test_training_loss_matches_cpu(model_case, digits, device):
    X, y = (part[:300] for part in digits)
    on_device, on_host = (
        model_case.create_estimator(device=name, n_iter=6).fit(X, y).history_["loss"]
        for name in (device, "cpu")
    )
    assert np.mean(on_device) == pytest.approx(np.mean(on_host), rel=0.1)


@pytest.mark.parametrize(
    "model",
    [BernoulliRBM(8), GaussianRBM(8), DBN((8, 5)), DBM((8, 5))],
    ids=lambda model: type(model).__name__,
)
def test_default_fit_score_matches_cpu(model, digits, device):
    if device == "torch" and not isinstance(model, BernoulliRBM):
        pytest.skip("slow on torch's CPU device")
    X = digits[0][:, 18:46]
    X = X if isinstance(model, GaussianRBM) else X > 0.5
    on_device, on_host = (
        clone(model).set_params(device=name, random_state=0).fit(X[:400])
        for name in (device, "cpu")
    )
    assert np.isfinite(on_device.history_["validation_log_likelihood"]).any()
    assert on_device.score(X[400:]) == pytest.approx(on_host.score(X[400:]), abs=1)


def test_ais_matches_enumeration(generative_case, X, device):
    model = generative_case.create_estimator(device=device, n_iter=20).fit(X > 0.5)
    exact = log_partition(copy_to_cpu(model), method="exact").log_z
    assert log_partition(model, method="exact").log_z == pytest.approx(exact)
    estimate = log_partition(model, method="ais", n_steps=500, random_state=0)
    assert estimate.log_z == pytest.approx(exact, abs=0.2)
    assert estimate.reverse_log_z == pytest.approx(exact, abs=0.2)
    assert estimate.lower_bound <= exact + 1e-6


def test_wide_model_scores_and_samples_match_cpu(digits, device):
    X = digits[0][:300] > 0.5
    model = BernoulliRBM(40, n_iter=20, device=device, random_state=0).fit(X)
    cpu_model = copy_to_cpu(model)
    expected = log_likelihood(cpu_model, X, n_steps=1000, random_state=0).mean()
    assert model.score(X) == pytest.approx(expected, abs=0.2)
    assert_allclose(model.score_samples(X), cpu_model.score_samples(X), atol=1e-3)
    half_observed = np.where(np.arange(X.shape[1]) < 32, X[0], np.nan)
    for options in [
        {},
        {"n_temperatures": 3},
        {"visible": half_observed},
        {"init": X[0]},
    ]:
        samples, expected = (
            m.sample(500, n_steps=40, **options) for m in (model, cpu_model)
        )
        assert np.abs(samples.mean(axis=0) - expected.mean(axis=0)).mean() < 0.04


def test_saved_model_runs_without_torch(case, X, y, device, monkeypatch):
    model = case.create_estimator(device=device).fit(X, y)
    expected = case.compute_output(model, X)
    block_torch_import(monkeypatch)
    assert_allclose(case.compute_output(copy_to_cpu(model), X), expected, atol=1e-3)


@pytest.mark.parametrize("setting", ["autocast", "default device"])
def test_torch_settings_do_not_change_results(case, X, y, device, torch, setting):
    expected = case.fit_and_apply(X, y, device=device)
    context = torch.device("meta")
    if setting == "autocast":
        context = torch.autocast("cpu" if device == "torch" else device)
    with context:
        assert_array_equal(case.fit_and_apply(X, y, device=device), expected)


@pytest.mark.parametrize("setting", ["autocast", "default device"])
def test_torch_settings_do_not_change_table_model(torch, setting):
    table = mask_entries(make_pet_table(60))
    model = RBM(20, visible_units={"age": "gaussian"}, hidden_units="relu", n_iter=2)
    model.set_params(device="torch", random_state=0)

    def fit_and_query():
        model.fit(table)
        return model.transform(table), model.score(table), model.sample(3, n_steps=4)

    expected = fit_and_query()
    with torch.autocast("cpu") if setting == "autocast" else torch.device("meta"):
        actual = fit_and_query()
    for actual_part, expected_part in zip(actual, expected, strict=True):
        assert_array_equal(actual_part, expected_part)


def test_missing_torch_raises_import_error(case, X, y, monkeypatch):
    block_torch_import(monkeypatch)
    with pytest.raises(ImportError, match=r"torch.*extra|extra.*torch|\[torch\]"):
        case.create_estimator(device="cuda").fit(X, y)


def test_missing_gpu_raises_runtime_error(X, torch):
    device = f"cuda:{torch.cuda.device_count()}"
    with pytest.raises(RuntimeError, match="needs a CUDA GPU"):
        BernoulliRBM(device=device).fit(X)


@pytest.fixture
def synchronizing_calls(torch, monkeypatch):
    """For each epoch, the calls in its steps that would synchronize with a GPU."""
    calls, epochs, iter_batches = [], [], Dataset.iter_batches

    class SynchronizationRecorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            name = operation.name()
            is_masked = "::index" in name and isinstance(arguments[1], list | tuple)
            is_masked = is_masked and torch.bool in (
                index.dtype for index in arguments[1] if index is not None
            )
            if is_masked or any(
                operation_name in name for operation_name in SYNCHRONIZING_OPERATIONS
            ):
                calls.append(name)
            return operation(*arguments, **options or {})

    def wrap_tensor_method(name):
        method = getattr(torch.Tensor, name)
        return lambda *args, **kwargs: calls.append(name) or method(*args, **kwargs)

    def iter_recorded_batches(*arguments):
        calls.clear()
        with SynchronizationRecorder():
            yield from iter_batches(*arguments)
        epochs.append(list(calls))

    for name in HOST_READS:
        monkeypatch.setattr(torch.Tensor, name, wrap_tensor_method(name))
    monkeypatch.setattr(Dataset, "iter_batches", iter_recorded_batches)
    with SynchronizationRecorder():
        ones = torch.ones(2)
        _ = float(ones[0]), ones[ones > 0], ones.numpy()
    assert len(calls) == 3
    return epochs


@pytest.mark.parametrize(
    "config",
    [{}, {"algorithm": "pt", "momentum": 0.5, "average": 0.5, "damping": 0.1}],
    ids=["default", "tempered"],
)
def test_training_steps_do_not_synchronize(
    case, X, y, device, synchronizing_calls, config
):
    model = case.create_estimator(device=device, batch_size=5, n_iter=1, **config)
    if hasattr(model, "unlabeled"):
        model.set_params(unlabeled=0)
    model.fit(np.where(X == 0.5, np.nan, X), y)
    assert synchronizing_calls
    assert not any(synchronizing_calls)


@pytest.mark.parametrize("hidden_units", ["bernoulli", "relu"])
def test_table_training_steps_do_not_synchronize(
    device, synchronizing_calls, hidden_units
):
    model = RBM(4, hidden_units=hidden_units, batch_size=5, n_iter=1, device=device)
    model.fit(mask_entries(make_pet_table(60)))
    assert synchronizing_calls == [[]]


@pytest.mark.parametrize("hidden_units", ["bernoulli", "relu"])
def test_table_model_matches_cpu(device, hidden_units):
    table = mask_entries(make_pet_table(60))
    model = RBM(4, visible_units={"age": "gaussian"}, hidden_units=hidden_units)
    model.set_params(n_iter=3, device=device, random_state=0).fit(table)
    cpu_model = copy_to_cpu(model)
    assert_allclose(model.transform(table), cpu_model.transform(table), atol=1e-3)
    assert_allclose(model.free_energy(table), cpu_model.free_energy(table), atol=0.3)
    imputed_weights = (
        estimator.impute(table, n_steps=128).weight for estimator in (model, cpu_model)
    )
    assert_allclose(*imputed_weights, rtol=0.2)
    assert model.sample(5, n_steps=4).notna().all(axis=None)


def test_multi_prediction_matches_cpu_and_does_not_synchronize(
    device, synchronizing_calls
):
    table = mask_entries(make_pet_table(60))
    model = RBM(4, visible_units={"age": "gaussian"}, objective="multi_prediction")
    model.set_params(n_iter=1, batch_size=5, device=device).fit(table)
    assert synchronizing_calls == [[]]
    imputed = (each.impute(table).weight for each in (model, copy_to_cpu(model)))
    assert_allclose(*imputed, rtol=1e-3)
    assert model.sample(visible=table).notna().all(axis=None)
