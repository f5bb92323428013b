"""Train the paper's models for one seed, and compute the data of its figures."""

from argparse import Namespace
from collections import Counter
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import uniform_filter

from benchmarks import datasets
from skdeep import DBM, DBN, DBMFeedForward, LayerwiseKernelAnalyzer
from skdeep.audio import MelWordFeaturizer
from skdeep.plotting import CovarianceDisplay, FilterDisplay

RunResult = dict[str, Any]

DATASET_NAMES = ["characters", "spoken words"]
ERROR_KINDS = ["prediction", "reconstruction"]
WINDOW_SIZE = 7  # side length, in pixels, of the window that defines locality

# The paper's rate and penalty apply to the gradient summed over a batch of 25.
_PAPER_PARAMS: dict[str, Any] = {
    "algorithm": "pcd",
    "n_gibbs_steps": 1,
    "n_chains": 25,
    "center": "tanh",
    "init_scale": 0,
    "learning_rate": 25e-5,
    "alpha": 0.04 / 25,
    "penalty": "l2",
    "batch_size": 25,
    "learning_rate_schedule": "constant",
    "sample_visible": "chains",
    "damping": None,
    "sparsity_target": None,
    "early_stopping": False,
}


def load_dataset(
    directory: datasets.DataDirectory, dataset: str, n_rows: int
) -> tuple[np.ndarray, ...]:
    """Return shuffled binary images of 28 x 28, and their labels."""
    if dataset == "characters":
        X, y = datasets.load_characters(directory)
        return (X[:n_rows] > 127).astype(np.float32), y[:n_rows]
    waveforms, y, _, sample_rate = datasets.load_spoken_digits(directory)
    indices = np.random.default_rng(0).permutation(len(y))[:n_rows]
    X = MelWordFeaturizer(sample_rate).fit_transform([waveforms[i] for i in indices])
    return X.astype(np.float32), y[indices]


def _train_models(
    options: Namespace, recipe: str, X: np.ndarray, seed: int
) -> dict[str, Any]:
    params = _PAPER_PARAMS | {"n_iter": options.epochs} if recipe == "recipe" else {}
    params = params | {"random_state": seed}
    if options.quick:
        params["n_iter"] = 20
    n_pretrain_iter = 0 if recipe == "recipe" else "auto"
    dbm = DBM([options.units] * 2, n_pretrain_iter=n_pretrain_iter, **params).fit(X)
    dbn = DBN([options.units] * 4, **params).fit(X)
    return {"DBM": dbm, "DBM-FF": DBMFeedForward.from_dbm(dbm), "DBN": dbn}


def _format_epoch_counts(model: DBM | DBN) -> str:
    stages = Counter(model.history_["layer"])
    return ", ".join(f"{stage}: {count}" for stage, count in stages.items())


def compute_locality(filters: np.ndarray) -> float:
    """Return the mean fraction of a filter's energy in its highest-energy window."""
    energy = filters**2
    windows = WINDOW_SIZE**2 * uniform_filter(
        energy, WINDOW_SIZE, mode="constant", axes=(1, 2)
    )
    return float(np.mean(windows.max(axis=(1, 2)) / energy.sum(axis=(1, 2))))


def _analyze_layers(models: dict[str, Any], X: np.ndarray, y: np.ndarray) -> RunResult:
    """Return each model's curves and areas; their common input is scored once."""
    layers: list[np.ndarray] = []
    layer_indices = {}
    for name, model in models.items():
        hidden = model.transform_layers(X)
        first_index = len(layers) + 1
        layer_indices[name] = [0, *range(first_index, first_index + len(hidden))]
        layers += hidden
    analyzer = LayerwiseKernelAnalyzer.from_layers(layers, y, X=X, max_samples=None)
    return {
        f"{kind} {key}": {
            name: getattr(analyzer, f"{kind}_{attribute}_")[rows]
            for name, rows in layer_indices.items()
        }
        for kind in ERROR_KINDS
        for key, attribute in [("curves", "errors"), ("areas", "auc")]
    }


def run_experiment(
    options: Namespace, recipe: str, dataset: str, seed: int
) -> RunResult:
    """Train and analyze the models of one recipe, data set and seed."""
    X, y = load_dataset(options.data, dataset, options.rows)
    models = _train_models(options, recipe, X, seed)
    subset = slice(options.analyzed_rows)
    result = _analyze_layers(models, X[subset], y[subset])
    result |= {"recipe": recipe, "data": dataset, "seed": seed}
    result["examples"] = X[:20].copy()
    result["setting"] = (
        f"{len(X)} training rows, {len(X[subset])} of them analyzed, "
        f"{options.units} units per layer. Epochs by layer under seed {seed}: "
        f"DBM ({_format_epoch_counts(models['DBM'])}), "
        f"DBN ({_format_epoch_counts(models['DBN'])})"
    )
    result |= {"filters": {}, "locality": {}, "correlation": {}}
    for name in ("DBM", "DBN"):
        model, (left, right) = models[name], Figure().subplots(1, 2)
        filters = FilterDisplay.from_estimator(model, n_filters=400, ax=left).filters
        result["filters"][name] = [layer[:8] for layer in filters]
        result["locality"][name] = np.array(list(map(compute_locality, filters)))
        result["correlation"][name] = CovarianceDisplay.from_estimator(
            model, X, normalize=True, ax=right
        ).covariance
    return result
