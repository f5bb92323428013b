"""Normalize waveforms of shape (n_channels, n_samples); remove padding and clicks."""

from math import ceil

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

# A constant run of at least this many samples is padding, regardless of its value.
_MIN_PADDING_LENGTH = 9
# Ends under this fraction of the peak amplitude are padding with dither or ringing.
_SILENCE_THRESHOLD = 10 ** (-55 / 20)
# In seconds. A click is shorter than the guard interval. The context beyond it spans
# one period of mains hum or of the lowest voice, so periodic pulses are not clicks.
_GUARD_DURATION, _CONTEXT_DURATION, _CLICK_MARGIN = 0.01, 0.02, 0.0025
# Minimum ratio of a click's amplitude to that of the context on both sides.
_MIN_CLICK_RATIO = 10 ** (4 / 20)


def clean_waveform(channels: NDArray, sample_rate: float) -> NDArray:
    """Return the standardized, declicked signal, exactly invariant to zero padding."""
    channels = normalize_peak(_strip_padding(channels))
    # Stripped again, because a click inside the padding stops the first pass.
    channels = _strip_padding(_remove_clicks(channels, sample_rate))
    amplitude = np.abs(standardize_waveform(channels)).max(axis=0)
    is_audible = amplitude > _SILENCE_THRESHOLD * amplitude.max()
    return standardize_waveform(crop_to_mask(channels, is_audible))


def standardize_waveform(channels: NDArray) -> NDArray:
    """Remove the scale and the DC offset, which depend on the sample format."""
    channels = normalize_peak(channels)
    # This makes a constant channel exactly zero. Subtracting only the mean would
    # leave rounding errors, which the decibel conversion amplifies to full scale.
    channels = channels - channels[:, :1]
    return channels - channels.mean(axis=1, keepdims=True)


def normalize_peak(values: NDArray) -> NDArray:
    return values / (np.abs(values).max() or 1.0)


def crop_to_mask(channels: NDArray, mask: NDArray) -> NDArray:
    """Crop from the first to the last True in ``mask``; keep all if none is True."""
    return channels[:, mask.argmax() : len(mask) - mask[::-1].argmax()]


def _strip_padding(channels: NDArray) -> NDArray:
    channels = crop_to_mask(channels, channels.any(axis=0))
    is_change = (channels[:, 1:] != channels[:, :-1]).any(axis=0)
    run_indices = np.cumsum(np.append(False, is_change))
    is_constant = np.bincount(run_indices)[run_indices] >= _MIN_PADDING_LENGTH
    return crop_to_mask(channels, channels.any(axis=0) & ~is_constant)


def _remove_clicks(channels: NDArray, sample_rate: float) -> NDArray:
    """Replace samples far outside the range of their context with its midpoint."""
    durations = _GUARD_DURATION, _CONTEXT_DURATION, _CLICK_MARGIN
    guard, context, margin = (ceil(duration * sample_rate) for duration in durations)
    sample_count = channels.shape[1]
    if sample_count < 2 * (guard + context):
        return channels

    def compute_context_max(values: NDArray) -> NDArray:
        offset = guard + context // 2
        padded = np.pad(values, [(0, 0), (offset, offset)], constant_values=-np.inf)
        maxima = maximum_filter1d(padded, context | 1)
        return np.maximum(maxima[:, :sample_count], maxima[:, -sample_count:])

    upper, lower = compute_context_max(channels), -compute_context_max(-channels)
    midpoint, amplitude = (upper + lower) / 2, (upper - lower) / 2
    is_click = np.abs(channels - midpoint) > _MIN_CLICK_RATIO * amplitude
    return np.where(maximum_filter1d(is_click, 2 * margin + 1), midpoint, channels)
