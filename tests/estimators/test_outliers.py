"""The outlier detector: row scores, cell scores and thresholds."""

import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score

from skdeep import DBM, DBN, RBM, BernoulliRBM, BoltzmannOutlierDetector, GaussianRBM
from skdeep._base.model import get_fitted_model
from skdeep._preprocessing.binning import fit_ordered_code
from skdeep.outliers import _detector
from skdeep.outliers._scoring import _apply_student_tails


def create_table(row_count, seed):
    """Return orders: the weight depends on the item, and the end follows the start."""
    rng = np.random.default_rng(seed)
    items, starts = rng.integers(0, 3, row_count), rng.integers(0, 1000, row_count)
    return pd.DataFrame(
        {
            "item": np.array(["letter", "parcel", "pallet"])[items],
            "weight": rng.normal(10 + 10 * items, 1),
            "start": starts,
            "end": starts + rng.integers(1, 300, row_count),
            "refund": rng.exponential(1e6, row_count) * (rng.random(row_count) < 0.3),
            "is_paid": rng.integers(0, 2, row_count),
        },
        index=np.arange(row_count) + 100,
    )


def create_detector(estimator=None, **params):
    estimator = estimator or RBM(8, n_iter=2)
    return BoltzmannOutlierDetector(estimator, random_state=0, **params)


@pytest.fixture
def short_training(monkeypatch):
    monkeypatch.setattr(_detector, "_MAX_EPOCH_COUNT", 2)


@pytest.fixture(scope="module")
def detector():
    """The default models, with a shorter run."""
    table = create_table(600, 0)
    table.loc[::20, "weight"] = np.nan
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_detector, "_MAX_EPOCH_COUNT", 30)
        return BoltzmannOutlierDetector(random_state=0).fit(table)


@pytest.fixture(scope="module")
def rows():
    return create_table(100, 1)


@pytest.mark.parametrize(
    ("column", "value"),
    [("weight", 2000.0), ("start", -90_000), ("item", "parcell"), ("is_paid", 100)],
)
def test_corrupted_cell_is_flagged_and_located(detector, rows, column, value):
    corrupted = rows.assign(**{column: value})
    assert np.mean(detector.predict(corrupted) == -1) >= 0.95
    assert np.mean(detector.score_cells(corrupted).idxmin(axis=1) == column) >= 0.95


def test_ordinary_values_in_an_abnormal_combination_score_low(detector, rows):
    clean = detector.score_samples(rows)
    heavy_letters = rows[rows.item == "pallet"].assign(item="letter")
    reversed_dates = rows.assign(start=rows.end.clip(upper=999), end=rows.start)
    for corrupted, columns in (
        (heavy_letters, ["item", "weight"]),
        (reversed_dates, ["start", "end"]),
    ):
        scores = np.append(clean, detector.score_samples(corrupted))
        assert roc_auc_score(np.arange(len(scores)) < len(clean), scores) > 0.9
        assert detector.score_cells(corrupted).idxmin(axis=1).isin(columns).mean() > 0.9


def test_few_new_normal_rows_are_flagged(detector):
    assert np.mean(detector.predict(create_table(500, 2)) == -1) < 0.1


@pytest.mark.parametrize("column", ["weight", "start", "item"])
def test_missing_value_counts_as_a_typical_one(detector, rows, column):
    rows, incomplete = rows[:20], rows[:20].assign(**{column: None})
    changes = detector.score_samples(incomplete) - detector.score_samples(rows)
    assert abs(np.median(changes)) < 0.7
    cells = detector.score_cells(incomplete[:2])
    assert (cells[column] == 0).all()
    assert np.isfinite(cells.to_numpy()).all()


def test_cell_scores_are_labeled_like_the_input(detector, rows):
    cells = detector.score_cells(rows)
    assert cells.index.equals(rows.index)
    assert cells.columns.equals(rows.columns)
    assert np.abs(cells.median()).max() < 0.5
    other = detector.score_cells(pl.from_pandas(rows))
    assert isinstance(other, pl.DataFrame)
    assert other.columns == list(rows)
    np.testing.assert_array_equal(other.to_numpy(), cells.to_numpy())


def test_scores_of_bits_match_enumeration():
    states = np.array(list(itertools.product([0.0, 1.0], repeat=4)))
    detector = create_detector(BernoulliRBM(3, n_iter=3, init_scale=1.0))
    rbm = detector.fit(np.vstack([states, states[:7]])).estimator_
    hidden = np.array(list(itertools.product([0.0, 1.0], repeat=3)))
    logits = states @ rbm.components_.T @ hidden.T + hidden @ rbm.intercept_hidden_
    joint = logsumexp(logits, axis=1) + states @ rbm.intercept_visible_
    flipped = joint[np.arange(16)[:, None] ^ [8, 4, 2, 1]]
    conditionals = joint[:, None] - np.logaddexp(joint[:, None], flipped)
    assert np.ptp(detector.score_samples(states) - joint) < 1e-5
    assert np.ptp(detector.score_cells(states) - conditionals, axis=0).max() < 1e-4


def test_student_tails_match_the_multivariate_t_density():
    model = get_fitted_model(GaussianRBM(2, n_iter=0).fit(np.eye(3)))
    radii = np.sqrt([3.0, 10, 100, 1e4])  # the first is typical in three dimensions
    points = radii[:, None] * [1, 0, 0]
    normal = stats.multivariate_normal(np.zeros(3)).logpdf(points)
    student = stats.multivariate_t(np.zeros(3), df=3).logpdf(points)
    np.testing.assert_allclose(
        _apply_student_tails(model, normal - normal[0]), student - student[0]
    )


