"""Validate a collection of waveforms and convert each to a common layout."""

from collections.abc import Iterable, Iterator, Mapping, Set
from os import PathLike

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

# Allows 7.1 audio. A wider array is more likely a batch or a spectrogram.
_MAX_CHANNELS = 8
_LIST_HINT = "To transform a single recording, wrap it in a list: [waveform]."


def iter_waveforms(X: object) -> Iterator[NDArray]:
    """Yield each waveform as float64 of shape (n_channels, n_samples), lazily."""
    index = -1
    for index, waveform in enumerate(_validate_collection(X)):
        yield _validate_waveform(waveform, f"Waveform {index} of X")
    if index < 0:
        raise ValueError("X is empty: at least one waveform is required.")


def _validate_collection(X: object) -> Iterable[object]:
    if issparse(X):
        raise TypeError("Sparse input is not supported: X must hold dense waveforms.")
    if isinstance(X, str | bytes | Mapping | Set) or not isinstance(X, Iterable):
        raise TypeError(f"X must be a list of waveforms, got {type(X).__name__}.")
    if getattr(X, "ndim", None) != 2:
        return X
    array = np.asarray(X)
    if array.dtype == object and array.shape[1] == 1:
        return array[:, 0]  # a column of waveforms, as ColumnTransformer passes it
    if array.shape[1] <= 2 < len(array):
        raise ValueError(
            f"X has shape {array.shape}, which suggests the channels of one "
            f"recording instead of one recording per row. {_LIST_HINT}"
        )
    if len(array) == 2 and not hasattr(X, "columns"):
        raise ValueError(
            f"X has shape {array.shape}, which is ambiguous: it could be one stereo "
            "recording or two mono recordings. Pass [X] for one, or list(X) for two."
        )
    return array


def _validate_waveform(waveform: object, name: str) -> NDArray:
    if isinstance(waveform, str | bytes | PathLike):
        raise TypeError(
            f"{name} is a {type(waveform).__name__}, not an array of samples. Read "
            "files first, for example with scipy.io.wavfile.read(path)[1]."
        )
    try:
        samples = np.asarray(waveform)
    except ValueError as error:
        raise ValueError(
            f"{name} is a ragged sequence. Pass channels of equal length, without "
            "their sample rate."
        ) from error
    if samples.dtype.kind not in "iuf":
        raise TypeError(
            f"{name} must contain integers or real floats, got "
            f"{type(waveform).__name__} of dtype {samples.dtype}."
        )
    if samples.ndim == 0:
        raise ValueError(f"{name} is the scalar {waveform}. {_LIST_HINT}")
    if samples.size == 0:
        raise ValueError(f"{name} is empty: it has shape {samples.shape}.")
    if samples.ndim > 2 or (samples.ndim == 2 and min(samples.shape) > _MAX_CHANNELS):
        raise ValueError(
            f"{name} has shape {samples.shape}. Expected (n_samples,), or n_samples "
            f"by at most {_MAX_CHANNELS} channels in either order."
        )
    if not np.isfinite(samples).all():
        invalid_value = "NaN" if np.isnan(samples).any() else "infinity"
        raise ValueError(f"{name} contains {invalid_value}.")
    samples = np.atleast_2d(samples)
    # SciPy and soundfile are channels-last; librosa and torchaudio, channels-first.
    channels = samples.T if samples.shape[0] >= samples.shape[1] else samples
    # Unsigned formats encode zero amplitude as the midpoint of their range.
    offset = 2.0 ** (8 * samples.itemsize - 1) if samples.dtype.kind == "u" else 0.0
    return np.ascontiguousarray(channels, dtype=np.float64) - offset
