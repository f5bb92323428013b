"""Describe as graphs the scikit-learn steps that commonly surround a model."""

from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from skdeep.export._graph import Value
from skdeep.export._models import CLASSIFIER_METHODS, normalize_logits

METHODS: frozendict[type, tuple[str, ...]] = frozendict(
    dict.fromkeys([MinMaxScaler, StandardScaler], ("transform",))
    | dict.fromkeys([LinearRegression, Ridge], ("predict",))
    | {LogisticRegression: CLASSIFIER_METHODS}
)


def describe_method(estimator: Any, method: str, X: Value) -> Value:
    """Append to the graph of ``X`` the nodes of one of the estimator's `METHODS`."""
    graph, X = X.graph, X.cast(X.graph.dtype)
    if isinstance(estimator, MinMaxScaler):
        X = X * estimator.scale_ + estimator.min_
        return X.clip(*estimator.feature_range) if estimator.clip else X
    if isinstance(estimator, StandardScaler):
        X = X - estimator.mean_ if estimator.with_mean else X
        return X / estimator.scale_ if estimator.with_std else X
    coef = graph.add_parameter("coef", np.transpose(estimator.coef_))
    output = X @ coef + graph.add_parameter("intercept", estimator.intercept_)
    if method == "predict":
        return output
    # With two classes, the only logit is that of the second.
    return normalize_logits(
        output * [0, 1] if len(estimator.coef_) == 1 else output, method
    )
