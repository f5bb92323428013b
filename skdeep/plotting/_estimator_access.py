"""Read the inputs of the Displays from fitted models and analyzers."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skdeep._validation import one_of
from skdeep.analysis import LayerwiseKernelAnalyzer


def get_fitted_attribute(estimator: object, *names: str) -> Any:
    """Return the first of the attributes or methods ``names`` that is defined."""
    for name in names:
        if hasattr(estimator, name):
            return getattr(estimator, name)
    if isinstance(estimator, BaseEstimator):
        check_is_fitted(estimator)
    raise TypeError(
        f"estimator must be a fitted model with {' or '.join(names)}, which "
        f"{type(estimator).__name__} lacks. For a Pipeline or a hyperparameter "
        "search, pass the inner estimator."
    )


def get_layer_weights(estimator: object) -> list[NDArray]:
    """Return each layer's (n_inputs, n_outputs) weight matrix, in layer order."""
    weights = get_fitted_attribute(estimator, "coefs_", "components_")
    if hasattr(estimator, "coefs_"):
        return [np.asarray(matrix) for matrix in weights]
    return [np.asarray(weights).T]


def resolve_analyzer(
    estimator: object, X: ArrayLike | None, y: ArrayLike | None
) -> Any:
    """Return ``estimator`` if it is a fitted analyzer, or else analyze it on ``X``."""
    if isinstance(estimator, LayerwiseKernelAnalyzer):
        check_is_fitted(estimator)
    if hasattr(estimator, "layer_names_"):
        return estimator
    if X is None:
        raise ValueError(
            "estimator must be a fitted LayerwiseKernelAnalyzer, or a fitted model "
            f"passed with X. Got {type(estimator).__name__} without X."
        )
    # A fixed seed scores all the models of one plot on the same subsample.
    return LayerwiseKernelAnalyzer.from_estimator(estimator, X, y, random_state=0)


def resolve_error_kind(kind: str, analyzers: Collection[Any]) -> str:
    """Resolve ``kind`` to an error that every analyzer has computed."""
    required_inputs = {"prediction": "y", "reconstruction": "X"}
    one_of("auto", *required_inputs).check("kind", kind)
    candidates = list(required_inputs) if kind == "auto" else [kind]
    for name in candidates:
        if all(getattr(analyzer, f"{name}_auc_") is not None for analyzer in analyzers):
            return name
    raise ValueError(
        f"kind={kind!r} requires {candidates[0]} errors, but the analyzer was fitted "
        f"without {required_inputs[candidates[0]]}."
    )
