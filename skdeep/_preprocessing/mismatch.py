"""Warn about rows whose range differs grossly from that of training."""

import warnings

import numpy as np

from skdeep._preprocessing.arrays import take_spaced_rows
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._typing import Matrix

_SAMPLE_ENTRIES = 20_000
_MIN_ENTRY_COUNT = 8  # fewer entries out of range may be sampling noise


def _describe_mismatch(X: Matrix, encoder: TableEncoder) -> str | None:
    if encoder.expansion or encoder.category_indices or encoder.has_clipped_tails:
        return None  # these encodings expect values beyond their range
    rows = take_spaced_rows(X, 1 + _SAMPLE_ENTRIES // X.shape[1])
    low, high = np.fmin.reduce(rows, axis=None), np.fmax.reduce(rows, axis=None)
    is_fractional = low >= 0 and high <= 1
    if is_fractional and encoder.is_identity:
        return None
    nonzero_count = np.count_nonzero(rows > 0) + np.count_nonzero(rows < 0)
    if nonzero_count < _MIN_ENTRY_COUNT:
        return None
    units = encoder.units
    bottom, top = (
        np.nan_to_num(units.low, neginf=-3),
        np.nan_to_num(units.high, posinf=3),
    )
    margin = np.where(np.isinf(units.low), 2, 1) * (top - bottom)
    is_outside = (
        np.abs((rows - encoder.offset) / encoder.scale - (bottom + top) / 2) > margin
    )
    trained = [encoder.offset + bound * encoder.scale for bound in (bottom, top)]
    if units.is_bounded and trained[0].min() >= 0:
        is_outside |= rows < -0.1
    is_wider = np.count_nonzero(is_outside) > max(
        nonzero_count / 4, _MIN_ENTRY_COUNT - 1
    )
    is_narrower = is_fractional and np.count_nonzero(encoder.scale > 8) > X.shape[1] / 2
    if not (is_wider or is_narrower):
        return None
    return (
        f"X ranges from {float(low):g} to {float(high):g}, but the model was fitted "
        f"on an input range of about {trained[0].min():g} to {trained[1].max():g}. "
        "Scale X as the training data was."
    )


def warn_of_mismatch(X: Matrix, encoder: TableEncoder) -> None:
    if message := _describe_mismatch(X, encoder):
        warnings.warn(message, UserWarning, stacklevel=5)
