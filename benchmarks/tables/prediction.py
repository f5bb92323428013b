"""Compare predictions on raw tables with a linear model and gradient boosting."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.command import get_fit_params, print_header, print_row
from benchmarks.tables import data
from skdeep import DBNClassifier, DBNRegressor, RBMClassifier

_REGRESSION_TARGETS = {
    "penguins": "body_mass_g",
    "credit": "Price",
    "breast cancer": "mean texture",
}

type Task = tuple[str, pd.DataFrame, pd.DataFrame, str]  # name, train, test, target


def iter_tasks(options: Namespace) -> Iterator[Task]:
    """Yield each table's task, an imbalanced and a noisy one, and three regressions."""
    for name in data.PREDICTION_TABLES:
        yield name, *data.load_table(options, name), data.TARGETS[name]
    rng = np.random.default_rng(0)
    yield "credit, 6% bad", *data.load_imbalanced_credit(options, rng), "Status"
    noisy = (
        rows.assign(target=(rows.target == "1") ^ (rng.random(len(rows)) < 0.2))
        for rows in data.load_table(options, "breast cancer")
    )
    yield "breast cancer, 20% of labels flipped", *noisy, "target"
    for name, target in _REGRESSION_TARGETS.items():
        observed = (
            rows.dropna(subset=target) for rows in data.load_table(options, name)
        )
        yield f"{name}: {target}", *observed, target


def _add_preprocessing(model: Any, X: pd.DataFrame) -> Any:
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    numeric_pipeline = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (one_hot, data.get_text_columns(X)), remainder=numeric_pipeline
    )
    return make_pipeline(columns, model)


def _format_test_loss(
    model: Any, train: pd.DataFrame, test: pd.DataFrame, target: str
) -> str:
    X, X_test = train.drop(columns=target), test.drop(columns=target)
    if "Boosting" in type(model).__name__:
        X, X_test = data.cast_to_categorical(X, X), data.cast_to_categorical(X_test, X)
    model.fit(X, train[target])
    if hasattr(model, "predict_proba"):
        probabilities = model.predict_proba(X_test)
        return f"{log_loss(test[target], probabilities, labels=model.classes_):.4f}"
    squared_errors = (model.predict(X_test) - test[target]) ** 2
    return f"{squared_errors.mean() / test[target].var():.4f}"


def compare_predictors(options: Namespace) -> None:
    """Print the test loss of each model on each task."""
    print_header(
        "Log loss, or squared error over the target's variance.",
        *("Task", "DBN", "RBMClassifier", "Linear", "Trees"),
    )
    network_params = get_fit_params(options, "n_iter", "n_finetune_iter")
    for name, train, test, target in iter_tasks(options):
        X = train.drop(columns=target)
        models = [
            DBNClassifier(**network_params),
            RBMClassifier(**get_fit_params(options, "n_iter")),
            _add_preprocessing(LogisticRegression(max_iter=1000), X),
            HistGradientBoostingClassifier(**data.BOOSTING_PARAMS),
        ]
        if target in _REGRESSION_TARGETS.values():
            linear_model = _add_preprocessing(RidgeCV(np.logspace(-3, 3, 13)), X)
            models = [
                DBNRegressor(**network_params),
                None,
                linear_model,
                HistGradientBoostingRegressor(**data.BOOSTING_PARAMS),
            ]
        losses = (
            "" if model is None else _format_test_loss(model, train, test, target)
            for model in models
        )
        print_row(name, *losses)
