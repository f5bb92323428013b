"""Detect the endpoints of a word, and subtract stationary noise from its spectrum."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve, convolve1d, median_filter, uniform_filter1d

from skdeep.audio._preprocessing import (
    clean_waveform,
    crop_to_mask,
    standardize_waveform,
)
from skdeep.audio._spectrogram import MelSpectrogram

# The median filter smooths noise and removes transients without moving endpoints.
_HOPS_PER_WINDOW, _MEDIAN_LENGTH = 4, 11
_WINDOW_MEAN_KERNEL = np.array([1, 2, 2, 2, 1]) / 8
# Quantiles of a band's power over time. The noise floor is the 0.1 quantile.
_NOISE_QUANTILES = 0, 0.05, 0.1, 0.2
# Bound on the 0.2 quantile over the 0.05 quantile; about 1.3 in stationary noise.
_MAX_STATIONARY_RATIO = 1.6
# Multiples of the noise floor: one that noise rarely exceeds, and one above its mean.
_DETECTION_FACTOR, _SUBTRACTION_FACTOR = 5.0, 2.0
# In hertz. Lower bands contain rumble, which is too nonstationary to subtract.
_MIN_SPEECH_FREQUENCY = 100.0
_ENDPOINT_THRESHOLD = 0.02  # as a fraction of the peak power (-17 dB)
_ENDPOINT_MARGIN = 0.02  # in seconds; retains part of a weak consonant at each end
_MAX_PAUSE_DURATION = 0.25  # in seconds; longer than the closure of a stop consonant
# A segment beyond such a pause is kept only with this fraction of the top weight.
_MIN_SEGMENT_WEIGHT = 1 / 3
# Subtraction attenuates noise by at most 10 dB, and to no less than 40 dB under the
# peak, so that low-noise recordings are unchanged.
_MIN_GAIN, _RESIDUAL_NOISE_RATIO = 0.1, 1e-4


def compute_word_powers(
    channels: NDArray,
    spectrogram: MelSpectrogram,
    n_frames: int,
    trim_db: float | str | None,
) -> NDArray:
    """Return the mel band powers of the segment that ``trim_db`` selects."""
    if isinstance(trim_db, str):
        word, noise = detect_word(channels, spectrogram)
        powers = spectrogram.compute_powers(word, n_frames)
        return powers if noise is None else _subtract_noise(powers, noise)
    word = standardize_waveform(channels)
    if trim_db is not None:
        power = uniform_filter1d(np.mean(word**2, axis=0), spectrogram.window_length)
        word = crop_to_mask(word, power >= power.max() * 10 ** (-trim_db / 10))
    return spectrogram.compute_powers(word, n_frames)


def detect_word(
    channels: NDArray, spectrogram: MelSpectrogram
) -> tuple[NDArray, NDArray | None]:
    """Return the word's samples, and a column of noise powers if it is stationary."""
    sample_rate = spectrogram.sample_rate
    channels = clean_waveform(channels, sample_rate)
    powers, boundaries = _compute_smoothed_powers(channels, spectrogram)
    noise_floor, is_stationary = _estimate_noise_floor(powers)
    is_speech_band = spectrogram.center_frequencies > _MIN_SPEECH_FREQUENCY
    bandwidths = spectrogram.bandwidths * is_speech_band
    excess = bandwidths @ np.maximum(powers - _DETECTION_FACTOR * noise_floor, 0)
    if excess.max() <= bandwidths @ noise_floor[:, 0]:
        # No frame exceeds the noise floor, so the stationary signal is the word.
        return channels, None
    start, stop = _find_endpoints(excess, boundaries, _MAX_PAUSE_DURATION * sample_rate)
    margin = round(_ENDPOINT_MARGIN * sample_rate)
    word = channels[:, max(start - margin, 0) : stop + margin]
    noise = _SUBTRACTION_FACTOR * noise_floor if is_stationary else None
    return word - word.mean(axis=1, keepdims=True), noise


def _compute_smoothed_powers(
    channels: NDArray, spectrogram: MelSpectrogram
) -> tuple[NDArray, NDArray]:
    """Return smoothed band powers, and the sample indices of the frame boundaries."""
    sample_count, length = channels.shape[1], spectrogram.window_length
    hop, max_start = max(length // _HOPS_PER_WINDOW, 1), max(sample_count - length, 0)
    # Aligning the frames with the peak makes them independent of leading silence.
    peak_index = np.abs(channels).max(axis=0).argmax()
    starts = np.arange(min(peak_index % hop, max_start), max_start + 1, hop)
    powers = spectrogram.compute_powers_at(channels, starts)
    # Averaging over one window length removes the dependence on the phase of hum.
    powers = convolve1d(powers, _WINDOW_MEAN_KERNEL)
    boundaries = np.r_[0, starts[1:] + (length - hop) // 2, sample_count]
    return median_filter(powers, _MEDIAN_LENGTH, mode="mirror", axes=1), boundaries


def _estimate_noise_floor(powers: NDArray) -> tuple[NDArray, bool]:
    """Return a column of noise floors, and whether most bands are stationary.

    Without noise, the low quantiles are the word's own decay, so the minimum is used.
    """
    minimum, lower, floor, upper = np.quantile(powers, _NOISE_QUANTILES, 1)[..., None]
    is_stationary = bool(np.mean(upper < _MAX_STATIONARY_RATIO * lower) > 0.5)
    return floor if is_stationary else minimum, is_stationary


def _find_endpoints(
    power: NDArray, boundaries: NDArray, max_pause_length: float
) -> tuple[int, int]:
    """Return the word's start and stop indices, excluding weak, distant segments."""
    power = power / power.max()
    active_frames = np.flatnonzero(power > _ENDPOINT_THRESHOLD)
    is_pause = np.diff(boundaries[active_frames]) > max_pause_length
    segments = np.split(active_frames, np.flatnonzero(is_pause) + 1)
    # With summed log powers, a long word outweighs a short, louder transient.
    weights = np.array([np.log(power[s] / _ENDPOINT_THRESHOLD).sum() for s in segments])
    first, last = np.flatnonzero(weights >= _MIN_SEGMENT_WEIGHT * weights.max())[
        [0, -1]
    ]
    return boundaries[segments[first][0]], boundaries[segments[last][-1] + 1]


def _subtract_noise(powers: NDArray, noise: NDArray) -> NDArray:
    """Apply spectral subtraction, with a gain smoothed over time and frequency."""
    tiny = np.finfo(np.float32).tiny
    noise = noise + tiny
    snr = convolve(powers / noise, np.full((3, 3), 1 / 9)) + tiny
    gain = np.maximum(1 - 1 / snr, _RESIDUAL_NOISE_RATIO * powers.max() / noise)
    return powers * np.clip(gain, _MIN_GAIN, 1)
