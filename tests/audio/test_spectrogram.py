"""The mel filter bank and the decibel levels, with librosa as the reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import spectrogram

from skdeep.audio import MelWordFeaturizer
from skdeep.audio._spectrogram import (
    build_filter_bank,
    compute_band_edges,
    compute_fft_length,
)


@pytest.mark.parametrize(
    ("sample_rate", "n_mels", "max_frequency"),
    [(8000, 28, 4000), (16000, 28, 8000), (44100, 28, 8000), (22050, 128, 11025)],
)
def test_filter_bank_matches_librosa(sample_rate, n_mels, max_frequency):
    filters = pytest.importorskip("librosa.filters")
    edges = compute_band_edges(n_mels, max_frequency)
    n_fft = compute_fft_length(edges, sample_rate, round(0.02 * sample_rate))
    expected = filters.mel(
        sr=sample_rate,
        n_fft=n_fft,
        n_mels=n_mels,
        fmax=max_frequency,
        htk=True,
        dtype=np.float64,
    )
    assert_allclose(build_filter_bank(edges, sample_rate, n_fft), expected, atol=1e-12)


def test_levels_match_scipy_spectrogram_with_librosa_filters():
    filters = pytest.importorskip("librosa.filters")
    # The word is exactly 28 windows long, so the hop equals the window length.
    word = np.random.default_rng(0).normal(size=28 * 320).cumsum()
    *_, power = spectrogram(word - word.mean(), 16000, "hamming", 320, 0, detrend=False)
    filter_bank = filters.mel(sr=16000, n_fft=320, n_mels=28, htk=True)
    expected = 10 * np.log10(filter_bank @ power)
    levels = MelWordFeaturizer(16000, trim_db=None).fit([word]).mean_
    assert_allclose(levels.reshape(28, 28), expected - expected.mean(), atol=1e-4)


@pytest.mark.parametrize("sample_rate", [1, 100, 8000, 11025.5, 192000])
@pytest.mark.parametrize("n_mels", [1, 28, 256])
def test_every_band_contains_a_frequency_bin(sample_rate, n_mels):
    edges = compute_band_edges(n_mels, sample_rate / 2)
    filter_bank = build_filter_bank(
        edges, sample_rate, compute_fft_length(edges, sample_rate, 1)
    )
    assert (filter_bank.max(axis=1) > 0).all()


@pytest.mark.parametrize("sample_rate", [8000, 22050, 48000])
def test_tones_peak_in_expected_bands_and_frames(sample_rate):
    time = np.arange(sample_rate // 4) / sample_rate
    word = np.sin(2 * np.pi * np.concatenate([500 * time, 3000 * time]))
    featurizer = MelWordFeaturizer(sample_rate, 40, 10).fit([word])
    distances = abs(featurizer.band_frequencies_[:, None] - np.repeat([500, 3000], 5))
    peak_bands = featurizer.mean_.reshape(40, 10).argmax(axis=0)
    assert peak_bands.tolist() == distances.argmin(axis=0).tolist()


def test_trimming_is_invariant_to_word_position():
    word = np.sin(np.arange(2000) ** 2 / 2000)
    early, late = np.pad(word, (500, 6000)), np.pad(word, (6000, 500))

    def compute_max_difference(trim_db):
        featurizer = MelWordFeaturizer(8000, trim_db=trim_db, whiten=False)
        return abs(featurizer.fit([early]).mean_ - featurizer.fit([late]).mean_).max()

    assert compute_max_difference(20) < 1e-6
    assert compute_max_difference(None) > 20
