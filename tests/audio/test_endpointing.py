"""Endpoint detection under clicks, hum, noise and padding."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import chirp, correlate, lfilter

from skdeep.audio import MelWordFeaturizer
from skdeep.audio._endpointing import detect_word
from skdeep.audio._spectrogram import MelSpectrogram, compute_band_edges

parametrize_sample_rate = pytest.mark.parametrize("sample_rate", [8000, 22050, 48000])


def make_chirp(sample_rate, duration=0.4):
    time = np.arange(round(duration * sample_rate)) / sample_rate
    return chirp(time, 500, duration, 3000)


def make_silence(sample_rate, duration):
    return np.zeros(round(duration * sample_rate))


def add_pauses(word, sample_rate):
    return np.r_[make_silence(sample_rate, 0.3), word, make_silence(sample_rate, 0.6)]


def make_white_noise(sample_rate, duration):
    return np.random.default_rng(0).uniform(-1, 1, round(duration * sample_rate))


def compute_levels(recording, sample_rate, **params):
    featurizer = MelWordFeaturizer(sample_rate, max_frequency=4000, **params)
    return featurizer.fit([recording]).mean_.reshape(28, 28)


def assert_word_detected(word, recording, sample_rate):
    """Assert that the segment contains the word, with margins of at most 50 ms."""
    spectrogram = MelSpectrogram(compute_band_edges(28, 4000), sample_rate, 0.02)
    (actual,), _ = detect_word(recording[None], spectrogram)
    leading_margin = correlate(actual, word).argmax() - (len(word) - 1)
    trailing_margin = len(actual) - len(word) - leading_margin
    assert 0 <= leading_margin <= 0.05 * sample_rate
    assert 0 <= trailing_margin <= 0.05 * sample_rate


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    word=arrays(
        st.sampled_from(["int16", "float32"]),
        st.tuples(st.integers(3, 300), st.integers(1, 2)),
        elements={"allow_nan": False, "allow_infinity": False},
    ),
    padding=st.tuples(st.integers(0, 900), st.integers(0, 900)),
)
def test_output_is_invariant_to_zero_padding(word, padding):
    featurizer = MelWordFeaturizer(2000, 5, 5, binarize=False).fit([make_chirp(8000)])
    assert_array_equal(*featurizer.transform([word, np.pad(word, [padding, (0, 0)])]))


@pytest.mark.parametrize("value", [0, 128])
def test_unsigned_padding_may_be_zero_or_midpoint(value):
    word = np.rint(128 + 100 * make_chirp(8000)).astype(np.uint8)
    padded = np.pad(word, (50, 3000), constant_values=value)
    assert_array_equal(compute_levels(padded, 8000), compute_levels(word, 8000))


def test_output_is_invariant_to_dc_offset_with_zero_end_samples():
    word = np.r_[0, 0, np.rint(1000 * make_chirp(8000)), 0]
    assert_allclose(
        compute_levels(word + 300, 8000), compute_levels(word, 8000), atol=1e-6
    )


@parametrize_sample_rate
@pytest.mark.parametrize("amplitude", [0.5, 20])
def test_output_is_invariant_to_clicks_in_pauses(sample_rate, amplitude):
    word, click = (
        make_chirp(sample_rate),
        amplitude * make_white_noise(sample_rate, 0.005),
    )
    long_pause, short_pause = (
        make_silence(sample_rate, 0.5),
        make_silence(sample_rate, 0.04),
    )
    recording = np.r_[
        click, long_pause, word, short_pause, click, short_pause, click, long_pause
    ]
    assert_allclose(
        compute_levels(recording, sample_rate),
        compute_levels(word, sample_rate),
        atol=1e-6,
    )


def test_low_pitch_pulses_are_not_removed_as_clicks():
    pulses = np.arange(3000) % 115 == 0  # 70 Hz
    vowel = lfilter([1], [1, -1.5, 0.8], pulses)
    featurizer = MelWordFeaturizer(8000, window_duration=0.06)
    actual = featurizer.fit([vowel]).mean_
    untrimmed = featurizer.set_params(trim_db=None).fit([vowel]).mean_
    assert np.median(abs(actual - untrimmed)) < 1


def test_distant_loud_transient_is_excluded():
    word = make_chirp(8000)
    assert_word_detected(
        word,
        np.r_[word, make_silence(8000, 0.5), 3 * make_white_noise(8000, 0.04)],
        8000,
    )


@parametrize_sample_rate
@pytest.mark.parametrize("pole", [0, 0.9, 0.995], ids=["white", "low-pass", "brown"])
@pytest.mark.parametrize("duration", [0.15, 0.5])
def test_word_is_detected_in_noise_with_offset_and_padding(sample_rate, pole, duration):
    word = make_chirp(sample_rate, duration)
    noise = lfilter(
        [1],
        [1, -(pole ** (8000 / sample_rate))],
        make_white_noise(sample_rate, duration + 0.9),
    )
    recording = add_pauses(word, sample_rate)
    recording += 0.3 * word.std() * np.resize(noise / noise.std(), len(recording)) + 2
    assert_word_detected(word, np.pad(recording, (sample_rate, 0)), sample_rate)


@parametrize_sample_rate
@pytest.mark.parametrize("mains_frequency", [50, 60])
def test_word_is_detected_in_mains_hum(sample_rate, mains_frequency):
    word = make_chirp(sample_rate)
    recording = add_pauses(word, sample_rate)
    phase = 2 * np.pi * mains_frequency * np.arange(len(recording)) / sample_rate
    hum = sum(0.5 * np.sin(harmonic * phase) / harmonic for harmonic in range(1, 8))
    assert_word_detected(word, recording + hum, sample_rate)


def test_stationary_noise_is_subtracted():
    word = make_chirp(8000)
    recording = add_pauses(word, 8000) + 0.3 * make_white_noise(8000, 1.3)
    actual = compute_levels(recording, 8000)
    cropped = compute_levels(recording[2400:5600], 8000, trim_db=None)
    assert actual.max() > cropped.max() + 4


@pytest.mark.parametrize(
    ("pause_duration", "tail_duration"), [(0.15, 0.06), (0.4, 0.3)]
)
def test_internal_pause_does_not_split_word(pause_duration, tail_duration):
    tone = 0.4 * np.sin(np.arange(round(tail_duration * 8000)))
    word = np.r_[make_chirp(8000), make_silence(8000, pause_duration), tone]
    recording = add_pauses(word, 8000)
    recording += 0.05 * make_white_noise(8000, len(recording) / 8000)
    assert_word_detected(word, recording, 8000)


@pytest.mark.parametrize("duration", [0.005, 0.03, 0.5])
def test_stationary_signal_is_kept_whole(duration):
    word = make_white_noise(8000, duration)
    expected = compute_levels(word, 8000, trim_db=None)
    assert_allclose(compute_levels(add_pauses(word, 8000), 8000), expected, atol=1e-6)


def test_numeric_trim_db_uses_only_peak_power():
    recording = np.r_[
        make_chirp(8000), make_silence(8000, 0.5), make_white_noise(8000, 0.005)
    ]
    untrimmed = compute_levels(recording, 8000, trim_db=None)
    assert_allclose(compute_levels(recording, 8000, trim_db=20), untrimmed, atol=1e-6)
