"""Compute mel spectrograms with a fixed number of frames."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.fft import next_fast_len, rfft, rfftfreq
lazy from scipy.signal import get_window  # slow to import

from skdeep.audio._preprocessing import normalize_peak

_MEL_BREAK_FREQUENCY = 700.0
# In decibels below the peak. Without this floor, digital silence is minus infinity.
_DYNAMIC_RANGE = 80.0


def compute_band_edges(n_mels: int, max_frequency: float) -> NDArray:
    """Return ``n_mels + 2`` frequencies in hertz, evenly spaced on the mel scale.

    On HTK's scale, ``2595 log10(1 + f / 700)``, equal steps are equal ratios of
    ``700 + f``. Band ``i`` spans edges ``i`` to ``i + 2`` and peaks at ``i + 1``.
    """
    offset = _MEL_BREAK_FREQUENCY
    return np.geomspace(offset, offset + max_frequency, n_mels + 2) - offset


def compute_fft_length(edges: NDArray, sample_rate: float, window_length: int) -> int:
    """Return an FFT length at which every band contains a frequency bin."""
    min_length = int(np.ceil(sample_rate / (edges[1] - edges[0])))
    return next_fast_len(max(window_length, min_length), real=True)


def build_filter_bank(edges: NDArray, sample_rate: float, n_fft: int) -> NDArray:
    """Return triangular filters of unit area, of shape (n_mels, n_fft // 2 + 1)."""
    frequencies = rfftfreq(n_fft, 1 / sample_rate)
    filters = [
        np.interp(frequencies, vertices, [0, 2 / (vertices[2] - vertices[0]), 0])
        for vertices in sliding_window_view(edges, 3)
    ]
    return np.array(filters)


class MelSpectrogram:
    """Compute mel band powers of waveforms of shape (n_channels, n_samples)."""

    def __init__(self, edges: NDArray, sample_rate: float, duration: float) -> None:
        self.sample_rate = sample_rate
        self.center_frequencies, self.bandwidths = edges[1:-1], edges[2:] - edges[:-2]
        self.window_length = max(round(duration * sample_rate), 1)
        self._window = get_window("hamming", self.window_length)
        self._n_fft = compute_fft_length(edges, sample_rate, self.window_length)
        self._filters = build_filter_bank(edges, sample_rate, self._n_fft)

    def compute_powers(self, channels: NDArray, n_frames: int) -> NDArray:
        """Return ``n_frames`` columns, evenly spaced over the whole waveform."""
        max_start = max(channels.shape[1] - self.window_length, 0)
        starts = (
            np.linspace(0, max_start, n_frames) if n_frames > 1 else [max_start / 2]
        )
        return self.compute_powers_at(channels, np.rint(starts).astype(np.intp))

    def compute_powers_at(self, channels: NDArray, starts: NDArray) -> NDArray:
        """Return one column per start index, zero-padding the input to one window."""
        padding = max(self.window_length - channels.shape[1], 0)
        channels = np.pad(channels, [(0, 0), (padding // 2, padding - padding // 2)])
        frames = sliding_window_view(channels, self.window_length, axis=1)[:, starts]
        spectra = rfft(frames * self._window, self._n_fft)
        # Powers are averaged, because samples of opposite phase would cancel.
        return self._filters @ np.mean(np.abs(spectra) ** 2, axis=0).T


def convert_to_decibels(powers: NDArray) -> NDArray:
    """Return the powers in decibels, shifted to zero mean."""
    with np.errstate(divide="ignore"):
        decibels = np.maximum(10 * np.log10(normalize_peak(powers)), -_DYNAMIC_RANGE)
    return decibels - decibels.mean()
