"""Sample synthetic tables and sequences, and compare them with real data."""

from argparse import Namespace

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder

from benchmarks.command import get_fit_params, print_header, print_row
from benchmarks.measurement import measure_time
from benchmarks.tables import data
from benchmarks.tables.baselines import GaussianCopula, SequentialTrees
from skdeep import RBM
from skdeep.likelihood import log_likelihood

_METHODS = ("RBM", "Gaussian copula", "Sequential trees")
_FOLD_COUNT = 5
_MAX_DISTANCE_ROWS = 4000  # bounds the time of the nearest-neighbor search
_DISTANCE_QUANTILES = {"Median distance": 0.5, "5th percentile distance": 0.05}
_RARE_CLASS_COLUMN = "AUC loss, 6% bad"


def _compute_discriminator_auc(test: pd.DataFrame, synthetic: pd.DataFrame) -> float:
    """Return the cross-validated AUC of trees that classify rows as synthetic."""
    combined = pd.concat([test, synthetic[: len(test)]], ignore_index=True)
    return cross_val_score(
        HistGradientBoostingClassifier(random_state=0),
        data.cast_to_categorical(combined, combined),
        np.arange(len(combined)) >= len(test),
        scoring="roc_auc",
        cv=StratifiedKFold(_FOLD_COUNT, shuffle=True, random_state=0),
    ).mean()


def _compute_test_auc(train: pd.DataFrame, test: pd.DataFrame, target: str) -> float:
    features = train.drop(columns=target)
    X = data.cast_to_categorical(features, features)
    X_test = data.cast_to_categorical(test.drop(columns=target), features)
    positive_label = test[target].max()
    model = HistGradientBoostingClassifier(random_state=0)
    model.fit(X, train[target] == positive_label)
    return roc_auc_score(
        test[target] == positive_label, model.decision_function(X_test)
    )


def _compute_auc_loss(
    train: pd.DataFrame, test: pd.DataFrame, synthetic: pd.DataFrame, target: str
) -> float:
    """Return the test AUC after training on ``train``, minus that on ``synthetic``."""
    real_auc = _compute_test_auc(train, test, target)
    return real_auc - _compute_test_auc(synthetic, test, target)


def _compute_distances(train: pd.DataFrame, rows: pd.DataFrame) -> dict[str, float]:
    """Return quantiles of the distance from ``rows`` to the nearest training row."""
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    scaler = make_pipeline(SimpleImputer(add_indicator=True), MinMaxScaler())
    encoder = make_column_transformer(
        (one_hot, data.get_text_columns(train)), remainder=scaler
    )
    encoded_train = encoder.fit_transform(train).astype(np.float32)
    encoded = encoder.transform(rows[:_MAX_DISTANCE_ROWS]).astype(np.float32)
    distances = pairwise_distances_argmin_min(encoded, encoded_train)[1]
    return {
        name: float(np.quantile(distances, quantile))
        for name, quantile in _DISTANCE_QUANTILES.items()
    }


def compute_synthesis_metrics(
    train: pd.DataFrame, test: pd.DataFrame, synthetic: pd.DataFrame, target: str
) -> dict[str, float]:
    """Return the fidelity, utility and novelty of ``synthetic``, by column heading."""
    return {
        "Discriminator AUC": _compute_discriminator_auc(test, synthetic),
        "AUC loss": _compute_auc_loss(train, test, synthetic, target),
        **_compute_distances(train, synthetic),
    }


def _synthesize_table(
    options: Namespace, method: str, train: pd.DataFrame
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return ``len(train)`` synthetic rows, and the seconds to fit and to sample."""
    model, sample_params = {
        "RBM": (RBM(**get_fit_params(options, "n_iter")), {"missing_values": True}),
        "Gaussian copula": (GaussianCopula(), {}),
        "Sequential trees": (SequentialTrees(), {}),
    }[method]
    fit = measure_time(model.fit, train)
    sampling = measure_time(lambda: model.sample(len(train), **sample_params))
    seconds = {"Fit, seconds": fit.seconds, "Sample, seconds": sampling.seconds}
    return sampling.result, seconds


def _compute_rare_class_loss(options: Namespace, method: str) -> float:
    train, test = data.load_imbalanced_credit(options, np.random.default_rng(0))
    synthetic, _ = _synthesize_table(options, method, train)
    return _compute_auc_loss(train, test, synthetic, data.TARGETS["credit"])


def _print_metrics(label: str, metrics: dict[str, float], columns: list[str]) -> None:
    cells = {
        name: f"{value:.2f}" if name.endswith("seconds") else f"{value:.4f}"
        for name, value in metrics.items()
    }
    print_row(label, *(cells.get(name, "") for name in columns))


def compare_synthesizers(options: Namespace) -> None:
    """Print each method's metrics on synthetic tables of the training set's size."""
    for name in ("adult", "credit", "shoppers"):
        train, test = data.load_table(options, name)
        rare_class_columns = [_RARE_CLASS_COLUMN] if name == "credit" else []
        columns = [
            *("Discriminator AUC", "AUC loss", *rare_class_columns),
            *(*_DISTANCE_QUANTILES, "Fit, seconds", "Sample, seconds"),
        ]
        print_header(
            f"Synthetic {name} rows. The discriminator separates them from test rows "
            "(0.5 is ideal). AUC loss is the decrease in test AUC of trees trained on "
            "them instead of real rows. Distances are to the nearest training row.",
            "Method",
            *columns,
        )
        for method in _METHODS:
            synthetic, metrics = _synthesize_table(options, method, train)
            target = data.TARGETS[name]
            metrics |= compute_synthesis_metrics(train, test, synthetic, target)
            if rare_class_columns:
                metrics[_RARE_CLASS_COLUMN] = _compute_rare_class_loss(options, method)
            _print_metrics(method, metrics, columns)
        _print_metrics("Test rows", _compute_distances(train, test), columns)


def _compute_pair_covariances(
    letters: np.ndarray, alphabet: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """Return the covariance of each pair of letters at two different sites."""
    one_hot = (letters[:, :, None] == alphabet).reshape(len(letters), -1)
    sites = np.repeat(np.arange(letters.shape[1]), len(alphabet))
    return np.cov(one_hot.T, aweights=weights)[sites[:, None] < sites]


def evaluate_sequence_samples(options: Namespace) -> None:
    """Print each alignment's log-likelihood and its samples' covariance agreement."""
    print_header(
        "The last two columns correlate pair covariances with the training rows'.",
        *("Alignment", "Test log-likelihood per site", "Seconds"),
        *("Samples", "Test rows"),
    )
    for name in ("protein_lattice", "rna_rf00379"):
        train, test, weights, test_weights = data.load_alignment(options, name)
        model = RBM(**get_fit_params(options, "n_iter"))
        seconds = measure_time(model.fit, train, None, weights).seconds
        n_steps, n_samples = (20, 50) if options.quick else (5000, 5000)
        scores = log_likelihood(model, test, n_steps=n_steps, random_state=0)
        score, alphabet = np.average(scores, weights=test_weights), np.unique(train)
        train_covariances = _compute_pair_covariances(train, alphabet, weights)
        candidates = (model.sample(n_samples), None), (test, test_weights)
        correlations = (
            np.corrcoef(
                train_covariances,
                _compute_pair_covariances(rows, alphabet, row_weights),
            )[0, 1]
            for rows, row_weights in candidates
        )
        cells = (f"{correlation:.3f}" for correlation in correlations)
        print_row(name, f"{score / train.shape[1]:.3f}", f"{seconds:.0f}", *cells)
