"""Load a baseline's weights into skdeep models, so that one metric scores both."""

from typing import Any

import numpy as np

from skdeep import DBM, DBN, BernoulliRBM


def _to_numpy(values: Any) -> np.ndarray:
    is_tensor = hasattr(values, "detach")  # NumPy has no bfloat16
    return np.asarray(values.detach().float().cpu() if is_tensor else values)


def build_rbm(weights: Any, visible_bias: Any, hidden_bias: Any) -> BernoulliRBM:
    """Build an RBM from arrays or tensors; ``weights`` is (n_visible, n_hidden)."""
    model = BernoulliRBM(len(hidden_bias))
    model.components_ = _to_numpy(weights).T
    model.intercept_visible_ = _to_numpy(visible_bias)
    model.intercept_hidden_ = _to_numpy(hidden_bias)
    return model


def convert_sklearn_rbm(baseline: Any) -> BernoulliRBM:
    """Build an RBM with the parameters of a fitted scikit-learn RBM."""
    return build_rbm(
        baseline.components_.T, baseline.intercept_visible_, baseline.intercept_hidden_
    )


def build_dbn(layers: list[tuple]) -> DBN:
    """Build a DBN from one tuple of `build_rbm` arguments per layer."""
    rbms = [build_rbm(*layer) for layer in layers]
    model = DBN([rbm.n_components for rbm in rbms])
    model.rbms_ = rbms
    return model


def build_dbm(weights: list, biases: list) -> DBM:
    """Build a DBM from its weights and biases, the visible layer first."""
    model = DBM([len(bias) for bias in biases[1:]])
    model.coefs_ = [_to_numpy(matrix) for matrix in weights]
    model.intercept_visible_, *model.intercepts_ = map(_to_numpy, biases)
    return model
