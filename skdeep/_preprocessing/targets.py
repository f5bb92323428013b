"""Validate targets, in which the value of ``unlabeled`` marks a missing one."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from skdeep._validation import NONE, Constraint

type Marker = float | str | None

MARKER = Constraint(lambda value: isinstance(value, Real | str), "a number, a string")
MARKER |= NONE


def require_targets(estimator: object, y: ArrayLike | None) -> ArrayLike:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    return y


def find_unlabeled(y: np.ndarray, marker: Marker) -> np.ndarray:
    """Return the mask of the entries of ``y`` that equal ``marker``."""
    if marker is None:
        return np.zeros(y.shape, bool)
    if y.dtype.kind in "biuf" and not isinstance(marker, str):
        return np.isnan(y) if marker != marker else y == marker
    # In ["cat", -1], or in a column read from a file, the marker has become a string.
    strings = y.astype(str)
    if marker == marker:
        numbers = [isinstance(value, Real) and value == marker for value in y.ravel()]
        return (strings == str(marker)) | np.reshape(numbers, y.shape)
    if y.dtype != object:
        return strings == "nan"
    is_string = np.reshape([isinstance(value, str) for value in y.ravel()], y.shape)
    return np.isin(strings, ["nan", "None", "<NA>"]) & ~is_string


def check_any_labeled(is_labeled: ArrayLike, marker: Marker) -> None:
    if not np.any(is_labeled):
        raise ValueError(f"y has no labeled row: every target is unlabeled={marker!r}.")


def check_finite_targets(targets: np.ndarray) -> None:
    if targets.dtype.kind in "fO" and find_unlabeled(targets, np.nan).any():
        raise ValueError(
            "Input y contains NaN. For rows whose labels are missing, set "
            "unlabeled=numpy.nan."
        )
    assert_all_finite(targets, input_name="y")


def check_class_labels(y: ArrayLike, marker: Marker) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of the labeled rows, and their labels."""
    column = column_or_1d(y, warn=True)
    is_labeled = ~find_unlabeled(column, marker)
    labels = column[is_labeled]
    if len(labels):
        check_finite_targets(labels)
        # Numbers have the object dtype if the marker is not a number.
        if labels.dtype == object and not any(isinstance(v, str) for v in labels):
            labels = np.array([*labels])
        check_classification_targets(labels)
    return is_labeled, labels
