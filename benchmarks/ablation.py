"""Remove or change one mechanism of the default training at a time.

A mechanism is worth its code only if its row differs from the default by more than the
seeds do.
"""

from argparse import Namespace
from contextlib import ExitStack
from copy import replace
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn.model_selection import train_test_split

from benchmarks import command, datasets
from benchmarks.default_fit import Split, compute_error
from skdeep import DBM, BernoulliRBM
from skdeep._training.defaults import TUNED
from skdeep.likelihood import log_likelihood

# A key with a dot is a private constant to patch; any other key is a parameter.
type Variant = dict[str, Any]

_TRAINING = "skdeep._training"
_SEEDS: dict[str, Variant] = {
    f"Default, seed {seed}": {"random_state": seed} for seed in range(3)
}


def _override_constants(**constants: float) -> Variant:
    return {f"{_TRAINING}.defaults.TUNED": replace(TUNED, **constants)}


_RBM_VARIANTS = _SEEDS | {
    "No averaging": {f"{_TRAINING}.averaging.MEMORY_FRACTION": 1e-9},
    "No rate decay": {f"{_TRAINING}.learning_rate.DECAY_UPDATE_COUNT": 1e12},
    "Half the rate": _override_constants(bounded_rate=TUNED.bounded_rate / 2),
    "Twice the rate": _override_constants(bounded_rate=TUNED.bounded_rate * 2),
    "No preconditioning": {"damping": None},
    "No mode jumping": {"algorithm": "pcd"},
    "Exact jumps only": {f"{_TRAINING}.chains.LOCAL_CHAIN_FRACTION": 0.0},
    "Approximate jumps only": {f"{_TRAINING}.chains.LOCAL_CHAIN_FRACTION": 1.0},
    "Half the jumps": {f"{_TRAINING}.chains.JUMP_INTERVAL": 8},
    "No penalty": {"alpha": 0.0},
    "L2 penalty": {"penalty": "l2"},
    "No sparsity": {"sparsity_target": None},
    "Slow hidden offsets": {f"{_TRAINING}.likelihood_learner.HIDDEN_MEAN_RATE": 0.01},
    "One epoch of refitting": {f"{_TRAINING}.schedule.REFIT_FRACTION": 1e-9},
    "One trial": {"n_trials": 1},
}
_DBM_VARIANTS = _SEEDS | {
    "Zero code weight": {f"{_TRAINING}.fixed_code_learner.CODE_WEIGHT": 0.0},
    "Clamped codes": {f"{_TRAINING}.fixed_code_learner.CODE_WEIGHT": 1.0},
    "Unscaled upper weights": {"skdeep.dbm._pretraining.UPPER_WEIGHT_SCALE": 1},
    "No pretraining": {"n_pretrain_iter": 0},
}


def _load_splits(options: Namespace) -> tuple[Split, Split]:
    """Return the binary alphadigits, and grayscale MNIST pooled to 14 x 14 pixels."""
    X, y = datasets.load_alphadigits(options.data)
    X, X_test, y, y_test = train_test_split(X, y, train_size=1000, random_state=0)
    images, labels, _, _ = datasets.load_mnist(options.data)
    pooled = images[:4000].reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)) / 255
    pooled = pooled.reshape(4000, -1)
    fractional = pooled[:1000], labels[:1000], pooled[1000:], labels[1000:4000]
    return (X, y, X_test, y_test), fractional


def _fit_variant(cls: type, variant: Variant, X: np.ndarray, options: Namespace) -> Any:
    params = command.get_fit_params(options, "n_iter")
    with ExitStack() as stack:
        for name, value in variant.items():
            if "." in name:
                stack.enter_context(patch(name, value))
            else:
                params[name] = value
        return cls(**params).fit(X)


def _compute_likelihood(model: Any, X: np.ndarray) -> float:
    return log_likelihood(model, X, n_steps=500, random_state=0).mean()


def ablate_rbm(options: Namespace) -> None:
    """Print the likelihood and the features' error for each variant of the RBM."""
    splits = _load_splits(options)
    tables = (
        datasets.load_binary_table(options.data, "baudio"),
        datasets.make_prototypes(),
    )
    command.print_header(
        "BernoulliRBM: test log-likelihoods, and test errors in percent.",
        *("Variant", "baudio", "Prototypes", "Alphadigits"),
        *("Alphadigits, error", "MNIST 14 x 14, error"),
    )
    for name, variant in _RBM_VARIANTS.items():
        values = [
            _compute_likelihood(_fit_variant(BernoulliRBM, variant, X, options), X_test)
            for X, X_test in tables
        ]
        models = [_fit_variant(BernoulliRBM, variant, X, options) for X, *_ in splits]
        values.append(_compute_likelihood(models[0], splits[0][2]))
        values += [
            compute_error(model.transform, split)
            for model, split in zip(models, splits, strict=True)
        ]
        command.print_row(name, *(f"{value:.2f}" for value in values))


def ablate_dbm(options: Namespace) -> None:
    """Print the bound and the top layer's error for each variant of the DBM."""
    split, _ = _load_splits(options)
    command.print_header(
        "DBM on the alphadigits.", "Variant", "Bound", "Error in percent"
    )
    for name, variant in _DBM_VARIANTS.items():
        model = _fit_variant(DBM, variant, split[0], options)
        values = (
            _compute_likelihood(model, split[2]),
            compute_error(model.transform, split),
        )
        command.print_row(name, *(f"{value:.2f}" for value in values))


if __name__ == "__main__":
    command.run_benchmark(__doc__, {"rbm": ablate_rbm, "dbm": ablate_dbm})