def test_resolution_gives_the_mass_of_an_interval():
    values = np.random.default_rng(0).uniform(0, 1e6, 4000)
    code = fit_ordered_code(values, np.zeros((4000, 0), int), 1, 4, True)
    middles = np.mean(code.level_bounds, axis=0)
    masses = np.exp(code.compute_log_jacobian(middles, 0.3)) * code.row_counts / 4000
    np.testing.assert_allclose(masses, 0.3 / np.sqrt(12), rtol=0.15)


@settings(max_examples=2, deadline=None, derandomize=True)
@given(exponent=st.integers(-30, 30).filter(bool), seed=st.integers(0, 100))
def test_scores_ignore_units_and_row_order(exponent, seed):
    table = create_table(80, seed)
    rescaled = table.assign(refund=table.refund * 1e3**exponent / 1e3**15)
    first = create_detector(contamination=0.1).fit(table)
    second = create_detector(contamination=0.1).fit(rescaled[::-1])
    for method in ("decision_function", "score_cells"):
        np.testing.assert_allclose(
            getattr(first, method)(table), getattr(second, method)(rescaled), atol=0.01
        )


def test_automatic_threshold_allows_for_overfitting():
    rng = np.random.default_rng(0)
    train, test = rng.integers(0, 2, (2, 60, 40))
    model = BernoulliRBM(64, n_iter=100, batch_size=60, alpha=0, algorithm="pcd")
    detector = create_detector(model).fit(train)
    low, high = np.quantile(detector.score_samples(train), [0.25, 0.75])
    assert np.mean(detector.score_samples(test) < low - 1.5 * (high - low)) > 0.5
    assert np.mean(detector.predict(test) == -1) < 0.1


@pytest.mark.usefixtures("short_training")
@pytest.mark.parametrize("outlier_count", [5, 20])
def test_automatic_threshold_adapts_to_the_contamination(outlier_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 6))
    X[:outlier_count] = rng.choice([-1, 1], (outlier_count, 6)) * (
        6 + X[:outlier_count]
    )
    is_flagged = BoltzmannOutlierDetector(random_state=0).fit_predict(X) == -1
    assert is_flagged[:outlier_count].all()
    assert is_flagged[outlier_count:].mean() < 0.05


def test_contamination_is_a_fraction_of_the_weight():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    weights = np.exp(np.abs(X[:, 0]))
    detector = create_detector(contamination=0.2).fit(X, sample_weight=weights)
    assert 0.18 < np.average(detector.predict(X) == -1, weights=weights) <= 0.2


@pytest.mark.usefixtures("short_training")
def test_rare_values_survive_the_subsets_of_the_training_rows():
    table = create_table(40, 0).assign(note=np.nan, constant=5.0, label="a", fee=0.0)
    table.loc[100, ["note", "fee", "label", "weight"]] = [1.5, 7.0, "b", 500.0]
    detector = BoltzmannOutlierDetector(random_state=0).fit(table)
    assert np.isfinite(detector.offset_)
    assert detector.score_samples(table).argmin() == 0
    assert np.isfinite(detector.score_cells(table[:2]).to_numpy()).all()


@pytest.mark.usefixtures("short_training")
def test_containers_give_the_same_scores():
    X = np.random.default_rng(0).poisson(1, (30, 3))
    first, *others = (
        BoltzmannOutlierDetector(random_state=0).fit(rows).decision_function(rows)
        for rows in (X, X.tolist(), sparse.csr_array(X), pd.DataFrame(X))
    )
    np.testing.assert_allclose(others, [first] * 3, atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        GaussianRBM(4, n_iter=2),
        DBN((4, 3), n_iter=2),
        DBM((4, 3), n_iter=2, n_pretrain_iter=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_any_model_with_a_likelihood_works(model):
    X = np.random.default_rng(0).normal(size=(60, 3))
    detector, queries = create_detector(model).fit(X), [[0, 0, 0], [0, 1000, 0]]
    assert detector.predict(queries).tolist() == [1, -1]
    assert detector.score_cells(queries)[1].argmin() == 1


def test_model_without_a_likelihood_is_rejected(rows):
    with pytest.raises(ValueError, match="requires objective='likelihood'"):
        create_detector(RBM(objective="multi_prediction")).fit(rows)


@pytest.mark.parametrize("contamination", [0, 0.6, "none"])
def test_invalid_contamination_is_rejected(rows, contamination):
    with pytest.raises(ValueError, match="'contamination' parameter"):
        create_detector(contamination=contamination).fit(rows)


def test_failed_fit_changes_nothing(rows):
    detector = create_detector().fit(rows)
    expected = detector.decision_function(rows)
    with pytest.raises(ValueError, match="only NaN"):
        detector.fit(rows.assign(weight=np.nan))
    np.testing.assert_array_equal(detector.decision_function(rows), expected)


def test_saved_detector_gives_the_same_scores(detector, rows):
    trusted = ["skdeep.BoltzmannOutlierDetector", "skdeep.RBM"]
    for loaded in (
        pickle.loads(pickle.dumps(detector)),
        skops.io.loads(skops.io.dumps(detector), trusted=trusted),
    ):
        for method in ("decision_function", "score_cells"):
            np.testing.assert_array_equal(
                getattr(loaded, method)(rows[:5]), getattr(detector, method)(rows[:5])
            )
