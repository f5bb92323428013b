"""The default training schedule: its stopping rule and the likelihood it reaches."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV

from skdeep import (
    DBM,
    DBN,
    BernoulliRBM,
    BoltzmannImputer,
    DBNClassifier,
    GaussianRBM,
    RBMClassifier,
)
from skdeep._preprocessing.dataset import Dataset
from skdeep._training.validation_likelihood import ValidationLikelihood

from .test_callbacks import RecordingCallback
from .test_interruption import interrupt_at_epoch

CLUSTER_COUNT, COLUMN_COUNT, FLIP_RATE = 5, 80, 0.03
TRUE_LOG_LIKELIHOOD = COLUMN_COUNT * (
    FLIP_RATE * np.log(FLIP_RATE) + (1 - FLIP_RATE) * np.log1p(-FLIP_RATE)
)
TRUE_LOG_LIKELIHOOD -= np.log(CLUSTER_COUNT)


def make_clusters(row_count, seed=0):
    """Return noisy copies of well-separated prototypes, sorted by prototype."""
    prototypes = np.random.default_rng(0).random((CLUSTER_COUNT, COLUMN_COUNT)) < 0.3
    flips = (
        np.random.default_rng([seed, 1]).random((row_count, COLUMN_COUNT)) < FLIP_RATE
    )
    return prototypes[np.arange(row_count) * CLUSTER_COUNT // row_count] ^ flips


X_TRAIN, X_TEST = make_clusters(500), make_clusters(5000, seed=1)


@pytest.fixture(scope="module")
def default_rbm():
    return BernoulliRBM(10, random_state=0).fit(X_TRAIN)


def test_likelihood_on_sorted_clusters_is_near_optimal(default_rbm):
    assert (
        TRUE_LOG_LIKELIHOOD - 0.7
        < default_rbm.score(X_TEST)
        < TRUE_LOG_LIKELIHOOD + 0.2
    )


def test_history_and_training_params_match_fit(default_rbm):
    log_likelihoods = np.array(default_rbm.history_["validation_log_likelihood"])
    assert (
        2
        <= np.isfinite(log_likelihoods).sum()
        < default_rbm.n_iter_
        == len(log_likelihoods)
    )
    assert np.nanmax(log_likelihoods) == pytest.approx(default_rbm.score(X_TEST), abs=2)
    (resolved_params,) = default_rbm.training_params_.values()
    assert "auto" not in resolved_params.values()
    assert (resolved_params["n_iter"], resolved_params["algorithm"]) == (
        default_rbm.n_iter_,
        "jumps",
    )
    assert resolved_params["learning_rate"] == default_rbm.history_["learning_rate"][0]


def test_partial_fit_on_sorted_chunks_approaches_fit(default_rbm):
    model = BernoulliRBM(64, random_state=0)
    for chunk in np.split(X_TRAIN, 4) * 400:
        model.partial_fit(chunk)
    assert model.score(X_TEST) > 1.05 * default_rbm.score(X_TEST)


def test_dbm_approaches_rbm_likelihood_with_active_top_layer(default_rbm):
    model = DBM((10, 4), random_state=0).fit(X_TRAIN)
    top_features, score = model.transform(X_TEST), model.score(X_TEST)
    assert score > 1.05 * default_rbm.score(X_TEST)
    assert top_features.std(axis=0).mean() > 0.1


def test_small_noise_dataset_is_not_memorized():
    X, X_test = np.split(np.random.default_rng(0).random((1040, 60)) < 0.3, [40])
    model, column_means = BernoulliRBM(64, random_state=0).fit(X), X.mean(axis=0)
    assert (
        model.score(X_test)
        > np.log(np.where(X_test, column_means, 1 - column_means)).sum(1).mean() - 1
    )

    def compute_nearest_distances(rows):
        return (rows[:, None] != X).sum(axis=2).min(axis=1)

    assert (
        compute_nearest_distances(model.sample(300)).mean()
        > 0.9 * compute_nearest_distances(X_test).mean()
    )


@pytest.mark.parametrize("estimator_class", [BernoulliRBM, GaussianRBM, DBN])
def test_resumed_default_fit_matches_uninterrupted_fit(estimator_class, X):
    X, size = X[:24, 18:30], (6, 4) if estimator_class is DBN else 30
    uninterrupted = estimator_class(size, random_state=0).fit(X)
    model = estimator_class(size, random_state=0, warm_start=True)
    epoch_interval = len(uninterrupted.history_["epoch"]) // 6
    for _ in range(5):
        with interrupt_at_epoch(epoch_interval):
            model.fit(X)
        model = pickle.loads(pickle.dumps(model))
    assert_allclose(model.fit(X).transform(X), uninterrupted.transform(X), atol=1e-5)
    assert model.n_iter_ == uninterrupted.n_iter_


def test_default_schedule_keeps_explicit_parameters(X):
    requested = {"alpha": 0.01, "n_gibbs_steps": 3, "algorithm": "cd", "batch_size": 7}
    model = BernoulliRBM(4, random_state=0, **requested).fit(X[:20])
    assert np.isfinite(model.history_["validation_log_likelihood"]).any()
    assert (
        model.training_params_["1"].items() >= (requested | {"penalty": "l2"}).items()
    )


def test_explicit_n_iter_trains_on_all_rows_without_validation(X, monkeypatch):
    iter_batches, sizes = Dataset.iter_batches, []

    def record_batches(rows, order, batch_count):
        sizes.append(len(order))
        return iter_batches(rows, order, batch_count)

    monkeypatch.setattr(Dataset, "iter_batches", record_batches)
    monkeypatch.delattr(ValidationLikelihood, "estimate_current")
    BernoulliRBM(4, n_iter=3, early_stopping=False).fit(X)
    assert sizes == [len(X)] * 3


def test_run_stopped_by_callback_keeps_trained_weights():
    model = (
        BernoulliRBM(10, random_state=0)
        .set_callbacks(RecordingCallback(stop=True))
        .fit(make_clusters(5000))
    )
    untrained = BernoulliRBM(10, n_iter=0, random_state=0).fit(X_TRAIN)
    assert model.n_iter_ == 1
    assert model.score(X_TEST) > untrained.score(X_TEST) + 5


def test_fit_resumes_pretraining_started_by_partial_fit():
    model = DBM((8, 4), n_iter=5, warm_start=True, random_state=0)
    layers = model.partial_fit(X_TRAIN[:10]).fit(X_TRAIN).history_["layer"]
    assert layers == ["1"] * 6 + ["2"] * 6 + ["joint"] * 5


def test_single_row_partial_fit_preserves_assigned_model_score(default_rbm):
    model = BernoulliRBM(10, random_state=0)
    for name in ("components_", "intercept_hidden_", "intercept_visible_"):
        setattr(model, name, getattr(default_rbm, name))
    for row in np.random.default_rng(0).permutation(X_TRAIN)[:40]:
        model.partial_fit([row])
    # Over seeds, the noise of such updates costs 0.7 to 1.7 nats.
    assert model.score(X_TEST) > default_rbm.score(X_TEST) - 2


def test_assigned_weights_replace_partial_fit_state():
    model = BernoulliRBM(10, random_state=0)
    for _ in range(10):
        model.partial_fit(X_TRAIN)
    model.components_[:] = 0
    model.set_params(learning_rate=1e-12).partial_fit(X_TRAIN)
    assert_allclose(model.components_, 0, atol=1e-9)


def test_small_l1_penalty_changes_weights(X):
    models = (BernoulliRBM(4, n_iter=30, penalty="l1", alpha=a) for a in (0, 1e-3))
    unpenalized, penalized = (
        m.set_params(random_state=0).fit(X).components_ for m in models
    )
    assert not np.array_equal(unpenalized, penalized)


def test_validation_likelihood_marginalizes_missing_values():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((300, 6)) < 0.5, np.nan, rng.normal(0, 100, (300, 6)))
    imputer = BoltzmannImputer(GaussianRBM(2, validation_fraction=0.5), random_state=0)
    log_likelihoods = imputer.fit(X).estimator_.history_["validation_log_likelihood"]
    true_log_likelihood = -3 * np.log(100 * np.sqrt(2 * np.pi * np.e))
    assert np.nanmax(log_likelihoods) == pytest.approx(true_log_likelihood, abs=1.5)


def test_excessive_learning_rate_raises_error():
    X = np.random.default_rng(0).normal(size=(40, 1)) * [1, 2, 3]
    X += 0.3 * np.random.default_rng(1).normal(size=X.shape)
    with pytest.raises(ValueError, match="diverged"):
        GaussianRBM(64, learning_rate=30.0, random_state=0).fit(X)


def test_wide_gaussian_model_is_stable_at_default_rate():
    X = load_wine().data
    trained, initial = (
        GaussianRBM(1000, n_iter=n_iter, random_state=0).fit(X) for n_iter in (20, 0)
    )
    assert trained.history_["loss"][-1] < np.mean((initial.reconstruct(X) - X) ** 2)


@pytest.mark.parametrize("estimator_class", [BernoulliRBM, GaussianRBM, DBM])
def test_n_iter_changes_only_epoch_count(estimator_class, X):
    size = (6, 4) if estimator_class is DBM else 6
    # Without validation rows, both runs compute the same data statistics.
    short, long = (
        estimator_class(size, n_iter=n_iter, early_stopping=False, random_state=0).fit(
            X[:30]
        )
        for n_iter in (2, "auto")
    )
    lengths = {"n_iter": None, "n_iter_no_change": None}
    assert short.training_params_["1"] | lengths == long.training_params_["1"] | lengths
    assert short.history_["learning_rate"][:2] == long.history_["learning_rate"][:2]


def test_explicit_n_iter_keeps_settings_of_default_fit(default_rbm):
    explicit = BernoulliRBM(10, n_iter=1, random_state=0).fit(X_TRAIN).training_params_
    for name in ("learning_rate", "batch_size", "damping", "n_chains"):
        expected = default_rbm.training_params_["1"][name]
        assert explicit["1"][name] == pytest.approx(expected, rel=0.1)


def test_lower_tol_trains_longer_and_fits_better(digits):
    X = digits[0] > 0.5
    high_tol, low_tol = (
        BernoulliRBM(12, tol=tol, random_state=0).fit(X[:1200]) for tol in (0.5, 0.02)
    )
    assert low_tol.n_iter_ > 1.5 * high_tol.n_iter_
    assert low_tol.score(X[1200:]) > high_tol.score(X[1200:])


def test_run_stops_at_first_doubling_below_tol(digits):
    X = digits[0] > 0.5
    model = BernoulliRBM(8, tol=0.02, random_state=0).fit(X)  # log Z is exact
    values = np.array(model.history_["validation_log_likelihood"])
    (epochs,) = np.nonzero(np.isfinite(values))
    assert_array_equal(epochs + 1, (epochs[0] + 1) * 2 ** np.arange(len(epochs)))
    means = X.mean(axis=0).clip(1e-4, None)
    independent = np.sum(means * np.log(means) + (1 - means) * np.log1p(-means))
    fractions = np.diff(values[epochs]) / (values[epochs][1:] - independent)
    assert fractions[-1] < 0.025
    assert (fractions[:-1] > 0.015).all()


@pytest.mark.parametrize("chunk_count", [4, 5])
def test_narrow_model_learns_from_chunks_sorted_by_class(chunk_count):
    model = BernoulliRBM(10, random_state=0)
    for chunk in np.split(X_TRAIN, chunk_count) * 100:
        model.partial_fit(chunk)
    assert model.score(X_TEST) > TRUE_LOG_LIKELIHOOD - 1.5


def test_likelihood_on_imbalanced_one_hot_clusters_is_stable():
    """One-hot rows, between which a Gibbs chain moves very slowly."""
    rng = np.random.default_rng(0)
    cluster_weights = np.array([0.5, 0.3, 0.1, 0.07, 0.03])
    levels = rng.integers(4, size=(5, 15))[rng.choice(5, 3000, p=cluster_weights)]
    levels = np.where(
        rng.random(levels.shape) < 0.1, rng.integers(4, size=levels.shape), levels
    )
    X = np.eye(4)[levels].reshape(3000, -1)
    scores = [
        BernoulliRBM(16, random_state=seed).fit(X[:1500]).score(X[1500:])
        for seed in range(2)
    ]
    means = X.mean(axis=0)
    independent = np.sum(means * np.log(means) + (1 - means) * np.log1p(-means))
    assert min(scores) > 0.5 * independent
    assert np.ptp(scores) < 0.05 * (min(scores) - independent)


def test_likelihood_on_distant_modes_is_near_optimal():
    rng = np.random.default_rng(0)
    means = np.where(rng.random((2, 400)) < 0.5, 0.98, 0.02)
    means[1] = 1 - means[0]
    X = rng.random((1000, 400)) < means[(rng.random(1000) < 0.3).astype(int)]
    true_log_likelihood = 400 * (0.02 * np.log(0.02) + 0.98 * np.log(0.98)) - 0.61
    model = BernoulliRBM(12, random_state=0).fit(X[:600])
    independent = 400 * (0.31 * np.log(0.31) + 0.69 * np.log(0.69))
    assert model.score(X[600:]) - independent > 0.95 * (
        true_log_likelihood - independent
    )


def test_sparse_fit_memory_is_bounded_by_batch_size():
    X = sparse.random_array((1000, 20_000), density=1e-3, format="csr", rng=0) > 0
    model = BernoulliRBM(16, n_iter=1, batch_size=50, random_state=0)
    model.fit(X[:100])  # compiles the kernels
    tracemalloc.start()
    model.fit(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 14 * 50 * 20_000 * 4


def test_grid_search_selects_highest_likelihood():
    """CD has the better pseudo-likelihood, but incorrect mode weights."""
    X = np.random.default_rng(0).permutation(X_TRAIN)
    model = BernoulliRBM(10, n_iter=100, alpha=0, random_state=0)
    search = GridSearchCV(model, {"algorithm": ["cd", "pcd", "jumps"]}, cv=2).fit(X)
    assert search.best_params_ == {"algorithm": "jumps"}
    assert search.best_score_ == pytest.approx(TRUE_LOG_LIKELIHOOD, abs=2.5)


@pytest.mark.parametrize("seed", range(2))
def test_distant_clusters_are_sampled_equally(seed):
    X = np.random.default_rng(seed).normal(size=(400, 2))
    X[:200, 0] += 15
    samples = GaussianRBM(2, random_state=seed).fit(X).sample(2000)
    assert np.mean(samples[:, 0] > 7.5) == pytest.approx(0.5, abs=0.06)


def test_anomaly_auc_matches_single_gaussian_on_heavy_tails():
    rng = np.random.default_rng(0)
    X, is_anomaly = rng.standard_t(4, (1500, 15)), np.arange(1500) < 30
    X[is_anomaly] += 2 * rng.choice([-1, 1], (30, 15))
    actual, baseline = (
        roc_auc_score(is_anomaly, -model.fit(X).score_samples(X))
        for model in (GaussianRBM(64, random_state=0), GaussianMixture())
    )
    assert actual > baseline - 0.01


@pytest.mark.parametrize(
    "shapes",
    [
        [(300, 40, 99), (300, 40, 100)],
        [(300, 49, 30), (300, 50, 30)],
        [(5000, 300, 200), (5001, 300, 200)],
    ],
    ids=["units", "columns", "rows"],
)
@pytest.mark.parametrize("estimator_class", [DBN, DBM, DBNClassifier])
def test_defaults_are_continuous_in_model_and_data_size(estimator_class, shapes):
    X_binary = np.random.default_rng(0).random((5001, 300)) < 0.5
    fast_params = {"n_iter": 1, "random_state": 0}
    fast_params |= {"n_finetune_iter": 1} if estimator_class is DBNClassifier else {}
    first, second = (
        estimator_class((units, units), **fast_params)
        .fit(X_binary[:n, :d], X_binary[:n, 0])
        .training_params_
        for n, d, units in shapes
    )
    assert first.keys() == second.keys()
    for stage, resolved_params in first.items():
        for name, value in resolved_params.items():
            expected = (
                pytest.approx(value, 0.15, 0.01)
                if type(value) in (int, float)
                else value
            )
            assert second[stage][name] == expected, name


@pytest.mark.parametrize("width", [49, 50])
def test_conjunction_is_learned_among_irrelevant_columns(width):
    X = np.random.default_rng(0).random((3000, width)) < 0.5
    y = X[:, :4].all(axis=1)
    model = DBNClassifier((64, 64), random_state=0).fit(X[:2000], y[:2000])
    assert recall_score(y[2000:], model.predict(X[2000:])) > 0.95


def test_binary_columns_do_not_affect_unit_type_inference(digits):
    rng = np.random.default_rng(0)
    for columns, name in [
        (rng.normal(size=(300, 1)), "gaussian"),
        (rng.integers(1, 8, (300, 5)), "gaussian"),
        (digits[0][:300], "bernoulli"),
    ]:
        tables = (np.c_[columns, rng.random((300, n)) < 0.5] for n in (0, 49, 200))
        model = RBMClassifier(1, n_iter=0)
        fits = (model.fit(X, np.arange(300) % 2) for X in tables)
        assert_array_equal([fit.visible_units_[0] for fit in fits], name)


@pytest.mark.parametrize(("max_discrepancy", "fraction"), [(10, 1.0), (-np.inf, 0.5)])
def test_mode_weights_fall_back_to_data_when_ais_is_unreliable(
    monkeypatch, max_discrepancy, fraction
):
    X = np.tile(np.repeat(np.eye(2), 30, axis=1), (100, 1))
    model = BernoulliRBM(30, n_iter=60, random_state=0).fit(X)
    model.intercept_visible_[:30] += 0.3  # the first mode now has all the mass
    monkeypatch.setattr(
        "skdeep._mcmc.initialization._MAX_LOG_Z_DISCREPANCY", max_discrepancy
    )
    assert model.sample(300)[:, :30].mean() == pytest.approx(fraction, abs=0.12)
