"""Failure modes that users have reported in other RBM packages."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale

from skdeep import DBM, DBN, BernoulliRBM, GaussianRBM, RBMClassifier


def compute_exact_log_likelihood(rbm, X):
    """Enumerate the hidden states, using only the public attributes."""
    W, a, b = rbm.components_, rbm.intercept_visible_, rbm.intercept_hidden_
    hidden = np.arange(2 ** len(b))[:, None] >> np.arange(len(b)) & 1
    log_z = logsumexp(hidden @ b + np.logaddexp(0, hidden @ W + a).sum(axis=1))
    return np.mean(X @ a + np.logaddexp(0, X @ W.T + b).sum(axis=1)) - log_z


def compute_accuracy(features, test_features, y, y_test):
    return (
        LogisticRegression(max_iter=300).fit(features, y).score(test_features, y_test)
    )


def flip_bits(X, rate=0.1):
    return X ^ (np.random.default_rng(0).random(X.shape) < rate)


def create_small_rbm(**params):
    return BernoulliRBM(12, **{"n_iter": 30, "random_state": 0, **params})


@pytest.fixture(scope="module")
def binary_digits(digits_split):
    return digits_split[0] > 0.5, digits_split[1] > 0.5


@pytest.fixture(scope="module")
def reference_log_likelihood(binary_digits):
    value = compute_exact_log_likelihood(
        create_small_rbm().fit(binary_digits[0]), binary_digits[1]
    )
    assert value > -21.5  # independent pixels have about -25
    return value


@pytest.fixture(scope="module")
def default_rbm(binary_digits):
    return BernoulliRBM(random_state=0).fit(binary_digits[0])


@pytest.mark.parametrize("row_count", [1340, 1341])
def test_single_row_remainder_batch_preserves_accuracy(digits_split, row_count):
    X, X_test, y, y_test = digits_split
    rbm = BernoulliRBM(batch_size=10, n_iter=20, random_state=0).fit(X[:row_count])
    assert compute_accuracy(rbm.transform(X), rbm.transform(X_test), y, y_test) > 0.88


def test_batch_size_above_row_count_matches_full_batch(binary_digits):
    large, exact = (
        compute_exact_log_likelihood(
            create_small_rbm(batch_size=size, n_iter=200).fit(binary_digits[0][:50]),
            binary_digits[1],
        )
        for size in (500, 50)
    )
    assert large == pytest.approx(exact, abs=0.5)
    assert large > -27


@pytest.mark.parametrize(("size", "pass_count"), [(7, 6), (134, 30), (1347, 30)])
def test_partial_fit_approaches_fit(
    binary_digits, reference_log_likelihood, size, pass_count
):
    rbm = create_small_rbm()
    for start in [*range(0, len(binary_digits[0]), size)] * pass_count:
        rbm.partial_fit(binary_digits[0][start : start + size])
    assert (
        compute_exact_log_likelihood(rbm, binary_digits[1])
        > reference_log_likelihood - 1.5
    )
    assert rbm.transform(binary_digits[1]).std(axis=0).mean() > 0.2


def test_partial_fit_returns_self_and_keeps_float32(generative_case, X):
    model, X = generative_case.create_estimator(), X.astype(np.float32)
    assert model.partial_fit(X).partial_fit(X) is model
    assert model.transform(X).dtype == np.float32


@pytest.mark.parametrize(
    "rescale",
    [lambda X: X * 255, lambda X: X * 16, lambda X: 2 * X - 1, scale],
    ids=["times 255", "times 16", "plus or minus 1", "standardized"],
)
def test_output_is_invariant_to_input_range(model_case, X, y, rescale):
    X = X[:, X.max(axis=0) == 1]
    X = np.vstack([X[1:], np.zeros(X.shape[1])])  # each column spans 0 to 1
    params = {}
    if rescale is scale and hasattr(model_case.create_estimator(), "visible_units"):
        params["visible_units"] = "bernoulli"  # the columns no longer share a range
    results = (model_case.fit_and_apply(rows, y, **params) for rows in (rescale(X), X))
    assert_allclose(*results, atol=1e-3)


def test_sorted_rows_give_same_likelihood(
    binary_digits, digits_split, reference_log_likelihood
):
    rbm = create_small_rbm().fit(binary_digits[0][np.argsort(digits_split[2])])
    assert compute_exact_log_likelihood(rbm, binary_digits[1]) == pytest.approx(
        reference_log_likelihood, abs=0.5
    )


def test_inverted_bits_give_same_likelihood(binary_digits, reference_log_likelihood):
    rbm = create_small_rbm().fit(~binary_digits[0])
    assert compute_exact_log_likelihood(rbm, ~binary_digits[1]) == pytest.approx(
        reference_log_likelihood, abs=0.5
    )


@pytest.mark.parametrize("estimator_class", [BernoulliRBM, DBN, DBM])
def test_sparse_rows_give_nonconstant_features(estimator_class):
    X = sparse.csr_array(np.random.default_rng(0).random((300, 5000)) < 0.002)
    features = estimator_class(64, n_iter=20, random_state=0).fit_transform(X)
    assert 0.01 < features.mean() < 0.9
    assert features.std(axis=0).mean() > 1e-3


def test_score_samples_detects_corrupted_rows(default_rbm, binary_digits):
    rows = np.vstack([binary_digits[1], flip_bits(binary_digits[1])])
    scores = default_rbm.score_samples(rows)
    assert roc_auc_score(np.repeat([1, 0], len(binary_digits[1])), scores) > 0.94


def test_score_samples_is_deterministic(generative_case, X):
    model = generative_case.create_estimator().fit(X)
    assert_allclose(model.score_samples(X[::-1])[::-1], model.score_samples(X), 1e-5)


def test_score_samples_accepts_sparse_uint8(generative_case, X):
    X = (X > 0.5).astype(np.uint8)
    model = generative_case.create_estimator().fit(X)
    assert_allclose(model.score_samples(sparse.csr_array(X)), model.score_samples(X))


@pytest.mark.parametrize("method", ["gibbs", "score_samples", "free_energy", "denoise"])
def test_nan_input_gives_finite_output(default_rbm, method):
    assert np.isfinite(getattr(default_rbm, method)(np.full((2, 64), np.nan))).all()


def test_upper_dbn_layers_preserve_accuracy(digits_split):
    X, X_test, y, y_test = digits_split
    dbn = DBN((256, 256, 256), n_iter=100, random_state=0).fit(X)
    layers = zip(dbn.transform_layers(X), dbn.transform_layers(X_test), strict=True)
    scores = [compute_accuracy(*pair, y, y_test) for pair in layers]
    assert min(scores) > max(0.93, scores[0] - 0.03), scores


def test_denoise_with_known_noise_rate_reduces_errors(default_rbm, binary_digits):
    denoised = default_rbm.denoise(flip_bits(binary_digits[1]), noise_rate=0.1) > 0.5
    assert np.mean(denoised != binary_digits[1]) < 0.06


def test_clone_preserves_parameters(model_case):
    model = model_case.create_estimator(
        learning_rate=0.03, momentum=0.5, input_range=(0, 9)
    )
    assert clone(model).get_params() == model.get_params()
    assert clone(model).learning_rate == 0.03


def test_single_unit_layers_give_finite_output(case, X, y):
    unit_sizes = {"n_components": 1, "hidden_layer_sizes": (1, 1)}
    sizes = {
        name: unit_sizes[name] for name in unit_sizes.keys() & case.fast_params.keys()
    }
    for rows in (X, X[:, 20:21]):
        assert np.isfinite(case.fit_and_apply(rows, y, **sizes)).all()


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_default_gaussian_rbm_outperforms_independent_columns(load):
    X = load().data
    train, test = X[::2], X[1::2]
    z = (test - train.mean(axis=0)) / train.std(axis=0)
    independent = -(z**2 / 2 + np.log(train.std(axis=0) * np.sqrt(2 * np.pi)))
    score = GaussianRBM(random_state=0).fit(train).score(test)
    assert score > independent.sum(axis=1).mean() + 1


def test_output_is_independent_of_batch(model_case, X, y):
    model = model_case.create_estimator(n_iter=20).fit(X, y)
    single_row_outputs = [
        model_case.compute_output(model, row[None])[0] for row in X[:5]
    ]
    assert_allclose(
        single_row_outputs, model_case.compute_output(model, X)[:5], atol=1e-5
    )


def test_minus_one_is_class_unless_marked_unlabeled(classifier_case, X, y):
    y = np.where(y < 5, y, -1)
    assert list(classifier_case.create_estimator().fit(X, y).classes_) == [
        -1,
        0,
        1,
        2,
        3,
        4,
    ]
    model = classifier_case.create_estimator(unlabeled=-1).fit(X, y)
    assert list(model.classes_) == [0, 1, 2, 3, 4]
    assert model.score(X, y) == np.mean((model.predict(X) == y)[y >= 0])


@pytest.mark.parametrize("estimator_class", [BernoulliRBM, GaussianRBM])
def test_history_loss_matches_reconstruction_error(estimator_class, X):
    X = X * 255
    rbm = estimator_class(16, n_iter=30, random_state=0).fit(X)
    error = np.mean((rbm.reconstruct(X) - X) ** 2)
    assert rbm.history_["loss"][-1] == pytest.approx(error, rel=1e-3)


def test_sample_means_match_data(default_rbm, binary_digits):
    samples = default_rbm.sample(500)
    assert np.abs(samples.mean(axis=0) - binary_digits[0].mean(axis=0)).mean() < 0.04


def test_conditional_samples_match_requested_class(binary_digits, digits_split):
    model = RBMClassifier(
        64, objective="generative", n_iter=60, stack_linear_model=False, random_state=0
    )
    labels = np.arange(100) % 10
    samples = model.fit(binary_digits[0], digits_split[2]).sample(y=labels, n_steps=200)
    assert compute_accuracy(binary_digits[0], samples, digits_split[2], labels) > 0.6
